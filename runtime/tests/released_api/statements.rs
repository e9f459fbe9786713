//! Every released item of the statements, bundles and signing in `ampoule-attestations`.

use crate::names::*;

// attestations::bundle

implements!(SigstoreRoot: Debug + Default + AutoTraits);
const _: fn(&str) -> Result<SigstoreRoot, String> = SigstoreRoot::from_json;

implements!(Bundle: Clone + Debug + AutoTraits);
const _: fn(&[u8]) -> Result<Bundle, BundleFault> = Bundle::parse;
const _: fn(&Bundle) -> bool = Bundle::is_attestation;
fn bundle_verify<'s, 'k>(
    this: &'s Bundle,
    artifact: Digest,
    keys: impl IntoIterator<Item = &'k PublicKey>,
    root: &SigstoreRoot,
) -> Result<Signed<'s>, BundleFault> {
    Bundle::verify(this, artifact, keys, root)
}
const _: fn(&Bundle) -> Result<Statement, BundleFault> = Bundle::unverified_statement;

is_enum!(Credential { Key(Digest), Certificate(CertificateClaims) });
implements!(Credential: Clone + Debug + Display + Eq + Serialize + AutoTraits);

is_struct!(CertificateClaims {
    issuer: String,
    identity: String,
    repository: Option<String>,
    git_ref: Option<String>,
});
implements!(CertificateClaims: Clone + Debug + Eq + Serialize + AutoTraits);

has_fields!(Signed { credential: Credential, timestamp: Option<Timestamp> });
implements!(Signed<'_>: Clone + Debug + AutoTraits);
fn signed_statement<'a>(this: &Signed<'_>) -> Result<Statement, BundleFault> {
    Signed::statement(this)
}
fn signed_covers<'a>(this: &Signed<'_>) -> bool {
    Signed::covers(this)
}

// attestations::sign

is_enum!(SigningError { NotAKey, WrongPassword, Unsupported, Library(_) });
implements!(SigningError: std::error::Error + Send + Sync + Unpin);

implements!(SigningKey: AutoTraits);
const _: fn() -> Result<SigningKey, SigningError> = SigningKey::generate;
const _: fn(&str, &[u8]) -> Result<SigningKey, SigningError> = SigningKey::decrypt;
const _: fn(&SigningKey, &[u8]) -> Result<String, SigningError> = SigningKey::encrypt;
const _: fn(&SigningKey) -> &PublicKey = SigningKey::public_key;
const _: fn(&SigningKey, &Statement) -> Result<Vec<u8>, SigningError> = SigningKey::sign;
const _: fn(&SigningKey, &str, &[u8]) -> Result<Vec<u8>, SigningError> = SigningKey::sign_envelope;
const _: (u32, u32, u32, i32) = attestations::sign::COMPRESSOR;
const _: fn(&[u8]) -> io::Result<Vec<u8>> = attestations::sign::compress;
const _: fn(&[(&str, &[u8])]) -> io::Result<Vec<Vec<u8>>> = attestations::sign::pieces;
fn sign_tar<'a>(members: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> io::Result<Vec<u8>> {
    attestations::sign::tar(members)
}
const _: fn(Kind, Digest) -> String = attestations::sign::bundle_name;

// attestations::statement

const _: fn(Audit) -> attestations::statement::audit::Audit = identity;
is_struct!(Audit {
    rules: Vec<String>,
    findings: Vec<Finding>,
    kernel_options: usize,
    files: Vec<AuditedFile>,
});
implements!(Audit: Clone + Debug + Default + DeserializeOwned + Eq + Serialize + AutoTraits);
const _: fn(&Audit) -> bool = Audit::passed;

const _: fn(Provenance) -> attestations::statement::provenance::Provenance = identity;
is_struct!(Provenance { build_definition: BuildDefinition, run_details: RunDetails });
implements!(Provenance: Clone + Debug + Default + DeserializeOwned + Eq + Serialize + AutoTraits);
fn provenance_checkouts(this: &Provenance) -> impl Iterator<Item = &Checkout> {
    Provenance::checkouts(this)
}

