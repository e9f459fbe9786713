//! One recipe for several platforms. Each reading of a recipe is for one of them.

use std::path::Path;

use ampoule_admission::manifest::Platform;
use ampoule_base::Architecture;
use ampoule_base::text::shell_word;
use anyhow::Result;

use super::{LOCK_FILE, Recipe};
use crate::image::architecture::{architecture_of, with_ending};

/// The flag that chooses the platforms to build for.
#[derive(clap::Args, Default)]
pub struct PlatformOptions {
    /// linux/amd64, linux/arm64, or both with a comma between [default: the recipe's own]
    #[arg(long = "platform", value_name = "PLATFORM", value_delimiter = ',')]
    #[arg(value_parser = Platform::parse_architecture)]
    architectures: Vec<Architecture>,
}

impl PlatformOptions {
    /// Returns each of `recipes` once for each platform. WebAssembly serves them all with one image.
    pub fn apply(&self, checkout: &Path, recipes: Vec<Recipe>) -> Result<Vec<Recipe>> {
        let mut all = Vec::new();
        for recipe in recipes {
            if self.architectures.is_empty() || !recipe.platform.is_linux() {
                all.push(recipe);
                continue;
            }
            for &architecture in Architecture::ALL {
                if self.architectures.contains(&architecture) {
                    all.push(Recipe::read(checkout, &recipe.path(), Some(architecture))?);
                }
            }
        }
        Ok(all)
    }
}

impl Recipe {
    /// Returns this recipe for an image of `platform`, if both are Linux's. Otherwise it stays as it is.
    pub fn for_platform(self, checkout: &Path, platform: Platform) -> Result<Self> {
        match platform.architecture().filter(|_| platform != self.platform) {
            Some(architecture) => Self::read(checkout, &self.path(), Some(architecture)),
            None => Ok(self),
        }
    }

    /// Returns this recipe once for each of its locks: its own, any other that exists, and those for
    /// `wanted`.
    pub fn for_each_lock(self, checkout: &Path, wanted: &[Architecture]) -> Result<Vec<Self>> {
        let mut all = vec![self];
        for &architecture in Architecture::ALL {
            let own = &all[0].build;
            let lock = own.folder.join(lock_file(architecture));
            let is_wanted = lock.exists() || wanted.contains(&architecture);
            if is_wanted && own.method.is_prebuilt() && lock != own.lock_path {
                all.push(Self::read(checkout, &all[0].path(), Some(architecture))?);
            }
        }
        Ok(all)
    }

    /// Returns the arguments with which `cargo xtask lock` pins this recipe.
    pub fn lock_arguments(&self) -> String {
        let folder = shell_word(&self.build.folder);
        match self.build.lock_path.ends_with(LOCK_FILE) {
            true => folder,
            false => format!("{folder} --platform {}", self.platform),
        }
    }

    /// Returns the name of the folder for this recipe's image, such as `jq` or `jq.arm64`.
    pub fn image_folder_name(&self) -> String {
        with_ending(self.tool.name.as_str(), architecture_of(self.platform))
    }
}

/// Returns the name of the lock that pins packages which come built for `architecture`. Sources are
/// the same for every platform, so a recipe that compiles them has only [`LOCK_FILE`].
pub(super) fn lock_file(architecture: Architecture) -> String {
    with_ending("recipe", architecture) + ".lock"
}
