//! gVisor's `runsc`, in the same jail as a VMM, on the image's root and without its kernel.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Component, Path};

use ampoule_admission::initrd;
use ampoule_admission::manifest::{Isolation, Platform};
use ampoule_jail::{Program, RootEntry};
use ampoule_protocol::GVISOR_SWITCH;
use serde_json::{Value, json};

use super::Accel;
use super::deadline::with_boot_deadline;
use super::description::Description;
use super::handshake;
use super::machine::Machine;
use super::programs::find_program;
use super::role::Role;
use super::traits::{Backend, Boot, BootRequest, Resources, Sandbox};
use super::vmm::{Vmm, jail_for};
use crate::error::{BootError, RunError};
use crate::snapshot::Derivation;

pub(super) const DESCRIPTION: Description = Description {
    name: "gvisor",
    title: "gVisor",
    isolation: Isolation::Gvisor,
    accels: &[Accel::None],
    runs: Platform::is_linux,
    oldest_protocol: 3,
    has_shares: false,
    is_optional: false,
    locate: Some(|_| {
        find_program("AMPOULE_RUNSC", "runsc", "install it with `sudo apt-get install runsc`")
    }),
    weakness: Some(
        "unlike a microVM it runs on the host's kernel, and is root inside its jail; it has no \
         shares or snapshots, and only a cgroup makes its memory limit exact",
    ),
    create: || Box::new(Gvisor),
};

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
/// The capabilities that `tool_runner` needs in order to confine the tool. They hold only inside
/// the sandbox.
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

struct Gvisor;

impl Backend for Gvisor {
    fn start(
        &self,
        request: &BootRequest<'_>,
        resources: &Resources<'_>,
    ) -> Result<(Box<dyn Sandbox>, Boot), RunError> {
        let program = (resources.program)()?;
        let start_on =
            |root: &[u8], boot| Ok((Box::new(start_runsc(&program, root, request)?) as _, boot));
        let Some(snapshots) = resources.snapshots else {
            return start_on(&request.image.initrd().to_vec()?, Boot::Cold);
        };
        // Unpacking a root decodes the whole image, so the result is kept as a snapshot would be.
        let derivation = Derivation::root(request.image);
        if let Some(root) = snapshots.find_derived(derivation) {
            return start_on(root.as_ref(), Boot::Snapshot);
        }
        let root = request.image.initrd().to_vec()?;
        snapshots.add_derived(derivation, &root, resources.notify);
        start_on(&root, Boot::NewSnapshot)
    }
}

fn start_runsc(
    program: &Program,
    initrd: &[u8],
    request: &BootRequest<'_>,
) -> Result<Machine, RunError> {
    let (channel, guest_end) = UnixStream::pair()?;
    let mut spec = jail_for(program, request, Role::UserSpaceKernel);
    spec.arguments = ARGUMENTS.map(String::from).into();
    spec.files = vec![("/dev/null".into(), "/dev/null".into())];
    spec.contents = oci_bundle(initrd, request)?;
    let mut vmm = Vmm::start_with_stdin(spec, Accel::None, guest_end.as_fd())?;
    drop(guest_end);
    with_boot_deadline(&mut vmm, request, |deadline| {
        handshake::arm(deadline.wrap(&channel), request)
    })?;
    Ok(Machine { channel, vmm })
}

/// Returns the files of the OCI bundle. They go from checked bytes in memory into the jail, where
/// nobody can change them.
fn oci_bundle(initrd: &[u8], request: &BootRequest<'_>) -> Result<Vec<RootEntry>, RunError> {
    let mut bundle = Vec::new();
    for entry in initrd::entries(initrd)? {
        let leads_down =
            Path::new(&entry.path).components().all(|part| part != Component::ParentDir);
        let path = format!("{BUNDLE}/root{}", entry.path).into();
        bundle.push(match entry.kind() {
            kind if leads_down && kind.is_dir() => RootEntry::Folder(path),
            kind if leads_down && kind.is_file() => {
                RootEntry::File { path, mode: entry.mode, contents: entry.contents }
            }
            _ => return Err(BootError::SpecialFile { path: entry.path }.into()),
        });
    }
    let folders = ["/run", "/tmp", &format!("{BUNDLE}/root/sys")];
    bundle.extend(folders.map(|path| RootEntry::Folder(path.into())));
    bundle.push(RootEntry::File {
        path: format!("{BUNDLE}/config.json").into(),
        mode: 0o444,
        contents: specification(request)?.to_string().into_bytes(),
    });
    Ok(bundle)
}

/// Returns the bundle's `config.json`.
fn specification(request: &BootRequest<'_>) -> Result<Value, RunError> {
    let mut words = request.kernel()?.1.command_line.split(' ');
    let init = words.find_map(|word| word.strip_prefix("rdinit="));
    let init = init.ok_or(BootError::NoInit)?;
    Ok(json!({
        "ociVersion": "1.0.2",
        "root": { "path": "root", "readonly": true },
        "process": {
            "args": [init],
            "env": [format!("{GVISOR_SWITCH}={}", request.limits.memory.bytes())],
            "cwd": "/",
            "user": { "uid": 0, "gid": 0 },
            "capabilities": { "bounding": CAPABILITIES, "effective": CAPABILITIES, "permitted": CAPABILITIES },
        },
        "linux": {},
    }))
}
