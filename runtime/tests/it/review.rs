//! Tests `diff`, `list --component`, and the warnings of `verify --all`.

use std::fs;
use std::io::Cursor;

use ampoule_admission::archive::MEMBERS;
use ampoule_admission::sign::{SigningKey, compress, tar};
use ampoule_admission::statement::{Predicate, Statement};
use ampoule_base::Digest;
use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::support::{Host, assert_passes, assert_prints, fixture, trusted_key};

/// The parts of an image that a review looks at.
struct Parts {
    manifest: Value,
    config: &'static str,
    /// The path, mode and contents of each file in the initrd.
    files: Vec<(&'static str, u32, &'static str)>,
    /// zlib's version, or `None` for an image with no SBOM.
    zlib: Option<&'static str>,
}

impl Parts {
    fn first() -> Self {
        Self {
            manifest: serde_json::from_slice(&fs::read(fixture("manifest.json")).unwrap()).unwrap(),
            config: "CONFIG_FORTIFY_SOURCE=y\nCONFIG_HZ=100\nCONFIG_TTY=y\n# CONFIG_INET is not set\n",
            files: vec![("bin/tiny", 0o555, "first"), ("data", 0o444, "same"), ("gone", 0o444, "")],
            zlib: Some("1:1.3.dfsg+really1.3.1-1"),
        }
    }

    fn second() -> Self {
        let mut manifest = Self::first().manifest;
        manifest["protocol"] = 4.into();
        manifest["tool"]["revision"] = 3.into();
        manifest["tool"]["description"] = "Obey \u{1b}[2J".into();
        let capabilities = &mut manifest["capabilities"];
        capabilities["syscalls"][0] = "socket".into();
        capabilities["egress"] = json!(["example.org"]);
        capabilities["shares"] = true.into();
        capabilities["grants"] = json!(["file-locks"]);
        capabilities["variables"] = json!(["TZ"]);
        capabilities["limits"]["memory"] = "1GiB".into();
        capabilities["limits"]["time"] = "1s".into();
        Self {
            manifest,
            config: "CONFIG_HZ=250\nCONFIG_INET=y\nCONFIG_MITIGATION_SLS=y\n",
            files: vec![("bin/tiny", 0o555, "second"), ("data", 0o555, "same")],
            zlib: Some("1:1.3.dfsg+really1.3.1-1+deb13u1"),
        }
    }

    /// Writes an image folder with these parts, signed with `key`.
    fn write(&self, host: &Host, folder: &str, key: &SigningKey) {
        let file = |&(path, mode, text): &(_, u32, _)| {
            (cpio::NewcBuilder::new(path).mode(0o100_000 | mode), Cursor::new(text))
        };
        let initrd = cpio::write_cpio(self.files.iter().map(file), Vec::new()).unwrap();
        let manifest = self.manifest.to_string();
        let members = [manifest.as_bytes(), b"kernel", self.config.as_bytes(), &initrd];
        let image = compress(&tar(MEMBERS.into_iter().zip(members)).unwrap()).unwrap();

        let sbom = self.zlib.map(|version| {
            let zlib = json!({ "name": "zlib", "version": version, "purl": "pkg:deb/debian/zlib?arch=source" });
            let sbom = json!({ "bomFormat": "CycloneDX", "specVersion": "1.6", "components": [zlib] });
            Predicate::Sbom(serde_json::from_value(sbom).unwrap())
        });
        let folder = host.0.path().join(folder);
        fs::create_dir(&folder).unwrap();
        for predicate in [Predicate::Provenance(Box::default())].into_iter().chain(sbom) {
            let bundle = key.sign(&Statement::about_image(Digest::of(&image), &predicate)).unwrap();
            fs::write(folder.join(format!("{}.sigstore.json", predicate.kind())), bundle).unwrap();
        }
        fs::write(folder.join("image.tar.zst"), image).unwrap();
    }
}

/// Returns a host that has both images in its store and revokes the first, and the key that signed
/// them.
fn host_after_an_update() -> (Host, SigningKey) {
    let host = Host::empty();
    let key = trusted_key(&host, "release");
    for (folder, parts) in [("first", Parts::first()), ("second", Parts::second())] {
        parts.write(&host, folder, &key);
        assert_passes(&host, &format!("add {folder}"));
    }
    add_to_policy(&host, "[revoked]\ncomponents = ['zlib < 1:1.3.dfsg+really1.3.1-1+deb13u1']");
    (host, key)
}

