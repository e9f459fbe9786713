//! What the builder adds to xshell, which runs the host's programs with an argument vector and
//! never through a shell.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use ampoule_base::text::printable;
use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell};

use crate::checkout;

/// Returns a shell whose commands run in `folder`.
pub fn shell_in(folder: &Path) -> Result<Shell> {
    let shell = Shell::new()?;
    shell.change_dir(folder);
    Ok(shell)
}

/// Returns a command for the cargo that started this program, or else the one on `PATH`.
pub fn cargo(shell: &Shell) -> Cmd<'_> {
    without_cargo_run_variables(shell.cmd(env::var_os("CARGO").unwrap_or("cargo".into())).quiet())
}

/// Prepares a command that is cargo, or that starts it.
pub fn without_cargo_run_variables(command: Cmd<'_>) -> Cmd<'_> {
    ampoule_preflight::cargo_run_variables().fold(command, Cmd::env_remove)
}

/// Builds what `selection` names in the checkout, and returns the path of the program `name`.
pub fn cargo_program(root: &Path, selection: &[&str], name: &str) -> Result<PathBuf> {
    let shell = shell_in(root)?;
    let build = ["build", "--locked", "--message-format=json-render-diagnostics"];
    let messages = cargo(&shell).args(build).args(selection).read()?;
    let executable = |line| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        Some(PathBuf::from(message["executable"].as_str()?)).filter(|path| path.ends_with(name))
    };
    messages.lines().find_map(executable).with_context(|| format!("cargo built no {name}"))
}

/// Replaces a builder that lacks the `wasm` feature with one that has it, with the same arguments.
pub fn require_wasmtime() -> Result<()> {
    if cfg!(feature = "wasm") {
        return Ok(());
    }
    let root = checkout::real()
        .context("this builder lacks the `wasm` feature, which WebAssembly needs")?;
    let shell = Shell::new()?;
    let builder = cargo(&shell)
        .args(["run", "--locked", "--package=ampoule-build", "--no-default-features"])
        .args(["--features=wasm", "--manifest-path"])
        .arg(root.join("Cargo.toml"))
        .arg("--")
        .args(env::args_os().skip(1));
    Err(Command::from(builder).exec()).context("cannot run cargo")
}

/// Runs a command and returns what it printed. Unlike [`Cmd::read`], this keeps the program's
/// stderr off the terminal, and quotes it, escaped, if the program fails.
pub fn stdout_of(command: Cmd<'_>) -> Result<String> {
    let command = command.ignore_status();
    let output = command.output()?;
    let stderr = output.stderr.trim_ascii().split(|&byte| byte == b'\n');
    let stderr: String = stderr.map(|line| format!("\n  | {}", printable(line))).collect();
    ensure!(
        output.status.success(),
        "`{}` failed ({}){stderr}",
        printable(command.to_string()),
        output.status
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
