//! The facts of one call, for a log: what let it run, and digests of what went in and came out.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::{Arc, Mutex};

use ampoule_admission::{SignerName, ToolName, VerifiedImage, Version};
use ampoule_base::{Digest, Hasher, lock};
use ampoule_gateway::Traffic;
use ampoule_store::{AdmitError, Home, HostPolicy, ImageRef};
use serde::Serialize;

use crate::Boot;
use crate::backend::{Accel, BackendKind};

/// Collects the [`Facts`] of a call as it goes, so that they outlast a refusal or a failure. Clones
/// share one state. The default keeps nothing, and so hashes nothing.
#[derive(Debug, Clone, Default)]
pub struct Record(Option<Arc<Mutex<Facts>>>);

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
    /// The requests that reached the gateway. They are not serialised.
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
    /// Makes a record that keeps facts, which the default does not.
    pub fn start() -> Self {
        Self(Some(Arc::default()))
    }

    /// Returns a copy of the facts so far.
    pub fn facts(&self) -> Facts {
        self.0.as_ref().map(|facts| lock(facts).clone()).unwrap_or_default()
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
    /// Returns how many bytes there were.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Returns the SHA-256 digest of the bytes.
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
