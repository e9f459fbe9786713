//! Tests WASI under calls that no real module would make. The `wasi` fuzz target does this at
//! length.

use ampoule_wasm::fuzzing::replay_wasi_calls;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[test]
fn a_script_can_create_and_fill_an_output_file_up_to_the_limit() {
    // These are `path_open` of `output/a`, for writing, and `fd_write` of 5,000 bytes to that file.
    let open = [30, 3, 0, 138, 1, 224, 0, 0, 0, 208];
    let write = [26, 4, 194, 1, 208];
    assert_eq!(replay_wasi_calls(&[&open[..], &write].concat()), 5000);
    // A file that met the limit is incomplete, and so is not handed over at all.
    assert_eq!(replay_wasi_calls(&[&open[..], &write.repeat(4)].concat()), 0);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300, rng_seed: RngSeed::Fixed(12), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn no_calls_change_a_read_only_file_or_pass_a_limit(script in prop::collection::vec(any::<u8>(), 0..4000)) {
        prop_assert!(replay_wasi_calls(&script) <= 16 << 10);
    }
}
