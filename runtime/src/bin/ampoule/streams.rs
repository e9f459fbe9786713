//! This process's standard streams, unbuffered, however the parent set them up.

use std::io;
use std::io::{Read, Write};
use std::os::fd::BorrowedFd;
use std::time::Duration;

use ampoule_engine::Stdio;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::termios::{isatty, tcgetpgrp};
use rustix::{process, stdio};

use crate::terminal::Escaping;

pub fn inherited() -> Stdio {
    let output = |fd| -> Box<dyn Write + Send> {
        if isatty(fd) { Box::new(Escaping::new(Stream(fd))) } else { Box::new(Stream(fd)) }
    };
    Stdio::new(Stream(stdio::stdin()), output(stdio::stdout()), output(stdio::stderr()))
}

pub fn stderr_has_room() -> bool {
    let patience = Timespec { tv_sec: 2, tv_nsec: 0 };
    poll(&mut [PollFd::new(&stdio::stderr(), PollFlags::OUT)], Some(&patience)) != Ok(0)
}

/// Blocks even where the descriptor is non-blocking, as some parents leave it.
struct Stream(BorrowedFd<'static>);

impl Stream {
    fn wait_until(&self, ready: PollFlags) -> io::Result<()> {
        Ok(poll(&mut [PollFd::new(&self.0, ready)], None).map(drop)?)
    }
}

impl Read for Stream {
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

impl Write for Stream {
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
