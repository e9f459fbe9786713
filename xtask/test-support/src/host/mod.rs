//! A host of its own for each test, and the images that all tests share.

mod archive;
mod egress;
mod feeds;
mod images;
mod process;
mod recipes;
mod releases;
mod servers;
mod small_disk;
mod tar_files;
mod vmm;
mod web;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ampoule_admission::statement::{Kind, Statement};
use ampoule_base::Digest;
use tempfile::TempDir;

pub use self::archive::*;
pub use self::egress::*;
pub use self::feeds::*;
pub use self::images::*;
pub use self::process::*;
pub use self::recipes::*;
pub use self::releases::*;
pub use self::servers::*;
pub use self::small_disk::*;
pub use self::tar_files::*;
pub use self::vmm::*;
pub use self::web::*;

/// Returns the root of the repository.
pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// Returns Cargo's folder for the profile that this test was built in, such as `target/debug`.
fn profile_folder() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().into()
}

/// Returns the path of a folder that outlasts one test, beside Cargo's own output.
pub fn lasting_folder(name: &str) -> PathBuf {
    profile_folder().with_file_name("tmp").join(name)
}

/// Returns the path of a program of any package. Cargo builds it only if the test run selects that
/// package.
pub fn workspace_program(name: &str) -> PathBuf {
    let path = profile_folder().join(name);
    assert!(path.exists(), "{name} is not built: run this test through `cargo xtask test`");
    path
}

/// Returns the path of `ampoule-build`, the program behind `cargo xtask`.
pub fn builder() -> PathBuf {
    workspace_program("ampoule-build")
}

/// Returns the path of the `ampoule` program.
pub fn runtime() -> PathBuf {
    workspace_program("ampoule")
}

/// Returns the path in the environment `variable`, where `cargo xtask test` installed something.
pub fn installed(variable: &str) -> PathBuf {
    std::env::var_os(variable)
        .unwrap_or_else(|| panic!("run this through `cargo xtask test`"))
        .into()
}

/// A temporary working directory, with an `AMPOULE_HOME` in `home/`. Its methods take paths
/// relative to that directory.
pub struct Host(TempDir);

impl Host {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// Returns a host that trusts the key that signed the shared images. All such hosts share their
    /// snapshots.
    pub fn trusting() -> Self {
        let host = Self::new();
        host.ampoule("trust add --name release").arg(SHARED.public_key()).passes();
        host.copy(SHARED.0.join("host.key"), "home/host.key");
        host
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Replaces every `old` in the file `name` with `new`, and panics if there is none.
    pub fn edit(&self, name: &str, old: &str, new: &str) {
        assert!(self.read(name).contains(old), "{name} has no {old}");
        self.write(name, self.read(name).replace(old, new));
    }

    pub fn add_to_policy(&self, text: &str) {
        self.write("home/policy.toml", self.read("home/policy.toml") + "\n" + text + "\n");
    }

    pub fn copy(&self, from: impl AsRef<Path>, to: &str) {
        fs::create_dir_all(self.path(to).parent().unwrap()).unwrap();
        self.command("cp", "-r").arg(from.as_ref()).arg(to).passes();
    }

    /// Returns the sorted names of the entries of `folder`.
    pub fn names_in(&self, folder: &str) -> Vec<String> {
        let entries = self.path(folder).read_dir().unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Returns the path of the first file in `folder` whose name starts with `kind`.
    pub fn bundle(&self, folder: &str, kind: Kind) -> String {
        let name =
            self.names_in(folder).into_iter().find(|name| name.starts_with(&kind.to_string()));
        format!("{folder}/{}", name.unwrap())
    }

    /// Returns the statement in [`Self::bundle`], without verifying it.
    pub fn statement(&self, folder: &str, kind: Kind) -> Statement {
        let bundle = ampoule_admission::bundle::Bundle::parse(
            self.read(&self.bundle(folder, kind)).as_bytes(),
        );
        bundle.unwrap().unverified_statement().unwrap()
    }

    /// Returns the digest of the image in `folder`.
    pub fn measurement(&self, folder: &str) -> Digest {
        Digest::of(fs::read(self.path(folder).join("image.tar.zst")).unwrap())
    }

    /// Returns a command that runs `program` on this host. `words` are split at spaces; add an
    /// argument that holds one with `arg`.
    pub fn command(&self, program: impl AsRef<Path>, words: &str) -> Command {
        let mut command = Command::new(program.as_ref());
        command.args(words.split_whitespace()).current_dir(self.0.path());
        command.env("AMPOULE_HOME", self.path("home")).env("DOCKER_CONFIG", self.path("docker"));
        command.env("COSIGN_PASSWORD", PASSWORD).env_remove("RUST_BACKTRACE");
        command
    }

    pub fn ampoule(&self, words: &str) -> Command {
        self.command(runtime(), words)
    }

    pub fn xtask(&self, words: &str) -> Command {
        self.command(builder(), words)
    }

    /// Returns a command that runs one of the programs in `test-tools.toml`.
    pub fn tool(&self, name: &str, words: &str) -> Command {
        let mut command = self.command(installed("AMPOULE_TEST_PROGRAMS").join(name), words);
        command.env("HOME", self.0.path()).env("SYFT_CHECK_FOR_APP_UPDATE", "false");
        command
    }

    /// Returns a command that runs Python with the packages of `requirements.txt`.
    pub fn python(&self, words: &str) -> Command {
        let mut python = self.command("python3", words);
        python.env("PYTHONPATH", installed("AMPOULE_TEST_PYTHON"));
        python
    }

    /// Returns an `ampoule run` command for the back end that [`backend_flags`] selects.
    pub fn run(&self, image: impl AsRef<Path>, options: &str, arguments: &[&str]) -> Command {
        let mut command = self.ampoule(&format!("run {} {options}", backend_flags()));
        command.arg(image.as_ref()).arg("--").args(arguments);
        command
    }

    /// Makes the call with `--report`, and returns the report.
    pub fn report_of(&self, mut call: impl FnMut(&str) -> Command) -> serde_json::Value {
        call("--report report.json").ran();
        serde_json::from_str(&self.read("report.json")).unwrap()
    }

    /// Returns a command that runs the probe's image, with `words` as the probe's arguments.
    pub fn probe(&self, options: &str, words: &str) -> Command {
        self.run(SHARED.probe(), options, &words.split_whitespace().collect::<Vec<_>>())
    }
}

/// Returns whether the back end under test is gVisor. docs/isolation.md says where that differs
/// from a VM.
pub fn is_gvisor() -> bool {
    backend_flags().contains("gvisor")
}

/// Returns whether the back end under test is WebAssembly.
pub fn is_wasm() -> bool {
    backend_flags().contains("wasm")
}

/// Returns the most memory that the runtime's process may use. Under WebAssembly, the probe and its
/// code are in that process too.
pub fn memory_budget_kib() -> u64 {
    (if is_wasm() { 48 + 96 } else { 48 }) << 10
}

/// Returns the flags that select the back end under test: `AMPOULE_TEST_BACKEND`, or else those for
/// emulated QEMU.
pub fn backend_flags() -> String {
    std::env::var("AMPOULE_TEST_BACKEND").unwrap_or("--backend qemu --accel tcg".into())
}
