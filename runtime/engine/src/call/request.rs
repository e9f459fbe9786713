//! What a caller wants, and the checks on it that need no sandbox.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ampoule_admission::egress::EgressRule;
use ampoule_admission::manifest::Capabilities;
use ampoule_admission::manifest::mcp::check_folder_paths;
use ampoule_admission::policy::egress::SecretSource;
use ampoule_admission::{Manifest, VerifiedImage};
use ampoule_base::{Size, Span};
use ampoule_protocol::{Bytes, MAX_ARGUMENT_BYTES, MAX_VARIABLE_BYTES};

use super::grants::Grants;
use super::inputs::Input;
use crate::error::RequestError;
use crate::{Cancellation, McpOptions, Record};

/// Linux's own limit on the bytes of one argument, with its terminator.
const MAX_ONE_ARGUMENT: usize = 128 << 10;

/// What a caller wants from one call. A limit that is left at `None` is the image's own.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Request {
    /// The tool's arguments, without its name.
    pub arguments: Vec<OsString>,
    /// The environment variables to set, which must be among those that the manifest lists.
    pub variables: BTreeMap<String, OsString>,
    /// The host files and folders to copy into `/input`.
    pub inputs: Vec<Input>,
    /// Large folders that the guest reads in place, beside the inputs.
    pub shares: Vec<Input>,
    /// Host folders of which an MCP server gets a read-only copy. Each one's name is its absolute
    /// path in the guest, and its path on the host has no link in it.
    pub folders: Vec<Input>,
    /// The requests that the gateway may let out, if the image and the policy do too.
    pub allow_hosts: Vec<EgressRule>,
    /// Where the files that the tool writes to `/output` go. Without it they are discarded.
    pub output_dir: Option<PathBuf>,
    /// A time limit, which may be no higher than the image's.
    pub timeout: Option<Span>,
    /// A memory limit, which may be no higher than the image's.
    pub memory: Option<Size>,
    /// A limit on stdout, stderr and output files together, which may be no higher than the
    /// image's.
    pub max_output: Option<Size>,
    /// The handle with which another thread can end the call.
    pub cancellation: Cancellation,
    /// Where the facts of the call are noted, for a log.
    pub record: Record,
    /// The caller's name. A [`crate::Pool`] logs it, and lets the callers in its queue take turns.
    /// The default is this process's user.
    pub caller: Option<String>,
    /// The most that this caller may have. A pool's own grants apply as well.
    pub grants: Grants,
    /// The rest of a call on an MCP server.
    pub mcp: McpOptions,
    /// The time at which a VM's clock starts, if that is not now. gVisor has only the host's clock.
    pub clock: Option<SystemTime>,
}

impl Request {
    /// Fails if the request asks for more than `grants` allow.
    pub(crate) fn check_against(&self, grants: &Grants) -> Result<(), RequestError> {
        if let Some((wanted, granted)) = self.timeout.zip(grants.timeout)
            && wanted > granted
        {
            return Err(RequestError::TimeNotGranted { granted, wanted });
        }
        let is_granted = |rule| grants.hosts.as_ref().is_none_or(|hosts| hosts.contains(rule));
        match self.allow_hosts.iter().find(|rule| !is_granted(rule)) {
            Some(rule) => Err(RequestError::HostNotGranted { rule: rule.clone() }),
            None => Ok(()),
        }
    }

    /// Gives the request what its own grants allow, as far as the image can take it.
    pub(crate) fn apply_own_grants(&mut self, image: &Capabilities) -> Result<(), RequestError> {
        self.apply(&self.grants.clone(), image)
    }

    /// Gives the request what `grants` allow, as far as the image can take it.
    pub(crate) fn apply(
        &mut self,
        grants: &Grants,
        image: &Capabilities,
    ) -> Result<(), RequestError> {
        fn lower<T: Ord + Copy>(limit: &mut Option<T>, granted: Option<T>, ceiling: T) {
            if let Some(granted) = granted {
                *limit = Some(limit.unwrap_or(granted).min(granted).min(ceiling));
            }
        }
        self.check_against(grants)?;
        lower(&mut self.timeout, grants.timeout, image.limits.time);
        lower(&mut self.max_output, grants.max_output, image.limits.output);
        lower(&mut self.memory, grants.memory, image.limits.memory);
        if self.allow_hosts.is_empty() && !image.egress.is_empty() {
            self.allow_hosts = grants.hosts.clone().unwrap_or_default();
        }
        self.grants.secrets = self.grants.secrets.take().or_else(|| grants.secrets.clone());
        Ok(())
    }
}

