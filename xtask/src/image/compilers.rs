//! Plans the C and Rust compilers for the guest, which are made from the toolchain's pins alone.

use ampoule_base::Architecture;
use anyhow::{Context, Result, ensure};

use super::architecture::{BUILD_MACHINE, rust_target, rust_target_folder};
use crate::pinned_source::PinnedSource;
use crate::pins::{Pin, cargo_lock};
use crate::steps::tree::Tree;
use crate::steps::unpack::Packaging;
use crate::steps::{Input, Script, Step};
use crate::toolchain::Toolchain;

/// The flags for every C file. They are built into `musl-cc`, so that no build system can drop
/// them.
pub const C_FLAGS: &str = "-O2 -fPIE -fstack-protector-strong -fstack-clash-protection \
     -ftrivial-auto-var-init=zero -ffunction-sections -fdata-sections";
pub const LINK_FLAGS: &str =
    "-static-pie -Wl,-z,relro,-z,now,-z,noexecstack,--gc-sections,--strip-all";
pub const RUST_FLAGS: &str =
    "-Cpanic=abort -Coverflow-checks=on -Clink-self-contained=no -Clinker=musl-cc";

const CARGO_CONFIG: &str = r#"
[net]
offline = true
[source.crates-io]
replace-with = "pinned"
[source.pinned]
directory = "/in/crates"
"#;

/// The steps that make the guest's compilers and C library.
pub struct Compilers {
    /// The architecture that the compiled programs run on.
    architecture: Architecture,
    pub root: Step,
    root_packages: Vec<Pin>,
    musl: Step,
    rust: Step,
    rust_std: Step,
    cargo_auditable: Step,
}

/// The step that builds a Cargo workspace, and what it is built from.
pub struct CargoBuild {
    pub step: Step,
    pub sources: Tree,
    /// The crates that its `Cargo.lock` pins.
    pub crates: Vec<Pin>,
    /// The step that unpacks those crates.
    pub vendored: Step,
}

impl Compilers {
    /// Plans the compilers for `architecture`, which must be that of the machine that builds.
    pub fn new(toolchain: &Toolchain, architecture: Architecture) -> Result<Self> {
        ensure!(
            architecture == BUILD_MACHINE,
            "the toolchain compiles for {BUILD_MACHINE}, and not for {architecture}"
        );
        let root = Step::unpack("build-root", Packaging::Debian, &toolchain.lock.debian);
        let rust = Step::unpack("rust", Packaging::Conda, &toolchain.lock.conda);
        let musl = musl(&root, toolchain.source("musl")?, architecture);
        let crates = Step::unpack("toolchain-crates", Packaging::Crates, &toolchain.lock.crates);
        let cargo = with_cargo(Script::in_root(&root), &rust, &crates);
        let version = toolchain
            .spec
            .crates
            .get("cargo-auditable")
            .context("toolchain.toml needs cargo-auditable")?;
        Ok(Self {
            architecture,
            rust_std: rust_std(
                cargo.clone().mount("/opt/musl", Input::Output(musl.clone())),
                architecture,
            ),
            cargo_auditable: cargo_auditable(cargo, version),
            root,
            root_packages: toolchain.lock.debian.clone(),
            musl,
            rust,
        })
    }

    /// Starts a script whose `$CC` makes hardened, static, position-independent programs.
    pub fn c(&self) -> Script {
        Script::in_root(&self.root)
            .mount("/opt/musl", Input::Output(self.musl.clone()))
            .set("CC", "musl-cc")
    }

    /// Starts a script as [`Self::c`] does, in a root that also has `packages`.
    pub fn c_with(&self, packages: &[Pin]) -> Script {
        let all = [&self.root_packages, packages].concat();
        self.c().with_root(Step::unpack("build-root", Packaging::Debian, &all))
    }

    /// Builds the Cargo workspace at `folder` in `sources`, and puts its programs in `/out/bin`.
    pub fn cargo(&self, name: &str, sources: Tree, folder: &str) -> Result<CargoBuild> {
        let lock = sources.text(format!("{folder}/Cargo.lock").trim_start_matches("./"));
        let lock =
            lock.with_context(|| format!("{name} has no Cargo.lock; run `cargo xtask lock`"))?;
        let script = self
            .c()
            .mount("/src", Input::Files(sources.clone()))
            .then(&format!("cd /src/{folder}"));
        Ok(CargoBuild { sources, ..self.cargo_after(name, script, cargo_lock::pins(&lock)?) })
    }

