//! Bounds what requests and responses hold in memory, however many clients there are.

use std::sync::Arc;

use ampoule_base::Size;
use ampoule_engine::CallError;
use axum::body::{Body, Bytes, HttpBody};
use axum::response::Response;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tokio::time::timeout;

use super::limits::TRANSFER_TIME;
use crate::callers::{Caller, Place};
use crate::failure::Failure;
use crate::service::Service;

/// A request's right to hold memory, from before its body is read until its response is sent.
#[derive(Clone)]
pub struct MemoryPermit {
    pub place: Arc<Place>,
}

struct BytesWithPermit {
    bytes: Bytes,
    _permit: MemoryPermit,
}

/// Reads a request's body of at most `limit`, if its caller may have another call run or wait.
pub async fn read(
    service: &Service,
    caller: &Caller,
    body: Body,
    limit: Size,
) -> Result<(MemoryPermit, Bytes), Failure> {
    if body.size_hint().lower() > limit.bytes() {
        return Err(Failure::BodyTooLarge { limit });
    }
    let Some(place) = service.places.take(&caller.name) else {
        let pool = service.pool.status();
        return Err(CallError::Busy { running: pool.running, queued: pool.queued }.into());
    };
    match timeout(TRANSFER_TIME, Limited::new(body, limit.bytes() as usize).collect()).await {
        Ok(Ok(body)) => Ok((MemoryPermit { place: place.into() }, body.to_bytes())),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(Failure::BodyTooLarge { limit }),
        Ok(Err(cause)) => Err(Failure::UnreadableBody { cause }),
        Err(_) => Err(Failure::BodyTooSlow { limit: TRANSFER_TIME }),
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
