//! syft, grype, trivy and osv-scanner each read from the SBOM what the locks pin, and
//! those that know OpenVEX take a scan's.
//!
//! grype and osv-scanner are given small databases, and have to match the right advisories. trivy
//! and syft list what they found.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use ampoule_admission::statement::Kind;
use ampoule_test_support::advisories::kernel_cve;
use ampoule_test_support::host::*;
use serde_json::{Value, json};

const TRIVY_OFFLINE: &str =
    "--offline-scan --skip-db-update --skip-version-check --disable-telemetry";
const DATABASE_SETTINGS: [(&str, &str); 5] = [
    ("GRYPE_DB_CACHE_DIR", "grype"),
    ("GRYPE_DB_AUTO_UPDATE", "false"),
    ("GRYPE_DB_VALIDATE_BY_HASH_ON_START", "false"),
    ("GRYPE_CHECK_FOR_APP_UPDATE", "false"),
    ("OSV_SCANNER_LOCAL_DB_CACHE_DIRECTORY", "osv"),
];

/// A package that a scanner should find.
struct Expected {
    name: String,
    version: String,
    source: String,
    /// The number of its Debian release.
    release: &'static str,
}

/// Returns each image's folder, and a sample of each kind of package in it, with versions from the
/// locks.
fn images() -> [(PathBuf, Vec<Expected>); 2] {
    let pinned = |lock: &str, array: &str, name: &str, source: &str, release| {
        let pins = read_toml(checkout().join(lock))[array].as_array().unwrap().clone();
        let is_wanted = |pin: &&toml::Value| {
            pin.get("package").or(pin.get("name")).unwrap().as_str() == Some(name)
        };
        let version = pins.iter().find(is_wanted).unwrap()["version"].as_str().unwrap().into();
        Expected { name: name.into(), version, source: source.into(), release }
    };
    let base = || {
        vec![
            pinned("xtask/toolchain.lock", "source-package", "linux", "linux", "13"),
            pinned("xtask/toolchain.lock", "source-package", "musl", "musl", "13"),
            pinned("xtask/toolchain.lock", "debian", "libgcc-12-dev", "gcc-12", "12"),
        ]
    };
    let mut jq = base();
    let mut pdftotext = base();
    jq.push(pinned("tool-recipes/jq/recipe.lock", "source", "jq", "jq", "13"));
    for (name, source) in [
        ("zlib1g", "zlib"),
        ("libc6", "glibc"),
        ("libpng16-16t64", "libpng1.6"),
        ("poppler-data", "poppler-data"),
    ] {
        pdftotext.push(pinned("tool-recipes/pdftotext/recipe.lock", "debian", name, source, "13"));
    }
    [(SHARED.jq(), jq), (SHARED.stock("pdftotext"), pdftotext)]
}

