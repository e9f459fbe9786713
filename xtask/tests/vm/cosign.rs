//! Ampoule and cosign read each other's keys and bundles, offline.

use ampoule_admission::statement::Kind;
use ampoule_test_support::host::*;

use crate::refusals::{assert_refused, remove_bundles};

const OFFLINE: &str = "--yes --signing-config services.json --trusted-root root.json";

/// Returns a host that has jq in `jq/`, and that trusts a key pair that cosign made.
fn host() -> Host {
    let host = Host::new();
    host.copy(SHARED.jq(), "jq");
    for command in [
        "generate-key-pair",
        "trusted-root create --out root.json",
        "signing-config create --out services.json",
    ] {
        host.tool("cosign", command).passes();
    }
    host.ampoule("trust add cosign.pub").passes();
    host
}

#[test]
#[ignore = "needs cosign"]
fn cosign_verifies_our_provenance_offline() {
    let host = host();
    let verify = || {
        let flags = "verify-blob-attestation --trusted-root root.json --insecure-ignore-tlog --type slsaprovenance1";
        let mut verify = host.tool(
            "cosign",
            &format!("{flags} --bundle {} jq/image.tar.zst", host.bundle("jq", Kind::Provenance)),
        );
        wrapped(
            &["bwrap", "--dev-bind", "/", "/", "--unshare-net"],
            verify.arg("--key").arg(SHARED.public_key()),
        )
    };
    verify().fails(0, "Verified OK");
    host.repack("jq", "kernel", |kernel| kernel.push(0));
    verify().fails(1, "digest");
}

#[test]
#[ignore = "needs cosign"]
fn we_accept_the_same_statement_signed_by_cosign() {
    let host = host();
    let statement = host.statement("jq", Kind::Provenance);
    host.write("statement", statement.to_json());
    host.write("predicate", statement.predicate.to_string());
    // cosign signs with its own key, and with one that `keygen` made.
    host.ampoule("trust add").arg(SHARED.public_key()).passes();
    for (input, key) in [("statement", host.path("cosign.key")), ("predicate", SHARED.key())] {
        remove_bundles(&host, "jq");
        let flags =
            format!("--{input} {input} --type slsaprovenance1 --bundle jq/cosign.sigstore.json");
        host.tool("cosign", &format!("attest-blob {OFFLINE} {flags} jq/image.tar.zst --key"))
            .arg(key)
            .passes();
        assert_eq!(host.run("./jq", "", &["-n", "1"]).passes().text(), "1\n");
    }
}

#[test]
#[ignore = "needs cosign"]
fn a_plain_sign_blob_signature_is_refused() {
    let host = host();
    remove_bundles(&host, "jq");
    host.tool(
        "cosign",
        &format!(
            "sign-blob {OFFLINE} --key cosign.key --bundle jq/a.sigstore.json jq/image.tar.zst"
        ),
    )
    .passes();
    assert_refused(&host, "./jq", "a plain signature, not an attestation");
}

#[test]
#[ignore = "needs cosign"]
fn we_sign_with_cosigns_key_file_and_hand_it_key_uris() {
    let host = host();
    host.xtask("build-image jq --key cosign.key").passes();
    host.ampoule("verify dist/jq").passes();

    let mut path = installed("AMPOULE_TEST_PROGRAMS").into_os_string();
    path.extend([":".into(), std::env::var_os("PATH").unwrap()]);
    // cosign reaches this key by URI, as it would one in a KMS.
    let by_uri = |words: &str| {
        host.xtask(&format!("{words} --key env://RELEASE_KEY"))
            .env("PATH", &path)
            .env("RELEASE_KEY", host.read("cosign.key"))
            .ran()
    };
    host.xtask("build-image jq --unsigned").passes();
    by_uri("sign dist/jq").ended(0, "through cosign");
    by_uri("revoke").ended(0, "serial 1");
    host.add_to_policy("[require]\nattestations = ['sbom', 'audit']");
    host.ampoule("verify dist/jq").passes();
}
