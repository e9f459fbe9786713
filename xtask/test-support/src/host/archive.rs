//! A signed Debian archive on loopback, with a conda channel and a crate index beside it. It starts
//! with exactly what the toolchain pins, so no test depends on what the real ones hold today.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use ampoule_base::Digest;
use serde_json::{Value, json};

use super::tar_files::{Member, tar_of};
use super::{Host, Run, checkout, respond, serve};

const SUITES: [&str; 5] = ["bookworm", "bookworm-security", "trixie", "trixie-security", "sid"];
const SOURCES: &str = "main/source/Sources";
const PACKAGES: &str = "main/binary-amd64/Packages";
const SIGNATURE: &str = " -- Test <test@example.org>  Thu, 01 Jan 2026 00:00:00 +0000";

/// A signed Debian archive, a conda channel and a crate index, served on loopback.
pub struct LocalArchive {
    address: String,
    /// Each file's contents, by the path at which it is served.
    files: Arc<Mutex<BTreeMap<String, Vec<u8>>>>,
    /// The folder that holds the archive's key, and the settings that lead to the archive.
    settings_host: Host,
}

pub fn read_toml(path: impl AsRef<Path>) -> toml::Table {
    std::fs::read_to_string(path).unwrap().parse().unwrap()
}

/// Returns a `.debian.tar` with a changelog of `entries`, and with `patches` as its series. Each
/// entry is a version and its change, newest first.
pub fn debian_tarball(
    package: &str,
    entries: &[(&str, &str)],
    patches: &[(&str, &str)],
) -> Vec<u8> {
    let entry = |(version, change): &(&str, &str)| {
        format!("{package} ({version}) unstable; urgency=low\n\n  * {change}\n\n{SIGNATURE}\n\n")
    };
    let changelog: String = entries.iter().map(entry).collect();
    let series: String = patches.iter().map(|(name, _)| format!("# A comment\n{name}\n")).collect();
    let mut files = vec![
        ("debian/changelog".to_owned(), &*changelog),
        ("debian/patches/series".into(), &series),
    ];
    files.extend(patches.iter().map(|(name, text)| (format!("debian/patches/{name}"), *text)));
    ampoule_admission::sign::tar(files.iter().map(|(name, text)| (&**name, text.as_bytes())))
        .unwrap()
}

/// Returns a `.deb` that holds `files`, which are named from the root without a slash.
pub fn binary_package(name: &str, version: &str, files: &[(&str, &[u8])]) -> Vec<u8> {
    package_with_script(name, version, "", files, "")
}

/// Returns such a `.deb` with an install script. A file that starts with `#!` is executable.
pub fn package_with_script(
    name: &str,
    version: &str,
    more_fields: &str,
    files: &[(&str, &[u8])],
    script: &str,
) -> Vec<u8> {
    let control = format!("Package: {name}\nVersion: {version}\n{more_fields}");
    let tar = |files: &[(&str, &[u8])]| {
        let mode = |contents: &[u8]| if contents.starts_with(b"#!") { 0o755 } else { 0o644 };
        tar_of(files.iter().map(|(path, contents)| (*path, Member::File(mode(contents), contents))))
    };
    let mut package = ar::Builder::new(Vec::new());
    let description = [("control", control.as_bytes()), ("postinst", script.as_bytes())];
    for (member, contents) in [("control.tar", tar(&description)), ("data.tar", tar(files))] {
        package
            .append(&ar::Header::new(member.into(), contents.len() as u64), &contents[..])
            .unwrap();
    }
    package.into_inner().unwrap()
}

impl LocalArchive {
    pub fn new() -> Self {
        let files = Arc::<Mutex<BTreeMap<String, Vec<u8>>>>::default();
        let served = files.clone();
        let address = serve(move |head, stream| {
            let path =
                percent_encoding::percent_decode_str(head.split(' ').nth(1).unwrap_or_default());
            match served.lock().unwrap().get(&*path.decode_utf8_lossy()) {
                Some(contents) => respond(stream, "200 OK", contents),
                None => respond(stream, "404 Not Found", b""),
            }
        });
        let archive = Self { address, files, settings_host: Host::new() };
        archive.write_settings();
        archive.copy_toolchain();
        SUITES.iter().for_each(|suite| archive.sign(suite, ""));
        archive
    }

    /// Returns a `cargo xtask` command that asks this archive in place of every real one.
    pub fn xtask(&self, host: &Host, words: &str) -> Command {
        let mut command = host.xtask(words);
        self.redirect(&mut command);
        command
    }

