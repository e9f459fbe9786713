//! Plans the C and Rust compilers for the guest, which are made from the toolchain's pins alone.

use std::path::Path;

use ampoule_base::Architecture;
use anyhow::{Context, Result};

use super::architecture::{
    BUILD_MACHINE, facts, host_rust_target, program_prefix, rust_target, rust_target_folder,
    with_ending,
};
use super::emulator;
use crate::pinned_source::PinnedSource;
use crate::pins::{self, Pin, cargo_lock};
use crate::steps::tree::Tree;
use crate::steps::unpack::Packaging;
use crate::steps::{Input, Script, Step};
use crate::toolchain::Toolchain;

/// The flags for every C file. They are built into `musl-cc`, so that no build system can drop
/// them.
const C_FLAGS: &str = "-O2 -fPIE -fstack-protector-strong -fstack-clash-protection \
     -ftrivial-auto-var-init=zero -ffunction-sections -fdata-sections";
pub const LINK_FLAGS: &str =
    "-static-pie -Wl,-z,relro,-z,now,-z,noexecstack,--gc-sections,--strip-all";
pub const RUST_FLAGS: &str =
    "-Cpanic=abort -Coverflow-checks=on -Clink-self-contained=no -Clinker=musl-cc";

/// rustc tells from the end of this name which kind of arguments to give.
const LINKER: &str = "/tmp/static-pie-gcc";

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
    pub architecture: Architecture,
    /// The build root without any cross compiler.
    pub native_root: Step,
    /// The build root in which programs for `architecture` are compiled.
    pub root: Step,
    /// The packages of that root.
    pub root_packages: Vec<Pin>,
    /// The flags that are built into `musl-cc`.
    pub c_flags: String,
    musl: Step,
    rust: Step,
    rust_std: Step,
    /// The standard library for a host's programs, if the Rust toolchain does not come with it.
    pub host_std: Option<Step>,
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
    /// Plans the compilers for `architecture`.
    pub fn new(checkout: &Path, toolchain: &Toolchain, architecture: Architecture) -> Result<Self> {
        let facts = facts(architecture)?;
        let mut root_packages = toolchain.lock.debian.clone();
        let native_root = Step::unpack("build-root", Packaging::Debian, &root_packages);
        if let Some(kit) = facts.cross_kit {
            let packages = kit.load(checkout)?.lock.debian.into_iter();
            root_packages.extend(packages.filter(|pin| pin.name != emulator::PACKAGE));
        }
        let root = Step::unpack("build-root", Packaging::Debian, &root_packages);
        let rust = Step::unpack("rust", Packaging::Conda, &toolchain.lock.conda);
        let c_flags = [C_FLAGS, facts.c_flags].concat();
        let musl = musl(&root, toolchain.source("musl")?, architecture, &c_flags);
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
            host_std: facts.cross_kit.map(|_| host_std(cargo.clone(), architecture)),
            cargo_auditable: cargo_auditable(cargo.with_root(native_root.clone()), version),
            native_root,
            root,
            root_packages,
            c_flags,
            musl,
            rust,
        })
    }

    /// Starts a script whose `$CC` makes hardened, static, position-independent programs.
    pub fn c(&self) -> Script {
        let script = Script::in_root(&self.root)
            .mount("/opt/musl", Input::Output(self.musl.clone()))
            .set("CC", "musl-cc");
        match self.architecture {
            BUILD_MACHINE => script,
            other => for_cross_compiling(script, other),
        }
    }

    /// Starts a script as [`Self::c`] does, in a root that also has `packages`.
    pub fn c_with(&self, packages: &[Pin]) -> Script {
        let all = pins::joined(&self.root_packages, packages);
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
    /// later. They are written to `$RELEASE`.
    pub fn for_host(&self, crates: &[Pin]) -> Script {
        let vendored = Step::unpack("host-crates", Packaging::Crates, crates);
        let script = with_cargo(Script::in_root(&self.root), &self.rust, &vendored)
            .mount("/opt/auditable", Input::Output(self.cargo_auditable.clone()))
            .then("PATH=$PATH:/opt/auditable");
        let Some(std) = &self.host_std else {
            return script.set("RELEASE", "/build/target/release");
        };
        let target = host_rust_target(self.architecture);
        let linker = format!("CARGO_TARGET_{}_LINKER", target.replace('-', "_").to_uppercase());
        script
            .mount(format!("/opt/rust/{}", rust_target_folder(&target)), Input::Output(std.clone()))
            .set(&linker, LINKER)
            .then(&position_independent_linker(&(program_prefix(self.architecture) + "gcc")))
            .set("RELEASE", format!("/build/target/{target}/release"))
            .set("CARGO_BUILD_TARGET", target)
    }

    /// Builds the Cargo workspace in the folder where `script` ends.
    pub fn cargo_after(&self, name: &str, script: Script, crates: Vec<Pin>) -> CargoBuild {
        let vendored = Step::unpack(&format!("{name}-crates"), Packaging::Crates, &crates);
        let target = rust_target(self.architecture);
        let target_folder = rust_target_folder(&target);
        let script = match self.architecture {
            BUILD_MACHINE => script.set("RUSTFLAGS", RUST_FLAGS),
            _ => script
                .set("RUSTFLAGS", format!("{RUST_FLAGS} -Clinker={LINKER}"))
                .then(&position_independent_linker("musl-cc")),
        };
        let step = with_cargo(script, &self.rust, &vendored)
            .mount(format!("/opt/rust/{target_folder}"), Input::Output(self.rust_std.clone()))
            .mount("/opt/auditable", Input::Output(self.cargo_auditable.clone()))
            .then(&format!(
                "PATH=$PATH:/opt/auditable CARGO_PROFILE_RELEASE_DEBUG=false cargo auditable build --locked --release --target {target}
find /build/target/{target}/release -maxdepth 1 -type f -executable -exec install -Dt /out/bin {{}} +"
            ))
            .into_step(&with_ending(name, self.architecture));
        CargoBuild { step, sources: Tree::default(), crates, vendored }
    }
}