    /// Starts a script whose `cargo auditable` makes programs for a host with Debian 12's glibc, or
    /// later.
    pub fn for_host(&self, crates: &[Pin]) -> Script {
        let vendored = Step::unpack("host-crates", Packaging::Crates, crates);
        with_cargo(Script::in_root(&self.root), &self.rust, &vendored)
            .mount("/opt/auditable", Input::Output(self.cargo_auditable.clone()))
            .then("PATH=$PATH:/opt/auditable")
    }

    /// Builds the Cargo workspace in the folder where `script` ends.
    pub fn cargo_after(&self, name: &str, script: Script, crates: Vec<Pin>) -> CargoBuild {
        let vendored = Step::unpack(&format!("{name}-crates"), Packaging::Crates, &crates);
        let target = rust_target(self.architecture);
        let target_folder = rust_target_folder(self.architecture);
        let step = with_cargo(script, &self.rust, &vendored)
            .mount(format!("/opt/rust/{target_folder}"), Input::Output(self.rust_std.clone()))
            .mount("/opt/auditable", Input::Output(self.cargo_auditable.clone()))
            .set("RUSTFLAGS", RUST_FLAGS)
            .then(&format!(
                "PATH=$PATH:/opt/auditable CARGO_PROFILE_RELEASE_DEBUG=false cargo auditable build --locked --release --target {target}
find /build/target/{target}/release -maxdepth 1 -type f -executable -exec install -Dt /out/bin {{}} +"
            ))
            .into_step(name);
        CargoBuild { step, sources: Tree::default(), crates, vendored }
    }
}

/// Returns the step that builds the C library and `musl-cc`, which is gcc with none of glibc's
/// headers or start-up files.
fn musl(root: &Step, source: &PinnedSource, architecture: Architecture) -> Step {
    let triple = architecture.multiarch_triple();
    let script = format!(
        r#"./configure --prefix=/opt/musl --disable-shared --disable-wrapper CC=gcc CFLAGS='{C_FLAGS}'
make -j"$JOBS" install DESTDIR=/build/staged
cp -r staged/opt/musl/* /out
cp -r /usr/include/{{linux,asm-generic,{triple}/asm}} /out/include
install -D /dev/stdin /out/bin/musl-cc <<END
#!/bin/sh
exec gcc -nostdinc -isystem /opt/musl/include -isystem $(gcc -print-file-name=include) \
  -B/opt/musl/lib -L/opt/musl/lib {C_FLAGS} {LINK_FLAGS} "\$@"
END"#
    );
    source.unpack(Script::in_root(root), ".").then(&script).into_step("musl")
}

fn with_cargo(script: Script, rust: &Step, crates: &Step) -> Script {
    script
        .mount("/opt/rust", Input::Output(rust.clone()))
        .mount("/in/crates", Input::Output(crates.clone()))
        .mount("/.cargo", Input::Files(Tree::default().with("config.toml", CARGO_CONFIG)))
        .set("CARGO_TARGET_DIR", "/build/target")
}

/// The C source of an unwinder that finds no frames. Panics abort, so only a backtrace would call
/// it. gcc's own unwinder does not link with musl.
const NO_UNWINDER: &str = "int _Unwind_Backtrace(void) { return 5; /* _URC_END_OF_STACK */ } \
     void _Unwind_GetIP(void) { __builtin_trap(); } \
     void _Unwind_GetCFA(void) { __builtin_trap(); } \
     void _Unwind_FindEnclosingFunction(void) { __builtin_trap(); }";

/// Returns the step that builds Rust's standard library against our musl.
fn rust_std(cargo: Script, architecture: Architecture) -> Step {
    let target = rust_target(architecture);
    let script = format!(
        "cargo init --lib --name empty --vcs none
cargo build --release --target {target} -Zbuild-std=std,panic_abort -Zbuild-std-features=
rm target/{target}/release/deps/libempty-*
install -Dt /out/lib target/{target}/release/deps/*.{{rlib,rmeta}}
echo '{NO_UNWINDER}' | musl-cc -xc -c -o unwind.o -
ar crD /out/lib/libunwind.a unwind.o"
    );
    cargo
        .set("RUSTC_BOOTSTRAP", "1")
        .set("RUSTFLAGS", format!("{RUST_FLAGS} -Cembed-bitcode=yes"))
        .then(&script)
        .into_step("rust-std")
}

fn cargo_auditable(cargo: Script, version: &str) -> Step {
    let script = format!(
        "cp -r /in/crates/cargo-auditable-{version}/. .
cargo build --locked --config profile.dev.debug=false
install target/debug/cargo-auditable /out"
    );
    cargo.then(&script).into_step("cargo-auditable")
}
