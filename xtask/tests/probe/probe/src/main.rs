//! Runs inside a guest. The first argument says what to report, or how to misbehave.

mod inspect;
mod misbehave;
mod prepared;
mod rooted;
mod sys;

use std::io::{self, Write};

fn main() -> io::Result<()> {
    if std::process::id() == 1 {
        return rooted::start_runner_beside_a_root_process();
    }
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    run(&arguments)
}

fn run(arguments: &[&str]) -> io::Result<()> {
    match arguments[..] {
        ["prepare", ref work @ ..] => prepared::serve(work, run),
        ["preparation" | "decline"] => {
            inspect::copy(&b"afresh "[..], io::stdout()).and_then(|()| run(&["cat"]))
        }
        ["decline", ref command @ ..] => run(command),
        ["cat"] => inspect::copy(io::stdin(), io::stdout()),
        ["cat", path] => inspect::copy(std::fs::File::open(path)?, io::stdout()),
        ["say", text] => io::stdout().write_all(text.as_bytes()),
        ["complain", text] => io::stderr().write_all(text.as_bytes()),
        ["exit", status] => std::process::exit(status.parse().map_err(io::Error::other)?),
        ["list", path] => inspect::list(path),
        ["try-writing", ref paths @ ..] => inspect::try_writing(paths),
        ["try-executing", ref paths @ ..] => inspect::try_executing(paths),
        ["try-channel"] => inspect::try_channel(),
        ["try-grants"] => inspect::try_grants(),
        ["environment"] => {
            std::env::vars().try_for_each(|(name, value)| writeln!(io::stdout(), "{name}={value}"))
        }
        ["describe", ref paths @ ..] => inspect::describe(paths),
        ["checksum", path] => inspect::checksum(path),
        ["user-namespace"] => sys::fork_into_user_namespace().map(drop),
        ["thread"] => inspect::thread(),
        ["freshness"] => inspect::freshness(),
        ["write", ref paths @ ..] => misbehave::write_files(paths),
        ["syscall", number] => misbehave::syscall(number),
        ["flood", "stdout"] => misbehave::flood(io::stdout()),
        ["flood", "stderr"] => misbehave::flood(io::stderr()),
        ["fill", path] => misbehave::flood(std::fs::File::create(path)?),
        ["odd-outputs"] => misbehave::odd_outputs(),
        ["many-outputs"] => misbehave::many_outputs(),
        ["sparse-output"] => std::fs::File::create("/output/sparse")?.set_len(1 << 40),
        ["orphan"] => misbehave::leave_orphan(),
        ["spin"] => misbehave::spin(),
        ["wait"] => misbehave::wait(),
        ["mark", half] => misbehave::leave_marks(half),
        ["touch", mebibytes] => misbehave::touch_memory(mebibytes),
        ["fork-bomb"] => misbehave::fork_bomb(),
        ["eat-memory"] => misbehave::eat_memory(),
        ["crash"] => sys::crash(),
        ["write-after-free"] => {
            sys::write_after_free();
            Ok(())
        }
        ["panic-kernel"] => rooted::ask_for_a_panic(),
        _ => Err(io::Error::other("unknown command")),
    }
}
