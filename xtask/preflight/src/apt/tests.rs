//! Runs the real apt on a host and an archive that exist only in a folder. It installs nothing.

use std::process::Output;

use tempfile::TempDir;

use super::*;

const BACKPORT: &str = "1:10.0.2-2~bpo12+1";
const WANTED: [&str; 2] = ["runsc", "qemu-system-x86"];

struct SimulatedHost {
    folder: TempDir,
    apt: Apt,
}

impl SimulatedHost {
    /// Makes a Debian 12 host that has a version of `qemu-utils` which breaks that release's QEMU.
    fn with_qemu_utils(version: &str, suites: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let root = folder.path().display();
        let write = |name: &str, text: &str| {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        let package = |name: &str, version: &str| {
            format!(
                "Package: {name}\nVersion: {version}\nArchitecture: all\nFilename: x.deb\nSize: 1\n"
            )
        };
        let arm = |version| {
            package("qemu-system-arm", version) + &format!("Depends: qemu-utils (= {version})\n")
        };
        let stable = [package("qemu-system-x86", "1:7.2-7"), package("runsc", "1"), arm("1:7.2-7")]
            .join("\n");
        let backports = [package("qemu-system-x86", BACKPORT), arm(BACKPORT)].join("\n");
        for (suite, fields, packages) in [
            ("bookworm", "Label: Debian\nVersion: 12.11", stable),
            ("bookworm-backports", "NotAutomatic: yes", backports),
        ] {
            let date = "Date: Thu, 01 Jan 2026 00:00:00 UTC";
            write(
                &format!("archive/dists/{suite}/Release"),
                &format!("Codename: {suite}\n{date}\n{fields}\n"),
            );
            write(&format!("archive/dists/{suite}/main/binary-amd64/Packages"), &packages);
        }
        let installed = "Status: install ok installed\nBreaks: qemu-system-x86 (<< 1:8)\n";
        write("var/lib/dpkg/status", &(package("qemu-utils", version) + installed));
        let source = |suite| format!("deb file:{root}/archive {suite} main\n");
        write("etc/apt/sources.list", &suites.iter().map(source).collect::<String>());
        write("var/lib/apt/lists/partial/.keep", "");
        write("var/cache/apt/archives/partial/.keep", "");
        let settings = format!(
            r#"Dir "{root}/"; Dir::State::status "{root}/var/lib/dpkg/status";
            APT::Architecture "amd64"; APT::Get::Simulate "true"; APT::Sandbox::User "root";
            Acquire::AllowInsecureRepositories "true"; APT::Get::AllowUnauthenticated "true";"#
        );
        write("apt.conf", &settings);
        let host =
            Self { apt: Apt { configuration: Some(folder.path().join("apt.conf")) }, folder };
        assert!(host.run(&["apt-get", "update"]).status.success());
        host
    }

    fn run(&self, words: &[impl AsRef<std::ffi::OsStr>]) -> Output {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env("APT_CONFIG", self.folder.path().join("apt.conf"));
        command.output().unwrap()
    }
}

#[test]
#[ignore = "needs apt"]
fn apt_takes_qemu_from_the_backports_rather_than_remove_a_backported_package() {
    for suites in [&["bookworm"][..], &["bookworm", "bookworm-backports"]] {
        let host = SimulatedHost::with_qemu_utils(BACKPORT, suites);
        assert!(!host.run(&INSTALL.split(' ').chain(WANTED).collect::<Vec<_>>()).status.success());

        let way = host.apt.backports_for(&host.apt.conflict(&WANTED).unwrap()).unwrap();
        let mut log = String::new();
        for command in &way.commands {
            let output = host.run(command);
            assert!(output.status.success(), "{command:?}: {output:?}");
            log += str::from_utf8(&output.stdout).unwrap();
        }
        assert!(log.contains(&format!("Inst qemu-system-x86 ({BACKPORT}")), "{log}");
        assert!(log.contains("Inst runsc") && !log.contains("Remv"), "{log}");

        let sources = way.sources.clone();
        drop(way);
        assert_eq!(sources.map(|path| path.exists()), (suites.len() == 1).then_some(false));
    }
}

#[test]
#[ignore = "needs apt"]
fn apt_conflicts_with_other_packages_are_explained() {
    let host = SimulatedHost::with_qemu_utils("1:9.0-1vendor", &["bookworm"]);
    assert!(host.apt.conflict(&["runsc"]).is_none());
    let conflict = host.apt.conflict(&WANTED).unwrap();
    assert!(host.apt.backports_for(&conflict).is_none());
    let cause = "would remove qemu-utils 1:9.0-1vendor in order to install qemu-system-x86,";
    assert!(conflict.explain().contains(cause));
}

#[test]
#[ignore = "needs apt"]
fn apt_takes_a_package_from_the_backports_if_its_dependency_came_from_there() {
    let host = SimulatedHost::with_qemu_utils(BACKPORT, &["bookworm", "bookworm-backports"]);
    let way = host.apt.backports_for(&host.apt.conflict(&["qemu-system-arm"]).unwrap()).unwrap();
    let log = String::from_utf8(host.run(way.commands.last().unwrap()).stdout).unwrap();
    assert!(log.contains(&format!("Inst qemu-system-arm ({BACKPORT}")), "{log}");
}
