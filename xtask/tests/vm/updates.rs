//! Tests Debian's source packages in recipes, and `outdated` and `update`, against a local archive.

use std::collections::BTreeMap;

use ampoule_admission::statement::Kind;
use ampoule_test_support::host::*;
use serde_json::{Value, json};

const PROGRAM: &str = "#include <stdio.h>\nint main(void) { puts(\"hello\"); }\n";
const FIRST_UPLOAD: (&str, &str) = ("1:1.0+dfsg-1", "New release, which fixes CVE-2026-0001.");
const FIX: (&str, &str) = ("1:1.0+dfsg-1+deb13u1", "Fix CVE-2026-0002 and GHSA-2222-3333-4444.");
const FROM_DEBIAN: &str = "debian = { suite = 'trixie', package = 'greet' }";
const FROM_TARBALL: &str = "locations = ['debian:pool/main/g/greet/greet_1.0+dfsg.orig.tar.xz']";

fn patch(from: &str, to: &str) -> String {
    let line = |word| format!("int main(void) {{ puts(\"{word}\"); }}");
    format!(
        "--- a/hello.c\n+++ b/hello.c\n@@ -1,2 +1,2 @@\n #include <stdio.h>\n-{}\n+{}\n",
        line(from),
        line(to)
    )
}

/// Publishes `greet` with this changelog. Its files are new each time, so that no cache has them.
fn upload(
    archive: &LocalArchive,
    host: &Host,
    suite: &str,
    entries: &[(&str, &str)],
    patches: &[(&str, &str)],
) {
    let version = entries[0].0.split_once(':').unwrap().1;
    let upstream = version.split_once('-').unwrap().0;
    let marked = format!("{upstream} {:?}", host.path(""));
    let orig = [("greet/hello.c", PROGRAM), ("greet/mark", &marked)]
        .map(|(name, text)| (name, text.as_bytes()));
    let orig = ampoule_admission::sign::tar(orig).unwrap();
    let debian = debian_tarball("greet", &[entries, &[("0.1-1", &marked)]].concat(), patches);
    let files = [
        (&*format!("{upstream}.orig.tar.xz"), &*orig),
        (&format!("{version}.debian.tar.xz"), &debian),
    ];
    archive.upload_source(suite, "greet", entries[0].0, &files);
}

fn write_recipe(host: &Host, name: &str, rest: &str) {
    let head = format!(
        "# Kept by its author.\nformat = 1\nname = '{name}'\nversion = '1.0'  # as upstream's\nrevision = 1  # counts changes\n\
         description = 'Greets'\nprogram = '/bin/hello'\n\
         syscalls.greet = ['arch_prctl', 'set_tid_address', 'ioctl', 'writev', 'exit_group']\n"
    );
    host.write(&format!("mine/{name}/recipe.toml"), head + rest);
}

fn source_and_build(origin: &str) -> String {
    format!(
        "[[source]]\nname = 'hello'\nversion = '1.0'\nlicense = 'MIT'\n# Where it is from.\n{origin}\n[build]\nscript = '''{BUILD_SCRIPT}'''\n"
    )
}

/// Returns an archive with the first upload of `greet`, and a host with a recipe, `mine/hello`,
/// that is locked to it.
fn locked(origin: &str) -> (LocalArchive, Host) {
    let archive = LocalArchive::new();
    let host = Host::trusting();
    upload(&archive, &host, "trixie", &[FIRST_UPLOAD], &[]);
    write_recipe(&host, "hello", &source_and_build(origin));
    archive.xtask(&host, "lock mine/hello").passes();
    (archive, host)
}

/// Returns the contents of every file below the host's folder, by name.
fn snapshot(host: &Host) -> BTreeMap<String, Vec<u8>> {
    let names = host.command("find", ". -type f").passes();
    names
        .text()
        .lines()
        .map(|name| (name.into(), std::fs::read(host.path(name)).unwrap()))
        .collect()
}

fn outdated(archive: &LocalArchive, host: &Host, status: i32) -> Value {
    archive.xtask(host, "outdated --json mine/hello").fails(status, "").json()
}

