//! Fuzzes the parsers of the one-line values in command lines, policies and recipes.
#![no_main]

use std::fmt::Display;
use std::str::FromStr;

use ampoule_admission::egress::{EgressRule, Target};
use ampoule_admission::statement::provenance::Repository;
use ampoule_admission::{ComponentRange, PublicKey, SignerName, ToolName, Version};
use ampoule_base::text::is_deceptive;
use ampoule_base::{Digest, Size, Span};
use ampoule_store::ImageRef;

#[allow(dead_code)]
#[path = "../../xtask/src/pins/location.rs"]
mod location;

/// Asserts that a value that parses is safe to print, and prints as text that means the same.
fn round_trip<T: FromStr + Display>(text: &str) {
    if let Ok(shown) = text.parse::<T>().map(|value| value.to_string()) {
        assert!(!shown.contains(is_deceptive));
        assert_eq!(shown.parse::<T>().ok().map(|value| value.to_string()), Some(shown));
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    round_trip::<ComponentRange>(text);
    round_trip::<Digest>(text);
    round_trip::<EgressRule>(text);
    round_trip::<Target>(text);
    round_trip::<Repository>(text);
    round_trip::<SignerName>(text);
    round_trip::<Size>(text);
    round_trip::<Span>(text);
    round_trip::<ToolName>(text);
    round_trip::<Version>(text);
    let _ = (
        text.parse::<ImageRef>(),
        text.parse::<PublicKey>(),
        location::Location::try_from(text.to_owned()),
    );
});
