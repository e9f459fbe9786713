//! Fuzzes the reader of an image's initrd.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(entries) = ampoule_admission::initrd::entries(bytes) {
        assert!(entries.iter().map(|entry| entry.contents.len()).sum::<usize>() <= bytes.len());
    }
});
