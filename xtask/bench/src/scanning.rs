//! Scans jq's image against a folder of real advisories, with the builder as `cargo xtask` runs it.

use std::fs::{self, File};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::memory;
use crate::setup::Setup;

const SAMPLING_INTERVAL: Duration = Duration::from_millis(2);

/// What one scan cost, and what it found.
pub struct Scan {
    pub seconds: f64,
    pub peak_megabytes: f64,
    /// The lines that follow the scan's table.
    pub summary: String,
}

/// Measures a scan, if the options name advisories.
pub fn measure(setup: &Setup) -> Result<Option<Scan>> {
    let options = &setup.options;
    let Some(advisories) = &options.advisories else { return Ok(None) };
    eprintln!("{:>12} a scan", "Measuring");
    let output = setup.file("scan.txt");
    let mut scan = Command::new(&options.builder);
    scan.arg("scan").arg(setup.image("jq")).arg("--advisories").arg(advisories);
    let started = Instant::now();
    let mut scan = scan.stdout(File::create(&output)?).spawn()?;
    let mut peak_mib = 0.0;
    let status = loop {
        // The kernel keeps the peak, and stops showing it when the process exits.
        peak_mib = memory::peak_of_one(scan.id()).unwrap_or(peak_mib);
        match scan.try_wait()? {
            Some(status) => break status,
            None => thread::sleep(SAMPLING_INTERVAL),
        }
    };
    let seconds = started.elapsed().as_secs_f64();
    ensure!(status.success() && peak_mib > 0.0, "the scan failed, or ended before it was measured");
    let summary =
        fs::read_to_string(output)?.rsplit("\n\n").next().unwrap_or_default().trim().into();
    Ok(Some(Scan { seconds, peak_megabytes: peak_mib * 1.048_576, summary }))
}
