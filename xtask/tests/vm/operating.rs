//! Walks through the procedures in docs/operating.md, command for command.

use std::fs;

use ampoule_test_support::host::*;

const PATCH: &str = "--- a/hello.c\n+++ b/hello.c\n@@ -1,2 +1,2 @@\n #include <stdio.h>\n\
    -int main(void) { puts(\"hello\"); }\n+int main(void) { puts(\"fixed\"); }\n";

/// Returns a host that has added revision 1 of `hello` and then the patched revision 2, and the two
/// measurements.
fn host_after_a_hotfix() -> (Host, [String; 2]) {
    let host = Host::trusting();
    host.hello_recipe();
    let release = || {
        let measurement = host.build_hello().passes().text().trim().to_owned();
        host.ampoule("add dist/hello").passes();
        measurement
    };
    let first = release();

    host.write("hello/fix.patch", PATCH);
    host.edit("hello/recipe.toml", "license", "patches = ['fix.patch']\nlicense");
    host.edit("hello/recipe.toml", "revision = 1", "revision = 2");
    host.edit("hello/cases.toml", "hello", "fixed");
    host.build_hello().fails(1, "does not pin fix.patch");
    host.xtask("lock hello/").passes();
    let second = release();
    (host, [first, second])
}

#[test]
fn a_hotfix() {
    let (host, [vulnerable, _]) = host_after_a_hotfix();
    assert_eq!(host.run("hello", "", &[]).passes().text(), "fixed\n");
    assert!(host.ampoule("inspect hello").passes().text().contains("fix.patch"));

    host.write(
        "next.toml",
        host.read("home/policy.toml") + "[minimum]\nhello = { version = '1.0', revision = 2 }",
    );
    let trial = host
        .ampoule("verify --all --policy next.toml")
        .fails(126, "the policy's minimum is 1.0 (revision 2)");
    assert!(
        trial.text().starts_with(&format!("refused   hello@{vulnerable}\nadmitted  hello@")),
        "{trial:?}"
    );
    host.copy("next.toml", "home/policy.toml");
    host.ampoule(&format!("use hello@{vulnerable}")).fails(126, "minimum");

    host.write("hello/fix.patch", PATCH.replace("fixed", "owned"));
    host.build_hello().fails(1, "does not pin fix.patch as it is now");
}

#[test]
fn a_rollback() {
    let (host, [good, bad]) = host_after_a_hotfix();
    host.ampoule(&format!("use hello@{good}")).passes();
    assert_eq!(host.run("hello", "", &[]).passes().text(), "hello\n");

    host.add_to_policy("[revocation-list]\nsigner = 'release'");
    host.xtask(&format!("revoke --measurement {bad} --key")).arg(SHARED.key()).passes();
    let list = host.read("revocations.sigstore.json");
    let address = serve(move |_, stream| respond(stream, "200 OK", list.as_bytes()));
    host.ampoule(&format!("trust update http://{address}/revocations.sigstore.json")).passes();
    host.ampoule(&format!("use hello@{bad}")).fails(126, "is revoked");
    host.ampoule("verify hello").passes();
}

#[test]
fn a_key_rotation() {
    let host = Host::trusting();
    host.copy(SHARED.jq(), "dist/jq");
    host.ampoule("add dist/jq").passes();
    host.add_to_policy("[revocation-list]\nsigner = 'release'");
    host.xtask("revoke --component oniguruma<6.9.9 --key").arg(SHARED.key()).passes();
    host.ampoule("trust update revocations.sigstore.json").passes();

    host.xtask("keygen next").passes();
    host.ampoule("trust add next/ampoule.pub --name release").passes();
    host.xtask("sign dist/jq --key next/ampoule.key").passes();
    host.xtask("revoke --key next/ampoule.key --public-key")
        .arg(SHARED.public_key())
        .fails(0, "serial 2");
    host.ampoule("trust update revocations.sigstore.json").passes();
    host.ampoule("verify jq").fails(126, "a revoked key of \"release\"");
    host.ampoule("add dist/jq").passes();
    host.ampoule("trust remove").arg(SHARED.public_key()).passes();

    assert!(host.ampoule("verify jq").passes().text().contains("revoked-components"));
    host.ampoule("verify").arg(SHARED.jq()).fails(126, "does not trust");
}

#[test]
fn an_air_gapped_host() {
    let outside = Host::trusting();
    let inside = Host::new();
    outside.add_to_policy("[revocation-list]\nsigner = 'release'");
    outside.xtask("revoke --valid-for 2d --key").arg(SHARED.key()).passes();
    inside.copy(outside.path("home/policy.toml"), "home/policy.toml");
    inside.copy(outside.path("revocations.sigstore.json"), "media/revocations.sigstore.json");
    inside.copy(SHARED.jq(), "media/jq");

    let offline = |words| {
        let mut command = inside.ampoule(words);
        command.env("HOME", inside.path("empty")).env("AMPOULE_CACHE", inside.path("empty"));
        wrapped(&["bwrap", "--dev-bind", "/", "/", "--unshare-net"], &command)
    };
    offline("add media/jq").fails(126, "requires a revocation list");
    offline("trust update media/revocations.sigstore.json").passes();
    offline("add media/jq").passes();
    assert_eq!(offline("run jq --accel tcg -- -n 1").passes().text(), "1\n");
    let diagnosis = offline("doctor").passes();
    assert!(
        diagnosis
            .text()
            .lines()
            .any(|line| line.starts_with("warn  revocations") && line.contains("expires")),
        "{diagnosis:?}"
    );
}

#[test]
fn an_edited_list_is_not_signed_again() {
    let host = Host::new();
    host.xtask("keygen ours").passes();
    host.xtask("keygen theirs").passes();
    host.xtask("revoke --key theirs/ampoule.key").passes();
    host.xtask("revoke --key ours/ampoule.key").fails(1, "refusing to extend");
    fs::remove_file(host.path("revocations.sigstore.json")).unwrap();
    host.xtask("revoke --key ours/ampoule.key --public-key ours/ampoule.pub")
        .fails(1, "sign with its successor");
}

#[test]
fn a_policy_that_pins_no_installed_vmm_is_found_out_before_rollout() {
    let host = Host::trusting();
    let qemu = ampoule_engine::find_on_path("qemu-system-x86_64").unwrap();
    let installed = ampoule_base::Digest::of(fs::read(qemu).unwrap());
    for (digest, status) in [(installed, 0), (ampoule_base::Digest::of("another VMM"), 125)] {
        host.write(
            "next.toml",
            format!("{}[isolation]\nvmm-digests = ['{digest}']", host.read("home/policy.toml")),
        );
        let trial = host.ampoule("verify --policy next.toml").arg(SHARED.jq()).fails(status, "");
        assert_eq!(trial.text().contains("FAIL  isolation"), status != 0, "{trial:?}");
    }
}

#[test]
fn revoking_a_name_that_no_stored_image_has_warns_and_names_what_is_near() {
    let host = Host::trusting();
    host.ampoule("add").arg(SHARED.jq()).passes();
    let revoke = |range: &str| {
        host.xtask("revoke --key").arg(SHARED.key()).args(["--component", range]).passes().stderr
    };
    assert!(revoke("jq-1.8.2").contains(
        "matches nothing: no stored image has a component of that name; did you mean `jq = 1.8.2`?"
    ));
    assert!(revoke("libpgn < 2").contains("did you mean `libpng`?"));
    assert!(!revoke("libonig < 1").contains("warning"));
}
