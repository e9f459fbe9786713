//! gVisor's `runsc`, in the same jail as a VMM, on the image's root and without its kernel.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;
use std::{env, fs, io};

use ampoule_admission::archive::Member;
use ampoule_admission::manifest::{Isolation, Platform};
use ampoule_admission::{initrd, root_disk};
use ampoule_jail::{Program, RootEntry, SIDECAR_FOLDER, SealedFolder};
use ampoule_protocol::{GVISOR_SWITCH, ROOT_DISK_SWITCH};
use rustix::process::{Resource, getrlimit};
use serde_json::{Value, json};

use super::Accel;
use super::deadline::with_boot_deadline;
use super::description::Description;
use super::handshake;
use super::machine::Machine;
use super::programs::{find_program, is_runnable};
use super::role::Role;
use super::shared_roots::SharedRoots;
use super::traits::{Backend, Boot, BootRequest, Resources, Sandbox};
use super::vmm::{Vmm, jail_for};
use crate::error::{BootError, RunError, Unavailable};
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
    sidecars: find_sidecars,
    weakness: Some(
        "unlike a microVM it runs on the host's kernel, and is root inside its jail; it has no \
         shares or snapshots, and only a cgroup makes its memory limit exact",
    ),
    create: || Box::new(Gvisor::default()),
};

/// The variable that names the folder of runsc's sidecars, if that is not `gvisor-bin` beside it.
const SIDECAR_VARIABLE: &str = "GVISOR_SIDECAR_BINARIES_DIR";
/// The sidecars that no call starts. They stay out of the jail, and so need no pin.
const UNUSED_SIDECARS: [&str; 3] =
    ["checkpointgofer", "gvisor_sentry_plugin_stack", "runsc-metric-server"];
/// The lowest limit on open files under which runsc starts. It moves its streams to numbers from 256.
const DESCRIPTORS: u64 = 260;
const BUNDLE: &str = "/bundle";
/// The place of the first process among the files of a root disk, which lacks it.
const INIT_ON_DISK: &str = "/.init";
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
const CAPABILITIES: [&str; 12] = [
    "CAP_CHOWN",
    "CAP_DAC_OVERRIDE",
    "CAP_FOWNER",
    "CAP_KILL",
    "CAP_MKNOD",
    "CAP_SETGID",
    "CAP_SETPCAP",
    "CAP_SETUID",
    "CAP_SYS_ADMIN",
    "CAP_SYS_CHROOT",
    "CAP_SYS_PTRACE",
    "CAP_SYS_RESOURCE",
];

#[derive(Default)]
struct Gvisor(SharedRoots<SealedFolder>);

