//! Does what an exploited tool might do.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use crate::sys;

/// Writes files that each hold their own path, and are setuid and executable.
pub fn write_files(paths: &[&str]) -> io::Result<()> {
    paths.iter().map(Path::new).try_for_each(|path| {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        fs::write(path, path.as_os_str().as_encoded_bytes())?;
        fs::set_permissions(path, PermissionsExt::from_mode(0o4777))
    })
}

pub fn syscall(number: &str) -> io::Result<()> {
    let result = sys::bare_syscall(number.parse().map_err(io::Error::other)?);
    writeln!(io::stdout(), "it returned: {result:?}")
}

pub fn flood(mut sink: impl Write) -> io::Result<()> {
    let line = [vec![b'x'; 65_535], vec![b'\n']].concat();
    loop {
        sink.write_all(&line)?;
    }
}

pub fn odd_outputs() -> io::Result<()> {
    symlink("/sbin/tool_runner", "/output/link")?;
    sys::make_node(c"/output/pipe", libc::S_IFIFO, 0)?;
    fs::write("/output/plain", "plain")
}

pub fn many_outputs() -> io::Result<()> {
    (0..2000).try_for_each(|number| fs::write(format!("/output/{number}"), ""))
}

/// Exits while a child still holds stdout.
pub fn leave_orphan() -> io::Result<()> {
    if sys::fork()? == 0 {
        return sleep();
    }
    writeln!(io::stdout(), "parent")
}

pub fn spin() -> io::Result<()> {
    loop {
        std::hint::spin_loop();
    }
}

/// Says that it has started, and then does nothing for ever.
pub fn wait() -> io::Result<()> {
    writeln!(io::stdout(), "waiting")?;
    sleep()
}

pub fn sleep() -> io::Result<()> {
    loop {
        std::thread::sleep(std::time::Duration::from_secs(3600));
    }
}

/// Writes a mark to each place that a tool can write to, and then waits. A mark is the place's
/// name, followed by `half` twice.
pub fn leave_marks(half: &str) -> io::Result<()> {
    let mark = |place| format!("{place}:{half}{half}");
    // The mark is repeated, since one copy could straddle two pages that are not neighbours.
    std::hint::black_box(mark("memory").repeat(100).leak());
    fs::write("/tmp/mark", mark("tmp"))?;
    fs::write("/output/mark", mark("output"))?;
    wait()
}

pub fn touch_memory(mebibytes: &str) -> io::Result<()> {
    let mebibytes: usize = mebibytes.parse().map_err(io::Error::other)?;
    std::hint::black_box(vec![1u8; mebibytes << 20]);
    Ok(())
}

pub fn fork_bomb() -> io::Result<()> {
    let first = std::process::id();
    let mut has_reported = false;
    loop {
        if let Err(error) = sys::fork()
            && !has_reported
            && std::process::id() == first
        {
            writeln!(io::stdout(), "fork: {error}")?;
            has_reported = true;
        }
    }
}

pub fn eat_memory() -> io::Result<()> {
    loop {
        std::hint::black_box(vec![1u8; 1 << 20].leak());
    }
}