#[test]
#[ignore = "needs sqop"]
fn a_source_package_is_built_with_its_series_but_for_the_patches_that_are_named() {
    let archive = LocalArchive::new();
    let host = Host::trusting();
    let fix = patch("hello", "fixed");
    let branding = patch("fixed", "Debian");
    let patches = [
        ("fixes/cve-2026-0002.patch", &*fix),
        ("debian/branding.patch", &branding),
        ("paths.patch", "not a patch"),
    ];
    upload(&archive, &host, "trixie", &[FIRST_UPLOAD], &[]);
    upload(&archive, &host, "trixie-security", &[FIX, FIRST_UPLOAD], &patches);
    let skip = "skip-patches.'suits only Debian' = ['debian/', 'paths.patch']";
    write_recipe(&host, "hello", &source_and_build(&format!("{FROM_DEBIAN}\n{skip}")));
    host.write(
        "mine/hello/cases.toml",
        "format = 1\n[[case]]\nname = 'is patched'\nstdout = \"fixed\\n\"\n",
    );
    assert!(!archive.xtask(&host, "lock mine/hello").passes().stderr.contains("warning"));
    assert!(
        host.read("mine/hello/recipe.lock").contains("debian-security:pool/updates/main/g/greet/")
    );
    let build = || archive.xtask(&host, "build-image mine/hello --key").arg(SHARED.key()).ran();
    build().ended(0, "");

    let sbom = host.statement("dist/hello", Kind::Sbom).predicate.to_string();
    for fact in [
        "pkg:deb/debian/greet@1:1.0%2Bdfsg-1%2Bdeb13u1?arch=source&distro=debian-13",
        "paths.patch: suits only Debian",
    ] {
        assert!(sbom.contains(fact), "{fact}: {sbom}");
    }
    host.ampoule("add dist/hello").passes();
    assert_eq!(host.run("hello", "", &[]).passes().text(), "fixed\n");
    for (range, is_listed) in
        [("hello<1.1", true), ("libgreet9<=1.0", true), ("greet<1:1.0+dfsg-1+deb13u1", false)]
    {
        assert_eq!(
            host.ampoule("list --component").arg(range).passes().text().contains("holds greet"),
            is_listed,
            "{range}"
        );
    }

    host.edit("mine/hello/recipe.toml", "'debian/'", "'debian/', 'fixes/'");
    build().ended(1, "fixes/cve-2026-0002.patch is a security fix");

    // A lock cannot give one version's files the name of another, however many places it edits.
    host.edit(
        "mine/hello/recipe.lock",
        "version = \"1:1.0+dfsg-1+deb13u1\"",
        "version = \"1:1.0+dfsg-1+deb13u2\"",
    );
    build().ended(1, "greet is not located where a package of that name and version would be");
    host.edit("mine/hello/recipe.lock", "deb13u1", "deb13u2");
    build().ended(1, "the pinned patches are not those of greet (1:1.0+dfsg-1+deb13u2)");
}

#[test]
#[ignore = "needs sqop"]
fn a_mistake_in_a_source_is_named() {
    let (archive, host) = locked(FROM_DEBIAN);
    for (origin, expected_error) in [
        (
            format!("{FROM_DEBIAN}\nskip-patches.x = ['CVE-2026-0002.patch']"),
            "would claim a fix that the image lacks",
        ),
        (format!("{FROM_DEBIAN}\nskip-patches.x = [\"a';b\"]"), "is not a patch's name"),
        (format!("{FROM_DEBIAN}\nskip-patches.' ' = ['a']"), "skips a patch with no reason"),
        (format!("{FROM_DEBIAN}\n{FROM_TARBALL}"), "has both `locations` and `debian`"),
        (format!("{FROM_TARBALL}\nskip-patches.x = ['a']"), "which need `debian`"),
        (FROM_DEBIAN.replace("greet", "libgreet9"), "has no source package libgreet9"),
        (FROM_DEBIAN.replace("trixie", "stable"), "is not a code name such as trixie"),
    ] {
        write_recipe(&host, "hello", &source_and_build(&origin));
        archive.xtask(&host, "lock mine/hello").fails(1, expected_error);
    }
    write_recipe(&host, "hello", &source_and_build(FROM_DEBIAN).replace("1.0", "1.1"));
    archive
        .xtask(&host, "lock mine/hello")
        .fails(1, "whose upstream version is not 1.1\n  hint: write `version = \"1.0\"`");
    let corrected = archive.xtask(&host, "update mine/hello").passes();
    assert!(corrected.text().contains("recipe.toml now names hello 1.0"), "{corrected:?}");

    let skip = format!("{FROM_DEBIAN}\nskip-patches.x = ['absent.patch']");
    write_recipe(&host, "hello", &source_and_build(&skip));
    archive.xtask(&host, "lock mine/hello").fails(0, "skips absent.patch, which is not in");
}

