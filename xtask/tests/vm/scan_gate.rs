//! Tests the policy's scan rule across the whole chain: build, scan, registry, server and boot.

use ampoule_test_support::advisories::*;
use ampoule_test_support::host::*;
use serde_json::json;

fn flaw_in_jq() -> serde_json::Value {
    let record =
        critical(osv("DEBIAN-CVE-2026-0002", "Debian:13", "jq", "introduced 0, fixed 99-1"));
    with(record, "upstream", json!(["CVE-2026-0002"]))
}

/// Returns a host that needs scans, with feeds and with a scanned jq in `jq/`.
fn host_with_scanned_jq() -> Host {
    let host = Host::trusting();
    host.add_to_policy(SCAN_RULE);
    host.write_feeds();
    host.copy(SHARED.jq(), "jq");
    host.sign_scan("./jq").passes();
    host
}

#[test]
fn a_flawed_crate_is_found_and_refused_until_it_is_updated() {
    let host = Host::trusting();
    host.add_to_policy(SCAN_RULE);
    host.write_feeds();
    host.publish(&critical(osv(
        "RUSTSEC-2021-0003",
        "crates.io",
        "smallvec",
        "introduced 1.0.0, fixed 1.6.1",
    )));
    host.write(
        "count/count/src/main.rs",
        "fn main() { println!(\"{}\", smallvec::SmallVec::from([1, 2]).len()); }",
    );
    host.write("count/cases.toml", "format = 1\n[[case]]\nname = 'counts'\nstdout = \"2\\n\"\n");
    let release = |revision: u32, smallvec: &str| {
        host.write("count/count/Cargo.toml", format!(
            "[package]\nname = 'count'\nversion = '1.0.0'\nedition = '2024'\n[dependencies]\nsmallvec = '={smallvec}'\n"
        ));
        host.write("count/recipe.toml", format!(
            "format = 1\nname = 'count'\nversion = '1.0'\nrevision = {revision}\ndescription = 'Counts'\nprogram = '/bin/count'\n\
             syscalls.print = ['arch_prctl', 'set_tid_address', 'poll', 'sigaltstack', 'rt_sigaction', 'rt_sigprocmask', \
             'brk', 'mmap', 'mprotect', 'munmap', 'gettid', 'write', 'exit_group']\n[build]\ncargo = 'count'\n"
        ));
        host.command("cargo", "generate-lockfile --manifest-path count/count/Cargo.toml").passes();
        host.xtask("build-image count/ --key").arg(SHARED.key()).passes();
        host.run("dist/count", "", &[]).fails(126, "0 of the 1 scan(s)");
        host.sign_scan("dist/count").passes()
    };
    assert!(
        release(1, "1.6.0").text().contains("critical  RUSTSEC-2021-0003  smallvec 1.6.0  1.6.1")
    );
    host.run("dist/count", "", &[])
        .fails(126, "RUSTSEC-2021-0003 (critical) is open in smallvec 1.6.0: fixed in 1.6.1");
    assert!(release(2, "1.6.1").text().starts_with("0 open"));
    assert_eq!(host.run("dist/count", "", &[]).passes().text(), "2\n");
}

#[test]
#[ignore = "needs docker-registry"]
fn a_new_finding_travels_through_a_registry_and_stops_a_running_server() {
    let publisher = host_with_scanned_jq();
    let (address, _registry) = start_registry(&publisher, "");
    let push = |tag| publisher.ampoule(&format!("push ./jq {address}/jq:{tag}")).passes();
    push("latest");
    push("old");
    let operator = Host::with_stored_tools(&[]);
    operator.add_to_policy(SCAN_RULE);
    let pull = |tag| operator.ampoule(&format!("pull {address}/jq:{tag}")).ran();
    pull("latest").ended(0, "");
    let server = operator.serve(&backend_flags());
    let call = || server.call("jq", json!({ "args": ["-n", "1"] }));
    assert_eq!(call().0, 200);

    publisher.publish(&flaw_in_jq());
    publisher.sign_scan("./jq").passes();
    push("latest").ended(0, "so that hosts get its scan");
    pull("latest").ended(126, "CVE-2026-0002 (critical) is open in jq");
    let (status, answer) = call();
    assert!(status == 403 && answer.to_string().contains("CVE-2026-0002"), "{answer}");
    pull("old").ended(126, "CVE-2026-0002");
    assert_eq!(call().0, 403);

    let tomorrow = days_ago(-2).strftime("%F");
    operator.add_to_policy(&format!("[[scan.exception]]\ncve = 'CVE-2026-0002'\ntools = ['jq']\nreason = 'Soon fixed.'\nexpires = {tomorrow}"));
    assert_eq!(call().0, 200);

    publisher.add_to_policy("[minimum]\njq = { version = '99' }");
    publisher.ampoule(&format!("push ./jq {address}/jq:latest")).fails(126, "refusing to push");
}

