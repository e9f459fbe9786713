//! Compiles `ampoule` and `ampoule-build` as an image's programs are: from pins alone, with no
//! network.

use std::path::{Path, PathBuf};

use ampoule_base::Architecture;
use anyhow::{Context, Result};

use crate::cache::Cache;
use crate::checkout;
use crate::image::compilers::Compilers;
use crate::pins::cargo_lock;
use crate::steps::tree::Tree;
use crate::steps::{Input, Runner};
use crate::toolchain::Kit;

const SOURCES: [&str; 9] = [
    "Cargo.lock",
    "Cargo.toml",
    "attestations",
    "fuzz",
    "init-runner",
    "kernel-configs",
    "runtime",
    "tool-recipes",
    "xtask",
];

/// The script that compiles the programs. It takes one at a time, or the runtime would get the
/// builder's signing code.
const SCRIPT: &str = r#"cd /src
for program in ampoule ampoule-build; do
    cargo auditable build --locked --release --package $program
    install -Dt /out/bin /build/target/release/$program
    /out/bin/$program completions bash | install -Dm644 /dev/stdin /out/share/bash-completion/completions/$program
    /out/bin/$program completions fish | install -Dm644 /dev/stdin /out/share/fish/vendor_completions.d/$program.fish
    /out/bin/$program completions zsh | install -Dm644 /dev/stdin /out/share/zsh/site-functions/_$program
done"#;

/// Compiles both programs, and returns a folder with `bin` and `share`.
pub fn compile(root: &Path, cache: &Cache, architecture: Architecture) -> Result<PathBuf> {
    let sources =
        SOURCES.iter().try_fold(Tree::default(), |tree, path| tree.with_path(root, path))?;
    let crates = cargo_lock::pins(&sources.text("Cargo.lock").context("Cargo.lock is not text")?)?;
    let origin = checkout::describe(root, &Vec::from_iter(sources.paths().map(String::from)));
    let state = origin.dirty.map(|dirty| if dirty { "dirty" } else { "clean" }.into());
    let step = Compilers::new(&Kit::Toolchain.load(root)?, architecture)?
        .for_host(&crates)
        .mount("/src", Input::Files(sources))
        .set(
            "AMPOULE_BUILT_FROM",
            [origin.commit, state, origin.repository].map(Option::unwrap_or_default).join("\n"),
        )
        .then(SCRIPT)
        .into_step("host-programs");
    Runner::new(cache).output_of(&step)
}
