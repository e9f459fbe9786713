//! gVisor's `runsc`, in the same jail as a VMM, on the image's root and without its kernel.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use ampoule_attestations::text::excerpt;
use ampoule_protocol::GVISOR_SWITCH;
use serde_json::{Value, json};

use super::vmm::Vmm;
use super::watch::watching;
use super::{Backend, Machine, Order, Rooted, find_program, handshake};
use crate::RunError;
use crate::initrd::{self, Entry};
use crate::jail::{Cell, Program, Role};

const BUNDLE: &str = "/bundle";
const ARGUMENTS: [&str; 8] = [
    "--rootless",
    "--network=none",
    "--ignore-cgroups",
    "--root=/run",
    "--log=/dev/null",
    "run",
    "--bundle=/bundle",
    "call",
];
/// What `tool_runner` needs in order to confine the tool. They hold only inside the sandbox.
const CAPABILITIES: [&str; 11] = [
    "CAP_CHOWN",
    "CAP_DAC_OVERRIDE",
    "CAP_FOWNER",
    "CAP_KILL",
    "CAP_MKNOD",
    "CAP_SETGID",
    "CAP_SETPCAP",
    "CAP_SETUID",
    "CAP_SYS_ADMIN",
    "CAP_SYS_PTRACE",
    "CAP_SYS_RESOURCE",
];

pub(super) struct Gvisor(pub Arc<Program>);

pub(super) fn locate() -> Result<PathBuf, RunError> {
    find_program("AMPOULE_RUNSC", "runsc").ok_or_else(|| {
        RunError::Unavailable(
            "runsc is not on PATH or at AMPOULE_RUNSC\n  hint: install it with `sudo apt-get install runsc`".into(),
        )
    })
}

impl Backend for Gvisor {
    fn boot(&self, order: &Order<'_>) -> Result<Machine, RunError> {
        self.boot_on(&order.image.initrd().to_vec()?, order)
    }

    fn as_rooted(&self) -> Option<&dyn Rooted> {
        Some(self)
    }
}

impl Rooted for Gvisor {
    fn boot_on(&self, initrd: &[u8], order: &Order<'_>) -> Result<Machine, RunError> {
        let (channel, guest_end) = UnixStream::pair()?;
        let cell = Cell {
            program: &self.0,
            arguments: &ARGUMENTS.map(String::from),
            descriptors: &[],
            files: vec![("/dev/null".into(), "/dev/null".into())],
            shares: &[],
            contents: bundle(initrd, order)?,
            listener: None,
            kvm: false,
            role: Role::Sandbox,
            limits: order.limits,
        };
        let mut vmm = Vmm::start_with_stdin(cell, guest_end.as_fd())?;
        drop(guest_end);
        watching(&mut vmm, order, |watch| {
            handshake::arm(watch.over(&channel), order.image.manifest())
        })?;
        Ok(Machine { channel, vmm })
    }
}

/// The OCI bundle. It goes from checked bytes in memory into the jail, where nobody can change it.
fn bundle(initrd: &[u8], order: &Order<'_>) -> Result<Vec<Entry>, RunError> {
    let mut entries = initrd::entries(initrd)?;
    for entry in &mut entries {
        let is_plain = Path::new(&entry.path).components().all(|it| it != Component::ParentDir);
        if !is_plain || !(entry.kind().is_file() || entry.kind().is_dir()) {
            return Err(RunError::Boot(format!(
                "{} is not a plain file or folder",
                excerpt(&entry.path)
            )));
        }
        entry.path = format!("{BUNDLE}/root{}", entry.path);
    }
    let entry = |path, mode, contents| Entry { path, mode, owner: (0, 0), links: 1, contents };
    let folders = ["/run".into(), "/tmp".into(), format!("{BUNDLE}/root/sys")];
    entries.extend(folders.map(|path| entry(path, libc::S_IFDIR, Vec::new())));
    let specification = specification(order)?.to_string().into_bytes();
    entries.push(entry(format!("{BUNDLE}/config.json"), libc::S_IFREG | 0o444, specification));
    Ok(entries)
}

fn specification(order: &Order<'_>) -> Result<Value, RunError> {
    let mut words = order.kernel()?.1.command_line.split(' ');
    let init = words.find_map(|word| word.strip_prefix("rdinit="));
    let init = init
        .ok_or_else(|| RunError::Boot("the image's command line names no first program".into()))?;
    Ok(json!({
        "ociVersion": "1.0.2",
        "root": { "path": "root", "readonly": true },
        "process": {
            "args": [init],
            "env": [format!("{GVISOR_SWITCH}={}", order.limits.memory.bytes())],
            "cwd": "/",
            "user": { "uid": 0, "gid": 0 },
            "capabilities": { "bounding": CAPABILITIES, "effective": CAPABILITIES, "permitted": CAPABILITIES },
        },
        "linux": {},
    }))
}
