//! Who the jail's one user is on the host.

use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use rustix::process::{Gid, Pid, Uid, getegid, geteuid};

/// The device through which a VMM uses KVM.
pub const KVM_DEVICE: &str = "/dev/kvm";

/// The VMM's user and group inside the jail, and outside it too when root starts it.
pub(crate) const NOBODY: u32 = 65534;

/// Maps the jail's user and group `inside` to the caller's own. Root maps them to `nobody` instead,
/// unless only root may open /dev/kvm.
pub(crate) fn map(child: Pid, inside: u32, kvm: bool) -> io::Result<()> {
    let write = |file, text: &str| write_setting(child, file, text);
    let map = |file, wanted: Option<u32>, own: u32| match wanted {
        // This fails where we are root only in a namespace that has no other user.
        Some(id) if write(file, &format!("{inside} {id} 1")).is_ok() => Ok(()),
        // With a whole /proc, the host's own root could change the host's kernel.
        Some(_)
            if inside == 0 && fs::metadata("/proc/sys").is_ok_and(|folder| folder.uid() == own) =>
        {
            Err(io::Error::other("it would stay the host's root; call as another user"))
        }
        _ => {
            let _ = write("setgroups", "deny");
            write(file, &format!("{inside} {own} 1"))
        }
    };
    let (user, group) = outside_identity(kvm)?;
    map("gid_map", group, getegid().as_raw())?;
    map("uid_map", user, geteuid().as_raw())
}

/// Maps root in a namespace to the user and group that [`map`] gives a jail's root, and returns
/// those. The caller is mapped too, so that it can create files there.
pub(crate) fn map_for_files(child: Pid) -> io::Result<(Uid, Gid)> {
    let write = |file, text: &str| write_setting(child, file, text);
    let map = |file, wanted: Option<u32>, own: u32| match wanted {
        Some(id) if write(file, &format!("0 {id} 1\n1 {own} 1")).is_ok() => Ok(id),
        _ => {
            let _ = write("setgroups", "deny");
            write(file, &format!("0 {own} 1")).map(|()| own)
        }
    };
    let (user, group) = outside_identity(false)?;
    let group = map("gid_map", group, getegid().as_raw())?;
    Ok((Uid::from_raw(map("uid_map", user, geteuid().as_raw())?), Gid::from_raw(group)))
}

fn write_setting(child: Pid, file: &str, text: &str) -> io::Result<()> {
    fs::write(format!("/proc/{}/{file}", child.as_raw_pid()), text)
}

/// Returns the user and group that the VMM should have on the host, where those are not the
/// caller's.
fn outside_identity(kvm: bool) -> io::Result<(Option<u32>, Option<u32>)> {
    Ok(match kvm.then(|| fs::metadata(KVM_DEVICE)).transpose()? {
        _ if !geteuid().is_root() => (None, None),
        Some(device) if device.mode() & 0o006 != 0o006 => match device.mode() & 0o060 {
            0o060 => (Some(NOBODY), Some(device.gid())),
            _ => (None, Some(NOBODY)),
        },
        _ => (Some(NOBODY), Some(NOBODY)),
    })
}

/// Returns whether a VMM under KVM keeps the host's uid 0, to which the kernel applies no thread
/// limit.
pub fn stays_root_for_kvm() -> bool {
    geteuid().is_root() && outside_identity(true).is_ok_and(|(user, _)| user.is_none())
}
