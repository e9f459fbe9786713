//! Tests `scan` on real images: what it rules out, what it trusts, and what it signs.

use std::path::Path;

use ampoule_admission::statement::{Kind, Predicate, Statement};
use ampoule_test_support::advisories::*;
use ampoule_test_support::host::*;
use ampoule_test_support::tiny::Party;
use serde_json::{Value, json};

fn scan(host: &Host, image: impl AsRef<Path>) -> Value {
    host.xtask("scan --json --advisories feeds").arg(image.as_ref()).passes().json()
}

#[test]
fn each_kernel_keeps_the_findings_in_what_it_compiled() {
    let host = Host::trusting();
    host.write_feeds();
    let [absent, present, doubtful] = ["not_affected", "affected", "under_investigation"];
    // Each row has a file, and its status in the sealed, the network and the share kernel.
    let rows = [
        ("kernel/fork.c", [present; 3]),
        ("include/linux/sched.h", [present; 3]),
        ("arch/x86/entry/entry_64.S", [present; 3]),
        // Another file includes this one, which has no object of its own.
        ("kernel/sched/idle.c", [present; 3]),
        // A script reads the first of these, and the other two are programs that the build runs.
        ("arch/x86/include/asm/vmxfeatures.h", [present; 3]),
        ("tools/objtool/check.c", [present; 3]),
        ("tools/build/fixdep.c", [present; 3]),
        ("net/ipv4/tcp.c", [absent, present, absent]),
        ("fs/9p/vfs_inode.c", [absent, absent, present]),
        ("arch/arm64/kernel/entry.S", [absent; 3]),
        ("kernel/renamed.c", [doubtful; 3]),
        ("net/ipv6/Makefile", [doubtful; 3]),
    ];
    let id = |index| format!("CVE-2026-1{index:03}");
    for (index, (file, _)) in rows.iter().enumerate() {
        host.publish(&kernel_cve(&id(index), &[file]));
    }
    let documents =
        [SHARED.jq(), SHARED.stock("curl"), SHARED.stock("rg")].map(|image| scan(&host, image));
    for (index, (file, expected)) in rows.iter().enumerate() {
        assert_eq!(
            documents.each_ref().map(|vex| vex_status(vex, &id(index))),
            *expected,
            "{file}"
        );
    }
}

#[test]
fn the_public_feeds_cover_every_component_of_the_stock_images() {
    let host = Host::trusting();
    host.write_feeds();
    for tool in ["curl", "jq-wasm", "pdftotext", "python-wasm", "rg"] {
        let scanned = host.xtask("scan --advisories feeds").arg(SHARED.stock(tool)).passes();
        assert!(
            scanned.text().starts_with("0 open") && !scanned.text().contains("Not scanned"),
            "{scanned:?}"
        );
        assert_eq!(scanned.stderr, "");
    }
}

#[test]
fn a_patch_or_an_answer_closes_a_finding() {
    let host = Host::trusting();
    host.hello_recipe();
    let diff = "--- a/hello.c\n+++ b/hello.c\n@@ -1,2 +1,3 @@\n+/* CVE-2026-0003 remains. */\n #include <stdio.h>\n \
                int main(void) { puts(\"hello\"); }\n";
    host.write("hello/fix.patch", format!("Fix CVE-2026-0002.\n\n{diff}"));
    host.edit("hello/recipe.toml", "license = 'MIT'", "license = 'MIT'\npatches = ['fix.patch']");
    host.xtask("lock hello/").passes();
    host.build_hello().passes();
    host.write_feeds();
    let about = |id, product| {
        cve(id, json!([{ "vendor": "a", "product": product, "defaultStatus": "affected" }]))
    };
    // Debian's own patches to musl fix the third.
    for (id, product) in
        [("CVE-2026-0002", "hello"), ("CVE-2026-0003", "hello"), ("CVE-2025-26519", "musl")]
    {
        host.publish(&about(id, product));
    }
    let document = scan(&host, "dist/hello");
    let statuses =
        ["CVE-2026-0002", "CVE-2026-0003", "CVE-2025-26519"].map(|id| vex_status(&document, id));
    assert_eq!(statuses, ["fixed", "affected", "fixed"]);

    let answer = "format = 1\n[[answer]]\ncve = 'CVE-2026-0003'\ncomponent = 'hello'\nversion = '1.0'\n\
                  status = 'not_affected'\nreason = 'It reads no input.'";
    host.write("hello/answers.toml", answer);
    let answered = || host.xtask("scan dist/hello --advisories feeds --json --recipe hello/").ran();
    assert_eq!(vex_status(&answered().json(), "CVE-2026-0003"), "not_affected");
    host.sign_scan("dist/hello").args(["--recipe", "hello/"]).passes();
    host.sign_scan("dist/hello").fails(0, "your earlier scan had closed CVE-2026-0003");
    host.edit("hello/answers.toml", "'1.0'", "'0.9'");
    assert_eq!(vex_status(&answered().ended(0, "has lapsed").json(), "CVE-2026-0003"), "affected");
    host.xtask("scan dist/hello --advisories feeds --recipe jq").fails(1, "names the recipe of jq");
}

