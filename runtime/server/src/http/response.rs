//! Responses in JSON, and the status of each kind of failure.

use ampoule_base::error::Coded;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use percent_encoding::percent_decode_str;

use super::api::Problem;
use crate::failure::{Failure, LoggedFailure};

/// Returns a JSON response. Its body ends with a line break, for those who call with curl.
pub fn json(value: &impl serde::Serialize) -> Response {
    let mut body = serde_json::to_vec(value).expect("the API's maps have text keys");
    body.push(b'\n');
    ([(CONTENT_TYPE, "application/json")], body).into_response()
}

/// Returns the rest of the path of `uri` after `prefix`, decoded. axum's `Path` would refuse a name
/// that is not UTF-8 in words of its own, before the call log saw it.
pub fn name_after(prefix: &str, uri: &Uri) -> String {
    percent_decode_str(uri.path().strip_prefix(prefix).unwrap_or_default())
        .decode_utf8_lossy()
        .into()
}

impl IntoResponse for LoggedFailure {
    fn into_response(self) -> Response {
        let seconds = match &*self.failure {
            Failure::OverRate { wait, .. } => wait.as_secs() + 1,
            _ => 1,
        };
        let (status, header) = match self.failure.code() {
            "policy" | "no-policy" | "revocation-list" | "kvm" | "unavailable" => {
                (StatusCode::SERVICE_UNAVAILABLE, None)
            }
            code if self.failure.is_refusal() || matches!(code, "origin" | "forbidden") => {
                (StatusCode::FORBIDDEN, None)
            }
            "request" => (StatusCode::BAD_REQUEST, None),
            "unauthorized" => (
                StatusCode::UNAUTHORIZED,
                Some([(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))]),
            ),
            "not-found" => (StatusCode::NOT_FOUND, None),
            "method" => (StatusCode::METHOD_NOT_ALLOWED, None),
            "too-slow" => (StatusCode::REQUEST_TIMEOUT, None),
            "too-large" | "quota" => (StatusCode::PAYLOAD_TOO_LARGE, None),
            "busy" | "rate" => {
                (StatusCode::TOO_MANY_REQUESTS, Some([(RETRY_AFTER, seconds.into())]))
            }
            "boot" | "machine-lost" | "protocol" | "guest" => (StatusCode::BAD_GATEWAY, None),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, None),
        };
        (status, header, json(&Problem::from(self))).into_response()
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        LoggedFailure::from(self).into_response()
    }
}
