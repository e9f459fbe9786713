//! One file of an image. It stays packed until it is needed, and restoring a snapshot never needs
//! it.

use std::io::Read;
use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use ampoule_base::SealedBytes;

use super::frames::Frames;

/// The very bytes that were measured, which all of an image's members share.
pub(super) struct PackedImage {
    pub bytes: Arc<Vec<u8>>,
    /// A size that the frames stay below, unless one holds more than it declares.
    pub bound: u64,
    /// A mark that is set once every frame has been decoded without error.
    pub frames_checked: OnceLock<()>,
}

impl PackedImage {
    /// Decodes every frame, once. Otherwise a frame that lied about its size could show this reader
    /// other members than `tar` sees.
    pub fn check_frames(&self) -> io::Result<()> {
        if self.frames_checked.get().is_none() {
            let mut all = Frames::new(&self.bytes).take(self.bound);
            io::copy(&mut all, &mut io::sink())?;
            if all.limit() == 0 {
                return Err(io::Error::other("a frame is larger than it says"));
            }
            self.frames_checked.get_or_init(|| ());
        }
        Ok(())
    }
}

/// One file of an image, which is unpacked on demand.
pub struct Member {
    pub(super) name: &'static str,
    pub(super) image: Arc<PackedImage>,
    /// Where the contents start in the decompressed tar.
    pub(super) offset: u64,
    pub(super) length: u64,
    pub(super) sealed: OnceLock<SealedBytes>,
}

impl Member {
    /// Returns the size of the contents in bytes, as the tar's header states it.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// Unpacks the contents into memory.
    pub fn to_vec(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.length as usize];
        self.unpack(|contents| contents.read_exact(&mut bytes))?;
        Ok(bytes)
    }

    /// Returns the contents as a sealed file that a VMM can be handed. They are unpacked only once.
    pub fn sealed(&self) -> io::Result<&SealedBytes> {
        if let Some(sealed) = self.sealed.get() {
            return Ok(sealed);
        }
        let sealed = self.to_sealed()?;
        Ok(self.sealed.get_or_init(|| sealed))
    }

    /// Unpacks the contents into a new sealed file, which this member does not keep.
    pub fn to_sealed(&self) -> io::Result<SealedBytes> {
        self.unpack(|contents| match SealedBytes::copy_from(self.name, contents)? {
            whole if whole.length() == self.length => Ok(whole),
            _ => Err(io::ErrorKind::UnexpectedEof.into()),
        })
    }

    /// Checks every frame of the image, and then lets `read` read this member's contents.
    fn unpack<T>(&self, read: impl FnOnce(&mut dyn Read) -> io::Result<T>) -> io::Result<T> {
        let mut frames = Frames::new(&self.image.bytes);
        self.image
            .check_frames()
            .and_then(|()| frames.skip(self.offset))
            .and_then(|()| read(&mut frames.take(self.length)))
            .map_err(|error| {
                io::Error::other(format!("cannot unpack the image's {}: {error}", self.name))
            })
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} bytes)", self.name, self.length)
    }
}
