//! Finds what a Debian or Ubuntu host lacks, and installs it where it may.
#![deny(missing_docs)]

mod apt;

use std::io::{IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs, io};

use self::apt::Apt;

/// Cargo's arguments for the one compile that serves the linting, the tests and the builder that
/// runs them. Any other selection of packages has other features, and compiles dependencies again.
pub const COMPILE_ALL: [&str; 4] = ["build", "--locked", "--workspace", "--all-targets"];
/// The variable with which clippy compiles the workspace's own crates, and lints them as it does so.
pub const WITH_CLIPPY: (&str, &str) = ("RUSTC_WORKSPACE_WRAPPER", "clippy-driver");

/// What a host is to be used for. Each purpose needs all that those before it need.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    /// Building images.
    Build,
    /// Running the demo, which also starts the runtime's jail.
    Demo,
    /// Running the benchmark.
    Bench,
    /// Running the linters and the tests.
    Test,
}

impl Purpose {
    /// Returns the purpose of one of the builder's commands, if it needs anything of the host.
    fn of(command: &str) -> Option<Self> {
        match command {
            "build-image" | "publish" | "rebuild" | "learn" | "new-recipe" | "dist" => {
                Some(Self::Build)
            }
            "demo" => Some(Self::Demo),
            "bench" => Some(Self::Bench),
            "check" | "test" => Some(Self::Test),
            _ => None,
        }
    }
}

/// What one of the builder's commands needs of the host.
#[derive(Debug, Clone, Copy)]
pub struct Needs {
    /// What the host is used for.
    pub purpose: Purpose,
    /// Whether the command boots arm64 images.
    pub boots_arm64: bool,
    /// Whether the command resolves Python packages.
    pub resolves_pypi: bool,
    /// Whether the command resolves npm packages.
    pub resolves_npm: bool,
}

impl Needs {
    /// Returns what the builder needs in order to run with `arguments`, if it needs anything.
    pub fn of(arguments: &[&str]) -> Option<Self> {
        let command = arguments.iter().find(|word| !word.starts_with('-'))?;
        let wants_help = arguments.iter().any(|word| ["--help", "-h"].contains(word));
        let purpose = Purpose::of(command).filter(|_| !wants_help)?;
        let names_arm64 = |word: &&str| word.contains("arm64") || *word == "--full";
        let has_flag = |flag| arguments.iter().any(|word| word.split('=').next() == Some(flag));
        Some(Self {
            purpose,
            boots_arm64: *command != "dist" && arguments.iter().any(names_arm64),
            resolves_pypi: has_flag("--pypi"),
            resolves_npm: has_flag("--npm"),
        })
    }
}

/// Each row is a program or file, the package that has it, and the least purpose that needs it.
const NEEDS: &[(&str, &str, Purpose)] = &[
    ("cc", "build-essential", Purpose::Build),
    ("/etc/ssl/certs/ca-certificates.crt", "ca-certificates", Purpose::Build),
    ("bwrap", "bubblewrap", Purpose::Build),
    ("git", "git", Purpose::Build),
    ("qemu-system-x86_64", "qemu-system-x86", Purpose::Build),
    ("runsc", "runsc", Purpose::Build),
    ("docker-registry", "docker-registry", Purpose::Bench),
    ("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu", Purpose::Test),
    ("/usr/aarch64-linux-gnu/include/stdio.h", "libc6-dev-arm64-cross", Purpose::Test),
    ("c++", "g++", Purpose::Test),
    ("npm", "npm", Purpose::Test),
    ("openssl", "openssl", Purpose::Test),
    ("pip3", "python3-pip", Purpose::Test),
    ("shellcheck", "shellcheck", Purpose::Test),
    ("sqop", "sqop", Purpose::Test),
    ("strace", "strace", Purpose::Test),
];

/// Each row is a kernel setting, its value when it forbids user namespaces, and one that allows them.
const NAMESPACE_SWITCHES: [(&str, &str, &str); 3] = [
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "16384"),
];

