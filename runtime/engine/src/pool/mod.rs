//! Keeps restored, unused sandboxes ready, so that a call waits for nothing but its tool.

mod admission;
mod queue;
mod sandboxes;
mod sessions;

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ampoule_admission::VerifiedImage;
use ampoule_base::{Digest, Size, lock};
use ampoule_store::{Home, ImageRef};

use self::admission::{Admission, Admitted, Purpose};
use self::queue::CallQueue;
pub use self::queue::is_within_fair_share;
use self::sandboxes::{PoolKey, PooledSandboxes};
use self::sessions::{Claim, SessionKey, Sessions};
use crate::error::RequestError;
use crate::launcher::Booted;
use crate::limits::{self, default_limits};
use crate::{
    Boot, Call, CallError, CallLog, Cancellation, Grants, LogEntry, Outcome, Preferences, Record,
    Request, RunError, Stdio,
};

/// How often an idle pool looks for sandboxes that have died or grown old.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// The settings of a [`Pool`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PoolOptions {
    /// A policy file to use in place of the home's own.
    pub policy: Option<PathBuf>,
    /// Which back end and accelerator to use.
    pub preferences: Preferences,
    /// How many sandboxes to keep ready for each image.
    pub ready_per_image: usize,
    /// How many images have sandboxes ready. The least recently called one makes way.
    pub images: usize,
    /// The most memory in which admitted images are kept, so that they need not be read again.
    pub image_memory: Size,
    /// How many calls may run at once.
    pub concurrency: NonZero<usize>,
    /// How many calls may wait for their turn. One more is refused with [`CallError::Busy`], unless
    /// its caller has less than an equal share of the places.
    pub queue: usize,
    /// The most that any one call may have.
    pub grants: Grants,
    /// Where every call and every refusal is logged. A call that cannot be logged is not made.
    pub call_log: Option<CallLog>,
}

impl Default for PoolOptions {
    fn default() -> Self {
        Self {
            policy: None,
            preferences: Preferences::default(),
            ready_per_image: 2,
            images: 8,
            image_memory: limits::IMAGE_CACHE,
            concurrency: thread::available_parallelism().unwrap_or(NonZero::<usize>::MIN),
            queue: 64,
            grants: Grants::default(),
            call_log: None,
        }
    }
}

/// A finished call, and what let it run.
#[derive(Debug)]
#[non_exhaustive]
pub struct Served {
    /// The call's result.
    pub outcome: Outcome,
    /// The image that ran.
    pub image: VerifiedImage,
    /// The digest of the policy that admitted the image.
    pub policy: Digest,
}

impl AsRef<Outcome> for Served {
    fn as_ref(&self) -> &Outcome {
        &self.outcome
    }
}

/// How busy a [`Pool`] is at one moment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolStatus {
    /// How many sandboxes are waiting for a call.
    pub ready: usize,
    /// How many calls are running.
    pub running: usize,
    /// How many calls are waiting for their turn.
    pub queued: usize,
}

/// Serves calls from any thread. Each call reads the policy and judges its image afresh, so a
/// revocation stops sandboxes that are already waiting. Dropping the pool destroys them all.
///
/// ```no_run
/// use ampoule_engine::{Capture, Pool, PoolOptions, Request, Stdio};
/// use ampoule_store::Home;
///
/// let pool = Pool::new(Home::from_environment()?, PoolOptions::default())?;
/// let jq = "jq".parse()?;
/// pool.prepare(&jq)?;
///
/// let mut request = Request::default();
/// request.arguments.push(".a".into());
/// let output = Capture::default();
/// pool.call(&jq, request, Stdio::new(&br#"{"a":1}"#[..], output.clone(), std::io::sink()))?;
/// assert_eq!(output.bytes(), b"1\n");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Pool {
    shared: Arc<Shared>,
    refiller: Option<JoinHandle<()>>,
}

/// The state that callers share with the thread that refills the pool.
struct Shared {
    admission: Admission,
    queue: CallQueue,
    concurrency: usize,
    ready_per_image: usize,
    sandboxes: Mutex<PooledSandboxes>,
    sandboxes_changed: Condvar,
    sessions: Sessions,
    grants: Grants,
    call_log: Option<CallLog>,
    closing: Cancellation,
}

