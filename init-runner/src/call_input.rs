//! Receives a call's settings and input files, up to the `Start` frame.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ampoule_protocol::{Bytes, Frame, FromHost, Start};
use rustix::fs::{AtFlags, CWD, Timestamps, utimensat};
use rustix::time::Timespec;

use crate::proxy::Proxy;
use crate::work_areas::{self, USER_ID, WorkAreas};
use crate::{ErrorContext, folders, mounts, unexpected_frame};

/// What the host says about one call before the tool starts.
pub struct CallInput {
    pub start: Start,
    /// The variables that the caller sets, as `NAME=value`.
    pub variables: Vec<Bytes>,
    pub has_stdin: bool,
    /// The proxy, which listens only if the call has a gateway.
    pub proxy: Proxy,
}

/// Applies `frame` and those after it, until the `Start` frame comes.
pub fn receive(
    channel: &mut File,
    mut frame: FromHost,
    areas: &WorkAreas,
) -> io::Result<CallInput> {
    let mut proxy = Proxy::default();
    let mut variables = Vec::new();
    let mut has_stdin = true;
    let start = loop {
        match frame {
            FromHost::LimitOutput(bytes) => work_areas::replace(work_areas::OUTPUT, bytes)?,
            FromHost::Gateway(certificate) => {
                mounts::publish_certificate(&certificate)?;
                proxy = Proxy::listen().during("starting the proxy")?;
            }
            FromHost::Variables(given) => variables = given,
            FromHost::NoStdin => has_stdin = false,
            FromHost::Start(start) => break start,
            _ => {
                break areas.fill_input(|folder| {
                    let (start, created) = store_inputs(channel, frame, folder)?;
                    finish_inputs(&created, &start, areas.is_input_writable).map(|()| start)
                })?;
            }
        }
        frame = FromHost::read_from(channel)?;
    };
    Ok(CallInput { start, variables, has_stdin, proxy })
}

/// Creates the input files, links, directories and shares in `folder`, or at their absolute paths.
/// Returns the `Start` frame's values, and the paths that still lack a date.
fn store_inputs(
    channel: &mut File,
    mut frame: FromHost,
    folder: &Path,
) -> io::Result<(Start, Vec<PathBuf>)> {
    let in_input = |path: &[u8]| folder.join(OsStr::from_bytes(path));
    let create =
        |path: &Path, mode| File::options().write(true).create_new(true).mode(mode).open(path);
    let mut file = None;
    let mut created = Vec::new();
    let mut with_status = BTreeSet::new();
    loop {
        match (frame, &mut file) {
            (FromHost::InputDirectory(path), _) => {
                fs::create_dir_all(created.push_mut(in_input(&path)))?
            }
            (FromHost::InputFile(path), _) => {
                file = Some(create(created.push_mut(in_input(&path)), 0o644)?)
            }
            (FromHost::InputProgram(path), _) => {
                file = Some(create(created.push_mut(in_input(&path)), 0o755)?)
            }
            (FromHost::InputLink { path, target }, _) => {
                symlink(OsStr::from_bytes(&target), created.push_mut(in_input(&path)))?
            }
            (FromHost::FileData(data), Some(file)) => file.write_all(&data)?,
            (FromHost::Share { tag, path }, _) => mounts::mount_share(&tag, &in_input(&path))?,
            (FromHost::FileStatus { path, mode, modified }, _) => {
                let path = in_input(&path);
                folders::set_status(&path, mode, modified)?;
                with_status.insert(path);
            }
            (FromHost::Start(start), _) => {
                created.retain(|path| !with_status.contains(path));
                return Ok((start, created));
            }
            _ => return Err(unexpected_frame()),
        }
        frame = FromHost::read_from(channel)?;
    }
}

/// Dates the inputs, which were made while the clock still showed the time of the snapshot, and
/// gives them to the tool if it may change them.
fn finish_inputs(created: &[PathBuf], start: &Start, is_tools_own: bool) -> io::Result<()> {
    let now = Duration::from_nanos(start.unix_time_nanos);
    let now = Timespec::try_from(now).map_err(io::Error::other)?;
    let times = Timestamps { last_access: now, last_modification: now };
    for path in created {
        utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?;
        if is_tools_own {
            lchown(path, Some(USER_ID), Some(USER_ID))?;
        }
    }
    Ok(())
}
