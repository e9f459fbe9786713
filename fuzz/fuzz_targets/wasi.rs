//! Any sequence of WASI calls, with any arguments, as a hostile module could make them.
#![no_main]

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    ampoule_wasm::fuzzing::replay_wasi_calls(script);
});
