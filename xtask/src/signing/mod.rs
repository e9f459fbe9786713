//! Chooses who signs: a key file, a key service through cosign, or a CI system's identity.

mod cosign;
mod keyless;
pub mod keys;

use std::path::{Path, PathBuf};

use ampoule_admission::PublicKey;
use ampoule_admission::bundle::{Bundle, Credential};
use ampoule_admission::sign::{SigningKey, bundle_name};
use ampoule_admission::statement::{Kind, Resource, Statement};
use ampoule_base::Digest;
use ampoule_store::Home;
use ampoule_store::remote::image_manifest;
use anyhow::{Context, Result};

use self::cosign::KeyService;
use self::keyless::Keyless;

#[derive(clap::Args, Default)]
pub struct KeyOption {
    /// A cosign key file, or a KMS URI for cosign to use
    #[arg(long, value_name = "FILE|URI")]
    pub key: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("signer").args(["key", "keyless"]).required(true))]
pub struct SignerOptions {
    #[command(flatten)]
    key: KeyOption,
    /// Sign as the CI job, with its OIDC token or the one in SIGSTORE_ID_TOKEN
    #[arg(long)]
    keyless: bool,
    /// With --keyless: use the services in this Sigstore signing config, not the public ones
    #[arg(long, value_name = "FILE", conflicts_with = "key", requires = "keyless")]
    signing_config: Option<PathBuf>,
}

/// A credential that is ready to sign.
pub enum Signer {
    Key { key: Box<SigningKey>, development: Option<PathBuf> },
    Service(KeyService),
    Keyless(Box<Keyless>),
}

impl KeyOption {
    /// Opens the key that `--key` names, or without it the development key.
    pub fn open(&self, home: &Home) -> Result<Signer> {
        let Some(key) = &self.key else {
            let (key, public_path) = keys::development(home)?;
            return Ok(Signer::Key { key: key.into(), development: Some(public_path) });
        };
        Ok(match key.to_str().filter(|text| is_uri(text)) {
            Some(uri) => Signer::Service(KeyService::open(uri)?),
            None => Signer::Key { key: keys::open(key)?.into(), development: None },
        })
    }
}

impl SignerOptions {
    /// Returns whether the command line names a signer.
    pub fn is_given(&self) -> bool {
        self.keyless || self.key.key.is_some()
    }

    pub fn open(&self, home: &Home) -> Result<Signer> {
        if self.keyless {
            return Ok(Signer::Keyless(Keyless::open(self.signing_config.as_deref())?.into()));
        }
        self.key.open(home)
    }
}

fn is_uri(text: &str) -> bool {
    !Path::new(text).exists() && (text.contains("://") || text.starts_with("pkcs11:"))
}

impl Signer {
    pub fn public_key(&self) -> Option<&PublicKey> {
        match self {
            Self::Key { key, .. } => Some(key.public_key()),
            Self::Service(service) => Some(&service.public_key),
            Self::Keyless(_) => None,
        }
    }

    /// Signs `statement`, and returns the bundle. `subject` is the bytes that the statement is
    /// about.
    pub fn sign(&self, statement: &Statement, subject: &[u8]) -> Result<Vec<u8>> {
        match self {
            Self::Key { key, .. } => Ok(key.sign(statement)?),
            Self::Service(service) => service.sign(statement, subject),
            Self::Keyless(keyless) => keyless.sign(statement),
        }
    }

    /// Signs a statement about `image`, with the image's OCI manifest as a second subject. That is
    /// the digest which cosign looks for in a registry.
    pub fn sign_about_image(&self, statement: &Statement, image: &[u8]) -> Result<Vec<u8>> {
        let measurement = statement.subjects().next().context("the statement has no subject")?;
        let manifest = image_manifest(measurement, image.len() as u64).descriptor();
        let mut statement = statement.clone();
        statement.subject.push(Resource::new("oci-manifest", manifest.digest));
        self.sign(&statement, image)
    }

    /// Returns the credential that this signer's bundles have.
    pub fn credential(&self) -> Result<Credential> {
        if let Some(key) = self.public_key() {
            return Ok(Credential::Key(key.fingerprint()));
        }
        // Only a certificate says who a keyless signer is, so it signs something that means nothing.
        const SUBJECT: &str = "ampoule identity check";
        let subject = Resource::new(SUBJECT, Digest::of(SUBJECT));
        let statement =
            Statement::new(subject, "urn:ampoule:identity-check:v1", &serde_json::json!({}));
        let bundle = Bundle::parse(&self.sign(&statement, SUBJECT.as_bytes())?)?;
        bundle.unverified_identity().context("the keyless certificate names nobody")
    }

    /// Returns the name of the file for this signer's statement of `kind`.
    pub fn bundle_name(&self, kind: Kind) -> String {
        let id = Digest::of(self.to_string());
        bundle_name(kind, self.public_key().map_or(id, PublicKey::fingerprint))
    }

    /// Signs each statement, and returns the bundles with their file names in an image folder.
    pub fn sign_all(
        &self,
        statements: &[Statement],
        image: &[u8],
    ) -> Result<Vec<(String, Vec<u8>)>> {
        let sign = |statement: &Statement| {
            let kind = statement.kind().context("this is not a statement about an image")?;
            Ok((self.bundle_name(kind), self.sign_about_image(statement, image)?))
        };
        statements.iter().map(sign).collect()
    }
}

impl std::fmt::Display for Signer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Key { key, development: None } => {
                write!(f, "key {}", key.public_key().fingerprint())
            }
            Self::Key { key, .. } => {
                write!(f, "the development key, {}", key.public_key().fingerprint())
            }
            Self::Service(service) => {
                write!(f, "key {}, through cosign", service.public_key.fingerprint())
            }
            Self::Keyless(keyless) => f.write_str(&keyless.identity),
        }
    }
}
