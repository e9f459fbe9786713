//! What every command starts from: this host's home and policy, and images that the user names.

use std::path::PathBuf;

use ampoule_admission::VerifiedImage;
use ampoule_store::{AdmitError, Home, HostPolicy, ImageRef, PolicyError};
use anyhow::{Context as _, Result};
use clap::builder::{OsStringValueParser, TypedValueParser};

/// This host, with the policy that the command line chose.
#[derive(Clone)]
pub struct Host {
    pub home: Home,
    pub policy_path: PathBuf,
}

impl Host {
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
