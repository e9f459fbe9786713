//! The seccomp filter. A system call that is not on the allow-list is paused until `tool_runner`
//! decides on it, which is how a forbidden call gets named.

use std::ffi::{c_int, c_long};

use ampoule_protocol::{NarrowedSyscall, Provisions};
use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W,
    SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_KILL_PROCESS, seccomp_data, sock_filter,
};

use crate::architecture;

const EXECVE: u32 = libc::SYS_execve as u32;
const SECCOMP: u32 = libc::SYS_seccomp as u32;
const CLONE3: u32 = libc::SYS_clone3 as u32;
const FORBIDDEN_CLONE_FLAGS: u32 = (libc::CLONE_NEWUSER | libc::CLONE_UNTRACED) as u32;

/// The commands of `fcntl` that take or test a lock.
const LOCK_COMMANDS: [c_int; 7] = [
    libc::F_GETLK,
    libc::F_SETLK,
    libc::F_SETLKW,
    libc::F_OFD_GETLK,
    libc::F_OFD_SETLK,
    libc::F_OFD_SETLKW,
    libc::F_SETLEASE,
];

/// Returns a BPF program that lets the `allowed` system calls through as far as `provisions` do, and
/// answers a call that is neither allowed nor unavailable with `pause_action`.
pub fn compile(allowed: &[u32], provisions: &Provisions, pause_action: u32) -> Vec<sock_filter> {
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
        fail_with(libc::ENOSYS),
        instruction(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_clone as u32, 1, 0),
        instruction(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_unshare as u32, 0, 4),
        load(architecture::argument_offset(0)),
        instruction(BPF_JMP | BPF_JSET | BPF_K, FORBIDDEN_CLONE_FLAGS, 0, 1),
        return_action(pause_action),
        load(std::mem::offset_of!(seccomp_data, nr)),
    ]);
    // `execve` is always paused, so that the child waits until its listener has been taken.
    for &number in allowed.iter().filter(|&&number| number != EXECVE) {
        let answer = answer_to_allowed(number.into(), provisions);
        program.push(instruction(BPF_JMP | BPF_JEQ | BPF_K, number, 0, answer.len() as u8));
        program.extend(answer);
    }
    program.extend(provisions.narrowed_syscalls.iter().flat_map(allow_narrowed));
    for &number in provisions.unavailable_syscalls.iter().filter(|&&number| number != EXECVE) {
        program.extend([skip_unless(number), fail_with(libc::ENOSYS)]);
    }
    program.push(return_action(pause_action));
    program
}

/// Returns the instructions that decide on a call which is on the allow-list. A socket or a lock
/// that is not granted fails here, so that a tool behaves alike whatever its kernel could do.
fn answer_to_allowed(number: c_long, provisions: &Provisions) -> Vec<sock_filter> {
    let allow = return_action(SECCOMP_RET_ALLOW);
    match number {
        libc::SYS_socket | libc::SYS_socketpair => {
            let unix = provisions.unix_sockets.then_some(libc::AF_UNIX);
            let families = unix.into_iter().chain(provisions.ip_sockets.then_some(libc::AF_INET));
            by_argument(0, families, allow, fail_with(libc::EAFNOSUPPORT))
        }
        libc::SYS_fcntl if !provisions.file_locks => {
            by_argument(1, LOCK_COMMANDS, fail_with(libc::ENOLCK), allow)
        }
        libc::SYS_flock if !provisions.file_locks => vec![fail_with(libc::ENOSYS)],
        // This is the older way to make the same call.
        libc::SYS_prctl if provisions.unavailable_syscalls.contains(&SECCOMP) => {
            by_argument(0, [libc::PR_SET_SECCOMP], fail_with(libc::EINVAL), allow)
        }
        _ => vec![allow],
    }
}

/// Returns the instructions that allow `call` if its arguments pass every test. Otherwise the program
/// goes on after them, with the call's number loaded again.
fn allow_narrowed(call: &NarrowedSyscall) -> Vec<sock_filter> {
    // They are put together from the end, since a failed test skips all that follows it.
    let mut rest = vec![return_action(SECCOMP_RET_ALLOW)];
    let skip_rest_unless = |value, rest: &[sock_filter]| {
        instruction(BPF_JMP | BPF_JEQ | BPF_K, value, 0, rest.len() as u8)
    };
    for &(index, mask, value) in &call.tests {
        for half in 0..2 {
            let [mask, value] = [mask, value].map(|bits| (bits >> (32 * half)) as u32);
            let test = [
                load(architecture::argument_offset(index.into()) + 4 * half),
                instruction(BPF_ALU | BPF_AND | BPF_K, mask, 0, 0),
                skip_rest_unless(value, &rest),
            ];
            rest.splice(..0, test);
        }
    }
    rest.insert(0, skip_rest_unless(call.number, &rest));
    rest.push(load(std::mem::offset_of!(seccomp_data, nr)));
    rest
}

