//! With the `standalone` feature, lists the inputs that the builder carries, and records the commit
//! that they came from.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// The files and folders that building an image reads from a checkout.
const INPUTS: [&str; 13] = [
    "init-runner",
    "kernel-configs",
    "tool-recipes",
    "xtask/arm64-toolchain.lock",
    "xtask/arm64-toolchain.toml",
    "xtask/musl-fewer-calls.patch",
    "xtask/musl-iconv.patch",
    "xtask/package-tools.lock",
    "xtask/package-tools.toml",
    "xtask/toolchain.lock",
    "xtask/toolchain.toml",
    "xtask/wasi-toolchain.lock",
    "xtask/wasi-toolchain.toml",
];
/// The builder's own code. A change to it may make the tree dirty, so this script runs again.
const CODE: [&str; 10] = [
    ".cargo",
    "Cargo.lock",
    "Cargo.toml",
    "attestations",
    "runtime",
    "xtask/Cargo.toml",
    "xtask/build.rs",
    "xtask/preflight",
    "xtask/scanner",
    "xtask/src",
];
/// The variable in which `cargo xtask dist`, which compiles without git, gives what `ask_git` would
/// return.
const STATED: &str = "AMPOULE_BUILT_FROM";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-env-changed={STATED}");
    let root = env::current_dir()?.join("..");
    let mut files = Vec::new();
    let mut origin = String::new();
    if env::var_os("CARGO_FEATURE_STANDALONE").is_some() {
        INPUTS.iter().try_for_each(|path| list(&root, path.into(), &mut files))?;
        INPUTS.iter().chain(&CODE).for_each(|path| watch(&root.join(path)));
        origin = env::var(STATED).ok().or_else(|| ask_git(&root)).unwrap_or_default();
    }
    files.sort();
    let entry = |path: &PathBuf| format!("({path:?}, include_bytes!({:?})),", root.join(path));
    let entries: String = files.iter().map(entry).collect();
    fs::write(
        Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("carried.rs"),
        format!("const FILES: &[(&str, &[u8])] = &[{entries}];\nconst ORIGIN: &str = {origin:?};"),
    )
}

/// Adds the files at or below `path` to `files`.
fn list(root: &Path, path: PathBuf, files: &mut Vec<PathBuf>) -> io::Result<()> {
    // A build leaves the same names out when it reads a checkout.
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if name.starts_with(['.', '#']) || name.ends_with('~') || name == "target" {
        return Ok(());
    }
    if !root.join(&path).is_dir() {
        files.push(path);
        return Ok(());
    }
    fs::read_dir(root.join(&path))?
        .try_for_each(|entry| list(root, path.join(entry?.file_name()), files))
}

/// Returns three lines: the commit, `clean` or `dirty`, and the repository's URL.
fn ask_git(root: &Path) -> Option<String> {
    let git = |words: &str| {
        let mut git = Command::new("git");
        let output =
            git.arg("--no-optional-locks").args(words.split(' ')).current_dir(root).output();
        let output = output.ok().filter(|output| output.status.success())?;
        Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    };
    // If these files were unpacked inside another repository, its commit does not describe them.
    git("rev-parse --show-prefix").filter(String::is_empty)?;
    watch(&root.join(git("rev-parse --git-path logs/HEAD")?));
    // Cargo leaves this file in what it clones.
    let changes = git("status --porcelain --untracked-files=normal -- . :!.cargo-ok")?;
    let state = if changes.is_empty() { "clean" } else { "dirty" };
    // Any password is left out, since the program may be passed on.
    let url = git("config --get remote.origin.url").unwrap_or_default();
    let url = url
        .split_once("://")
        .zip(url.rsplit_once('@'))
        .map_or(url.clone(), |((scheme, _), (_, rest))| format!("{scheme}://{rest}"));
    Some(format!("{}\n{state}\n{url}", git("rev-parse --verify HEAD")?))
}

fn watch(path: &Path) {
    if path.exists() {
        println!("cargo::rerun-if-changed={}", path.display());
    }
}
