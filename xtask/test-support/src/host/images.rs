//! The images that tests share, built once and signed with one key, and ways to take an image
//! apart.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use ampoule_admission::archive::{MEMBERS, unpack_unverified};
use ampoule_admission::initrd::Entry;
use ampoule_admission::sign::{SigningKey, tar};
use ampoule_admission::statement::{Predicate, Statement};
use ampoule_base::{Digest, random_bytes};

use super::{Host, Run, checkout, is_wasm, lasting_folder};

/// The password of every signing key that the tests make.
pub const PASSWORD: &str = "correct horse";

/// The folder that holds the shared images and the key that signed them.
pub struct Shared(pub PathBuf);

/// The shared images. The first test program of a run builds them, and the others find them. A run
/// inside the KVM test host is handed the images that the outer run built.
pub static SHARED: LazyLock<Shared> = LazyLock::new(|| {
    if let Some(folder) = std::env::var_os("AMPOULE_TEST_IMAGES") {
        return Shared(folder.into());
    }
    let shared = Shared(lasting_folder("images"));
    let _lock = lock("images");
    let marker = shared.0.join("run");
    if fs::read_to_string(&marker).is_ok_and(|run| run == this_run()) {
        return shared;
    }
    let _ = fs::remove_dir_all(&shared.0);
    let host = Host::new();
    host.xtask("keygen").arg(&shared.0).passes();
    let host_key = [&b"ampoule host key 1\n"[..], &random_bytes::<32>().unwrap()].concat();
    fs::write(shared.0.join("host.key"), host_key).unwrap();
    fs::set_permissions(shared.0.join("host.key"), PermissionsExt::from_mode(0o600)).unwrap();
    for recipe in ["jq".into(), checkout().join("xtask/tests/probe")] {
        host.xtask("build-image --out")
            .arg(&shared.0)
            .arg("--key")
            .arg(shared.key())
            .arg(recipe)
            .passes();
    }
    fs::write(marker, this_run()).unwrap();
    shared
});

/// Names the run by its parent process, which is `cargo test` or nextest, and by the
/// time at which that process started.
fn this_run() -> String {
    let parent = std::os::unix::process::parent_id();
    let status = fs::read_to_string(format!("/proc/{parent}/stat")).unwrap();
    let started = status.rsplit_once(')').unwrap().1.split_whitespace().nth(19).unwrap();
    format!("{parent} {started}")
}

/// Keeps other threads and other test programs out until the result is dropped.
fn lock(name: &str) -> fs::File {
    ampoule_base::files::lock_folder(&lasting_folder("locks").join(name)).unwrap()
}

impl Shared {
    /// Returns the folder of jq's image for the back end under test.
    pub fn jq(&self) -> PathBuf {
        self.0.join(if is_wasm() { "jq-wasm" } else { "jq" })
    }

    /// Returns the folder of the probe's image for the back end under test. The probe is a tool
    /// that reports on its sandbox, and misbehaves on request.
    pub fn probe(&self) -> PathBuf {
        self.0.join(if is_wasm() { "probe-wasm" } else { "probe" })
    }

    /// Returns the folder of the probe's image with a root disk and grants.
    pub fn probe_on_disk(&self) -> PathBuf {
        self.built("probe-on-disk", &checkout().join("xtask/tests/probe/on-disk.toml"), "")
    }

    /// Returns the folder of a stock tool's image.
    pub fn stock(&self, tool: &str) -> PathBuf {
        self.built(tool, tool.as_ref(), "")
    }

    /// Returns the folder of the arm64 image of `recipe`, whose tool is called `tool`.
    pub fn for_arm64(&self, tool: &str, recipe: &Path) -> PathBuf {
        self.built(&format!("{tool}.arm64"), recipe, "--platform linux/arm64")
    }

    /// Returns the folder of the image of `xtask/tests/mcp/server.py`, which is called `trial`. It
    /// expects a secret in `API_TOKEN`, and a folder at `/docs`.
    pub fn sealed_server(&self) -> PathBuf {
        self.sealed("sealed", "trial", "--secret API_TOKEN --folder /docs --env MODE=usual")
    }

