//! Resolves Python requirements with uv, and downloads their wheels. No package's code is run.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use ampoule_base::text::{excerpt, printable, printable_path};
use ampoule_base::{Architecture, Digest, Size, files};
use ampoule_engine::find_on_path;
use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use regex::Regex;
use reqwest::Url;
use serde::Deserialize;
use xshell::cmd;

use super::python_indexes::{Indexes, without_credentials};
use crate::cache::{Cache, Scratch};
use crate::pins::{Fetcher, Location, Lock, Pin, python_name};
use crate::printer::Task;
use crate::process::shell_in;
use crate::recipe::Build;
use crate::recipe::packages::{PackageRequest, PythonRequirement};

const MAX_PROJECT_FILE: Size = Size::mib(16);
/// The newest glibc for which uv has a platform's name.
const NEWEST_MANYLINUX: u32 = 40;

static HASH: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"sha256\W{1,8}[0-9a-f]{64}").expect("it is valid"));

/// The only Python that uv is given. It answers uv's question about itself and runs nothing else, so
/// no option in a project's files can make uv build a package or start another interpreter.
const INTERPRETER: &str = r#"#!/bin/sh
[ "$1 $2 $3" = "-I -B -c" ] || { echo "Ampoule runs no package's code" >&2; exit 1; }
cd / && exec python3 -I -B -c 'import sys; sys.executable = sys._base_executable = sys.argv[1]; exec(sys.argv[2])' "$0" "$4"
"#;

/// uv, set up to choose wheels for the Python and the glibc that a lock pins.
pub struct Pypi<'a> {
    cache: &'a Cache,
    uv: PathBuf,
    scratch: Scratch,
    /// The folder whose settings apply: the project's, or else the recipe's, or else none.
    folder: PathBuf,
    project_file: Option<PathBuf>,
    python: String,
    platform: String,
    indexes: Indexes,
}

/// A lock in the format of PEP 751.
#[derive(Deserialize)]
struct PyLock {
    #[serde(default)]
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: Option<String>,
    marker: Option<String>,
    #[serde(default)]
    wheels: Vec<Wheel>,
}

#[derive(Deserialize)]
struct Wheel {
    url: Option<String>,
    path: Option<PathBuf>,
    #[serde(default)]
    hashes: BTreeMap<String, String>,
}

/// Returns the version of Debian's Python in `lock`, such as `3.13`.
pub fn python_version(lock: &Lock) -> Option<&str> {
    lock.debian.iter().find_map(|pin| {
        pin.name
            .strip_prefix("python")?
            .strip_suffix("-minimal")
            .filter(|version| version.contains('.'))
    })
}

impl<'a> Pypi<'a> {
    /// Sets uv up with the host's settings, and with those of any recipe and its project.
    pub fn new(
        cache: &'a Cache,
        checkout: &Path,
        build: Option<&Build>,
        lock: &Lock,
        architecture: Architecture,
    ) -> Result<Self> {
        let python = python_version(lock)
            .context("`pypi` needs \"python3\" among the packages of `debian`")?;
        let glibc = lock.debian.iter().find(|pin| pin.name == "libc6");
        let glibc = glibc.and_then(|pin| pin.version.split(['.', '-']).nth(1)?.parse::<u32>().ok());
        let glibc = glibc.context("the lock pins no libc6")?.min(NEWEST_MANYLINUX);
        let project_file =
            build.and_then(|build| Some(build.folder.join(build.pypi.as_ref()?.file.as_ref()?)));
        let folder = project_file.as_deref().and_then(|file| file.parent()?.canonicalize().ok());
        let folder = folder.or(build.map(|build| build.folder.clone())).unwrap_or("/".into());
        let requirements =
            project_file.as_deref().and_then(|file| files::read_text(file, MAX_PROJECT_FILE).ok());
        find_on_path("python3")
            .context("uv needs some Python on this host; run `sudo apt-get install python3`")?;
        let scratch = cache.scratch()?;
        let interpreter = scratch.path.join("python3");
        fs::write(&interpreter, INTERPRETER)?;
        fs::set_permissions(interpreter, PermissionsExt::from_mode(0o755))?;
        Ok(Self {
            cache,
            uv: super::PackageTool::new(checkout, "uv", &["zstd"])?.install(cache)?,
            scratch,
            indexes: Indexes::find(&folder, &requirements.unwrap_or_default()),
            folder,
            project_file,
            python: python.into(),
            platform: format!("{}-manylinux_2_{glibc}", architecture.name()),
        })
    }

