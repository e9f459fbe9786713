//! Tests that take minutes, or every processor. `.config/nextest.toml` schedules them.

mod http_soak;