#[test]
fn list_and_inspect_show_what_the_newest_scan_says() {
    let host = host_with_scanned_jq();
    host.ampoule("add ./jq").passes();
    let inspected = host.ampoule("inspect jq").passes();
    assert!(inspected.text().contains("0 open, 1 not affected, 0 fixed"), "{inspected:?}");
    assert_eq!(host.ampoule("inspect jq --json").passes().json()["scans"][0]["not_affected"], 1);

    let list = |id: &str| host.ampoule(&format!("list --cve {id}")).passes().text().to_owned();
    assert!(list("cve-2026-0001").contains("not affected: linux 6."));
    assert!(list("CVE-2026-0002").contains("not found, as of 2"));
    host.publish(&flaw_in_jq());
    host.sign_scan("jq").passes();
    assert!(list("CVE-2026-0002").contains("\n  affected: jq 1."), "{}", list("CVE-2026-0002"));

    host.ampoule("inspect jq").fails(126, "1 open (1 critical)");
    host.add_to_policy("unfixed = ['lniux']");
    host.ampoule("verify --all")
        .fails(126, "no stored image has a component of that name; did you mean `linux`?");

    host.edit("home/policy.toml", "unfixed = ['lniux']", "");
    host.edit("home/policy.toml", SCAN_RULE, "");
    host.ampoule("add").arg(SHARED.probe()).passes();
    let listed = host.ampoule("list --cve CVE-2026-0002 --json").fails(125, "").json();
    assert_eq!([0, 1].map(|index| &listed["images"][index]["status"]), ["affected", "not_scanned"]);
    assert_eq!(listed["images"][0]["scans"][0]["findings"][0]["fixed_in"], "99-1");
}

#[test]
fn doctor_warns_before_a_scan_or_an_exception_runs_out() {
    let host = Host::trusting();
    host.ampoule("add").arg(SHARED.stock("jq-wasm")).passes();
    host.publish(&with(flaw_in_jq(), "modified", json!(days_ago(6))));
    host.sign_scan("jq-wasm").passes();
    let exception = |id, days: i64| {
        format!(
            "[[scan.exception]]\ncve = '{id}'\ntools = ['jq-wasm']\nreason = 'A test.'\nexpires = {}\n",
            days_ago(-days).strftime("%F")
        )
    };
    let exceptions = [
        exception("CVE-2026-0002", 3),
        exception("CVE-2026-0003", 30),
        exception("CVE-2026-0004", -1),
    ];
    host.add_to_policy(&format!("{SCAN_RULE}unscanned = 'allow'\n{}", exceptions.concat()));
    let report =
        || host.ampoule("doctor").ran().text().split_whitespace().collect::<Vec<_>>().join(" ");
    let text = report();
    for expected in [
        "warn scan jq-wasm's runs out at",
        "warn scan the policy lets these pass in jq-wasm: not scanned: libclang-rt",
        "warn exception CVE-2026-0002 for jq-wasm expires on",
        "ok exception CVE-2026-0003 for jq-wasm, until",
        "warn exception CVE-2026-0004 for jq-wasm expired on",
    ] {
        assert!(text.contains(expected), "{expected}: {text}");
    }
    host.edit("home/policy.toml", "'7d'", "'14d'");
    assert!(report().contains("ok scan jq-wasm's is valid until"));
}
