//! Every released item of admission, the image format and the helpers in `ampoule-attestations`.

use crate::names::*;

// attestations::archive

implements!(Member: Debug + AutoTraits);
const _: fn(&Member) -> u64 = Member::length;
const _: fn(&Member) -> io::Result<Vec<u8>> = Member::to_vec;
const _: fn(&Member) -> io::Result<&SealedBytes> = Member::sealed;
const _: [&str; 4] = attestations::archive::MEMBERS;

is_struct!(Contents {
    manifest: Manifest,
    kernel: Option<Member>,
    kernel_config: Option<Member>,
    initrd: Member,
});
implements!(Contents: Debug + AutoTraits);

is_enum!(ArchiveFault {
    Corrupt(String),
    UnknownMember(String),
    RepeatedMember(&'static str),
    MissingMember(&'static str),
    NotAFile(&'static str),
    TrailingData,
    TooLarge(&'static str, Size),
    Manifest(String),
});
implements!(ArchiveFault: Clone + Eq + From<io::Error> + std::error::Error + AutoTraits);
const _: fn(&[u8]) -> Result<Contents, ArchiveFault> = attestations::archive::unpack_unverified;

// attestations::files

is_struct!(ReadError { path: PathBuf, cause: ReadFault });
implements!(ReadError: std::error::Error + Send + Sync + Unpin);
const _: fn(&ReadError) -> bool = ReadError::is_not_found;

is_enum!(ReadFault { Io(io::Error), TooLarge(Size), NotRegular, NotText });
implements!(ReadFault: std::error::Error + Send + Sync + Unpin);
const _: fn(&Path, Size) -> Result<Vec<u8>, ReadError> = attestations::files::read_regular;
const _: fn(&Path, Size) -> Result<String, ReadError> = attestations::files::read_text;
fn files_read_to_limit(source: impl Read, limit: Size) -> Result<Vec<u8>, ReadFault> {
    attestations::files::read_to_limit(source, limit)
}
const _: fn(&Path, &[u8]) -> io::Result<()> = attestations::files::write_atomically;
const _: fn(&Path) -> io::Result<File> = attestations::files::lock_folder;
const _: fn(&str, &Path, &io::Error) -> io::Error = attestations::files::failed_to;

// attestations::folder
const _: &str = attestations::folder::IMAGE_FILE;
const _: &str = attestations::folder::BUNDLE_SUFFIX;

is_struct!(BundleFile { name: String, contents: Result<Vec<u8>, String> });
implements!(BundleFile: Clone + Debug + AutoTraits);

is_enum!(FolderError { Unreadable(ReadError), Refused(Refusal) });
implements!(FolderError: std::error::Error + Send + Sync + Unpin);
const _: fn(&OsStr) -> bool = attestations::folder::is_bundle_name;

// attestations

const _: fn(Candidate) -> attestations::folder::Candidate = identity;
implements!(Candidate: Clone + Debug + AutoTraits);
const _: fn(Vec<u8>, Vec<BundleFile>) -> Candidate = Candidate::new;
const _: fn(&Path) -> Result<Candidate, FolderError> = Candidate::read;
const _: fn(&Candidate) -> Digest = Candidate::measurement;
const _: fn(&Candidate) -> &[u8] = Candidate::image;
const _: fn(&Candidate) -> &[BundleFile] = Candidate::bundles;

const _: fn(Manifest) -> attestations::manifest::Manifest = identity;
is_struct!(Manifest {
    format: u32,
    protocol: u32,
    platform: Platform,
    tool: Tool,
    boot: Option<attestations::manifest::Boot>,
    capabilities: Capabilities,
});
implements!(Manifest: Clone + Debug + DeserializeOwned + Eq + Serialize + AutoTraits);
const _: fn(&[u8]) -> Result<Manifest, String> = Manifest::from_json;
const _: fn(&Manifest) -> Vec<u8> = Manifest::to_json;

const _: fn(Policy) -> attestations::policy::Policy = identity;
implements!(Policy: Debug + AutoTraits);
const _: fn(&Policy) -> Result<Option<RevocationList>, ListFault> = Policy::revocation_list;
const _: fn(&Policy, &[u8]) -> Result<RevocationList, ListFault> = Policy::read_revocation_list;
const _: fn(&Policy, &[u8]) -> Result<Update, ListFault> = Policy::install_revocation_list;
const _: fn(&Path) -> Result<Policy, PolicyError> = Policy::load;
const _: fn(&TomlFile) -> Result<Policy, LineError> = Policy::parse;
const _: fn(Policy, ListStore) -> Policy = Policy::with_list_store;
const _: fn(&Policy) -> Digest = Policy::digest;
const _: fn(&Policy) -> &[Signer] = Policy::signers;
const _: fn(&Policy) -> usize = Policy::quorum;
const _: fn(&Policy) -> &IsolationRules = Policy::isolation;

const _: fn(InvalidValue) -> attestations::text::InvalidValue = identity;
implements!(InvalidValue: Clone + Eq + std::error::Error + AutoTraits);
const _: fn(&str, &'static str) -> InvalidValue = InvalidValue::new;

is_struct!(Assessment {
    measurement: Digest,
    manifest: Option<Manifest>,
    bundles: Vec<BundleReport>,
    checks: Vec<Check>,
    verdict: Result<VerifiedImage, Refusal>,
});
implements!(Assessment: Debug + AutoTraits);

is_struct!(Attestation {
    signer: SignerName,
    credential: Credential,
    timestamp: Option<Timestamp>,
    statement: Statement,
    predicate: Predicate,
});
implements!(Attestation: Clone + Debug + AutoTraits);

is_enum!(BundleFault {
    Unreadable(String),
    Malformed(String),
    PlainSignature,
    Sigstore(String),
    UntrustedKey(Option<Digest>),
    UntrustedIdentity(String),
    BadSignature(Digest),
    RevokedKey { signer: SignerName, key: Digest },
    PayloadType(String),
    NotAStatement,
    PredicateType(String),
    MalformedPredicate { kind: Kind, cause: String },
    OtherImage { signed: Digest, signer: SignerName },
});
implements!(BundleFault: Clone + Ord + std::error::Error + AutoTraits);
const _: fn(&BundleFault) -> &'static str = BundleFault::code;

is_struct!(BundleReport { file: String, outcome: Result<Attestation, BundleFault> });
implements!(BundleReport: Clone + Debug + AutoTraits);

is_struct!(Check { rule: Rule, outcome: Result<String, Refusal> });
implements!(Check: Clone + Debug + AutoTraits);

is_struct!(Expected { name: Option<ToolName>, measurement: Option<Digest> });
implements!(Expected: Clone + Debug + Default + AutoTraits);

has_variants!(Refusal {
    ImageTooLarge { limit: Size },
    TooManyBundles { limit: usize },
    NoBundle,
    UnusableBundle { file: String, fault: BundleFault },
    OtherImage { measured: Digest, signed: Digest, signer: SignerName },
    MalformedImage(ArchiveFault),
    OtherTool { expected: ToolName, found: ToolName },
    OtherMeasurement { expected: Digest, measured: Digest },
    OutOfScope { signer: SignerName, tool: ToolName },
    NoQuorum { needed: usize, found: Vec<SignerName>, revoked: Vec<SignerName> },
    MissingAttestation(Kind),
    TooFewAttestations { kind: Kind, needed: usize, found: Vec<SignerName> },
    FailedAudit { signer: SignerName },
    OtherRepository { signer: SignerName, expected: Vec<Repository>, found: Option<String> },
    DirtyTree { signer: SignerName },
    NoTimestamp { signer: SignerName },
    TooOld { signer: SignerName, signed: Timestamp, max_age: Span },
    RevokedImage(Digest),
    RevokedComponent { component: String, range: ComponentRange },
    BelowMinimum { found: String, minimum: String },
    RevocationList(ListFault),
});
implements!(Refusal: Clone + Eq + std::error::Error + AutoTraits);
const _: fn(&Refusal) -> &'static str = Refusal::code;
const _: fn(&Refusal) -> &'static str = Refusal::hint;

is_enum!(Rule {
    RevocationList,
    Signature,
    Format,
    Requested,
    RevokedMeasurements,
    Quorum,
    SourceRepository,
    CleanTree,
    MaxAge,
    Attestations,
    RevokedComponents,
    Minimum,
});
implements!(Rule: Copy + Debug + Display + Eq + AutoTraits);

implements!(VerifiedImage: Debug + AutoTraits);
const _: fn(&VerifiedImage) -> Digest = VerifiedImage::measurement;
const _: fn(&VerifiedImage) -> &Manifest = VerifiedImage::manifest;
const _: fn(&VerifiedImage) -> Option<&Member> = VerifiedImage::kernel;
const _: fn(&VerifiedImage) -> Option<&Member> = VerifiedImage::kernel_config;
const _: fn(&VerifiedImage) -> &Member = VerifiedImage::initrd;
const _: fn(&VerifiedImage) -> &[SignerName] = VerifiedImage::signers;
const _: fn(&VerifiedImage) -> &Arc<EgressPolicy> = VerifiedImage::egress_policy;
const _: fn(&VerifiedImage) -> &[Attestation] = VerifiedImage::attestations;
const _: fn(&Candidate, &Policy, &Expected) -> Result<VerifiedImage, Refusal> = attestations::admit;
const _: fn(&Candidate, &Policy, &Expected) -> Assessment = attestations::assess;

implements!(Digest: Copy + Debug + DeserializeOwned + Display + FromStr + Hash + Ord + Serialize
    + AutoTraits);
fn digest_of(bytes: impl AsRef<[u8]>) -> Digest {
    Digest::of(bytes)
}
fn digest_of_reader(source: impl Read) -> io::Result<Digest> {
    Digest::of_reader(source)
}
const _: fn(&str) -> Result<Digest, InvalidValue> = Digest::from_hex;
const _: fn(&Digest) -> &[u8; 32] = Digest::as_bytes;
const _: fn(&Digest) -> String = Digest::hex;
const _: fn(&Digest) -> String = Digest::short_hex;

implements!(Hasher: Clone + Default + Write + AutoTraits);
const _: fn(&mut Hasher, &[u8]) = Hasher::update;
const _: fn(Hasher) -> Digest = Hasher::finish;

implements!(PublicKey: Clone + Debug + DeserializeOwned + Display + Eq + FromStr + Serialize
    + AutoTraits);
// The error's type has no public name.
fn public_key_from_der(der: Vec<u8>) -> Result<PublicKey, impl std::error::Error + Clone + Eq> {
    PublicKey::from_der(der)
}
const _: fn(&PublicKey) -> Digest = PublicKey::fingerprint;

implements!(SignerName: Clone + Debug + DeserializeOwned + Display + FromStr + Hash + Ord
    + Serialize + AutoTraits);
const _: fn(&SignerName) -> &str = SignerName::as_str;

implements!(ToolName: Clone + Debug + DeserializeOwned + Display + FromStr + Hash + Ord + Serialize
    + AutoTraits);
const _: fn(&ToolName) -> &str = ToolName::as_str;

implements!(SealedBytes: AsFd + Debug + AutoTraits);
fn sealed_bytes_copy_from(name: &str, source: impl Read) -> io::Result<SealedBytes> {
    SealedBytes::copy_from(name, source)
}
fn sealed_bytes_fill(
    name: &str,
    write: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<SealedBytes> {
    SealedBytes::fill(name, write)
}
const _: fn(&SealedBytes) -> u64 = SealedBytes::length;
const _: fn(&SealedBytes) -> io::Result<Vec<u8>> = SealedBytes::to_vec;

implements!(Size: Copy + Debug + DeserializeOwned + Display + FromStr + Ord + Serialize
    + AutoTraits);
const _: fn(u64) -> Size = Size::new;
const fn size_new_is_const(bytes: u64) -> Size {
    Size::new(bytes)
}
const _: fn(u64) -> Size = Size::kib;
const fn size_kib_is_const(count: u64) -> Size {
    Size::kib(count)
}
const _: fn(u64) -> Size = Size::mib;
const fn size_mib_is_const(count: u64) -> Size {
    Size::mib(count)
}
const _: fn(Size) -> u64 = Size::bytes;
const fn size_bytes_is_const(this: Size) -> u64 {
    Size::bytes(this)
}

implements!(Span: Copy + Debug + DeserializeOwned + Display + FromStr + Ord + Serialize
    + AutoTraits);
const _: fn(u32) -> Span = Span::seconds;
const fn span_seconds_is_const(count: u32) -> Span {
    Span::seconds(count)
}
const _: fn(Span) -> Duration = Span::duration;
const fn span_duration_is_const(this: Span) -> Duration {
    Span::duration(this)
}

implements!(ComponentRange: Clone + Debug + DeserializeOwned + Display + Eq + FromStr + Serialize
    + AutoTraits);
const _: fn(&ComponentRange, &str, Option<&str>) -> bool = ComponentRange::contains;

implements!(Version: Clone + Debug + DeserializeOwned + Display + FromStr + Ord + Serialize
    + AutoTraits);
const _: fn(&Version) -> &str = Version::as_str;

// attestations::limits
const _: Size = attestations::limits::IMAGE;
const _: Size = attestations::limits::UNPACKED_IMAGE;
const _: Size = attestations::limits::MANIFEST;
const _: u32 = attestations::limits::ZSTD_WINDOW_LOG;
const _: Size = attestations::limits::BUNDLE;
const _: usize = attestations::limits::BUNDLES_PER_IMAGE;
const _: Size = attestations::limits::TOML_FILE;
const _: Size = attestations::limits::TRUSTED_ROOT;
const _: Size = attestations::limits::KEY_FILE;

// attestations::manifest
const _: u32 = attestations::manifest::FORMAT;
const _: Size = attestations::manifest::MINIMUM_MEMORY;

is_enum!(Platform { LinuxAmd64, WasiP1 });
implements!(Platform: Copy + Debug + DeserializeOwned + Eq + Serialize + AutoTraits);

is_struct!(Tool {
    name: ToolName,
    version: Version,
    revision: u32,
    description: String,
    program: String,
    environment: BTreeMap<String, String>,
    warm_up: Option<WarmUp>,
    usage: Option<Usage>,
});
implements!(Tool: Clone + Debug + DeserializeOwned + Display + Eq + Serialize + AutoTraits);
const _: fn(&Tool) -> Result<(), String> = Tool::check;

is_struct!(Usage { args: String, stdin: Option<String>, examples: Vec<Vec<String>> });
implements!(Usage: Clone + Debug + DeserializeOwned + Eq + Serialize + AutoTraits);

is_struct!(WarmUp { args: Vec<String>, stdin: String });
implements!(WarmUp: Clone + Debug + Default + DeserializeOwned + Eq + Serialize + AutoTraits);

is_struct!(attestations::manifest::Boot { method: BootMethod, command_line: String });
implements!(attestations::manifest::Boot: Clone + Debug + DeserializeOwned + Eq + Serialize
    + AutoTraits);

is_enum!(BootMethod { PvhMpTable });
implements!(BootMethod: Copy + Debug + DeserializeOwned + Eq + Serialize + AutoTraits);

is_struct!(Capabilities {
    syscalls: BTreeSet<Syscall>,
    limits: Limits,
    egress: Vec<EgressRule>,
    shares: bool,
    isolation: Isolation,
});
implements!(Capabilities: Clone + Debug + DeserializeOwned + Eq + Serialize + AutoTraits);
const _: fn(&Capabilities, Platform) -> Result<(), String> = Capabilities::check;

is_struct!(Limits {
    time: Span,
    memory: Size,
    input: Size,
    output: Size,
    tmp: Size,
    processes: u32,
});
implements!(Limits: Copy + Debug + DeserializeOwned + Eq + Serialize + AutoTraits);
const _: fn(&Limits) -> Result<(), String> = Limits::check;

is_enum!(Isolation { Wasm, Gvisor, Microvm });
implements!(Isolation: Copy + Debug + DeserializeOwned + Ord + Serialize + AutoTraits);

implements!(Syscall: Clone + Debug + DeserializeOwned + Display + FromStr + Ord + Serialize
    + AutoTraits);
const _: fn(u32) -> Option<Syscall> = Syscall::from_number;
const _: fn(&Syscall) -> u32 = Syscall::number;

// attestations::text
fn text_printable(text: impl AsRef<[u8]>) -> String {
    attestations::text::printable(text)
}
fn text_excerpt(text: impl AsRef<[u8]>) -> String {
    attestations::text::excerpt(text)
}
fn text_printable_path(path: impl AsRef<Path>) -> String {
    attestations::text::printable_path(path)
}
const _: fn(char) -> bool = attestations::text::is_deceptive;
const _: fn(&[u8]) -> Option<String> = attestations::text::decode;
fn text_suggestion<S: AsRef<str>>(typo: &str, known: impl IntoIterator<Item = S>) -> String {
    attestations::text::suggestion(typo, known)
}
fn text_list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    attestations::text::list(items)
}
fn text_shell_word(word: impl AsRef<Path>) -> String {
    attestations::text::shell_word(word)
}

// attestations::toml_file

is_struct!(LineError { path: PathBuf, line: usize, message: String });
implements!(LineError: std::error::Error + AutoTraits);

is_struct!(TomlFile { path: PathBuf, text: String });
implements!(TomlFile: Clone + Debug + AutoTraits);
const _: fn(&Path) -> Result<TomlFile, ReadError> = TomlFile::read;
fn toml_file_parse<T: DeserializeOwned>(this: &TomlFile, format: u32) -> Result<T, LineError> {
    TomlFile::parse(this, format)
}
fn toml_file_error_at(
    this: &TomlFile,
    span: Range<usize>,
    message: impl Into<String>,
) -> LineError {
    TomlFile::error_at(this, span, message)
}
