//! The pipes between this process and the tool.

use std::fs::File;
use std::io;

use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};

use crate::work_areas::as_tools_user;

/// How much a pipe holds. The larger it is, the more seldom its two ends wake each other.
const PIPE_BYTES: usize = 1 << 20;

/// Returns a pipe that the tool owns, so that it can reopen its end as `/dev/stdin` or
/// `/dev/stdout`.
pub fn for_tool() -> io::Result<(File, File)> {
    // gVisor cannot change a pipe's owner afterwards.
    let (reader, writer) = as_tools_user(|| Ok(pipe_with(PipeFlags::CLOEXEC)?))?;
    fcntl_setpipe_size(&writer, PIPE_BYTES)?;
    Ok((reader.into(), writer.into()))
}