#[test]
#[ignore = "needs sqop"]
fn a_security_update_is_reported_and_then_taken() {
    let (archive, host) = locked(FROM_DEBIAN);
    let untouched = snapshot(&host);
    assert_eq!(outdated(&archive, &host, 0)["outdated"], json!([]));
    archive.xtask(&host, "update mine/hello").fails(0, "nothing to update");

    upload(&archive, &host, "trixie-security", &[FIX, FIRST_UPLOAD], &[]);
    let report = outdated(&archive, &host, 1);
    let [pin] = &report["outdated"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!([&pin["pinned"], &pin["newest"]], [FIRST_UPLOAD.0, FIX.0]);
    assert_eq!(
        [&pin["cves"], &pin["images"]],
        [&json!(["CVE-2026-0002", "GHSA-2222-3333-4444"]), &json!(["hello"])]
    );
    archive.xtask(&host, "lock mine/hello").passes();
    assert_eq!(snapshot(&host), untouched);

    let recipe = host.read("mine/hello/recipe.toml").replace('\n', "\r\n");
    host.write("mine/hello/recipe.toml", &recipe);
    assert!(
        archive
            .xtask(&host, "update mine/hello")
            .passes()
            .text()
            .contains("hello is now 1.0, revision 2")
    );
    assert_eq!(host.read("mine/hello/recipe.toml"), recipe.replace("revision = 1", "revision = 2"));
    outdated(&archive, &host, 0);
}

#[test]
#[ignore = "needs sqop"]
fn a_tarball_without_debians_patches_lacks_their_fixes_until_it_becomes_the_package() {
    let (archive, host) = locked(FROM_TARBALL);
    upload(&archive, &host, "trixie-security", &[FIX, FIRST_UPLOAD], &[]);
    let report = archive.xtask(&host, "outdated mine/hello").fails(1, "");
    assert!(
        report.text().contains("CVE-2026-0002") && !report.text().contains("CVE-2026-0001"),
        "{report:?}"
    );

    // A patch of one's own counts for the advisories that it names.
    let recipe = host.read("mine/hello/recipe.toml");
    host.write("mine/hello/CVE-2026-0002.patch", "Also GHSA-2222-3333-4444.\n");
    host.edit("mine/hello/recipe.toml", "license", "patches = ['CVE-2026-0002.patch']\nlicense");
    outdated(&archive, &host, 0);
    host.write("mine/hello/recipe.toml", recipe);

    archive.xtask(&host, "update mine/hello").passes();
    let expected = "# Where it is from.\ndebian = { suite = \"trixie\", package = \"greet\" }\n";
    assert!(host.read("mine/hello/recipe.toml").contains(expected));
    outdated(&archive, &host, 0);
}

#[test]
#[ignore = "needs sqop"]
fn a_release_that_is_ahead_of_debian_13_follows_sid() {
    let archive = LocalArchive::new();
    let host = Host::new();
    upload(&archive, &host, "trixie", &[("1:0.9-1", "Old.")], &[]);
    upload(&archive, &host, "sid", &[FIRST_UPLOAD], &[]);
    write_recipe(&host, "hello", &source_and_build(FROM_TARBALL));
    archive.xtask(&host, "lock mine/hello").passes();
    archive.drop_files("sid/main/source");
    upload(&archive, &host, "sid", &[("1:0.9-2", "Old.")], &[]);
    assert!(outdated(&archive, &host, 2).to_string().contains("ahead of Debian's newest"));
    upload(&archive, &host, "sid", &[("1:1.1-1", "New release."), FIRST_UPLOAD], &[]);
    assert_eq!(outdated(&archive, &host, 0)["outdated"][0]["security"], false);

    let recipe = host.read("mine/hello/recipe.toml");
    archive.xtask(&host, "update mine/hello").passes();
    let expected = recipe
        .replace("'1.0'", "\"1.1\"")
        .replace("revision = 1", "revision = 2")
        .replace(FROM_TARBALL, "locations = [\"debian:pool/main/g/greet/greet_1.1.orig.tar.xz\"]");
    assert_eq!(host.read("mine/hello/recipe.toml"), expected);
    assert_eq!(outdated(&archive, &host, 0)["outdated"], json!([]));
}

#[test]
#[ignore = "needs sqop"]
fn whatever_hides_the_answer_is_neither_success_nor_a_missing_fix() {
    let (archive, host) = locked(FROM_DEBIAN);
    let reason =
        || outdated(&archive, &host, 2)["unknown"][0]["reason"].as_str().unwrap().to_owned();
    archive.xtask(&host, "outdated mine/absent").fails(2, "cannot read");

    archive.sign("trixie-security", "Valid-Until: Fri, 02 Jan 2026 00:00:00 UTC\n");
    assert!(reason().contains("is expired"));
    archive.configure_apt("Acquire::Check-Valid-Until \"false\";");
    assert!(
        outdated(&archive, &host, 0)["warnings"][0]
            .as_str()
            .unwrap()
            .contains("expired on 2026-01-02")
    );

    archive.put("/debian-security/dists/trixie-security/InRelease", "Codename: trixie-security\n");
    assert!(reason().contains("cannot read Debian's index of trixie"));

    upload(&archive, &host, "trixie-security", &[FIX, FIRST_UPLOAD], &[]);
    archive.drop_files("deb13u1.debian.tar");
    assert!(reason().contains("404"));

    host.hello_recipe();
    let unchecked = archive.xtask(&host, "outdated hello/").fails(2, "");
    assert!(unchecked.text().contains("give it the `debian-name`"), "{unchecked:?}");
    host.edit("hello/recipe.toml", "license", "check-updates = false\nlicense");
    assert!(
        archive
            .xtask(&host, "outdated hello/")
            .passes()
            .text()
            .contains("hello 1.0 is not checked")
    );
}

#[test]
#[ignore = "needs sqop"]
fn a_failed_update_changes_nothing_and_no_update_goes_backwards() {
    let (archive, host) = locked(FROM_DEBIAN);
    write_recipe(&host, "second", &source_and_build(FROM_DEBIAN));
    archive.xtask(&host, "lock mine/second").passes();
    upload(&archive, &host, "trixie-security", &[FIX, FIRST_UPLOAD], &[]);
    let fails = |expected_error: &str| {
        let before = snapshot(&host);
        let ran = archive.xtask(&host, "update mine/hello mine/second").fails(1, expected_error);
        assert!(ran.stderr.contains("nothing was changed") && snapshot(&host) == before, "{ran:?}");
    };

    // This one fails while the files are being written, after three of the four.
    std::fs::rename(host.path("mine/second/recipe.lock"), host.path("moved.lock")).unwrap();
    std::os::unix::fs::symlink("../../moved.lock", host.path("mine/second/recipe.lock")).unwrap();
    fails("recipe.lock is a link");
    std::fs::rename(host.path("moved.lock"), host.path("mine/second/recipe.lock")).unwrap();

    archive.xtask(&host, "update mine/second").passes();
    archive.drop_files("trixie-security/main/source");
    archive.sign("trixie-security", "");
    fails("the mirror is out of date");
    assert!(
        archive.xtask(&host, "outdated mine/second").fails(2, "").text().contains("out of date")
    );

    upload(&archive, &host, "trixie-security", &[("1:1.0+dfsg-1+deb13u2", "More."), FIX], &[]);
    archive.drop_files("deb13u2.debian.tar");
    fails("404");
}

#[test]
#[ignore = "needs sqop"]
fn a_librarys_fix_raises_the_revision_of_all_its_users_and_no_other() {
    let (archive, host) = locked(FROM_DEBIAN);
    host.write("mine/greet/library.toml", format!("format = 1\n{}", source_and_build(FROM_DEBIAN)));
    for user in ["first", "second"] {
        write_recipe(&host, user, "[build]\nlibraries = ['../greet']\nscript = ''\n");
        archive.xtask(&host, &format!("lock mine/{user}")).passes();
    }
    upload(&archive, &host, "trixie-security", &[FIX, FIRST_UPLOAD], &[]);
    let report = archive
        .xtask(&host, "outdated --json mine/first mine/greet mine/second")
        .fails(1, "")
        .json();
    assert_eq!(
        [&report["outdated"][0]["kind"], &report["outdated"][0]["images"]],
        [&json!("library"), &json!(["first", "second"])]
    );

    archive.xtask(&host, "update mine/first").passes();
    let revision = |name: &str| {
        read_toml(host.path(&format!("mine/{name}/recipe.toml")))["revision"].as_integer()
    };
    assert_eq!(["first", "second", "hello"].map(revision), [2, 2, 1].map(Some));
    archive.xtask(&host, "update mine/first mine/second").fails(0, "nothing to update");
}

#[test]
#[ignore = "needs sqop"]
fn a_kernel_fix_raises_every_linux_image_and_no_webassembly_one() {
    let (archive, host) = locked(FROM_DEBIAN);
    // This puts the WebAssembly toolchain's downloads in the cache.
    let _ = SHARED.stock("jq-wasm");
    host.become_a_checkout();
    let revision = |folder: &str| {
        read_toml(host.path(&format!("{folder}/recipe.toml")))["revision"].as_integer().unwrap()
    };
    let tools = ["tool-recipes/jq", "tool-recipes/pdftotext", "tool-recipes/jq-wasm", "mine/hello"];
    let before = tools.map(revision);

    let debian = debian_tarball("linux", &[("6.12.999-1", "Fix CVE-2026-0003.")], &[]);
    let files = [("6.12.999.orig.tar.xz", &b"a kernel"[..]), ("6.12.999-1.debian.tar.xz", &debian)];
    archive.upload_source("trixie-security", "linux", "6.12.999-1", &files);
    let kernel = &outdated(&archive, &host, 1)["outdated"][0];
    assert_eq!([&kernel["kind"], &kernel["cves"]], [&json!("kernel"), &json!(["CVE-2026-0003"])]);

    let toolchain = host.read("xtask/toolchain.toml");
    let old = read_toml(host.path("xtask/toolchain.toml"))["source"][0]["version"].to_string();
    archive.xtask(&host, "update --toolchain").passes();
    assert_eq!(host.read("xtask/toolchain.toml"), toolchain.replace(&old, "\"6.12.999\""));
    assert_eq!(tools.map(revision), [before[0] + 1, before[1] + 1, before[2], before[3]]);

    // A recipe that is kept elsewhere catches up at its own next update.
    archive.xtask(&host, "update mine/hello").passes();
    assert_eq!(revision("mine/hello"), 2);
}

#[test]
#[ignore = "needs sqop"]
fn a_prebuilt_image_changes_only_with_a_package_that_it_holds() {
    let archive = LocalArchive::new();
    let host = Host::new();
    let program = file_in(&SHARED.jq(), "/bin/jq");
    let upload = |suite, name: &str, version: &str, change| {
        let (depends, file) = if name == "greet" {
            ("Depends: helper\n", "usr/bin/greet")
        } else {
            ("", "usr/bin/helper")
        };
        let contents = [&program[..], name.as_bytes(), version.as_bytes()].concat();
        archive.upload_binary(
            suite,
            name,
            version,
            depends,
            &binary_package(name, version, &[(file, &contents)]),
        );
        let debian = debian_tarball(name, &[(version, change)], &[]);
        archive.upload_source(
            suite,
            name,
            version,
            &[(&format!("{version}.debian.tar.xz"), &debian)],
        );
    };
    upload("trixie", "greet", "1.0-1", "First.");
    upload("trixie", "helper", "1.0-1", "First.");
    upload("trixie-security", "greet", "1.0-2", "Fix CVE-2026-0001.");
    host.write(
        "mine/greet/recipe.toml",
        "format = 1\nname = 'greet'\nversion = '1.0'\nrevision = 1\ndescription = ''\nprogram = '/usr/bin/greet'\n\
         profile = 'ordinary'\n[build]\ndebian = { suite = 'trixie', packages = ['greet'] }",
    );
    archive.xtask(&host, "lock mine/greet").passes();
    assert!(
        host.read("mine/greet/recipe.lock")
            .contains("debian-security:pool/updates/main/g/greet/greet_1.0-2")
    );
    let check = || {
        archive.xtask(&host, "outdated --json mine/greet").fails(1, "").json()["outdated"][0]
            .clone()
    };

    upload("trixie-security", "helper", "1.0-2", "Fix CVE-2026-0002.");
    let helper = check();
    assert_eq!([&helper["images"], &helper["builds"]], [&json!([]), &json!(["greet"])]);
    assert!(!archive.xtask(&host, "update mine/greet").passes().text().contains("revision"));

    upload("trixie-security", "greet", "1.1-1", "Fix CVE-2026-0003.");
    assert_eq!(check()["images"], json!(["greet"]));
    assert!(
        archive
            .xtask(&host, "update mine/greet")
            .passes()
            .text()
            .contains("greet is now 1.1, revision 2")
    );

    // `lock` takes binary packages too, and leaves the revision for `update` to raise.
    upload("trixie-security", "greet", "1.1-2", "Fix CVE-2026-0004.");
    archive.xtask(&host, "lock mine/greet").passes();
    assert!(archive.xtask(&host, "update mine/greet").passes().text().contains("revision 3"));

    upload("trixie-security", "greet", "1.2-1", "New release.");
    archive.xtask(&host, "lock mine/greet").fails(0, "version 1.2, and its recipe still says 1.1");
}

#[test]
#[ignore = "needs sqop"]
fn a_vendored_library_that_lacks_a_fix_is_not_left_to_update() {
    let vendored = "vendored = [{ name = 'oniguruma', version = '6.9.1', license = 'MIT' }]";
    let (archive, host) = locked(&format!("{FROM_DEBIAN}\n{vendored}"));
    upload(&archive, &host, "sid", &[FIRST_UPLOAD], &[]);
    let debian = debian_tarball("libonig", &[("6.9.2-1", "Fix CVE-2026-0005.")], &[]);
    archive.upload_source("trixie", "libonig", "6.9.2-1", &[("6.9.2-1.debian.tar.xz", &debian)]);
    let unknown = archive.xtask(&host, "outdated mine/hello").fails(2, "");
    assert!(unknown.text().contains("write `debian-name = \"libonig\"`"), "{unknown:?}");

    host.edit("mine/hello/recipe.toml", "'6.9.1'", "'6.9.1', debian-name = 'libonig'");
    let lacking = archive.xtask(&host, "outdated mine/hello").fails(1, "");
    for part in ["CVE-2026-0005", "`update` cannot move it", "except those of a vendored library"] {
        assert!(lacking.text().contains(part), "{lacking:?}");
    }
}

#[test]
#[ignore = "needs sqop"]
fn a_newer_crate_is_listed_and_is_not_called_a_security_fix() {
    let (archive, host) = locked(FROM_DEBIAN);
    archive.upload_crate("cargo-auditable", "99.0.0");
    let pin = &outdated(&archive, &host, 0)["outdated"][0];
    assert_eq!(
        [&pin["newest"], &pin["changelog_read"], &pin["builds"]],
        [&json!("99.0.0"), &json!(false), &json!(["hello"])]
    );
}

#[test]
#[ignore = "needs sqop"]
fn a_strangers_lock_cannot_pass_for_current_or_steer_apt() {
    let (archive, host) = locked(FROM_DEBIAN);
    let lock = host.read("mine/hello/recipe.lock");
    let digest = lock.lines().find_map(|line| line.strip_prefix("digest = ")).unwrap();
    for (old, new, expected_error) in [
        (
            digest,
            &*format!("\"{}\"", ampoule_base::Digest::of("older")),
            "other files than Debian signed",
        ),
        ("[\"libgreet9\"]", "[]", "other files than Debian signed"),
        ("suite = \"trixie\"", "suite = \"trixie main #-\"", "is not a Debian name"),
        (
            "/greet/greet_1.0+dfsg.orig",
            "/greet/old.tar.xz#/greet_1.0+dfsg.orig",
            "is not located where",
        ),
    ] {
        host.write("mine/hello/recipe.lock", lock.replace(old, new));
        let ran = archive.xtask(&host, "outdated mine/hello").fails(2, "");
        assert!(format!("{ran:?}").contains(expected_error), "{ran:?}");
    }
}