const _: fn(RevocationList) -> attestations::statement::revocations::RevocationList = identity;
is_struct!(RevocationList { serial: u64, issued: Timestamp, expires: Timestamp, revoked: Revoked });
implements!(RevocationList: Clone + Debug + DeserializeOwned + Eq + Serialize + AutoTraits);
const _: fn(&RevocationList) -> Statement = RevocationList::to_statement;
const _: fn(&Statement) -> Result<RevocationList, String> = RevocationList::from_statement;

const _: fn(Sbom) -> attestations::statement::sbom::Sbom = identity;
is_struct!(Sbom {
    bom_format: String,
    spec_version: String,
    metadata: attestations::statement::sbom::Metadata,
    components: Vec<Component>,
    dependencies: Vec<Dependency>,
});
implements!(Sbom: Clone + Debug + Default + DeserializeOwned + Eq + Serialize + AutoTraits);
const _: fn(&Sbom) -> Vec<&Component> = Sbom::all_components;
const _: &str = attestations::statement::PAYLOAD_TYPE;

is_struct!(Statement {
    statement_type: String,
    subject: Vec<Resource>,
    predicate_type: String,
    predicate: serde_json::Value,
});
implements!(Statement: Clone + Debug + DeserializeOwned + Eq + Serialize + AutoTraits);
const _: fn(Digest, &Predicate) -> Statement = Statement::about_image;
const _: fn(&[u8]) -> Option<Statement> = Statement::from_json;
const _: fn(&Statement) -> Vec<u8> = Statement::to_json;
fn statement_subjects(this: &Statement) -> impl Iterator<Item = Digest> {
    Statement::subjects(this)
}
const _: fn(&Statement) -> Option<Kind> = Statement::kind;

is_struct!(Resource {
    name: String,
    uri: String,
    digest: BTreeMap<String, String>,
    annotations: BTreeMap<String, serde_json::Value>,
});
implements!(Resource: Clone + Debug + Default + DeserializeOwned + Eq + Serialize + AutoTraits);
fn resource_new(name: impl Into<String>, digest: Digest) -> Resource {
    Resource::new(name, digest)
}
const _: fn(&Resource) -> Option<Digest> = Resource::sha256;

is_enum!(Kind { Provenance, Sbom, Audit });
implements!(Kind: Copy + Debug + DeserializeOwned + Display + Ord + Serialize + AutoTraits);
const _: [Kind; 3] = Kind::ALL;
const _: fn(Kind) -> &'static str = Kind::predicate_type;

is_enum!(Predicate { Provenance(Box<Provenance>), Sbom(Box<Sbom>), Audit(Audit) });
implements!(Predicate: Clone + Debug + Eq + Serialize + AutoTraits);
const _: fn(Kind, &serde_json::Value) -> serde_json::Result<Predicate> = Predicate::parse;
const _: fn(&Predicate) -> Kind = Predicate::kind;

// attestations::statement::audit

is_struct!(Finding { rule: String, message: String });
implements!(Finding: Clone + Debug + DeserializeOwned + Eq + Serialize + AutoTraits);

is_struct!(AuditedFile { path: String, executable: bool, size: u64, digest: Digest });
implements!(AuditedFile: Clone + Debug + DeserializeOwned + Eq + Serialize + AutoTraits);

// attestations::statement::provenance
const _: &str = attestations::statement::provenance::BUILD_TYPE;

is_struct!(BuildDefinition {
    build_type: String,
    external_parameters: ExternalParameters,
    internal_parameters: InternalParameters,
    resolved_dependencies: Vec<Resource>,
});
implements!(BuildDefinition: Clone + Debug + Default + DeserializeOwned + Eq + Serialize
    + AutoTraits);

