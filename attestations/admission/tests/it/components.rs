//! A range stops an image by any name of a component, in the order of that component's versions.

use ampoule_admission::statement::Kind;
use ampoule_admission::{Candidate, Expected, Refusal, admit, assess};
use ampoule_test_support::tiny::*;
use serde_json::{Value, json};

/// A signed image, whose provenance places each of `sources` in Debian's pool.
struct Image(Party, Candidate);

impl Image {
    fn with(components: &[Value], sources: &[(&str, &str)]) -> Self {
        let party = Party::new();
        let image = image();
        let mut built = provenance(json!({}));
        let input = |(name, source): &(&str, &str)| json!({ "name": name, "uri": format!("debian:pool/main/x/{source}/file") });
        built["buildDefinition"]["resolvedDependencies"] = sources.iter().map(input).collect();
        let sbom =
            json!({ "bomFormat": "CycloneDX", "specVersion": "1.6", "components": components });
        let bundles = [
            party.attests(&image, Kind::Provenance, built),
            party.attests(&image, Kind::Sbom, sbom),
        ];
        Self(party, candidate(&image, &bundles))
    }

    /// Revokes each range in turn, and asserts that the verdict holds the text that goes with it.
    #[track_caller]
    fn assert_verdicts(&self, verdicts: &[(&str, &[&str])]) {
        for (expected, ranges) in verdicts {
            for range in *ranges {
                let policy =
                    policy(&format!("revoked.components = [{range:?}]\n{}", self.0.entry("a")));
                let verdict = match admit(&self.1, &policy, &Expected::default(), &now()) {
                    Ok(_) => "admitted",
                    Err(Refusal::RevokedComponent { .. }) => "revoked",
                    Err(Refusal::UnjudgedComponent { reason, .. }) => reason,
                    Err(other) => panic!("{other}"),
                };
                assert!(verdict.contains(expected), "{range}: {verdict}");
            }
        }
    }
}

fn component(purl: &str, version: &str) -> Value {
    let (path, qualifiers) = purl.split_once('?').unwrap_or((purl, ""));
    let purl = format!("pkg:{path}@{}?{qualifiers}", version.replace('+', "%2B"));
    json!({ "name": path.rsplit('/').next(), "version": version, "purl": purl.trim_end_matches('?') })
}

/// Makes an image whose SBOM, like the first release's, has only the binary names of packages.
fn first_format() -> Image {
    let packages = [
        ("zlib1g", "zlib", "1:1.2.13.dfsg-1"),
        ("libpng16-16", "libpng1.6", "1.6.39-2+deb12u5"),
        ("libtiff6", "tiff", "4.5.0-6+deb12u4"),
        ("libopenjp2-7", "openjpeg2", "2.5.0-2"),
        ("libbrotli1", "brotli", "1.0.9-2+b6"),
        ("libtasn1-6", "libtasn1-6", "4.20.0-2"),
        ("libtinfo6", "ncurses", "6.5+20250216-2"),
        ("libssh2-1", "libssh2", "1.10.0-3"),
    ];
    let components = packages.map(|(name, _, version)| {
        component(&format!("deb/debian/{name}?distro=bookworm"), version)
    });
    Image::with(&components, &packages.map(|(name, source, _)| (name, source)))
}

#[test]
fn a_debian_package_is_found_by_every_name() {
    first_format().assert_verdicts(&[
        (
            "revoked",
            &[
                "zlib1g",
                "zlib < 1.3.2",
                "ZLIB",
                "libpng < 1.6.50",
                "libpng1.6",
                "libtiff < 4.6",
                "tiff",
                "openjpeg = 2.5",
                "cpe:2.3:a:gnu:libtasn1 < 4.21",
                "pkg:deb/debian/zlib",
                "pkg:deb/debian/zlib1g@1:1.2.13.dfsg-1",
                "pkg:deb/debian/zlib?distro=debian-12",
                "pkg:generic/libpng < 1.6.50",
                "pkg:github/madler/zlib",
                "cpe:2.3:a:zlib:zlib:1.2.13:*:*:*:*:*:*:*",
                "cpe:/a:gnu:zlib",
                "cpe:2.3:a:libtiff:libtiff:*:*:*:*:*:*:*:* < 4.6",
            ],
        ),
        (
            "admitted",
            &[
                "libssh",
                "zlib-ng",
                "pkg:cargo/zlib",
                "pkg:deb/ubuntu/zlib",
                "pkg:deb/debian/zlib?distro=trixie",
                "cpe:2.3:a:cloudflare:zlib",
                "cpe:2.3:a:zlib:zlib:1.2.12",
            ],
        ),
    ]);
}

