//! The calls that the benchmark compares. Every answer is checked.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use ampoule_engine::{Call, Capture, Request};
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::baseline;
use crate::jobs::{self, ANSWER, FILTER, INPUT};
use crate::setup::{Setup, file_in};

/// Where a Linux image runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Gvisor,
    Vm,
}

/// How `runsc do` is spared the need for cgroups.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum RunscForm {
    Rootless,
    IgnoreCgroups,
}

/// One thing that is timed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CallMethod {
    Baseline,
    Cold,
    Run(Tier),
    Served(Tier),
    Runsc(RunscForm),
    Wasm,
    WasmServed,
    WasmCommand,
    Plain,
    Verify,
    Cosign,
    SmallRoot,
    LargeRoot,
    PandasServed(Tier),
    PandasCold,
    PandasPlain,
    McpServed,
    McpPlain,
    Lines,
    LinesRunsc(RunscForm),
    Stream(Tier),
    StreamAtRelease(Tier),
}

use self::CallMethod::*;
use self::RunscForm::*;
use self::Tier::*;

impl CallMethod {
    pub fn all() -> Vec<Self> {
        let per_tier = [Run, Served, PandasServed, Stream, StreamAtRelease];
        let mut all = vec![
            Baseline,
            Cold,
            Wasm,
            WasmServed,
            WasmCommand,
            Plain,
            Verify,
            Cosign,
            SmallRoot,
            LargeRoot,
            PandasCold,
            PandasPlain,
            McpServed,
            McpPlain,
            Lines,
        ];
        all.extend(per_tier.iter().flat_map(|method| [Gvisor, Vm].map(method)));
        all.extend(
            [Runsc, LinesRunsc].iter().flat_map(|method| [Rootless, IgnoreCgroups].map(method)),
        );
        all.sort();
        all
    }

    /// Returns how many calls it makes in `round`. The fewer, the longer a call or its refill takes.
    pub fn calls_in(self, round: usize) -> usize {
        match self {
            PandasServed(Vm) | PandasCold => round.is_multiple_of(3).into(),
            Baseline | PandasServed(_) | PandasPlain | McpServed | McpPlain | Lines
            | LinesRunsc(_) | Stream(_) | StreamAtRelease(_) => 1,
            _ => 5,
        }
    }

    /// Returns the tool and the tier of a served call.
    pub fn served_tool(self) -> Option<(&'static str, Option<Tier>)> {
        Some(match self {
            Served(tier) => ("jq", Some(tier)),
            WasmServed => ("jq-wasm", None),
            SmallRoot => ("probe-on-disk", Some(Gvisor)),
            LargeRoot => (jobs::LARGE_IMAGE, Some(Gvisor)),
            PandasServed(tier) => ("python-data", Some(tier)),
            McpServed => (jobs::MCP_IMAGE, Some(Gvisor)),
            _ => return None,
        })
    }

    /// Makes one call, and returns how long it took.
    pub fn call(self, setup: &Setup) -> Result<Duration> {
        let jq =
            |command: &mut Command| time(command.arg(FILTER), INPUT.as_bytes(), ANSWER.as_bytes());
        let run = |tool: &str, tier| setup.run(&setup.image(tool), tier);
        let served = |call: Value, is_right: &dyn Fn(&str) -> bool| {
            setup.servers[&self].time(&call, is_right)
        };
        let jobs = &setup.jobs;
        match self {
            Baseline => Ok(baseline::call(setup)?.1),
            Cold => jq(run("jq", Vm)?.args(["--cold", "--"])),
            Run(tier) => jq(run("jq", tier)?.arg("--")),
            Served(_) | WasmServed => {
                served(json!({ "args": [FILTER], "stdin": INPUT }), &|out| out == ANSWER)
            }
            Runsc(form) => jq(runsc(form).arg(setup.file("plain-jq"))),
            Wasm => wasm_in_library(setup),
            WasmCommand => jq(setup.ampoule("run", &setup.image("jq-wasm"))?.arg("--")),
            Plain => jq(&mut Command::new(setup.file("plain-jq"))),
            Verify => time_until(&mut setup.ampoule("verify", &setup.image("jq"))?, b"", |out| {
                out.starts_with(b"admitted")
            }),
            Cosign => time_until(&mut cosign(setup)?, b"", |_| true),
            SmallRoot | LargeRoot => {
                served(json!({ "args": ["say", "hello"] }), &|out| out == "hello")
            }
            PandasServed(_) => {
                served(json!({ "args": ["-c", jobs::PANDAS], "stdin": jobs::TABLE }), &|out| {
                    out == jobs::TOTALS
                })
            }
            PandasCold => pandas(run("python-data", Vm)?.arg("--")),
            PandasPlain => pandas(&mut setup.unsealed("python-data")?),
            McpServed => served(json!({ "stdin": jobs::mcp_request().to_string() }), &|out| {
                out.contains(jobs::MCP_ANSWER)
            }),
            McpPlain => unsealed_server(setup),
            Lines => time(run("jq", Gvisor)?.args(["--", "-c", "."]), &jobs.lines, &jobs.lines),
            LinesRunsc(form) => time(runsc(form).args(["jq", "-c", "."]), &jobs.lines, &jobs.lines),
            Stream(tier) => {
                time(run("probe", tier)?.args(["--", "cat"]), &jobs.stream, &jobs.stream)
            }
            StreamAtRelease(tier) => {
                time(setup.run_at_release(tier)?.args(["--", "cat"]), &jobs.stream, &jobs.stream)
            }
        }
    }
}

