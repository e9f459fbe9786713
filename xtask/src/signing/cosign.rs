//! Signs with keys in a KMS or a token, by handing their URI to cosign.

use std::fs;

use ampoule_admission::PublicKey;
use ampoule_admission::bundle::{Bundle, SigstoreRoot};
use ampoule_admission::candidate::IMAGE_FILE;
use ampoule_admission::statement::Statement;
use ampoule_base::Digest;
use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::process::stdout_of;

/// Two of cosign's flags, with files for them that name no service. With these, cosign contacts
/// nothing but the key's own service.
const NO_SERVICES: [(&str, &str); 2] = [
    ("signing-config", r#"{"mediaType":"application/vnd.dev.sigstore.signingconfig.v0.2+json"}"#),
    (
        "trusted-root",
        r#"{"mediaType":"application/vnd.dev.sigstore.trustedroot+json;version=0.1"}"#,
    ),
];

/// A key that cosign reaches by its URI.
pub struct KeyService {
    uri: String,
    pub public_key: PublicKey,
}

impl KeyService {
    pub fn open(uri: &str) -> Result<Self> {
        let shell = Shell::new()?;
        let pem = stdout_of(cmd!(shell, "cosign public-key --key={uri}"))
            .context("a key URI needs cosign 3 on PATH, and access to the key")?;
        Ok(Self { uri: uri.into(), public_key: pem.parse().context("cannot sign with that key")? })
    }

    pub fn sign(&self, statement: &Statement, subject: &[u8]) -> Result<Vec<u8>> {
        let folder = tempfile::tempdir()?;
        let path = |name: &str| folder.path().join(name);
        let shell = Shell::new()?;
        let uri = &self.uri;
        let predicate_type = &statement.predicate_type;
        let mut cosign =
            cmd!(shell, "cosign attest-blob --key={uri} --yes --type {predicate_type}");
        let inputs = NO_SERVICES.map(|(flag, json)| (flag, json.as_bytes().to_vec()));
        for (flag, contents) in inputs.into_iter().chain([("statement", statement.to_json())]) {
            fs::write(path(flag), contents)?;
            cosign = cosign.arg(format!("--{flag}")).arg(path(flag));
        }
        fs::write(path(IMAGE_FILE), subject)?;
        stdout_of(cosign.arg("--bundle").arg(path("bundle")).arg(path(IMAGE_FILE)))?;

        let bundle = fs::read(path("bundle"))?;
        let parsed = Bundle::parse(&bundle)?;
        let signed =
            parsed.verify(Digest::of(subject), [&self.public_key], &SigstoreRoot::default());
        let signed =
            signed.and_then(|signed| signed.statement()).context("cosign's bundle is unusable")?;
        ensure!(
            signed == *statement,
            "cosign signed something other than the statement that it was given"
        );
        Ok(bundle)
    }
}
