//! Tests `.cargo/host-cc`, which installs a C compiler before the launcher can link. A real apt would
//! change this machine, so a script stands in for it.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Command, Stdio};

/// Like apt, this fails if it is already running. It logs each command.
const APT: &str = r#"/bin/mkdir running || exit 100
echo "$1" >> log
/bin/sleep 0.2
[ "$1" = update ] || /bin/ln -s /bin/echo cc
/bin/rmdir running"#;

#[test]
fn only_root_installs_the_compiler_and_only_once_when_links_start_together() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    let write = |name, script| {
        fs::write(path(name), format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(path(name), PermissionsExt::from_mode(0o755)).unwrap();
    };
    let link = || {
        let mut link = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../.cargo/host-cc"));
        link.arg("main.o").env("PATH", folder.path()).current_dir(folder.path());
        link.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    symlink("/usr/bin/flock", path("flock")).unwrap();
    write("apt-get", APT);

    write("id", "echo 1000");
    let refused = link().wait_with_output().unwrap();
    assert!(String::from_utf8_lossy(&refused.stderr).contains("sudo apt-get install"));
    assert!(!refused.status.success() && !path("log").exists());

    write("id", "echo 0");
    for running in [link(), link(), link()] {
        let linked = running.wait_with_output().unwrap();
        assert_eq!(linked.stdout, b"main.o\n", "{linked:?}");
    }
    assert_eq!(fs::read_to_string(path("log")).unwrap(), "update\ninstall\n");
}
