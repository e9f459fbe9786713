//! Hosts that differ from the one that runs the tests: a runsc with sidecar programs, and SELinux.
//! A small C program plays the part of each.

use std::fs;
use std::io::Read;
use std::os::fd::AsFd;

use ampoule_base::{Digest, Size};
use ampoule_jail::{Allowances, JailSpec, Program, RootEntry};
use ampoule_test_support::host::*;
use rustix::net::{AddressFamily, SocketType, socket};

use crate::backend::locate;

fn compile(host: &Host, program: &str, source: &str) {
    host.command("cc", &format!("-xc - -o {program}")).with_stdin(source.as_bytes()).ended(0, "");
}

/// Finds its sidecar as gVisor's releases do in the jail, and leaves all the work to it.
const RUNSC_WITH_SIDECAR: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(int count, char **arguments) {
    char path[4096], *folder = getenv("GVISOR_SIDECAR_BINARIES_DIR");
    snprintf(path, sizeof path, "%s/gvisor_sentry", folder ? folder : "");
    execv(path, arguments);
    fputs("sidecar binary not found\n", stderr);
    return 1;
}"#;

#[test]
fn a_runsc_gets_its_sidecars_and_the_policy_pins_them() {
    let host = Host::trusting();
    compile(&host, "runsc", RUNSC_WITH_SIDECAR);
    let ampoule = |words: &str| {
        let mut command = host.ampoule(words);
        command.env("AMPOULE_RUNSC", host.path("runsc")).env_remove("GVISOR_SIDECAR_BINARIES_DIR");
        command
    };
    host.copy(SHARED.probe(), "probe");
    let call = || ampoule("run --backend gvisor ./probe -- say ran");
    call().fails(125, "sidecar binary not found");

    host.copy(locate("gvisor").unwrap(), "gvisor-bin/gvisor_sentry");
    // No call starts this one, so it needs no pin.
    host.copy("/bin/true", "gvisor-bin/runsc-metric-server");
    assert_eq!(call().passes().text(), "ran");

    let [runsc, sentry] = ["runsc", "gvisor-bin/gvisor_sentry"]
        .map(|path| Digest::of(fs::read(host.path(path)).unwrap()).to_string());
    assert!(ampoule("doctor").ran().text().contains(&sentry));
    host.add_to_policy(&format!("[isolation]\nvmm-digests = ['{runsc}']"));
    call().fails(
        125,
        &format!("gvisor_sentry is not a VMM that the policy pins\n  measured  {sentry}"),
    );

    host.edit("home/policy.toml", &runsc, &format!("{runsc}', '{sentry}"));
    fs::rename(host.path("gvisor-bin"), host.path("elsewhere")).unwrap();
    let moved = call().env("GVISOR_SIDECAR_BINARIES_DIR", host.path("elsewhere")).passes();
    assert_eq!(moved.text(), "ran");
}

/// Makes as many files in `/run` as its argument says, and labels them and the folder. Since Linux
/// 6.6 a tmpfs charges such labels, SELinux's too, to its budget of inodes.
const LABELLED_FILES: &str = r#"
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/xattr.h>
int main(int count, char **arguments) {
    char path[32] = "/run", label[256] = "system_u:object_r:container_file_t:s0:c1,c2";
    for (int made = 0; made <= atoi(arguments[1]); made++) {
        if (made && (sprintf(path, "/run/%d", made), mknod(path, S_IFREG | 0600, 0)))
            return perror(path), 1;
        if (setxattr(path, "user.selinux", label, sizeof label, 0) && errno != ENOTSUP)
            return perror(path), 1;
    }
    puts("there was room");
}"#;

#[test]
fn the_jails_run_folder_has_room_for_labelled_files_and_is_still_bounded() {
    let host = Host::new();
    compile(&host, "label", LABELLED_FILES);
    let program = Program::open(&host.path("label"), None).unwrap();
    let make_files = |count: u32, has_listener: bool| {
        let (mut output, output_end) = std::io::pipe().unwrap();
        let listener = socket(AddressFamily::UNIX, SocketType::STREAM, None).unwrap();
        let mut allowances = Allowances::new(1, Size::new(0), Vec::new());
        // No filter allows a label to be set, since it is the kernel that sets SELinux's.
        allowances.builds_own_jail = true;
        let architecture = ampoule_engine::host_architecture().unwrap();
        let mut spec = JailSpec::new(&program, architecture, allowances);
        spec.arguments = vec![count.to_string()];
        spec.descriptors = vec![output_end.as_fd(); 3];
        spec.contents = vec![RootEntry::Folder("/run".into())];
        spec.listener = has_listener.then(|| (listener.as_fd(), "/run/listener".into()));
        let _process = ampoule_jail::start(spec).unwrap();
        drop(output_end);
        let mut text = String::new();
        output.read_to_string(&mut text).unwrap();
        text
    };
    // Firecracker binds two sockets beside the listener, and runsc keeps a handful of files.
    for (count, has_listener) in [(2, true), (16, false)] {
        assert_eq!(make_files(count, has_listener), "there was room\n");
        assert!(make_files(100, has_listener).contains("No space left"));
    }
}
