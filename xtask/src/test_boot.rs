//! Boots an image that nobody has signed yet. The builder has no way round the gate either: it
//! signs with a key that it then forgets.

use std::sync::Once;

use ampoule_admission::candidate::BundleFile;
use ampoule_admission::sign::SigningKey;
use ampoule_admission::statement::{Predicate, Statement};
use ampoule_admission::{Candidate, Expected, VerifiedImage};
use ampoule_base::Digest;
use ampoule_base::toml_file::TomlFile;
use ampoule_engine::{Launcher, Preferences};
use ampoule_store::HostPolicy;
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
        let policy = HostPolicy::parse(&TomlFile { path: "the test boot's policy".into(), text })?;
        let statement =
            Statement::about_image(Digest::of(image), &Predicate::Provenance(Box::default()));
        let bundle = BundleFile { name: "test boot".into(), contents: Ok(key.sign(&statement)?) };
        Ok(Self {
            image: policy
                .admit(&Candidate::new(image.to_vec(), vec![bundle]), &Expected::default())?,
            launcher: Launcher::new(&policy, Preferences::default())?
                .on_fallback(|notice| TOLD.call_once(|| printer::status("Testing", notice))),
        })
    }
}
