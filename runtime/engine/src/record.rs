//! The facts of one call, for a log: what let it run, and digests of what went in and came out.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::sync::{Arc, Mutex};

use ampoule_admission::egress::EgressRule;
use ampoule_admission::{Candidate, Expected, SignerName, ToolName, VerifiedImage, Version};
use ampoule_base::{Digest, Hasher, lock};
use ampoule_gateway::Traffic;
use ampoule_store::{AdmitError, Home, HostPolicy, ImageRef};
use serde::Serialize;

use crate::backend::{Accel, BackendKind};
use crate::{Boot, McpFacts, Prepared};

/// Collects the [`Facts`] of a call as it goes, so that they outlast a refusal or a failure. Clones
/// share one state. The default keeps nothing, and so hashes nothing.
#[derive(Clone, Default)]
pub struct Record(Option<Arc<Shared>>);

/// What must succeed before a tool may start. It is given the facts so far.
type BeforeStart = Box<dyn FnOnce(&Facts) -> io::Result<()> + Send>;

#[derive(Default)]
struct Shared {
    facts: Mutex<Facts>,
    before_start: Mutex<Option<BeforeStart>>,
}

/// What is known of one call. A field is empty if the call never got that far.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Facts {
    /// The digest of the policy that the image was checked against.
    pub policy: Option<Digest>,
    /// The image's measurement, even if the image was refused.
    pub measurement: Option<Digest>,
    /// The tool's name. It comes from the manifest, and so is known only for an admitted image.
    pub tool: Option<ToolName>,
    /// The tool's version, which is also known only for an admitted image.
    pub version: Option<Version>,
    /// The signers whose signatures counted towards admitting the image.
    pub signers: Vec<SignerName>,
    /// The back end that ran the call.
    pub backend: Option<BackendKind>,
    /// How the guest's code was run.
    pub accel: Option<Accel>,
    /// Where the sandbox came from.
    pub boot: Option<Boot>,
    /// Whose preparation the call went on from, if its tool did not start afresh.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prepared: Option<Prepared>,
    /// The fingerprint of all arguments together, each followed by a NUL.
    pub arguments: Option<Fingerprint>,
    /// The fingerprint of the caller's variables in order of name, each as `NAME=value` and a NUL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variables: Option<Fingerprint>,
    /// The fingerprint of the stdin that was sent to the guest.
    pub stdin: Fingerprint,
    /// The fingerprint of each input file, in the order in which they were sent.
    pub input_files: Vec<Fingerprint>,
    /// The fingerprint of the stdout that was delivered.
    pub stdout: Fingerprint,
    /// The fingerprint of the stderr that was delivered.
    pub stderr: Fingerprint,
    /// The fingerprint of each output file, in the order in which they arrived.
    pub output_files: Vec<Fingerprint>,
    /// What was asked, if the tool is an MCP server. Stdin is then the request, and stdout the answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mcp: Option<McpFacts>,
    /// The requests that reached the gateway. They are not serialised.
    #[serde(skip)]
    pub traffic: Traffic,
    #[serde(skip)]
    pub(crate) given: Given,
}

/// What a receipt says of a call's request, and the call log does not.
#[derive(Debug, Clone, Default)]
pub(crate) struct Given {
    pub arguments: Vec<OsString>,
    pub variables: BTreeMap<String, Fingerprint>,
    /// The entries of the working directory. The files are in the order of [`Facts::input_files`].
    pub entries: Vec<(Vec<u8>, GivenEntry)>,
    pub hosts: Vec<EgressRule>,
    pub has_stdin: bool,
    pub stdin_has_ended: bool,
    pub wants_files: bool,
}

#[derive(Debug, Clone)]
pub(crate) enum GivenEntry {
    File,
    Program,
    Folder,
    Link(Vec<u8>),
    Share,
}

/// The length and SHA-256 of the bytes that crossed into a sandbox, or out of one.
#[derive(Clone, Default)]
pub struct Fingerprint {
    bytes: u64,
    hasher: Hasher,
}

impl Record {
    /// Makes a record that keeps facts, which the default does not.
    pub fn start() -> Self {
        Self(Some(Arc::default()))
    }

    /// Returns a copy of the facts so far.
    pub fn facts(&self) -> Facts {
        self.0.as_ref().map(|shared| lock(&shared.facts).clone()).unwrap_or_default()
    }

