//! Keeps restored, unused machines ready, so that a call waits for nothing but its tool.

mod gate;
mod stock;
mod turns;

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ampoule_attestations::policy::PolicyError;
use ampoule_attestations::{Digest, Manifest, VerifiedImage};

use self::gate::{Admitted, Gate};
use self::stock::{Label, Stock};
use self::turns::Turns;
use crate::call::usual_limits;
use crate::launcher::Booted;
use crate::{
    AdmitError, Boot, Call, Cancellation, Home, ImageRef, Outcome, Preferences, Record, Request,
    RunError, Stdio, lock,
};

/// How often an idle pool looks for machines that have died or grown old.
const PATROL_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, Clone)]
pub struct PoolOptions {
    /// In place of the home's own policy.
    pub policy: Option<PathBuf>,
    pub preferences: Preferences,
    pub ready_per_image: usize,
    /// How many images have machines ready. The least recently called makes way.
    pub images: usize,
    /// Calls that run at once.
    pub concurrency: NonZero<usize>,
    /// Calls that wait for their turn. One more is refused with [`PoolError::Busy`].
    pub queue: usize,
}

impl Default for PoolOptions {
    fn default() -> Self {
        Self {
            policy: None,
            preferences: Preferences::default(),
            ready_per_image: 2,
            images: 8,
            concurrency: thread::available_parallelism().unwrap_or(NonZero::<usize>::MIN),
            queue: 64,
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PoolError {
    #[error("{running} calls are running and {queued} are waiting, which is the limit; try again")]
    Busy { running: usize, queued: usize },
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    Admit(#[from] AdmitError),
    #[error(transparent)]
    Run(#[from] RunError),
}

/// A finished call, and what let it run.
#[derive(Debug)]
#[non_exhaustive]
pub struct Served {
    pub outcome: Outcome,
    pub image: VerifiedImage,
    pub policy: Digest,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolStatus {
    pub ready: usize,
    pub running: usize,
    pub queued: usize,
}

/// Serves calls from any thread. Each call reads the policy and verifies its image afresh, so a
/// revocation stops machines that are already waiting. Dropping the pool destroys them all.
///
/// ```no_run
/// use ampoule::{Capture, Home, Pool, PoolOptions, Request, Stdio};
///
/// let pool = Pool::new(Home::from_environment()?, PoolOptions::default())?;
/// let jq = "jq".parse()?;
/// pool.prepare(&jq)?;
///
/// let request = Request { arguments: vec![".a".into()], ..Request::default() };
/// let output = Capture::default();
/// pool.call(&jq, request, Stdio::new(&br#"{"a":1}"#[..], output.clone(), std::io::sink()))?;
/// assert_eq!(output.bytes(), b"1\n");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Pool {
    shared: Arc<Shared>,
    keeper: Option<JoinHandle<()>>,
}

struct Shared {
    gate: Gate,
    turns: Arc<Turns>,
    concurrency: usize,
    ready_per_image: usize,
    stock: Mutex<Stock>,
    stock_changed: Condvar,
    closing: Cancellation,
}

impl Pool {
    pub fn new(home: Home, options: PoolOptions) -> Result<Self, PoolError> {
        let concurrency = options.concurrency.get();
        let shared = Arc::new(Shared {
            gate: Gate::new(home, options.policy, options.preferences),
            turns: Turns::new(concurrency, options.queue),
            concurrency,
            ready_per_image: options.ready_per_image,
            stock: Mutex::new(Stock::new(options.ready_per_image, options.images)),
            stock_changed: Condvar::new(),
            closing: Cancellation::default(),
        });
        let for_keeper = shared.clone();
        let keeper =
            thread::Builder::new().name("pool-keeper".into()).spawn(move || for_keeper.keep());
        Ok(Self { shared, keeper: Some(keeper.map_err(RunError::Io)?) })
    }

    /// Stocks machines for `image` now, and reports what goes wrong. Otherwise its first call does,
    /// in the background.
    pub fn prepare(&self, image: &ImageRef) -> Result<(), PoolError> {
        let shared = &*self.shared;
        let label = shared.admit(image, &Record::default())?.label;
        let mut stock = lock(&shared.stock);
        stock.want(&label);
        stock.retire_unfit();
        // Bounded, since calls may take machines as fast as they come.
        for _ in 0..shared.ready_per_image {
            if stock.reserve(Some(&label)).is_some() {
                drop(stock);
                shared.restock(&label)?;
                stock = lock(&shared.stock);
            } else if stock.is_expecting(&label) {
                let before = stock.deliveries;
                while stock.deliveries == before {
                    stock = shared.await_change(stock);
                }
            }
        }
        Ok(())
    }

    /// Waits for a turn, and runs the call in a machine that has served no other.
    pub fn call(
        &self,
        image: &ImageRef,
        request: Request,
        stdio: Stdio,
    ) -> Result<Served, PoolError> {
        self.call_with(image, request, stdio, |_, _| ())
    }

    /// [`Self::call`], where `adapt` fits the request to the image that has just been admitted.
    pub fn call_with(
        &self,
        image: &ImageRef,
        mut request: Request,
        stdio: Stdio,
        adapt: impl FnOnce(&mut Request, &Manifest),
    ) -> Result<Served, PoolError> {
        let shared = &*self.shared;
        let turn = shared.turns.await_one(&request.cancellation)?;
        let served = shared.admit(image, &request.record).and_then(|admitted| {
            adapt(&mut request, admitted.image.manifest());
            shared.serve(admitted, request, stdio)
        });
        drop(turn);
        shared.change_stock(|_| ());
        served
    }

    /// The image, if a call on it would now be let through. Nothing is started.
    pub fn admit(&self, image: &ImageRef) -> Result<VerifiedImage, PoolError> {
        let Admitted { image, launcher, .. } = self.shared.admit(image, &Record::default())?;
        launcher.check(image.manifest())?;
        Ok(image)
    }

    pub fn status(&self) -> PoolStatus {
        let (running, queued) = self.shared.turns.load();
        PoolStatus { ready: lock(&self.shared.stock).ready(), running, queued }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.closing.cancel();
        self.shared.change_stock(|_| ());
        let _ = self.keeper.take().map(JoinHandle::join);
    }
}

impl Shared {
    fn serve(
        &self,
        admitted: Admitted,
        request: Request,
        stdio: Stdio,
    ) -> Result<Served, PoolError> {
        let Admitted { image, launcher, label } = admitted;
        let (started, call) = (Instant::now(), Call::new(&image, request)?);
        let ready = call.fits_any_machine().then(|| {
            let mut stock = lock(&self.stock);
            stock.want(&label);
            stock.take(&label)
        });
        let mut booted = match ready.flatten() {
            Some(booted) => Booted { boot: Boot::Pool, ..booted },
            None => call.boot(&launcher)?,
        };
        let outcome = call.run_on(&mut booted, started, stdio);
        lock(&self.stock).retire(booted);
        Ok(Served { outcome: outcome?, image, policy: label.policy })
    }

    /// A refusal also destroys the machines that it concerns.
    fn admit(&self, image: &ImageRef, record: &Record) -> Result<Admitted, PoolError> {
        self.gate.admit(image, record).inspect_err(|error| {
            let concerns_all = matches!(error, PoolError::Policy(_));
            self.change_stock(|stock| stock.clear(|it| concerns_all || it.reference == *image));
        })
    }

    /// Fills a reserved place. A warm-up runs the tool, so this needs admission as a call does.
    fn restock(&self, label: &Label) -> Result<(), PoolError> {
        let start = || {
            let admitted = self.admit(&label.reference, &Record::default())?;
            if admitted.label != *label {
                return Err(RunError::Request(format!(
                    "{} or the policy has just changed; try again",
                    label.reference
                ))
                .into());
            }
            let limits = usual_limits(&admitted.image);
            let order = admitted.launcher.order(&admitted.image, &limits, &self.closing);
            let mut booted = admitted.launcher.boot(&order)?;
            booted.machine.warm_up(&order)?;
            Ok(booted)
        };
        let (booted, result) = match start() {
            Ok(booted) => (Some(booted), Ok(())),
            Err(error) => (None, Err(error)),
        };
        self.change_stock(|stock| stock.deliver(label, booted));
        result
    }

    /// The keeper's thread: it buries spent machines and starts new ones.
    fn keep(&self) {
        let mut stock = lock(&self.stock);
        while !self.closing.is_cancelled() {
            stock.retire_unfit();
            self.gate.tidy();
            let spent = std::mem::take(&mut stock.spent);
            // With every turn taken, a warm-up would only take processor time from real calls.
            let has_time = self.turns.load().0 < self.concurrency;
            let reserved = has_time.then(|| stock.reserve(None)).flatten();
            if spent.is_empty() && reserved.is_none() {
                stock = self.await_change(stock);
                continue;
            }
            drop((stock, spent));
            // Calls then start their own machines, and report what fails there.
            let _ = reserved.map(|label| self.restock(&label));
            stock = lock(&self.stock);
        }
    }

    fn change_stock(&self, change: impl FnOnce(&mut Stock)) {
        change(&mut lock(&self.stock));
        self.stock_changed.notify_all();
    }

    fn await_change<'a>(&self, stock: MutexGuard<'a, Stock>) -> MutexGuard<'a, Stock> {
        let woken = self.stock_changed.wait_timeout(stock, PATROL_INTERVAL);
        woken.unwrap_or_else(PoisonError::into_inner).0
    }
}
