//! Reads HTTP bodies. One that patterns must judge is buffered whole and decoded. Any other response
//! streams, and is counted and redacted on its way.

use std::io;
use std::io::Read;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use ampoule_admission::limits;
use ampoule_base::Size;
use ampoule_base::text::excerpt;
use http_body_util::BodyExt;
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::header::{CONTENT_ENCODING, HeaderMap};

use crate::redaction::Redactor;
use crate::traffic::{Denial, Entry, Fault};
use crate::upstream::Connection;

/// The encodings that [`decode`] knows, as `Accept-Encoding` names them.
pub(crate) const ENCODINGS: [&str; 4] = ["identity", "gzip", "deflate", "zstd"];

/// A size limit, with the policy's name for it.
#[derive(Clone, Copy)]
pub(crate) struct SizeLimit(pub &'static str, pub Size);

impl SizeLimit {
    pub fn check(self, length: u64) -> Result<(), Denial> {
        if length > self.1.bytes() {
            Err(Denial::over_limit(self.0, "the body is", self.1))
        } else {
            Ok(())
        }
    }
}

/// Reads a whole body into memory, up to `limit`.
///
/// Trailers are dropped, here and in [`CountedBody`]: nothing would inspect them.
pub(crate) async fn read_whole(mut body: Incoming, limit: SizeLimit) -> Result<Vec<u8>, Fault> {
    limit.check(body.size_hint().lower())?;
    let mut buffered = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| Fault::during("read the body", &error))?;
        buffered.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        limit.check(buffered.len() as u64)?;
    }
    Ok(buffered)
}

/// Returns whether a body has any `Content-Encoding` but `identity`.
pub(crate) fn is_encoded(headers: &HeaderMap) -> bool {
    headers.get_all(CONTENT_ENCODING).iter().any(|value| value != "identity")
}

/// Undoes a body's `Content-Encoding`, or returns `None` if the body is not encoded. Two encodings,
/// or bytes after the end, are denied.
pub(crate) fn decode(
    headers: &HeaderMap,
    mut body: &[u8],
    limit: SizeLimit,
) -> Result<Option<Vec<u8>>, Denial> {
    let stated =
        headers.get_all(CONTENT_ENCODING).iter().map(|value| value.as_bytes().trim_ascii());
    let encoding = stated.collect::<Vec<_>>().join(&b',').to_ascii_lowercase();
    let undecodable = |cause: String| {
        Denial::new("encoding", format!("the body must be searched, but {cause}"))
            .with_remedy("remove the body patterns and secrets that apply to it from the policy")
    };
    let mut decoded = Vec::new();
    let mut read =
        |decoder: &mut dyn Read| decoder.take(limit.1.bytes() + 1).read_to_end(&mut decoded);
    let result = match &encoding[..] {
        _ if body.is_empty() => return Ok(None),
        b"" | b"identity" => return Ok(None),
        b"gzip" | b"x-gzip" => read(&mut flate2::bufread::MultiGzDecoder::new(&mut body)),
        b"deflate" => read(&mut flate2::bufread::ZlibDecoder::new(&mut body)),
        b"zstd" => zstd::Decoder::with_buffer(&mut body).and_then(|mut decoder| {
            decoder.window_log_max(limits::ZSTD_WINDOW_LOG)?;
            read(&mut decoder)
        }),
        other => {
            return Err(undecodable(format!("its encoding, `{}`, is unknown", excerpt(other))));
        }
    };
    limit.check(decoded.len() as u64)?;
    let result = result.and_then(|_| {
        if body.is_empty() { Ok(()) } else { Err(io::Error::other("bytes follow its end")) }
    });
    result.map_err(|error| undecodable(format!("it does not decode: {error}")))?;
    Ok(Some(decoded))
}

/// A response's body that is counted and redacted as it streams to the guest. Past its limit it
/// fails, so the guest sees it as cut.
pub(crate) struct CountedBody {
    pub body: Incoming,
    pub limit: SizeLimit,
    pub redactor: Option<Redactor>,
    pub has_ended: bool,
    pub passed_bytes: u64,
    pub entry: Entry,
    pub _connection: Connection,
}

impl Body for CountedBody {
    type Data = Bytes;
    type Error = Fault;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Fault>>> {
        if self.has_ended {
            return Poll::Ready(None);
        }
        let data = match ready!(Pin::new(&mut self.body).poll_frame(context)) {
            Some(Ok(frame)) => self.pass(frame.into_data().unwrap_or_default(), false),
            Some(Err(error)) => Err(Fault::during("read the body", &error)),
            None => self.pass(Bytes::new(), true),
        };
        Poll::Ready(Some(data.map(Frame::data).inspect_err(|fault| self.entry.record(fault))))
    }

    fn size_hint(&self) -> SizeHint {
        if self.redactor.is_some() { SizeHint::default() } else { self.body.size_hint() }
    }
}

impl CountedBody {
    /// Returns what the guest gets for the next `data`.
    fn pass(&mut self, data: Bytes, is_last: bool) -> Result<Bytes, Fault> {
        self.has_ended = is_last || self.body.is_end_stream();
        let data = match &mut self.redactor {
            Some(redactor) if self.has_ended => redactor.finish(&data).into(),
            Some(redactor) => redactor.push(&data).into(),
            None => data,
        };
        self.passed_bytes += data.len() as u64;
        self.limit.check(self.passed_bytes)?;
        self.entry.update(|exchange| {
            exchange.response_bytes = self.passed_bytes;
            exchange.redactions = self.redactor.as_ref().map_or(0, |redactor| redactor.count);
            exchange.complete = self.has_ended;
        });
        Ok(data)
    }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::read::{GzEncoder, ZlibEncoder};

    use super::*;

    fn decoded(encoding: &'static str, body: &[u8]) -> Result<Option<Vec<u8>>, &'static str> {
        let headers = HeaderMap::from_iter([(CONTENT_ENCODING, encoding.try_into().unwrap())]);
        decode(&headers, body, SizeLimit("limit", Size::new(1000))).map_err(|denial| denial.rule)
    }

    fn encode(text: &[u8]) -> [(&'static str, Vec<u8>); 3] {
        let read_all = |mut source: Box<dyn Read + '_>| {
            let mut bytes = Vec::new();
            source.read_to_end(&mut bytes).map(|_| bytes).unwrap()
        };
        [
            ("GZIP", read_all(Box::new(GzEncoder::new(text, Compression::fast())))),
            ("deflate", read_all(Box::new(ZlibEncoder::new(text, Compression::fast())))),
            ("zstd", zstd::encode_all(text, 1).unwrap()),
        ]
    }

    #[test]
    fn each_encoding_is_decoded_whole_within_the_limit_or_denied() {
        for (encoding, body) in encode(&[7; 1000]) {
            assert_eq!(decoded(encoding, &body), Ok(Some(vec![7; 1000])));
            assert_eq!(decoded(encoding, &body[..body.len() - 3]), Err("encoding"), "{encoding}");
            assert_eq!(decoded(encoding, &[&body[..], b"hidden"].concat()), Err("encoding"));
        }
        for (encoding, bomb) in encode(&[0; 100_000]) {
            assert_eq!(decoded(encoding, &bomb), Err("limit"));
        }
        assert_eq!(decoded("identity", b"x"), Ok(None));
        assert_eq!(
            [decoded("br", b"x"), decoded("gzip, gzip", b"x")],
            [Err("encoding"), Err("encoding")]
        );
    }
}
