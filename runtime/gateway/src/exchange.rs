//! Inspects and forwards one request, and then its response.
//!
//! Both are built anew from the parts that were inspected. Nothing else of either is passed on.

use std::sync::Arc;

use ampoule_admission::egress::Target;
use ampoule_admission::policy::egress::Place;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{HeaderMap, HeaderValue};
use hyper::{Request, Response, StatusCode, header};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::body::{CountedBody, SizeLimit};
use crate::dummies::Replaced;
use crate::redaction::Redactor;
use crate::traffic::{Denial, Entry, Fault};
use crate::upstream::Connection;
use crate::{Gateway, body};

pub(crate) type Reply = Response<BoxBody<Bytes, Fault>>;

/// The headers that concern one connection, and so end at the gateway.
const HOP_BY_HOP: &str = "connection keep-alive proxy-authenticate proxy-authorization \
    proxy-connection te trailer transfer-encoding upgrade expect alt-svc";
/// The headers that make some servers act on another method, path or host than the one that was
/// checked.
const OVERRIDES: &str = "x-http-method-override x-http-method x-method-override x-original-url \
    x-rewrite-url x-forwarded-host x-host forwarded";

/// A body in memory. The permit bounds how many there are at once.
struct BufferedBody(Vec<u8>, #[expect(dead_code)] OwnedSemaphorePermit);

impl AsRef<[u8]> for BufferedBody {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Returns a reply whose body is already in memory.
pub(crate) fn buffered_reply(status: StatusCode, body: Bytes) -> Reply {
    let mut reply = Response::new(Full::new(body).map_err(|never| match never {}).boxed());
    *reply.status_mut() = status;
    reply
}

impl Gateway {
    /// Checks one request, sends it to its server with the secrets added, and checks the response.
    #[tracing::instrument(name = "gateway_request", skip_all)]
    pub(crate) async fn exchange(
        &self,
        request: Request<Incoming>,
        target: &Target,
        entry: &Entry,
    ) -> Result<Reply, Fault> {
        self.rules.check_request(request.method().as_str(), target)?;
        let mut request = self.inspect_request(request, target, entry).await?;
        let Replaced { query, mut places, mut needles } =
            self.dummies.replace(target, request.headers_mut())?;
        let uri = Target { query, ..target.clone() }.path_and_query().parse();
        *request.uri_mut() = uri.map_err(|error| Fault::during("form the request", &error))?;
        for secret in self.secrets.iter().filter(|secret| secret.origin == target.origin) {
            request.headers_mut().insert(&secret.name, secret.header.clone());
            places.push(secret.name.to_string());
            needles.extend(secret.value.needles());
        }
        let redactor = (!needles.is_empty()).then(|| Redactor::new(&needles)).transpose()?;
        if redactor.is_some() {
            // The size of a compressed echo would leak information about the secret.
            ask_for_a_searchable_response(request.headers_mut(), &[]);
        } else if self.rules.inspects(Place::ResponseBody) {
            ask_for_a_searchable_response(request.headers_mut(), &body::ENCODINGS);
        }

        let (mut server, address) = self.upstream.connect(&target.origin).await?;
        entry.update(|exchange| {
            exchange.address = Some(address);
            exchange.secrets = places;
        });
        let response = server.sender.send_request(request).await;
        let response = response.map_err(|error| Fault::during("get a response", &error))?;
        self.inspect_response(response, server, redactor, entry).await
    }

    async fn inspect_request(
        &self,
        request: Request<Incoming>,
        target: &Target,
        entry: &Entry,
    ) -> Result<Request<Full<Bytes>>, Fault> {
        let (parts, incoming) = request.into_parts();
        let policy = &self.rules.policy;
        let had_length = parts.headers.contains_key(header::CONTENT_LENGTH);
        let mut headers = end_to_end(parts.headers)?;
        let misleading: Vec<_> =
            headers.keys().filter(|name| self.misleads(name.as_str())).cloned().collect();
        misleading.iter().for_each(|name| drop(headers.remove(name)));
        self.rules.check_headers(Place::RequestHeaders, &headers)?;

        let mut contents = Bytes::new();
        if !incoming.is_end_stream() {
            self.rules.check_body(parts.method.as_str(), target)?;
            self.rules.check_content_type("request", &headers)?;
            let permit = permit(&self.request_buffers).await?;
            let buffered =
                body::read_whole(incoming, SizeLimit("max-request-size", policy.max_request_size))
                    .await?;
            if self.rules.inspects(Place::RequestBody) {
                let limit = SizeLimit("max-inspected-size", policy.max_inspected_size);
                limit.check(buffered.len() as u64)?;
                let decoded = body::decode(&headers, &buffered, limit)?;
                for form in decoded.iter().chain([&buffered]) {
                    self.rules.check_encoded(Place::RequestBody, form)?;
                }
            }
            contents = Bytes::from_owner(BufferedBody(buffered, permit));
        }
        entry.update(|exchange| exchange.request_bytes = contents.len() as u64);
        if had_length || !contents.is_empty() {
            headers.insert(header::CONTENT_LENGTH, contents.len().into());
        }

        let request = Request::builder().method(parts.method);
        let request =
            request.header(header::HOST, target.origin.authority()).body(Full::new(contents));
        let mut request = request.map_err(|error| Fault::during("form the request", &error))?;
        headers.remove(header::HOST);
        headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        request.headers_mut().extend(headers);
        Ok(request)
    }

    /// Returns whether a request's header could mislead the server, and so must be removed.
    ///
    /// To some servers `_` in a name is `-`, so such a spelling could pass for a header that the
    /// gateway acts on.
    fn misleads(&self, name: &str) -> bool {
        let read_as = name.replace('_', "-");
        let matters = ["content-", "transfer-", "accept-encoding"]
            .iter()
            .any(|prefix| read_as.starts_with(prefix))
            || self.secrets.iter().any(|secret| secret.name == *read_as);
        OVERRIDES.split_whitespace().any(|header| header == read_as) || (matters && read_as != name)
    }

    async fn inspect_response(
        &self,
        response: Response<Incoming>,
        server: Connection,
        mut redactor: Option<Redactor>,
        entry: &Entry,
    ) -> Result<Reply, Fault> {
        let (mut parts, incoming) = response.into_parts();
        let policy = &self.rules.policy;
        entry.update(|exchange| exchange.status = Some(parts.status.as_u16()));
        if parts.status.is_informational() {
            return Err(Denial::new("protocol", "the server switched to another protocol").into());
        }
        let has_patterns = self.rules.inspects(Place::ResponseBody);
        if (has_patterns || redactor.is_some()) && parts.status == StatusCode::PARTIAL_CONTENT {
            return Err(Denial::new(
                "protocol",
                "the body must be searched, but this is only a part of it",
            )
            .into());
        }
        // Secrets are redacted first, since a denial may quote a header.
        if let Some(redactor) = &mut redactor {
            redactor.redact_headers(&mut parts.headers);
            entry.update(|exchange| exchange.redactions = redactor.count);
        }
        let mut headers = end_to_end(parts.headers)?;
        self.rules.check_headers(Place::ResponseHeaders, &headers)?;
        if !incoming.is_end_stream() {
            self.rules.check_content_type("response", &headers)?;
            // The reply's body says how long it is, and decoding or redaction may change that.
            headers.remove(header::CONTENT_LENGTH);
        }
        let size = SizeLimit("max-response-size", policy.max_response_size);
        size.check(incoming.size_hint().lower())?;

        let mut reply = if incoming.is_end_stream() {
            entry.update(|exchange| exchange.complete = true);
            buffered_reply(parts.status, Bytes::new())
        } else if has_patterns || (redactor.is_some() && body::is_encoded(&headers)) {
            let inspected = SizeLimit("max-inspected-size", policy.max_inspected_size);
            let limit = if size.1 < inspected.1 { size } else { inspected };
            let permit = permit(&self.response_buffers).await?;
            let raw = body::read_whole(incoming, limit).await?;
            // The guest gets the very bytes that were searched, and so no encoding.
            let mut buffered = body::decode(&headers, &raw, limit)?.unwrap_or(raw);
            headers.remove(header::CONTENT_ENCODING);
            self.rules.check_text(Place::ResponseBody, &buffered)?;
            if let Some(redactor) = &mut redactor {
                buffered = redactor.finish(&buffered);
                entry.update(|exchange| exchange.redactions = redactor.count);
            }
            entry.update(|exchange| {
                exchange.response_bytes = buffered.len() as u64;
                exchange.complete = true;
            });
            buffered_reply(parts.status, Bytes::from_owner(BufferedBody(buffered, permit)))
        } else {
            Response::new(
                CountedBody {
                    body: incoming,
                    limit: size,
                    redactor,
                    has_ended: false,
                    passed_bytes: 0,
                    entry: entry.clone(),
                    _connection: server,
                }
                .boxed(),
            )
        };
        *reply.status_mut() = parts.status;
        *reply.headers_mut() = headers;
        Ok(reply)
    }
}

async fn permit(permits: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit, Fault> {
    permits.clone().acquire_owned().await.map_err(|error| Fault::during("hold the body", &error))
}

/// Removes the headers that concern one connection, and denies a transfer encoding that would hide
/// the body.
fn end_to_end(mut headers: HeaderMap) -> Result<HeaderMap, Denial> {
    // hyper undoes only `chunked`, so any other would hide the body from every check.
    if !items(&headers, header::TRANSFER_ENCODING)
        .iter()
        .map(String::as_str)
        .eq(headers.contains_key(header::TRANSFER_ENCODING).then_some("chunked"))
    {
        return Err(Denial::new("encoding", "its transfer encoding is not plain `chunked`"));
    }
    // A body keeps the headers that say how to read it, whatever `Connection` names.
    let named = items(&headers, header::CONNECTION)
        .into_iter()
        .filter(|name| !name.starts_with("content-"));
    for name in named.chain(HOP_BY_HOP.split_whitespace().map(Into::into)) {
        headers.remove(name);
    }
    Ok(headers)
}

/// Changes a request's headers to ask for the whole response, in an encoding that can be undone. A
/// range could cut a match in two.
fn ask_for_a_searchable_response(headers: &mut HeaderMap, encodings: &[&str]) {
    for name in ["range", "if-range", "request-range"] {
        headers.remove(name);
    }
    let mut accepted = items(headers, header::ACCEPT_ENCODING);
    accepted.retain(|encoding| encodings.contains(&encoding.as_str()));
    let accepted =
        HeaderValue::try_from(accepted.join(", ")).ok().filter(|value| !value.is_empty());
    headers
        .insert(header::ACCEPT_ENCODING, accepted.unwrap_or(HeaderValue::from_static("identity")));
}

/// Returns a header's comma-separated items, in lower case.
fn items(headers: &HeaderMap, name: header::HeaderName) -> Vec<String> {
    let values = headers
        .get_all(name)
        .into_iter()
        .flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    values.map(|item| String::from_utf8_lossy(item.trim_ascii()).to_ascii_lowercase()).collect()
}
