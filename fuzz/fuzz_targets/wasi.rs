//! Fuzzes the WASI host with any sequence of calls and arguments that a hostile module could make.
#![no_main]

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    ampoule_wasm::fuzzing::replay_wasi_calls(script);
});
