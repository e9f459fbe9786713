//! Turns a [`JailSpec`] into a [`Plan`], which the child can follow without allocating.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::net::SocketAddrUnix;

use crate::child::{Bind, Plan};
use crate::user::KVM_DEVICE;
use crate::{JailSpec, RootEntry, SIDECAR_FOLDER, SealedFolder, SharedFolder, filter};

pub(crate) fn prepare(spec: &mut JailSpec<'_>, control: UnixStream) -> io::Result<Plan> {
    // The copies are numbered above their final numbers, so that moving one never overwrites
    // another.
    let above = spec.descriptors.len() as i32 + 4;
    let descriptors = spec.descriptors.iter().map(|fd| fcntl_dupfd_cloexec(fd, above));
    let listener = |(socket, path): &(_, String)| {
        Ok::<_, Errno>((fcntl_dupfd_cloexec(socket, above)?, SocketAddrUnix::new(path.as_str())?))
    };
    let name = spec.program.path().as_os_str().as_bytes();
    let arguments = [name].into_iter().chain(spec.arguments.iter().map(|text| text.as_bytes()));
    let options = filter::FilterOptions {
        kvm: spec.kvm,
        vsock: spec.listener.is_some(),
        sync: spec.allowances.may_sync,
        shares: !spec.shares.is_empty(),
        disk: spec.allowances.has_disk,
    };
    let sealed_folder = |(folder, path): &(&SealedFolder, PathBuf)| {
        io::Result::Ok((fcntl_dupfd_cloexec(folder.detached_mount()?, above)?, relative(path)?))
    };
    let mounts = mounts(spec)?;
    let folders = folders(spec, &mounts)?;
    let files = std::mem::take(&mut spec.contents).into_iter().filter_map(|entry| match entry {
        RootEntry::File { path, mode, contents } => {
            Some(relative(&path).map(|path| (path, mode & 0o555, contents)))
        }
        RootEntry::Folder(_) => None,
    });
    Ok(Plan {
        descriptors: descriptors.collect::<Result<_, _>>()?,
        control: fcntl_dupfd_cloexec(control, above)?,
        program: fcntl_dupfd_cloexec(spec.program, above)?,
        listener: spec.listener.as_ref().map(listener).transpose()?,
        sealed_folder: spec.sealed_folder.as_ref().map(sealed_folder).transpose()?,
        arguments: arguments.map(CString::new).collect::<Result<_, _>>()?,
        environment: spec
            .environment
            .iter()
            .cloned()
            .map(CString::new)
            .collect::<Result<_, _>>()?,
        folders,
        binds: mounts.iter().map(Mount::bind).collect::<io::Result<_>>()?,
        contents: files.collect::<io::Result<_>>()?,
        resource_limits: spec.allowances.resource_limits.clone(),
        has_huge_pages: spec.allowances.has_huge_pages,
        user: spec.allowances.user(),
        filter: (!spec.allowances.builds_own_jail)
            .then(|| filter::compile(spec.architecture, options))
            .transpose()?,
    })
}

fn mounts(spec: &JailSpec<'_>) -> io::Result<Vec<Mount>> {
    let mut in_place = BTreeSet::from_iter(spec.kvm.then(|| PathBuf::from(KVM_DEVICE)));
    in_place.extend(spec.program.libraries()?.iter().cloned());
    let mut mounts = Vec::new();
    for (name, sidecar) in spec.program.sidecars() {
        in_place.extend(sidecar.libraries()?.iter().cloned());
        mounts.push(Mount {
            source: sidecar.path().into(),
            target: Path::new(SIDECAR_FOLDER).join(name),
            is_share: false,
            identity: Some(sidecar.file_id()?),
        });
    }
    let files =
        in_place.into_iter().map(|path| (path.clone(), path)).chain(spec.files.iter().cloned());
    mounts.extend(files.map(|(source, target)| Mount {
        source,
        target,
        is_share: false,
        identity: None,
    }));
    mounts.extend(spec.shares.iter().enumerate().map(|(index, share)| Mount {
        source: share.path.clone(),
        target: SharedFolder::place_in_jail(index).into(),
        is_share: true,
        identity: Some(share.identity),
    }));
    Ok(mounts)
}

/// Lists the folders that the jail's root needs, parents first.
fn folders(spec: &JailSpec<'_>, mounts: &[Mount]) -> io::Result<Vec<CString>> {
    let mounts = mounts.iter().map(|mount| (mount.target.as_path(), !mount.is_share));
    let contents = spec.contents.iter().map(|entry| match entry {
        RootEntry::Folder(path) => (path.as_path(), false),
        RootEntry::File { path, .. } => (path.as_path(), true),
    });
    // QEMU finds its modules by a path that leads through its own folder.
    let others = [(spec.program.path(), true), (Path::new("/proc"), false)];
    let has_run = spec.listener.is_some() || spec.allowances.builds_own_jail;
    let all = mounts
        .chain(contents)
        .chain(others)
        .chain(spec.sealed_folder.as_ref().map(|(_, path)| (path.as_path(), false)))
        .chain(has_run.then(|| (Path::new("/run"), false)));
    let folders = all.flat_map(|(path, is_file)| path.ancestors().skip(is_file.into()));
    let folders: BTreeSet<_> = folders.filter(|folder| folder.parent().is_some()).collect();
    folders.into_iter().map(relative).collect()
}

struct Mount {
    source: PathBuf,
    target: PathBuf,
    is_share: bool,
    identity: Option<(u64, u64)>,
}

impl Mount {
    fn bind(&self) -> io::Result<Bind> {
        let source = CString::new(self.source.as_os_str().as_bytes())?;
        Ok(Bind {
            source,
            target: relative(&self.target)?,
            is_share: self.is_share,
            identity: self.identity,
            tree: None,
        })
    }
}

fn relative(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.strip_prefix("/").unwrap_or(path).as_os_str().as_bytes())?)
}
