//! PID 1 of an Ampoule guest. It serves one call, and then the host destroys the machine.

mod architecture;
mod arguments;
mod call_input;
mod channel;
mod files;
mod filter;
mod folders;
mod guest;
mod gvisor;
mod handover;
mod memory_watch;
mod mounts;
mod pipe;
mod proxy;
mod relay;
mod stdin_queue;
mod sys;
mod tool;
mod work_areas;

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use ampoule_protocol::{Bytes, Frame, FromGuest, FromHost, Summary, VERSION};

use crate::guest::Guest;
use crate::work_areas::WorkAreas;

fn main() -> io::Result<()> {
    // Anywhere else, this would mount over /tmp and kill every process it can.
    if std::process::id() != 1 {
        return Err(io::Error::other("tool_runner runs only as PID 1 of an Ampoule guest"));
    }
    let (mut channel, kernel_log) = match gvisor::is_in_use() {
        true => (gvisor::take_channel()?, None),
        false => mounts::with_all_devices(|| {
            mounts::mount_root_disk().during("mounting the root disk")?;
            Ok((channel::open()?, Some(sys::open_kernel_log()?)))
        })?,
    };
    let last_frame = match serve(&mut channel, kernel_log) {
        Ok(summary) => FromGuest::Ended(summary),
        Err(error) => FromGuest::Failed(error.to_string()),
    };
    last_frame.write_to(&mut channel)?;
    // Exiting would panic the kernel, perhaps before the host has read everything.
    loop {
        std::thread::park();
    }
}

/// Sets up the guest, does any warm-up and preparation that the host asks for, and then runs the one
/// real call.
fn serve(channel: &mut File, kernel_log: Option<File>) -> io::Result<Summary> {
    mounts::prepare_root().during("preparing the root")?;
    FromGuest::Ready { version: VERSION }.write_to(channel)?;
    let (FromHost::Configure(confinement), FromHost::Provide(provisions)) =
        (FromHost::read_from(channel)?, FromHost::read_from(channel)?)
    else {
        return Err(unexpected_frame());
    };
    let areas = WorkAreas::new(&confinement, &provisions);
    areas.mount().during("mounting the work areas")?;
    let mut guest = Guest { channel, kernel_log, confinement, provisions, areas };
    let mut tool = guest.spawn_tool(false)?;
    let mut is_prepared = false;
    loop {
        match channel::await_call(guest.channel)? {
            FromHost::Rehearse => {
                let call = guest.receive_call(None)?;
                let summary = guest.start_and_run(tool, call)?;
                FromGuest::Ended(summary).write_to(guest.channel)?;
                guest.clear().during("clearing up after the warm-up")?;
                tool = guest.spawn_tool(false)?;
            }
            FromHost::Prepare { has_handover, is_server } => {
                tool = guest.replace_tool(tool, has_handover)?;
                if let Some(failure) = guest.prepare(&mut tool, is_server)? {
                    return Ok(failure);
                }
                is_prepared = true;
            }
            FromHost::Resume { fixed_arguments } if is_prepared => {
                let call = guest.receive_call(None)?;
                return guest.resume_and_run(tool, call, fixed_arguments as usize);
            }
            FromHost::Folders(paths) => {
                let to_path = |path: Bytes| PathBuf::from(OsString::from_vec(path.into_vec()));
                let paths: Vec<_> = paths.into_iter().map(to_path).collect();
                tool::kill_everything()?;
                drop(tool);
                folders::create(&paths, &guest.areas).during("making a folder")?;
                let tool = guest.spawn_tool(false)?;
                let call = guest.receive_call(None)?;
                for path in &paths {
                    folders::make_read_only(path).during("making a folder read-only")?;
                }
                return guest.start_and_run(tool, call);
            }
            first_frame => {
                if is_prepared {
                    guest.clear().during("clearing up after the preparation")?;
                    tool = guest.replace_tool(tool, false)?;
                }
                let call = guest.receive_call(Some(first_frame))?;
                return guest.start_and_run(tool, call);
            }
        }
    }
}

fn unexpected_frame() -> io::Error {
    io::Error::other("the host sent a frame out of order")
}

/// Adds to an error what was being done, since a bare errno explains little.
trait ErrorContext<T> {
    fn during(self, activity: &str) -> io::Result<T>;
}

impl<T, E: std::fmt::Display> ErrorContext<T> for Result<T, E> {
    fn during(self, activity: &str) -> io::Result<T> {
        self.map_err(|error| io::Error::other(format!("{activity}: {error}")))
    }
}
