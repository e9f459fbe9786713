//! What both servers do with a call: open its files, run it in the pool, and log it.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{self, Cursor};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use ampoule_admission::egress::EgressRule;
use ampoule_admission::{Manifest, SignerName, VerifiedImage};
use ampoule_base::{Digest, Size, Span};
use ampoule_engine::{
    CallError, CallLog, Cancellation, Capture, LogEntry, Outcome, Pool, Request, RunError, Stdio,
};
use ampoule_store::{Home, HostPolicy, ImageRef, PolicyError, Selector};
use tokio::sync::RwLock;

use crate::failure::{Failure, LoggedFailure};
use crate::files::FileRoots;
use crate::metrics::Metrics;
use crate::{ServerError, ServiceOptions};

/// The most threads for blocking work. Each call that runs or waits has a thread, so this is more
/// than any queue can hold.
const MAX_THREADS: usize = 1024;

/// A host's tools, ready to be offered over MCP or HTTP.
pub struct Service {
    pub(crate) home: Home,
    pub(crate) roots: FileRoots,
    pub(crate) pool: Pool,
    pub(crate) metrics: Metrics,
    /// How many calls can run or wait at once.
    pub(crate) capacity: usize,
    pub(crate) granted_hosts: Vec<EgressRule>,
    pub(crate) max_text: Size,
    pub(crate) policy_path: Option<PathBuf>,
    log: CallLog,
    /// A lock that every call holds for reading until it is logged, so that shutting down can wait
    /// for them.
    calls_in_progress: Arc<RwLock<()>>,
    /// A lock for work that no queue bounds, such as listing the tools.
    one_at_a_time: Arc<tokio::sync::Mutex<()>>,
    fallback_warning: Once,
    pub(crate) on_notice: Arc<dyn Fn(Notice) + Send + Sync>,
}

/// A line for the server's operator. It is safe to print.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// The server has reached a stage, such as listening or draining.
    Progress(String),
    /// Something is wrong, and the server goes on.
    Warning(String),
}

/// The name of an authenticated caller.
#[derive(Clone)]
pub(crate) struct Caller(pub String);

/// A tool that may run now.
pub(crate) struct OfferedTool {
    pub manifest: Manifest,
    pub measurement: Digest,
    pub signers: Vec<SignerName>,
}

/// A name in the store, and whether it may run now.
pub(crate) type StoredTool = (ImageRef, Result<OfferedTool, Failure>);

/// What a caller asks for. None of it is checked yet.
#[derive(Default)]
pub(crate) struct CallRequest {
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub stdin: Option<Vec<u8>>,
    pub files: Vec<String>,
    pub uploads: Vec<(String, Vec<u8>)>,
    pub timeout: Option<Span>,
}

/// A call whose tool ran, and all that it wrote.
pub(crate) struct FinishedCall {
    pub id: String,
    pub image: VerifiedImage,
    pub outcome: Outcome,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// The files that the tool wrote. With an output folder, each is under the name that a later
    /// call can use.
    pub files: Vec<(String, Vec<u8>)>,
}

/// Cancels a call when its caller goes away.
struct CancelOnDrop(Cancellation);

impl Service {
    /// Checks the policy, the call log and the folders, and starts an empty pool. `on_notice` is
    /// given each line that the operator should see.
    pub fn start(
        home: Home,
        options: ServiceOptions,
        on_notice: impl Fn(Notice) + Send + Sync + 'static,
    ) -> Result<Arc<Self>, ServerError> {
        let ServiceOptions { mut pool, input_root, output_dir, max_text } = options;
        home.policy(pool.policy.as_deref())?;
        fs::create_dir_all(home.folder())?;
        // The service logs in the pool's place, since a request can fail before it gets there.
        let log = pool.call_log.take().unwrap_or_else(|| CallLog::in_home(&home));
        log.check()?;
        let roots = FileRoots::new(input_root.as_deref(), output_dir.as_deref())?;
        for secret in [home.folder(), &ampoule_store::cache_folder()?, log.path()] {
            roots.require_outside(secret)?;
        }
        Ok(Arc::new(Self {
            roots,
            metrics: Metrics::new(),
            capacity: pool.concurrency.get() + pool.queue,
            granted_hosts: pool.grants.hosts.clone().unwrap_or_default(),
            max_text,
            policy_path: pool.policy.clone(),
            pool: Pool::new(home.clone(), pool)?,
            home,
            log,
            calls_in_progress: Arc::default(),
            one_at_a_time: Arc::default(),
            fallback_warning: Once::new(),
            on_notice: Arc::new(on_notice),
        }))
    }

