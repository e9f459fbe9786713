//! What both servers do with a call: confine it, run it in the pool, and log it.

use std::fs::{self, Permissions};
use std::io::{self, Cursor};
use std::num::NonZero;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, Once};

use ampoule::attestations::text::excerpt;
use ampoule::attestations::{Digest, Manifest, SignerName, Span, VerifiedImage};
use ampoule::{
    AdmitError, Cancellation, Capture, ImageRef, Outcome, Pool, PoolError, PoolOptions, Request,
    RunError, Selector, Stdio,
};
use anyhow::{Result, anyhow, bail};
use tokio::sync::RwLock;

use super::files::Roots;
use super::metrics::Metrics;
use super::{Options, resources};
use crate::call_log::{self, CallLog, Entry};
use crate::failure::classify;
use crate::{Host, printer};

const TOOLS_KEPT_READY: usize = 16;

pub struct Service {
    pub options: Options,
    pub roots: Roots,
    pub pool: Pool,
    pub metrics: Metrics,
    /// The calls that can run or wait at once.
    pub capacity: usize,
    host: Host,
    log: CallLog,
    /// Every call holds this for reading, until it is logged.
    busy: Arc<RwLock<()>>,
    /// For work that no queue bounds.
    turn: Arc<tokio::sync::Mutex<()>>,
    told_of_fallback: Once,
}

/// A tool that may run now.
pub struct Offer {
    pub manifest: Manifest,
    pub measurement: Digest,
    pub signers: Vec<SignerName>,
}

/// A caller's wishes, none of them checked yet.
#[derive(Default)]
pub struct Wish {
    pub args: Vec<String>,
    pub stdin: Vec<u8>,
    pub files: Vec<String>,
    pub uploads: Vec<(String, Vec<u8>)>,
    pub timeout: Option<Span>,
}

pub struct Answer {
    pub id: String,
    pub image: VerifiedImage,
    pub outcome: Outcome,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// With an output folder, each is under the name that a later call can use.
    pub files: Vec<(String, Vec<u8>)>,
}

pub struct Failure {
    pub id: Option<String>,
    pub is_refusal: bool,
    pub code: &'static str,
    pub message: String,
}

/// A caller that goes away takes its call with it.
struct CancelOnDrop(Cancellation);

impl Service {
    pub fn start(host: &Host, options: Options) -> Result<Arc<Self>> {
        host.policy()?;
        resources::allow_many_descriptors();
        resources::return_large_buffers();
        let log_path =
            options.call_log.clone().unwrap_or_else(|| call_log::default_path(&host.home));
        fs::create_dir_all(host.home.folder())?;
        let log = CallLog::at(&log_path);
        log.check()?;
        let roots = Roots::new(options.input_root.as_deref(), options.output_dir.as_deref())?;
        for secret in [host.home.folder(), &ampoule::cache_folder()?, &log_path] {
            roots.require_outside(secret)?;
        }

        let pool = PoolOptions {
            policy: Some(host.policy_path.clone()),
            preferences: options.sandbox.preferences(),
            ready_per_image: options.ready.into(),
            images: TOOLS_KEPT_READY,
            concurrency: options
                .concurrency
                .map_or(PoolOptions::default().concurrency, NonZero::from),
            queue: options.queue.into(),
        };
        let capacity = pool.concurrency.get() + pool.queue;
        let (pool, metrics) = (Pool::new(host.home.clone(), pool)?, Metrics::new());
        Ok(Arc::new(Self {
            options,
            roots,
            pool,
            metrics,
            capacity,
            host: host.clone(),
            log,
            busy: Arc::default(),
            turn: Arc::default(),
            told_of_fallback: Once::new(),
        }))
    }

    /// Fails for whatever would stop every call.
    pub fn check(&self) -> Result<(), Failure> {
        let policy = self.host.policy().map_err(|error| Failure::of(&error.into()))?;
        policy.revocation_list().map_err(|fault| Failure::new("policy", fault))?;
        self.log.check().map_err(|error| Failure::new("io", error))
    }

    /// Each name in the store, and whether it may run now.
    pub fn survey(&self) -> Result<Vec<(ImageRef, Result<Offer>)>, Failure> {
        self.check()?;
        let stored = self.host.home.store().list().map_err(|error| Failure::new("io", error))?;
        let names = stored
            .into_iter()
            .filter(|it| it.current)
            .map(|it| ImageRef::Stored(it.name, Selector::Current));
        let offer = |image: VerifiedImage| Offer {
            manifest: image.manifest().clone(),
            measurement: image.measurement(),
            signers: image.signers().into(),
        };
        Ok(names
            .map(|name| (name.clone(), self.pool.admit(&name).map(offer).map_err(plain)))
            .collect())
    }

    pub async fn tools(self: &Arc<Self>) -> Result<Vec<Offer>, Failure> {
        Ok(self
            .in_turn(Self::survey)
            .await?
            .into_iter()
            .filter_map(|(_, offer)| offer.ok())
            .collect())
    }

    /// Logs a call that got no further than `error`.
    pub async fn turn_away(
        self: &Arc<Self>,
        caller: &str,
        tool: &str,
        error: anyhow::Error,
    ) -> Failure {
        let failure = Failure::of(&error);
        self.call(caller, tool, Err(error)).await.err().unwrap_or(failure)
    }

    pub fn await_idle(&self) {
        drop(self.busy.blocking_write());
    }

