//! Recognises the programs that no image may hold. The audit refuses them, and an image of whole
//! packages leaves them out.

use ampoule_base::Architecture;
use object::elf::FileHeader64;
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{LittleEndian as LE, elf};

use crate::image::architecture::facts;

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

/// Returns whether a program or a package of this name is a shell or a debugger.
pub fn is_forbidden_name(name: &str) -> bool {
    FORBIDDEN_NAMES.contains(&name)
}

/// Says which shell or debugger the program at `path` is, if it is one.
pub fn shell_or_debugger(path: &str, contents: &[u8]) -> Option<&'static str> {
    let has = |text: &&str| memchr::memmem::find(contents, text.as_bytes()).is_some();
    let by_contents =
        SIGNATURES.iter().find(|(_, texts)| texts.iter().all(has)).map(|(what, _)| *what);
    let name = path.rsplit('/').next().unwrap_or_default();
    by_contents.or(is_forbidden_name(name).then_some("named like a shell or debugger"))
}

/// Returns whether `contents` are an ELF file for `architecture`.
pub fn is_for(contents: &[u8], architecture: Architecture) -> bool {
    let machine = FileHeader64::<LE>::parse(contents).map(|header| header.e_machine(LE));
    machine.is_ok_and(|machine| facts(architecture).is_ok_and(|own| own.elf_machine == machine))
}

/// Returns whether a guest of `architecture` could load `contents` as a program or a library. An
/// object file, or code for another processor, is only data there.
pub fn is_loadable(contents: &[u8], architecture: Architecture) -> bool {
    let kind = FileHeader64::<LE>::parse(contents).map(|header| header.e_type(LE));
    is_for(contents, architecture)
        && kind.is_ok_and(|kind| [elf::ET_EXEC, elf::ET_DYN].contains(&kind))
}

/// What an ELF program's headers ask of the loader.
pub struct Linkage {
    pub executable_stack: bool,
    pub dynamic: bool,
    /// Whether it can be loaded at any address.
    pub position_independent: bool,
}

impl Linkage {
    pub fn of(program: &[u8]) -> object::Result<Self> {
        let header = FileHeader64::<LE>::parse(program)?;
        let position_independent = header.e_type(LE) == elf::ET_DYN;
        let segments = header.program_headers(LE, program)?;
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
        Ok(Self { executable_stack: stacks != [false], dynamic, position_independent })
    }
}