    /// Runs `server` on this thread, in a Tokio runtime of its own. The calls that it leaves behind
    /// are cancelled, and logged before this returns.
    pub fn run_to_end(
        &self,
        server: impl Future<Output = Result<(), ServerError>>,
    ) -> Result<(), ServerError> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .max_blocking_threads(MAX_THREADS)
            .enable_all()
            .build()?;
        let result = runtime.block_on(server);
        // Dropping the runtime would wait for a read of stdin.
        runtime.shutdown_background();
        drop(self.calls_in_progress.blocking_write());
        result
    }

    pub(crate) fn note(&self, text: impl ToString) {
        (self.on_notice)(Notice::Progress(text.to_string()));
    }

    pub(crate) fn warn(&self, text: impl ToString) {
        (self.on_notice)(Notice::Warning(text.to_string()));
    }

    pub(crate) fn policy(&self) -> Result<HostPolicy, PolicyError> {
        self.home.policy(self.policy_path.as_deref())
    }

    /// Fails for whatever would stop every call.
    pub(crate) fn check(&self) -> Result<(), Failure> {
        self.policy()
            .map_err(CallError::Policy)?
            .revocation_list()
            .map_err(Failure::RevocationList)?;
        Ok(self.log.check()?)
    }

    pub(crate) fn stored_tools(&self) -> Result<Vec<StoredTool>, Failure> {
        self.check()?;
        let stored = self.home.store().list().map_err(Failure::Store)?;
        let current = stored.into_iter().filter(|image| image.current);
        let examine = |name: ImageRef| {
            let offer = self.pool.admit(&name).map(|image| OfferedTool {
                manifest: image.manifest().clone(),
                measurement: image.measurement(),
                signers: image.signers().into(),
            });
            (name, offer.map_err(Failure::from))
        };
        Ok(current.map(|image| examine(ImageRef::Stored(image.name, Selector::Current))).collect())
    }

    pub(crate) async fn offered_tools(self: &Arc<Self>) -> Result<Vec<OfferedTool>, Failure> {
        let stored = self.one_at_a_time(Self::stored_tools).await?;
        Ok(stored.into_iter().filter_map(|(_, offer)| offer.ok()).collect())
    }

    /// Makes a call and logs it. A request that could not even be read comes as an error, and is
    /// logged like any other.
    pub(crate) async fn call(
        self: &Arc<Self>,
        caller: &Caller,
        tool: &str,
        call_request: Result<CallRequest, Failure>,
    ) -> Result<FinishedCall, LoggedFailure> {
        let mut request = Request::default();
        let entry =
            LogEntry::new(Some(&caller.0), tool, &mut request.record).map_err(Failure::Io)?;
        let _cancel_on_drop = CancelOnDrop(request.cancellation.clone());
        let in_progress = self.calls_in_progress.clone().read_owned().await;
        let tool = tool.to_owned();
        self.on_own_thread(move |service| {
            let _in_progress = in_progress;
            // The metrics count how a call itself ended, even if the log then cannot record it.
            let counted = Once::new();
            let count = |result: &Result<FinishedCall, Failure>| {
                let outcome = result.as_ref().map(|call| &call.outcome);
                counted.call_once(|| service.metrics.count_call(&entry, outcome));
            };
            let result = service.log.run(&entry, || {
                let result =
                    call_request.and_then(|call| service.run(entry.id(), &tool, call, request));
                count(&result);
                result
            });
            count(&result);
            result.map_err(|failure| LoggedFailure {
                id: Some(entry.id().into()),
                failure: failure.into(),
            })
        })
        .await?
    }

    /// Logs a request whose body was not read, and so never became a call.
    pub(crate) async fn log_unread(
        self: &Arc<Self>,
        caller: &Caller,
        tool: &str,
        failure: Failure,
    ) -> LoggedFailure {
        let result = self.call(caller, tool, Err(failure)).await;
        result.err().expect("a call that starts as a failure ends as one")
    }

    /// Does `work` after all earlier such work has ended, even if those who asked for it have left.
    pub(crate) async fn one_at_a_time<T: Send + 'static>(
        self: &Arc<Self>,
        work: fn(&Self) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let guard = self.one_at_a_time.clone().lock_owned().await;
        self.on_own_thread(move |service| {
            let _guard = guard;
            work(service)
        })
        .await?
    }

    pub(crate) async fn on_own_thread<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let service = self.clone();
        Ok(tokio::task::spawn_blocking(move || work(&service)).await.map_err(io::Error::other)?)
    }

    fn run(
        &self,
        id: &str,
        tool: &str,
        call_request: CallRequest,
        mut request: Request,
    ) -> Result<FinishedCall, Failure> {
        request.arguments = call_request.args.into_iter().map(Into::into).collect();
        request.variables =
            call_request.env.into_iter().map(|(name, value)| (name, value.into())).collect();
        request.record.note_arguments(&request.arguments);
        let Ok(image @ ImageRef::Stored(..)) = tool.parse() else {
            return Err(Failure::NotAToolName { name: tool.into() });
        };
        request.timeout = call_request.timeout;
        self.pool.check_grants(&request)?;
        let opened = self.roots.open(&call_request.files, call_request.uploads)?;
        let scratch;
        let (folder, prefix) = match &self.roots.output {
            Some(root) => (root.join(id), Path::new(id)),
            None => {
                scratch = private_folder()?;
                (scratch.path().into(), Path::new(""))
            }
        };
        request.inputs = opened.inputs();
        request.output_dir = Some(folder.clone());

        let stdout = Capture::default();
        let stderr = Capture::default();
        let stdio = match call_request.stdin {
            Some(stdin) => Stdio::new(Cursor::new(stdin), stdout.clone(), stderr.clone()),
            None => Stdio::without_stdin(stdout.clone(), stderr.clone()),
        };
        let served = self.pool.call(&image, request, stdio).map_err(|error| match error {
            CallError::Run(RunError::Request(mistake)) => {
                Failure::Request { message: opened.restore_file_names(&mistake.to_string()) }
            }
            other => other.into(),
        })?;
        if let Some(notice) = &served.outcome.fallback {
            self.fallback_warning.call_once(|| self.warn(notice));
        }

        let read = |name: &PathBuf| {
            Ok((prefix.join(name).to_string_lossy().into(), fs::read(folder.join(name))?))
        };
        Ok(FinishedCall {
            id: id.into(),
            files: served.outcome.output_files.iter().map(read).collect::<io::Result<_>>()?,
            image: served.image,
            outcome: served.outcome,
            stdout: stdout.bytes(),
            stderr: stderr.bytes(),
        })
    }
}

fn private_folder() -> io::Result<tempfile::TempDir> {
    tempfile::Builder::new().prefix("ampoule-").permissions(Permissions::from_mode(0o700)).tempdir()
}

impl AsRef<Outcome> for FinishedCall {
    fn as_ref(&self) -> &Outcome {
        &self.outcome
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}
