//! Decides whether a call could be served now. It has a thread of its own, so that a probe never
//! waits behind callers.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use ampoule_admission::ToolName;
use ampoule_engine::CallError;
use jiff::Timestamp;
use tokio::sync::oneshot;

use super::limits::MAX_CONNECTIONS;
use super::tls::Tls;
use crate::ServerError;
use crate::auth::Authenticator;
use crate::failure::Failure;
use crate::files::check_output_folder;
use crate::service::{Service, repeat};

/// How long a probe waits for the checks. Only a disk or a pipe that hangs takes so long.
const PROBE_TIME: Duration = Duration::from_secs(3);
/// The rest after each round of checks, since anybody may ask for one.
const PAUSE: Duration = Duration::from_millis(20);
const WATCH_INTERVAL: Duration = Duration::from_millis(500);
/// How often a tool that did not start is tried again, and any tool while nothing shows that one would.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
const IDLE_INTERVAL: Duration = Duration::from_secs(30);

/// Why no call can be served. Anybody may ask, so it names no file and no tool.
pub type Reason = &'static str;

/// Answers the readiness probe.
pub struct Health {
    checks: Arc<Checks>,
    probes: mpsc::SyncSender<oneshot::Sender<Result<(), Reason>>>,
}

struct Checks {
    service: Arc<Service>,
    authenticator: Arc<Authenticator>,
    tls: Option<Arc<Tls>>,
    has_started: AtomicBool,
}

impl Health {
    pub fn new(
        service: Arc<Service>,
        authenticator: Arc<Authenticator>,
        tls: Option<Arc<Tls>>,
    ) -> io::Result<Self> {
        let checks = Arc::new(Checks { service, authenticator, tls, has_started: false.into() });
        let (probes, asked) = mpsc::sync_channel::<oneshot::Sender<_>>(MAX_CONNECTIONS);
        let weak = Arc::downgrade(&checks);
        thread::Builder::new().name("readiness".into()).spawn(move || {
            while let Ok(first) = asked.recv() {
                // One round answers all who asked before it began.
                let waiting: Vec<_> = asked.try_iter().chain([first]).collect();
                let Some(verdict) = weak.upgrade().map(|checks| checks.run()) else { return };
                waiting.into_iter().for_each(|probe| _ = probe.send(verdict));
                thread::sleep(PAUSE);
            }
        })?;
        Ok(Self { checks, probes })
    }

    pub async fn check(&self) -> Result<(), Reason> {
        let (sender, answer) = oneshot::channel();
        let _ = self.probes.try_send(sender);
        let answer = tokio::time::timeout(PROBE_TIME, answer).await;
        answer.ok().and_then(Result::ok).unwrap_or(Err("its files or its call log do not answer"))
    }

    /// Becomes ready as soon as one tool starts, and then fills the pool. A host on which no tool
    /// will start should not take calls.
    pub fn start_tools(&self) -> Result<(), ServerError> {
        let service = &self.checks.service;
        service.start_any_tool()?;
        self.checks.has_started.store(true, Relaxed);
        self.watch_sandboxes()?;

        let offered = service
            .survey()
            .inspect_err(|failure| service.warn(failure.message()))
            .unwrap_or_default();
        let first = offered.iter().take(service.tools_kept_ready);
        let failed = first.filter(|name| !service.start_tool(name, true)).count();
        service.note(format_args!("offering {} tool(s)", offered.len() - failed));
        Ok(())
    }

    /// Tries to start a sandbox whenever there is reason to doubt that one would.
    fn watch_sandboxes(&self) -> io::Result<()> {
        let mut last_try = Instant::now();
        let mut last_retry = last_try;
        repeat("sandbox-watch", &self.checks.service, WATCH_INTERVAL, move |service| {
            let pool = service.pool.status();
            let is_idle = last_try.elapsed() > IDLE_INTERVAL && pool.ready + pool.running == 0;
            if service.tools.take_doubt() || is_idle {
                let _ = service.start_any_tool();
                last_try = Instant::now();
            } else if last_retry.elapsed() > RETRY_INTERVAL {
                service
                    .tools
                    .not_starting()
                    .iter()
                    .for_each(|name| _ = service.start_tool(name, false));
                last_retry = Instant::now();
            }
        })
    }
}

impl Checks {
    fn run(&self) -> Result<(), Reason> {
        let service = &self.service;
        let callers = self.authenticator.check()?;
        if self
            .tls
            .as_ref()
            .is_some_and(|tls| tls.current().is_none_or(|loaded| loaded.expires < Timestamp::now()))
        {
            return Err("its certificate has expired");
        }
        let listed = service.listing().and_then(|listing| Ok((listing.names()?, listing)));
        service.report("readiness", listed.as_ref().err().map(Failure::message));
        let (names, listing) = listed.map_err(|failure| match failure {
            Failure::Call(CallError::Log { source, .. })
                if source.kind() == io::ErrorKind::StorageFull =>
            {
                "the disk of its call log is full"
            }
            Failure::Call(CallError::Log { .. }) => "its call log cannot be written",
            Failure::Call(_) => "its policy is unusable",
            Failure::RevocationList(_) => "its revocation list is missing, expired or unusable",
            _ => "its store cannot be read",
        })?;
        if !self.has_started.load(Relaxed) {
            return Err("it is starting");
        }
        // All callers' output goes to one place, and there is at least one caller.
        let writable = check_output_folder(&service.storage, &callers[0]);
        service.report(
            "output",
            writable
                .as_ref()
                .err()
                .map(|error| format!("no call can have an output folder: {error}")),
        );
        writable.map_err(|_| "its folder for output cannot be written")?;

        let is_offered = |name: &&ToolName| listing.is_offered(name);
        let is_granted = |name: &&ToolName| callers.iter().any(|rights| rights.has_tool(name));
        let usable = || names.iter().filter(is_granted).filter(is_offered);
        match usable().any(|name| service.tools.is_thought_to_start(name)) {
            true => Ok(()),
            _ if usable().next().is_some() => Err("no tool's sandbox starts"),
            _ if names.iter().any(|name| is_offered(&name)) => {
                Err("no caller has a tool that the policy admits")
            }
            _ => Err("its store has no tool that the policy admits"),
        }
    }
}
