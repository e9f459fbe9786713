//! `cargo xtask lock`: the only code that writes a pin.

mod conda;
pub mod debian;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use ampoule_attestations::Digest;
use ampoule_attestations::text::{excerpt, printable_path};
use anyhow::{Context, Result, bail, ensure};

use crate::cache::Cache;
use crate::image::runner;
use crate::pins::{self, Fetcher, LocalPin, Location, Lock, Pin, cargo_lock, mirrors};
use crate::printer::{self, Task};
use crate::process::{cargo, run};
use crate::recipe::{Build, Library, Method, Recipe, Source};
use crate::steps::tree::{Tree, read_output};
use crate::steps::unpack::Packaging;
use crate::toolchain::Kit;

/// Pins the recipe, and whatever its libraries lack.
pub fn recipe(cache: &Cache, root: &Path, recipe: &Recipe) -> Result<()> {
    let build = &recipe.build;
    if let (Method::Cargo(folder), []) = (&build.method, &build.sources[..]) {
        let sources = Tree::default().with_path(&build.folder, folder.as_str())?;
        let lock = build.folder.canonicalize()?.join(folder.as_str()).join("Cargo.lock");
        let is_direct = lock.ancestors().all(|part| !part.is_symlink());
        ensure!(is_direct, "{} leads through a link", printable_path(&lock));
        return cargo_workspace(cache, root, &sources, folder.as_str(), &lock);
    }
    for Library { build, .. } in build.all_libraries() {
        let old = Lock::read(&build.lock_path)?;
        let lock = pins_for(cache, root, build, &old)?;
        if lock != old {
            save(lock, &build.lock_path)?;
        }
    }
    save(pins_for(cache, root, build, &Lock::read(&build.lock_path)?)?, &build.lock_path)
}

fn pins_for(cache: &Cache, root: &Path, build: &Build, old: &Lock) -> Result<Lock> {
    let patch = build.sources.iter().flat_map(|source| &source.patches).map(|path| {
        let digest = Digest::of(read_output(&build.folder, path.as_str())?);
        Ok(LocalPin { path: path.to_string(), digest })
    });
    let mut lock = Lock {
        format: old.format,
        source: sources(cache, &build.sources, old)?,
        patch: patch.collect::<Result<_>>()?,
        debian_request: build.debian_request(),
        ..Lock::default()
    };
    match &build.method {
        // These enter the image, so each `lock` takes Debian's fixes.
        Method::Debian(wishes) => lock.debian = debian::resolve(cache, wishes, &old.debian)?,
        Method::Script(_) if lock.debian_request == old.debian_request => {
            lock.debian = old.debian.clone()
        }
        Method::Script(_) => lock.debian = build_packages(cache, root, &build.packages, old)?,
        Method::Cargo(_) => {
            let pin = &lock.source[0];
            let file = Fetcher(cache).fetch(pin, &mut Task::start("Resolving", "crates"))?;
            let text =
                Packaging::Crates.read_member(&file, |path| path.iter().skip(1).eq(["Cargo.lock"]));
            let text = text.with_context(|| {
                format!("{} must be a .tar.gz or a crate, with a Cargo.lock", pin.name)
            })?;
            lock.crates = cargo_lock::pins(&text)?;
        }
    }
    Ok(lock)
}

/// What `packages` add to the toolchain's.
fn build_packages(
    cache: &Cache,
    root: &Path,
    packages: &BTreeSet<String>,
    old: &Lock,
) -> Result<Vec<Pin>> {
    let toolchain = Kit::Toolchain.load(root)?;
    let Some(mut wishes) = toolchain.wishes.debian.filter(|_| !packages.is_empty()) else {
        return Ok(Vec::new());
    };
    wishes.packages.extend(packages.iter().cloned());
    let mut pins = debian::resolve(cache, &wishes, &old.debian)?;
    pins.retain(|pin| toolchain.lock.debian.iter().all(|shared| shared.name != pin.name));
    Ok(pins)
}

