//! The sandboxes that stateful MCP servers keep from one call of a session to the next.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use ampoule_admission::egress::EgressRule;
use ampoule_admission::policy::{DummyRule, McpRules};
use ampoule_base::{Size, Span, lock};
use ampoule_gateway::SecretNames;
use ampoule_store::ImageRef;

use super::Served;
use super::admission::Admitted;
use super::sandboxes::PoolKey;
use crate::call::RunningServer;
use crate::error::RequestError;
use crate::launcher::Booted;
use crate::{Call, CallError, Cancellation, Input, Request, RunError, Stdio};

/// How often a call that waits for its session looks whether it has been cancelled.
const CANCELLATION_CHECK: Duration = Duration::from_millis(50);

/// Whose session it is. The caller is part of it, so no two callers ever meet in a sandbox.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct SessionKey {
    caller: String,
    name: String,
    image: ImageRef,
}

/// All that a sandbox was started with. A call on any other terms gets a new one.
struct Terms {
    image: PoolKey,
    arguments: Vec<OsString>,
    variables: BTreeMap<String, OsString>,
    files: [Vec<Input>; 3],
    hosts: Vec<EgressRule>,
    memory: Option<Size>,
    granted_secrets: Option<SecretNames>,
    own_secrets: Arc<[DummyRule]>,
}

/// A running server, with its sandbox. Dropping it destroys both.
struct KeptServer {
    server: RunningServer,
    booted: Booted,
    terms: Terms,
    life: Span,
    started: Instant,
    /// Why the sandbox before this one was lost, until a call has been told.
    loss: Option<&'static str>,
}

enum State {
    Idle(Box<KeptServer>),
    /// A call has it. If it has been ended meanwhile, this says why.
    InUse(Option<&'static str>),
    /// It has ended for this reason, which its next call is told.
    Ended(&'static str),
}

/// All of a pool's sessions. The policy keeps their number small.
#[derive(Default)]
pub(super) struct Sessions {
    all: Mutex<Vec<(SessionKey, State)>>,
    released: Condvar,
}

/// One call's sole use of a session. Dropping it gives the session back.
pub(super) struct Claim<'a> {
    sessions: &'a Sessions,
    key: SessionKey,
    kept: Option<Box<KeptServer>>,
    /// Why the session's last sandbox is gone, until this call has been told.
    loss: Option<&'static str>,
}

impl SessionKey {
    /// Returns the session of a call, if its image may keep a sandbox.
    pub fn of(admitted: &Admitted, request: &Request) -> Option<Self> {
        let manifest = admitted.image.manifest();
        let is_stateful = manifest.mcp.as_ref()?.stateful
            && admitted.image.mcp_rules().stateful.contains(&manifest.tool.name);
        is_stateful.then(|| Self {
            caller: request.caller.clone().unwrap_or_default(),
            name: request.mcp.session.clone(),
            image: admitted.key.reference.clone(),
        })
    }
}

impl Terms {
    fn of(image: &PoolKey, request: &Request) -> Self {
        Self {
            image: image.clone(),
            arguments: request.arguments.clone(),
            variables: request.variables.clone(),
            files: [&request.inputs, &request.shares, &request.folders].map(Clone::clone),
            hosts: request.allow_hosts.clone(),
            memory: request.memory,
            granted_secrets: request.grants.secrets.clone(),
            own_secrets: request.mcp.secrets.clone(),
        }
    }

    /// Says what differs from `other`, if anything does.
    fn difference(&self, other: &Self) -> Option<&'static str> {
        let is_same_list = |left: &Arc<[DummyRule]>, right: &Arc<[DummyRule]>| {
            Arc::ptr_eq(left, right) || (left.is_empty() && right.is_empty())
        };
        let has_same_secrets = self.granted_secrets == other.granted_secrets
            && is_same_list(&self.own_secrets, &other.own_secrets);
        let is_same = has_same_secrets
            && (&self.arguments, &self.variables, &self.files, &self.hosts, self.memory)
                == (&other.arguments, &other.variables, &other.files, &other.hosts, other.memory);
        match () {
            () if self.image != other.image => Some("its image or the policy changed"),
            () if !is_same => Some("the caller's rights changed"),
            () => None,
        }
    }
}

impl KeptServer {
    /// Says why it can take no further call, if it cannot.
    fn reason_to_end(&self) -> Option<&'static str> {
        match () {
            () if self.started.elapsed() >= self.life.duration() => {
                Some("it reached the policy's `session-time`")
            }
            () if !self.server.is_usable() || !self.booted.sandbox.is_alive() => {
                Some("its server failed")
            }
            () => None,
        }
    }
}

