//! Fuzzes the parsers of bundles, statements and every predicate.
#![no_main]

use ampoule_admission::bundle::{Bundle, SigstoreRoot};
use ampoule_admission::revocations::RevocationList;
use ampoule_admission::statement::{Kind, Predicate, Statement};
use ampoule_base::Digest;

static ROOT: std::sync::LazyLock<SigstoreRoot> = std::sync::LazyLock::new(SigstoreRoot::default);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(bundle) = Bundle::parse(bytes) {
        let signed = bundle.verify(Digest::of("nobody signed this"), [], &ROOT);
        assert!(!signed.is_ok_and(|signed| signed.covers()));
    }
    if let Some(statement) = Statement::from_json(bytes) {
        let _ = RevocationList::from_statement(&statement);
        for &kind in Kind::ALL {
            let _ = Predicate::parse(kind, &statement.predicate);
        }
    }
});