impl Pool {
    /// Makes an empty pool for the images and the policy in `home`, and starts the thread that
    /// refills it.
    pub fn new(home: Home, options: PoolOptions) -> Result<Self, CallError> {
        let concurrency = options.concurrency.get();
        let shared = Arc::new(Shared {
            admission: Admission::new(
                home,
                options.policy,
                options.preferences,
                options.image_memory,
            ),
            queue: CallQueue::new(concurrency, options.queue),
            concurrency,
            ready_per_image: options.ready_per_image,
            sandboxes: Mutex::new(PooledSandboxes::new(options.ready_per_image, options.images)),
            sandboxes_changed: Condvar::new(),
            sessions: Sessions::default(),
            grants: options.grants,
            call_log: options.call_log,
            closing: Cancellation::default(),
        });
        let for_refiller = shared.clone();
        let refiller = thread::Builder::new()
            .name("pool-refiller".into())
            .spawn(move || for_refiller.refill_until_closed());
        Ok(Self { shared, refiller: Some(refiller.map_err(RunError::Io)?) })
    }

    /// Starts the ready sandboxes for `image`, and reports what goes wrong. Without this, the
    /// image's first call has them started in the background.
    pub fn prepare(&self, image: &ImageRef) -> Result<(), CallError> {
        let shared = &*self.shared;
        let key = shared.admit(image, &Record::default(), Purpose::Run)?.key;
        let mut sandboxes = lock(&shared.sandboxes);
        sandboxes.mark_used(&key);
        sandboxes.retire_stale();
        // The loop is bounded, since calls may take sandboxes as fast as they come.
        for _ in 0..shared.ready_per_image {
            if sandboxes.reserve(Some(&key)).is_some() {
                drop(sandboxes);
                shared.refill(&key)?;
                sandboxes = lock(&shared.sandboxes);
            } else if sandboxes.is_starting(&key) {
                let before = sandboxes.deliveries;
                while sandboxes.deliveries == before {
                    sandboxes = shared.await_change(sandboxes);
                }
            }
        }
        Ok(())
    }

    /// Waits for a turn, and runs the call in a sandbox that has served no other. The exception is
    /// an MCP server that both its manifest and the policy call stateful, which keeps its sandbox for
    /// the request's caller and session.
    pub fn call(
        &self,
        image: &ImageRef,
        request: Request,
        stdio: Stdio,
    ) -> Result<Served, CallError> {
        self.call_with(image, request, stdio, |_, _| Ok(()))
    }

    /// Makes a call as [`Self::call`] does, and first lets `adapt` fit the request to the image
    /// that has just been admitted, or refuse it. The grants apply to the request as `adapt` leaves
    /// it.
    #[tracing::instrument(name = "call", skip_all, fields(%image))]
    pub fn call_with(
        &self,
        image: &ImageRef,
        mut request: Request,
        stdio: Stdio,
        adapt: impl FnOnce(&mut Request, &VerifiedImage) -> Result<(), CallError>,
    ) -> Result<Served, CallError> {
        let Some(log) = &self.shared.call_log else {
            return self.shared.call(image, request, stdio, adapt);
        };
        let entry =
            LogEntry::new(request.caller.as_deref(), &image.to_string(), &mut request.record)
                .map_err(RunError::Io)?;
        request.record.note_arguments(&request.arguments);
        log.run(&entry, || self.shared.call(image, request, stdio, adapt))
    }

    /// Returns the verified image, if a call on it would be let through. Nothing is started.
    pub fn admit(&self, image: &ImageRef) -> Result<VerifiedImage, CallError> {
        let Admitted { image, launcher, .. } =
            self.shared.admit(image, &Record::default(), Purpose::Ask)?;
        launcher.check(image.manifest())?;
        Ok(image)
    }

    /// Fails if `request` asks for more than its own grants or the pool's allow. Every call checks that too, so
    /// this only lets a caller find out before it does any work for the request.
    pub fn check_grants(&self, request: &Request) -> Result<(), CallError> {
        Ok(self.shared.check_grants(request)?)
    }

