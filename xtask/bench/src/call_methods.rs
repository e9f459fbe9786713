//! The ways to make the call that the benchmark compares. Every answer is checked.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fmt, io};

use ampoule_engine::{Call, Capture, Request};
use anyhow::{Context, Result, ensure};

use crate::baseline;
use crate::setup::{ANSWER, FILTER, INPUT, Setup, file_in};

/// One thing that is timed: a way to run jq, or to verify its image.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CallMethod {
    Baseline,
    Cold,
    Snapshot,
    Pooled,
    Gvisor,
    Wasm,
    WasmPooled,
    WasmCommand,
    Runsc,
    Plain,
    Verify,
    Cosign,
}

impl CallMethod {
    pub const ALL: [Self; 12] = [
        Self::Baseline,
        Self::Cold,
        Self::Snapshot,
        Self::Pooled,
        Self::Gvisor,
        Self::Wasm,
        Self::WasmPooled,
        Self::WasmCommand,
        Self::Runsc,
        Self::Plain,
        Self::Verify,
        Self::Cosign,
    ];

    /// Makes one call, and returns how long it took.
    pub fn call(self, setup: &Setup) -> Result<Duration> {
        let started = Instant::now();
        let wasm = &setup.wasm;
        let output = match self {
            Self::Baseline => return Ok(baseline::call(setup)?.1),
            Self::Verify => {
                return output_of(&mut setup.on_image("verify")?, "").map(|_| started.elapsed());
            }
            Self::Cosign => return output_of(&mut cosign(setup)?, "").map(|_| started.elapsed()),
            Self::Cold => output_of(setup.run_in_vm()?.args(["--cold", "--", FILTER]), INPUT)?,
            Self::Snapshot => output_of(setup.run_in_vm()?.args(["--", FILTER]), INPUT)?,
            Self::Gvisor => output_of(
                setup.on_image("run")?.args(["--backend", "gvisor", "--", FILTER]),
                INPUT,
            )?,
            Self::Plain => output_of(Command::new(setup.file("plain-jq")).arg(FILTER), INPUT)?,
            Self::Runsc => {
                let mut runsc = Command::new("runsc");
                runsc.args(["--rootless", "--network=none", "do"]);
                output_of(runsc.arg(setup.file("plain-jq")).arg(FILTER), INPUT)?
            }
            Self::WasmCommand => output_of(
                setup.ampoule("run", &setup.options.wasm_image)?.args(["--", FILTER]),
                INPUT,
            )?,
            Self::Pooled => {
                in_library(|request, stdio| Ok(setup.pool.call(&setup.image, request, stdio)?))?
            }
            Self::WasmPooled => {
                in_library(|request, stdio| Ok(wasm.pool.call(&wasm.image, request, stdio)?))?
            }
            Self::Wasm => in_library(|request, stdio| {
                Ok(Call::new(&wasm.verified, request)?.run(&wasm.launcher, stdio)?)
            })?,
        };
        ensure!(
            output == ANSWER.as_bytes(),
            "{self} answered {:?}",
            String::from_utf8_lossy(&output)
        );
        Ok(started.elapsed())
    }
}

/// Makes `call` in this process with the benchmark's filter and input, and returns its stdout.
fn in_library<T>(
    call: impl FnOnce(Request, ampoule_engine::Stdio) -> Result<T>,
) -> Result<Vec<u8>> {
    let mut request = Request::default();
    request.arguments.push(FILTER.into());
    let output = Capture::default();
    call(request, ampoule_engine::Stdio::new(INPUT.as_bytes(), output.clone(), io::sink()))?;
    Ok(output.bytes())
}

/// Returns the command with which cosign verifies the image's provenance.
fn cosign(setup: &Setup) -> Result<Command> {
    let options = &setup.options;
    let mut cosign = Command::new(&setup.options.cosign);
    cosign.args(["verify-blob-attestation", "--insecure-ignore-tlog", "--type", "slsaprovenance1"]);
    cosign.arg("--key").arg(&options.public_key).arg("--trusted-root").arg(setup.file("root.json"));
    cosign.arg("--bundle").arg(file_in(&options.image, "provenance.")?);
    cosign.arg(options.image.join("image.tar.zst"));
    Ok(cosign)
}

fn output_of(command: &mut Command, input: &str) -> Result<Vec<u8>> {
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.with_context(|| format!("cannot run {command:?}"))?;
    child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes())).transpose()?;
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}

impl fmt::Display for CallMethod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Baseline => "Baseline",
            Self::Cold => "`ampoule run --cold`",
            Self::Snapshot => "`ampoule run`",
            Self::Pooled => "`Pool::call`",
            Self::Gvisor => "`ampoule run --backend gvisor`",
            Self::Wasm => "jq-wasm, `Call::run`",
            Self::WasmPooled => "jq-wasm, `Pool::call`",
            Self::WasmCommand => "jq-wasm, `ampoule run`",
            Self::Runsc => "`runsc do`",
            Self::Plain => "Plain jq",
            Self::Verify => "`ampoule verify`",
            Self::Cosign => "`cosign verify-blob-attestation`",
        })
    }
}
