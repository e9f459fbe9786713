//! Tests that take minutes and every processor. `cargo xtask test` runs them one at a time.

mod http_soak;