    /// Starts a sandbox for `image` and destroys it, to learn whether a call could have one.
    pub fn try_boot(&self, image: &ImageRef) -> Result<(), CallError> {
        let Admitted { image, launcher, .. } =
            self.shared.admit(image, &Record::default(), Purpose::Ask)?;
        Ok(launcher.try_boot(&image).map(drop)?)
    }

    /// Says why every sandbox is booted cold, if the host's snapshots turned out to be unusable.
    pub fn snapshot_fault(&self) -> Option<String> {
        self.shared.admission.snapshot_fault()
    }

    /// Returns how many sandboxes are ready, and how many calls are running and waiting.
    pub fn status(&self) -> PoolStatus {
        let (running, queued) = self.shared.queue.load();
        PoolStatus { ready: lock(&self.shared.sandboxes).ready(), running, queued }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.closing.cancel();
        self.shared.change_sandboxes(|_| ());
        let _ = self.refiller.take().map(JoinHandle::join);
    }
}

impl Shared {
    fn check_grants(&self, request: &Request) -> Result<(), RequestError> {
        request.check_against(&request.grants).and(request.check_against(&self.grants))
    }

    fn call(
        &self,
        image: &ImageRef,
        mut request: Request,
        stdio: Stdio,
        adapt: impl FnOnce(&mut Request, &VerifiedImage) -> Result<(), CallError>,
    ) -> Result<Served, CallError> {
        // A request that can never be granted takes no place in the queue.
        self.check_grants(&request)?;
        let served = self.wait_and_admit(image, &request).and_then(|(_place, admitted, claim)| {
            adapt(&mut request, &admitted.image)?;
            let capabilities = &admitted.image.manifest().capabilities;
            // The caller's grants come first, or the pool's would fill in more than they allow.
            request.grants.timeout =
                request.grants.timeout.into_iter().chain(self.grants.timeout).min();
            request.apply_own_grants(capabilities)?;
            request.apply(&self.grants, capabilities)?;
            match claim {
                Some(claim) => claim.serve(admitted, request, stdio),
                None => self.serve(admitted, request, stdio),
            }
        });
        self.change_sandboxes(|_| ());
        served
    }

    /// Waits for a place among the running calls, admits the image, and takes any session of the call.
    ///
    /// A call whose session is busy gives its place up while it waits, and is then admitted again.
    fn wait_and_admit(
        &self,
        image: &ImageRef,
        request: &Request,
    ) -> Result<(impl Sized + use<'_>, Admitted, Option<Claim<'_>>), CallError> {
        let caller = request.caller.as_deref().unwrap_or_default();
        let limit = request.grants.concurrency.into_iter().chain(self.grants.concurrency).min();
        let mut awaited = None;
        loop {
            let place = self.queue.wait_for_place(caller, limit, &request.cancellation)?;
            let admitted = self.admit(image, &request.record, Purpose::Run)?;
            let Some(session) = SessionKey::of(&admitted, request) else {
                return Ok((place, admitted, None));
            };
            if let Some(claim) = awaited.or_else(|| self.sessions.try_claim(&session)) {
                return Ok((place, admitted, Some(claim)));
            }
            drop((place, admitted));
            awaited = Some(self.sessions.claim(&session, &request.cancellation)?);
        }
    }

    fn serve(
        &self,
        admitted: Admitted,
        request: Request,
        stdio: Stdio,
    ) -> Result<Served, CallError> {
        let name = &admitted.image.manifest().tool.name;
        let wants_state =
            admitted.image.manifest().mcp.as_ref().is_some_and(|server| server.stateful);
        let notice = wants_state.then(|| {
            format!("{name} forgets everything after each call\n  hint: to let it keep its state, add \"{name}\" to `stateful` in the policy's [mcp]")
        });
        let Admitted { image, launcher, key } = admitted;
        let call = Call::new(&image, request)?;
        let work = call.work_on(stdio)?;
        let started = Instant::now();
        let ready = call.can_use_ready_sandbox().then(|| {
            let mut sandboxes = lock(&self.sandboxes);
            sandboxes.mark_used(&key);
            sandboxes.take(&key, call.suits_preparation())
        });
        let mut booted = match ready.flatten() {
            Some(booted) => Booted { boot: Boot::Pool, ..booted },
            None => call.boot(&launcher)?,
        };
        let outcome = call.run_on(&mut booted, started, work);
        lock(&self.sandboxes).retire(booted);
        let mut outcome = outcome?;
        outcome.notices.extend(notice);
        Ok(Served { outcome, image, policy: key.policy })
    }

