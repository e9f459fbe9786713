//! Tiny images with real signatures.

use ampoule_attestations::archive::MEMBERS;
use ampoule_attestations::folder::BundleFile;
use ampoule_attestations::sign::{SigningKey, compress, pieces};
use ampoule_attestations::statement::{Kind, Statement};
use ampoule_attestations::toml_file::{LineError, TomlFile};
use ampoule_attestations::{Candidate, Digest, Expected, Policy, Refusal, VerifiedImage, admit};
use serde_json::{Value, json};

pub const MANIFEST: &str = include_str!("../fixtures/manifest.json");

pub fn members(manifest: &str) -> Vec<(&'static str, &[u8])> {
    MEMBERS
        .into_iter()
        .zip([manifest, "a kernel", "CONFIG_A=y\n", "an initrd"].map(str::as_bytes))
        .collect()
}

pub fn pack<'a>(members: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Vec<u8> {
    let pieces = pieces(&Vec::from_iter(members)).unwrap();
    pieces.iter().flat_map(|piece| compress(piece).unwrap()).collect()
}

pub fn image() -> Vec<u8> {
    pack(members(MANIFEST))
}

pub fn provenance(source: Value) -> Value {
    json!({
        "buildDefinition": { "buildType": "urn:ampoule:build:v1", "externalParameters": { "source": source } },
        "runDetails": { "builder": { "id": "test" } },
    })
}

pub fn statement(image: &[u8], kind: Kind, predicate: Value) -> Statement {
    serde_json::from_value(json!({
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{ "name": "image.tar.zst", "digest": { "sha256": Digest::of(image).hex() } }],
        "predicateType": kind.predicate_type(),
        "predicate": predicate,
    }))
    .unwrap()
}

pub struct Party(pub SigningKey);

impl Party {
    pub fn new() -> Self {
        Self(SigningKey::generate().unwrap())
    }

    /// A `[[signer]]` table.
    pub fn entry(&self, name: &str) -> String {
        format!("[[signer]]\nname = '{name}'\nkeys = [{}]\n", self.key())
    }

    /// The public key as a one-line TOML string.
    pub fn key(&self) -> String {
        format!("{:?}", self.0.public_key().to_string())
    }

    pub fn fingerprint(&self) -> Digest {
        self.0.public_key().fingerprint()
    }

    pub fn attests(&self, image: &[u8], kind: Kind, predicate: Value) -> Vec<u8> {
        self.0.sign(&statement(image, kind, predicate)).unwrap()
    }

    pub fn vouches(&self, image: &[u8]) -> Vec<u8> {
        self.attests(image, Kind::Provenance, provenance(json!({})))
    }
}

pub fn parse_policy(body: &str) -> Result<Policy, LineError> {
    Policy::parse(&TomlFile { path: "policy.toml".into(), text: format!("format = 1\n{body}") })
}

pub fn policy(body: &str) -> Policy {
    parse_policy(body).unwrap()
}

pub fn candidate(image: &[u8], bundles: &[Vec<u8>]) -> Candidate {
    let file = |(index, bytes): (usize, &Vec<u8>)| BundleFile {
        name: index.to_string(),
        contents: Ok(bytes.clone()),
    };
    Candidate::new(image.to_vec(), bundles.iter().enumerate().map(file).collect())
}

pub fn verdict(
    policy: &Policy,
    image: &[u8],
    bundles: &[Vec<u8>],
) -> Result<VerifiedImage, Refusal> {
    admit(&candidate(image, bundles), policy, &Expected::default())
}

/// `admitted`, or the refusal's code.
pub fn code(policy: &Policy, image: &[u8], bundles: &[Vec<u8>]) -> &'static str {
    verdict(policy, image, bundles).map_or_else(|refusal| refusal.code(), |_| "admitted")
}
