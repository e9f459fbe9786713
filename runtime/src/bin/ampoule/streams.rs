//! This process's standard streams, unbuffered, however the parent set them up.

use std::io;
use std::io::{Read, Write};
use std::os::fd::BorrowedFd;
use std::time::Duration;

use ampoule_engine::Stdio;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fstat, makedev};
use rustix::io::Errno;
use rustix::termios::{isatty, tcgetpgrp};
use rustix::{process, stdio};

use crate::terminal::Escaping;

/// Returns this process's streams for a call. Output that goes to a terminal is escaped.
pub fn inherited() -> Stdio {
    let output = |fd| -> Box<dyn Write + Send> {
        if isatty(fd) {
            Box::new(Escaping::new(BlockingStream(fd)))
        } else {
            Box::new(BlockingStream(fd))
        }
    };
    let [stdout, stderr] = [stdio::stdout(), stdio::stderr()].map(output);
    match is_dev_null(stdio::stdin()) {
        true => Stdio::without_stdin(stdout, stderr),
        false => Stdio::new(BlockingStream(stdio::stdin()), stdout, stderr),
    }
}

fn is_dev_null(fd: BorrowedFd<'_>) -> bool {
    fstat(fd).is_ok_and(|found| {
        FileType::from_raw_mode(found.st_mode).is_char_device() && found.st_rdev == makedev(1, 3)
    })
}

/// Returns whether stderr can be written to, after waiting up to two seconds for that.
pub fn stderr_has_room() -> bool {
    let timeout = Timespec { tv_sec: 2, tv_nsec: 0 };
    poll(&mut [PollFd::new(&stdio::stderr(), PollFlags::OUT)], Some(&timeout)) != Ok(0)
}

/// A standard stream that blocks even if its descriptor is non-blocking, as some parents leave it.
struct BlockingStream(BorrowedFd<'static>);

impl BlockingStream {
    fn wait_until(&self, ready: PollFlags) -> io::Result<()> {
        Ok(poll(&mut [PollFd::new(&self.0, ready)], None).map(drop)?)
    }
}

impl Read for BlockingStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // A background job that reads its terminal is stopped, and this tool may never want input.
        while tcgetpgrp(self.0).is_ok_and(|foreground| foreground != process::getpgrp()) {
            std::thread::sleep(Duration::from_millis(100));
        }
        loop {
            match rustix::io::read(self.0, &mut *buffer) {
                Err(Errno::AGAIN) => self.wait_until(PollFlags::IN)?,
                // `nohup` leaves stdin open for writing only.
                Err(Errno::BADF) => return Ok(0),
                read => return Ok(read?),
            }
        }
    }
}

impl Write for BlockingStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match rustix::io::write(self.0, bytes) {
                Err(Errno::AGAIN) => self.wait_until(PollFlags::OUT)?,
                written => return Ok(written?),
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
