//! Tests each audit rule on the real jq image with one thing wrong.

use std::collections::BTreeSet;
use std::io::Write;

use ampoule_admission::initrd;
use ampoule_admission::initrd::Entry;
use ampoule_test_support::host::*;
use flate2::Compression;
use flate2::write::GzEncoder;

/// Audits jq after `tamper`, and requires findings under exactly `rules`.
#[track_caller]
fn assert_findings(rules: &[&str], detail: &str, tamper: impl FnOnce(&Host)) {
    let host = Host::new();
    host.copy(SHARED.jq(), "jq");
    tamper(&host);
    let message = host.xtask("audit ./jq").fails(1, detail).stderr;
    let found: BTreeSet<_> =
        message.lines().skip(1).map(|line| line.trim().split(':').next().unwrap()).collect();
    assert_eq!(found, rules.iter().copied().collect(), "{message}");
}

/// Changes the configuration that the kernel carries, and with `both` the loose copy too.
fn reconfigure(host: &Host, old: &str, new: &str, both: bool) {
    let [_, _, mut config, _] = members(&host.path("jq"));
    replace(&mut config, old, new);
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(&config).unwrap();
    host.repack("jq", "kernel", |kernel| {
        let start = memchr::memmem::find(kernel, b"IKCFG_ST\x1f\x8b").unwrap() + 8;
        kernel.splice(start..start + 2, gzip.finish().unwrap());
    });
    if both {
        host.repack("jq", "kernel.config", |loose| *loose = config);
    }
}

fn change_root(host: &Host, change: impl FnOnce(&mut Vec<Entry>)) {
    host.repack("jq", "initrd", |archive| {
        let mut entries = initrd::entries(archive).unwrap();
        change(&mut entries);
        let files = entries.into_iter().map(|Entry { path, mode, owner, links, contents }| {
            let header = cpio::NewcBuilder::new(&path[1..])
                .mode(mode)
                .uid(owner.0)
                .gid(owner.1)
                .nlink(links);
            (header, std::io::Cursor::new(contents))
        });
        *archive = cpio::write_cpio(files, Vec::new()).unwrap();
    });
}

fn change_file(host: &Host, path: &str, change: impl FnOnce(&mut Entry)) {
    change_root(host, |entries| {
        change(entries.iter_mut().find(|entry| entry.path == path).unwrap())
    });
}

fn add_file(host: &Host, path: &str, mode: u32, contents: &[u8]) {
    let entry =
        Entry { path: path.into(), mode, owner: (0, 0), links: 1, contents: contents.into() };
    change_root(host, |entries| entries.push(entry));
}

/// Calls `change` on the program header of type PT_GNU_STACK.
fn change_stack_header(program: &mut [u8], change: impl FnOnce(&mut [u8])) {
    let is_stack_header = |header: &&mut [u8]| header.starts_with(&0x6474_e551u32.to_le_bytes());
    change(program[64..].chunks_mut(56).find(is_stack_header).unwrap());
}

#[test]
fn the_real_image_passes_even_when_repacked() {
    let host = Host::new();
    host.copy(SHARED.jq(), "dist/jq");
    host.copy(SHARED.jq(), "jq");
    change_root(&host, |_| ());
    for command in ["audit", "audit ./jq"] {
        assert!(host.xtask(command).passes().text().contains("passed 16 rules"));
    }
}

#[test]
fn forbidden_kernel_options() {
    let options = [
        "MODULES",
        "DEBUG_FS",
        "KPROBES",
        "DEVMEM",
        "KEXEC",
        "BPF_SYSCALL",
        "IO_URING",
        "USER_NS",
        "INET",
    ];
    for option in options {
        let enabled = format!("CONFIG_{option}=y\nCONFIG_IO_DELAY_NONE=y");
        assert_findings(&["forbidden-option"], &format!("CONFIG_{option} is y"), |host| {
            reconfigure(host, "CONFIG_IO_DELAY_NONE=y", &enabled, true);
        });
    }
    assert_findings(&["forbidden-option"], "CONFIG_INITRAMFS_SOURCE", |host| {
        reconfigure(
            host,
            "CONFIG_INITRAMFS_SOURCE=\"\"",
            "CONFIG_INITRAMFS_SOURCE=\"shell.cpio\"",
            true,
        );
    });
}

#[test]
fn a_missing_hardening_option() {
    assert_findings(&["hardening-option"], "CONFIG_FORTIFY_SOURCE is n", |host| {
        reconfigure(host, "CONFIG_FORTIFY_SOURCE=y", "", true)
    });
}

#[test]
fn the_kernel_is_believed_over_the_loose_configuration() {
    assert_findings(&["embedded-config", "forbidden-option"], "CONFIG_MODULES is y", |host| {
        reconfigure(host, "# CONFIG_MODULES is not set", "CONFIG_MODULES=y", false);
    });
    assert_findings(&["embedded-config"], "exactly one", |host| {
        host.repack("jq", "kernel", |kernel| replace(kernel, "IKCFG_ST", ""))
    });
    assert_findings(&["embedded-config"], "exactly one", |host| {
        host.repack("jq", "kernel", |kernel| kernel.extend(kernel.clone()))
    });
}

