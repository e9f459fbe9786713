//! A program that prepares itself, and is then handed its call.

use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use crate::{inspect, sys};

static TICKS: AtomicU32 = AtomicU32::new(0);

/// Does what `work` says, waits for a call, and has `run` make it.
///
/// The call `preparation` prints what was drawn while preparing, and how many tenths of a second a
/// thread has run for. A call that begins with `decline` is declined, and `misbehave-early` breaks the filter before
/// it is taken.
pub fn serve(work: &[&str], run: fn(&[&str]) -> io::Result<()>) -> io::Result<()> {
    let drawn = inspect::random()?;
    println!("preparing");
    eprintln!("preparing");
    if !work.is_empty() {
        run(work)?;
    }
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(Duration::from_millis(100));
            TICKS.fetch_add(1, Relaxed);
        }
    });
    let [mut call, mut reply] = sys::handover();
    reply.write_all(b"y")?;
    let mut message = String::new();
    call.read_to_string(&mut message)?;
    let fields = Vec::from_iter(message.split_terminator('\0'));
    let (before, arguments) =
        fields.split_at(fields.iter().take_while(|field| !field.is_empty()).count());
    if arguments[1..].starts_with(&["decline"]) {
        return Ok(());
    }
    if arguments[1..] == ["misbehave-early"] {
        sys::bare_syscall(libc::SYS_mount)?;
    }
    reply.write_all(b"y")?;
    match arguments[1..] {
        ["preparation"] => {
            write!(io::stdout(), "{drawn:032x} {} {}", TICKS.load(Relaxed), before.join(" "))
        }
        _ => run(&arguments[1..]),
    }
}