    /// Sets the variables that make `command` ask this archive in place of every real one.
    pub fn redirect(&self, command: &mut Command) {
        command.env("AMPOULE_DEBIAN_MIRROR", format!("http://{}/debian", self.address));
        command.env(
            "AMPOULE_DEBIAN_SECURITY_MIRROR",
            format!("http://{}/debian-security", self.address),
        );
        command.env("AMPOULE_DEBIAN_SNAPSHOT", format!("http://{}/archive/debian", self.address));
        command.env("AMPOULE_CONDA_MIRROR", format!("http://{}/conda", self.address));
        command.env("AMPOULE_DEBIAN_KEYRING", self.settings_host.path("keyring.gpg"));
        command
            .env("APT_CONFIG", self.settings_host.path("apt.conf"))
            .env("CARGO_HOME", self.settings_host.path("cargo"));
    }

    /// Publishes a source package. `files` are named by what follows `NAME_` in their file names.
    pub fn upload_source(&self, suite: &str, name: &str, version: &str, files: &[(&str, &[u8])]) {
        let folder = pool_folder(suite, name);
        let mut listed = Vec::new();
        for (ending, contents) in files {
            let file = format!("{name}_{ending}");
            self.put(&format!("{}/{folder}/{file}", root_of(suite)), *contents);
            listed.push((file, Digest::of(contents).hex()));
        }
        self.list_source(suite, (name, version), &[format!("lib{name}9")], &folder, &listed);
        self.sign(suite, "");
    }

    /// Publishes a binary package whose source has the same name, with `more` fields.
    pub fn upload_binary(
        &self,
        suite: &str,
        name: &str,
        version: &str,
        more: &str,
        package: &[u8],
    ) {
        let path = format!("{}/{name}_{version}_amd64.deb", pool_folder(suite, name));
        self.put(&format!("{}/{path}", root_of(suite)), package);
        self.list_binary(suite, name, version, more, &path, &Digest::of(package).hex());
        self.sign(suite, "");
    }

    /// Makes `version` a crate's only release.
    pub fn upload_crate(&self, name: &str, version: &str) {
        let entry = json!({ "name": name, "vers": version, "deps": [], "features": {}, "cksum": Digest::of("").hex() });
        self.put(&format!("/crates/{}/{}/{name}", &name[..2], &name[2..4]), entry.to_string());
    }

    /// Stops serving every file whose path holds `text`.
    pub fn drop_files(&self, text: &str) {
        self.files.lock().unwrap().retain(|path, _| !path.contains(text));
    }

    /// Serves `contents` at `path`.
    pub fn put(&self, path: &str, contents: impl Into<Vec<u8>>) {
        self.files.lock().unwrap().insert(path.into(), contents.into());
    }

    /// Adds a line to the apt settings that redirected commands use.
    pub fn configure_apt(&self, line: &str) {
        self.settings_host.write("apt.conf", self.settings_host.read("apt.conf") + line);
    }

    /// Signs the suite's indexes, with `more` fields in the release file.
    pub fn sign(&self, suite: &str, more: &str) {
        let mut release = format!(
            "Codename: {suite}\nDate: Thu, 01 Jan 2026 00:00:00 UTC\n{more}Architectures: amd64\nComponents: main\nSHA256:\n"
        );
        for index in [SOURCES, PACKAGES] {
            let contents = self.append(suite, index, "");
            release += &format!(" {} {} {index}\n", Digest::of(&contents).hex(), contents.len());
        }
        let signed = self
            .settings_host
            .command("sqop", "inline-sign --as clearsigned key")
            .with_stdin(release.as_bytes());
        self.put(
            &format!("{}/dists/{suite}/InRelease", root_of(suite)),
            signed.ended(0, "").stdout,
        );
    }

    /// Adds `record` to one of the suite's indexes, and returns the whole index.
    fn append(&self, suite: &str, index: &str, record: &str) -> Vec<u8> {
        let mut files = self.files.lock().unwrap();
        let contents =
            files.entry(format!("{}/dists/{suite}/{index}", root_of(suite))).or_default();
        contents.extend(record.as_bytes());
        contents.clone()
    }

    fn list_source(
        &self,
        suite: &str,
        (name, version): (&str, &str),
        binaries: &[String],
        folder: &str,
        files: &[(String, String)],
    ) {
        let files: String =
            files.iter().map(|(file, digest)| format!(" {digest} 1 {file}\n")).collect();
        let binaries: String =
            binaries.iter().map(|name| format!(" {name} deb libs optional arch=any\n")).collect();
        let record = format!(
            "Package: {name}\nBinary: {name}\nVersion: {version}\nFormat: 3.0 (quilt)\nDirectory: {folder}\n\
             Package-List:\n{binaries}Checksums-Sha256:\n{files}\n"
        );
        self.append(suite, SOURCES, &record);
    }

