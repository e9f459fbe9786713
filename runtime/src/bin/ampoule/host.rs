//! What every command starts from: this host's home and policy, and images that the user names.

use std::path::PathBuf;

use ampoule_admission::VerifiedImage;
use ampoule_admission::manifest::Platform;
use ampoule_base::Architecture;
use ampoule_store::{AdmitError, Home, HostPolicy, ImageRef, PolicyError};
use anyhow::{Context as _, Result};
use clap::builder::{OsStringValueParser, TypedValueParser};

/// This host, with the policy that the command line chose.
#[derive(Clone)]
pub struct Host {
    pub home: Home,
    pub policy_path: PathBuf,
}

/// The flag that makes a name or a tag mean another platform's image than this host's.
#[derive(clap::Args)]
pub struct PlatformOption {
    /// Of a name or a tag, take the image for linux/amd64 or linux/arm64 [default: this host's]
    #[arg(long = "platform", value_name = "PLATFORM", value_parser = Platform::parse_architecture)]
    architecture: Option<Architecture>,
}

impl Host {
    /// Returns this host with its store as `platform` sees it.
    pub fn on(&self, platform: &PlatformOption) -> Self {
        let home =
            platform.architecture.into_iter().fold(self.home.clone(), Home::for_architecture);
        Self { home, policy_path: self.policy_path.clone() }
    }

    /// Loads the policy that the command line chose.
    pub fn policy(&self) -> Result<HostPolicy, PolicyError> {
        self.home.policy(Some(&self.policy_path))
    }

    /// Admits `image` under `policy`. In a refusal, `verb` completes "refusing to … jq".
    pub fn admit(
        &self,
        verb: &str,
        image: &ImageRef,
        policy: &HostPolicy,
    ) -> Result<VerifiedImage> {
        refusing_to(verb, image, self.home.admit(image, policy))
    }
}

/// Puts "refusing to VERB IMAGE" before a refusal, and leaves any other result as it is.
pub fn refusing_to<T>(
    verb: &str,
    image: &impl std::fmt::Display,
    result: Result<T, AdmitError>,
) -> Result<T> {
    match result {
        Err(AdmitError::Refused(_)) => result.context(format!("refusing to {verb} {image}")),
        _ => Ok(result?),
    }
}

/// Returns the parser for an argument that names an image, by folder or in the store.
pub fn image_parser() -> impl TypedValueParser<Value = ImageRef> {
    OsStringValueParser::new().try_map(|text| ImageRef::from_os_str(&text))
}
