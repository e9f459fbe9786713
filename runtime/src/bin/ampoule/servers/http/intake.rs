//! Bounds what requests and responses hold in memory, however many clients there are.

use std::sync::Arc;

use ampoule::PoolError;
use ampoule::attestations::Size;
use anyhow::{Result, bail, ensure};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Bytes, Incoming};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::TRANSFER_TIME;
use super::response::Response;
use crate::failure::Coded;
use crate::servers::service::Service;

/// Once parsed, each takes many times the two bytes in which it can be written.
const MAX_JSON_VALUES: usize = 20_000;

pub struct Intake {
    max_request: Size,
    places: Arc<Semaphore>,
}

/// A request's share of memory, from before its body is read until its response is sent.
#[derive(Clone)]
pub struct Place {
    _permit: Arc<OwnedSemaphorePermit>,
}

struct Held {
    bytes: Bytes,
    _place: Place,
}

impl Intake {
    pub fn new(service: &Service, max_request: Size) -> Self {
        Self { max_request, places: Semaphore::new(service.capacity).into() }
    }

    pub async fn receive(&self, service: &Service, body: Incoming) -> Result<(Place, Bytes)> {
        let limit = self.max_request;
        let too_large = || {
            Coded(
                "too-large",
                format!("a request is limited to {limit}; `--max-request` raises that"),
            )
        };
        ensure!(body.size_hint().lower() <= limit.bytes(), too_large());
        let Ok(permit) = self.places.clone().try_acquire_owned() else {
            let running = service.pool.status().running;
            bail!(PoolError::Busy { running, queued: service.capacity - running });
        };
        let body = match tokio::time::timeout(
            TRANSFER_TIME,
            Limited::new(body, limit.bytes() as usize).collect(),
        )
        .await
        {
            Ok(Ok(body)) => body.to_bytes(),
            Ok(Err(error)) if error.is::<LengthLimitError>() => bail!(too_large()),
            Ok(Err(error)) => bail!("cannot read the body: {error}"),
            Err(_) => bail!(Coded("too-slow", format!("the body took over {TRANSFER_TIME:?}"))),
        };
        let too_many =
            format!("a request is limited to {MAX_JSON_VALUES} JSON values; pass data on stdin");
        ensure!(count_values(&body) <= MAX_JSON_VALUES, Coded("too-large", too_many));
        Ok((Place { _permit: permit.into() }, body))
    }
}

impl Place {
    pub fn keep_until_sent(self, response: Response) -> Response {
        let hold = move |bytes| Bytes::from_owner(Held { bytes, _place: self.clone() });
        response.map(|body| body.map_frame(move |frame| frame.map_data(&hold)).boxed())
    }
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Roughly, and without building any: the commas and opening brackets outside strings.
fn count_values(json: &[u8]) -> usize {
    let (mut bytes, mut is_in_string, mut count) = (json.iter(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_in_string = !is_in_string,
            b',' | b'[' | b'{' if !is_in_string => count += 1,
            _ => {}
        }
    }
    count
}
