//! The seccomp filter. A system call that is not on the allow-list is paused until `tool_runner`
//! decides on it, which is how a forbidden call gets named.

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, SECCOMP_RET_ALLOW,
    SECCOMP_RET_ERRNO, SECCOMP_RET_KILL_PROCESS, seccomp_data, sock_filter,
};

use crate::architecture;

const EXECVE: u32 = libc::SYS_execve as u32;
const CLONE3: u32 = libc::SYS_clone3 as u32;
const FORBIDDEN_CLONE_FLAGS: u32 = (libc::CLONE_NEWUSER | libc::CLONE_UNTRACED) as u32;

/// Returns a BPF program that lets the `allowed` system calls through, and answers any other with
/// `pause_action`.
pub fn compile(allowed: &[u32], pause_action: u32) -> Vec<sock_filter> {
    let load = |offset: usize| instruction(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0);
    let return_action = |action| instruction(BPF_RET | BPF_K, action, 0, 0);
    let skip_if = |value| instruction(BPF_JMP | BPF_JEQ | BPF_K, value, 1, 0);
    let skip_unless = |value| instruction(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1);

    // Another ABI numbers its calls differently.
    let mut program = vec![
        load(std::mem::offset_of!(seccomp_data, arch)),
        skip_if(architecture::AUDIT_ARCH),
        return_action(SECCOMP_RET_KILL_PROCESS),
        load(std::mem::offset_of!(seccomp_data, nr)),
    ];
    // gVisor gives anyone a user namespace, and in it no limit on processes. A VM has none to give.
    // The flags of `clone3` cannot be seen, and C libraries fall back to `clone` on ENOSYS.
    program.extend([
        skip_unless(CLONE3),
        return_action(SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
        instruction(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_clone as u32, 1, 0),
        instruction(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_unshare as u32, 0, 4),
        load(architecture::CLONE_FLAGS_OFFSET),
        instruction(BPF_JMP | BPF_JSET | BPF_K, FORBIDDEN_CLONE_FLAGS, 0, 1),
        return_action(pause_action),
        load(std::mem::offset_of!(seccomp_data, nr)),
    ]);
    // `execve` is always paused, so that the child waits until its listener has been taken.
    for &number in allowed.iter().filter(|&&number| number != EXECVE) {
        program.extend([skip_unless(number), return_action(SECCOMP_RET_ALLOW)]);
    }
    program.push(return_action(pause_action));
    program
}

fn instruction(code: u32, operand: u32, skip_if_true: u8, skip_if_false: u8) -> sock_filter {
    sock_filter { code: code as u16, jt: skip_if_true, jf: skip_if_false, k: operand }
}

/// Decides on the system calls that the filter pauses.
pub struct SyscallPolicy {
    tool_started: bool,
    may_execute: bool,
}

impl SyscallPolicy {
    pub fn new(allowed: &[u32]) -> Self {
        Self { tool_started: false, may_execute: allowed.contains(&EXECVE) }
    }

    /// Returns whether a paused call may proceed. The `execve` that starts the tool may, and a
    /// later one only if it is on the allow-list.
    pub fn allows(&mut self, number: u32) -> bool {
        number == EXECVE && (!std::mem::replace(&mut self.tool_started, true) || self.may_execute)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_execve_proceeds_unless_the_recipe_allows_more() {
        let twice = |mut policy: SyscallPolicy| [policy.allows(EXECVE), policy.allows(EXECVE)];
        assert_eq!(twice(SyscallPolicy::new(&[])), [true, false]);
        assert_eq!(twice(SyscallPolicy::new(&[EXECVE])), [true, true]);
    }
}