    /// A request that could not even be read comes as an error, and is logged like any other.
    pub async fn call(
        self: &Arc<Self>,
        caller: &str,
        tool: &str,
        wish: Result<Wish>,
    ) -> Result<Answer, Failure> {
        let entry = Entry::new(caller, tool).map_err(|error| Failure::new("io", error))?;
        let (tool, guard) = (tool.to_owned(), CancelOnDrop(Cancellation::default()));
        let (cancellation, busy) = (guard.0.clone(), self.busy.clone().read_owned().await);
        self.off_thread(move |service| {
            let _busy = busy;
            let result = wish.and_then(|wish| service.run(&entry, &tool, wish, cancellation));
            let outcome = result.as_ref().map(|answer| &answer.outcome);
            service.metrics.count_call(&entry, outcome);
            // An answer that the log does not have is not given.
            let logged = service.log.append(&entry, outcome).map_err(RunError::Io);
            let result = logged.map_err(anyhow::Error::from).and(result);
            result.map_err(|error| Failure { id: Some(entry.id), ..Failure::of(&error) })
        })
        .await
    }

    /// One at a time, even if those who asked have left.
    pub async fn in_turn<T: Send + 'static>(
        self: &Arc<Self>,
        work: fn(&Self) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let turn = self.turn.clone().lock_owned().await;
        self.off_thread(move |service| {
            let _turn = turn;
            work(service)
        })
        .await
    }

    async fn off_thread<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let service = self.clone();
        let done = tokio::task::spawn_blocking(move || work(&service)).await;
        done.unwrap_or_else(|panic| Err(Failure::new("io", panic)))
    }

    fn run(
        &self,
        entry: &Entry,
        tool: &str,
        wish: Wish,
        cancellation: Cancellation,
    ) -> Result<Answer> {
        let arguments = Vec::from_iter(wish.args.into_iter().map(Into::into));
        entry.record.note_arguments(&arguments);
        self.log.check().map_err(RunError::Io)?;
        let Ok(image @ ImageRef::Stored(..)) = tool.parse() else {
            bail!("`{}` is not a tool's name", excerpt(tool));
        };
        if let Some(timeout) = wish.timeout.filter(|it| *it > self.options.timeout) {
            bail!("this server allows a call {}, not {timeout}", self.options.timeout);
        }
        let opened = self.roots.open(&wish.files, wish.uploads)?;
        let scratch;
        let (folder, prefix) = match &self.roots.output {
            Some(root) => (root.join(&entry.id), Path::new(&entry.id)),
            None => {
                scratch = private_folder().map_err(RunError::Io)?;
                (scratch.path().into(), Path::new(""))
            }
        };
        let request = Request {
            arguments,
            inputs: opened.inputs(),
            output_dir: Some(folder.clone()),
            timeout: wish.timeout,
            cancellation,
            record: entry.record.clone(),
            ..Request::default()
        };
        let (stdout, stderr) = (Capture::default(), Capture::default());
        let stdio = Stdio::new(Cursor::new(wish.stdin), stdout.clone(), stderr.clone());
        let served = match self
            .pool
            .call_with(&image, request, stdio, |it, manifest| self.grant(it, manifest))
        {
            Err(PoolError::Run(RunError::Request(message))) => {
                bail!(opened.in_callers_terms(&message))
            }
            served => served.map_err(plain)?,
        };
        if let Some(notice) = &served.outcome.fallback {
            self.told_of_fallback.call_once(|| printer::warning(notice));
        }

        let read = |name: &std::path::PathBuf| {
            Ok((prefix.join(name).to_string_lossy().into(), fs::read(folder.join(name))?))
        };
        let files =
            served.outcome.output_files.iter().map(read).collect::<Result<_, RunError>>()?;
        let (stdout, stderr) = (stdout.bytes(), stderr.bytes());
        Ok(Answer {
            id: entry.id.clone(),
            image: served.image,
            outcome: served.outcome,
            stdout,
            stderr,
            files,
        })
    }

    /// The operator's limits and hosts, as far as the image can take them.
    fn grant(&self, request: &mut Request, Manifest { capabilities, .. }: &Manifest) {
        request.timeout =
            Some(request.timeout.unwrap_or(self.options.timeout).min(capabilities.limits.time));
        request.max_output = Some(self.options.max_output.min(capabilities.limits.output));
        if !capabilities.egress.is_empty() {
            request.allow_hosts.clone_from(&self.options.allow_hosts);
        }
    }
}

fn private_folder() -> io::Result<tempfile::TempDir> {
    tempfile::Builder::new().prefix("ampoule-").permissions(Permissions::from_mode(0o700)).tempdir()
}

/// The error inside, as `ampoule run` would have met it.
pub fn plain(error: PoolError) -> anyhow::Error {
    match error {
        PoolError::Policy(error) => error.into(),
        PoolError::Admit(error @ AdmitError::Refused(_)) => {
            anyhow!(error).context("the image is refused")
        }
        PoolError::Admit(error) => error.into(),
        PoolError::Run(error) => error.into(),
        other => other.into(),
    }
}

impl Failure {
    pub fn new(code: &'static str, message: impl ToString) -> Self {
        Self { id: None, is_refusal: false, code, message: message.to_string() }
    }

    fn of(error: &anyhow::Error) -> Self {
        let (kind, code) = classify(error);
        Self { id: None, is_refusal: kind == "refused", code, message: format!("{error:#}") }
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}