#[test]
fn a_debian_bound_meets_the_whole_version_and_an_upstream_bound_the_real_release() {
    first_format().assert_verdicts(&[
        (
            "revoked",
            &[
                "zlib1g < 1:1.2.13.dfsg-2",
                "zlib < 1:1.2.13.dfsg-1+deb12u1",
                "zlib <= 1.2.13",
                "zlib > 1:1.2.13.dfsg-1~bpo1",
                "libpng < 1.6.39-2+deb12u10",
                "brotli = 1.0.9-2",
                "brotli < 1.0.9-2+b7",
                "zlib < 2:0.1-1",
            ],
        ),
        (
            "admitted",
            &[
                "zlib1g < 0.1",
                "zlib < 1.2.13",
                "zlib < 1:1.2.13.dfsg-1",
                "libpng < 1.6.39-2+deb12u5",
                "libpng > 1.6.39",
                "libpng < 1.6.39-2",
                "zlib < 1.2.12.dfsg-1",
            ],
        ),
        ("may be Debian's revision", &["ncurses < 6.5-20250329"]),
        ("has an epoch", &["zlib1g < 1.2.13.dfsg-2"]),
    ]);
    let patched = component(
        "deb/debian/zlib?arch=source&distro=debian-13",
        "1:1.3.dfsg+really1.3.1-1+deb13u1",
    );
    Image::with(&[patched], &[]).assert_verdicts(&[
        ("revoked", &["zlib = 1.3.1", "zlib < 1.3.2", "zlib1g >= 1.3.1"]),
        ("admitted", &["zlib < 1.3.1", "zlib <= 1.3", "zlib < 1:1.3.dfsg+really1.3.1-1+deb13u1"]),
    ]);
}

#[test]
fn a_bound_that_ends_in_x_means_the_whole_series() {
    first_format().assert_verdicts(&[
        ("revoked", &["libpng <= 1.6.x", "libpng = 1.X.X", "libpng < 1.7.x", "zlib >= 1.2.x"]),
        ("admitted", &["libpng <= 1.5.x", "libpng = 1.60.x", "libpng >= 2.x"]),
        ("which release of its series", &["libpng < 1.6.x", "libpng > 1.6.x"]),
    ]);
    let others = [component("generic/poppler", "25.03.0"), component("cargo/regex", "1.5.4")];
    Image::with(&others, &[]).assert_verdicts(&[
        ("revoked", &["poppler = 25.3.x", "poppler <= 25.x"]),
        ("follow semver", &["regex <= 1.5.x"]),
    ]);
}

#[test]
fn an_unpatched_release_comes_before_every_debian_revision_of_it() {
    let releases = [component("generic/zlib", "1.3.1"), component("generic/magick", "7.1.1-43")];
    Image::with(&releases, &[]).assert_verdicts(&[
        (
            "revoked",
            &["zlib < 1:1.3.dfsg+really1.3.1-1+deb13u1", "zlib1g < 1.3.2", "magick < 7.1.1-47"],
        ),
        ("admitted", &["zlib < 1:1.2.13.dfsg-1+deb12u1", "magick < 7.1.1-40"]),
        ("no Debian revision", &["zlib >= 1:1.3.dfsg+really1.3.1-1"]),
    ]);
}

#[test]
fn a_source_packages_name_goes_with_the_sources_version() {
    let package = component("deb/debian/libdevmapper?upstream=lvm2%402.03.16-2", "2:1.02.185-2");
    Image::with(&[package], &[]).assert_verdicts(&[
        ("revoked", &["lvm2 < 2.03.16-3", "libdevmapper < 2:1.02.185-3"]),
        ("admitted", &["lvm2 < 2.03.16-2", "lvm2 < 2"]),
    ]);
}

#[test]
fn a_patched_package_speaks_for_the_tool_of_its_name() {
    // The manifest calls the tool `tiny` 1.8.2, which shows no patch level.
    Image::with(&[component("deb/debian/tiny?arch=source", "1.8.2-1+deb13u1")], &[])
        .assert_verdicts(&[
            ("admitted", &["tiny < 1.8.2-1+deb13u1"]),
            ("revoked", &["tiny < 1.8.2-1+deb13u2", "tiny < 1.8.3"]),
        ]);
    Image::with(&[component("cargo/tiny", "3.0.0")], &[])
        .assert_verdicts(&[("revoked", &["tiny < 2.0-1"])]);
    Image::with(&[], &[]).assert_verdicts(&[("revoked", &["tiny < 1.8.2-1+deb13u1"])]);
}

