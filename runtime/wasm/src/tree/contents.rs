//! Stores a file's bytes in pages. With buffers of any size, a module could leave holes in the
//! host's heap that nothing fits again, and that no limit counts.

use std::collections::BTreeMap;
use std::ops::Range;

pub(super) const PAGE: usize = 4096;

/// A file's bytes. A page that was never written is absent, and reads as zeros.
#[derive(Clone, Default)]
pub struct Contents {
    pages: BTreeMap<usize, Box<[u8; PAGE]>>,
    length: usize,
}

impl Contents {
    pub fn length(&self) -> u64 {
        self.length as u64
    }

    /// Reads from offset `at` into `buffer`, and returns how much of it was filled.
    pub fn read(&self, at: u64, buffer: &mut [u8]) -> usize {
        let length = buffer.len().min(self.length.saturating_sub(at as usize));
        for (page, within, part) in pieces(at as usize, length) {
            match self.pages.get(&page) {
                Some(page) => buffer[part].copy_from_slice(&page[within]),
                None => buffer[part].fill(0),
            }
        }
        length
    }

    pub(super) fn write(&mut self, at: usize, data: &[u8]) {
        for (page, within, part) in pieces(at, data.len()) {
            self.pages.entry(page).or_insert_with(|| Box::new([0; PAGE]))[within]
                .copy_from_slice(&data[part]);
        }
        self.length = self.length.max(at + data.len());
    }

    pub(super) fn resize(&mut self, length: usize) {
        if length < self.length {
            self.pages.split_off(&length.div_ceil(PAGE));
            self.pages
                .get_mut(&(length / PAGE))
                .into_iter()
                .for_each(|last| last[length % PAGE..].fill(0));
        }
        self.length = length;
    }
}

impl From<&[u8]> for Contents {
    fn from(bytes: &[u8]) -> Self {
        let mut contents = Self::default();
        contents.write(0, bytes);
        contents
    }
}

/// Cuts a span of a file at page ends. Each piece is a page's number, the range within that page,
/// and the same range within the span.
fn pieces(at: usize, length: usize) -> impl Iterator<Item = (usize, Range<usize>, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let start = done;
        let page = (at + done) / PAGE;
        let offset = (at + done) % PAGE;
        done = length.min(start + PAGE - offset);
        (start < length).then(|| (page, offset..offset + done - start, start..done))
    })
}
