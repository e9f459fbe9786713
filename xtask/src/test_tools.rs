//! Other people's programs, which the tests and the benchmark hold Ampoule against.

use std::fs;
use std::path::{Path, PathBuf};

use ampoule_base::Digest;
use anyhow::Result;
use xshell::cmd;

use crate::cache::Cache;
use crate::checks::arm64;
use crate::pins::Fetcher;
use crate::process::shell_in;
use crate::steps::unpack::Packaging;
use crate::steps::{Runner, Step};
use crate::toolchain::Kit;

pub const SIGSTORE_MOCK: &str = "xtask/tests/sigstore-mock";

/// The programs and packages that `test-tools.lock` pins, unpacked.
pub struct Pinned {
    pub programs: PathBuf,
    /// The folder that holds Debian's own kernel, busybox and etcd.
    pub debian: PathBuf,
}

impl Pinned {
    pub fn install(root: &Path, cache: &Cache) -> Result<Self> {
        let lock = Kit::TestTools.load(root)?.lock;
        let unpack = |name, packaging, pins| {
            Runner::new(cache).output_of(&Step::unpack(name, packaging, pins))
        };
        Ok(Self {
            programs: unpack("test-tools", Packaging::Conda, &lock.conda)?.join("bin"),
            debian: unpack("kvm-host", Packaging::Debian, &lock.debian)?,
        })
    }
}

/// All that the linters and the tests need beyond the host's own packages.
pub struct Tools {
    pub pinned: Pinned,
    /// The sources that `test-tools.lock` pins, each under its name there.
    sources: PathBuf,
    pub node: PathBuf,
    pub python: PathBuf,
}

impl Tools {
    pub fn install(root: &Path, cache: &Cache) -> Result<Self> {
        let mock = root.join(SIGSTORE_MOCK);
        let node = cache.entry(
            "test-node",
            Digest::of(fs::read(mock.join("package-lock.json"))?),
            |out| {
                for name in ["package.json", "package-lock.json"] {
                    fs::copy(mock.join(name), out.join(name))?;
                }
                let shell = shell_in(out)?;
                Ok(cmd!(shell, "npm ci --ignore-scripts --no-audit --no-fund").run()?)
            },
        )?;

        let shell = shell_in(root)?;
        let requirements = root.join("xtask/tests/requirements.txt");
        let interpreter = cmd!(shell, "python3 --version").read()?;
        let python = cache.entry(
            "test-python",
            Digest::of(interpreter + &fs::read_to_string(&requirements)?),
            |out| {
                let pip = cmd!(shell, "python3 -m pip install --quiet --only-binary=:all:");
                Ok(pip.arg("--target").arg(out).arg("--requirement").arg(&requirements).run()?)
            },
        )?;
        Ok(Self {
            pinned: Pinned::install(root, cache)?,
            sources: sources(root, cache)?,
            node,
            python,
        })
    }

    pub fn variables(&self) -> [(&str, &Path); 5] {
        [
            ("AMPOULE_TEST_PROGRAMS", &self.pinned.programs),
            ("AMPOULE_TEST_KVM_HOST", &self.pinned.debian),
            ("AMPOULE_TEST_SOURCES", &self.sources),
            ("AMPOULE_TEST_NODE", &self.node),
            ("AMPOULE_TEST_PYTHON", &self.python),
        ]
    }
}

fn sources(root: &Path, cache: &Cache) -> Result<PathBuf> {
    let lock = Kit::TestTools.load(root)?.lock;
    cache.entry("test-sources", Digest::of(lock.to_text()?), |out| {
        for pin in &lock.source {
            fs::copy(Fetcher(cache).fetch_one(pin)?, out.join(&pin.name))?;
        }
        Ok(())
    })
}

/// Installs what the tests need for the emulated arm64 host, and returns the variables that name it.
pub fn for_arm64_host(root: &Path, cache: &Cache) -> Result<[(&'static str, PathBuf); 2]> {
    let packages = Kit::Arm64TestHost.load(root)?.lock.debian;
    let unpack = Step::unpack("test-host.arm64", Packaging::Prebuilt, &packages);
    Ok([
        ("AMPOULE_TEST_ARM64_ROOT", Runner::new(cache).output_of(&unpack)?),
        ("AMPOULE_TEST_ARM64_CARGO", arm64::cargo_settings(root, cache)?),
    ])
}
