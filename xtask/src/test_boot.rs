//! Boots an image that nobody has signed yet. The builder has no way round the gate either: it
//! signs with a key that it then forgets.

use std::sync::Once;

use ampoule::{Launcher, Preferences};
use ampoule_attestations::folder::BundleFile;
use ampoule_attestations::sign::SigningKey;
use ampoule_attestations::statement::{Predicate, Statement};
use ampoule_attestations::toml_file::TomlFile;
use ampoule_attestations::{Candidate, Digest, Expected, Policy, VerifiedImage, admit};
use anyhow::Result;

use crate::printer;

/// A tool reaches the gateway, TLS and all, and every request ends there: a build has no network.
const RULES: &str = "format = 1
isolation = { minimum = 'microvm', allow-emulation = true }
egress.deny = [{ pattern = '.', in = ['url'] }]";

pub struct TestBoot {
    pub image: VerifiedImage,
    pub launcher: Launcher,
}

impl TestBoot {
    pub fn new(image: &[u8]) -> Result<Self> {
        static TOLD: Once = Once::new();
        let key = SigningKey::generate()?;
        let text =
            format!("{RULES}\n[[signer]]\nname = 'test boot'\nkeys = ['''{}''']", key.public_key());
        let policy = Policy::parse(&TomlFile { path: "the test boot's policy".into(), text })?;
        let statement =
            Statement::about_image(Digest::of(image), &Predicate::Provenance(Box::default()));
        let bundle = BundleFile { name: "test boot".into(), contents: Ok(key.sign(&statement)?) };
        Ok(Self {
            image: admit(
                &Candidate::new(image.to_vec(), vec![bundle]),
                &policy,
                &Expected::default(),
            )?,
            launcher: Launcher::new(&policy, Preferences::default())?
                .on_fallback(|notice| TOLD.call_once(|| printer::status("Testing", notice))),
        })
    }
}
