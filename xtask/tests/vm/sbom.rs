//! Checks the SBOM against other people's tools.

use std::collections::BTreeSet;

use ampoule_admission::statement::{Kind, Sbom};
use ampoule_test_support::host::*;

fn host_and_sbom() -> (Host, Sbom) {
    let host = Host::new();
    host.copy(SHARED.jq(), "jq");
    let predicate = host.statement("jq", Kind::Sbom).predicate;
    host.write("sbom.json", predicate.to_string());
    (host, serde_json::from_value(predicate).unwrap())
}

#[test]
fn every_component_has_a_version_digest_licence_and_identifier() {
    let sbom = host_and_sbom().1;
    let mut components = sbom.all_components().split_off(1);
    components.retain(|component| component.kind != "operating-system");
    for component in &components {
        assert!(
            component.version.is_some()
                && component.purl.is_some()
                && !component.hashes.is_empty()
                && !component.licenses.is_empty(),
            "{component:?}"
        );
    }
    for name in ["linux", "musl", "jq", "oniguruma", "rust-std"] {
        assert!(
            components.iter().any(|component| component.name == name && component.cpe.is_some()),
            "{name}"
        );
    }
}

#[test]
#[ignore = "needs cyclonedx-python-lib"]
fn cyclonedxs_own_validator_accepts_it() {
    let host = host_and_sbom().0;
    let program = "import sys; from cyclonedx.schema import SchemaVersion as V; \
        from cyclonedx.validation.json import JsonStrictValidator as J; \
        sys.exit(J(V.V1_6).validate_str(open('sbom.json').read()))";
    let validate = || {
        host.command("python3", "-c")
            .arg(program)
            .env("PYTHONPATH", installed("AMPOULE_TEST_PYTHON"))
            .ran()
    };
    validate().ended(0, "");
    host.edit("sbom.json", "operating-system", "kernel");
    validate().ended(1, "kernel");
}

#[test]
#[ignore = "needs syft"]
fn it_lists_the_crates_that_syft_finds_in_tool_runner() {
    let (host, sbom) = host_and_sbom();
    host.extract(&SHARED.jq(), "/sbin/tool_runner");
    let scan = host.tool("syft", "scan file:bin/tool_runner --override-default-catalogers cargo-auditable-binary-cataloger -o json").passes().json();
    let found: BTreeSet<_> = scan["artifacts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|artifact| artifact["purl"].as_str().unwrap())
        .collect();
    let linked = sbom
        .components
        .iter()
        .filter(|component| component.scope.is_none())
        .filter_map(|component| component.purl.as_deref());
    assert_eq!(
        linked.filter(|purl| purl.starts_with("pkg:cargo/")).collect::<BTreeSet<_>>(),
        found
    );
    assert!(found.len() > 5);
}
