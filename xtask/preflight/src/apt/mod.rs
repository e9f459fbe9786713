//! Installs packages with apt, and never lets it remove one.
//!
//! The usual conflict is with a package from Debian's backports: its `qemu-utils` cannot stand beside
//! the release's own QEMU. The wanted package is then taken from the backports too.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::{self, Command};
use std::{env, fs};

/// The command that installs the packages that follow it, and fails if it would have to remove any.
pub const INSTALL: &str = "apt-get install -y --no-remove --no-install-recommends";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// This host's apt, for questions that change nothing.
#[derive(Default)]
pub struct Apt {
    /// A configuration file to read before the host's own.
    pub configuration: Option<PathBuf>,
}

/// Packages that apt would install only by removing others.
pub struct Conflict {
    blocked: Vec<String>,
    /// The packages that were wanted with them, and are not in conflict.
    unaffected: Vec<String>,
    /// The name and the version of each package that would be removed.
    removed: Vec<(String, String)>,
}

/// The commands that resolve a conflict with packages from the backports.
pub struct FromBackports {
    pub commands: Vec<Vec<String>>,
    /// The list of sources that those commands read, if the host's own lack the backports.
    sources: Option<PathBuf>,
}

impl Apt {
    /// Returns what stands in the way of installing `packages`, if a removal does.
    pub fn conflict(&self, packages: &[&str]) -> Option<Conflict> {
        let mut conflict = Conflict { blocked: vec![], unaffected: vec![], removed: vec![] };
        for &package in packages {
            let plan =
                self.ask("apt-get", &["--simulate", "--no-install-recommends", "install", package]);
            // Such a line reads `Remv qemu-utils [1:10.0.2+ds-2~bpo12+1]`.
            let removed = |line: &str| {
                let (name, rest) = line.strip_prefix("Remv ")?.split_once(" [")?;
                Some((name.to_owned(), rest.split_once(']')?.0.to_owned()))
            };
            // apt makes no plan if it would have to go back to an older version. It then says
            // `Depends: qemu-system-common (= 1:7.2) but 1:10.0.2~bpo12+1 is to be installed`.
            let too_new = |line: &str| {
                let (name, rest) = line.split_once("Depends: ")?.1.split_once(" (")?;
                let version = rest.split_once(") but ")?.1.strip_suffix(" is to be installed")?;
                Some((name.to_owned(), version.to_owned()))
            };
            let removals: Vec<_> =
                plan.lines().filter_map(|line| removed(line).or_else(|| too_new(line))).collect();
            let group =
                if removals.is_empty() { &mut conflict.unaffected } else { &mut conflict.blocked };
            group.push(package.into());
            conflict.removed.extend(removals);
        }
        conflict.removed.sort();
        conflict.removed.dedup();
        (!conflict.blocked.is_empty()).then_some(conflict)
    }

    /// Returns a way round `conflict`, if it is with a backported package. The host's own list of
    /// sources stays as it is.
    pub fn backports_for(&self, conflict: &Conflict) -> Option<FromBackports> {
        let release = conflict
            .removed
            .iter()
            .find_map(|(_, version)| Some(version.rsplit_once("~bpo")?.1.split_once('+')?.0))?;
        let format = "$(LABEL)|$(VERSION)|$(CODENAME)|$(REPO_URI)";
        let targets = self.ask("apt-get", &["indextargets", "--format", format]);
        let targets: Vec<Vec<_>> = targets.lines().map(|line| line.split('|').collect()).collect();
        let (suite, mirror) = targets.iter().find_map(|target| match target[..] {
            ["Debian", version, codename, mirror]
                if version.split('.').next() == Some(release) && !codename.contains('-') =>
            {
                Some((format!("{codename}-backports"), mirror))
            }
            _ => None,
        })?;

        let mut way = FromBackports { commands: Vec::new(), sources: None };
        let words = |text: &str| text.split(' ').map(String::from).collect::<Vec<_>>();
        if !conflict.unaffected.is_empty() {
            way.commands.push([words(INSTALL), conflict.unaffected.clone()].concat());
        }
        let mut options = Vec::new();
        if !targets.iter().any(|target| target.get(2) == Some(&&*suite)) {
            let path = env::temp_dir().join(format!("ampoule-backports-{}.list", process::id()));
            let mut file = File::create_new(&path).ok()?;
            options.push(format!("--option=Dir::Etc::sourcelist={}", path.display()));
            way.sources = Some(path);
            let own = self.main_list().unwrap_or_default();
            writeln!(file, "{own}\ndeb [signed-by={KEYRING}] {mirror} {suite} main").ok()?;
            way.commands.push([words("apt-get"), options.clone(), words("update")].concat());
        }
        options.push(format!("--target-release={suite}"));
        way.commands.push([words(INSTALL), options, conflict.blocked.clone()].concat());
        Some(way)
    }

    /// Returns the text of `sources.list`, which a list of our own takes the place of.
    fn main_list(&self) -> Option<String> {
        let setting = self.ask("apt-config", &["shell", "LIST", "Dir::Etc::sourcelist/f"]);
        fs::read_to_string(setting.split('\'').nth(1)?).ok()
    }

    /// Returns what one of apt's programs prints, which is nothing if it cannot be run.
    fn ask(&self, program: &str, arguments: &[&str]) -> String {
        let mut command = Command::new(program);
        command.envs(self.configuration.iter().map(|path| ("APT_CONFIG", path)));
        let output = command.args(arguments).env("LC_ALL", "C").output();
        output.map(|output| String::from_utf8_lossy(&output.stdout).into()).unwrap_or_default()
    }
}

impl Conflict {
    /// Says what is in the way, and what the user can do.
    pub fn explain(&self) -> String {
        let blocked = self.blocked.join(" ");
        let removed = self.removed.iter().map(|(name, version)| format!("{name} {version}"));
        let removed = removed.collect::<Vec<_>>().join(", ");
        format!(
            "apt would remove {removed} in order to install {blocked}, so that was not done\n  \
             hint: install {blocked} from the same source as those; or, if you can do without \
             them, run `apt-get install {blocked}` as root"
        )
    }
}

impl Drop for FromBackports {
    fn drop(&mut self) {
        if let Some(path) = &self.sources {
            let _ = fs::remove_file(path);
        }
    }
}

#[cfg(test)]
mod tests;