#[test]
fn a_signed_scan_rests_only_on_statements_that_are_trusted() {
    let host = Host::new();
    host.copy(SHARED.jq(), "jq");
    host.write_feeds();
    host.xtask("scan ./jq --advisories feeds").fails(0, "statements that are not verified");
    host.xtask("keygen other").passes();
    let as_other = "scan ./jq --advisories feeds --key other/ampoule.key";
    host.xtask(as_other).fails(1, "no trusted signature covers this image");
    host.sign_scan("./jq").fails(0, "Signed the scan");
    host.ampoule("trust add --name release").arg(SHARED.public_key()).passes();
    host.xtask(as_other).fails(0, "Signed the scan");

    // With a quorum of two, one party's word is not enough for either kind of statement.
    host.ampoule("trust add other/ampoule.pub --name other").passes();
    host.copy("home/policy.toml", "one.toml");
    host.add_to_policy("[require]\nquorum = 2");
    host.xtask(as_other).fails(1, "its sbom is signed by release, and the policy needs 2");
    let scans = || {
        host.names_in("jq")
            .into_iter()
            .filter(|name| name.starts_with("scan"))
            .map(|name| host.read(&format!("jq/{name}")))
    };
    let before: Vec<_> = scans().collect();
    host.xtask("sign ./jq --policy one.toml --key other/ampoule.key").passes();
    assert_eq!(Vec::from_iter(scans()), before);
    assert_eq!(vex_status(&scan(&host, "./jq"), "CVE-2026-0001"), "not_affected");
    std::fs::remove_file(host.path(&host.bundle("jq", Kind::KernelFiles))).unwrap();
    let warned = host.xtask(as_other).arg("--json").fails(0, "no kernel CVE can be ruled out");
    assert_eq!(vex_status(&warned.json(), "CVE-2026-0001"), "under_investigation");
}

#[test]
fn signing_old_data_again_renews_nothing() {
    let host = Host::trusting();
    host.copy(SHARED.jq(), "jq");
    host.write_feeds();
    host.add_to_policy(SCAN_RULE);
    let git = |words: &str| {
        let mut git = host.command(
            "git",
            &format!("-C feeds -c user.name=a -c user.email=a@example.org {words}"),
        );
        git.env("GIT_COMMITTER_DATE", days_ago(8).to_string()).passes()
    };
    for words in ["init", "add .", "commit -m records"] {
        git(words);
    }
    host.sign_scan("./jq").passes();
    host.ampoule("verify ./jq").fails(126, "used the feed Linux of");
    std::fs::remove_dir_all(host.path("feeds/.git")).unwrap();
    host.sign_scan("./jq").passes();
    host.ampoule("verify ./jq").fails(126, "which is over 7d old");

    host.publish(&kernel_cve("CVE-2026-0002", &[]));
    host.sign_scan("./jq").passes();
    host.ampoule("verify ./jq").passes();
    host.publish(&with(
        osv("TEST-1", "crates.io", "a", "introduced 0"),
        "modified",
        json!(days_ago(2)),
    ));
    host.sign_scan("./jq").fails(1, "your earlier scan used a newer feed, crates.io of");

    std::fs::remove_dir_all(host.path("feeds")).unwrap();
    host.publish(&osv("TEST-1", "PyPI", "a", "introduced 0"));
    host.sign_scan("./jq").fails(1, "no feed covers any of its components");
}