impl Backend for Gvisor {
    fn start(
        &self,
        request: &BootRequest<'_>,
        resources: &Resources<'_>,
    ) -> Result<(Box<dyn Sandbox>, Boot), RunError> {
        let program = (resources.program)()?;
        if let Some(limit) =
            getrlimit(Resource::Nofile).maximum.filter(|limit| *limit < DESCRIPTORS)
        {
            let cause = format!(
                "gVisor needs a limit of {DESCRIPTORS} open files, and this process has {limit}\n  \
                 hint: raise it with `ulimit -n`, or `LimitNOFILE=` in a systemd unit"
            );
            return Err(Unavailable::Backend(cause.into()).into());
        }
        if let Some(root) = self.0.get(request.image, |disk| unpack_disk(disk, request))? {
            return Ok((
                Box::new(start_runsc(&program, Vec::new(), Some(root), request)?),
                Boot::Cold,
            ));
        }
        let start_on = |initrd: &[u8], boot| {
            Ok((Box::new(start_runsc(&program, root_entries(initrd)?, None, request)?) as _, boot))
        };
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

/// Lists the programs that `runsc` may start, such as gVisor's kernel. Older releases have none.
fn find_sidecars(runsc: &Path) -> Vec<PathBuf> {
    let named = env::var_os(SIDECAR_VARIABLE).filter(|folder| !folder.is_empty());
    let folder = named.map_or_else(|| runsc.with_file_name("gvisor-bin"), PathBuf::from);
    let entries = folder.canonicalize().and_then(fs::read_dir).into_iter().flatten().flatten();
    let mut sidecars: Vec<_> = entries
        .map(|entry| entry.path())
        .filter(|path| {
            is_runnable(path) && !UNUSED_SIDECARS.iter().any(|name| path.ends_with(name))
        })
        .collect();
    sidecars.sort();
    sidecars
}

/// Starts runsc on a root that is either the jail's own `entries` or a `shared` folder. Its files
/// go from checked bytes in memory to a place where nobody can change them.
fn start_runsc(
    program: &Program,
    entries: Vec<RootEntry>,
    shared: Option<Arc<SealedFolder>>,
    request: &BootRequest<'_>,
) -> Result<Machine, RunError> {
    let (channel, guest_end) = UnixStream::pair()?;
    let mut spec = jail_for(program, request, Role::UserSpaceKernel);
    spec.arguments = ARGUMENTS.map(String::from).into();
    // In the jail, runsc cannot find the folder by its own path.
    if program.sidecars().next().is_some() {
        spec.environment = vec![format!("{SIDECAR_VARIABLE}={SIDECAR_FOLDER}")];
    }
    spec.files = vec![("/dev/null".into(), "/dev/null".into())];
    spec.sealed_folder = shared.as_deref().map(|folder| (folder, format!("{BUNDLE}/root").into()));
    spec.contents = entries;
    spec.contents.push(RootEntry::Folder("/tmp".into()));
    spec.contents.push(RootEntry::File {
        path: format!("{BUNDLE}/config.json").into(),
        mode: 0o444,
        contents: specification(request)?.to_string().into_bytes(),
    });
    let mut vmm = Vmm::start_with_stdin(spec, Accel::None, guest_end.as_fd())?;
    drop(guest_end);
    with_boot_deadline(&mut vmm, request, |deadline| {
        handshake::arm(deadline.wrap(&channel), request)
    })?;
    // Only now does the kernel refuse writes to the running sidecars, and no input has been sent yet.
    program.check_sidecar_pins()?;
    Ok(Machine::new(channel, vmm, &shared))
}

/// Returns the files of the bundle's root, for an image that has them all in its initrd.
fn root_entries(initrd: &[u8]) -> Result<Vec<RootEntry>, RunError> {
    let mut bundle = vec![RootEntry::Folder(format!("{BUNDLE}/root/sys").into())];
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
    Ok(bundle)
}

/// Unpacks a root disk, and adds the initrd's first process to it.
fn unpack_disk(disk: &Member, request: &BootRequest<'_>) -> Result<SealedFolder, RunError> {
    let init_path = init_in_initrd(request)?;
    let entries = initrd::entries(&request.image.initrd().to_vec()?)?;
    let init = entries.iter().find(|entry| entry.path == init_path).ok_or(BootError::NoInit)?;
    let disk = disk.to_vec()?;
    Ok(SealedFolder::fill(|folder| {
        folder.add_file(INIT_ON_DISK.as_ref(), init.mode, UNIX_EPOCH, &mut &init.contents[..])?;
        root_disk::walk(&disk, |entry, modified, contents| {
            let path = Path::new(&entry.path);
            match entry.kind() {
                _ if entry.path == "/" => Ok(()),
                kind if kind.is_dir() => folder.add_folder(path),
                kind if kind.is_file() => folder.add_file(path, entry.mode, modified, contents),
                kind if kind.is_symlink() => folder.add_link(path, &io::read_to_string(contents)?),
                _ => Err(io::Error::other(BootError::SpecialFile { path: entry.path })),
            }
        })
    })?)
}

/// Returns the path of the program that the image's kernel would start.
fn init_in_initrd<'a>(request: &BootRequest<'a>) -> Result<&'a str, BootError> {
    let mut words = request.kernel()?.1.command_line.split(' ');
    words.find_map(|word| word.strip_prefix("rdinit=")).ok_or(BootError::NoInit)
}

/// Returns the bundle's `config.json`.
fn specification(request: &BootRequest<'_>) -> Result<Value, RunError> {
    let mut init = init_in_initrd(request)?;
    let mut environment = vec![format!("{GVISOR_SWITCH}={}", request.limits.memory.bytes())];
    if request.image.root().is_some() {
        init = INIT_ON_DISK;
        environment.push(format!("{ROOT_DISK_SWITCH}=1"));
    }
    Ok(json!({
        "ociVersion": "1.0.2",
        "root": { "path": "root", "readonly": true },
        "process": {
            "args": [init],
            "env": environment,
            "cwd": "/",
            "user": { "uid": 0, "gid": 0 },
            "capabilities": { "bounding": CAPABILITIES, "effective": CAPABILITIES, "permitted": CAPABILITIES },
        },
        "linux": {},
    }))
}
