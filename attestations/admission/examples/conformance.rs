//! Speaks sigstore-conformance's `verify-bundle` protocol, through the code that admission uses.
//! The exit status is the answer.
// This program, unlike the library, reads the files that it is given.
#![allow(clippy::disallowed_methods)]

use std::fs::{self, File};
use std::path::PathBuf;

use ampoule_admission::PublicKey;
use ampoule_admission::bundle::{Bundle, Credential, SigstoreRoot};
use ampoule_admission::identity::Identity;
use ampoule_base::Digest;
use clap::Parser;

#[derive(Parser)]
enum Command {
    VerifyBundle {
        #[arg(long)]
        bundle: PathBuf,
        #[arg(long, required_unless_present = "key", requires = "certificate_oidc_issuer")]
        certificate_identity: Option<String>,
        #[arg(long)]
        certificate_oidc_issuer: Option<String>,
        #[arg(long, conflicts_with = "certificate_identity")]
        key: Option<PathBuf>,
        #[arg(long)]
        trusted_root: Option<PathBuf>,
        #[arg(value_name = "FILE|sha256:HEX")]
        artifact: String,
    },
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let Command::VerifyBundle {
        bundle,
        certificate_identity,
        certificate_oidc_issuer,
        key,
        trusted_root,
        artifact,
    } = Command::parse();
    let artifact = artifact.parse().or_else(|_| Digest::of_reader(File::open(&artifact)?))?;
    let root = match trusted_root {
        Some(path) => SigstoreRoot::from_json(&fs::read_to_string(path)?)?,
        None => SigstoreRoot::default(),
    };
    let key =
        key.map(fs::read_to_string).transpose()?.map(|pem| pem.parse::<PublicKey>()).transpose()?;

    let bundle = Bundle::parse(&fs::read(bundle)?)?;
    let signed = bundle.verify(artifact, &key, &root)?;
    let is_expected = match (&signed.credential, certificate_oidc_issuer) {
        (Credential::Certificate(claims), Some(issuer)) => {
            Identity::new(&issuer, certificate_identity.as_deref(), None, None)?.matches(claims)
        }
        (credential, _) => key.is_some_and(|key| *credential == Credential::Key(key.fingerprint())),
    };
    match (is_expected, signed.covers()) {
        (true, true) => Ok(()),
        (false, _) => Err(format!("signed by {}", signed.credential).into()),
        (_, false) => Err("the statement is about another artifact".into()),
    }
}