fn pandas(python: &mut Command) -> Result<Duration> {
    time(python.args(["-c", jobs::PANDAS]), jobs::TABLE.as_bytes(), jobs::TOTALS.as_bytes())
}

fn runsc(form: RunscForm) -> Command {
    let mut runsc = Command::new("runsc");
    runsc.args([&form.to_string(), "--network=none", "do"]);
    runsc
}

/// Calls jq-wasm in this process, on an image that is admitted already.
fn wasm_in_library(setup: &Setup) -> Result<Duration> {
    let started = Instant::now();
    let mut request = Request::default();
    request.arguments.push(FILTER.into());
    let output = Capture::default();
    let stdio = ampoule_engine::Stdio::new(INPUT.as_bytes(), output.clone(), io::sink());
    Call::new(&setup.wasm_image, request)?.run(&setup.wasm_launcher, stdio)?;
    ensure!(output.bytes() == ANSWER.as_bytes(), "jq-wasm gave another answer");
    Ok(started.elapsed())
}

/// Starts the MCP server with no sandbox, greets it and calls it. Its exit is not timed.
fn unsealed_server(setup: &Setup) -> Result<Duration> {
    let mut command = setup.unsealed(jobs::MCP_IMAGE)?;
    let started = Instant::now();
    let mut server =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (mut stdin, stdout) = server.stdin.take().zip(server.stdout.take()).context("no pipes")?;
    let mut lines = BufReader::new(stdout).lines();
    let client = json!({ "name": "bench", "version": "1" });
    let greeting =
        json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client });
    writeln!(
        stdin,
        "{}",
        json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": greeting })
    )?;
    lines.next().context("the unsealed server did not start")??;
    writeln!(stdin, "{}", json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }))?;
    let mut request = jobs::mcp_request();
    (request["jsonrpc"], request["id"]) = ("2.0".into(), 2.into());
    writeln!(stdin, "{request}")?;
    let answer = lines.next().context("the unsealed server did not answer")??;
    let time = started.elapsed();
    server.kill().and_then(|()| server.wait())?;
    ensure!(answer.contains(jobs::MCP_ANSWER), "the unsealed server said {answer}");
    Ok(time)
}

/// Returns the command with which cosign verifies the image's provenance.
fn cosign(setup: &Setup) -> Result<Command> {
    let image = setup.image("jq");
    let mut cosign = Command::new(&setup.options.cosign);
    cosign.args(["verify-blob-attestation", "--insecure-ignore-tlog", "--type", "slsaprovenance1"]);
    cosign
        .arg("--key")
        .arg(&setup.options.public_key)
        .arg("--trusted-root")
        .arg(setup.file("root.json"));
    cosign.arg("--bundle").arg(file_in(&image, "provenance.")?);
    cosign.arg(image.join("image.tar.zst"));
    Ok(cosign)
}

fn time(command: &mut Command, input: &[u8], expected: &[u8]) -> Result<Duration> {
    time_until(command, input, |output| output == expected)
}

/// Times `command` from its start until its exit, and then checks what it printed.
fn time_until(
    command: &mut Command,
    input: &[u8],
    is_right: impl FnOnce(&[u8]) -> bool,
) -> Result<Duration> {
    let started = Instant::now();
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.with_context(|| format!("cannot run {command:?}"))?;
    let mut stdin = child.stdin.take().context("no pipe")?;
    let output = thread::scope(|scope| {
        // Input that fits in the pipe needs no thread, whose start would count against a short call.
        if input.len() <= 4096 {
            stdin.write_all(input)?;
            drop(stdin);
        } else {
            scope.spawn(move || stdin.write_all(input));
        }
        child.wait_with_output()
    })?;
    let time = started.elapsed();
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success() && is_right(&output.stdout),
        "{command:?} gave another answer: {stderr}"
    );
    Ok(time)
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Gvisor { "on gVisor" } else { "in a VM" })
    }
}

impl fmt::Display for RunscForm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Rootless { "--rootless" } else { "--ignore-cgroups" })
    }
}

impl fmt::Display for CallMethod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Baseline => write!(f, "jq, the baseline"),
            Cold => write!(f, "jq, `ampoule run --cold` in a VM"),
            Run(tier) => write!(f, "jq, `ampoule run` {tier}"),
            Served(tier) => write!(f, "jq, served {tier}"),
            Runsc(form) => write!(f, "jq, `runsc {form} do`"),
            Wasm => write!(f, "jq-wasm, `Call::run`"),
            WasmServed => write!(f, "jq-wasm, served"),
            WasmCommand => write!(f, "jq-wasm, `ampoule run`"),
            Plain => write!(f, "jq, with no sandbox"),
            Verify => write!(f, "`ampoule verify`"),
            Cosign => write!(f, "`cosign verify-blob-attestation`"),
            SmallRoot => write!(f, "A small root, served on gVisor"),
            LargeRoot => write!(f, "A root of 1 GB, served on gVisor"),
            PandasServed(tier) => write!(f, "pandas, served {tier}"),
            PandasCold => write!(f, "pandas, `ampoule run` in a VM"),
            PandasPlain => write!(f, "pandas, with no sandbox"),
            McpServed => write!(f, "An MCP server, served on gVisor"),
            McpPlain => write!(f, "An MCP server, started with no sandbox"),
            Lines => write!(f, "28 MB of JSON lines, `ampoule run jq` on gVisor"),
            LinesRunsc(form) => write!(f, "28 MB of JSON lines, `runsc {form} do` with a stock jq"),
            Stream(tier) => write!(f, "50 MB copied {tier}"),
            StreamAtRelease(tier) => write!(f, "50 MB copied {tier}, by the first release"),
        }
    }
}
