//! What earlier releases wrote still verifies, runs and builds, and can be revoked by any name.
//! `AMPOULE_TEST_RELEASED` names a folder with one folder for each release.

use std::path::PathBuf;

use ampoule_test_support::advisories::osv;
use ampoule_test_support::host::*;

/// Returns a host with the first release's policy and images, and that release's folder.
fn first_release() -> (Host, PathBuf) {
    let host = Host::new();
    let folder = installed("AMPOULE_TEST_RELEASED").join("27f8f89");
    host.write("home/policy.toml", std::fs::read(folder.join("policy.toml")).unwrap());
    for tool in ["curl", "jq", "jq-wasm", "pdftotext"] {
        host.ampoule("add").arg(folder.join("images").join(tool)).passes();
    }
    (host, folder)
}

#[test]
#[ignore = "needs what was released"]
fn its_images_run_and_its_log_is_read() {
    let (host, folder) = first_release();
    let sample = format!("--input {}", folder.join("recipes/pdftotext/sample.pdf").display());
    for (tool, backend, arguments, expected) in [
        ("jq", "--accel tcg", "-n 1+1", "2"),
        ("jq", "--backend gvisor", "-n 1+1", "2"),
        ("jq-wasm", "--backend wasm", "-n 1+1", "2"),
        ("curl", "--accel tcg", "--version", "curl 8.23.0"),
        ("pdftotext", &format!("--accel tcg {sample}"), "sample.pdf -", "An ampoule is sealed"),
        (
            "pdftotext",
            &format!("--backend gvisor {sample}"),
            "sample.pdf -",
            "An ampoule is sealed",
        ),
    ] {
        let ran = host.ampoule(&format!("run {tool} {backend} -- {arguments}")).passes();
        assert!(ran.text().contains(expected), "{tool} {backend}: {ran:?}");
    }
    assert_eq!(
        host.ampoule("calls").arg(folder.join("calls.jsonl")).passes().text().lines().count(),
        2
    );
    host.copy(folder.join("calls.jsonl"), "old.jsonl");
    host.ampoule("calls --verify old.jsonl").fails(126, "2 line(s) from here on are unsigned");
    host.ampoule("run jq-wasm --call-log old.jsonl -- -n 1").passes();
    assert!(
        host.ampoule("calls --verify old.jsonl").passes().text().contains("2 unsigned call(s)")
    );
}

#[test]
#[ignore = "needs what was released"]
fn its_images_are_found_and_stopped_by_any_name() {
    let (host, _) = first_release();
    let policy = host.read("home/policy.toml");
    for (range, expected) in [
        ("zlib < 1.3.2", "curl pdftotext"),
        ("libpng < 1.6.50", "pdftotext"),
        ("zlib1g < 0.1", ""),
        ("zlib1g < 1:1.2.13.dfsg-2", "pdftotext"),
        ("pkg:deb/debian/poppler < 22.12.0-2+deb12u3", "pdftotext"),
        ("cpe:2.3:a:libtiff:libtiff < 4.6", "pdftotext"),
        ("libonig <= 6.9.10", "jq jq-wasm"),
        ("wasi-libc < 0.0~git20241209.574b88d-3", "jq-wasm"),
        ("musl < 1.2.5", "jq-wasm"),
        ("linux < 6.12.122-1", "curl jq pdftotext"),
    ] {
        host.write("next.toml", format!("{policy}\n[revoked]\ncomponents = ['{range}']"));
        let verdicts = host.ampoule("verify --all --json --policy next.toml").ran().json();
        let refused = verdicts["images"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|image| image["admitted"] == false);
        let refused: Vec<_> =
            refused.map(|image| image["tool"]["name"].as_str().unwrap()).collect();
        assert_eq!(refused.join(" "), expected, "{range}");

        let listed = host.ampoule("list --json --component").arg(range).passes().json();
        let listed: Vec<_> =
            listed["images"].as_array().unwrap().iter().map(|image| &image["name"]).collect();
        assert_eq!(listed, refused, "{range}");
    }
}

#[test]
#[ignore = "needs what was released"]
fn its_images_are_scanned_with_no_kernel_cve_ruled_out() {
    let (host, _) = first_release();
    host.ampoule("trust add --name scanner").arg(SHARED.public_key()).passes();
    host.add_to_policy(&SCAN_RULE.replace("release", "scanner"));
    host.add_to_policy("unscanned = 'allow'");
    host.write_feeds();
    host.publish(&osv("TEST-4", "Debian:12", "zlib", "introduced 0, fixed 1:1.2.13.dfsg-2"));
    for (tool, kernel, zlib) in [
        ("jq", "under_investigation", "absent"),
        ("jq-wasm", "absent", "absent"),
        ("pdftotext", "under_investigation", "affected"),
    ] {
        host.ampoule(&format!("verify {tool}")).fails(126, "0 of the 1 scan(s)");
        let document = host.sign_scan(tool).arg("--json").passes().json();
        assert_eq!(["CVE-2026-0001", "TEST-4"].map(|id| vex_status(&document, id)), [kernel, zlib]);
        host.ampoule(&format!("verify {tool}")).passes();
    }
}

#[test]
#[ignore = "needs what was released"]
fn diff_pairs_its_components_with_todays() {
    let (host, _) = first_release();
    host.ampoule("trust add --name today").arg(SHARED.key().with_extension("pub")).passes();
    let diff = host.ampoule("diff --json jq").arg(SHARED.jq()).passes().json();
    let changes = diff["changes"].as_array().unwrap().iter();
    let components: Vec<_> = changes.filter(|change| change["section"] == "components").collect();
    let is_paired = |name: &str| {
        let mut named = components.iter().filter(|change| change["name"] == name);
        named.all(|change| change["old"].is_string() && change["new"].is_string())
    };
    assert!(components.iter().any(|change| change["name"] == "linux"), "{diff}");
    assert!(["linux", "musl", "rustc", "libonig"].into_iter().all(is_paired), "{components:?}");
}

#[test]
#[ignore = "needs what was released"]
fn full_only_its_recipes_build_from_their_locks() {
    let host = Host::new();
    let folder = installed("AMPOULE_TEST_RELEASED").join("27f8f89/recipes");
    // Building the shared images first fills the build cache.
    let _ = SHARED.jq();
    for tool in ["jq", "pdftotext"] {
        host.xtask("build-image --unsigned").arg(folder.join(tool)).passes();
    }
    assert!(
        host.read("dist/pdftotext/sbom.statement.json").contains("distro=debian-12&upstream=zlib")
    );
}
