//! The HTTP client. What it fetches is hostile until the policy admits it, so every read is bounded
//! in size and time.

mod error;
mod retry;

use std::time::Duration;

use ampoule_base::error::Escaped;
use ampoule_base::{Size, files};
use reqwest::blocking::{Client, ClientBuilder, Response};
use reqwest::{Url, redirect};

pub use self::error::RemoteError;
pub use self::retry::{PASSING_STATUSES, retry, wait_after_error, wait_after_response};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// The time allowed for a whole request with a small body.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// The slowest transfer that is waited for, in bytes a second.
const SLOWEST_TRANSFER: u64 = 100 << 10;
const MAX_REDIRECTS: usize = 5;
/// The largest token or error that is read from a registry.
pub(crate) const MAX_DOCUMENT: Size = Size::kib(256);

/// Fetches a small file, such as a revocation list.
pub fn download(url: &str, limit: Size) -> Result<Vec<u8>, RemoteError> {
    let client = client(url.starts_with("http://"))?;
    with_retries(|| {
        let response = client.get(url).timeout(REQUEST_TIMEOUT).send()?;
        let wait = wait_after_response(&response);
        match (response.error_for_status(), wait) {
            (Err(error), Some(wait)) => Err(RemoteError::from(error).passing(wait)),
            (response, _) => body(response?, limit, "the file"),
        }
    })
}

/// Repeats `request` while it fails in a way that may pass.
pub(crate) fn with_retries<T>(
    request: impl FnMut() -> Result<T, RemoteError>,
) -> Result<T, RemoteError> {
    retry(request, RemoteError::least_wait)
}

/// Returns the time allowed for a blob of `size` bytes, so that a server cannot send it endlessly
/// slowly.
pub(crate) fn transfer_timeout(size: u64) -> Duration {
    REQUEST_TIMEOUT + Duration::from_secs(size / SLOWEST_TRANSFER)
}

/// Makes a client. One that starts with plain HTTP works on a host with no CA certificates too.
pub(crate) fn client(is_plain: bool) -> Result<Client, RemoteError> {
    match client_builder().build() {
        Err(_) if is_plain => Ok(client_builder().tls_certs_only([]).build()?),
        client => client.map_err(|error| RemoteError::NoTls { source: Escaped::new(error) }),
    }
}

fn client_builder() -> ClientBuilder {
    let redirects = redirect::Policy::custom(|attempt| {
        let was_secure = attempt.previous().iter().any(|url| url.scheme() == "https");
        if attempt.previous().len() > MAX_REDIRECTS
            || (was_secure && attempt.url().scheme() != "https")
        {
            attempt.error("it redirects too often, or from HTTPS to HTTP")
        } else {
            attempt.follow()
        }
    });
    let builder = Client::builder().user_agent(concat!("ampoule/", env!("CARGO_PKG_VERSION")));
    builder.connect_timeout(CONNECT_TIMEOUT).redirect(redirects)
}

pub(crate) fn body(response: Response, limit: Size, what: &str) -> Result<Vec<u8>, RemoteError> {
    let read = match response.content_length() {
        Some(length) if length > limit.bytes() => Err(files::ReadFault::TooLarge(limit)),
        _ => files::read_to_limit(response, limit),
    };
    read.map_err(|source| RemoteError::Unreadable { what: what.into(), source })
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
}
