//! Runs the commands of docs/cve-response.md as they stand on the page, on Debian's own zlib before
//! and after its update for CVE-2026-27171.

use std::fs;

use ampoule_test_support::advisories::{critical, kernel_cve, osv, with};
use ampoule_test_support::host::*;
use serde_json::json;

const FLAWED: &str = "1.3.dfsg+really1.3.1-1";
const FIXED: &str = "1.3.dfsg+really1.3.1-1+deb13u1";

/// A C program that calls zlib. With an argument it passes a negative length, on which the flawed
/// library never returns.
const PROGRAM: &str = r#"#include <stdio.h>
#include <zlib.h>
int main(int count, char **arguments) { printf("%lx\n", crc32_combine(1, 2, count > 1 ? -1 : 0)); }
"#;

fn upload_zlib(archive: &LocalArchive, suite: &str, version: &str, patches: &str) {
    let read = |name: &str| fs::read(installed("AMPOULE_TEST_SOURCES").join(name)).unwrap();
    let files = [
        ("1.3.dfsg+really1.3.1.orig.tar.gz", &*read("zlib")),
        (&format!("{version}.debian.tar.xz"), &read(patches)),
    ];
    archive.upload_source(suite, "zlib", &format!("1:{version}"), &files);
}

/// Returns a host in the state that the page starts from: `checksum` and jq are in its store, and
/// each has been called.
fn host_before_the_announcement(archive: &LocalArchive) -> Host {
    let host = Host::trusting();
    host.copy(SHARED.key(), "release.key");
    host.add_to_policy("[revocation-list]\nsigner = 'release'");
    host.xtask("revoke --key release.key").passes();
    host.ampoule("trust update revocations.sigstore.json").passes();

    upload_zlib(archive, "trixie", FLAWED, "zlib-flawed");
    let library = "format = 1\n[[source]]\nname = 'zlib'\nversion = '1.3.1'\nlicense = 'Zlib'\n\
        debian = { suite = 'trixie', package = 'zlib' }\n[build]\nscript = '''\n\
        $CC -c crc32.c && ar crD libz.a crc32.o\ninstall -Dt /out$PREFIX/lib libz.a\ninstall -Dt /out$PREFIX/include zlib.h zconf.h'''";
    host.write("tools/zlib/library.toml", library);
    host.write(
        "tools/checksum/cases.toml",
        "format = 1\n[[case]]\nname = 'combines'\nstdout = \"3\\n\"\n",
    );
    host.write("tools/checksum/recipe.toml", format!(
        "format = 1\nname = 'checksum'\nversion = '1.0'\nrevision = 1\ndescription = 'Combines checksums'\nprogram = '/bin/checksum'\n\
         syscalls.print = ['arch_prctl', 'set_tid_address', 'ioctl', 'writev', 'exit_group']\n\
         [build]\nlibraries = ['../zlib']\nscript = '''mkdir /out/bin\n$CC $CPPFLAGS $LDFLAGS -xc - -lz -o /out/bin/checksum <<'END'\n{PROGRAM}END'''"
    ));
    archive.xtask(&host, "lock tools/checksum").passes();
    archive.xtask(&host, "build-image tools/checksum --key release.key").passes();
    host.ampoule("add dist/checksum").passes();
    host.ampoule("add").arg(SHARED.jq()).passes();

    host.run("jq", "--call-log home/calls.jsonl", &["-n", "1"]).passes();
    host.run("checksum", "--call-log home/calls.jsonl --timeout 1s", &["negative"]).fails(124, "");
    host
}

/// Writes the feeds where the page expects them. The severity is made up, so that the page's policy
/// has something to refuse.
fn download_feeds(host: &Host) {
    let record = critical(osv(
        "DEBIAN-CVE-2026-27171",
        "Debian:13",
        "zlib",
        &format!("introduced 0, fixed 1:{FIXED}"),
    ));
    host.write_feeds();
    host.publish(&with(record, "upstream", json!(["CVE-2026-27171"])));
    fs::rename(host.path("feeds"), host.path("osv")).unwrap();
    let unfixed = kernel_cve("CVE-2026-0002", &["kernel/fork.c"]);
    let unfixed =
        with(unfixed, "containers.cna.metrics", json!([{ "cvssV3_1": { "baseScore": 9.8 } }]));
    host.write("vulns/cve/published/2026/CVE-2026-0002.json", unfixed.to_string());
}

#[test]
#[ignore = "needs sqop, and the sources that the test tools pin"]
fn the_page_leads_from_an_announcement_to_a_fixed_host() {
    let archive = LocalArchive::new();
    let host = host_before_the_announcement(&archive);
    let flawed = host.measurement("dist/checksum").to_string();
    upload_zlib(&archive, "trixie-security", FIXED, "zlib-fixed");
    download_feeds(&host);

    let page = fs::read_to_string(checkout().join("docs/cve-response.md")).unwrap();
    let blocks = page.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let mut transcript = Vec::new();
    for line in blocks.flat_map(str::lines) {
        let programs = r#"cargo() { [ "$1" = xtask ] && "$BUILDER" "${@:2}"; }; ampoule() { "$RUNTIME" "$@"; }"#;
        let mut shell = host.command("bash", "-c");
        shell
            .arg(format!("{programs}\n{line}"))
            .env("BUILDER", builder())
            .env("RUNTIME", runtime());
        archive.redirect(&mut shell);
        let status = line.split_once("# exits ").map_or(0, |(_, status)| status.parse().unwrap());
        let ran = shell.ran();
        assert_eq!(ran.status, status, "{line}: {ran:?}");
        transcript.push((line, format!("{}{}", ran.text(), ran.stderr)));
    }

    let output_of =
        |command: &str| &transcript.iter().find(|(line, _)| line.contains(command)).unwrap().1;
    assert!(
        output_of("list --component").contains(&flawed)
            && !output_of("list --component").contains("jq@")
    );
    let by_cve: Vec<_> = output_of("list --cve").lines().collect();
    assert!(by_cve[0].contains(&flawed) && by_cve[1].starts_with("  affected: zlib"), "{by_cve:?}");
    assert!(by_cve[2].starts_with("jq@") && by_cve[3].starts_with("  not found"), "{by_cve:?}");
    assert!(output_of("outdated").contains("CVE-2026-27171"));
    assert!(output_of("verify --all").contains(&format!("refused   checksum@{flawed}")));
    assert!(output_of("verify --all").contains("admitted  jq@"));
    assert!(output_of("xtask update").contains("checksum is now 1.0, revision 2"));
    assert!(
        output_of("diff").contains(&format!("~ zlib 1:{FLAWED} -> 1:{FIXED}")),
        "{}",
        output_of("diff")
    );
    assert!(output_of("diff").contains("Nothing widens"));
    let calls: Vec<_> = output_of("calls --now-refused").lines().collect();
    assert!(matches!(calls[..], [only] if only.contains(&flawed)), "{calls:?}");

    assert_eq!(host.run("checksum", "", &["negative"]).passes().text(), "0\n");
    host.run(format!("checksum@{flawed}"), "", &[]).fails(126, "is revoked");

    // The page's last section stops the same image with no revocation.
    let rule = page.split_once("```toml\n[scan]").unwrap().1.split_once("```").unwrap().0;
    host.edit(
        "home/policy.toml",
        "[revocation-list]\nsigner = 'release'",
        &format!("[scan]{rule}"),
    );
    host.ampoule("verify checksum").passes();
    host.ampoule("verify jq").passes();
    host.run(format!("checksum@{flawed}"), "", &[])
        .fails(126, "CVE-2026-27171 (critical) is open in zlib");
}
