//! Makes the builder's HTTP requests, and repeats those that fail in a way that may pass.

use std::sync::LazyLock;
use std::time::Duration;

use ampoule_store::remote::{RemoteError, retry, wait_after_error, wait_after_response};
use anyhow::{Result, anyhow};
use reqwest::blocking::{Client, Response};

/// The time limit for each read, not for the whole download.
const READ_TIMEOUT: Duration = Duration::from_secs(120);

static CLIENT: LazyLock<reqwest::Result<Client>> = LazyLock::new(|| {
    let builder =
        Client::builder().user_agent(concat!("ampoule-build/", env!("CARGO_PKG_VERSION")));
    builder.connect_timeout(Duration::from_secs(20)).timeout(READ_TIMEOUT).build()
});

/// The error for a response that is no success.
#[derive(Debug, thiserror::Error)]
#[error("the server answered {status}{}", describe_wait(*wait))]
struct Refused {
    status: reqwest::StatusCode,
    /// How long the server asks a client to wait, if the status is one that passes.
    wait: Option<Duration>,
}

/// Requests `url` and gives the response to `read`, again and again if either fails in a way that may
/// pass. Errors leave out the URL, since a mirror's may hold a password.
pub fn get<T>(url: &str, mut read: impl FnMut(Response) -> Result<T>) -> Result<T> {
    let client = CLIENT.as_ref().map_err(|error| anyhow!("cannot set up HTTPS: {error}"))?;
    with_retries(|| {
        let response = client.get(url).send().map_err(reqwest::Error::without_url)?;
        match response.status() {
            status if status.is_success() => read(response),
            status => Err(Refused { status, wait: wait_after_response(&response) }.into()),
        }
    })
}

/// Repeats a transfer from a server or a registry, a few times, while it fails in a way that may pass.
pub fn with_retries<T>(transfer: impl FnMut() -> Result<T>) -> Result<T> {
    retry(transfer, |error| {
        let of_server = || error.downcast_ref::<Refused>()?.wait;
        let of_registry = || error.downcast_ref::<RemoteError>()?.least_wait();
        of_server().or_else(of_registry).or_else(|| error.chain().find_map(wait_after_error))
    })
}

fn describe_wait(wait: Option<Duration>) -> String {
    let asked = wait.filter(|wait| !wait.is_zero());
    asked.map(|wait| format!(", and asks for a wait of {} s", wait.as_secs())).unwrap_or_default()
}
