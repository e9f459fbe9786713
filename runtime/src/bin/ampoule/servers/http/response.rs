//! Responses, and the status of each kind of failure.

use std::convert::Infallible;

use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::StatusCode;
use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};

use super::api;
use crate::servers::service::Failure;

pub type Response = hyper::Response<BoxBody<Bytes, Infallible>>;

pub fn reply(content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()).boxed());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn json(value: &impl serde::Serialize) -> Response {
    let mut body = serde_json::to_vec(value).expect("the API's maps have text keys");
    body.push(b'\n');
    reply("application/json", body)
}

pub fn problem(failure: Failure) -> Response {
    let (status, header) = match failure.code {
        "policy" | "no-policy" | "revocation-list" | "kvm" | "unavailable" => {
            (StatusCode::SERVICE_UNAVAILABLE, None)
        }
        code if failure.is_refusal || code == "origin" => (StatusCode::FORBIDDEN, None),
        "request" => (StatusCode::BAD_REQUEST, None),
        "unauthorized" => (StatusCode::UNAUTHORIZED, Some((WWW_AUTHENTICATE, "Bearer"))),
        "not-found" => (StatusCode::NOT_FOUND, None),
        "method" => (StatusCode::METHOD_NOT_ALLOWED, None),
        "too-slow" => (StatusCode::REQUEST_TIMEOUT, None),
        "too-large" => (StatusCode::PAYLOAD_TOO_LARGE, None),
        "busy" => (StatusCode::TOO_MANY_REQUESTS, Some((RETRY_AFTER, "1"))),
        "boot" | "machine-lost" | "protocol" | "guest" => (StatusCode::BAD_GATEWAY, None),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, None),
    };
    let mut response = json(&api::Problem::from(failure));
    *response.status_mut() = status;
    response
        .headers_mut()
        .extend(header.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
