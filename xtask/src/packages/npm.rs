//! Resolves and downloads npm packages with the host's npm. No package's script is run.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use ampoule_base::text::{excerpt, printable_path};
use ampoule_base::{Architecture, Digest, Size, files};
use ampoule_engine::find_on_path;
use ampoule_store::remote::{PASSING_STATUSES, retry};
use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest as _, Sha512};
use xshell::{Shell, cmd};

use crate::cache::{Cache, Scratch};
use crate::image::architecture::BUILD_MACHINE;
use crate::pins::{Fetcher, NpmPin};
use crate::printer::{self, Task};
use crate::process::{shell_in, stdout_of};
use crate::recipe::Build;
use crate::recipe::packages::{NpmRequirement, PackageRequest};

const MAX_PROJECT_FILE: Size = Size::mib(32);
const PROJECT: &str = "package.json";
const LOCKS: [&str; 3] = ["package-lock.json", "npm-shrinkwrap.json", "yarn.lock"];
/// How many packages one npm command downloads.
const BATCH: usize = 200;
const OPTIONS: [&str; 4] = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"];
/// A module that Node.js loads before npm. Despite `--ignore-scripts`, npm builds a dependency that
/// is in git or in a folder, so it is kept from starting any program.
const GUARD: &str = "
const programs = require('child_process');
programs.ChildProcess.prototype.spawn = programs.spawnSync = () => {
    console.error('a dependency is not from a registry, and Ampoule lets npm start no program');
    process.exit(1);
};
";
const GUARD_FILE: &str = "guard.cjs";

/// npm, in an empty project of its own.
pub struct Npm<'a> {
    cache: &'a Cache,
    scratch: Scratch,
    project_file: Option<PathBuf>,
}

#[derive(Deserialize)]
struct PackageLock {
    packages: BTreeMap<String, Locked>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Locked {
    /// The package's own name, if its folder has another.
    name: Option<String>,
    version: String,
    resolved: String,
    integrity: String,
    link: bool,
    dev: bool,
    optional: bool,
    optional_dependencies: BTreeMap<String, Value>,
    in_bundle: bool,
    os: Value,
    cpu: Value,
    libc: Value,
}

impl<'a> Npm<'a> {
    /// Sets npm up with the host's settings, and with those of any recipe's project.
    pub fn new(cache: &'a Cache, build: Option<&Build>) -> Result<Self> {
        find_on_path("npm")
            .context("npm packages need npm on this host; run `sudo apt-get install npm`")?;
        let project_file =
            build.and_then(|build| Some(build.folder.join(build.npm.as_ref()?.file.as_ref()?)));
        let npm = Self { cache, scratch: cache.scratch()?, project_file };
        fs::write(npm.scratch.path.join(PROJECT), "{}")?;
        fs::write(npm.scratch.path.join(GUARD_FILE), GUARD)?;
        npm.copy_from_project(".npmrc")?;
        Ok(npm)
    }

    /// Pins each package that `request` needs in the guest, and downloads them all.
    pub fn resolve(
        &self,
        request: &PackageRequest<NpmRequirement>,
        architecture: Architecture,
    ) -> Result<Vec<NpmPin>> {
        let mut task = Task::start("Resolving", "npm packages");
        self.write_project(request)?;
        // The host's Node.js is not the guest's, so npm must not refuse a package for its sake.
        self.run(&[
            "install",
            "--package-lock-only",
            "--package-lock",
            "--lockfile-version=3",
            "--no-engine-strict",
            "--omit=dev",
            // It would refuse a package that is not for this machine's processor, too.
            if architecture == BUILD_MACHINE { "--no-force" } else { "--force" },
        ])?;
        let name = LOCKS[..2].iter().rev().find(|name| self.scratch.path.join(name).exists());
        let text = fs::read(self.scratch.path.join(name.context("npm wrote no lock")?))?;
        let lock: PackageLock =
            serde_json::from_slice(&text).context("npm wrote a lock that cannot be read")?;

        check_builds(&lock, architecture)?;
        let mut wanted = BTreeMap::<_, (NpmPin, String)>::new();
        for (folder, locked) in lock.packages {
            if folder.is_empty()
                || locked.dev
                || locked.in_bundle
                || (locked.optional && !locked.fits(architecture))
            {
                continue;
            }
            let own_name = folder.rsplit_once("node_modules/").map_or(&*folder, |(_, name)| name);
            let name = locked.name.unwrap_or(own_name.into());
            let pin = NpmPin {
                name,
                version: locked.version,
                digest: Digest::of(""),
                folders: vec![folder],
            };
            ensure!(
                !locked.link
                    && pin.is_plain()
                    && (locked.resolved.is_empty() || locked.resolved.starts_with("http")),
                "{} is not from a registry, so it cannot be pinned; publish it to one",
                excerpt(&pin.name)
            );
            let entry = wanted.entry((pin.name.clone(), pin.version.clone()));
            entry
                .and_modify(|(known, _)| known.folders.extend(pin.folders.clone()))
                .or_insert((pin, locked.integrity));
        }

        let tarballs = self.pack(wanted.values().map(|(pin, _)| pin))?;
        let pin_one = |((pin, integrity), path): ((NpmPin, String), PathBuf)| {
            let found =
                format!("sha512-{}", BASE64_STANDARD.encode(Sha512::digest(fs::read(&path)?)));
            ensure!(
                !integrity.contains("sha512-")
                    || integrity.split_whitespace().any(|stated| stated == found),
                "the registry's {} {} is not the file that npm's lock describes",
                pin.name,
                pin.version
            );
            Ok(NpmPin {
                digest: Fetcher(self.cache).store(File::open(path)?, &pin.name, &mut task)?,
                ..pin
            })
        };
        let pins = wanted.into_values().zip(tarballs).map(pin_one).collect::<Result<_>>()?;
        task.finish("Resolved");
        Ok(pins)
    }