/// Returns a host with the image's SBOM in `sbom.cdx.json`, and the components that have a purl.
fn host_with_sbom(image: &std::path::Path) -> (Host, Vec<Value>) {
    let host = Host::new();
    let sbom = host.statement(image.to_str().unwrap(), Kind::Sbom).predicate;
    host.write("sbom.cdx.json", sbom.to_string());
    let components = items(&sbom["components"]).filter(|component| component["purl"].is_string());
    (host, components.cloned().collect())
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[test]
#[ignore = "needs syft"]
fn syft_lists_every_component_under_debian_13() {
    for (image, expected) in images() {
        let (host, components) = host_with_sbom(&image);
        let found = host.tool("syft", "convert sbom.cdx.json -o json").passes().json();
        assert_eq!(
            (text(&found["distro"]["id"]), text(&found["distro"]["versionID"])),
            ("debian", "13")
        );
        let purls: BTreeSet<_> =
            items(&found["artifacts"]).map(|package| text(&package["purl"])).collect();
        assert_eq!(purls, components.iter().map(|component| text(&component["purl"])).collect());
        for Expected { name, version, source, release } in expected {
            let is_wanted = |package: &&Value| package["name"] == name && package["type"] == "deb";
            let package = items(&found["artifacts"]).find(is_wanted).unwrap();
            let purl = text(&package["purl"]);
            assert_eq!(package["version"], version);
            assert!(purl.contains(&format!("distro=debian-{release}")), "{purl}");
            assert!(name == source || purl.contains(&format!("upstream={source}")), "{purl}");
        }
    }
}

#[test]
#[ignore = "needs trivy"]
fn trivy_lists_every_package_with_its_source() {
    for (image, expected) in images() {
        let (host, components) = host_with_sbom(&image);
        let words = format!(
            "sbom --scanners license --list-all-pkgs --format json {TRIVY_OFFLINE} sbom.cdx.json"
        );
        let found = without_network(&host.tool("trivy", &words)).passes().json();
        assert_eq!(found["Metadata"]["OS"], json!({ "Family": "debian", "Name": "13" }));
        let packages: Vec<_> =
            items(&found["Results"]).flat_map(|result| items(&result["Packages"])).collect();
        for component in &components {
            // An upstream release is found through the source package that repeats it.
            let is_source = |property: &&Value| property["name"] == "ampoule:debian-source";
            let source =
                items(&component["properties"]).find(is_source).map(|property| &property["value"]);
            let name = source.unwrap_or(&component["name"]);
            let is_wanted = |package: &&Value| {
                package["Name"] == *name && package["Version"] == component["version"]
            };
            assert!(packages.iter().any(is_wanted), "{component}");
        }
        for Expected { name, version, source, .. } in expected {
            let package = packages.iter().find(|package| package["Name"] == name).unwrap();
            assert_eq!(
                (text(&package["SrcName"]), text(&package["SrcVersion"])),
                (&*source, source_version(&version))
            );
        }
    }
}

fn source_version(version: &str) -> &str {
    ampoule_admission::component::debian::without_rebuild(version)
}

#[test]
#[ignore = "needs grype and osv-scanner"]
fn grype_and_osv_scanner_match_an_open_advisory_and_not_a_fixed_one() {
    for (image, expected) in images() {
        let (host, components) = host_with_sbom(&image);
        let mut advisories = Vec::new();
        for Expected { version, source, release, .. } in &expected {
            let version = source_version(version);
            for (id, fixed) in [("OPEN", format!("{version}+next1")), ("FIXED", version.into())] {
                advisories.push(json!({ "id": format!("{id}-{source}"), "package": source, "release": release, "fixed": fixed }));
            }
        }
        let crates = components
            .iter()
            .filter(|component| text(&component["purl"]).starts_with("pkg:cargo/"));
        for name in crates.map(|component| text(&component["name"])).collect::<BTreeSet<_>>() {
            advisories
                .push(json!({ "id": format!("OPEN-{name}"), "package": name, "fixed": "999.0.0" }));
        }
        let open = |advisories: &[Value]| -> BTreeSet<String> {
            advisories
                .iter()
                .map(|advisory| text(&advisory["id"]).into())
                .filter(|id: &String| id.starts_with("OPEN"))
                .collect()
        };
        let without_cpes = open(&advisories);
        advisories.push(json!({ "id": "OPEN-by-cpe", "vendor": "rust-lang", "package": "rust", "fixed": "999" }));

        make_databases(&host, &advisories);
        let found = without_network(
            host.tool("grype", "sbom:sbom.cdx.json -o json").envs(DATABASE_SETTINGS),
        )
        .passes()
        .json();
        let ids =
            items(&found["matches"]).map(|found| text(&found["vulnerability"]["id"]).to_owned());
        assert_eq!(ids.collect::<BTreeSet<_>>(), open(&advisories));
        // Each binary package is matched too, through the source that its purl names.
        let matched: BTreeSet<_> =
            items(&found["matches"]).map(|found| text(&found["artifact"]["name"])).collect();
        assert!(expected.iter().all(|package| matched.contains(&*package.name)), "{matched:?}");

        let mut scan = host.tool(
            "osv-scanner",
            "scan source --offline --format json --all-packages -L sbom.cdx.json",
        );
        let found = without_network(scan.envs(DATABASE_SETTINGS)).fails(1, "").json();
        let packages: Vec<_> =
            items(&found["results"]).flat_map(|result| items(&result["packages"])).collect();
        let ids = packages.iter().flat_map(|package| items(&package["vulnerabilities"]));
        assert_eq!(
            ids.map(|record| text(&record["id"]).to_owned()).collect::<BTreeSet<_>>(),
            without_cpes
        );
        for component in &components {
            let is_wanted = |found: &&Value| {
                found["package"]["name"] == component["name"]
                    && found["package"]["version"] == component["version"]
            };
            assert!(packages.iter().any(is_wanted), "{component}");
        }
    }
}

#[test]
#[ignore = "needs vexctl, grype and trivy"]
fn vexctl_grype_and_trivy_take_a_scans_openvex() {
    let (host, _) = host_with_sbom(&SHARED.jq());
    host.write_feeds();
    host.publish(&kernel_cve("CVE-2026-0002", &["kernel/fork.c"]));
    host.publish(&kernel_cve("CVE-2026-0003", &["renamed.c"]));
    host.write(
        "vex.json",
        host.xtask("scan --json --advisories feeds").arg(SHARED.jq()).passes().stdout,
    );
    let ids = ["CVE-2026-0001", "CVE-2026-0002", "CVE-2026-0003"];

    let merged = without_network(&host.tool("vexctl", "merge vex.json")).passes().json();
    assert_eq!(
        ids.map(|id| vex_status(&merged, id)),
        ["not_affected", "affected", "under_investigation"]
    );

    let advisories =
        ids.map(|id| json!({ "id": id, "package": "linux", "release": "13", "fixed": "99" }));
    make_databases(&host, &advisories);
    let mut grype = host.tool("grype", "sbom:sbom.cdx.json --vex vex.json -o json");
    let found = without_network(grype.envs(DATABASE_SETTINGS)).passes().json();
    let listed =
        |key| BTreeSet::from_iter(items(&found[key]).map(|one| text(&one["vulnerability"]["id"])));
    assert_eq!(
        (listed("ignoredMatches"), listed("matches")),
        ([ids[0]].into(), [ids[1], ids[2]].into())
    );

    // With no database trivy has nothing to filter, but it still loads the document.
    host.write("other.json", "{}");
    let trivy = |vex| {
        let words = format!("sbom --scanners license {TRIVY_OFFLINE} --vex {vex} sbom.cdx.json");
        without_network(&host.tool("trivy", &words)).ran()
    };
    trivy("vex.json").ended(0, "");
    trivy("other.json").ended(1, "unable to load VEX");
}

/// Makes databases for grype and osv-scanner, which they find with [`DATABASE_SETTINGS`].
fn make_databases(host: &Host, advisories: &[Value]) {
    let grype = installed("AMPOULE_TEST_PROGRAMS").join("grype");
    let mut make = host.python("");
    make.arg(checkout().join("xtask/tests/scanner_databases.py"))
        .arg(grype)
        .envs(DATABASE_SETTINGS);
    without_network(&make).with_stdin(json!(advisories).to_string().as_bytes()).ended(0, "");
}

fn without_network(command: &Command) -> Command {
    wrapped(&["bwrap", "--dev-bind", "/", "/", "--unshare-net"], command)
}
