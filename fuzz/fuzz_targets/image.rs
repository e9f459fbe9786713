//! Fuzzes the readers of an image's archive and of its manifest.
#![no_main]

use ampoule_admission::Manifest;
use ampoule_admission::archive::unpack_unverified;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = unpack_unverified(&zstd::encode_all(bytes, 1).expect("memory"));
    if let Ok(manifest) = Manifest::from_json(bytes) {
        let again = Manifest::from_json(&manifest.to_json()).expect("what we write, we read");
        assert_eq!(again.to_json(), manifest.to_json());
    }
});
