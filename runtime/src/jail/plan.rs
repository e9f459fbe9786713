//! Turns a [`Cell`] into a [`Plan`], which the child can follow without allocating.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::net::SocketAddrUnix;

use super::child::{Bind, Plan};
use super::{Cell, Role, SharedFolder, filter};
use crate::backend::KVM_DEVICE;

impl Cell<'_> {
    pub(super) fn plan(&mut self, control: UnixStream) -> io::Result<Plan> {
        // Above the numbers that they will take, so that moving one never overwrites another.
        let above = self.descriptors.len() as i32 + 3;
        let descriptors = self.descriptors.iter().map(|fd| fcntl_dupfd_cloexec(fd, above));
        let listener = |(socket, path)| {
            Ok::<_, Errno>((fcntl_dupfd_cloexec(socket, above)?, SocketAddrUnix::new(path)?))
        };
        let name = self.program.path().as_os_str().as_bytes();
        let arguments = [name].into_iter().chain(self.arguments.iter().map(|text| text.as_bytes()));
        let needs = filter::Needs {
            kvm: self.kvm,
            vsock: self.listener.is_some(),
            records: self.role == Role::Record,
            shares: !self.shares.is_empty(),
        };
        let mounts = self.mounts()?;
        let folders = self.folders(&mounts)?;
        let files = self.contents.drain(..).filter(|entry| entry.kind().is_file());
        let files = files.map(|it| Ok((relative(it.path.as_ref())?, it.mode & 0o555, it.contents)));
        Ok(Plan {
            descriptors: descriptors.collect::<Result<_, _>>()?,
            control: fcntl_dupfd_cloexec(control, above)?,
            program: fcntl_dupfd_cloexec(self.program, above)?,
            listener: self.listener.map(listener).transpose()?,
            arguments: arguments.map(CString::new).collect::<Result<_, _>>()?,
            folders,
            binds: mounts.iter().map(Mount::bind).collect::<io::Result<_>>()?,
            contents: files.collect::<io::Result<_>>()?,
            resource_limits: self.role.resource_limits(self.limits, needs.shares),
            has_huge_pages: self.role.has_huge_pages(),
            user: self.role.user(),
            filter: (self.role != Role::Sandbox).then(|| filter::compile(needs)).transpose()?,
        })
    }

    fn mounts(&self) -> io::Result<Vec<Mount>> {
        let in_place =
            self.program.libraries()?.iter().cloned().chain(self.kvm.then(|| KVM_DEVICE.into()));
        let files = in_place.map(|path| (path.clone(), path)).chain(self.files.iter().cloned());
        let shares = self.shares.iter().enumerate().map(|(index, share)| Mount {
            source: share.path.clone(),
            target: SharedFolder::place_in_jail(index).into(),
            share: Some(share.identity),
        });
        Ok(files
            .map(|(source, target)| Mount { source, target, share: None })
            .chain(shares)
            .collect())
    }

    /// Parents first.
    fn folders(&self, mounts: &[Mount]) -> io::Result<Vec<CString>> {
        let mounts = mounts.iter().map(|it| (it.target.as_path(), it.share.is_none()));
        let contents = self.contents.iter().map(|it| (Path::new(&it.path), it.kind().is_file()));
        // QEMU finds its modules by a path that leads through its own folder.
        let others = [(self.program.path(), true), (Path::new("/proc"), false)];
        let all = mounts
            .chain(contents)
            .chain(others)
            .chain(self.listener.map(|_| (Path::new("/run"), false)));
        let folders = all.flat_map(|(path, is_file)| path.ancestors().skip(is_file.into()));
        let folders: BTreeSet<_> = folders.filter(|folder| folder.parent().is_some()).collect();
        folders.into_iter().map(relative).collect()
    }
}

struct Mount {
    source: PathBuf,
    target: PathBuf,
    share: Option<(u64, u64)>,
}

impl Mount {
    fn bind(&self) -> io::Result<Bind> {
        let source = CString::new(self.source.as_os_str().as_bytes())?;
        Ok(Bind { source, target: relative(&self.target)?, share: self.share, tree: None })
    }
}

fn relative(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.strip_prefix("/").unwrap_or(path).as_os_str().as_bytes())?)
}
