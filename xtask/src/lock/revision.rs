//! Which pins went into a recipe's revision. Its lock records a digest of them, so that `update`
//! can tell that one has moved even if another command, or a newer builder, moved it.

use std::path::Path;

use ampoule_attestations::Digest;
use ampoule_attestations::manifest::Platform;
use anyhow::Result;

use crate::pins::Lock;
use crate::recipe::Recipe;
use crate::toolchain::Kit;

/// The pins that an image takes from locks other than its own.
#[derive(PartialEq, Eq)]
pub struct SharedPins(Vec<Digest>);

impl SharedPins {
    /// `read` gives the lock at a path.
    pub fn of(root: &Path, recipe: &Recipe, read: &dyn Fn(&Path) -> Result<Lock>) -> Result<Self> {
        let mut pins = Self::of_platform(root, recipe.platform, read)?;
        for library in recipe.build.all_libraries() {
            pins.0.extend(read(&library.build.lock_path)?.digests());
        }
        Ok(pins)
    }

    /// Those of an image that has no libraries.
    pub fn of_platform(
        root: &Path,
        platform: Platform,
        read: &dyn Fn(&Path) -> Result<Lock>,
    ) -> Result<Self> {
        let toolchain = read(&Kit::Toolchain.lock_path(root))?;
        Ok(Self(match platform {
            Platform::LinuxAmd64 => toolchain.digests(),
            Platform::WasiP1 => {
                let build_root = toolchain.debian.iter().map(|pin| pin.digest);
                build_root.chain(read(&Kit::Wasi.lock_path(root))?.digests()).collect()
            }
        }))
    }

    /// One digest of these pins and of those in the recipe's `own` lock.
    pub fn digest_with(&self, own: &Lock) -> Digest {
        Digest::of(
            self.0.iter().chain(&own.digests()).map(|digest| digest.hex()).collect::<String>(),
        )
    }
}

pub fn label(version: &str, revision: u32) -> String {
    format!("{version}-r{revision}")
}
