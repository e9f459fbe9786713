//! The one-line values in command lines, policies and recipes.
#![no_main]

use std::fmt::Display;
use std::str::FromStr;

use ampoule::ImageRef;
use ampoule_attestations::egress::{EgressRule, Target};
use ampoule_attestations::statement::provenance::Repository;
use ampoule_attestations::text::is_deceptive;
use ampoule_attestations::{
    ComponentRange, Digest, PublicKey, SignerName, Size, Span, ToolName, Version,
};

#[allow(dead_code)]
#[path = "../../xtask/src/pins/location.rs"]
mod location;

/// What is accepted is safe to print, and prints as something that means the same.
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
