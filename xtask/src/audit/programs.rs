//! Audits each program in the initrd by its contents.

use ampoule_admission::initrd::Entry;
use ampoule_admission::manifest::Platform;
use ampoule_base::text::excerpt;
use auditable_serde::VersionInfo;
use object::elf::FileHeader64;
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{LittleEndian as LE, elf};

use super::{Findings, Rule, module};
use crate::image::initrd::RUNNER;

const MAX_AUDITABLE_JSON: usize = 8 << 20;

/// The file names of shells and debuggers.
#[rustfmt::skip]
const FORBIDDEN_NAMES: &[&str] = &[
    "sh", "ash", "bash", "csh", "dash", "fish", "ksh", "mksh", "tcsh", "zsh", "busybox", "toybox",
    "gdb", "gdbserver", "lldb", "lldb-server", "ltrace", "strace",
];

/// Strings that identify each shell or debugger. The program needs them in order to work, so
/// renaming or stripping it keeps them. This catches accidents and lazy disguises. What stops a
/// rewritten shell is that it cannot `execve`, and that a rebuild would not match.
const SIGNATURES: &[(&str, &[&str])] = &[
    ("BusyBox", &["BusyBox v"]),
    ("Toybox", &["oybox ", "toybox\0"]),
    ("bash", &["BASH_VERSION", "BASH_ENV", "BASH_REMATCH"]),
    ("zsh", &["ZSH_VERSION", "ZDOTDIR"]),
    ("a Korn shell", &["KSH_VERSION", "typeset", "OPTIND"]),
    ("a C shell", &["endsw\0", "breaksw\0"]),
    ("fish", &["fish_prompt", "__fish_"]),
    ("a POSIX shell", &["OPTIND", "IFS", "PS2", "getopts", "esac"]),
    ("GDB", &["GNU gdb"]),
    ("LLDB", &["lldb", "qLaunchGDBServer"]),
    ("strace", &["+++ exited with", "PTRACE_"]),
    ("ltrace", &["+++ exited (status", "ltrace"]),
];

pub(super) fn is_program(contents: &[u8]) -> bool {
    contents.starts_with(&elf::ELFMAG) || contents.starts_with(b"\0asm")
}

/// Returns the crates that cargo-auditable recorded in `program`.
pub fn auditable_data(program: &[u8]) -> Option<VersionInfo> {
    auditable_info::audit_info_from_slice(program, MAX_AUDITABLE_JSON).ok()
}

pub(super) fn check(entry: &Entry, platform: Platform, findings: &mut Findings) {
    if !entry.is_executable() && !is_program(&entry.contents) {
        return;
    }
    let mut report =
        |rule, problem: &str| findings.add(rule, format!("{} {problem}", excerpt(&entry.path)));
    if let Some(what) = shell_or_debugger(entry) {
        report(Rule::ShellOrDebugger, &format!("is {what}"));
    }
    if platform == Platform::WasiP1 {
        return module::check(&entry.contents, report);
    }
    let Ok(linkage) = Linkage::of(&entry.contents) else {
        return report(
            Rule::ExecutableStack,
            "is not a 64-bit ELF program, so its stack cannot be checked",
        );
    };
    if linkage.executable_stack {
        report(Rule::ExecutableStack, "has an executable stack; link it with -z noexecstack");
    }
    if entry.path == RUNNER {
        if linkage.dynamic {
            report(Rule::StaticRunner, "is dynamically linked");
        }
        if auditable_data(&entry.contents).is_none_or(|data| data.packages.is_empty()) {
            report(Rule::AuditableRunner, "lacks its cargo-auditable data");
        }
    }
}

fn shell_or_debugger(entry: &Entry) -> Option<&'static str> {
    let has = |text: &&str| memchr::memmem::find(&entry.contents, text.as_bytes()).is_some();
    let by_contents =
        SIGNATURES.iter().find(|(_, texts)| texts.iter().all(has)).map(|(what, _)| *what);
    let name = entry.path.rsplit('/').next().unwrap_or_default();
    by_contents.or(FORBIDDEN_NAMES.contains(&name).then_some("named like a shell or debugger"))
}

struct Linkage {
    executable_stack: bool,
    dynamic: bool,
}

impl Linkage {
    fn of(program: &[u8]) -> object::Result<Self> {
        let segments = FileHeader64::<LE>::parse(program)?.program_headers(LE, program)?;
        let of_type = |kind| segments.iter().filter(move |segment| segment.p_type(LE) == kind);
        let mut dynamic = of_type(elf::PT_INTERP).next().is_some();
        for segment in segments {
            let entries = segment.dynamic(LE, program)?.unwrap_or_default();
            dynamic |= entries.iter().any(|entry| entry.d_tag(LE) == elf::DT_NEEDED);
        }
        let stacks: Vec<_> = of_type(elf::PT_GNU_STACK)
            .map(|segment| segment.p_flags(LE).contains(elf::PF_X))
            .collect();
        // With no such header, the program has not asked for protection.
        Ok(Self { executable_stack: stacks != [false], dynamic })
    }
}
