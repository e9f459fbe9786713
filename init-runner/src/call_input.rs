//! Receives a call's settings and input files, up to the `Start` frame.

use std::ffi::OsStr;
use std::fs::{self, File, FileTimes};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use ampoule_protocol::{Frame, Start, ToGuest};

use crate::mounts;
use crate::proxy::Proxy;
use crate::{ErrorContext, unexpected_frame};

/// Applies `frame` and those after it. Returns the `Start` frame's values, and the proxy, which
/// listens only if the call has a gateway.
pub fn receive(channel: &mut File, mut frame: ToGuest) -> io::Result<(Start, Proxy)> {
    let mut proxy = Proxy::default();
    loop {
        match frame {
            ToGuest::LimitOutput(bytes) => mounts::resize_output(bytes)?,
            ToGuest::Gateway(certificate) => {
                mounts::publish_certificate(&certificate)?;
                proxy = Proxy::listen().during("starting the proxy")?;
            }
            ToGuest::Start(start) => return Ok((start, proxy)),
            _ => {
                return Ok((
                    mounts::with_writable_input(|folder| store_inputs(channel, frame, folder))?,
                    proxy,
                ));
            }
        }
        frame = ToGuest::read_from(channel)?;
    }
}

/// Creates the input files, directories and shares in `folder`, until the `Start` frame comes.
fn store_inputs(channel: &mut File, mut frame: ToGuest, folder: &Path) -> io::Result<Start> {
    let in_input = |path: &[u8]| folder.join(OsStr::from_bytes(path));
    let mut file = None;
    let mut created = Vec::new();
    loop {
        match (frame, &mut file) {
            (ToGuest::InputDirectory(path), _) => {
                fs::create_dir_all(created.push_mut(in_input(&path)))?
            }
            (ToGuest::InputFile(path), _) => {
                file = Some(File::create_new(created.push_mut(in_input(&path)))?)
            }
            (ToGuest::FileData(data), Some(file)) => file.write_all(&data)?,
            (ToGuest::Share { tag, path }, _) => mounts::mount_share(&tag, &in_input(&path))?,
            (ToGuest::Start(start), _) => {
                // The files were made while the clock still showed the time of the snapshot.
                let now = SystemTime::UNIX_EPOCH + Duration::from_nanos(start.unix_time_nanos);
                let times = FileTimes::new().set_accessed(now).set_modified(now);
                created.iter().try_for_each(|path| File::open(path)?.set_times(times))?;
                return Ok(start);
            }
            _ => return Err(unexpected_frame()),
        }
        frame = ToGuest::read_from(channel)?;
    }
}