    /// Brings each of `pins` into the cache, from whichever registry this host has.
    pub fn fetch(&self, pins: &[&NpmPin]) -> Result<()> {
        let mut task = Task::start("Fetching", "npm packages");
        for (pin, tarball) in pins.iter().zip(self.pack(pins.iter().copied())?) {
            let digest = Fetcher(self.cache).store(File::open(tarball)?, &pin.name, &mut task)?;
            Fetcher::require_pinned(&pin.to_pin(), "the npm registry", digest)?;
        }
        Ok(())
    }

    /// Returns the version that the registry calls the latest, for each of `names`.
    pub fn newest_versions<'n>(
        &self,
        names: impl Iterator<Item = &'n str>,
    ) -> Result<BTreeMap<String, String>> {
        let dependencies: BTreeMap<_, _> = names.map(|name| (name, "*")).collect();
        fs::write(
            self.scratch.path.join(PROJECT),
            json!({ "dependencies": dependencies }).to_string(),
        )?;
        let shell = self.shell()?;
        // None is installed, so npm lists them all, and exits with 1.
        let listing = cmd!(shell, "npm outdated --json --prefer-online {OPTIONS...}")
            .ignore_status()
            .ignore_stderr()
            .read()?;
        let listing: BTreeMap<String, Value> =
            serde_json::from_str(&listing).context("`npm outdated` printed no list")?;
        if let Some(summary) = listing.get("error").and_then(|error| error["summary"].as_str()) {
            bail!("`npm outdated` failed: {}", excerpt(summary));
        }
        Ok(listing
            .into_iter()
            .filter_map(|(name, entry)| Some((name, entry["latest"].as_str()?.into())))
            .collect())
    }

    /// Writes a project that needs the user's own project's dependencies, and the named packages.
    fn write_project(&self, request: &PackageRequest<NpmRequirement>) -> Result<()> {
        let mut project = json!({ "dependencies": {} });
        if let Some(file) = &self.project_file {
            let is_known = [PROJECT].iter().chain(&LOCKS).any(|name| file.ends_with(name));
            ensure!(
                is_known,
                "npm cannot read {}; name a package.json, a package-lock.json or a yarn.lock",
                printable_path(file)
            );
            files::read_regular(file, MAX_PROJECT_FILE)?;
            let path = file.with_file_name(PROJECT);
            let own: Value = serde_json::from_str(&files::read_text(&path, MAX_PROJECT_FILE)?)
                .with_context(|| format!("{} is not JSON", printable_path(&path)))?;
            for field in [
                "dependencies",
                "optionalDependencies",
                "peerDependencies",
                "peerDependenciesMeta",
                "overrides",
            ] {
                if own[field].is_object() {
                    project[field] = own[field].clone();
                }
            }
            LOCKS.iter().try_for_each(|name| self.copy_from_project(name))?;
        }
        for requirement in &request.packages {
            project["dependencies"][&requirement.name] = requirement.range().into();
        }
        Ok(fs::write(self.scratch.path.join(PROJECT), project.to_string())?)
    }

    fn copy_from_project(&self, name: &str) -> Result<()> {
        let path = self.project_file.as_ref().map(|file| file.with_file_name(name));
        let Some(path) = path.filter(|path| path.exists()) else { return Ok(()) };
        Ok(fs::write(self.scratch.path.join(name), files::read_text(&path, MAX_PROJECT_FILE)?)?)
    }

