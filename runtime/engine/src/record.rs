//! The facts of one call, for a log: what let it run, and digests of what went in and came out.

use std::ffi::OsString;
use std::sync::{Arc, Mutex};

use ampoule_admission::{SignerName, ToolName, VerifiedImage, Version};
use ampoule_base::{Digest, Hasher, lock};
use ampoule_gateway::Traffic;
use ampoule_store::{AdmitError, Home, HostPolicy, ImageRef};
use serde::Serialize;

use crate::Boot;
use crate::backend::{Accel, BackendKind};

/// Filled in as a call goes, so that it outlasts a refusal or a failure. Clones share one state.
/// The default keeps nothing, and so hashes nothing.
#[derive(Debug, Clone, Default)]
pub struct Record(Option<Arc<Mutex<Facts>>>);

/// What is absent, the call never got as far as.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Facts {
    pub policy: Option<Digest>,
    pub measurement: Option<Digest>,
    /// From the manifest, and so only of an image that was admitted.
    pub tool: Option<ToolName>,
    pub version: Option<Version>,
    pub signers: Vec<SignerName>,
    pub backend: Option<BackendKind>,
    pub accel: Option<Accel>,
    pub boot: Option<Boot>,
    /// Each is followed by a NUL.
    pub arguments: Option<Fingerprint>,
    pub stdin: Fingerprint,
    pub input_files: Vec<Fingerprint>,
    pub stdout: Fingerprint,
    pub stderr: Fingerprint,
    pub output_files: Vec<Fingerprint>,
    #[serde(skip)]
    pub traffic: Traffic,
}

/// The length and SHA-256 of the bytes that crossed into a sandbox, or out of one.
#[derive(Clone, Default)]
pub struct Fingerprint {
    bytes: u64,
    hasher: Hasher,
}

impl Record {
    pub fn start() -> Self {
        Self(Some(Arc::default()))
    }

    pub fn facts(&self) -> Facts {
        self.0.as_ref().map(|facts| lock(facts).clone()).unwrap_or_default()
    }

    /// A call does this itself, but only once its image is admitted.
    pub fn note_arguments(&self, arguments: &[OsString]) {
        self.note(|facts| {
            let all = facts.arguments.insert(Fingerprint::default());
            arguments.iter().for_each(|it| all.add(&[it.as_encoded_bytes(), &[0]].concat()));
        });
    }

    /// Admits `image` as [`Home::admit`] does, and notes what was judged even if it is refused.
    pub fn admit(
        &self,
        home: &Home,
        image: &ImageRef,
        policy: &HostPolicy,
    ) -> Result<VerifiedImage, AdmitError> {
        self.note(|facts| facts.policy = Some(policy.digest()));
        let (candidate, expected) = home.read(image)?;
        self.note(|facts| facts.measurement = Some(candidate.measurement()));
        policy.admit(&candidate, &expected).map_err(AdmitError::Refused)
    }

    /// Makes this record keep facts, if it does not yet.
    pub(crate) fn ensure_started(&mut self) {
        self.0.get_or_insert_default();
    }

    pub(crate) fn note(&self, change: impl FnOnce(&mut Facts)) {
        if let Some(facts) = &self.0 {
            change(&mut lock(facts));
        }
    }
}

impl Fingerprint {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn digest(&self) -> Digest {
        self.hasher.clone().finish()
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
