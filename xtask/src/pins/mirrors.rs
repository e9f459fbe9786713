//! Turns a [`Location`] into URLs, using a setting or else the host's own package clients.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use rattler_conda_types::ChannelConfig;
use xshell::{Shell, cmd};

use super::Location;
use super::location::Pocket;

const MAIN_SETTING: &str = "AMPOULE_DEBIAN_MIRROR";
const SECURITY_SETTING: &str = "AMPOULE_DEBIAN_SECURITY_MIRROR";
const SNAPSHOT_SETTING: &str = "AMPOULE_DEBIAN_SNAPSHOT";
const CONDA_SETTING: &str = "AMPOULE_CONDA_MIRROR";
const CRATES_SETTING: &str = "AMPOULE_CRATES_MIRROR";

static APT_SOURCES: LazyLock<String> = LazyLock::new(|| {
    stdout("apt-get", &["indextargets", "--no-release-info", "--format", "$(REPO_URI)"])
});

/// The mirrors of Debian's main archive.
pub static DEBIAN: LazyLock<Vec<String>> = LazyLock::new(|| {
    setting(MAIN_SETTING).unwrap_or_else(|| debian_mirrors(&APT_SOURCES, "/debian"))
});

/// The mirrors of Debian's security archive. A main mirror that was chosen by a setting is expected
/// to have the security updates beside it.
pub static DEBIAN_SECURITY: LazyLock<Vec<String>> = LazyLock::new(|| {
    let of_apt = || {
        let mirrors = debian_mirrors(&APT_SOURCES, "/debian-security");
        (setting(MAIN_SETTING).is_none() && !mirrors.is_empty()).then_some(mirrors)
    };
    setting(SECURITY_SETTING).or_else(of_apt).unwrap_or_else(|| security_archives_beside(&DEBIAN))
});

fn security_archives_beside(archives: &[String]) -> Vec<String> {
    archives.iter().map(|archive| format!("{archive}-security")).collect()
}

fn debian_mirrors(apt_sources: &str, ending: &str) -> Vec<String> {
    // Debian's cloud images name a file of mirrors, one at the start of each line.
    let expand = |source: &str| match source.strip_prefix("mirror+file:") {
        Some(path) => fs::read_to_string(path.trim_end_matches('/')).unwrap_or_default(),
        None => source.to_owned(),
    };
    let listing = apt_sources.lines().map(expand).collect::<Vec<_>>().join("\n");
    let mut mirrors = Vec::new();
    for url in listing.lines().filter_map(|line| line.split_whitespace().next()).map(trim_url) {
        if url.starts_with("http") && url.ends_with(ending) && !mirrors.contains(&url) {
            mirrors.push(url);
        }
    }
    // Other vendors' repositories end in /debian too, but seldom start with it.
    mirrors.sort_by_key(|url| url.matches('/').count());
    mirrors
}

/// The addresses of Debian's snapshot service. apt has known it since 2.7, on Ubuntu too.
static DEBIAN_SNAPSHOT: LazyLock<Vec<String>> = LazyLock::new(|| {
    setting(SNAPSHOT_SETTING).unwrap_or_else(|| {
        let template = stdout(
            "apt-config",
            &["dump", "--format", "%v%n", "Acquire::Snapshots::URI::Origin::Debian"],
        );
        template
            .lines()
            .filter_map(|line| Some(trim_url(line.split_once("@SNAPSHOTID@")?.0)))
            .collect()
    })
});

pub static CONDA_FORGE: LazyLock<Vec<String>> = LazyLock::new(|| {
    setting(CONDA_SETTING).unwrap_or_else(|| {
        let default = ChannelConfig::default_with_root_dir(PathBuf::new()).channel_alias;
        vec![trim_url(default.as_str()) + "/conda-forge"]
    })
});

/// The download addresses of the registries that cargo has used here.
static CRATES: LazyLock<Vec<String>> = LazyLock::new(|| {
    setting(CRATES_SETTING).unwrap_or_else(|| {
        let download_address = |index: PathBuf| {
            let config: serde_json::Value =
                serde_json::from_slice(&fs::read(index.join("config.json")).ok()?).ok()?;
            config["dl"].as_str().map(trim_url)
        };
        cargo_folders("index").filter_map(download_address).collect()
    })
});

