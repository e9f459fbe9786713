//! `cargo xtask`. It compiles in a second, so it can report what the host lacks before
//! `ampoule-build`, which takes minutes, is compiled at all.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::{env, io};

use ampoule_preflight::{COMPILE_ALL, Needs, Purpose, WITH_CLIPPY};

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let needs = Needs::of(&Vec::from_iter(arguments.iter().filter_map(|word| word.to_str())));
    if let Some(Err(problem)) = needs.map(ampoule_preflight::prepare) {
        eprintln!("error: {problem}");
        return ExitCode::FAILURE;
    }

    let started = match needs.map(|needs| needs.purpose) {
        Some(Purpose::Test) => compile_all_and_start(&arguments),
        _ => compile_builder_and_start(&arguments),
    };
    started.unwrap_or_else(|error| {
        eprintln!("error: cannot start the builder: {error}");
        ExitCode::FAILURE
    })
}

/// Compiles the builder alone, with no optional part, which is the quickest way to an image.
fn compile_builder_and_start(arguments: &[OsString]) -> io::Result<ExitCode> {
    let mut cargo = cargo();
    cargo.args(["run", "--locked", "--package", "ampoule-build", "--no-default-features"]);
    // The first compile is long enough to deserve cargo's progress lines.
    if builder()?.exists() {
        cargo.arg("--quiet");
    }
    Err(cargo.arg("--").args(arguments).exec())
}

/// Compiles the builder together with the tests, so that no dependency is compiled twice.
fn compile_all_and_start(arguments: &[OsString]) -> io::Result<ExitCode> {
    if !cargo().args(COMPILE_ALL).envs([WITH_CLIPPY]).status()?.success() {
        return Ok(ExitCode::FAILURE);
    }
    Err(Command::new(builder()?).args(arguments).exec())
}

fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    for name in ampoule_preflight::cargo_run_variables() {
        cargo.env_remove(name);
    }
    cargo
}

/// Returns where cargo puts the builder, which is beside this program.
fn builder() -> io::Result<PathBuf> {
    // Cargo may have replaced this program's file by now, which leaves its folder the same.
    Ok(env::current_exe()?.with_file_name("ampoule-build"))
}