    /// Admits `image`. A refusal also destroys the ready sandboxes and the sessions that it concerns.
    fn admit(
        &self,
        image: &ImageRef,
        record: &Record,
        purpose: Purpose,
    ) -> Result<Admitted, CallError> {
        self.admission.admit(image, record, purpose).inspect_err(|error| {
            let concerns_all = matches!(error, CallError::Policy(_));
            self.sessions.end("its image was refused", |other| concerns_all || other == image);
            self.change_sandboxes(|sandboxes| {
                sandboxes.clear(|key| concerns_all || key.reference == *image)
            });
        })
    }

    /// Starts a sandbox for a place that was reserved. A warm-up or a preparation runs the tool, so this
    /// needs admission as a call does.
    #[tracing::instrument(name = "refill_pool", skip_all, fields(image = %key.reference))]
    fn refill(&self, key: &PoolKey) -> Result<(), CallError> {
        let start = || {
            let admitted = self.admit(&key.reference, &Record::default(), Purpose::Run)?;
            if admitted.key != *key {
                return Err(RequestError::Changed { image: key.reference.clone() }.into());
            }
            let limits = default_limits(&admitted.image);
            let request = admitted.launcher.request_for(&admitted.image, &limits, &self.closing);
            let wants_preparation = lock(&self.sandboxes).wants_preparation(key);
            Ok(admitted.launcher.boot_ahead(&request, wants_preparation)?)
        };
        let (booted, result) = match start() {
            Ok(booted) => (Some(booted), Ok(())),
            Err(error) => (None, Err(error)),
        };
        self.change_sandboxes(|sandboxes| sandboxes.deliver(key, booted));
        result
    }

    /// Waits for retired sandboxes to go and starts new ones, until the pool is dropped. This is
    /// the refiller's thread.
    fn refill_until_closed(&self) {
        let mut sandboxes = lock(&self.sandboxes);
        while !self.closing.is_cancelled() {
            drop(sandboxes);
            self.sessions.end_stale();
            sandboxes = lock(&self.sandboxes);
            // The pool may have been dropped while its lock was free.
            if self.closing.is_cancelled() {
                return;
            }
            sandboxes.retire_stale();
            self.admission.unload_stale_snapshots();
            let retired = std::mem::take(&mut sandboxes.retired);
            // While the most calls are running, a warm-up would only take processor time from them.
            let has_time = self.queue.load().0 < self.concurrency;
            let reserved = has_time.then(|| sandboxes.reserve(None)).flatten();
            if retired.is_empty() && reserved.is_none() {
                sandboxes = self.await_change(sandboxes);
                continue;
            }
            drop((sandboxes, retired));
            // If this fails, calls start their own sandboxes and report the failure themselves.
            let _ = reserved.map(|key| self.refill(&key));
            sandboxes = lock(&self.sandboxes);
        }
    }

    /// Applies `change` to the sandboxes, and wakes every thread that waits for a change.
    fn change_sandboxes(&self, change: impl FnOnce(&mut PooledSandboxes)) {
        change(&mut lock(&self.sandboxes));
        self.sandboxes_changed.notify_all();
    }

    fn await_change<'a>(
        &self,
        sandboxes: MutexGuard<'a, PooledSandboxes>,
    ) -> MutexGuard<'a, PooledSandboxes> {
        let woken = self.sandboxes_changed.wait_timeout(sandboxes, CHECK_INTERVAL);
        woken.unwrap_or_else(PoisonError::into_inner).0
    }
}
