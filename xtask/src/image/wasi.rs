//! Plans the C compiler for WebAssembly, which is made from pins alone.

use anyhow::Result;

use crate::pins::{self, Pin};
use crate::steps::unpack::Packaging;
use crate::steps::{Input, Script, Step};
use crate::toolchain::Toolchain;

/// The flags for every C file. The C library emulates what WASI lacks, as one process with one
/// thread.
pub const C_FLAGS: &str = "--target=wasm32-wasi --sysroot=/opt/wasi -O2 -mbulk-memory -mnontrapping-fptoint \
     -ftrivial-auto-var-init=zero -D_WASI_EMULATED_GETPID -D_WASI_EMULATED_PROCESS_CLOCKS -D_WASI_EMULATED_SIGNAL";
/// The flags for every link. With the stack first in memory, its overflow traps instead of
/// overwriting data.
pub const LINK_FLAGS: &str = "-Wl,--stack-first,-z,stack-size=8388608,--strip-all,/opt/wasi/lib/enter-input.o \
     -lwasi-emulated-getpid -lwasi-emulated-process-clocks -lwasi-emulated-signal";

const PATH: &str = "/opt/wasi/bin:/usr/lib/llvm-19/bin:/usr/bin:/bin";
const TOOLS: [(&str, &str); 3] = [("AR", "llvm-ar"), ("NM", "llvm-nm"), ("RANLIB", "llvm-ranlib")];
/// The C source of a constructor that enters `/input`. WASI has no working directory, so the C
/// library keeps one, which starts at the root.
const ENTER_INPUT: &str = r#"int chdir(const char *);
__attribute__((constructor)) static void enter_input(void) { chdir("/input"); }"#;

pub struct WasiCompiler {
    root_packages: Vec<Pin>,
    libc: Step,
}

impl WasiCompiler {
    pub fn new(base: &Toolchain, wasi: &Toolchain) -> Result<Self> {
        let root_packages = [&base.lock.debian[..], &wasi.lock.debian].concat();
        let script = format!(
            r#"make -j"$JOBS" CC=clang TARGET_TRIPLE=wasm32-wasi SYSROOT=/out EXTRA_CFLAGS='-O2 -DNDEBUG -mbulk-memory' --assume-old=check-symbols
echo '{ENTER_INPUT}' | clang --target=wasm32-wasi -xc -c -o /out/lib/enter-input.o -
install -D /dev/stdin /out/bin/wasi-cc <<'END'
#!/bin/sh
exec clang {C_FLAGS} --start-no-unused-arguments {LINK_FLAGS} --end-no-unused-arguments "$@"
END"#
        );
        let libc = wasi.source("wasi-libc")?.unpack(in_root(&root_packages), ".");
        // Most of wasi-libc is a copy of musl, whose fixes Debian applies only to musl itself.
        let libc = wasi.source("musl")?.patch(libc, "libc-top-half/musl").then(&script);
        Ok(Self { libc: libc.into_step("wasi-libc"), root_packages })
    }

    /// Starts a script whose `$CC` makes WASI programs, in a root that also has `packages`.
    pub fn c_with(&self, packages: &[Pin]) -> Script {
        in_root(&pins::joined(&self.root_packages, packages))
            .mount("/opt/wasi", Input::Output(self.libc.clone()))
            .set("CC", "wasi-cc")
    }
}

fn in_root(packages: &[Pin]) -> Script {
    let script = Script::in_root(&Step::unpack("build-root", Packaging::Debian, packages));
    TOOLS.into_iter().fold(script.set("PATH", PATH), |script, (name, tool)| script.set(name, tool))
}