#[test]
fn a_command_line_that_undoes_the_hardening() {
    assert_findings(&["command-line"], "mitigations=off", |host| {
        host.repack("jq", "manifest.json", |manifest| {
            replace(manifest, "quiet", "quiet mitigations=off")
        });
    });
}

#[test]
fn undeclared_files_and_executables() {
    let probe = file_in(&SHARED.probe(), "/bin/probe");
    assert_findings(&["undeclared-file"], "/notes", |host| {
        add_file(host, "/notes", 0o100_444, b"hi")
    });
    assert_findings(&["undeclared-file"], "/bin/link", |host| {
        add_file(host, "/bin/link", 0o120_555, b"jq")
    });
    assert_findings(&["undeclared-executable"], "/bin/extra", |host| {
        add_file(host, "/bin/extra", 0o100_555, &probe)
    });
    assert_findings(&["undeclared-executable"], "/bin/data", |host| {
        add_file(host, "/bin/data", 0o100_444, &probe)
    });
    assert_findings(&["missing-file"], "/bin/jq", |host| {
        change_root(host, |entries| entries.retain(|entry| entry.path != "/bin/jq"))
    });
}

#[test]
fn a_shell_or_debugger_under_the_tools_own_name() {
    for (program, what) in
        [("/bin/dash", "a POSIX shell"), ("/bin/bash", "bash"), ("/usr/bin/strace", "strace")]
    {
        assert_findings(&["shell-or-debugger"], &format!("/bin/jq is {what}"), |host| {
            change_file(host, "/bin/jq", |jq| jq.contents = std::fs::read(program).unwrap());
        });
    }
}

#[test]
fn setuid_bits_and_loose_permissions() {
    assert_findings(&["setuid"], "/bin/jq", |host| {
        change_file(host, "/bin/jq", |jq| jq.mode |= 0o4000)
    });
    assert_findings(&["setuid"], "/bin/jq", |host| {
        change_file(host, "/bin/jq", |jq| jq.mode |= 0o2000)
    });
    assert_findings(&["permissions"], "/bin", |host| {
        change_file(host, "/bin", |bin| bin.mode |= 0o002)
    });
    assert_findings(&["permissions"], "/bin/jq", |host| {
        change_file(host, "/bin/jq", |jq| jq.owner = (65534, 0))
    });
}

#[test]
fn a_device_node() {
    assert_findings(&["device-node"], "/dev/mem", |host| {
        add_file(host, "/dev/mem", 0o020_400, b"")
    });
}

#[test]
fn an_executable_stack_asked_for_or_left_unsaid() {
    let changes: [fn(&mut [u8]); 2] = [|header| header[4] |= 1, |header| header.fill(0)];
    for tamper in changes {
        assert_findings(&["executable-stack"], "/bin/jq", |host| {
            change_file(host, "/bin/jq", |jq| change_stack_header(&mut jq.contents, tamper));
        });
    }
}

#[test]
fn a_program_for_another_processor() {
    // The ELF header names the processor here, and 183 is arm64.
    assert_findings(&["processor"], "/bin/jq is not for linux/amd64", |host| {
        change_file(host, "/bin/jq", |jq| jq.contents[18] = 183);
    });
}

#[test]
fn a_runner_at_a_fixed_address() {
    // The ELF header gives the file's type here, and 2 is such a program.
    assert_findings(&["static-runner"], "has a fixed address", |host| {
        change_file(host, "/sbin/tool_runner", |runner| runner.contents[16] = 2);
    });
}

#[test]
fn a_runner_that_is_dynamic_or_not_auditable() {
    assert_findings(&["auditable-runner"], "lacks its cargo-auditable data", |host| {
        change_file(host, "/sbin/tool_runner", |runner| {
            replace(&mut runner.contents, ".dep-v0", ".dep-xx")
        });
    });
    assert_findings(&["static-runner", "auditable-runner"], "is dynamically linked", |host| {
        change_file(host, "/sbin/tool_runner", |runner| {
            runner.contents = std::fs::read("/bin/true").unwrap()
        });
    });
}

#[test]
fn an_initrd_that_the_kernel_would_read_differently() {
    assert_findings(&["initrd-format"], "after its trailer", |host| {
        host.repack("jq", "initrd", |archive| archive.extend(archive.clone()))
    });
    assert_findings(&["initrd-format"], "appears twice", |host| {
        change_root(host, |entries| entries.extend_from_within(1..2))
    });
    assert_findings(&["initrd-format"], "hard link", |host| {
        change_file(host, "/bin/jq", |jq| jq.links = 2)
    });
}
