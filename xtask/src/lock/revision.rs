//! Works out which pins went into a recipe's revision. Its lock records a digest of them, so that
//! `update` can tell that one has moved even if another command, or a newer builder, moved it.

use std::path::Path;

use ampoule_admission::component::debian::upstream_version;
use ampoule_admission::manifest::Platform;
use ampoule_base::Digest;
use anyhow::Result;

use crate::pins::{Lock, NpmPin, python_name};
use crate::recipe::{Method, Recipe, Source};
use crate::toolchain::Kit;

/// The pins that an image takes from locks other than its own.
#[derive(PartialEq, Eq)]
pub struct SharedPins(Vec<Digest>);

impl SharedPins {
    /// Returns the shared pins of `recipe`. `read` gives the lock at a path.
    pub fn of(root: &Path, recipe: &Recipe, read: &dyn Fn(&Path) -> Result<Lock>) -> Result<Self> {
        let mut pins = Self::of_platform(root, recipe.platform, read)?;
        for library in recipe.build.all_libraries() {
            pins.0.extend(read(&library.build.lock_path)?.digests());
        }
        Ok(pins)
    }

    /// Returns the shared pins of an image that has no libraries.
    pub fn of_platform(
        root: &Path,
        platform: Platform,
        read: &dyn Fn(&Path) -> Result<Lock>,
    ) -> Result<Self> {
        let toolchain = read(&Kit::Toolchain.lock_path(root))?;
        Ok(Self(match platform.is_linux() {
            // A recipe has one revision for all its platforms.
            true => [toolchain.digests(), read(&Kit::Arm64.lock_path(root))?.digests()].concat(),
            false => {
                let build_root = toolchain.debian.iter().map(|pin| pin.digest);
                build_root.chain(read(&Kit::Wasi.lock_path(root))?.digests()).collect()
            }
        }))
    }

    /// Returns one digest of these pins and of those in the recipe's `own` lock.
    pub fn digest_with(&self, own: &Lock) -> Digest {
        Digest::of(
            self.0.iter().chain(&own.digests()).map(|digest| digest.hex()).collect::<String>(),
        )
    }
}

/// Returns a version and a revision as a lock records them, such as `1.7.1-r2`.
pub fn label(version: &str, revision: u32) -> String {
    format!("{version}-r{revision}")
}

/// Returns the tool's new version, if its old one was that of a source or package which has moved.
pub fn followed_version(recipe: &Recipe, old: &Lock, new: &Lock) -> Option<String> {
    let names: Vec<_> = match &recipe.build.method {
        Method::Debian(request) => {
            let python = recipe.build.pypi.iter().flat_map(|request| &request.packages);
            let npm = recipe.build.npm.iter().flat_map(|request| &request.packages);
            let others =
                python.map(|one| python_name(&one.name)).chain(npm.map(|one| one.name.clone()));
            others.chain(request.packages.iter().cloned()).map(|name| vec![name]).collect()
        }
        _ => {
            let names = |source: &Source| {
                [source.name.to_string()].into_iter().chain(source.debian_name()).collect()
            };
            recipe.build.sources.iter().take(1).map(names).collect()
        }
    };
    let release_in = |lock: &Lock, names: &[String]| {
        let npm = lock.npm.iter().map(NpmPin::to_pin);
        let mut releases = lock.source.iter().chain(&lock.wheels).cloned().chain(npm);
        let release = releases.find(|pin| names.contains(&pin.name)).map(|pin| pin.version);
        let in_debian =
            lock.debian_versions().into_iter().find(|((_, name), _)| names.contains(name));
        release.or(in_debian.map(|(_, version)| upstream_version(&version.to_string())))
    };
    // A tool's version may leave out what follows a plus sign, such as the number of a snapshot.
    let shortened = |version: &str| version.split('+').next().unwrap_or_default().to_owned();
    let current = recipe.tool.version.as_str();
    let followed = names.iter().find_map(|names| {
        let from = release_in(old, names)?;
        let to = release_in(new, names)?;
        match from == current {
            true => Some(to),
            false => (shortened(&from) == shortened(current) && from != to).then(|| shortened(&to)),
        }
    });
    followed.filter(|version| version != current)
}