/// Returns the variable that names a mirror for `location`, if it can have one.
pub fn setting_for(location: &Location) -> Option<&'static str> {
    match location {
        Location::Debian(Pocket::Main, _) => Some(MAIN_SETTING),
        Location::Debian(Pocket::Security, _) => Some(SECURITY_SETTING),
        Location::DebianSnapshot { .. } => Some(SNAPSHOT_SETTING),
        Location::CondaForge(_) => Some(CONDA_SETTING),
        Location::Crate { .. } => Some(CRATES_SETTING),
        Location::Url(_) | Location::Upstream(_) | Location::Wheel(_) | Location::Npm(_) => None,
    }
}

/// Returns the URLs to try, or else advice on what to set in order to have some.
pub fn urls(location: &Location) -> Result<Vec<String>, String> {
    let (mirrors, path): (&[String], _) = match location {
        Location::Url(url) | Location::Upstream(url) => return Ok(vec![url.clone()]),
        Location::Debian(Pocket::Main, path) => (&DEBIAN, path.clone()),
        Location::Debian(Pocket::Security, path) => (&DEBIAN_SECURITY, path.clone()),
        Location::DebianSnapshot { pocket: Pocket::Main, time, path } => {
            (&DEBIAN_SNAPSHOT, format!("{time}/{path}"))
        }
        Location::DebianSnapshot { pocket: Pocket::Security, time, path } => {
            (&security_archives_beside(&DEBIAN_SNAPSHOT), format!("{time}/{path}"))
        }
        Location::Wheel(_) | Location::Npm(_) => {
            return Err("only `pypi` and `npm` under [build] can take such a package".into());
        }
        Location::CondaForge(path) => (&CONDA_FORGE, path.clone()),
        Location::Crate { name, version } => (&CRATES, format!("{name}/{version}/download")),
    };
    if let Some(variable) = setting_for(location).filter(|_| mirrors.is_empty()) {
        return Err(format!("this host knows no address for it; set {variable}"));
    }
    let url = |mirror: &String| match location {
        Location::Crate { name, version } if mirror.contains("{crate}") => {
            mirror.replace("{crate}", name).replace("{version}", version)
        }
        _ => format!("{mirror}/{path}"),
    };
    let mut urls: Vec<_> = mirrors.iter().map(url).collect();
    // A point release copies security updates into the main pool, so a file may be in either.
    let (other_mirrors, other_path): (&[String], _) = match location {
        Location::Debian(Pocket::Security, path) => {
            (&DEBIAN, path.replacen("pool/updates/", "pool/", 1))
        }
        Location::Debian(Pocket::Main, path) => {
            (&DEBIAN_SECURITY, path.replacen("pool/", "pool/updates/", 1))
        }
        _ => (&[], path),
    };
    urls.extend(other_mirrors.iter().map(|mirror| format!("{mirror}/{other_path}")));
    Ok(urls)
}

/// Returns the paths where cargo may have a copy of the file already.
pub fn local_copies(location: &Location) -> Vec<PathBuf> {
    let Location::Crate { name, version } = location else { return Vec::new() };
    cargo_folders("cache").map(|folder| folder.join(format!("{name}-{version}.crate"))).collect()
}

fn cargo_folders(kind: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let home = env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cargo")));
    let folders = fs::read_dir(home.unwrap_or_default().join("registry").join(kind));
    folders.into_iter().flatten().flatten().map(|entry| entry.path())
}

fn setting(variable: &str) -> Option<Vec<String>> {
    let urls: Vec<_> = env::var(variable).ok()?.split_whitespace().map(trim_url).collect();
    (!urls.is_empty()).then_some(urls)
}

fn trim_url(url: &str) -> String {
    url.trim().trim_end_matches('/').to_owned()
}

/// Returns what a program prints, which is nothing on a host that lacks it.
fn stdout(program: &str, arguments: &[&str]) -> String {
    let read = |shell: Shell| {
        cmd!(shell, "{program} {arguments...}").ignore_status().ignore_stderr().read()
    };
    Shell::new().and_then(read).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn debians_mirrors_are_picked_out_of_apts_sources() {
        let list = tempfile::NamedTempFile::new().unwrap();
        fs::write(&list, "# cloud\nhttps://b.example/debian\tpriority:1\n").unwrap();
        let sources = format!(
            "https://vendor.example/linux/debian/\nhttp://a.example/debian/\nhttp://a.example/debian-security/\n\
             http://a.example/ubuntu/\nmirror+file:{}/\nhttp://a.example/debian/",
            list.path().display()
        );
        let expected = [
            "http://a.example/debian",
            "https://b.example/debian",
            "https://vendor.example/linux/debian",
        ];
        assert_eq!(debian_mirrors(&sources, "/debian"), expected);
        assert_eq!(
            debian_mirrors(&sources, "/debian-security"),
            ["http://a.example/debian-security"]
        );
    }
}
