//! Each way of getting a real image wrong gives 126, names its cause, and starts no process.

use std::fs;

use ampoule_admission::statement::Kind;
use ampoule_test_support::host::*;

/// Returns a host with a copy of jq in `dist/jq`.
fn host() -> Host {
    let host = Host::trusting();
    host.copy(SHARED.jq(), "dist/jq");
    host
}

/// Runs `image` under strace. Returns the result, and how many programs the call started, the
/// runtime included.
fn traced(host: &Host, image: &str) -> (Ran, usize) {
    let strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=execve,execveat", "-o", "trace"];
    let ran = wrapped(&strace, &host.run(image, "", &["-n", "1"])).ran();
    (ran, host.read("trace").lines().filter(|line| line.contains(" execve")).count())
}

/// Asserts that running `image` is refused for `cause`, with a hint, and starts no other program.
#[track_caller]
pub fn assert_refused(host: &Host, image: &str, cause: &str) {
    let (ran, programs) = traced(host, image);
    assert!(ran.stderr.contains("hint: "), "{ran:?}");
    assert_eq!((ran.ended(126, cause).text(), programs), ("", 1));
}

pub fn remove_bundles(host: &Host, folder: &str) {
    for name in host.names_in(folder).iter().filter(|name| name.ends_with(".json")) {
        fs::remove_file(host.path(folder).join(name)).unwrap();
    }
}

#[test]
fn the_trace_does_show_the_vmm_of_an_admitted_image() {
    let host = host();
    assert_eq!(traced(&host, "dist/jq").0.ended(0, "").text(), "1\n");
    assert!(
        host.read("trace").lines().any(|line| line.contains("execveat") && line.contains("qemu"))
    );
}

#[test]
fn a_changed_byte_in_any_member() {
    for member in ["kernel", "initrd", "manifest.json", "kernel.config"] {
        let host = host();
        let signed = host.measurement("dist/jq");
        host.repack("dist/jq", member, |bytes| {
            let middle = bytes.len() / 2;
            bytes[middle] ^= 1;
        });
        let measured = host.measurement("dist/jq");
        assert_refused(
            &host,
            "dist/jq",
            &format!("measured  {measured}\n  signed    {signed} (signer \"release\")"),
        );
    }
}

#[test]
fn a_cut_file() {
    let host = host();
    fs::File::options()
        .write(true)
        .open(host.path("dist/jq/image.tar.zst"))
        .unwrap()
        .set_len(100_000)
        .unwrap();
    assert_refused(&host, "dist/jq", "the image changed after it was signed");
}

#[test]
fn no_bundle() {
    let host = host();
    remove_bundles(&host, "dist/jq");
    assert_refused(&host, "dist/jq", "the image is unsigned");
}

#[test]
fn no_policy_and_then_an_untrusted_key() {
    let host = host();
    fs::remove_dir_all(host.path("home")).unwrap();
    assert_refused(&host, "dist/jq", "there is no trust policy");
    host.xtask("keygen other").passes();
    host.ampoule("trust add other/ampoule.pub").passes();
    assert_refused(&host, "dist/jq", "signed by a key that the policy does not trust");
}

#[test]
fn another_images_bundles() {
    let host = host();
    host.copy(SHARED.probe(), "probe");
    remove_bundles(&host, "dist/jq");
    host.copy(host.bundle("probe", Kind::Provenance), "dist/jq/provenance.sigstore.json");
    assert_refused(&host, "dist/jq", &format!("signed    {}", host.measurement("probe")));
}

#[test]
fn a_signed_statement_of_another_type() {
    let host = host();
    let mut statement = host.statement("dist/jq", Kind::Provenance);
    statement.predicate_type = "https://example.org/code-review/v1".into();
    remove_bundles(&host, "dist/jq");
    host.write("dist/jq/provenance.sigstore.json", SHARED.sign(&statement));
    assert_refused(
        &host,
        "dist/jq",
        "a statement of another type, `https://example.org/code-review/v1`",
    );
}

#[test]
fn another_tools_image_under_this_tools_name() {
    let host = host();
    host.copy(SHARED.probe(), "probe");
    host.ampoule("add dist/jq").passes();
    host.ampoule("add probe").passes();
    let jq = host.measurement("dist/jq").hex();
    let probe = host.measurement("probe").hex();

    host.edit("home/store/tools/jq.json", &jq, &probe);
    assert_refused(&host, "jq", "the image under the name jq is the tool probe");

    host.edit("home/store/tools/jq.json", &probe, &jq);
    host.copy("probe/.", &format!("home/store/images/{jq}"));
    assert_refused(&host, "jq", "the image under the name jq is the tool probe");
}

#[test]
fn without_a_flag_a_call_runs_under_kvm_or_says_why_not() {
    let host = host();
    host.add_to_policy("[isolation]\nminimum = 'microvm'");
    let ran = host.ampoule("run dist/jq --report report.json -- -n 1").ran();
    if ran.status == 0 {
        assert!(host.read("report.json").contains(r#""accel": "kvm""#));
    } else {
        assert!(ran.ended(125, "KVM is not usable here").stderr.contains("`--accel tcg`"));
    }
}