#[test]
fn crates_follow_semver_and_python_packages_pep_440() {
    let packages = [
        component("cargo/serde_json", "1.0.0-rc.10+build"),
        component("pypi/typing-extensions", "4.0.post1"),
    ];
    Image::with(&packages, &[]).assert_verdicts(&[
        (
            "revoked",
            &[
                "serde_json < 1",
                "pkg:cargo/serde-json > 1.0.0-rc.9",
                "serde_json = 1.0.0-rc.10",
                "serde_json > 1.0.0-99",
                "Typing_Extensions > 4.0",
                "pkg:pypi/typing.extensions < 4.0.1.dev0",
                "typing-extensions < 1!1",
            ],
        ),
        (
            "admitted",
            &[
                "serde_json < 1.0.0-rc.2",
                "typing-extensions < 4.0.post1.dev1",
                "pkg:npm/serde_json",
                "pkg:generic/serde_json",
            ],
        ),
        ("follow semver", &["serde_json < 1:2.0-1"]),
        ("follow PEP 440", &["typing-extensions < 5.0~x"]),
    ]);
}

#[test]
fn a_version_that_is_absent_or_unreadable_refuses_with_the_reason() {
    Image::with(&[json!({ "name": "a" }), json!({ "name": "b", "version": "tip" })], &[])
        .assert_verdicts(&[
            ("states no version", &["a < 1"]),
            ("not a number", &["b < 1"]),
            ("revoked", &["a", "b"]),
        ]);
}

#[test]
fn a_component_cannot_hide_as_the_repeat_of_one_that_is_not_there() {
    let mut hidden = component("deb/debian/zlib", "1.0-1");
    hidden["bom-ref"] = "itself".into();
    hidden["properties"] = json!([{ "name": "ampoule:source-of", "value": "itself" }]);
    Image::with(&[hidden], &[]).assert_verdicts(&[("revoked", &["zlib"])]);
}

#[test]
fn a_name_that_matches_nothing_gets_a_warning_with_what_is_near() {
    let Image(party, candidate) = first_format();
    let policy = policy(&party.entry("a"));
    let images =
        [assess(&candidate, &policy, &Expected::default(), &now()).inventory(&policy).unwrap()];
    let warning = |range: &str| {
        range.parse::<ampoule_admission::ComponentRange>().unwrap().warning_if_unmatched(&images)
    };
    assert_eq!(warning("zlib < 0.1"), None);
    for (range, ending) in [
        ("libpgn < 2", "did you mean `libpng`?"),
        ("zlib1g-1.2.13", "did you mean `zlib1g = 1.2.13`?"),
        ("cpe:2.3:a:zlb:zlib", "the name `zlib` alone would match it"),
        ("pkg:dep/debian/tiff", "the name `tiff` alone would match it"),
        ("pkg:deb/debian/tiff?distro=debian-13", "the name `tiff` alone would match it"),
        ("curl < 9", "of that name"),
    ] {
        assert!(warning(range).unwrap().ends_with(ending), "{:?}", warning(range));
    }
}

#[test]
fn a_component_is_always_found_by_its_own_purl() {
    for purl in [
        "github/madler/zlib",
        "conan/zlib",
        "deb/ubuntu/zlib1g",
        "golang/example.org/x",
        "npm/%40scope/x",
    ] {
        Image::with(&[component(purl, "1.0.0")], &[])
            .assert_verdicts(&[("revoked", &[&format!("pkg:{purl} < 2")])]);
    }
}

#[test]
fn a_signer_who_is_not_trusted_for_the_tool_cannot_rename_its_components() {
    let Image(party, signed) = first_format();
    let stranger = Party::new();
    let mut built = provenance(json!({}));
    built["buildDefinition"]["resolvedDependencies"] =
        json!([{ "name": "libtiff6", "uri": "debian:pool/main/c/curl/file" }]);
    let bundles = signed.bundles().iter().map(|bundle| bundle.contents.clone().unwrap());
    let bundles: Vec<_> =
        bundles.chain([stranger.attests(signed.image(), Kind::Provenance, built)]).collect();
    let policy = policy(&format!(
        "revoked.components = ['curl']\n{}{}tools = ['jq']",
        party.entry("a"),
        stranger.entry("b")
    ));
    assert_eq!(code(&policy, signed.image(), &bundles), "admitted");
}

#[test]
fn a_container_images_package_is_found_by_its_source_and_its_release() {
    let components = [
        component("apk/alpine/libcrypto3?upstream=openssl", "3.3.2-r4"),
        component("rpm/redhat/xz-libs?upstream=xz-5.6.1-8.el9.src.rpm", "5.6.1-8.el9"),
    ];
    Image::with(&components, &[]).assert_verdicts(&[
        (
            "revoked",
            &[
                "openssl <= 3.3.2",
                "pkg:generic/openssl",
                "libcrypto3 < 3.3.2-r10",
                "libcrypto3 = 3.3.2-r4",
                "xz = 5.6.1",
            ],
        ),
        (
            "admitted",
            &["openssl < 3.3.2", "libcrypto3 < 3.3.2-r4", "pkg:cargo/openssl", "xz > 5.6.1"],
        ),
    ]);
}
