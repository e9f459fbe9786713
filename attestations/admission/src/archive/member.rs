//! One file of an image. It stays packed until somebody wants it: a restore never does.

use std::io::Read;
use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use ampoule_base::SealedBytes;

use super::frames::Frames;
use crate::limits;

/// The very bytes that were measured.
pub(super) struct Packed {
    pub bytes: Arc<Vec<u8>>,
    pub is_sound: OnceLock<()>,
}

impl Packed {
    /// Decodes every frame, once. Otherwise one that lied about its size could show us other
    /// members than `tar` sees.
    pub fn check(&self) -> io::Result<()> {
        if self.is_sound.get().is_none() {
            // With room for headers and padding. Admission has bounded what the frames declare.
            let mut all = Frames::new(&self.bytes).take(2 * limits::UNPACKED_IMAGE.bytes());
            io::copy(&mut all, &mut io::sink())?;
            if all.limit() == 0 {
                return Err(io::Error::other("a frame is larger than it says"));
            }
            self.is_sound.get_or_init(|| ());
        }
        Ok(())
    }
}

pub struct Member {
    pub(super) name: &'static str,
    pub(super) image: Arc<Packed>,
    /// In the tar.
    pub(super) offset: u64,
    pub(super) length: u64,
    pub(super) sealed: OnceLock<SealedBytes>,
}

impl Member {
    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn to_vec(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.length as usize];
        self.unpack(|contents| contents.read_exact(&mut bytes))?;
        Ok(bytes)
    }

    /// The contents, in a form that a VMM can be handed.
    pub fn sealed(&self) -> io::Result<&SealedBytes> {
        if let Some(sealed) = self.sealed.get() {
            return Ok(sealed);
        }
        let sealed =
            self.unpack(|contents| match SealedBytes::copy_from(self.name, contents)? {
                whole if whole.length() == self.length => Ok(whole),
                _ => Err(io::ErrorKind::UnexpectedEof.into()),
            })?;
        Ok(self.sealed.get_or_init(|| sealed))
    }

    fn unpack<T>(&self, read: impl FnOnce(&mut dyn Read) -> io::Result<T>) -> io::Result<T> {
        let mut frames = Frames::new(&self.image.bytes);
        self.image
            .check()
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