/// The facts about a host that the checks look at.
pub trait Host {
    /// Returns whether the host has a program on `PATH`, or a file at an absolute path.
    fn has(&self, name: &str) -> bool;
    /// Returns the value of a kernel setting, by the name that `sysctl` gives it.
    fn setting(&self, name: &str) -> Option<String>;
    /// Returns whether this process runs as root.
    fn is_root(&self) -> bool;
}

/// Returns the commands, to be run as root, that would make `host` ready.
pub fn remedies(host: &impl Host, needs: Needs) -> Vec<String> {
    let purpose = needs.purpose;
    let packages = missing_packages(host, needs);
    let mut commands = Vec::new();
    if !packages.is_empty() {
        commands.push("apt-get update".into());
        // The package would start a registry that listens on every interface. The tests run their own.
        if packages.contains(&"docker-registry") && host.has("/run/systemd/system") {
            commands.push("systemctl mask docker-registry.service".into());
        }
        commands.push(format!("{} {}", apt::INSTALL, packages.join(" ")));
    }
    for (name, forbidding, allowing) in NAMESPACE_SWITCHES {
        // Root is exempt from the first two, but the tests also run as an ordinary user.
        let applies = !host.is_root() || purpose == Purpose::Test || name.starts_with("user.");
        // A build host may have an AppArmor profile instead; if not, the build names the remedy.
        if purpose > Purpose::Build && applies && host.setting(name).as_deref() == Some(forbidding)
        {
            commands.push(format!("sysctl -w {name}={allowing}"));
        }
    }
    commands
}

fn missing_packages(host: &impl Host, needs: Needs) -> Vec<&'static str> {
    let rows = NEEDS.iter().filter(|(.., least)| needs.purpose >= *least);
    let all = rows.map(|&(name, package, _)| (name, package));
    let all = all
        .chain(needs.boots_arm64.then_some(("qemu-system-aarch64", "qemu-system-arm")))
        .chain(needs.resolves_pypi.then_some(("python3", "python3")))
        .chain(needs.resolves_npm.then_some(("npm", "npm")));
    all.filter(|(name, _)| !host.has(name)).map(|(_, package)| package).collect()
}

/// Runs the remedies as root, or through sudo after asking. Otherwise the error lists them.
pub fn prepare(needs: Needs) -> Result<(), String> {
    if (env::consts::OS, env::consts::ARCH) != ("linux", "x86_64") {
        return Err("images are built on x86-64 Linux only".into());
    }
    let commands: Vec<Vec<_>> = remedies(&ThisHost, needs)
        .iter()
        .map(|command| command.split(' ').map(String::from).collect())
        .collect();
    if commands.is_empty() {
        return Ok(());
    }
    let listing = listing_of(&commands);
    let instructions =
        format!("this host is not ready; run the following, and try again:{listing}");
    if !ThisHost.has("apt-get") {
        return Err(format!(
            "{instructions}\n  (those are Debian's names; install your system's equivalents)"
        ));
    }
    if !may_run(&commands) {
        return Err(instructions);
    }
    for command in &commands {
        if run_as_root(command) {
            continue;
        }
        let command = command.join(" ");
        let apt = Apt::default();
        let conflict = command
            .starts_with(apt::INSTALL)
            .then(|| apt.conflict(&missing_packages(&ThisHost, needs)));
        let Some(conflict) = conflict.flatten() else {
            return Err(format!("`{command}` failed; {instructions}"));
        };
        let is_resolved = apt.backports_for(&conflict).is_some_and(|way| {
            may_run(&way.commands) && way.commands.iter().all(|command| run_as_root(command))
        });
        if !is_resolved {
            return Err(conflict.explain());
        }
    }
    Ok(())
}

/// Returns the words of `command`, after `sudo` unless this process is root.
fn as_root(command: &[String]) -> Vec<&str> {
    let sudo = (!ThisHost.is_root()).then_some("sudo");
    sudo.into_iter().chain(command.iter().map(String::as_str)).collect()
}