    /// Returns the folder of another image of that server, which is stateful, prints a banner, and
    /// describes one tool differently.
    pub fn stateful_server(&self) -> PathBuf {
        self.sealed(
            "stateful",
            "trial",
            "--stateful --client-feature sampling -- --reworded --banner",
        )
    }

    /// Returns the folder of the image that `new-recipe NAME --mcp` makes with `flags`. Its recipe is
    /// beside it, in `mine/`. Unless the flags name a package, it is of the tests' own server.
    pub fn sealed(&self, label: &str, name: &str, flags: &str) -> PathBuf {
        self.probe_on_disk();
        let folder = self.0.join(label);
        let _lock = lock(label);
        if !folder.join(name).exists() {
            let host = Host::new();
            let _ = fs::remove_dir_all(&folder);
            let mut new_recipe = host.xtask(&format!("new-recipe {name} --mcp --out"));
            new_recipe.arg(folder.join("mine"));
            if !flags.contains("--pypi") && !flags.contains("--npm") {
                new_recipe
                    .args(["--debian", "nodejs", "--script"])
                    .arg(checkout().join("xtask/tests/mcp/server.py"));
            }
            new_recipe.args(flags.split_whitespace()).passes();
            host.xtask("build-image")
                .arg(folder.join("mine").join(name))
                .arg("--out")
                .arg(&folder)
                .arg("--key")
                .arg(self.key())
                .passes();
        }
        folder.join(name)
    }

    /// Returns the folder of an image, which is built when a test first wants it.
    fn built(&self, tool: &str, recipe: &Path, flags: &str) -> PathBuf {
        let folder = self.0.join(tool);
        // The KVM test host cannot write here, and finds its images built.
        let _lock = std::env::var_os("AMPOULE_TEST_IMAGES").is_none().then(|| lock(tool));
        if !folder.exists() {
            let host = Host::new();
            host.xtask(&format!("build-image {flags}"))
                .arg(recipe)
                .arg("--out")
                .arg(&self.0)
                .arg("--key")
                .arg(self.key())
                .passes();
        }
        folder
    }

    /// Returns the path of the private key that signed the shared images.
    pub fn key(&self) -> PathBuf {
        self.0.join("ampoule.key")
    }

    pub fn public_key(&self) -> PathBuf {
        self.0.join("ampoule.pub")
    }

    /// Signs `statement` with the shared key, and returns the bundle.
    pub fn sign(&self, statement: &Statement) -> Vec<u8> {
        static KEY: LazyLock<SigningKey> = LazyLock::new(|| {
            SigningKey::decrypt(&fs::read_to_string(SHARED.key()).unwrap(), PASSWORD.as_bytes())
                .unwrap()
        });
        KEY.sign(statement).unwrap()
    }
}

/// Returns the members of the image in `folder`, in the order of [`MEMBERS`]. A member that the
/// image lacks is empty.
pub fn members(folder: &Path) -> [Vec<u8>; 4] {
    let image = unpack_unverified(&fs::read(folder.join("image.tar.zst")).unwrap()).unwrap();
    let [kernel, config, initrd] = [image.kernel, image.kernel_config, Some(image.initrd)]
        .map(|member| member.map(|contents| contents.to_vec().unwrap()).unwrap_or_default());
    [image.manifest.to_json(), kernel, config, initrd]
}

/// Returns every entry of the image in `folder`, by its path.
pub fn entries_of(folder: &Path) -> BTreeMap<String, Entry> {
    let image = unpack_unverified(&fs::read(folder.join("image.tar.zst")).unwrap()).unwrap();
    let mut entries = BTreeMap::new();
    image.for_each_entry(|entry| entries.extend([(entry.path.clone(), entry)])).unwrap();
    entries
}

/// Returns the contents of the file at `path` in the root of the image in `folder`.
pub fn file_in(folder: &Path, path: &str) -> Vec<u8> {
    entries_of(folder).remove(path).unwrap().contents
}

