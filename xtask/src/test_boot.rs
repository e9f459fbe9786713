//! Boots an image that nobody has signed yet. The builder cannot skip admission either: it signs
//! with a key that it then forgets.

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

/// The policy of a test boot, without its signer. A tool reaches the gateway, TLS and all, and
/// every request ends there, since a build has no network.
const POLICY: &str = "format = 1
isolation = { minimum = 'microvm', allow-emulation = true }
egress.deny = [{ pattern = '.', in = ['url'] }]";

/// An image that was admitted under a throwaway key, and a launcher to run it.
pub struct TestBoot {
    pub image: VerifiedImage,
    pub launcher: Launcher,
}

impl TestBoot {
    pub fn new(image: &[u8]) -> Result<Self> {
        static FALLBACK_NOTICE: Once = Once::new();
        let key = SigningKey::generate()?;
        let text = format!(
            "{POLICY}\n[[signer]]\nname = 'test boot'\nkeys = ['''{}''']",
            key.public_key()
        );
        let policy = HostPolicy::parse(&TomlFile { path: "the test boot's policy".into(), text })?;
        let statement =
            Statement::about_image(Digest::of(image), &Predicate::Provenance(Box::default()));
        let bundle = BundleFile { name: "test boot".into(), contents: Ok(key.sign(&statement)?) };
        Ok(Self {
            image: policy
                .admit(&Candidate::new(image.to_vec(), vec![bundle]), &Expected::default())?,
            launcher: Launcher::new(&policy, Preferences::default())?.on_fallback(|notice| {
                FALLBACK_NOTICE.call_once(|| printer::status("Testing", notice))
            }),
        })
    }
}