    fn list_binary(
        &self,
        suite: &str,
        name: &str,
        version: &str,
        more: &str,
        path: &str,
        digest: &str,
    ) {
        let record = format!(
            "Package: {name}\nVersion: {version}\nArchitecture: amd64\n{more}Filename: {path}\nSize: 1\nSHA256: {digest}\n\n"
        );
        self.append(suite, PACKAGES, &record);
    }

    fn write_settings(&self) {
        let sqop = |words, input: &[u8]| {
            self.settings_host.command("sqop", words).with_stdin(input).ended(0, "").stdout
        };
        let key = sqop("generate-key archive@example.org", b"");
        self.settings_host.write("keyring.gpg", sqop("extract-cert --no-armor", &key));
        self.settings_host.write("key", key);
        // The real host's settings may name a proxy, or accept an expired index.
        self.settings_host.write("apt.conf", "Dir::Etc \"/nonexistent\";\n");
        let registry = format!("sparse+http://{}/crates/", self.address);
        self.settings_host.write(
            "cargo/config.toml",
            format!(
                "source.crates-io.replace-with = 'local'\nsource.local.registry = '{registry}'"
            ),
        );
        self.put(
            "/crates/config.json",
            json!({ "dl": format!("http://{}/crates", self.address) }).to_string(),
        );
    }

    /// Lists the toolchain's pins, and does not serve them: a build has put them in the cache.
    fn copy_toolchain(&self) {
        let mut conda = serde_json::Map::new();
        let mut seen = Vec::new();
        for toolchain in ["toolchain", "wasi-toolchain", "arm64-toolchain"] {
            let lock = json!(read_toml(checkout().join(format!("xtask/{toolchain}.lock"))));
            let pins = |array: &str| lock[array].as_array().cloned().unwrap_or_default();
            let field = |pin: &Value, name: &str| pin[name].as_str().unwrap().to_owned();
            let digest = |pin: &Value| field(pin, "digest").replace("sha256:", "");
            let path = |pin: &Value| {
                pin["locations"][0].as_str().unwrap().split_once(':').unwrap().1.to_owned()
            };

            for package in pins("source-package").iter().filter(|package| !seen.contains(*package))
            {
                let files = package["file"].as_array().unwrap();
                let folder = path(&files[0]).rsplit_once('/').unwrap().0.to_owned();
                let files: Vec<_> =
                    files.iter().map(|file| (field(file, "name"), digest(file))).collect();
                let binaries: Vec<String> =
                    serde_json::from_value(package["binaries"].clone()).unwrap();
                self.list_source(
                    "trixie",
                    (&field(package, "package"), &field(package, "version")),
                    &binaries,
                    &folder,
                    &files,
                );
            }
            seen.extend(pins("source-package"));
            // The first package that the toolchain asks for brings in all the others.
            let first = lock["debian-request"].as_str().unwrap().split(' ').nth(1).unwrap();
            let all: Vec<_> = pins("debian").iter().map(|pin| field(pin, "name")).collect();
            for pin in pins("debian") {
                let name = field(&pin, "name");
                let depends = if name == first {
                    format!("Depends: {}\n", all.join(", "))
                } else {
                    String::new()
                };
                self.list_binary(
                    "bookworm",
                    &name,
                    &field(&pin, "version"),
                    &depends,
                    &path(&pin),
                    &digest(&pin),
                );
            }
            for pin in pins("conda") {
                conda.insert(
                    path(&pin),
                    json!({ "name": pin["name"], "version": pin["version"], "build_number": 0 }),
                );
            }
        }
        let index =
            zstd::encode_all(json!({ "packages.conda": conda }).to_string().as_bytes(), 1).unwrap();
        for platform in ["linux-64", "noarch"] {
            self.put(&format!("/conda/{platform}/repodata.json.zst"), &*index);
        }
        for (name, version) in
            read_toml(checkout().join("xtask/toolchain.toml"))["crates"].as_table().unwrap()
        {
            self.upload_crate(name, version.as_str().unwrap());
        }
    }
}

fn root_of(suite: &str) -> &'static str {
    if suite.ends_with("-security") { "/debian-security" } else { "/debian" }
}

fn pool_folder(suite: &str, name: &str) -> String {
    let pool = if suite.ends_with("-security") { "pool/updates" } else { "pool" };
    format!("{pool}/main/{}/{name}", &name[..1])
}
