//! `cargo xtask`. It compiles in a second, so it can report what the host lacks before
//! `ampoule-build`, which takes minutes, is compiled at all.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use ampoule_preflight::Purpose;

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let wants_help = arguments.iter().any(|argument| argument == "--help" || argument == "-h");
    let purpose = arguments.first().and_then(|command| Purpose::of(command.to_str()?));
    if let Some(Err(problem)) = purpose.filter(|_| !wants_help).map(ampoule_preflight::prepare) {
        eprintln!("error: {problem}");
        return ExitCode::FAILURE;
    }

    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(["run", "--locked", "--package", "ampoule-build", "--no-default-features"]);
    // The first compile is long enough to deserve cargo's progress lines.
    if env::current_exe().is_ok_and(|own| Path::exists(&own.with_file_name("ampoule-build"))) {
        cargo.arg("--quiet");
    }
    for name in ampoule_preflight::cargo_run_variables() {
        cargo.env_remove(name);
    }
    eprintln!("error: cannot run cargo: {}", cargo.arg("--").args(arguments).exec());
    ExitCode::FAILURE
}
