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
use crate::steps::{Input, Runner, Script, Step};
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
/// so the two runtimes share all the rest. If `$STATIC_LIBC` is set, the linker's map must show that
/// it was used. `run` starts one of the results.
const SCRIPT: &str = r#"cd /src
cargo auditable rustc --locked --release --package ampoule --bin ampoule -- -Ctarget-feature=+crt-static ${STATIC_FLAGS:-}
if [ -v STATIC_LIBC ] && ! grep -qxF "LOAD $STATIC_LIBC" /tmp/static.map; then
    echo "the linker took another C library than $STATIC_LIBC; put that folder first in its search path" >&2
    exit 1
fi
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
        Some((emulator, libc)) => for_other_architecture(script, architecture, emulator, libc),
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

/// Prepares [`SCRIPT`] to compile the runtime alone, to link it statically with `libc`, and to start
/// it in `emulator`.
fn for_other_architecture(
    script: Script,
    architecture: Architecture,
    emulator: Pin,
    libc: Pin,
) -> Script {
    let (name, triple) = (architecture.name(), architecture.multiarch_triple());
    let unpacked = |name, pin| Input::Output(Step::unpack(name, Packaging::Debian, &[pin]));
    let libraries = format!("/opt/libc/usr/lib/{triple}");
    let flags =
        format!("-L{libraries} -Clink-arg=-B{libraries} -Clink-arg=-Wl,-Map=/tmp/static.map");
    let run = format!(r#"run() {{ /opt/qemu/usr/bin/qemu-{name}-static -L /usr/{triple} "$@"; }}"#);
    script
        .mount("/opt/qemu", unpacked("emulators", emulator))
        .mount("/opt/libc", unpacked("static-libc", libc))
        .set("STATIC_LIBC", format!("{libraries}/libc.a"))
        .set("STATIC_FLAGS", flags)
        .set("PROGRAMS", "ampoule")
        .then(&run)
}

/// Returns the pin of Debian's own C library for `architecture`. The copy that comes with the cross
/// compiler gets no security fixes, so it must not be linked into a program.
fn static_libc(root: &Path, architecture: Architecture) -> Result<Pin> {
    let kit = facts(architecture)?.container_kit;
    let pin = kit.load(root)?.lock.debian.into_iter().find(|pin| pin.name == "libc6-dev");
    pin.with_context(|| format!("{}.toml needs libc6-dev", kit.name()))
}
