//! Bounds the time, memory and disk space of a step that runs or unpacks what a recipe chose.
//!
//! The builder measures a step while it runs, which needs no privilege and no cgroup. The step cannot
//! see its limits, so they change no result and are part of no cache key.

mod usage;

use std::path::Path;
use std::process::{Child, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use ampoule_base::{Size, Span};
use anyhow::Result;

use self::usage::Usage;
use crate::disk_usage::rounded;
use crate::{disk_usage, settings};

const TIME_SETTING: &str = "AMPOULE_STEP_TIME_LIMIT";
const MEMORY_SETTING: &str = "AMPOULE_STEP_MEMORY_LIMIT";
const DISK_SETTING: &str = "AMPOULE_STEP_DISK_LIMIT";

const DEFAULT_TIME: Span = Span::seconds(4 * 3600);
const DEFAULT_DISK: Size = Size::mib(16 << 10);
const BASE_MEMORY_MIB: u64 = 4 << 10;
/// A step runs one compiler on each processor, so the default limit grows with their number.
const MEMORY_PER_PROCESSOR_MIB: u64 = 1 << 10;

const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// How many times longer the wait after a measurement is than the measurement took.
const WAIT_PER_MEASUREMENT: u32 = 20;

/// The limits of one step. Its time runs from when they were made.
pub struct StepLimits {
    started: Instant,
    time: Span,
    memory: Size,
    disk: Size,
}

/// The limit that a step went over.
#[derive(Debug, thiserror::Error)]
pub enum OverLimit {
    #[error("it ran past its time limit of {0}\n  hint: if it needs longer, raise {TIME_SETTING}")]
    Time(Span),
    #[error(
        "it went over its memory limit of {0}\n  hint: if it needs more, raise {MEMORY_SETTING}"
    )]
    Memory(Size),
    #[error("it went over its disk limit of {0}\n  hint: if it needs more, raise {DISK_SETTING}")]
    Disk(Size),
}

/// The newest result of a measurement, which is repeated less often the longer it takes.
struct Sampled<T> {
    value: T,
    due: Instant,
}

impl StepLimits {
    /// Reads the limits from the host's settings, and starts the clock. A recipe cannot raise them.
    pub fn start() -> Result<Self> {
        let processors = thread::available_parallelism().map_or(1, usize::from) as u64;
        let default_memory = Size::mib(BASE_MEMORY_MIB + processors * MEMORY_PER_PROCESSOR_MIB);
        Ok(Self {
            started: Instant::now(),
            time: settings::read(TIME_SETTING)?.unwrap_or(DEFAULT_TIME),
            memory: settings::read(MEMORY_SETTING)?.unwrap_or(default_memory),
            disk: settings::read(DISK_SETTING)?.unwrap_or(DEFAULT_DISK),
        })
    }

    /// Fails if the time is up, or if `disk` bytes are too many.
    pub fn check(&self, disk: u64) -> Result<(), OverLimit> {
        if disk > self.disk.bytes() {
            return Err(OverLimit::Disk(self.disk));
        }
        if self.started.elapsed() > self.time.duration() {
            return Err(OverLimit::Time(self.time));
        }
        Ok(())
    }

    /// Waits for `child`, which may write to the files and folders in `written`. It is killed as soon
    /// as it goes over a limit, or `meanwhile` fails.
    pub fn wait_for(
        &self,
        mut child: Child,
        written: &[&Path],
        meanwhile: impl FnMut() -> Result<()>,
    ) -> Result<ExitStatus> {
        self.watch(&mut child, written, meanwhile).inspect_err(|_| {
            let _ = child.kill().and_then(|()| child.wait());
        })
    }

    fn watch(
        &self,
        child: &mut Child,
        written: &[&Path],
        mut meanwhile: impl FnMut() -> Result<()>,
    ) -> Result<ExitStatus> {
        let measure_files = || written.iter().map(|path| disk_usage::of_tree(path)).sum::<u64>();
        let mut files = Sampled::<u64>::new();
        let mut processes = Sampled::<Usage>::new();
        let mut most_memory = 0;
        let mut most_disk = 0;
        loop {
            if let Some(status) = child.try_wait()? {
                most_disk = most_disk.max(measure_files());
                tracing::info!(memory = rounded(most_memory), disk = rounded(most_disk), "peak");
                self.check(most_disk)?;
                return Ok(status);
            }
            meanwhile()?;
            let usage = processes.refresh(|| Usage::of_process_tree(child.id()));
            most_memory = most_memory.max(usage.memory);
            most_disk = most_disk.max(files.refresh(measure_files) + usage.temporary_files);
            self.check(most_disk)?;
            if most_memory > self.memory.bytes() {
                return Err(OverLimit::Memory(self.memory).into());
            }
            // Many commands end within milliseconds, so the first pauses are short.
            thread::sleep((self.started.elapsed() / 4).min(LONGEST_PAUSE));
        }
    }
}

impl<T: Copy + Default> Sampled<T> {
    fn new() -> Self {
        Self { value: T::default(), due: Instant::now() + LONGEST_PAUSE }
    }

    fn refresh(&mut self, measure: impl FnOnce() -> T) -> T {
        let now = Instant::now();
        if now >= self.due {
            self.value = measure();
            self.due = now + now.elapsed() * WAIT_PER_MEASUREMENT;
        }
        self.value
    }
}