    /// Pins a wheel for each package that `request` needs. One in `preferred` stays if it still fits.
    pub fn resolve(
        &self,
        request: &PackageRequest<PythonRequirement>,
        preferred: &[Pin],
    ) -> Result<Vec<Pin>> {
        let mut task = Task::start("Resolving", "Python packages");
        let mut sources = vec![self.write("wanted.in", request.packages.iter())?];
        let mut project_text = String::new();
        if let Some(file) = &self.project_file {
            project_text = files::read_text(file, MAX_PROJECT_FILE)?;
            sources.push(self.as_requirements(file, &project_text)?);
        }
        // uv prefers the versions that its output file has already.
        let resolved = self.write("resolved.txt", preferred.iter().map(exact))?;
        let text = self
            .compile(&sources, &["--no-annotate", "--output-file", &resolved.to_string_lossy()])?;
        let lines = text.lines().filter(|line| !line.trim().is_empty()).map(|line| {
            let is_from_an_index = PythonRequirement::try_from(line.to_owned()).is_ok();
            ensure!(is_from_an_index, "`{}` is not from a package index, so it cannot be pinned; publish its wheel to one", excerpt(without_credentials(line)));
            Ok(line)
        });

        let mut pins = Vec::new();
        // The same sources are given again, since they say which index each package is from.
        let exact_versions = self.write("exact.in", lines.collect::<Result<Vec<_>>>()?.iter())?;
        let has_hashes = HASH.is_match(&project_text) && !self.project_has_ending("py");
        for package in
            self.locate_in(&sources, &["--constraints", &exact_versions.to_string_lossy()])?
        {
            let wheel = package.wheels.iter().max_by_key(|wheel| preference(&wheel.file_name()));
            let (wheel, version) = wheel
                .zip(package.version)
                .with_context(|| format!("{} has no wheel", excerpt(&package.name)))?;
            let name = python_name(&package.name);
            let digest = self.download(wheel, &name, &mut task)?;
            ensure!(
                !has_hashes
                    || project_text.contains(&digest.hex())
                    || request.packages.iter().any(|own| python_name(&own.name) == name),
                "the project's file has hashes, and none is that of {}; the index may have changed it",
                excerpt(wheel.file_name())
            );
            pins.push(Pin {
                name,
                version,
                digest,
                locations: vec![Location::Wheel(wheel.file_name())],
            });
        }
        task.finish("Resolved");
        Ok(pins)
    }

    /// Brings each of `pins` into the cache, from whichever index this host has.
    pub fn fetch(&self, pins: &[&Pin]) -> Result<()> {
        let mut task = Task::start("Fetching", "Python packages");
        let packages = self.locate(pins.iter().copied().map(exact).collect())?;
        for pin in pins {
            let mut wheels = packages.iter().flat_map(|package| &package.wheels);
            let wheel =
                wheels.find(|wheel| pin.locations.contains(&Location::Wheel(wheel.file_name())));
            let wheel = wheel.with_context(|| {
                format!("the index no longer has the pinned wheel of {}", exact(pin))
            })?;
            let digest = self.download(wheel, &pin.name, &mut task)?;
            Fetcher::require_pinned(pin, "the Python package index", digest)?;
        }
        Ok(())
    }