pub fn kit(cache: &Cache, root: &Path, kit: Kit) -> Result<()> {
    let (wishes, old) = (kit.wishes(root)?, Lock::read(&kit.lock_path(root))?);
    let mut lock = Lock {
        source: sources(cache, &wishes.source, &old)?,
        conda: conda::resolve(&wishes.conda, &old.conda)?,
        ..Lock::default()
    };
    if let Some(wishes) = &wishes.debian {
        lock.debian_request = wishes.summary();
        lock.debian = match kit {
            Kit::Wasi => build_packages(cache, root, &wishes.packages, &old)?,
            _ => debian::resolve(cache, wishes, &old.debian)?,
        };
    }

    // Rust's standard library and each Cargo tool carry a `Cargo.lock` of their own.
    let mut task = Task::start("Resolving", "crates");
    let mut locks = Vec::new();
    for pin in lock.conda.iter().filter(|pin| pin.name == "rust-src") {
        locks.push(
            Packaging::Conda.read_member(&Fetcher(cache).fetch(pin, &mut task)?, |path| {
                path.ends_with("library/Cargo.lock")
            })?,
        );
    }
    for (name, version) in &wishes.crates {
        let location = Location::Crate { name: name.clone(), version: version.clone() };
        let pin = pin(cache, name, version, &[location], &old.crates)?;
        let file = Fetcher(cache).fetch(&pin, &mut task)?;
        locks.push(
            Packaging::Crates
                .read_member(&file, |path| *path == format!("{name}-{version}/Cargo.lock"))?,
        );
        lock.crates.push(pin);
    }
    for text in locks {
        lock.crates.extend(cargo_lock::pins(&text)?);
    }
    lock.crates.sort_by(|a, b| (&a.name, &a.version).cmp(&(&b.name, &b.version)));
    lock.crates.dedup();
    save(lock, &kit.lock_path(root))?;

    match kit {
        Kit::Toolchain => {
            cargo_workspace(cache, root, &runner::workspace(root)?, ".", &root.join(runner::LOCK))
        }
        _ => Ok(()),
    }
}

fn save(lock: Lock, path: &Path) -> Result<()> {
    lock.write(path)?;
    printer::status("Locked", printable_path(path));
    Ok(())
}

fn sources(cache: &Cache, sources: &[Source], old: &Lock) -> Result<Vec<Pin>> {
    let pin_one = |source: &Source| match source.pin_in(&old.source) {
        Some(pin) => Ok(pin.clone()),
        None => pin(
            cache,
            source.name.as_str(),
            source.version.as_str(),
            &source.locations,
            &old.source,
        ),
    };
    sources.iter().map(pin_one).collect()
}

/// A version that is pinned already keeps its digest. A new one gets the digest on which every
/// reachable location agrees.
fn pin(
    cache: &Cache,
    name: &str,
    version: &str,
    locations: &[Location],
    old: &[Pin],
) -> Result<Pin> {
    let pin = |digest| Pin {
        name: name.into(),
        version: version.into(),
        digest,
        locations: Location::with_snapshots(locations),
    };
    if let Some(old) = pins::find(old, name, version) {
        return Ok(pin(old.digest));
    }
    let mut task = Task::start("Fetching", name);
    let (mut digests, mut account) = (BTreeSet::new(), String::new());
    for location in locations {
        let url =
            mirrors::urls(location).map_err(anyhow::Error::msg).map(|urls| authenticated(&urls[0]));
        let found = url.and_then(|url| Fetcher(cache).download(&url, name, &mut task));
        digests.extend(found.as_ref().ok().copied());
        let result =
            found.map_or_else(|error| excerpt(format!("{error:#}")), |digest| digest.to_string());
        account += &format!("\n  {location}\n    {result}");
    }
    match digests.iter().collect::<Vec<_>>()[..] {
        [] => bail!("cannot download {name} {version}{account}"),
        [digest] => {
            printer::status(
                "Pinned",
                format_args!("{name} {version}; compare it with upstream's digest{account}"),
            );
            Ok(pin(*digest))
        }
        _ => bail!(
            "the locations of {name} {version} hold different files; keep those that agree{account}"
        ),
    }
}

/// A first download has no digest to protect it, so it needs TLS unless it stays on this machine.
fn authenticated(url: &str) -> String {
    let host = reqwest::Url::parse(url).ok().and_then(|url| url.host_str().map(String::from));
    match url.strip_prefix("http://") {
        Some(rest) if !matches!(host.as_deref(), Some("localhost" | "127.0.0.1" | "[::1]")) => {
            format!("https://{rest}")
        }
        _ => url.into(),
    }
}

/// Lets the host's cargo resolve a copy of `sources`, keeping the versions that `lock` has.
fn cargo_workspace(
    cache: &Cache,
    root: &Path,
    sources: &Tree,
    folder: &str,
    lock: &Path,
) -> Result<()> {
    let scratch = cache.scratch()?;
    sources.write_to(&scratch.path)?;
    let workspace = scratch.path.join(folder);
    if lock.exists() {
        fs::copy(lock, workspace.join("Cargo.lock"))?;
    }
    // Not in the caller's folder, which may be a recipe's, with settings that name programs to run.
    run(cargo()
        .current_dir(root)
        .args(["update", "--workspace", "--quiet", "--manifest-path"])
        .arg(workspace.join("Cargo.toml")))?;
    let resolved =
        fs::read_to_string(workspace.join("Cargo.lock")).context("cargo wrote no Cargo.lock")?;
    cargo_lock::pins(&resolved)?;
    pins::write_beside_recipe(lock, resolved.as_bytes())?;
    printer::status("Locked", printable_path(lock));
    Ok(())
}
