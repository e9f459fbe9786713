//! Bounds what requests and responses hold in memory, however many clients there are.

use std::sync::Arc;

use ampoule_base::Size;
use ampoule_engine::CallError;
use axum::body::{Body, Bytes, HttpBody};
use axum::response::Response;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::limits::{MAX_JSON_VALUES, TRANSFER_TIME};
use crate::failure::Failure;
use crate::service::Service;

/// Reads the bodies of no more requests at once than the pool can run or queue.
pub struct BodyReader {
    max_request: Size,
    permits: Arc<Semaphore>,
}

/// A request's right to hold memory, from before its body is read until its response is sent.
#[derive(Clone)]
pub struct MemoryPermit {
    _permit: Arc<OwnedSemaphorePermit>,
}

struct BytesWithPermit {
    bytes: Bytes,
    _permit: MemoryPermit,
}

impl BodyReader {
    pub fn new(service: &Service, max_request: Size) -> Self {
        Self { max_request, permits: Semaphore::new(service.capacity).into() }
    }

    pub async fn read(
        &self,
        service: &Service,
        body: Body,
    ) -> Result<(MemoryPermit, Bytes), Failure> {
        let limit = self.max_request;
        if body.size_hint().lower() > limit.bytes() {
            return Err(Failure::BodyTooLarge { limit });
        }
        let Ok(permit) = self.permits.clone().try_acquire_owned() else {
            let running = service.pool.status().running;
            return Err(CallError::Busy { running, queued: service.capacity - running }.into());
        };
        let whole = Limited::new(body, limit.bytes() as usize).collect();
        let body = match timeout(TRANSFER_TIME, whole).await {
            Ok(Ok(body)) => body.to_bytes(),
            Ok(Err(error)) if error.is::<LengthLimitError>() => {
                return Err(Failure::BodyTooLarge { limit });
            }
            Ok(Err(cause)) => return Err(Failure::UnreadableBody { cause }),
            Err(_) => return Err(Failure::BodyTooSlow { limit: TRANSFER_TIME }),
        };
        if count_values(&body) > MAX_JSON_VALUES {
            return Err(Failure::TooManyValues { limit: MAX_JSON_VALUES });
        }
        Ok((MemoryPermit { _permit: permit.into() }, body))
    }
}

impl MemoryPermit {
    pub fn keep_until_sent(self, response: Response) -> Response {
        let attach =
            move |bytes| Bytes::from_owner(BytesWithPermit { bytes, _permit: self.clone() });
        response.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&attach))))
    }
}

impl AsRef<[u8]> for BytesWithPermit {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Estimates how many values `json` holds, without building any. It counts the commas and opening
/// brackets outside strings.
fn count_values(json: &[u8]) -> usize {
    let mut bytes = json.iter();
    let mut is_in_string = false;
    let mut count = 0;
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
