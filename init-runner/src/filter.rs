//! The system-call filter. What is not on the allow-list waits for `tool_runner`'s verdict,
//! which is how a forbidden call gets named.

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, SECCOMP_RET_ALLOW,
    SECCOMP_RET_ERRNO, SECCOMP_RET_KILL_PROCESS, seccomp_data, sock_filter,
};

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
const EXECVE: u32 = libc::SYS_execve as u32;
const CLONE3: u32 = libc::SYS_clone3 as u32;
const FORBIDDEN_CLONE_FLAGS: u32 = (libc::CLONE_NEWUSER | libc::CLONE_UNTRACED) as u32;

/// `hold` is the action for any other call.
pub fn compile(allowed: &[u32], hold: u32) -> Vec<sock_filter> {
    let load = |offset: usize| instruction(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0);
    let answer = |action| instruction(BPF_RET | BPF_K, action, 0, 0);
    let skip_if = |value| instruction(BPF_JMP | BPF_JEQ | BPF_K, value, 1, 0);
    let skip_unless = |value| instruction(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1);

    // Another ABI numbers its calls differently.
    let mut program = vec![
        load(std::mem::offset_of!(seccomp_data, arch)),
        skip_if(AUDIT_ARCH_X86_64),
        answer(SECCOMP_RET_KILL_PROCESS),
        load(std::mem::offset_of!(seccomp_data, nr)),
    ];
    // gVisor gives anyone a user namespace, and in it no limit on processes. A VM has none to give.
    // The flags of `clone3` cannot be seen, and C libraries fall back to `clone` on ENOSYS.
    program.extend([
        skip_unless(CLONE3),
        answer(SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
        instruction(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_clone as u32, 1, 0),
        instruction(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_unshare as u32, 0, 4),
        load(std::mem::offset_of!(seccomp_data, args)),
        instruction(BPF_JMP | BPF_JSET | BPF_K, FORBIDDEN_CLONE_FLAGS, 0, 1),
        answer(hold),
        load(std::mem::offset_of!(seccomp_data, nr)),
    ]);
    // `execve` always waits: the first one holds the child until its listener has been taken.
    for &number in allowed.iter().filter(|&&number| number != EXECVE) {
        program.extend([skip_unless(number), answer(SECCOMP_RET_ALLOW)]);
    }
    program.push(answer(hold));
    program
}

fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: code as u16, jt, jf, k }
}

/// Decides on the calls that the filter holds.
pub struct Judge {
    tool_started: bool,
    may_execute: bool,
}

impl Judge {
    pub fn new(allowed: &[u32]) -> Self {
        Self { tool_started: false, may_execute: allowed.contains(&EXECVE) }
    }

    pub fn allows(&mut self, number: u32) -> bool {
        number == EXECVE && (!std::mem::replace(&mut self.tool_started, true) || self.may_execute)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_execve_proceeds_unless_the_recipe_allows_more() {
        let twice = |mut judge: Judge| [judge.allows(EXECVE), judge.allows(EXECVE)];
        assert_eq!(twice(Judge::new(&[])), [true, false]);
        assert_eq!(twice(Judge::new(&[EXECVE])), [true, true]);
    }
}
