//! What both servers share: the pool, the call log, the stored files, and the way to the operator.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use ampoule_admission::manifest::mcp::check_folder_paths;
use ampoule_base::{Size, Span, lock};
use ampoule_engine::error::RequestError;
use ampoule_engine::{CallError, CallLog, Input, Pool};
use ampoule_store::{Home, HostPolicy, PolicyError};
use tokio::sync::RwLock;

use crate::callers::{Caller, Keeping, Places, Rights, Usages};
use crate::failure::Failure;
use crate::files::{Storage, remove_abandoned_scratch};
use crate::metrics::Metrics;
use crate::private_paths::{PrivatePaths, check_folder_name};
use crate::tools::ToolList;
use crate::{OneServer, ServerError, ServiceOptions};

/// The most threads for blocking work. Each call that runs or waits has a thread, and each has a
/// connection, so this leaves some for all else.
const MAX_THREADS: usize = 2048;
const DEFAULT_STORAGE: Size = Size::mib(1024);
const DEFAULT_KEEP_FILES: Span = Span::seconds(86_400);
const CLEANUP_INTERVAL: Duration = Duration::from_secs(60);
/// How long a staged file may lie untouched, beyond the time that a call may take.
const STAGING_PATIENCE: Duration = Duration::from_secs(3600);

/// A host's tools, ready to be offered over MCP or HTTP.
pub struct Service {
    pub(crate) home: Home,
    pub(crate) policy_path: PathBuf,
    pub(crate) pool: Pool,
    pub(crate) tools: ToolList,
    pub(crate) log: CallLog,
    pub(crate) storage: Storage,
    pub(crate) metrics: Metrics,
    /// The rights of every caller, on a server that has no callers file.
    pub(crate) default_rights: Arc<Rights>,
    pub(crate) private: PrivatePaths,
    /// A place for each call that can run or wait.
    pub(crate) places: Places,
    /// How many tools have sandboxes ready.
    pub(crate) tools_kept_ready: usize,
    pub(crate) max_text: Size,
    pub(crate) one_server: Option<OneServer>,
    /// A lock that every call holds for reading until it is logged, so that shutting down can wait
    /// for them.
    pub(crate) calls_in_progress: Arc<RwLock<()>>,
    pub(crate) on_notice: Arc<dyn Fn(Notice) + Send + Sync>,
    usages: Usages,
    /// What was last reported as wrong, by topic.
    faults: Mutex<BTreeMap<String, String>>,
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

impl Service {
    /// Checks the policy, the call log and the folders, and starts an empty pool. `on_notice` is
    /// given each line that the operator should see, and must not block.
    pub fn start(
        home: Home,
        mut options: ServiceOptions,
        on_notice: impl Fn(Notice) + Send + Sync + 'static,
    ) -> Result<Arc<Self>, ServerError> {
        let policy_path = options.pool.policy.get_or_insert_with(|| home.policy_path()).clone();
        home.policy(Some(&policy_path))?;
        fs::create_dir_all(home.folder())?;
        // The service logs in the pool's place, since a request can fail before it gets there.
        let log = options.pool.call_log.take().unwrap_or_else(|| CallLog::in_home(&home));
        log.check()?;

        let rights = rights_from(&options)?;
        let storage = Storage::at(
            rights.common_output.clone().unwrap_or_else(|| home.folder().join("files")),
        );
        let mut private = PrivatePaths::default();
        let audit = log.audit_folder();
        let own = [
            home.folder(),
            &ampoule_store::cache_folder()?,
            log.path(),
            audit.path(),
            &audit.key_path(),
        ];
        own.into_iter().try_for_each(|path| private.add_secret(path))?;
        rights.host_folders().try_for_each(|folder| private.resolve_outside(folder).map(drop))?;

        let mut pool = options.pool;
        // Each caller's own hosts apply, and these are only the default.
        pool.grants.hosts = None;
        let patience =
            STAGING_PATIENCE + pool.grants.timeout.map_or(Duration::ZERO, Span::duration);
        let service = Arc::new(Self {
            places: Places::new(pool.concurrency.get() + pool.queue),
            tools_kept_ready: if pool.ready_per_image == 0 { 0 } else { pool.images },
            pool: Pool::new(home.clone(), pool)?,
            tools: ToolList::default(),
            metrics: Metrics::new(),
            default_rights: rights.into(),
            max_text: options.max_text,
            one_server: options.one_server,
            calls_in_progress: Arc::default(),
            on_notice: Arc::new(on_notice),
            usages: Usages::default(),
            faults: Mutex::default(),
            home,
            policy_path,
            log,
            storage,
            private,
        });
        repeat("cleanup", &service, CLEANUP_INTERVAL, move |service| {
            remove_abandoned_scratch();
            service.metrics.set_stored_bytes(service.storage.remove_old(patience));
        })?;
        Ok(service)
    }

