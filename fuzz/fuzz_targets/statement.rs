//! Bundles, statements and every predicate.
#![no_main]

use ampoule_attestations::Digest;
use ampoule_attestations::bundle::{Bundle, SigstoreRoot};
use ampoule_attestations::statement::revocations::RevocationListV2;
use ampoule_attestations::statement::{Kind, Predicate, Statement};

static ROOT: std::sync::LazyLock<SigstoreRoot> = std::sync::LazyLock::new(SigstoreRoot::default);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(bundle) = Bundle::parse(bytes) {
        let signed = bundle.verify(Digest::of("nobody signed this"), [], &ROOT);
        assert!(!signed.is_ok_and(|signed| signed.covers()));
    }
    if let Some(statement) = Statement::from_json(bytes) {
        let _ = RevocationListV2::from_statement(&statement);
        let _ = Kind::ALL.map(|kind| Predicate::parse(kind, &statement.predicate));
    }
});
