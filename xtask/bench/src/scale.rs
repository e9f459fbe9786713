//! Times a server with many tools, and `ampoule calls` on a long log.

use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use ampoule_admission::sign::SigningKey;
use ampoule_engine::{CallError, CallLog, LogEntry, Outcome, Record, RunError};
use ampoule_store::Home;
use anyhow::{Result, ensure};

use crate::following::write_images;
use crate::server::{Server, ampoule, output_of};
use crate::setup::Setup;

const TOOLS: usize = 240;
const LINES: usize = 1_000_000;

/// Returns what was measured, each with its figure.
pub fn measure(setup: &Setup) -> Result<Vec<(String, String)>> {
    Ok([many_tools(setup)?, long_log(setup)?].concat())
}

fn many_tools(setup: &Setup) -> Result<Vec<(String, String)>> {
    eprintln!("{:>12} a server with {TOOLS} tools", "Measuring");
    let folder = setup.file("many-tools");
    let home = &folder.join("home");
    let key = [SigningKey::generate()?];
    let names = write_images(&setup.image("jq"), &folder, &key, TOOLS)?;
    fs::write(folder.join("key.pub"), key[0].public_key().to_string())?;
    output_of(ampoule(home, "trust add")?.arg(folder.join("key.pub")))?;
    for name in names {
        output_of(ampoule(home, "add")?.arg(folder.join(name)))?;
    }
    let token = &output_of(&mut ampoule(home, "token create lister")?)?;

    let started = Instant::now();
    let server = &Server::start(home, "--backend gvisor")?;
    server.await_readiness()?;
    let ready = started.elapsed();
    let list = || {
        let asked = Instant::now();
        let (_, listing) = server.get(token, "/v1/tools")?;
        ensure!(
            listing["tools"].as_array().map(Vec::len) == Some(TOOLS),
            "the listing is {listing}"
        );
        Ok(asked.elapsed())
    };
    list()?;
    let listed = started.elapsed();
    let mut later = (0..21).map(|_| list()).collect::<Result<Vec<_>>>()?;
    later.sort();
    let probe = std::thread::scope(|scope| {
        let listings: Vec<_> = (0..40).map(|_| scope.spawn(list)).collect();
        let mut slowest = Duration::ZERO;
        while !listings.iter().all(|listing| listing.is_finished()) {
            let asked = Instant::now();
            ensure!(server.get("", "/readyz")?.0.is_success(), "the server was not ready");
            slowest = slowest.max(asked.elapsed());
        }
        Ok(slowest)
    })?;
    let rows = [
        ("from its start until it is ready", ready),
        ("from its start until its first listing", listed),
        ("a later listing, the median", later[10]),
        ("the slowest `/readyz` beside 40 listings", probe),
    ];
    Ok(rows
        .map(|(what, time)| {
            (format!("{TOOLS} tools: {what}"), format!("{:.2} s", time.as_secs_f64()))
        })
        .into())
}

fn long_log(setup: &Setup) -> Result<Vec<(String, String)>> {
    eprintln!("{:>12} a log of {LINES} lines", "Measuring");
    let home = &setup.file("long-log");
    let log = CallLog::in_home(&Home::at(home));
    let started = Instant::now();
    for number in 0..LINES {
        let entry =
            LogEntry::new(Some(&format!("caller-{}", number % 10)), "jq", &mut Record::default())?;
        let result = log.run::<Outcome, CallError>(&entry, || Err(RunError::Cancelled.into()));
        ensure!(matches!(result, Err(CallError::Run(_))), "{result:?}");
    }
    let each = started.elapsed().as_micros() / LINES as u128;
    let size = log.path().metadata()?.len() / 1_000_000;
    let mut rows =
        vec![(format!("Writing a line of a log that grows to {size} MB"), format!("{each} µs"))];
    for words in ["calls", "calls --caller caller-3 --since 1d --outcome failed", "calls --verify"]
    {
        let started = Instant::now();
        let mut process = ampoule(home, words)?.stdout(Stdio::null()).spawn()?;
        let mut peak = String::new();
        let status = loop {
            let memory = fs::read_to_string(format!("/proc/{}/status", process.id()))?;
            peak = memory
                .lines()
                .find_map(|line| line.strip_prefix("VmHWM:"))
                .map_or(peak, |peak| peak.trim().into());
            match process.try_wait()? {
                Some(status) => break status,
                None => std::thread::sleep(Duration::from_millis(10)),
            }
        };
        ensure!(status.success(), "`ampoule {words}` failed");
        rows.push((
            format!("`ampoule {words}`, on {LINES} lines"),
            format!("{:.1} s, and {peak}", started.elapsed().as_secs_f64()),
        ));
    }
    Ok(rows)
}
