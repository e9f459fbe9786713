//! The facts of one call, for a log.

use std::ffi::OsString;

use ampoule_attestations::{Digest, SignerName, ToolName, Version};
use ampoule_engine::{self as engine, Boot, Fingerprint};
use ampoule_gateway::Traffic;
use serde::Serialize;

use super::backend::{Accel, BackendKind};

/// Collects a call's facts as it goes, so that they outlast a refusal or a failure. Clones share
/// one state, and the default keeps nothing.
#[derive(Debug, Clone, Default)]
pub struct Record(pub(super) engine::Record);

/// What is known of one call. A field is empty if the call never got that far.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Facts {
    /// The digest of the policy that judged the image.
    pub policy: Option<Digest>,
    /// The digest of the image that was judged.
    pub measurement: Option<Digest>,
    /// The tool's name, from the manifest of an image that was admitted.
    pub tool: Option<ToolName>,
    /// The tool's version, from the same manifest.
    pub version: Option<Version>,
    /// The parties whose provenance counted.
    pub signers: Vec<SignerName>,
    /// The back end that ran the call.
    pub backend: Option<BackendKind>,
    /// How the guest's code was run.
    pub accel: Option<Accel>,
    /// Where the sandbox came from.
    pub boot: Option<Boot>,
    /// The arguments, each followed by a NUL.
    pub arguments: Option<Fingerprint>,
    /// What was sent to the tool's stdin.
    pub stdin: Fingerprint,
    /// Each input file, in the order in which they were sent.
    pub input_files: Vec<Fingerprint>,
    /// What the tool wrote to stdout.
    pub stdout: Fingerprint,
    /// What the tool wrote to stderr.
    pub stderr: Fingerprint,
    /// Each output file, in the order in which they came.
    pub output_files: Vec<Fingerprint>,
    /// The requests that reached the gateway.
    #[serde(skip)]
    pub traffic: Traffic,
}

impl Record {
    /// Makes a record that keeps facts.
    pub fn start() -> Self {
        Self(engine::Record::start())
    }

    /// Returns what is known so far.
    pub fn facts(&self) -> Facts {
        let facts = self.0.facts();
        Facts {
            policy: facts.policy,
            measurement: facts.measurement,
            tool: facts.tool,
            version: facts.version,
            signers: facts.signers,
            backend: facts.backend.map(Into::into),
            accel: facts.accel.map(Into::into),
            boot: facts.boot,
            arguments: facts.arguments,
            stdin: facts.stdin,
            input_files: facts.input_files,
            stdout: facts.stdout,
            stderr: facts.stderr,
            output_files: facts.output_files,
            traffic: facts.traffic,
        }
    }

    /// Notes the call's arguments. A call does this itself, but only once its image is admitted.
    pub fn note_arguments(&self, arguments: &[OsString]) {
        self.0.note_arguments(arguments);
    }
}
