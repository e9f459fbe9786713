//! A snapshot as a file. Only pages that are not zero are in it.
//!
//! ```text
//! MAGIC | time made (8) | a bit for each page | those pages | device state | tag (32)
//! ```
//!
//! The caller gives the memory's size, and any bits are valid, so nothing is parsed before the tag
//! has been checked. The tag also covers whatever the caller has already fed the authenticator.

use std::fs::File;
use std::io;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::{Duration, SystemTime};

use ampoule_base::{SealedBytes, Size};
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use super::{Recording, Snapshot};
use crate::limits;

const MAGIC: &[u8] = b"ampoule snapshot 1\n";
const PAGE: usize = 4096;
/// How many pages are decoded at once. They stay in the processor's cache between the read, the
/// hash and the write.
const BATCH_PAGES: usize = 64;
const TAG: usize = blake3::OUT_LEN;

/// Returns the bytes of the snapshot file for `recording`.
pub(super) fn encode(
    recording: &Recording,
    memory: Size,
    made: SystemTime,
    mut authenticator: blake3::Hasher,
) -> io::Result<Vec<u8>> {
    let made = made.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    let mut bytes = [MAGIC, &made.to_le_bytes()].concat();
    let bitmap = bytes.len();
    bytes.resize(bitmap + bitmap_length(memory), 0);

    let mut page = [0; PAGE];
    let mut offset = 0;
    while let Some(written) = next_written(&recording.memory, offset)? {
        offset = written.end;
        for start in (written.start..written.end.min(memory.bytes())).step_by(PAGE) {
            recording.memory.read_exact_at(&mut page, start)?;
            if page != [0; PAGE] {
                let number = start as usize / PAGE;
                bytes[bitmap + number / 8] |= 1 << (number % 8);
                bytes.extend_from_slice(&page);
            }
        }
    }
    bytes.extend_from_slice(&recording.state);
    let tag = authenticator.update(&bytes).finalize();
    bytes.extend_from_slice(tag.as_bytes());
    Ok(bytes)
}

/// Reads a snapshot file, and fails unless its tag matches. Each byte is read once, and goes to the
/// authenticator and to memory that is then sealed.
pub(super) fn decode(
    mut source: impl Read,
    memory: Size,
    mut authenticator: blake3::Hasher,
) -> io::Result<Snapshot> {
    let mut head = vec![0; MAGIC.len() + 8 + bitmap_length(memory)];
    source.read_exact(&mut head)?;
    authenticator.update(&head);
    let (made, bitmap) = head[MAGIC.len()..].split_first_chunk().ok_or(io::ErrorKind::Other)?;

    let pages = SealedBytes::fill("guest-memory", |file| {
        file.set_len(memory.bytes())?;
        let mut buffer = vec![0; BATCH_PAGES * PAGE];
        batches(bitmap).try_for_each(|batch| {
            let buffer = &mut buffer[..batch.len() * PAGE];
            source.read_exact(buffer)?;
            authenticator.update(buffer);
            file.write_all_at(buffer, (batch.start * PAGE) as u64)
        })
    })?;

    let mut rest = Vec::new();
    source.take(limits::DEVICE_STATE.bytes() + TAG as u64 + 1).read_to_end(&mut rest)?;
    let (state, tag) = rest.split_last_chunk::<TAG>().ok_or(io::ErrorKind::UnexpectedEof)?;
    // This type's `==` takes constant time.
    if authenticator.update(state).finalize() != *tag || !head.starts_with(MAGIC) {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "its tag does not match"));
    }
    let made = SystemTime::UNIX_EPOCH + Duration::from_secs(u64::from_le_bytes(*made));
    Snapshot::new(pages, SealedBytes::copy_from("device-state", state)?, made)
}

fn bitmap_length(memory: Size) -> usize {
    memory.bytes() as usize / PAGE / 8
}

/// Returns the next part of a sparse file that is not a hole. Reading a hole would cost as much as
/// data.
fn next_written(file: &File, offset: u64) -> io::Result<Option<Range<u64>>> {
    match seek(file, SeekFrom::Data(offset)) {
        Ok(start) => Ok(Some(start..seek(file, SeekFrom::Hole(start))?)),
        Err(Errno::NXIO) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}

/// Lists the runs of pages whose bits are set, each of at most [`BATCH_PAGES`].
fn batches(bitmap: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let in_use = bitmap.iter().enumerate().filter(|(_, byte)| **byte != 0);
    let numbers = in_use.flat_map(|(index, byte)| {
        (0..8).filter(move |bit| byte >> bit & 1 == 1).map(move |bit| index * 8 + bit)
    });
    let mut numbers = numbers.peekable();
    std::iter::from_fn(move || {
        let mut run = numbers.next().map(|first| first..first + 1)?;
        while run.len() < BATCH_PAGES && numbers.next_if_eq(&run.end).is_some() {
            run.end += 1;
        }
        Some(run)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const MEMORY: Size = Size::mib(1);

    fn keyed(key: u8, binding: &str) -> blake3::Hasher {
        blake3::Hasher::new_keyed(&[key; 32]).update(binding.as_bytes()).clone()
    }

    /// Returns a guest's memory with `pages` written, and its snapshot file.
    fn sample(pages: &[(usize, u8)]) -> (Vec<u8>, Vec<u8>) {
        let recording =
            Recording { memory: Recording::new_memory(MEMORY).unwrap(), state: "state".into() };
        let mut memory = vec![0; MEMORY.bytes() as usize];
        for &(number, byte) in pages {
            memory[number * PAGE + 7] = byte;
            recording.memory.write_all_at(&[byte], (number * PAGE + 7) as u64).unwrap();
        }
        (memory, encode(&recording, MEMORY, SystemTime::now(), keyed(1, "jq")).unwrap())
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn memory_comes_back_as_it_was(pages in prop::collection::vec((0..256usize, 0..3u8), 0..600)) {
            let (memory, file) = sample(&pages);
            let snapshot = decode(&file[..], MEMORY, keyed(1, "jq")).unwrap();
            prop_assert!(snapshot.memory.to_vec().unwrap() == memory);
            prop_assert_eq!(snapshot.state.to_vec().unwrap(), b"state");
            let in_use = memory.chunks(PAGE).filter(|page| page[7] != 0).count();
            prop_assert_eq!(file.len() / PAGE, in_use);
        }
    }

    #[test]
    fn no_changed_cut_or_lengthened_file_is_accepted() {
        let (_, file) = sample(&[(3, 9)]);
        let is_refused = |bytes: &[u8]| decode(bytes, MEMORY, keyed(1, "jq")).is_err();
        for at in (0..80).chain([2000]).chain(file.len() - 40..file.len()) {
            let mut changed = file.clone();
            changed[at] ^= 1;
            assert!(is_refused(&changed) && is_refused(&file[..at]), "{at}");
        }
        assert!(is_refused(&[&file[..], &[0]].concat()) && !is_refused(&file));
    }

    #[test]
    fn another_key_binding_or_size_refuses_it() {
        let (_, file) = sample(&[(3, 9)]);
        assert!(decode(&file[..], MEMORY, keyed(2, "jq")).is_err());
        assert!(decode(&file[..], MEMORY, keyed(1, "curl")).is_err());
        assert!(decode(&file[..], Size::mib(4), keyed(1, "jq")).is_err());
    }
}
