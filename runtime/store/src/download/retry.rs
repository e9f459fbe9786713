//! Tries a request again after a failure that may pass, within a bound.

use std::error::Error;
use std::time::{Duration, SystemTime};
use std::{io, iter, thread};

use backon::{BackoffBuilder, ExponentialBuilder};
use reqwest::StatusCode;
use reqwest::blocking::Response;
use reqwest::header::RETRY_AFTER;

const RETRIES: usize = 4;
const FIRST_WAIT: Duration = Duration::from_millis(200);
/// A server that asks for a longer wait than this is not tried again.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// The statuses after which a request is worth making again.
pub const PASSING_STATUSES: [StatusCode; 6] = [
    StatusCode::REQUEST_TIMEOUT,
    StatusCode::TOO_MANY_REQUESTS,
    StatusCode::INTERNAL_SERVER_ERROR,
    StatusCode::BAD_GATEWAY,
    StatusCode::SERVICE_UNAVAILABLE,
    StatusCode::GATEWAY_TIMEOUT,
];

/// Calls `attempt` up to five times, with a growing wait between them. `least_wait` says how long
/// to wait at least after an error, or returns `None` if trying again would not help.
pub fn retry<T, E>(
    mut attempt: impl FnMut() -> Result<T, E>,
    least_wait: impl Fn(&E) -> Option<Duration>,
) -> Result<T, E> {
    let backoff = ExponentialBuilder::new().with_min_delay(FIRST_WAIT).with_jitter();
    for wait in backoff.with_max_times(RETRIES).build() {
        let result = attempt();
        match result.as_ref().err().and_then(&least_wait) {
            Some(least) if least <= LONGEST_WAIT => thread::sleep(wait.max(least)),
            _ => return result,
        }
    }
    attempt()
}

/// Returns how long the server asks a client to wait, if the response's status is one that passes.
pub fn wait_after_response(response: &Response) -> Option<Duration> {
    let asked = || {
        let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim();
        let until_date =
            || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
        text.parse().ok().map(Duration::from_secs).or_else(until_date)
    };
    PASSING_STATUSES.contains(&response.status()).then(|| asked().unwrap_or_default())
}

/// Returns a wait of zero if `error` or one of its sources is a connection that was refused or
/// cut. A request that ran out of time has had its bound, and is not tried again.
pub fn wait_after_error(error: &(dyn Error + 'static)) -> Option<Duration> {
    // An I/O error does not give the error that it wraps as its source.
    fn source<'a>(&error: &&'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
        match error.downcast_ref::<io::Error>() {
            Some(error) => error.get_ref().map(|inner| inner as _),
            None => error.source(),
        }
    }
    let request = iter::successors(Some(error), source)
        .find_map(|error| error.downcast_ref::<reqwest::Error>())?;
    let is_cut = request.is_request() || request.is_body() || request.is_decode();
    (is_cut && !request.is_timeout() && !request.is_dns()).then_some(Duration::ZERO)
}