    /// Notes the fingerprint of `arguments`. A call does this itself, but only once its image is
    /// admitted.
    pub fn note_arguments(&self, arguments: &[OsString]) {
        self.note(|facts| {
            let all = facts.arguments.insert(Fingerprint::default());
            arguments
                .iter()
                .for_each(|argument| all.add(&[argument.as_encoded_bytes(), &[0]].concat()));
        });
    }

    /// Notes the fingerprint of `variables`, if there are any.
    pub(crate) fn note_variables(&self, variables: &BTreeMap<String, OsString>) {
        self.note(|facts| {
            for (name, value) in variables {
                let entry = [name.as_bytes(), b"=", value.as_encoded_bytes(), &[0]].concat();
                facts.variables.get_or_insert_default().add(&entry);
                facts
                    .given
                    .variables
                    .entry(name.clone())
                    .or_default()
                    .add(value.as_encoded_bytes());
            }
        });
    }

    /// Admits `image` as [`Home::admit`] does, and notes the policy's digest and the image's
    /// measurement even if the image is refused.
    pub fn admit(
        &self,
        home: &Home,
        image: &ImageRef,
        policy: &HostPolicy,
    ) -> Result<VerifiedImage, AdmitError> {
        self.note(|facts| facts.policy = Some(policy.digest()));
        let (candidate, expected) = home.read(image)?;
        self.judge(&candidate, &expected, policy)
    }

    /// Admits an image that has been read, and notes its measurement even if it is refused.
    pub(crate) fn judge(
        &self,
        candidate: &Candidate,
        expected: &Expected,
        policy: &HostPolicy,
    ) -> Result<VerifiedImage, AdmitError> {
        self.note(|facts| facts.measurement = Some(candidate.measurement()));
        policy.admit(candidate, expected).map_err(AdmitError::Refused)
    }

    /// Makes this record keep facts, if it does not yet.
    pub(crate) fn ensure_started(&mut self) {
        self.0.get_or_insert_default();
    }

    pub(crate) fn note(&self, change: impl FnOnce(&mut Facts)) {
        if let Some(shared) = &self.0 {
            change(&mut lock(&shared.facts));
        }
    }

    /// Makes `step` a condition of the tool's start.
    pub(crate) fn before_start(
        &self,
        step: impl FnOnce(&Facts) -> io::Result<()> + Send + 'static,
    ) {
        if let Some(shared) = &self.0 {
            *lock(&shared.before_start) = Some(Box::new(step));
        }
    }

    /// Notes the sandbox in which the tool is about to start, unless it may not start.
    pub(crate) fn note_start(
        &self,
        backend: BackendKind,
        accel: Accel,
        boot: Boot,
    ) -> io::Result<()> {
        let add_sandbox = |facts: &mut Facts| {
            facts.backend = Some(backend);
            facts.accel = Some(accel);
            facts.boot = Some(boot);
        };
        if let Some(step) = self.0.as_ref().and_then(|shared| lock(&shared.before_start).take()) {
            let mut facts = self.facts();
            add_sandbox(&mut facts);
            step(&facts)?;
        }
        self.note(add_sandbox);
        Ok(())
    }
}

impl std::fmt::Debug for Record {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Record").field(&self.0.as_ref().map(|_| self.facts())).finish()
    }
}

impl Fingerprint {
    /// Returns how many bytes there were.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Returns the SHA-256 digest of the bytes.
    pub fn digest(&self) -> Digest {
        self.hasher.clone().finish()
    }

    pub(crate) fn of(data: &[u8]) -> Self {
        let mut fingerprint = Self::default();
        fingerprint.add(data);
        fingerprint
    }

    pub(crate) fn add(&mut self, data: &[u8]) {
        self.bytes += data.len() as u64;
        self.hasher.update(data);
    }

    /// Adds to the file that was begun last.
    pub(crate) fn add_to_last(files: &mut [Self], data: &[u8]) {
        files.last_mut().into_iter().for_each(|file| file.add(data));
    }
}

impl Serialize for Fingerprint {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::json!({ "bytes": self.bytes, "digest": self.digest() }).serialize(serializer)
    }
}

impl std::fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({} bytes)", self.digest(), self.bytes)
    }
}
