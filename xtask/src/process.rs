//! Runs the host's programs, always with an argument vector and never through a shell.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use ampoule_base::text::{printable, shell_word};
use anyhow::{Context, Result, ensure};

use crate::checkout;

pub fn cargo() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    ampoule_preflight::forget_cargo_run(&mut cargo);
    cargo
}

/// Builds what `selection` names in the checkout, and returns the path of the program `name`.
pub fn cargo_program(root: &Path, selection: &[&str], name: &str) -> Result<PathBuf> {
    let build = [&["build", "--locked"], selection].concat();
    run(cargo().current_dir(root).args(&build))?;
    let messages = stdout_of(cargo().current_dir(root).args(&build).arg("--message-format=json"))?;
    let executable = |line| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        Some(PathBuf::from(message["executable"].as_str()?)).filter(|path| path.ends_with(name))
    };
    messages.lines().find_map(executable).with_context(|| format!("cargo built no {name}"))
}

/// A builder without the `wasm` feature becomes one that has it, with the same arguments.
pub fn require_wasmtime() -> Result<()> {
    if cfg!(feature = "wasm") {
        return Ok(());
    }
    let root = checkout::real()
        .context("this builder lacks the `wasm` feature, which WebAssembly needs")?;
    let mut cargo = cargo();
    cargo.args([
        "run",
        "--locked",
        "--package",
        "ampoule-build",
        "--no-default-features",
        "--features=wasm",
    ]);
    cargo
        .arg("--manifest-path")
        .arg(root.join("Cargo.toml"))
        .arg("--")
        .args(std::env::args_os().skip(1));
    Err(cargo.exec()).context("cannot run cargo")
}

pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run `{}`", describe(command)))?;
    ensure!(status.success(), "`{}` failed ({status})", describe(command));
    Ok(())
}

pub fn stdout_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run `{}`", describe(command)))?;
    let complaint = output.stderr.trim_ascii().split(|&byte| byte == b'\n');
    let complaint: String = complaint.map(|line| format!("\n  | {}", printable(line))).collect();
    ensure!(
        output.status.success(),
        "`{}` failed ({}){complaint}",
        describe(command),
        output.status
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn describe(command: &Command) -> String {
    let program = Path::new(command.get_program()).file_name().unwrap_or_default();
    [program].into_iter().chain(command.get_args()).map(shell_word).collect::<Vec<_>>().join(" ")
}
