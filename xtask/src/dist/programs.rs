//! Compiles `ampoule` and `ampoule-build` as an image's programs are: from pins alone, with no
//! network.

use std::path::{Path, PathBuf};

use ampoule_admission::statement::Provenance;
use ampoule_admission::statement::provenance::InternalParameters;
use ampoule_base::Architecture;
use anyhow::{Context, Result, ensure};

use super::provenance;
use crate::attest::provenance::{pinned, resource};
use crate::cache::Cache;
use crate::checkout;
use crate::forbidden_programs::Linkage;
use crate::image::architecture::{facts, with_ending};
use crate::image::compilers::Compilers;
use crate::image::emulator::Emulator;
use crate::image::linking::library_names;
use crate::pins::{Pin, cargo_lock};
use crate::steps::tree::{Tree, read_output};
use crate::steps::unpack::Packaging;
use crate::steps::{Input, Runner, Step};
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

/// The script that compiles `$PROGRAMS`. It takes one at a time, or the runtime would get the
/// builder's signing code. Only the last step of a compile depends on how the C library is linked,
/// so the two runtimes share all the rest. `run` starts one of the results.
const SCRIPT: &str = r#"cd /src
cargo auditable rustc --locked --release --package ampoule --bin ampoule -- -Ctarget-feature=+crt-static ${STATIC_FLAGS:-}
install -Dt /out/static "$RELEASE/ampoule"
run /out/static/ampoule --version
for program in $PROGRAMS; do
    cargo auditable build --locked --release --package $program
    install -Dt /out/bin "$RELEASE/$program"
    run /out/bin/$program completions bash | install -Dm644 /dev/stdin /out/share/bash-completion/completions/$program
    run /out/bin/$program completions fish | install -Dm644 /dev/stdin /out/share/fish/vendor_completions.d/$program.fish
    run /out/bin/$program completions zsh | install -Dm644 /dev/stdin /out/share/zsh/site-functions/_$program
done"#;

/// The compiled programs.
pub struct Programs {
    /// The folder that has the tarball's `bin` and `share`.
    pub folder: PathBuf,
    /// The statically linked `ampoule`.
    pub static_runtime: Vec<u8>,
    pub provenance: Provenance,
}

/// Compiles the programs, and links the runtime a second time, statically. Images are built only on
/// x86-64, so any other architecture gets the runtime alone.
pub fn compile(root: &Path, cache: &Cache, architecture: Architecture) -> Result<Programs> {
    let sources =
        SOURCES.iter().try_fold(Tree::default(), |tree, path| tree.with_path(root, path))?;
    let crates = cargo_lock::pins(&sources.text("Cargo.lock").context("Cargo.lock is not text")?)?;
    let origin = checkout::describe(root, &Vec::from_iter(sources.paths().map(String::from)));
    let state = origin.dirty.map(|dirty| if dirty { "dirty" } else { "clean" }.into());
    let toolchain = Kit::Toolchain.load(root)?;
    let lock = &toolchain.lock;
    let compilers = Compilers::new(root, &toolchain, architecture)?;
    let emulator = Emulator::of(root, architecture)?.map(|emulator| emulator.pin);
    let tools = [&compilers.root_packages, &lock.conda, &lock.crates].into_iter().flatten();
    let mut inputs = vec![resource("checkout", "sources", sources.digest())];
    inputs.extend(crates.iter().map(|pin| pinned("crate", pin)));
    let libc = emulator.as_ref().map(|_| static_libc(root, architecture)).transpose()?;
    inputs.extend(tools.chain(&emulator).chain(&libc).map(|pin| pinned("toolchain", pin)));
    // The tarball also holds documents, which the compile does not read.
    let mut source = checkout::describe_own(root, &[]);
    source.dirty = source.dirty.zip(origin.dirty).map(|(tree, compiled)| tree || compiled);

    let script = compilers.for_host(&crates);
    let script = match emulator.zip(libc) {
        None => script.set("PROGRAMS", "ampoule ampoule-build").then(r#"run() { "$@"; }"#),
        Some((emulator, libc)) => script
            .mount(
                "/opt/qemu",
                Input::Output(Step::unpack("emulators", Packaging::Debian, &[emulator])),
            )
            .mount(
                "/opt/libc",
                Input::Output(Step::unpack("static-libc", Packaging::Debian, &[libc])),
            )
            .set("STATIC_FLAGS", format!("-L/opt/libc/usr/lib/{}", architecture.multiarch_triple()))
            .set("PROGRAMS", "ampoule")
            .then(&format!(
                r#"run() {{ /opt/qemu/usr/bin/qemu-{}-static -L /usr/{} "$@"; }}"#,
                architecture.name(),
                architecture.multiarch_triple()
            )),
    };
    let step = script
        .mount("/src", Input::Files(sources))
        .set(
            "AMPOULE_BUILT_FROM",
            [origin.commit, state, origin.repository].map(Option::unwrap_or_default).join("\n"),
        )
        .then(SCRIPT)
        .into_step(&with_ending("host-programs", architecture));
    let folder = Runner::new(cache).output_of(&step)?;

    let static_runtime = read_output(&folder, "static/ampoule")?;
    let needed = library_names(&static_runtime);
    ensure!(
        needed.is_empty(),
        "the static `ampoule` still needs {}; make the crate that links it do so statically",
        needed.join(", ")
    );
    ensure!(
        Linkage::of(&static_runtime)?.position_independent,
        "the static `ampoule` has a fixed address; link it with -static-pie"
    );
    let parameters = InternalParameters { steps: step.scripts(), ..InternalParameters::default() };
    let provenance = provenance::describe(root, source, parameters, inputs);
    Ok(Programs { folder, static_runtime, provenance })
}

/// Returns the pin of Debian's own C library for `architecture`. The copy that comes with the cross
/// compiler gets no security fixes, so it must not be linked into a program.
fn static_libc(root: &Path, architecture: Architecture) -> Result<Pin> {
    let kit = facts(architecture)?.container_kit;
    let pin = kit.load(root)?.lock.debian.into_iter().find(|pin| pin.name == "libc6-dev");
    pin.with_context(|| format!("{}.toml needs libc6-dev", kit.name()))
}
