//! Sends many lines through jq and back, to see that time is linear and memory flat.

use std::io::{Read, Write};
use std::process::Stdio;
use std::time::Instant;
use std::{io, thread};

use anyhow::{Context, Result, ensure};

use crate::call_methods::Tier;
use crate::memory;
use crate::setup::Setup;

const LINE_BYTES: usize = 50_000;

/// The time and the peak host memory that streaming `megabytes` took.
pub struct Stream {
    pub megabytes: usize,
    pub seconds: f64,
    pub peak_mib: f64,
}

pub fn measure(setup: &Setup, megabytes: usize) -> Result<Stream> {
    eprintln!("{:>12} a stream of {megabytes} MB", "Measuring");
    let total = megabytes * 1_000_000;
    let line = "x".repeat(LINE_BYTES - 1) + "\n";
    let mut call = setup.run(&setup.image("jq"), Tier::Vm)?;
    call.args(["--", "--raw-input", "--raw-output", "--unbuffered", "."]);
    let started = Instant::now();
    let mut call = call.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut stdin, stdout) = call.stdin.take().zip(call.stdout.take()).context("no pipes")?;

    let received = thread::scope(|scope| {
        scope.spawn(|| (0..total / LINE_BYTES).try_for_each(|_| stdin.write_all(line.as_bytes())));
        io::copy(&mut stdout.take(total as u64), &mut io::sink())
    })?;
    ensure!(received == total as u64, "only {received} of {total} bytes came back");
    // Stdin is still open, so both processes are still there.
    let peak_mib = memory::peak(call.id())?;
    drop(stdin);
    ensure!(call.wait()?.success(), "the streaming call failed");
    Ok(Stream { megabytes, seconds: started.elapsed().as_secs_f64(), peak_mib })
}
