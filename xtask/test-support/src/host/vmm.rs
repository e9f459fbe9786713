//! Looks at running processes through /proc.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::{Host, Run, Running, SHARED, replace};

/// A process that a test started, or that one of those started.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Process(pub u32);

impl Process {
    /// Returns the path of `name` in the process's folder in /proc.
    pub fn path(self, name: &str) -> PathBuf {
        PathBuf::from(format!("/proc/{}/{name}", self.0))
    }

    /// Reads the file `name` in the process's folder in /proc.
    pub fn read(self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Returns a field of the process's `status` file, or `None` once the process is gone.
    pub fn status(self, field: &str) -> Option<String> {
        let status = fs::read_to_string(self.path("status")).ok()?;
        Some(
            status
                .lines()
                .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?
                .trim()
                .into(),
        )
    }

    /// Returns the most memory that the process has held, less its mapped files. Those are mostly
    /// the code of an unoptimised program, which grows with each feature and not with any input.
    pub fn peak_memory_kib(self) -> Option<u64> {
        let kib = |field| self.status(field)?.strip_suffix(" kB")?.parse::<u64>().ok();
        Some(kib("VmHWM")?.saturating_sub(kib("RssFile")?))
    }

    pub fn children(self) -> Vec<Self> {
        let all = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        all.map(Self).filter(|process| process.status("PPid") == Some(self.0.to_string())).collect()
    }

    /// Returns the whole memory of the guest whose VMM this process is.
    pub fn guest_memory(self) -> Vec<u8> {
        self.try_guest_memory().unwrap()
    }

    /// Does the same as [`Self::guest_memory`], but returns `None` if the process ends meanwhile.
    pub fn try_guest_memory(self) -> Option<Vec<u8>> {
        let maps = fs::read_to_string(self.path("maps")).ok()?;
        let address_space = fs::File::open(self.path("mem")).ok()?;
        let mut memory = Vec::new();
        for line in maps.lines().filter(|line| line.contains("/memfd:guest-memory")) {
            let (start, end) = line.split(' ').next()?.split_once('-')?;
            let [start, end] = [start, end].map(|hex| u64::from_str_radix(hex, 16).unwrap());
            let mut bytes = vec![0; (end - start) as usize];
            address_space.read_exact_at(&mut bytes, start).ok()?;
            memory.append(&mut bytes);
        }
        Some(memory)
    }

    /// Returns whether the process exists and is not a zombie.
    pub fn is_running(self) -> bool {
        self.status("State").is_some_and(|state| !state.starts_with(['Z', 'X']))
    }

    pub fn signal(self, signal: Signal) {
        let handle =
            pidfd_open(Pid::from_raw(self.0 as i32).unwrap(), PidfdFlags::empty()).unwrap();
        pidfd_send_signal(handle, signal).unwrap();
    }
}

impl Running {
    pub fn process(&mut self) -> Process {
        Process(self.child().id())
    }

    /// Waits for the probe's `wait` to start, and returns the call and its VMM.
    pub fn vmm_once_waiting(mut self) -> (Self, Process) {
        assert_eq!(self.first_line(), "waiting\n", "{:?}", self.finish());
        let [vmm] = self.process().children()[..] else { panic!("a call has one process") };
        (self, vmm)
    }
}

impl Host {
    /// Starts a call whose tool will not end by itself. Returns the call and its VMM once the tool
    /// runs.
    pub fn waiting_call(&self, options: &str) -> (Running, Process) {
        self.probe(options, "wait").start().vmm_once_waiting()
    }

    /// Puts an image in `rooted/` whose guest has a process with root, as if a tool had gained it.
    pub fn rooted_probe(&self) {
        self.copy(SHARED.probe(), "rooted");
        self.repack("rooted", "manifest.json", |manifest| {
            replace(manifest, "rdinit=/sbin/tool_runner", "rdinit=/bin/probe")
        });
        self.vouch_for("rooted");
    }
}