is_struct!(ExternalParameters { tool: String, source: Checkout, recipe_source: Option<Checkout> });
implements!(ExternalParameters: Clone + Debug + Default + DeserializeOwned + Eq + Serialize
    + AutoTraits);

is_struct!(Checkout { repository: Option<String>, commit: Option<String>, dirty: Option<bool> });
implements!(Checkout: Clone + Debug + Default + DeserializeOwned + Eq + Serialize + AutoTraits);

is_struct!(InternalParameters { flags: BTreeMap<String, String>, steps: BTreeMap<String, String> });
implements!(InternalParameters: Clone + Debug + Default + DeserializeOwned + Eq + Serialize
    + AutoTraits);

is_struct!(RunDetails {
    builder: Builder,
    metadata: attestations::statement::provenance::Metadata,
});
implements!(RunDetails: Clone + Debug + Default + DeserializeOwned + Eq + Serialize + AutoTraits);

is_struct!(Builder { id: String, version: BTreeMap<String, String> });
implements!(Builder: Clone + Debug + Default + DeserializeOwned + Eq + Serialize + AutoTraits);

is_struct!(attestations::statement::provenance::Metadata {
    started_on: Option<Timestamp>,
    finished_on: Option<Timestamp>,
});
implements!(attestations::statement::provenance::Metadata: Clone + Debug + Default
    + DeserializeOwned + Eq + Serialize + AutoTraits);

implements!(Repository: Clone + Debug + DeserializeOwned + Display + Eq + FromStr + Serialize
    + AutoTraits);

// attestations::statement::revocations
const _: &str = attestations::statement::revocations::PREDICATE_TYPE;
const _: &str = attestations::statement::revocations::SUBJECT;

is_struct!(Revoked {
    measurements: BTreeSet<Digest>,
    keys: BTreeSet<attestations::statement::revocations::Fingerprint>,
    components: Vec<ComponentRange>,
});
implements!(Revoked: Clone + Debug + Default + DeserializeOwned + Eq + Serialize + AutoTraits);
const _: fn(&mut Revoked, Revoked) = Revoked::extend;
const _: fn(&Revoked, Digest) -> bool = Revoked::has_key;

is_struct!(attestations::statement::revocations::Fingerprint { 0: Digest });
const _: fn(Digest) -> attestations::statement::revocations::Fingerprint =
    attestations::statement::revocations::Fingerprint;
implements!(attestations::statement::revocations::Fingerprint: Copy + Debug + DeserializeOwned
    + Display + FromStr + Ord + Serialize + AutoTraits);

// attestations::statement::sbom

is_struct!(attestations::statement::sbom::Metadata { component: Option<Component> });
implements!(attestations::statement::sbom::Metadata: Clone + Debug + Default + DeserializeOwned
    + Eq + Serialize + AutoTraits);

is_struct!(Component {
    kind: String,
    reference: String,
    name: String,
    version: Option<String>,
    description: Option<String>,
    scope: Option<String>,
    hashes: Vec<attestations::statement::sbom::Hash>,
    licenses: Vec<License>,
    purl: Option<String>,
    cpe: Option<String>,
    pedigree: Option<serde_json::Value>,
    properties: Option<serde_json::Value>,
    components: Vec<Component>,
});
implements!(Component: Clone + Debug + Default + DeserializeOwned + Eq + Serialize + AutoTraits);

is_struct!(attestations::statement::sbom::Hash { alg: String, content: String });
implements!(attestations::statement::sbom::Hash: Clone + Debug + DeserializeOwned + Eq + Serialize
    + AutoTraits);

is_struct!(License { expression: String });
implements!(License: Clone + Debug + Default + DeserializeOwned + Eq + Serialize + AutoTraits);

is_struct!(Dependency { reference: String, depends_on: Vec<String> });
implements!(Dependency: Clone + Debug + Default + DeserializeOwned + Eq + Serialize + AutoTraits);
