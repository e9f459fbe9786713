//! Tests `keygen`, and `sign` as its own step.

use std::os::unix::fs::PermissionsExt;

use ampoule_test_support::host::*;

fn with_unsigned_jq() -> Host {
    let host = Host::new();
    // Building the shared images first fills the build cache.
    let _ = SHARED.jq();
    host.xtask("build-image jq --unsigned").passes();
    host.xtask("keygen key").passes();
    host.ampoule("trust add key/ampoule.pub").passes();
    host
}

#[test]
fn a_key_is_private_never_replaced_and_needs_its_password() {
    let host = with_unsigned_jq();
    assert_eq!(host.path("key/ampoule.key").metadata().unwrap().permissions().mode() & 0o077, 0);
    host.xtask("keygen key").fails(1, "exists; choose another folder");
    host.xtask("keygen new").env_remove("COSIGN_PASSWORD").fails(1, "set COSIGN_PASSWORD");
    host.xtask("sign dist/jq --key key/ampoule.key")
        .env("COSIGN_PASSWORD", "wrong")
        .fails(1, "the password is wrong");
    host.xtask("sign dist/jq --key key/ampoule.pub").fails(1, "it is a public key");
}

#[test]
fn an_unsigned_image_runs_only_after_sign() {
    let host = with_unsigned_jq();
    assert_eq!(
        host.names_in("dist/jq"),
        [
            "audit.statement.json",
            "image.tar.zst",
            "kernel-files.statement.json",
            "provenance.statement.json",
            "sbom.statement.json"
        ]
    );
    host.ampoule("verify dist/jq").fails(126, "unsigned");
    host.xtask(&format!("sign dist/jq --key key/ampoule.key --expect sha256:{}", "0".repeat(64)))
        .fails(1, "refusing to sign");
    host.xtask(&format!(
        "sign dist/jq --key key/ampoule.key --expect {}",
        host.measurement("dist/jq")
    ))
    .passes();
    host.add_to_policy("[require]\nattestations = ['sbom', 'audit', 'kernel-files']");
    host.ampoule("verify dist/jq").passes();
}

#[test]
fn statements_about_another_image_are_not_signed() {
    let host = with_unsigned_jq();
    host.repack("dist/jq", "initrd", |initrd| initrd.push(0));
    host.xtask("sign dist/jq --key key/ampoule.key").fails(1, "is about another image");
}

#[test]
fn a_false_audit_is_not_signed() {
    let host = with_unsigned_jq();
    let original = host.measurement("dist/jq").hex();
    host.repack("dist/jq", "manifest.json", |manifest| {
        replace(manifest, "quiet", "mitigations=off")
    });
    for kind in ["provenance", "sbom", "audit"] {
        host.edit(
            &format!("dist/jq/{kind}.statement.json"),
            &original,
            &host.measurement("dist/jq").hex(),
        );
    }
    host.xtask("sign dist/jq --key key/ampoule.key").fails(1, "the image failed its audit");
}

#[test]
fn a_signed_image_is_signed_again_only_if_the_policy_admits_it() {
    let host = with_unsigned_jq();
    // Loose statements beside a bundle are no way round the policy.
    host.copy(SHARED.jq().join("."), "dist/jq");
    host.xtask("sign dist/jq --key key/ampoule.key")
        .fails(1, "a key that the policy does not trust");
}

#[test]
fn an_sbom_that_the_signers_disagree_on_is_not_signed_again() {
    let host = Host::trusting();
    host.copy(SHARED.jq(), "jq");
    let mut emptied_sbom = host.statement("jq", ampoule_admission::statement::Kind::Sbom);
    emptied_sbom.predicate["components"] = serde_json::json!([]);
    host.write("jq/a.sigstore.json", SHARED.sign(&emptied_sbom));
    host.xtask("keygen next").passes();
    host.xtask("sign ./jq --key next/ampoule.key").fails(0, "leaving the sbom unsigned");
    assert_eq!(host.names_in("jq").iter().filter(|name| name.starts_with("sbom")).count(), 1);
}

#[test]
fn a_rebuild_uses_only_a_recipe_that_the_operator_has() {
    let host = with_unsigned_jq();
    host.write("dist/jq/image.tar.zst", "not an image");
    host.xtask("rebuild dist/jq --key key/ampoule.key").fails(1, "this is not an Ampoule image");
    host.copy(SHARED.probe(), "probe");
    host.xtask("rebuild ./probe --key key/ampoule.key")
        .fails(1, "name the image's recipe with --recipe");
}