fn listing_of(commands: &[Vec<String>]) -> String {
    commands.iter().map(|command| format!("\n  {}", as_root(command).join(" "))).collect()
}

fn may_run(commands: &[Vec<String>]) -> bool {
    ThisHost.is_root() || (ThisHost.has("sudo") && agrees_to(&listing_of(commands)))
}

/// Runs `command`, and returns whether the setup can go on.
fn run_as_root(command: &[String]) -> bool {
    let words = as_root(command);
    eprintln!("running {}", words.join(" "));
    let mut process = Command::new(words[0]);
    process.args(&words[1..]).env("DEBIAN_FRONTEND", "noninteractive");
    let status = process.stdout(Stdio::from(io::stderr())).status();
    // One unreachable source fails an update, and need not stop the install.
    status.is_ok_and(|status| status.success()) || words.ends_with(&["update"])
}

fn agrees_to(listing: &str) -> bool {
    if !io::stdin().is_terminal() {
        return false;
    }
    eprint!("This host needs:{listing}\nRun that now? [y/N] ");
    let mut answer = String::new();
    let _ = io::stderr().flush().and_then(|()| io::stdin().read_line(&mut answer));
    matches!(&*answer.trim().to_lowercase(), "y" | "yes")
}

/// Returns the variables in which `cargo run` told this process about its package. They must be
/// hidden from an inner cargo: build scripts watch them, so it would compile everything again.
pub fn cargo_run_variables() -> impl Iterator<Item = String> {
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    names.filter(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
}

/// The host that this process runs on.
pub struct ThisHost;

impl Host for ThisHost {
    fn has(&self, name: &str) -> bool {
        let path = env::var_os("PATH").unwrap_or_default();
        env::split_paths(&path).any(|folder| folder.join(name).exists())
    }

    fn setting(&self, name: &str) -> Option<String> {
        let value = fs::read_to_string(Path::new("/proc/sys").join(name.replace('.', "/")));
        Some(value.ok()?.trim().to_owned())
    }

    fn is_root(&self) -> bool {
        fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ubuntu 24.04 without QEMU, Python or npm.
    struct Ubuntu {
        root: bool,
    }

    impl Host for Ubuntu {
        fn has(&self, name: &str) -> bool {
            !name.starts_with("qemu") && !["python3", "npm"].contains(&name)
        }

        fn setting(&self, name: &str) -> Option<String> {
            Some(if name.starts_with("user.") { "63000" } else { "1" }.into())
        }

        fn is_root(&self) -> bool {
            self.root
        }
    }

    #[test]
    fn a_user_on_ubuntu_is_told_of_the_package_and_of_apparmor() {
        let expected = [
            "apt-get update",
            "apt-get install -y --no-remove --no-install-recommends qemu-system-x86",
            "sysctl -w kernel.apparmor_restrict_unprivileged_userns=0",
        ];
        let demo = Needs::of(&["demo"]).unwrap();
        assert_eq!(remedies(&Ubuntu { root: false }, demo), expected);
        assert_eq!(remedies(&Ubuntu { root: true }, demo), expected[..2]);
    }

    #[test]
    fn only_a_command_that_boots_arm64_images_needs_their_qemu() {
        let needs_it = |command| {
            let needs = Needs::of(&[command, "--platform=linux/amd64,linux/arm64"]).unwrap();
            missing_packages(&Ubuntu { root: true }, needs).contains(&"qemu-system-arm")
        };
        assert_eq!(["build-image", "dist"].map(needs_it), [true, false]);
    }

    #[test]
    fn a_new_recipe_needs_the_resolver_of_its_packages() {
        let missing = |flag| {
            let needs = Needs::of(&["new-recipe", "tool", flag]).unwrap();
            missing_packages(&Ubuntu { root: true }, needs).split_off(1)
        };
        assert_eq!(missing("--pypi"), ["python3"]);
        assert_eq!(missing("--npm=prettier"), ["npm"]);
        assert!(missing("--debian").is_empty());
    }
}
