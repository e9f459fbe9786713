//! Every released item of `ampoule` itself.

use crate::names::*;

// ampoule::backend

has_variants!(BackendKind { Firecracker, Qemu, Gvisor, Wasm });
implements!(BackendKind: Copy + Debug + Display + Ord + Serialize + clap::ValueEnum + AutoTraits);
const _: fn(BackendKind) -> Result<PathBuf, RunError> = BackendKind::locate;

is_enum!(Accel { Kvm, Tcg, None });
implements!(Accel: Copy + Debug + Eq + Serialize + clap::ValueEnum + AutoTraits);
const _: fn() -> Result<File, RunError> = ampoule::backend::open_kvm;
const _: fn(&str) -> Option<PathBuf> = ampoule::backend::find_on_path;

// ampoule::initrd

is_struct!(Entry { path: String, mode: u32, owner: (u32, u32), links: u32, contents: Vec<u8> });
implements!(Entry: Clone + Debug + Eq + AutoTraits);
const _: fn(&Entry) -> rustix::fs::FileType = Entry::kind;
const _: fn(&Entry) -> bool = Entry::is_executable;
const _: fn(&[u8]) -> io::Result<Vec<Entry>> = ampoule::initrd::entries;
const _: fn(&[Entry]) -> Vec<AuditedFile> = ampoule::initrd::files;

// ampoule::jail
const _: fn() -> Option<PathBuf> = ampoule::jail::delegated_cgroup;

implements!(Program: AsFd + Debug + Send + Sync + Unpin);
const _: fn(&Path, Option<VmmDigests>) -> Result<Program, RunError> = Program::open;
const _: fn(&Program) -> &Path = Program::path;
const _: fn(&Program) -> io::Result<Digest> = Program::digest;
const _: fn(&Program) -> io::Result<&[PathBuf]> = Program::libraries;
const _: fn() -> bool = ampoule::jail::stays_root_for_kvm;
const _: fn(&Program) -> Result<String, RunError> = ampoule::jail::version_of;

// ampoule::limits
const _: Span = ampoule::limits::KVM_BOOT;
const _: Span = ampoule::limits::EMULATED_BOOT;
const _: usize = ampoule::limits::INPUT_ENTRIES;
const _: usize = ampoule::limits::OUTPUT_FILES;
const _: usize = ampoule::limits::PATH_DEPTH;
const _: usize = ampoule::limits::PATH_BYTES;
const _: Size = ampoule::limits::LOG_READ;
const _: Size = ampoule::limits::LOG_KEPT;
const _: Size = ampoule::limits::STORE_INDEX;
const _: Span = ampoule::limits::SNAPSHOT_AGE;
const _: Size = ampoule::limits::SNAPSHOT_CACHE;
const _: usize = ampoule::limits::SNAPSHOTS_LOADED;
const _: Size = ampoule::limits::DEVICE_STATE;
const _: Size = ampoule::limits::CONTROL_REPLIES;
const _: Span = ampoule::limits::POOLED_AGE;
const _: usize = ampoule::limits::SHARES;
const _: Size = ampoule::limits::HTTP_HEAD;
const _: usize = ampoule::limits::HELD_BODIES;
const _: Span = ampoule::limits::CONNECT;
const _: Size = ampoule::limits::SECRET;
const _: Size = ampoule::limits::WASM_STACK;
const _: Size = ampoule::limits::DERIVED_FILE;

// ampoule::remote

implements!(Address: Clone + Debug + Display + FromStr + AutoTraits);
const _: fn(&Address, &ToolName) -> bool = Address::mentions;

implements!(Registry: Send + Sync + Unpin);
const _: fn(&Address, bool, &Candidate, &VerifiedImage) -> Result<Digest, RemoteError> =
    Registry::push;
const _: fn(&Address, bool) -> Result<Candidate, RemoteError> = Registry::pull;

implements!(RemoteError: From<reqwest::Error> + std::error::Error + AutoTraits);
const _: fn(&str, Size) -> Result<Vec<u8>, RemoteError> = ampoule::remote::download;

