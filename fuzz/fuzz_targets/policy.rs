//! Fuzzes the parser of trust policies, whose errors must be safe to print.
#![no_main]

use ampoule_admission::Policy;
use ampoule_base::text;
use ampoule_base::toml_file::TomlFile;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(text) = text::decode(bytes) else {
        return;
    };
    match Policy::parse(&TomlFile { path: "policy.toml".into(), text }, |_| Ok(String::new())) {
        Ok(policy) => assert!(policy.quorum() > 0),
        Err(error) => assert!(!error.message.contains(text::is_deceptive)),
    }
});
