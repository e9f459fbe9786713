//! The routes of stored files. Their bodies are streams, so memory does not grow with a file.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use axum::Extension;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{Request, State};
use axum::http::header::{
    CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use tokio::time::timeout;

use super::api::{Files, Problem, Uploaded};
use super::limits::{FILE_CHUNK, TRANSFER_TIME};
use super::openapi::{FORBIDDEN, NOT_AUTHENTICATED, SERVER_FAILED, UNAVAILABLE};
use super::response::{json, name_after};
use super::state::SharedState;
use crate::callers::Caller;
use crate::failure::{Failure, FileFault};
use crate::files::{Upload, open_stored};
use crate::service::on_own_thread;

const PREFIX: &str = "/v1/files/";
const NO_SUCH_FILE: &str = "The caller has no such file, or it has expired";

/// List the caller's stored files
#[utoipa::path(
    get,
    path = "/v1/files",
    operation_id = "listFiles",
    responses(
        (status = 200, body = Files, description = "The caller's uploads and stored outputs"),
        (status = 401, body = Problem, description = NOT_AUTHENTICATED),
        (status = 403, body = Problem, description = FORBIDDEN),
        (status = 500, body = Problem, description = SERVER_FAILED),
        (status = 503, body = Problem, description = UNAVAILABLE),
    )
)]
pub async fn list(
    State(state): SharedState,
    Extension(caller): Extension<Caller>,
) -> Result<Response, Failure> {
    let listed = state.service.one_at_a_time(&caller, |service, caller| {
        let space = service.storage.space_of(caller);
        Ok(json(&Files::new(space.list()?, space.quota)))
    });
    listed.await
}

