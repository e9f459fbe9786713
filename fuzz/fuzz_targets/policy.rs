#![no_main]

use ampoule_attestations::toml_file::TomlFile;
use ampoule_attestations::{Policy, text};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // That field names a file to read, and the fuzzer must not choose among the host's.
    let Some(text) = text::decode(bytes).filter(|text| !text.contains("trusted-root")) else {
        return;
    };
    match Policy::parse(&TomlFile { path: "policy.toml".into(), text }) {
        Ok(policy) => assert!(policy.quorum() > 0),
        Err(error) => assert!(!error.message.contains(text::is_deceptive)),
    }
});