/// Returns the step that builds the C library and `musl-cc`, which is gcc with none of glibc's
/// headers or start-up files.
fn musl(root: &Step, source: &PinnedSource, architecture: Architecture, c_flags: &str) -> Step {
    let triple = architecture.multiarch_triple();
    let gcc = program_prefix(architecture) + "gcc";
    let kernel_headers = match architecture {
        BUILD_MACHINE => format!("/usr/include/{{linux,asm-generic,{triple}/asm}}"),
        _ => format!("/usr/{triple}/include/{{linux,asm-generic,asm}}"),
    };
    let script = format!(
        r#"./configure --prefix=/opt/musl --disable-shared --disable-wrapper CC={gcc} CFLAGS='{c_flags}'
make -j"$JOBS" install DESTDIR=/build/staged
cp -r staged/opt/musl/* /out
cp -r {kernel_headers} /out/include
install -D /dev/stdin /out/bin/musl-cc <<END
#!/bin/sh
exec {gcc} -nostdinc -isystem /opt/musl/include -isystem $({gcc} -print-file-name=include) \
  -B/opt/musl/lib -L/opt/musl/lib {c_flags} {LINK_FLAGS} "\$@"
END"#
    );
    let start = match architecture {
        BUILD_MACHINE => Script::in_root(root),
        other => Script::in_root(root).set("CROSS_COMPILE", program_prefix(other)),
    };
    source.unpack(start, ".").then(&script).into_step(&with_ending("musl", architecture))
}

/// Tells Autoconf, CMake and plain makefiles that what `$CC` makes is for `architecture`, and cannot
/// be run. Most scripts then serve both platforms unchanged.
fn for_cross_compiling(script: Script, architecture: Architecture) -> Script {
    let processor = architecture.name();
    let settings =
        format!("set(CMAKE_SYSTEM_NAME Linux)\nset(CMAKE_SYSTEM_PROCESSOR {processor})\n");
    let name_program = |script: Script, program: &str| {
        script.set(&program.to_uppercase(), program_prefix(architecture) + program)
    };
    (["ar", "nm", "objcopy", "ranlib", "strip"].into_iter().fold(script, name_program))
        .mount("/opt/cross", Input::Files(Tree::default().with("toolchain.cmake", settings)))
        .set("CMAKE_TOOLCHAIN_FILE", "/opt/cross/toolchain.cmake")
        .set("CC_FOR_BUILD", "gcc")
        .set("build_alias", format!("{}-linux-musl", BUILD_MACHINE.name()))
        .set("host_alias", format!("{processor}-linux-musl"))
}

/// Returns commands that write [`LINKER`], which starts `compiler`. For arm64, rustc would give every
/// static program a fixed address.
fn position_independent_linker(compiler: &str) -> String {
    format!(
        r#"install /dev/stdin {LINKER} <<'END'
#!/bin/bash
words=()
for word; do case $word in -static) words+=(-static-pie) ;; -no-pie) ;; *) words+=("$word") ;; esac; done
exec {compiler} "${{words[@]}}"
END"#
    )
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
    let build = build_std(&rust_target(architecture), "std,panic_abort -Zbuild-std-features=");
    let script = format!(
        "{build}
echo '{NO_UNWINDER}' | musl-cc -xc -c -o unwind.o -
ar crD /out/lib/libunwind.a unwind.o"
    );
    cargo
        .set("RUSTC_BOOTSTRAP", "1")
        .set("RUSTFLAGS", format!("{RUST_FLAGS} -Cembed-bitcode=yes"))
        .then(&script)
        .into_step(&with_ending("rust-std", architecture))
}

/// Returns the step that builds Rust's standard library for a host of `architecture`, with the
/// library that runs tests.
fn host_std(cargo: Script, architecture: Architecture) -> Step {
    cargo
        .set("RUSTC_BOOTSTRAP", "1")
        .set("RUSTFLAGS", "-Cembed-bitcode=yes")
        .then(&build_std(&host_rust_target(architecture), "std,panic_unwind,proc_macro,test"))
        .into_step(&with_ending("host-rust-std", architecture))
}

/// Returns commands that put a standard library for `target` in `/out/lib`. `crates` is the value of
/// `-Zbuild-std`, and any options after it.
fn build_std(target: &str, crates: &str) -> String {
    format!(
        "cargo init --lib --name empty --vcs none
cargo build --release --target {target} -Zbuild-std={crates}
rm target/{target}/release/deps/libempty-*
install -Dt /out/lib target/{target}/release/deps/*.{{rlib,rmeta}}"
    )
}

fn cargo_auditable(cargo: Script, version: &str) -> Step {
    let script = format!(
        "cp -r /in/crates/cargo-auditable-{version}/. .
cargo build --locked --config profile.dev.debug=false
install target/debug/cargo-auditable /out"
    );
    cargo.then(&script).into_step("cargo-auditable")
}