/// Store a file, for calls to use
#[utoipa::path(
    post,
    path = "/v1/files/{name}",
    operation_id = "uploadFile",
    params(("name" = String, Path, description = "The file's name, with no folder", example = "data.csv")),
    request_body(content = Vec<u8>, content_type = "application/octet-stream"),
    responses(
        (status = 201, body = Uploaded, description = "The file is stored, under a new id"),
        (status = 400, body = Problem, description = "The name is unusable, or the body was cut off"),
        (status = 401, body = Problem, description = NOT_AUTHENTICATED),
        (status = 403, body = Problem, description = FORBIDDEN),
        (status = 408, body = Problem, description = "The body came too slowly"),
        (status = 413, body = Problem, description = "The file is over the caller's quota"),
        (status = 500, body = Problem, description = SERVER_FAILED),
        (status = 503, body = Problem, description = UNAVAILABLE),
    )
)]
pub async fn upload(
    State(state): SharedState,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> Result<Response, Failure> {
    let name = name_after(PREFIX, request.uri());
    let kind = request.headers().get(CONTENT_TYPE).map(|value| value.as_bytes());
    if kind.is_some_and(|kind| kind.starts_with(b"multipart/form-data")) {
        return Err(Failure::Upload { name, source: FileFault::Form });
    }
    let mut body = request.into_body();
    let expected = body.size_hint().lower();
    let begun = state.service.one_at_a_time(&caller, move |service, caller| {
        Upload::begin(service.storage.space_of(caller), &name, expected)
    });
    let mut upload = begun.await?;
    let counter = state.service.metrics.transferred(&caller, "upload");
    loop {
        let mut waiting = Waiting(Some(upload));
        let chunk = timeout(TRANSFER_TIME, next_chunk(&mut body)).await;
        let chunk = chunk.map_err(|_| Failure::BodyTooSlow { limit: TRANSFER_TIME })??;
        upload = waiting.0.take().expect("only dropping takes it");
        counter.inc_by(chunk.len() as u64);
        let is_last = chunk.len() < FILE_CHUNK;
        upload = on_own_thread(move || upload.append(&chunk).map(|()| upload)).await?;
        if is_last {
            let (file, digest) = on_own_thread(move || upload.finish()).await?;
            return Ok((StatusCode::CREATED, json(&Uploaded::new(file, digest))).into_response());
        }
    }
}

/// An upload that waits for its caller. If they leave, it is deleted on a thread that may block.
struct Waiting(Option<Upload>);

impl Drop for Waiting {
    fn drop(&mut self) {
        if let Some((upload, runtime)) =
            self.0.take().zip(tokio::runtime::Handle::try_current().ok())
        {
            runtime.spawn_blocking(move || drop(upload));
        }
    }
}

/// Reads at least [`FILE_CHUNK`] bytes of `body`, or else all that is left.
async fn next_chunk(body: &mut Body) -> Result<Vec<u8>, Failure> {
    let mut chunk = Vec::new();
    while chunk.len() < FILE_CHUNK
        && let Some(frame) = body.frame().await
    {
        let frame = frame.map_err(|cause| Failure::UnreadableBody { cause: cause.into() })?;
        chunk.extend_from_slice(frame.data_ref().map_or(&[][..], |data| data));
    }
    Ok(chunk)
}

/// Download an upload, or a file that a call wrote
#[utoipa::path(
    get,
    path = "/v1/files/{name}",
    operation_id = "downloadFile",
    params(("name" = String, Path, description = "The name that an upload or a call returned")),
    responses(
        (status = 200, body = Vec<u8>, content_type = "application/octet-stream", description = "The file"),
        (status = 400, body = Problem, description = "The name is unusable"),
        (status = 401, body = Problem, description = NOT_AUTHENTICATED),
        (status = 403, body = Problem, description = FORBIDDEN),
        (status = 404, body = Problem, description = NO_SUCH_FILE),
        (status = 500, body = Problem, description = SERVER_FAILED),
        (status = 503, body = Problem, description = UNAVAILABLE),
    )
)]
pub async fn download(
    State(state): SharedState,
    Extension(caller): Extension<Caller>,
    uri: Uri,
) -> Result<Response, Failure> {
    let name = name_after(PREFIX, &uri);
    let opened = state.service.one_at_a_time(&caller, move |service, caller| {
        let file = open_stored(&service.storage.space_of(caller), &caller.rights, &name);
        let file = file.map_err(|source| Failure::StoredFile { name, source })?;
        Ok((file.metadata()?.len(), file))
    });
    let (length, file) = opened.await?;
    let counter = state.service.metrics.transferred(&caller, "download");
    let read_chunk = move |file: Arc<File>| {
        let counter = counter.clone();
        on_own_thread(move || {
            let mut chunk = Vec::with_capacity(FILE_CHUNK);
            counter.inc_by((&*file).take(FILE_CHUNK as u64).read_to_end(&mut chunk)? as u64);
            Ok::<_, io::Error>((!chunk.is_empty()).then_some((Bytes::from(chunk), file)))
        })
    };
    // A tool chose the contents, so no browser is to make anything of them.
    let headers = [
        (CONTENT_TYPE, "application/octet-stream"),
        (CONTENT_DISPOSITION, "attachment"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    let body = Body::from_stream(futures_util::stream::try_unfold(file, read_chunk));
    Ok((headers, [(CONTENT_LENGTH, length)], body).into_response())
}

/// Delete a stored file, or all that is under an id
#[utoipa::path(
    delete,
    path = "/v1/files/{name}",
    operation_id = "deleteFile",
    params(("name" = String, Path, description = "A file's name, or only its first part")),
    responses(
        (status = 204, description = "It is gone"),
        (status = 400, body = Problem, description = "The name is unusable"),
        (status = 401, body = Problem, description = NOT_AUTHENTICATED),
        (status = 403, body = Problem, description = FORBIDDEN),
        (status = 404, body = Problem, description = NO_SUCH_FILE),
        (status = 500, body = Problem, description = SERVER_FAILED),
        (status = 503, body = Problem, description = UNAVAILABLE),
    )
)]
pub async fn delete(
    State(state): SharedState,
    Extension(caller): Extension<Caller>,
    uri: Uri,
) -> Result<StatusCode, Failure> {
    let name = name_after(PREFIX, &uri);
    let removed = state.service.one_at_a_time(&caller, move |service, caller| {
        service
            .storage
            .space_of(caller)
            .remove(&name)
            .map_err(|source| Failure::StoredFile { name, source })
    });
    removed.await.map(|()| StatusCode::NO_CONTENT)
}