#[test]
fn a_forged_earlier_scan_cannot_make_a_new_one_look_old() {
    let host = Host::trusting();
    host.copy(SHARED.jq(), "jq");
    host.write_feeds();
    host.sign_scan("./jq").passes();
    let mut forged = host.statement("jq", Kind::Scan);
    forged.predicate["feeds"][0]["date"] = json!(days_ago(900));
    host.write(&host.bundle("jq", Kind::Scan), Party::new().0.sign(&forged).unwrap());
    host.sign_scan("./jq").passes();
    host.add_to_policy(SCAN_RULE);
    host.ampoule("verify ./jq").passes();
}

#[test]
fn a_stored_images_new_scan_may_not_lose_what_the_last_one_knew() {
    let host = Host::trusting();
    host.copy(SHARED.jq(), "jq");
    host.write_feeds();
    let flaw = osv("TEST-1", "crates.io", "libc", "introduced 0");
    host.publish(&flaw);
    host.sign_scan("./jq").passes();
    host.ampoule("add ./jq").passes();

    host.publish(&with(flaw.clone(), "modified", json!(days_ago(2))));
    host.sign_scan("jq").fails(1, "your earlier scan used a newer feed");
    std::fs::remove_file(host.path("feeds/TEST-1.json")).unwrap();
    host.sign_scan("jq").fails(1, "and this one lacks its feed crates.io");
    host.publish(&with(flaw, "modified", json!(days_ago(0))));
    std::fs::remove_file(host.path("feeds/CVE-2026-0001.json")).unwrap();
    host.sign_scan("jq").fails(0, "your earlier scan also used Linux of");

    host.add_to_policy("[revocation-list]\nsigner = 'release'");
    host.sign_scan("jq").fails(1, "requires a revocation list");
}

#[test]
fn an_unsigned_build_can_be_scanned_and_an_image_without_an_sbom_cannot() {
    let host = Host::new();
    let _ = SHARED.jq();
    host.write_feeds();
    host.xtask("build-image jq --unsigned").passes();
    assert_eq!(vex_status(&scan(&host, "dist/jq"), "CVE-2026-0001"), "not_affected");
    host.sign_scan("dist/jq").fails(1, "the image is unsigned");
    std::fs::remove_file(host.path("dist/jq/sbom.statement.json")).unwrap();
    host.xtask("scan dist/jq --advisories feeds").fails(1, "no SBOM describes it");

    let vote =
        Statement::about_image(host.measurement("dist/jq"), &Predicate::Provenance(Box::default()));
    host.write("dist/jq/vote.sigstore.json", SHARED.sign(&vote));
    host.sign_scan("dist/jq").fails(1, "no trusted signer supplied its sbom");
}

#[test]
#[ignore = "needs the public feeds"]
fn real_advisories_are_mostly_ruled_out_and_the_network_kernel_keeps_more() {
    let host = Host::trusting();
    host.command("ln", "-s").arg(installed("AMPOULE_TEST_ADVISORIES")).arg("feeds").passes();
    let [sealed, network] = [SHARED.jq(), SHARED.stock("curl")].map(|image| scan(&host, image));
    let statements = sealed["statements"].as_array().unwrap();
    let ruled_out = statements.iter().filter(|statement| statement["status"] == "not_affected");
    let ruled_out: Vec<_> =
        ruled_out.map(|statement| statement["vulnerability"]["name"].as_str().unwrap()).collect();
    assert!(
        ruled_out.len() * 100 >= statements.len() * 80,
        "{} of {}",
        ruled_out.len(),
        statements.len()
    );
    assert!(ruled_out.iter().any(|id| vex_status(&network, id) == "affected"));
}