    /// Runs `server` on this thread, in a Tokio runtime of its own. The calls that it leaves behind
    /// are cancelled, and logged before this returns.
    pub fn run_to_end(
        &self,
        server: impl Future<Output = Result<(), ServerError>>,
    ) -> Result<(), ServerError> {
        let runtime = new_runtime()?;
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

    /// Warns of `fault`, unless it is what was last wrong with `topic`. `None` means that all is well.
    pub(crate) fn report(&self, topic: &str, fault: Option<String>) {
        let mut faults = lock(&self.faults);
        match fault {
            Some(fault) if faults.get(topic) != Some(&fault) => {
                self.warn(&fault);
                faults.insert(topic.into(), fault);
            }
            Some(_) => {}
            None => drop(faults.remove(topic)),
        }
    }

    pub(crate) fn caller(&self, name: String, label: String, rights: Arc<Rights>) -> Caller {
        Caller {
            usage: self.usages.of(&name),
            logged_as: name.clone(),
            name,
            label,
            rights,
            _place: None,
        }
    }

    pub(crate) fn policy(&self) -> Result<HostPolicy, PolicyError> {
        self.home.policy(Some(&self.policy_path))
    }

    /// Returns the policy, or fails for whatever would stop every call.
    pub(crate) fn check(&self) -> Result<HostPolicy, Failure> {
        let policy = self.policy().map_err(CallError::Policy)?;
        policy.revocation_list().map_err(Failure::RevocationList)?;
        self.log.check()?;
        Ok(policy)
    }

    /// Does `work` after all such work for the same caller has ended, even if they have left.
    pub(crate) async fn one_at_a_time<T: Send + 'static>(
        self: &Arc<Self>,
        caller: &Caller,
        work: impl FnOnce(&Self, &Caller) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let guard = caller.usage.one_at_a_time.clone().lock_owned().await;
        let service = self.clone();
        let caller = caller.clone();
        on_own_thread(move || {
            let _guard = guard;
            work(&service, &caller)
        })
        .await
    }
}

pub(crate) fn new_runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(MAX_THREADS)
        .enable_all()
        .build()
}

/// Does `work`, which may block, without holding up the thread that serves connections.
pub(crate) async fn on_own_thread<T: Send + 'static, E: From<io::Error> + Send + 'static>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, E> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other)?
}

/// Does `work` on a thread called `name`: now, and after each `interval` while `owner` exists.
pub(crate) fn repeat<T: Send + Sync + 'static>(
    name: &str,
    owner: &Arc<T>,
    interval: Duration,
    mut work: impl FnMut(&T) + Send + 'static,
) -> io::Result<()> {
    let owner = Arc::downgrade(owner);
    let repeating = thread::Builder::new().name(name.into()).spawn(move || {
        while owner.upgrade().map(|owner| work(&owner)).is_some() {
            thread::sleep(interval);
        }
    });
    repeating.map(drop)
}

/// Returns the rights that the server's flags give, and makes the output folder.
fn rights_from(options: &ServiceOptions) -> Result<Rights, ServerError> {
    let real = |path: &Path| {
        let real = fs::read_dir(path).and_then(|_| path.canonicalize());
        real.map_err(|error| ServerError::at_path("use the folder", path, error))
    };
    if let Some(folder) = &options.output_dir {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        made.map_err(|error| ServerError::at_path("create", folder, error))?;
    }
    let share = |(name, path): (&String, &PathBuf)| {
        check_folder_name(name).map_err(ServerError::ShareName)?;
        Ok::<_, ServerError>((name.clone(), real(path)?))
    };
    let for_server = |Input { name, path }: &Input| {
        Ok::<_, ServerError>(Input { name: name.clone(), path: real(path)? })
    };
    check_folder_paths(options.server_folders.iter().map(|folder| &*folder.name))
        .map_err(|reason| CallError::from(RequestError::BadFolder { reason }))?;
    let mut grants = options.pool.grants.clone();
    grants.hosts.get_or_insert_default();
    Ok(Rights {
        tools: None,
        grants,
        input_root: options.input_root.as_deref().map(real).transpose()?,
        folders: BTreeMap::new(),
        shares: options.shares.iter().map(share).collect::<Result<_, _>>()?,
        server_folders: options.server_folders.iter().map(for_server).collect::<Result<_, _>>()?,
        rate: None,
        storage: options.storage.unwrap_or(DEFAULT_STORAGE),
        keep_files: options.keep_files.unwrap_or(DEFAULT_KEEP_FILES),
        keeping: match options.output_dir {
            _ if options.storage.is_some() || options.keep_files.is_some() => Keeping::Store,
            Some(_) => Keeping::Common,
            None => Keeping::Discard,
        },
        common_output: options.output_dir.as_deref().map(real).transpose()?,
        reads_metrics: true,
    })
}