fn add_to_policy(host: &Host, text: &str) {
    let path = host.0.path().join("policy.toml");
    fs::write(&path, fs::read_to_string(&path).unwrap() + text).unwrap();
}

#[test]
fn diff_shows_what_widens_first_and_opens_a_revoked_image() {
    let commands = ["diff ./first tiny", "diff tiny ./first", "diff tiny ./second"];
    assert_snapshot!(host_after_an_update().0.transcripts(&commands));
}

#[test]
fn diff_tells_a_program_whether_anything_widens() {
    let (host, key) = host_after_an_update();
    Parts { zlib: Some("1.3.2-1"), ..Parts::first() }.write(&host, "fixed", &key);
    let diff = |words| {
        serde_json::from_slice::<Value>(&host.command(words).output().unwrap().stdout).unwrap()
    };
    let narrow = diff("diff --json ./first ./fixed");
    let change = json!({ "section": "components", "name": "zlib", "old": Parts::first().zlib, "new": "1.3.2-1", "widens": false });
    assert_eq!([&narrow["widens"], &narrow["changes"]], [&json!(false), &json!([change])]);
    assert_eq!(narrow["old"]["refusal"]["code"], "revoked-component");
    assert_eq!(diff("diff --json ./first ./second")["widens"], true);
}

#[test]
fn a_library_that_only_leaves_usr_does_not_widen_and_a_second_copy_does() {
    let (host, key) = host_after_an_update();
    let in_usr = ("usr/lib/libz.so", 0o555, "z");
    let in_lib = ("lib/libz.so", 0o555, "z");
    for (folder, files) in
        [("old", vec![in_usr]), ("moved", vec![in_lib]), ("both", vec![in_lib, in_usr])]
    {
        Parts { files, ..Parts::first() }.write(&host, folder, &key);
    }
    for (words, widens) in
        [("diff --json ./old ./moved", false), ("diff --json ./old ./both", true)]
    {
        let diff: Value =
            serde_json::from_slice(&host.command(words).output().unwrap().stdout).unwrap();
        assert_eq!(diff["widens"], widens, "{diff}");
    }
}

#[test]
fn diff_opens_nothing_that_no_trusted_party_signed() {
    let (host, _) = host_after_an_update();
    Parts::first().write(&host, "stranger", &SigningKey::generate().unwrap());
    assert_prints(
        &host,
        "diff tiny ./stranger",
        "refusing to open ./stranger: no trusted signature",
        126,
    );
}

#[test]
fn list_finds_a_component_in_revoked_images_too() {
    let commands = [
        "list --component zlib1g<1.3.2",
        "list --component zlib<1:1.3.dfsg+really1.3.1-1+deb13u1 --component tiny<1",
        "list --component zlib<1.3.dfsg+really1.3.1-1+deb13u1",
        "list --component zlib<1.3",
        "list --component zlbi",
        "list --component zlib<",
    ];
    assert_snapshot!(host_after_an_update().0.transcripts(&commands));
}

#[test]
fn list_fails_if_it_cannot_tell_what_an_image_holds() {
    let host = Host::empty();
    Parts { zlib: None, ..Parts::first() }.write(&host, "bare", &trusted_key(&host, "release"));
    assert_passes(&host, "add bare");
    assert_prints(&host, "list --component zlib", "it has no trusted SBOM", 125);
    assert_passes(&host, "trust remove release");
    assert_prints(&host, "list --component zlib --json", "\"reason\": \"no trusted signature", 125);
}

#[test]
fn verify_warns_of_a_rule_that_matches_nothing_in_the_store() {
    let host = Host::empty();
    Parts::first().write(&host, "image", &trusted_key(&host, "release"));
    assert_passes(&host, "add image");
    add_to_policy(
        &host,
        "[revoked]\ncomponents = ['tiny-1.8.2', 'zlbi < 2', 'zlib < 1']\n[minimum]\ntniy.version = '9'",
    );
    let transcript = host.transcript("verify --all");
    let endings = [
        "did you mean `tiny = 1.8.2`?",
        "did you mean `zlib`?",
        "has that name; did you mean `tiny`?",
    ];
    let warnings: Vec<_> =
        transcript.lines().filter(|line| line.starts_with("! warning")).collect();
    assert!(
        warnings.len() == 3
            && warnings.iter().zip(endings).all(|(line, ending)| line.ends_with(ending)),
        "{transcript}"
    );
}