// ampoule
const _: fn(&[u8], &Path, u64) -> u64 = ampoule::replay_guest;

implements!(Call<'_>: Send + Sync + Unpin);
fn call_new<'a>(image: &'a VerifiedImage, request: Request) -> Result<Call<'a>, RunError> {
    Call::new(image, request)
}
fn call_traffic<'a>(this: &Call<'a>) -> Traffic {
    Call::traffic(this)
}
fn call_run<'a>(this: Call<'a>, launcher: &Launcher, stdio: Stdio) -> Result<Outcome, RunError> {
    Call::run(this, launcher, stdio)
}

implements!(Capture: Clone + Debug + Default + Write + AutoTraits);
const _: fn(&Capture) -> Vec<u8> = Capture::bytes;

has_variants!(Ending {
    Exited { code: u8 },
    Signalled { signal: u8 },
    ForbiddenSyscall { syscall: String },
    Limit { limit: Limit },
    OutputClosed,
});
implements!(Ending: Clone + Debug + Eq + Serialize + AutoTraits);
const _: fn(&Ending) -> u8 = Ending::status;

is_struct!(Input { name: PathBuf, path: PathBuf });
implements!(Input: Clone + Debug + Eq + AutoTraits);
const _: fn(OsString) -> Input = Input::parse;

has_variants!(Limit { Time, Memory, Output, OutputFiles, Tmp });
implements!(Limit: Copy + Debug + Eq + Serialize + AutoTraits);

has_fields!(Outcome {
    ending: Ending,
    complete: bool,
    stdout_bytes: u64,
    stderr_bytes: u64,
    output_files: Vec<PathBuf>,
    discarded_files: u32,
    requests: Vec<Exchange>,
    backend: BackendKind,
    accel: Accel,
    boot: ampoule::Boot,
    fallback: Option<String>,
    limits: Limits,
    boot_time: Duration,
    call_time: Duration,
});
implements!(Outcome: Clone + Debug + AutoTraits);
const _: fn(&Outcome) -> Option<String> = Outcome::explanation;

is_struct!(Request {
    arguments: Vec<OsString>,
    inputs: Vec<Input>,
    shares: Vec<Input>,
    allow_hosts: Vec<EgressRule>,
    output_dir: Option<PathBuf>,
    timeout: Option<Span>,
    memory: Option<Size>,
    max_output: Option<Size>,
    cancellation: Cancellation,
    record: Record,
});
implements!(Request: Clone + Debug + Default + AutoTraits);

implements!(Stdio: Send + Unpin);
fn stdio_new(
    stdin: impl Read + Send + 'static,
    stdout: impl Write + Send + 'static,
    stderr: impl Write + Send + 'static,
) -> Stdio {
    Stdio::new(stdin, stdout, stderr)
}

implements!(Cancellation: Clone + Debug + Default + AutoTraits);
const _: fn(&Cancellation) = Cancellation::cancel;
const _: fn(&Cancellation) -> bool = Cancellation::is_cancelled;

has_variants!(RunError {
    Request(String),
    Kvm(String),
    BelowFloor(String),
    Unpinned(String),
    Unavailable(String),
    Boot(String),
    Snapshot(String),
    Cancelled,
    Lost(String),
    Protocol(String),
    Guest(String),
    Io(io::Error),
});
implements!(RunError: From<io::Error> + std::error::Error + Send + Sync + Unpin);
const _: fn(&RunError) -> &'static str = RunError::code;

