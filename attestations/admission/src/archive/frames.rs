//! Reads a series of zstd frames as one stream. Seeking passes over whole frames without decoding
//! them.

use std::io;
use std::io::{Read, Seek, SeekFrom};

use zstd::zstd_safe::{find_frame_compressed_size, get_error_name, get_frame_content_size};

use crate::limits;

/// A reader of the decompressed bytes of consecutive zstd frames.
pub(super) struct Frames<'a> {
    /// The decoder of the frame that is being read.
    open: Option<zstd::Decoder<'static, &'a [u8]>>,
    /// The frames that follow the open one.
    unopened: &'a [u8],
    /// How many decompressed bytes have been read or skipped.
    position: u64,
}

impl<'a> Frames<'a> {
    pub fn new(compressed: &'a [u8]) -> Self {
        Self { open: None, unopened: compressed, position: 0 }
    }

    /// Moves `count` bytes forwards. A frame that lies wholly within them is not decoded, and the
    /// size that it declares is believed.
    pub fn skip(&mut self, count: u64) -> io::Result<()> {
        let end = self.position.saturating_add(count);
        while let missing @ 1.. = end - self.position {
            if let Some(frame) = &mut self.open {
                let passed = io::copy(&mut frame.take(missing), &mut io::sink())?;
                self.position += passed;
                self.open.take_if(|_| passed < missing);
                continue;
            }
            let frame = self.next_frame()?.ok_or_else(|| io::Error::other("it is cut short"))?;
            match get_frame_content_size(frame) {
                Ok(Some(size)) if size <= missing => self.position += size,
                _ => self.open_frame(frame)?,
            }
        }
        Ok(())
    }

    fn next_frame(&mut self) -> io::Result<Option<&'a [u8]>> {
        if self.unopened.is_empty() {
            return Ok(None);
        }
        let length = find_frame_compressed_size(self.unopened)
            .map_err(|code| io::Error::other(get_error_name(code)))?;
        Ok(self.unopened.split_off(..length))
    }

    fn open_frame(&mut self, frame: &'a [u8]) -> io::Result<()> {
        self.open.insert(zstd::Decoder::with_buffer(frame)?).window_log_max(limits::ZSTD_WINDOW_LOG)
    }
}

impl Read for Frames<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.open.as_mut().map_or(Ok(0), |frame| frame.read(buffer))?;
            if length > 0 || buffer.is_empty() {
                self.position += length as u64;
                return Ok(length);
            }
            match self.next_frame()? {
                Some(frame) => self.open_frame(frame)?,
                None => return Ok(0),
            }
        }
    }
}

/// Seeks only forwards, which is all that a tar reader asks for.
impl Seek for Frames<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let SeekFrom::Current(count @ 0..) = to else {
            return Err(io::ErrorKind::Unsupported.into());
        };
        self.skip(count as u64).map(|()| self.position)
    }
}
