//! Fuzzes the code that receives frames, with anything that a guest could send.
#![no_main]

use ampoule_protocol::{Frame, FromHost};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = FromHost::read_from(&mut &*bytes);
    let outer = tempfile::tempdir().expect("a scratch folder");
    assert!(ampoule_engine::replay_guest(bytes, &outer.path().join("out"), 1000) <= 1000);
    let mut entries = outer.path().read_dir().expect("the scratch folder").flatten();
    assert!(entries.all(|entry| entry.file_name() == "out"));
});