has_fields!(Denial { rule: &'static str, reason: String, remedy: Option<String> });
implements!(Denial: Clone + Debug + Eq + Serialize + AutoTraits);

has_fields!(Exchange {
    method: String,
    url: String,
    address: Option<SocketAddr>,
    status: Option<u16>,
    request_bytes: u64,
    response_bytes: u64,
    secrets: Vec<String>,
    redactions: usize,
    complete: bool,
    denied: Option<Denial>,
    error: Option<String>,
});
implements!(Exchange: Clone + Debug + Default + Eq + Serialize + AutoTraits);
const _: fn(&Exchange) -> Option<String> = Exchange::explanation;

implements!(Traffic: Clone + Debug + Default + AutoTraits);
const _: fn(&Traffic) -> Vec<Exchange> = Traffic::exchanges;

is_enum!(AdmitError { Refused(Refusal), Folder(FolderError), Store(StoreError) });
implements!(AdmitError: From<FolderError> + From<StoreError> + std::error::Error + Send + Sync
    + Unpin);

implements!(Home: Clone + Debug + AutoTraits);
fn home_at(folder: impl Into<PathBuf>) -> Home {
    Home::at(folder)
}
const _: fn() -> io::Result<Home> = Home::from_environment;
const _: fn(&Home) -> &Path = Home::folder;
const _: fn(&Home) -> PathBuf = Home::policy_path;
const _: fn(&Home, Option<&Path>) -> Result<Policy, PolicyError> = Home::policy;
const _: fn(&Home) -> Store = Home::store;
const _: fn(&Home, &ImageRef) -> Result<(Candidate, Expected), AdmitError> = Home::read;
const _: fn(&Home, &ImageRef, &Policy) -> Result<VerifiedImage, AdmitError> = Home::admit;
const _: fn(&Home, &ImageRef, &Policy, &Record) -> Result<VerifiedImage, AdmitError> =
    Home::admit_on_record;
const _: fn() -> io::Result<PathBuf> = ampoule::cache_folder;

has_variants!(ampoule::Boot { Cold, NewSnapshot, Snapshot, Pool });
implements!(ampoule::Boot: Copy + Debug + Eq + Serialize + AutoTraits);

implements!(Launcher: Send + Sync + Unpin);
const _: fn(&Policy, Preferences) -> Result<Launcher, RunError> = Launcher::new;
const _: fn(Launcher, Snapshots) -> Launcher = Launcher::with_snapshots;
fn launcher_on_fallback(this: Launcher, notify: impl Fn(&str) + Send + Sync + 'static) -> Launcher {
    Launcher::on_fallback(this, notify)
}
const _: fn(&Launcher, &VerifiedImage) -> Result<ampoule::Boot, RunError> = Launcher::try_boot;
const _: fn(&Launcher, &Manifest) -> Result<(), RunError> = Launcher::check;

is_struct!(Preferences {
    backend: Option<BackendKind>,
    accel: Option<Accel>,
    boot_timeout: Option<Span>,
});
implements!(Preferences: Copy + Debug + Default + AutoTraits);

implements!(Pool: Drop + Send + Sync + Unpin);
const _: fn(Home, PoolOptions) -> Result<Pool, PoolError> = Pool::new;
const _: fn(&Pool, &ImageRef) -> Result<(), PoolError> = Pool::prepare;
const _: fn(&Pool, &ImageRef, Request, Stdio) -> Result<Served, PoolError> = Pool::call;
fn pool_call_with(
    this: &Pool,
    image: &ImageRef,
    request: Request,
    stdio: Stdio,
    adapt: impl FnOnce(&mut Request, &Manifest),
) -> Result<Served, PoolError> {
    Pool::call_with(this, image, request, stdio, adapt)
}
const _: fn(&Pool, &ImageRef) -> Result<VerifiedImage, PoolError> = Pool::admit;
const _: fn(&Pool) -> PoolStatus = Pool::status;

has_variants!(PoolError {
    Busy { running: usize, queued: usize },
    Policy(PolicyError),
    Admit(AdmitError),
    Run(RunError),
});
implements!(PoolError: From<AdmitError> + From<PolicyError> + From<RunError> + std::error::Error
    + Send + Sync + Unpin);

is_struct!(PoolOptions {
    policy: Option<PathBuf>,
    preferences: Preferences,
    ready_per_image: usize,
    images: usize,
    concurrency: NonZero<usize>,
    queue: usize,
});
implements!(PoolOptions: Clone + Debug + Default + AutoTraits);

has_fields!(PoolStatus { ready: usize, running: usize, queued: usize });
implements!(PoolStatus: Copy + Debug + Eq + AutoTraits);

has_fields!(Served { outcome: Outcome, image: VerifiedImage, policy: Digest });
implements!(Served: Debug + AutoTraits);

has_fields!(Facts {
    policy: Option<Digest>,
    measurement: Option<Digest>,
    tool: Option<ToolName>,
    version: Option<Version>,
    signers: Vec<SignerName>,
    backend: Option<BackendKind>,
    accel: Option<Accel>,
    boot: Option<ampoule::Boot>,
    arguments: Option<ampoule::Fingerprint>,
    stdin: ampoule::Fingerprint,
    input_files: Vec<ampoule::Fingerprint>,
    stdout: ampoule::Fingerprint,
    stderr: ampoule::Fingerprint,
    output_files: Vec<ampoule::Fingerprint>,
    traffic: Traffic,
});
implements!(Facts: Clone + Debug + Default + Serialize + AutoTraits);

implements!(ampoule::Fingerprint: Clone + Debug + Default + Serialize + AutoTraits);
const _: fn(&ampoule::Fingerprint) -> u64 = ampoule::Fingerprint::bytes;
const _: fn(&ampoule::Fingerprint) -> Digest = ampoule::Fingerprint::digest;

implements!(Record: Clone + Debug + Default + AutoTraits);
const _: fn() -> Record = Record::start;
const _: fn(&Record) -> Facts = Record::facts;
const _: fn(&Record, &[OsString]) = Record::note_arguments;

is_enum!(ImageRef { Folder(PathBuf), Stored(ToolName, Selector) });
implements!(ImageRef: Clone + Debug + Display + Eq + FromStr + AutoTraits);
const _: fn(&OsStr) -> Result<ImageRef, InvalidValue> = ImageRef::from_os_str;

is_enum!(Selector { Current, Version(Version), Measurement(Digest) });
implements!(Selector: Clone + Debug + Eq + AutoTraits);

implements!(Snapshots: Clone + AutoTraits);
const _: fn(&Home) -> Result<Snapshots, RunError> = Snapshots::open;

implements!(Store: Clone + Debug + AutoTraits);
fn store_at(folder: impl Into<PathBuf>) -> Store {
    Store::at(folder)
}
const _: fn(&Store, Digest) -> PathBuf = Store::folder_of;
const _: fn(&Store, &Candidate, &Policy) -> Result<VerifiedImage, AdmitError> = Store::add;
fn store_add_if(
    this: &Store,
    candidate: &Candidate,
    policy: &Policy,
    may_replace: impl FnOnce(&StoredImage, &Tool) -> bool,
) -> Result<(VerifiedImage, bool), AdmitError> {
    Store::add_if(this, candidate, policy, may_replace)
}
const _: fn(&Store, &VerifiedImage) -> Result<(), StoreError> = Store::make_current;
const _: fn(&Store, &ToolName, &Selector) -> Result<Vec<StoredImage>, StoreError> = Store::remove;
const _: fn(&Store, &ToolName, &Selector) -> Result<StoredImage, StoreError> = Store::find;
const _: fn(&Store) -> Result<Vec<StoredImage>, StoreError> = Store::list;
const _: fn(&Store) -> io::Result<File> = Store::lock;

is_enum!(StoreError {
    NotFound { image: ImageRef, advice: String },
    NoCurrent(ToolName),
    Ambiguous { image: ImageRef, matches: Vec<Digest> },
    Damaged(PathBuf),
    Unreadable(ReadError),
    Io(io::Error),
});
implements!(StoreError: From<ReadError> + From<io::Error> + std::error::Error + Send + Sync
    + Unpin);

is_struct!(StoredImage {
    name: ToolName,
    version: Version,
    revision: u32,
    measurement: Digest,
    added: Timestamp,
    current: bool,
});
implements!(StoredImage: Clone + Debug + DeserializeOwned + Eq + Serialize + AutoTraits);