/// Returns the limit that the caller wants, or else `ceiling`. Fails if the caller wants more.
pub(super) fn lowered_limit<T: Ord + Display>(
    resource: &'static str,
    ceiling: T,
    wanted: Option<T>,
) -> Result<T, RequestError> {
    match wanted {
        Some(wanted) if wanted > ceiling => Err(RequestError::LimitTooHigh {
            resource,
            allowed: ceiling.to_string(),
            wanted: wanted.to_string(),
        }),
        wanted => Ok(wanted.unwrap_or(ceiling)),
    }
}

/// Fails if an input holds one of the policy's secret files. The guest must never hold a secret
/// that the gateway keeps for it.
pub(super) fn refuse_secrets<'a>(
    image: &VerifiedImage,
    mut given: impl Iterator<Item = &'a Input>,
) -> Result<(), RequestError> {
    let headers = image.egress_policy().secrets.iter().map(|secret| &secret.source);
    let dummies = image.gateway_rules().dummies.iter().map(|rule| &rule.source);
    let files = headers.chain(dummies).filter_map(|source| match source {
        SecretSource::File(path) => path.canonicalize().ok(),
        SecretSource::Variable(_) => None,
    });
    let files: Vec<_> = files.collect();
    let holds_one = |path: PathBuf| files.iter().any(|file| file.starts_with(&path));
    match given.find(|input| !files.is_empty() && input.path.canonicalize().is_ok_and(holds_one)) {
        Some(input) => Err(RequestError::SecretInInput { path: input.path.clone() }),
        None => Ok(()),
    }
}

/// Checks the paths at which the tool is to find the folders that are `given`. Returns them, with
/// those of the manifest's folders that stay empty.
pub(super) fn folder_paths(
    manifest: &Manifest,
    given: &[Input],
) -> Result<Vec<Bytes>, RequestError> {
    let Some(server) = &manifest.mcp else {
        let tool = manifest.tool.name.clone();
        return given.is_empty().then(Vec::new).ok_or(RequestError::NotAnMcpServer { tool });
    };
    let given = || given.iter().map(|folder| &*folder.name);
    check_folder_paths(given()).map_err(|reason| RequestError::BadFolder { reason })?;
    let is_apart =
        |path: &&Path| given().all(|other| !other.starts_with(path) && !path.starts_with(other));
    let empty = server.folders.iter().map(Path::new).filter(is_apart);
    Ok(given().chain(empty).map(|path| Bytes::from(path.as_os_str().as_encoded_bytes())).collect())
}

pub(super) fn checked_arguments(arguments: Vec<OsString>) -> Result<Vec<Bytes>, RequestError> {
    let arguments: Vec<_> =
        arguments.into_iter().map(|text| Bytes::from(text.into_vec())).collect();
    if arguments.iter().any(|text| text.contains(&0)) {
        return Err(RequestError::NulInArgument);
    }
    let total = bytes_in_guest(&arguments);
    if total > MAX_ARGUMENT_BYTES || arguments.iter().any(|text| text.len() >= MAX_ONE_ARGUMENT) {
        return Err(RequestError::ArgumentsTooLong {
            each: Size::new(MAX_ONE_ARGUMENT as u64),
            total: Size::new(MAX_ARGUMENT_BYTES as u64),
        });
    }
    Ok(arguments)
}

/// Checks that the manifest lets a caller set each of `variables`, and returns them as `NAME=value`.
pub(super) fn checked_variables(
    manifest: &Manifest,
    variables: BTreeMap<String, OsString>,
) -> Result<Vec<Bytes>, RequestError> {
    let allowed = &manifest.capabilities.variables;
    let entry = |(name, value): (String, OsString)| match value.into_vec() {
        _ if manifest.mcp.as_ref().is_some_and(|server| server.secrets.contains(&name)) => {
            Err(RequestError::VariableIsSecret { tool: manifest.tool.name.clone(), name })
        }
        _ if !allowed.contains(&name) => Err(RequestError::VariableNotListed {
            tool: manifest.tool.name.clone(),
            name,
            allowed: allowed.iter().cloned().collect(),
        }),
        value if value.contains(&0) => Err(RequestError::NulInVariable { name }),
        value => Ok(Bytes::from([name.as_bytes(), b"=", &value].concat())),
    };
    let entries = variables.into_iter().map(entry).collect::<Result<Vec<_>, _>>()?;
    if bytes_in_guest(&entries) > MAX_VARIABLE_BYTES {
        return Err(RequestError::VariablesTooLong { total: Size::new(MAX_VARIABLE_BYTES as u64) });
    }
    Ok(entries)
}

/// Returns the room that `texts` take in a process, each with its terminator and its pointer.
fn bytes_in_guest(texts: &[Bytes]) -> usize {
    texts.iter().map(|text| text.len() + 1 + size_of::<u64>()).sum()
}