impl Sessions {
    /// Takes the session `key`, unless another call has it.
    pub fn try_claim(&self, key: &SessionKey) -> Option<Claim<'_>> {
        self.claim_in(&mut lock(&self.all), key)
    }

    /// Waits until no other call has the session `key`, and takes it.
    pub fn claim(
        &self,
        key: &SessionKey,
        cancellation: &Cancellation,
    ) -> Result<Claim<'_>, RunError> {
        let mut all = lock(&self.all);
        loop {
            cancellation.check()?;
            if let Some(claim) = self.claim_in(&mut all, key) {
                return Ok(claim);
            }
            all = self
                .released
                .wait_timeout(all, CANCELLATION_CHECK)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
    }

    fn claim_in(&self, all: &mut Vec<(SessionKey, State)>, key: &SessionKey) -> Option<Claim<'_>> {
        let index = all.iter().position(|(other, _)| other == key);
        if index.is_some_and(|index| matches!(all[index].1, State::InUse(_))) {
            return None;
        }
        let (kept, loss) = match index.map(|index| all.remove(index).1) {
            Some(State::Idle(mut kept)) => {
                let loss = kept.loss.take();
                (Some(kept), loss)
            }
            Some(State::Ended(reason)) => (None, Some(reason)),
            _ => (None, None),
        };
        all.push((key.clone(), State::InUse(None)));
        Some(Claim { sessions: self, key: key.clone(), kept, loss })
    }

    /// Ends every session that `is_meant`. One that is in use ends with its call.
    pub fn end(&self, reason: &'static str, is_meant: impl Fn(&ImageRef) -> bool) {
        self.end_where(|key, _| is_meant(&key.image).then_some(reason));
    }

    /// Ends the sessions whose time is up, or whose sandbox has died.
    pub fn end_stale(&self) {
        self.end_where(|_, kept| kept?.reason_to_end());
    }

    fn end_where(&self, reason: impl Fn(&SessionKey, Option<&KeptServer>) -> Option<&'static str>) {
        // The sandboxes are destroyed only once the lock is free.
        let mut ended = Vec::new();
        for (key, state) in lock(&self.all).iter_mut() {
            match state {
                State::Idle(kept) => {
                    ended.extend(
                        reason(key, Some(kept))
                            .map(|reason| std::mem::replace(state, State::Ended(reason))),
                    );
                }
                State::InUse(why) => *why = why.or(reason(key, None)),
                State::Ended(_) => {}
            }
        }
    }
}

impl Claim<'_> {
    /// Serves a call in the session's sandbox, and first starts one if there is none.
    pub fn serve(
        mut self,
        Admitted { image, launcher, key }: Admitted,
        mut request: Request,
        stdio: Stdio,
    ) -> Result<Served, CallError> {
        let terms = Terms::of(&key, &request);
        let rules = image.mcp_rules();
        self.renew(&terms, rules)?;
        if self.kept.is_some() {
            // The sandbox has its copies already.
            request.folders.clear();
        }
        let call = Call::new(&image, request)?;
        let question = call.read_question(stdio)?;

        let started = Instant::now();
        let kept = match &mut self.kept {
            Some(kept) => kept,
            none => {
                // A call that begins just before the session's end still gets all of its time.
                let most = rules.session_time.duration()
                    + image.manifest().capabilities.limits.time.duration();
                let booted = call.boot_unprepared(
                    &launcher,
                    Span::seconds(most.as_secs().try_into().unwrap_or(u32::MAX)),
                )?;
                let server = RunningServer::for_session().map_err(RunError::Io)?;
                none.insert(
                    KeptServer {
                        server,
                        booted,
                        terms,
                        life: rules.session_time,
                        started,
                        loss: None,
                    }
                    .into(),
                )
            }
        };
        let mut outcome = call.ask(&mut kept.booted, &mut kept.server, started, question)?;
        let name = &image.manifest().tool.name;
        outcome.notices.extend(
            self.loss
                .take()
                .map(|reason| format!("{name} has lost its earlier state, since {reason}")),
        );
        Ok(Served { outcome, image, policy: key.policy })
    }

    /// Destroys the session's sandbox unless it may serve a call on `terms`. If there then is none,
    /// this fails unless `rules` leave room for one.
    fn renew(&mut self, terms: &Terms, rules: &McpRules) -> Result<(), RequestError> {
        let ended = lock(&self.sessions.all).iter_mut().find_map(|(key, state)| match state {
            State::InUse(reason) if *key == self.key => reason.take(),
            _ => None,
        });
        let reason = self
            .kept
            .as_ref()
            .and_then(|kept| ended.or(kept.reason_to_end()).or(kept.terms.difference(terms)));
        if reason.is_some() {
            (self.kept, self.loss) = (None, reason);
        }
        if self.kept.is_some() { Ok(()) } else { self.make_room(rules) }
    }

    /// Fails unless this caller may open another session. Also forgets the oldest of those that have ended.
    fn make_room(&self, rules: &McpRules) -> Result<(), RequestError> {
        let mut all = lock(&self.sessions.all);
        let has_ended = |(_, state): &(SessionKey, State)| matches!(state, State::Ended(_));
        if all.iter().filter(|entry| has_ended(entry)).count()
            > rules.max_sessions.saturating_mul(4)
        {
            all.iter().position(has_ended).map(|oldest| all.remove(oldest));
        }
        let others = || all.iter().filter(|entry| !has_ended(entry) && entry.0 != self.key);
        let counts = [
            (
                "max-sessions-per-caller",
                rules.max_sessions_per_caller,
                others().filter(|(key, _)| key.caller == self.key.caller).count(),
            ),
            ("max-sessions", rules.max_sessions, others().count()),
        ];
        match counts.into_iter().find(|(_, limit, count)| count >= limit) {
            Some((setting, limit, _)) => Err(RequestError::TooManySessions { setting, limit }),
            None => Ok(()),
        }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut all = lock(&self.sessions.all);
        let Some(index) = all.iter().position(|(key, _)| *key == self.key) else { return };
        let (key, state) = all.remove(index);
        let ended = if let State::InUse(reason) = state { reason } else { None };
        let reason = match &self.kept {
            Some(kept) => ended.or(kept.reason_to_end()),
            None => self.loss,
        };
        self.kept.iter_mut().for_each(|kept| kept.loss = self.loss);
        let next = reason.map(State::Ended).or_else(|| self.kept.take().map(State::Idle));
        all.extend(next.map(|state| (key, state)));
        self.sessions.released.notify_all();
    }
}