/// Replaces the first `old` in `bytes` with `new`, and panics if there is none.
pub fn replace(bytes: &mut Vec<u8>, old: &str, new: &str) {
    let at = memchr::memmem::find(bytes, old.as_bytes()).unwrap_or_else(|| panic!("no {old}"));
    bytes.splice(at..at + old.len(), new.bytes());
}

impl Host {
    /// Changes one member of the image in `folder`, and leaves its bundles as they were.
    pub fn repack(&self, folder: &str, member: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut members = members(&self.path(folder));
        change(&mut members[MEMBERS.iter().position(|name| *name == member).unwrap()]);
        let members = MEMBERS.into_iter().zip(members.iter().map(Vec::as_slice));
        let archive = tar(members.filter(|(_, contents)| !contents.is_empty())).unwrap();
        self.write(&format!("{folder}/image.tar.zst"), zstd::encode_all(&archive[..], 1).unwrap());
    }

    /// Adds a file to the root of the image in `folder`, or replaces one.
    pub fn put_in_image(&self, folder: &str, path: &str, mode: u32, contents: &[u8]) {
        self.repack(folder, "initrd", |initrd| {
            let old = ampoule_admission::initrd::entries(initrd).unwrap();
            let kept = old
                .iter()
                .filter(|entry| entry.path != path)
                .map(|entry| (&*entry.path, entry.mode, &*entry.contents));
            let files =
                kept.chain([(path, 0o100_000 | mode, contents)]).map(|(path, mode, contents)| {
                    (
                        cpio::NewcBuilder::new(&path[1..]).mode(mode).nlink(1),
                        std::io::Cursor::new(contents),
                    )
                });
            *initrd = cpio::write_cpio(files, Vec::new()).unwrap();
        });
    }

    /// Signs provenance with the shared key for whatever image is in `folder`.
    pub fn vouch_for(&self, folder: &str) {
        let statement = Statement::about_image(
            self.measurement(folder),
            &Predicate::Provenance(Box::default()),
        );
        self.write(&format!("{folder}/vouched.sigstore.json"), SHARED.sign(&statement));
    }

    /// Returns a command that runs the image's program with the image's files, but on this kernel.
    /// The program sees `input/` as `/input`, and `outside/` as `/output`.
    pub fn outside_a_vm(&self, image: &Path, arguments: &[&str]) -> std::process::Command {
        let [manifest, ..] = members(image);
        for file in entries_of(image).values().filter(|entry| entry.kind().is_file()) {
            self.write(&format!("unpacked{}", file.path), &file.contents);
        }
        // `cp` makes the files that run, for the reason given in `extract`.
        self.command("cp", "-rT unpacked root").passes();
        self.command("chmod", "-R +x root").passes();
        self.command("mkdir", "-p input outside").passes();
        let mounts = "--bind root / --proc /proc --dev /dev --tmpfs /tmp --ro-bind input /input --bind outside /output";
        let mut bwrap = self.command("bwrap", &format!("--clearenv --chdir /input {mounts}"));
        let tool = ampoule_admission::Manifest::from_json(&manifest).unwrap().tool;
        bwrap.args(tool.environment.iter().flat_map(|(name, value)| ["--setenv", name, value]));
        bwrap.args(["--argv0", tool.name.as_str(), &tool.program]).args(arguments);
        bwrap
    }

    /// Copies a program out of an image, to run it outside a VM, and returns the copy's path.
    pub fn extract(&self, image: &Path, path: &str) -> PathBuf {
        let name = path.rsplit('/').next().unwrap();
        // `cp` makes the copy, since a file that this process wrote may be busy in a forked child.
        self.write("extracted", file_in(image, path));
        self.copy("extracted", &format!("bin/{name}"));
        fs::set_permissions(self.path("bin").join(name), PermissionsExt::from_mode(0o755)).unwrap();
        self.path("bin").join(name)
    }
}

/// Returns `length` bytes of every value, in which no page repeats.
pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(length + 4096);
    let page: Vec<u8> = (0..127u8).flat_map(|index| *Digest::of([index]).as_bytes()).collect();
    while bytes.len() < length {
        bytes.extend(Digest::of(bytes.len().to_le_bytes()).as_bytes());
        bytes.extend(&page);
    }
    bytes.truncate(length);
    bytes
}
