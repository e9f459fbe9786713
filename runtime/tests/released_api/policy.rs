//! Every released item of the policy and the egress rules in `ampoule-attestations`.

use crate::names::*;

// attestations::egress

implements!(EgressRule: Clone + Debug + DeserializeOwned + Display + Eq + FromStr + Serialize
    + AutoTraits);
const _: fn(&EgressRule, &Origin) -> bool = EgressRule::reaches;
const _: fn(&EgressRule, &str, &Target) -> bool = EgressRule::allows;

is_struct!(Origin { is_tls: bool, host: url::Host, port: u16 });
implements!(Origin: Clone + Debug + DeserializeOwned + Display + Eq + FromStr + Serialize
    + AutoTraits);
const _: fn(bool) -> u16 = Origin::usual_port;
const _: fn(bool, &str) -> Option<Origin> = Origin::from_authority;
const _: fn(&Origin) -> String = Origin::authority;

is_struct!(Target { origin: Origin, path: String, query: Option<String> });
implements!(Target: Clone + Debug + Display + Eq + FromStr + AutoTraits);
const _: fn(&Target) -> String = Target::path_and_query;
const _: fn(&Target) -> bool = Target::may_climb;

// attestations::policy::egress

is_struct!(EgressPolicy {
    allow: Option<Vec<EgressRule>>,
    allow_addresses: Vec<AddressRange>,
    proxy: Option<UpstreamProxy>,
    roots: Vec<PathBuf>,
    content_types: Option<Vec<MediaRange>>,
    max_requests: NonZero<u32>,
    max_requests_a_second: NonZero<u32>,
    max_request_size: Size,
    max_response_size: Size,
    max_inspected_size: Size,
    deny: Vec<DenyRule>,
    secrets: Vec<Secret>,
});
implements!(EgressPolicy: Debug + Default + DeserializeOwned + AutoTraits);

is_struct!(AddressRange { 0: ipnet::IpNet });
const _: fn(ipnet::IpNet) -> AddressRange = AddressRange;
implements!(AddressRange: Debug + DeserializeOwned + TryFrom<String> + AutoTraits);

is_struct!(UpstreamProxy { 0: url::Url });
const _: fn(url::Url) -> UpstreamProxy = UpstreamProxy;
implements!(UpstreamProxy: Debug + DeserializeOwned + TryFrom<String> + AutoTraits);

implements!(MediaRange: Debug + DeserializeOwned + TryFrom<String> + AutoTraits);
const _: fn(&MediaRange, &str) -> bool = MediaRange::contains;

is_struct!(DenyRule { pattern: _, places: BTreeSet<Place> });
implements!(DenyRule: Debug + DeserializeOwned + AutoTraits);

is_enum!(Place { Url, RequestHeaders, RequestBody, ResponseHeaders, ResponseBody });
implements!(Place: Copy + Debug + DeserializeOwned + Ord + AutoTraits);

is_struct!(Secret {
    origin: Origin,
    header: String,
    prefix: String,
    source: SecretSource,
    tools: Option<BTreeSet<ToolName>>,
});
implements!(Secret: Debug + DeserializeOwned + AutoTraits);

is_enum!(SecretSource { File(PathBuf), Variable(String) });
implements!(SecretSource: Debug + AutoTraits);

// attestations::policy

is_enum!(Addition { NewSigner, NewCredential, AlreadyTrusted });
implements!(Addition: Clone + Debug + Eq + AutoTraits);

is_enum!(NewCredential { Key(PublicKey), Identity(Identity) });
implements!(NewCredential: Clone + Debug + AutoTraits);

implements!(PolicyEditor: AutoTraits);
const _: fn(&Path) -> Result<PolicyEditor, PolicyError> = PolicyEditor::open;
const _: fn(
    PolicyEditor,
    &NewCredential,
    Option<SignerName>,
    BTreeSet<ToolName>,
) -> Result<(SignerName, Addition), PolicyError> = PolicyEditor::add;
const _: fn(PolicyEditor, &SignerName) -> Result<(), PolicyError> = PolicyEditor::remove_signer;
const _: fn(PolicyEditor, Digest) -> Result<SignerName, PolicyError> = PolicyEditor::remove_key;
const _: fn(&PolicyEditor, &SignerName) -> bool = PolicyEditor::has_signer;

is_struct!(Identity { issuer: String, subject: Subject });
implements!(Identity: Clone + Debug + Display + Eq + AutoTraits);
const _: fn(&str, Option<&str>, Option<&str>, Option<&str>) -> Result<Identity, String> =
    Identity::new;
const _: fn(&Identity, &CertificateClaims) -> bool = Identity::matches;

is_enum!(Subject { Exact(String), Source { repository: Repository, git_ref: String } });
implements!(Subject: Clone + Debug + Display + Eq + AutoTraits);

is_enum!(ListFault {
    NotConfigured,
    Missing,
    Invalid(String),
    WrongSigner { expected: SignerName, found: SignerName },
    RevokedKey(Digest),
    TooOld { found: u64, minimum: u64 },
    ReusedSerial(u64),
    Expired(Timestamp),
    Store(String),
});
implements!(ListFault: Clone + Eq + std::error::Error + AutoTraits);

is_struct!(ListStore { 0: PathBuf });
const _: fn(PathBuf) -> ListStore = ListStore;
implements!(ListStore: Clone + Debug + AutoTraits);

is_enum!(Update { Installed(RevocationList, Vec<String>), Unchanged(RevocationList) });
implements!(Update: Clone + Debug + Eq + AutoTraits);
const _: u32 = attestations::policy::FORMAT;

is_struct!(Signer {
    name: SignerName,
    keys: Vec<PublicKey>,
    identities: Vec<Identity>,
    tools: Option<BTreeSet<ToolName>>,
});
implements!(Signer: Clone + Debug + Eq + AutoTraits);
const _: fn(&Signer, &ToolName) -> bool = Signer::may_sign;

is_struct!(IsolationRules {
    allow_emulation: bool,
    allow_wasm: Option<bool>,
    minimum: Option<Isolation>,
    tools: BTreeMap<ToolName, Isolation>,
    cold_boot: bool,
    vmm_digests: Option<VmmDigests>,
});
implements!(IsolationRules: Clone + Debug + Default + DeserializeOwned + AutoTraits);

implements!(VmmDigests: Clone + Debug + DeserializeOwned + TryFrom<BTreeSet<Digest>> + AutoTraits);
const _: fn(&VmmDigests, Digest) -> bool = VmmDigests::contains;

is_enum!(PolicyError {
    Missing(PathBuf),
    Unreadable(ReadError),
    Invalid(LineError),
    Edit(String),
    Io(io::Error),
});
implements!(PolicyError: From<LineError> + From<io::Error> + std::error::Error + Send + Sync
    + Unpin);