    /// Has npm save each package's tarball, which it checks against the registry's own record.
    /// Returns their paths, in order.
    fn pack<'p>(&self, pins: impl Iterator<Item = &'p NpmPin>) -> Result<Vec<PathBuf>> {
        // npm gives `@a/b` and `a-b` one file name, so each batch has a folder, and no name twice.
        let mut batches = Vec::<BTreeMap<String, String>>::new();
        let mut paths = Vec::new();
        for NpmPin { name, version, .. } in pins {
            let file = format!("{}-{version}.tgz", name.trim_start_matches('@').replace('/', "-"));
            if batches.last().is_none_or(|batch| batch.len() == BATCH || batch.contains_key(&file))
            {
                batches.push(BTreeMap::new());
            }
            let index = batches.len() - 1;
            paths.push(self.scratch.path.join(format!("{index}/{file}")));
            batches[index].insert(file, format!("{name}@{version}"));
        }
        for (index, batch) in batches.iter().enumerate() {
            fs::create_dir(self.scratch.path.join(index.to_string()))?;
            let destination = format!("--pack-destination={index}");
            let mut arguments = vec!["pack", "--loglevel=error", &destination];
            arguments.extend(batch.values().map(String::as_str));
            self.run(&arguments)?;
        }
        Ok(paths)
    }

    fn shell(&self) -> Result<Shell> {
        let shell = shell_in(&self.scratch.path)?;
        let own = shell.var("NODE_OPTIONS").unwrap_or_default();
        shell.set_var("NODE_OPTIONS", format!("{own} --require=./{GUARD_FILE}"));
        Ok(shell)
    }

    fn run(&self, arguments: &[&str]) -> Result<()> {
        let shell = self.shell()?;
        // npm's own retries miss some cut connections, and it may give up with an earlier try's code.
        let may_pass = |error: &anyhow::Error| {
            let text = error.to_string();
            let mut codes =
                PASSING_STATUSES.iter().map(|status| format!("code E{}", status.as_u16()));
            text.contains("code ECONNRESET") || codes.any(|code| text.contains(&code))
        };
        let run = || stdout_of(cmd!(shell, "npm {arguments...} {OPTIONS...}")).map(drop);
        retry(run, |error| may_pass(error).then_some(Duration::ZERO))
    }
}

fn processor_name(architecture: Architecture) -> &'static str {
    if architecture == Architecture::X86_64 { "x64" } else { architecture.debian_name() }
}

/// Fails if a package that is needed has no build for `architecture`, and warns of one whose optional
/// binaries are all for another.
fn check_builds(lock: &PackageLock, architecture: Architecture) -> Result<()> {
    let name_in =
        |folder: &str| folder.rsplit("node_modules/").next().unwrap_or_default().to_owned();
    let packages =
        || lock.packages.iter().filter(|(folder, locked)| !folder.is_empty() && !locked.dev);
    let has_part_for = |locked: &Locked, architecture| {
        packages().any(|(folder, part)| {
            locked.optional_dependencies.contains_key(&name_in(folder))
                && !part.cpu.is_null()
                && part.fits(architecture)
        })
    };
    for (folder, locked) in packages() {
        let package = excerpt(format!("{} {}", name_in(folder), locked.version));
        ensure!(
            locked.optional || locked.fits(architecture),
            "the npm package {package} has no build for {architecture}\n  hint: choose a version or a package that has one"
        );
        let has_others = Architecture::ALL.iter().any(|&other| has_part_for(locked, other));
        if has_others && !has_part_for(locked, architecture) {
            printer::note(format_args!(
                "warning: the npm package {package} has no binary for {architecture}, and may not work without one"
            ));
        }
    }
    Ok(())
}

impl Locked {
    /// Returns whether the package is for the guest's platform.
    fn fits(&self, architecture: Architecture) -> bool {
        let processor = processor_name(architecture);
        [(&self.os, "linux"), (&self.cpu, processor), (&self.libc, "glibc")].into_iter().all(
            |(listed, own)| {
                let listed = listed.as_array().map_or(std::slice::from_ref(listed), Vec::as_slice);
                let (denied, allowed): (Vec<_>, Vec<_>) =
                    listed.iter().filter_map(Value::as_str).partition(|name| name.starts_with('!'));
                denied.iter().all(|name| name[1..] != *own)
                    && (allowed.is_empty() || allowed.contains(&own) || allowed == ["any"])
            },
        )
    }
}
