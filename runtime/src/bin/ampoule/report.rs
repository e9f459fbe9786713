//! `--report`: the outcome of a call as JSON, whether it ran, was refused or was lost.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use ampoule_admission::VerifiedImage;
use ampoule_base::files::failed_to;
use ampoule_engine::{Input, Outcome};
use ampoule_gateway::Traffic;
use ampoule_store::HostPolicy;
use anyhow::Result;
use serde_json::{Value, json};

use crate::failure;

/// The version of the report's JSON.
const FORMAT: u32 = 1;

/// The facts that are collected during a call, so that they can be reported even if it fails.
#[derive(Default)]
pub struct Report {
    image: Value,
    policy: Value,
    pub traffic: Traffic,
    /// Advice from the manifest, in case the tool fails.
    pub failure_hint: Option<&'static str>,
}

impl Report {
    /// Notes the image that was admitted, and the policy that admitted it.
    pub fn admitted(&mut self, image: &VerifiedImage, policy: &HostPolicy) {
        let tool = &image.manifest().tool;
        self.policy = json!(policy.digest());
        self.image = json!({
            "name": tool.name,
            "version": tool.version,
            "revision": tool.revision,
            "measurement": image.measurement(),
            "signers": image.signers(),
        });
    }

    /// Returns the tool's name, which is empty if no image was admitted.
    pub fn tool_name(&self) -> &str {
        self.image["name"].as_str().unwrap_or_default()
    }

    /// Returns the report's JSON for a call that ended with `result`.
    pub fn finish(self, result: &Result<Outcome>) -> Value {
        let mut report = match result {
            Ok(outcome) => json!({
                "status": outcome.ending.status(),
                "ending": outcome.ending,
                "complete": outcome.complete,
                "backend": outcome.backend,
                "accel": outcome.accel,
                "boot": outcome.boot,
                "prepared": outcome.prepared,
                "fallback": outcome.fallback,
                "limits": outcome.limits,
                "stdout_bytes": outcome.stdout_bytes,
                "stderr_bytes": outcome.stderr_bytes,
                "output_files": outcome.output_files.iter().map(|path| path.to_string_lossy()).collect::<Value>(),
                "discarded_files": outcome.discarded_files,
                "boot_ms": outcome.boot_time.as_millis(),
                "call_ms": outcome.call_time.as_millis(),
            }),
            Err(error) => {
                let class = failure::classify(error);
                let ending = json!({ "kind": class.kind(), "code": class.code(), "message": failure::message(error) });
                json!({ "status": class.status(), "ending": ending, "complete": false })
            }
        };
        report["format"] = json!(FORMAT);
        report["requests"] = json!(self.traffic.exchanges());
        report["image"] = self.image;
        report["policy"] = self.policy;
        report
    }
}

/// The file that a report or a receipt goes to. It is opened and emptied before the call, so that a
/// bad path costs no work, and a call that is killed cannot pass for the one before it.
pub struct ResultFile {
    file: File,
    path: PathBuf,
    action: &'static str,
    is_stream: bool,
}

impl ResultFile {
    /// Opens `path`. In an error, `action` completes "cannot … PATH". A file that is
    /// stdin or among `inputs` is emptied only after the call.
    pub fn open(path: &Path, action: &'static str, inputs: &[Input]) -> Result<Self> {
        let file = File::options().append(true).create(true).open(path);
        let file = file.map_err(|error| failed_to(action, path, &error))?;
        // /dev/stderr and its like may lead to a log that others have written to.
        let streams = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"];
        let is_stream = streams.iter().any(|stream| path.starts_with(stream));
        let is_within = |place: &Path| {
            path.canonicalize()
                .ok()
                .zip(place.canonicalize().ok())
                .is_some_and(|(path, place)| path.starts_with(place))
        };
        if !is_stream
            && !inputs
                .iter()
                .map(|input| &*input.path)
                .chain([Path::new("/dev/stdin")])
                .any(is_within)
        {
            let _ = file.set_len(0);
        }
        Ok(Self { file, path: path.into(), action, is_stream })
    }

    pub fn write(mut self, contents: &[u8]) -> Result<()> {
        if !self.is_stream {
            let _ = self.file.set_len(0);
        }
        Ok(self
            .file
            .write_all(contents)
            .map_err(|error| failed_to(self.action, &self.path, &error))?)
    }
}
