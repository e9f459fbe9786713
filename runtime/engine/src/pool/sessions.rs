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

use super::sandboxes::PoolKey;
use crate::call::RunningServer;
use crate::error::RequestError;
use crate::launcher::Booted;
use crate::{Cancellation, Input, Request, RunError};

/// How often a call that waits for its session looks whether it has been cancelled.
const CANCELLATION_CHECK: Duration = Duration::from_millis(50);

/// Whose session it is. The caller is part of it, so no two callers ever meet in a sandbox.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct SessionKey {
    pub caller: String,
    pub name: String,
    pub image: ImageRef,
}

/// All that a sandbox was started with. A call on any other terms gets a new one.
pub(super) struct Terms {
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
pub(super) struct KeptServer {
    pub server: RunningServer,
    pub booted: Booted,
    pub terms: Terms,
    pub life: Span,
    pub started: Instant,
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
    pub kept: Option<Box<KeptServer>>,
    /// Why the session's last sandbox is gone, if it had one.
    pub loss: Option<&'static str>,
}

impl Terms {
    pub fn of(image: &PoolKey, request: &Request) -> Self {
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
    /// Waits until no other call has the session `key`, and takes it, or a place for it.
    pub fn claim(
        &self,
        key: SessionKey,
        terms: &Terms,
        rules: &McpRules,
        cancellation: &Cancellation,
    ) -> Result<Claim<'_>, RunError> {
        let mut all = lock(&self.all);
        while all.iter().any(|(other, state)| *other == key && matches!(state, State::InUse(_))) {
            cancellation.check()?;
            all = self
                .released
                .wait_timeout(all, CANCELLATION_CHECK)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
        let earlier =
            all.iter().position(|(other, _)| *other == key).map(|index| all.remove(index).1);
        let (kept, mut loss) = match earlier {
            Some(State::Idle(kept)) => (Some(kept), None),
            Some(State::Ended(reason)) => (None, Some(reason)),
            _ => (None, None),
        };
        loss = loss.or(kept
            .as_ref()
            .and_then(|kept| kept.reason_to_end().or(kept.terms.difference(terms))));
        if kept.is_none() || loss.is_some() {
            make_room(&mut all, &key.caller, rules)?;
        }
        all.push((key.clone(), State::InUse(None)));
        drop(all);
        Ok(Claim { sessions: self, key, kept: kept.filter(|_| loss.is_none()), loss })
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

/// Fails unless `caller` may open another session. Also forgets the oldest of those that have ended.
fn make_room(
    all: &mut Vec<(SessionKey, State)>,
    caller: &str,
    rules: &McpRules,
) -> Result<(), RequestError> {
    let has_ended = |(_, state): &(SessionKey, State)| matches!(state, State::Ended(_));
    if all.iter().filter(|entry| has_ended(entry)).count() > 4 * rules.max_sessions {
        all.iter().position(has_ended).map(|oldest| all.remove(oldest));
    }
    let open = || all.iter().filter(|entry| !has_ended(entry));
    let counts = [
        (
            "max-sessions-per-caller",
            rules.max_sessions_per_caller,
            open().filter(|(key, _)| key.caller == caller).count(),
        ),
        ("max-sessions", rules.max_sessions, open().count()),
    ];
    match counts.into_iter().find(|(_, limit, count)| count >= limit) {
        Some((setting, limit, _)) => Err(RequestError::TooManySessions { setting, limit }),
        None => Ok(()),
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
        let next = reason.map(State::Ended).or_else(|| self.kept.take().map(State::Idle));
        all.extend(next.map(|state| (key, state)));
        self.sessions.released.notify_all();
    }
}
