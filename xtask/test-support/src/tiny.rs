//! Makes tiny images with real signatures, for tests that boot nothing.

use ampoule_admission::archive::MEMBERS;
use ampoule_admission::candidate::BundleFile;
use ampoule_admission::sign::{SigningKey, compress, pieces};
use ampoule_admission::statement::{Kind, Statement};
use ampoule_admission::{Candidate, Expected, HostState, Policy, Refusal, VerifiedImage, admit};
use ampoule_base::Digest;
use ampoule_base::files::{ReadError, ReadFault};
use ampoule_base::toml_file::{LineError, TomlFile};
use jiff::Timestamp;
use serde_json::{Value, json};

/// The manifest of the tool `tiny`, as JSON.
pub const MANIFEST: &str = include_str!("../../../attestations/tests/fixtures/manifest.json");

/// Returns the names and contents of an image's members: `manifest`, and placeholders for the rest.
pub fn members(manifest: &str) -> Vec<(&'static str, &[u8])> {
    MEMBERS
        .into_iter()
        .zip([manifest, "a kernel", "CONFIG_A=y\n", "an initrd"].map(str::as_bytes))
        .collect()
}

/// Packs `members` into a compressed image archive.
pub fn pack<'a>(members: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Vec<u8> {
    let pieces = pieces(&Vec::from_iter(members)).unwrap();
    pieces.iter().flat_map(|piece| compress(piece).unwrap()).collect()
}

/// Returns the archive of an image with [`MANIFEST`].
pub fn image() -> Vec<u8> {
    pack(members(MANIFEST))
}

/// Returns a minimal provenance predicate that names `source`.
pub fn provenance(source: Value) -> Value {
    json!({
        "buildDefinition": { "buildType": "urn:ampoule:build:v1", "externalParameters": { "source": source } },
        "runDetails": { "builder": { "id": "test" } },
    })
}

/// Returns an unsigned in-toto statement about `image`.
pub fn statement(image: &[u8], kind: Kind, predicate: Value) -> Statement {
    serde_json::from_value(json!({
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{ "name": "image.tar.zst", "digest": { "sha256": Digest::of(image).hex() } }],
        "predicateType": kind.predicate_type(),
        "predicate": predicate,
    }))
    .unwrap()
}

/// A signer with a freshly generated key.
pub struct Party(pub SigningKey);

impl Party {
    pub fn new() -> Self {
        Self(SigningKey::generate().unwrap())
    }

    /// Returns the policy's `[[signer]]` table that trusts this party as `name`.
    pub fn entry(&self, name: &str) -> String {
        format!("[[signer]]\nname = '{name}'\nkeys = [{}]\n", self.key())
    }

    /// Returns the public key as a one-line TOML string.
    pub fn key(&self) -> String {
        format!("{:?}", self.0.public_key().to_string())
    }

    pub fn fingerprint(&self) -> Digest {
        self.0.public_key().fingerprint()
    }

    /// Returns a bundle in which this party signs `predicate` about `image`.
    pub fn attests(&self, image: &[u8], kind: Kind, predicate: Value) -> Vec<u8> {
        self.0.sign(&statement(image, kind, predicate)).unwrap()
    }

    /// Returns a bundle in which this party signs minimal provenance for `image`.
    pub fn vouches(&self, image: &[u8]) -> Vec<u8> {
        self.attests(image, Kind::Provenance, provenance(json!({})))
    }
}

/// Parses a policy that has `body` after its `format` line.
pub fn parse_policy(body: &str) -> Result<Policy, LineError> {
    parse_file(&TomlFile { path: "policy.toml".into(), text: format!("format = 1\n{body}") })
}

/// Parses a whole policy file. Any file that the policy names is reported as missing.
pub fn parse_file(file: &TomlFile) -> Result<Policy, LineError> {
    let missing = ReadFault::Io(std::io::ErrorKind::NotFound.into());
    Policy::parse(file, |path| Err(ReadError { path: path.into(), cause: missing }))
}

/// Returns the state of a host with no revocation list, at the current time.
pub fn now() -> HostState {
    HostState::at(Timestamp::now())
}

/// Does the same as [`parse_policy`], but panics on an error.
pub fn policy(body: &str) -> Policy {
    parse_policy(body).unwrap()
}

/// Returns `image` with its `bundles`, each named by its index, ready for admission.
pub fn candidate(image: &[u8], bundles: &[Vec<u8>]) -> Candidate {
    let file = |(index, bytes): (usize, &Vec<u8>)| BundleFile {
        name: index.to_string(),
        contents: Ok(bytes.clone()),
    };
    Candidate::new(image.to_vec(), bundles.iter().enumerate().map(file).collect())
}

/// Admits or refuses `image` under `policy`, at the current time.
pub fn verdict(
    policy: &Policy,
    image: &[u8],
    bundles: &[Vec<u8>],
) -> Result<VerifiedImage, Refusal> {
    admit(&candidate(image, bundles), policy, &Expected::default(), &now())
}

/// Returns `admitted`, or the code of the refusal that [`verdict`] gives.
pub fn code(policy: &Policy, image: &[u8], bundles: &[Vec<u8>]) -> &'static str {
    verdict(policy, image, bundles).map_or_else(|refusal| refusal.code(), |_| "admitted")
}