/// Answers with `if_listed` if the argument at `index` is one of `values`, and else with `otherwise`.
fn by_argument(
    index: usize,
    values: impl IntoIterator<Item = c_int>,
    if_listed: sock_filter,
    otherwise: sock_filter,
) -> Vec<sock_filter> {
    let tests = values.into_iter().flat_map(|value| [skip_unless(value as u32), if_listed]);
    [load(architecture::argument_offset(index))]
        .into_iter()
        .chain(tests)
        .chain([otherwise])
        .collect()
}

fn load(offset: usize) -> sock_filter {
    instruction(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0)
}

fn return_action(action: u32) -> sock_filter {
    instruction(BPF_RET | BPF_K, action, 0, 0)
}

fn fail_with(errno: c_int) -> sock_filter {
    return_action(SECCOMP_RET_ERRNO | errno as u32)
}

fn skip_if(value: u32) -> sock_filter {
    instruction(BPF_JMP | BPF_JEQ | BPF_K, value, 1, 0)
}

fn skip_unless(value: u32) -> sock_filter {
    instruction(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1)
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

    /// Runs `program` as the kernel would, on a call with this number and these arguments.
    fn decide(program: &[sock_filter], number: u32, arguments: [u64; 2]) -> u32 {
        let mut data = vec![number, architecture::AUDIT_ARCH, 0, 0];
        data.extend(arguments.into_iter().flat_map(|whole| [whole as u32, (whole >> 32) as u32]));
        let mut value = 0;
        let mut rest = program.iter();
        while let Some(&sock_filter { code, jt, jf, k }) = rest.next() {
            match u32::from(code) {
                code if code == BPF_LD | BPF_W | BPF_ABS => value = data[k as usize / 4],
                code if code == BPF_ALU | BPF_AND | BPF_K => value &= k,
                code if code == BPF_JMP | BPF_JEQ | BPF_K => {
                    rest = rest.as_slice()[usize::from(if value == k { jt } else { jf })..].iter()
                }
                code if code == BPF_RET | BPF_K => return k,
                other => panic!("no call of this test reaches an instruction {other}"),
            }
        }
        panic!("the program has no end")
    }

    #[test]
    fn a_narrowed_call_passes_only_with_arguments_that_one_of_its_rules_allows() {
        const PAUSE: u32 = libc::SECCOMP_RET_USER_NOTIF;
        let narrowed = |number, tests: &[_]| {
            let mut call = NarrowedSyscall::default();
            call.number = number;
            call.tests = tests.into();
            call
        };
        let low_half = u64::from(u32::MAX);
        let mut provisions = Provisions::default();
        provisions.narrowed_syscalls = vec![
            narrowed(900, &[(0, low_half, 7), (1, u64::MAX, 0)]),
            narrowed(900, &[(0, low_half, 8)]),
            narrowed(901, &[(1, low_half, 0)]),
        ];
        provisions.unavailable_syscalls = vec![901];
        let program = compile(&[], &provisions, PAUSE);
        for (number, arguments, expected) in [
            (900, [7, 0], SECCOMP_RET_ALLOW),
            (900, [7 | 1 << 32, 0], SECCOMP_RET_ALLOW),
            (900, [8, 5], SECCOMP_RET_ALLOW),
            (900, [7, 1], PAUSE),
            (900, [7, 1 << 32], PAUSE),
            // An argument that a test has loaded must not be taken for the number of a call.
            (900, [901, 0], PAUSE),
            (901, [0, 0], SECCOMP_RET_ALLOW),
            (901, [0, 1], SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
            (902, [7, 0], PAUSE),
        ] {
            assert_eq!(decide(&program, number, arguments), expected, "{number} {arguments:?}");
        }
    }

    #[test]
    fn only_the_first_execve_proceeds_unless_the_recipe_allows_more() {
        let twice = |mut policy: SyscallPolicy| [policy.allows(EXECVE), policy.allows(EXECVE)];
        assert_eq!(twice(SyscallPolicy::new(&[])), [true, false]);
        assert_eq!(twice(SyscallPolicy::new(&[EXECVE])), [true, true]);
    }
}