    /// Returns the newest version of each package that has a wheel for the guest.
    pub fn newest_versions<'n>(
        &self,
        names: impl Iterator<Item = &'n str>,
    ) -> Result<BTreeMap<String, String>> {
        let packages = self.locate(names.collect())?.into_iter();
        Ok(packages
            .filter_map(|package| Some((python_name(&package.name), package.version?)))
            .collect())
    }

    /// Asks for the wheels of `requirements`, without their dependencies.
    fn locate(&self, requirements: Vec<impl ToString>) -> Result<Vec<Package>> {
        let options = self
            .project_file
            .iter()
            .filter(|_| self.project_has_ending("txt") || self.project_has_ending("in"))
            .flat_map(|file| files::read_text(file, MAX_PROJECT_FILE))
            .collect::<String>();
        let is_index = |line: &&str| {
            ["-i", "--index-url", "--extra-index-url", "-f", "--find-links"]
                .iter()
                .any(|option| line.trim_start().starts_with(option))
        };
        let lines = options
            .lines()
            .filter(is_index)
            .map(String::from)
            .chain(requirements.iter().map(ToString::to_string));
        self.locate_in(&[self.write("exact.in", lines)?], &["--no-deps"])
    }

    fn project_has_ending(&self, ending: &str) -> bool {
        self.project_file.as_ref().is_some_and(|file| file.extension() == Some(ending.as_ref()))
    }

    fn locate_in(&self, sources: &[PathBuf], options: &[&str]) -> Result<Vec<Package>> {
        let lock = self.compile(sources, &[options, &["--format=pylock.toml"]].concat())?;
        Ok(toml::from_str::<PyLock>(&lock)
            .context("uv printed a lock that cannot be read")?
            .packages)
    }

    /// Returns a file that `uv pip compile` takes in place of the project's `file`.
    fn as_requirements(&self, file: &Path, text: &str) -> Result<PathBuf> {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        if name == "uv.lock" {
            let options = ["--frozen", "--no-default-groups", "--no-emit-workspace", "--no-hashes"];
            return self.write("project.in", self.run(&["export"], &options)?.lines());
        }
        if name.starts_with("pylock.") {
            let lock: PyLock = toml::from_str(text)
                .with_context(|| format!("cannot read {}", printable_path(file)))?;
            let line = |Package { name, version, marker, .. }: Package| {
                format!(
                    "{name}=={}{}",
                    version.unwrap_or_default(),
                    marker.map_or(String::new(), |marker| format!("; {marker}"))
                )
            };
            return self.write("project.in", lock.packages.into_iter().map(line));
        }
        if ["poetry.lock", "pdm.lock", "Pipfile", "Pipfile.lock", "setup.py", "setup.cfg"]
            .contains(&&*name)
        {
            bail!(
                "uv cannot read {name}; export it as a requirements.txt or a pylock.toml, and name that"
            );
        }
        Ok(file.into())
    }

    fn compile(&self, sources: &[PathBuf], options: &[&str]) -> Result<String> {
        let target = ["--python-version", &self.python, "--python-platform", &self.platform];
        let sources: Vec<_> = sources.iter().map(|path| path.to_string_lossy()).collect();
        let sources: Vec<_> = sources.iter().map(|path| &**path).collect();
        self.run(
            &["pip", "compile"],
            &[&["--no-header", "--only-binary=:all:"], &target[..], options, &["--"], &sources]
                .concat(),
        )
    }

    fn run(&self, command: &[&str], arguments: &[&str]) -> Result<String> {
        let shell = shell_in(&self.folder)?;
        let uv = &self.uv;
        let [cache, interpreter] = ["cache", "python3"].map(|name| self.scratch.path.join(name));
        let output = cmd!(shell, "{uv} --color=never --system-certs --no-python-downloads --cache-dir {cache} {command...} --python {interpreter} {arguments...}")
            .envs(&self.indexes.variables_for_uv)
            .ignore_status()
            .output()?;
        if output.status.success() {
            return Ok(String::from_utf8(output.stdout)?);
        }
        let messages = without_credentials(&String::from_utf8_lossy(&output.stderr));
        let hint = if messages.contains("matching platform tag") {
            "\n  hint: that package has no wheel for this platform; choose a version or a package that has one"
        } else if messages.contains("no usable wheels") || messages.contains("has no wheels") {
            "\n  hint: that package needs compiling, and a build runs no package's code; choose a version or a \
             package with a binary wheel, take Debian's python3-… package, or publish its wheel to your own index"
        } else if messages.contains("runs no package's code") {
            "\n  hint: every requirement must be a wheel from an index; remove `-e`, `--no-binary` and paths, and give \
             your own code with `--script` or `files`"
        } else if self.folder == Path::new("/") {
            "\n  hint: a build uses only this host's own settings; if the project has an index of its own, set UV_INDEX"
        } else {
            ""
        };
        // Which Python the host has does not matter, since nothing is built.
        let lines = messages
            .lines()
            .filter(|line| !line.is_empty() && !line.contains("to build dependencies instead"));
        let lines: String = lines.map(|line| format!("\n  | {}", printable(line))).collect();
        bail!("uv cannot resolve the Python packages{lines}{hint}")
    }

    /// Stores a wheel in the cache, and returns its digest.
    fn download(&self, wheel: &Wheel, label: &str, task: &mut Task) -> Result<Digest> {
        let fetcher = Fetcher(self.cache);
        let stated = wheel.hashes.get("sha256").map(|hex| Digest::from_hex(hex)).transpose()?;
        if let Some(digest) = stated.filter(|digest| fetcher.has(*digest)) {
            return Ok(digest);
        }
        let url = wheel.url.as_deref().map(Url::parse).transpose()?;
        let local = wheel.path.as_ref().map(|path| self.folder.join(path));
        let local = local
            .or_else(|| url.as_ref().filter(|url| url.scheme() == "file")?.to_file_path().ok());
        let digest = match (local, url) {
            (Some(path), _) => File::open(path)
                .map_err(Into::into)
                .and_then(|file| fetcher.store(file, label, task)),
            (None, Some(url)) => {
                fetcher.download(self.indexes.with_credentials(url).as_str(), label, task)
            }
            (None, None) => bail!("uv gave no address for {label}"),
        };
        let digest =
            digest.with_context(|| format!("cannot download {}", excerpt(wheel.file_name())))?;
        ensure!(
            stated.is_none_or(|stated| stated == digest),
            "{} does not have the digest that its index states",
            excerpt(wheel.file_name())
        );
        Ok(digest)
    }

    fn write(&self, name: &str, lines: impl Iterator<Item = impl ToString>) -> Result<PathBuf> {
        let path = self.scratch.path.join(name);
        fs::write(&path, lines.map(|line| line.to_string() + "\n").collect::<String>())?;
        Ok(path)
    }
}

impl Wheel {
    fn file_name(&self) -> String {
        let place = self
            .url
            .clone()
            .or_else(|| Some(self.path.as_ref()?.display().to_string()))
            .unwrap_or_default();
        let name = place.split(['#', '?']).next().and_then(|place| place.rsplit('/').next());
        percent_decode_str(name.unwrap_or_default()).decode_utf8_lossy().into()
    }
}

fn exact(pin: &Pin) -> String {
    format!("{}=={}", pin.name, pin.version)
}

/// Ranks the wheels that fit the guest as an installer would: compiled ones first, then those for
/// this very Python, and then those for the newest glibc.
fn preference(file_name: &str) -> (bool, bool, Option<u32>, String) {
    let mut tags = file_name.trim_end_matches(".whl").rsplit('-');
    let [platforms, abi] = [(); 2].map(|()| tags.next().unwrap_or_default());
    let glibc =
        |platform: &str| platform.strip_prefix("manylinux_2_")?.split('_').next()?.parse().ok();
    (
        platforms != "any",
        abi.starts_with("cp"),
        platforms.split('.').filter_map(glibc).max(),
        file_name.into(),
    )
}
