//! Finds the Python package indexes that the user has set up, and the credentials for them.
//!
//! uv reads its own settings, but not pip's. It also prints a wheel's address without the
//! credentials that a download needs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use ampoule_base::text::decode;
use regex::Regex;
use reqwest::Url;
use xshell::{Shell, cmd};

const UV_VARIABLES: [&str; 4] =
    ["UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL"];

/// The user's indexes.
pub(super) struct Indexes {
    /// The variables that give uv the indexes of pip. It is empty if uv has some of its own.
    pub variables_for_uv: BTreeMap<&'static str, String>,
    /// Every index that is set up, with its credentials if it has any.
    addresses: Vec<Url>,
}

impl Indexes {
    /// Reads the settings that apply in `folder`. A requirements file can name indexes too.
    pub fn find(folder: &Path, requirements: &str) -> Self {
        let mut addresses = uv_indexes(folder);
        let mut variables_for_uv = BTreeMap::new();
        if addresses.is_empty() {
            for (of_pip, of_uv) in
                [("index-url", "UV_DEFAULT_INDEX"), ("extra-index-url", "UV_INDEX")]
            {
                let Some(value) = pip_setting(of_pip) else { continue };
                addresses.extend(addresses_in(&value));
                variables_for_uv.insert(of_uv, value);
            }
        }
        addresses.extend(addresses_in(&with_variables(requirements)));
        Self { variables_for_uv, addresses }
    }

    /// Returns `url` with the credentials of an index on the same host and port, or else of `.netrc`.
    pub fn with_credentials(&self, mut url: Url) -> Url {
        let has_credentials =
            |index: &&Url| index.origin() == url.origin() && index.authority().contains('@');
        // Of several indexes on one host, the one whose path shares most with the file's is meant.
        let shared = |index: &&Url| {
            index.path().bytes().zip(url.path().bytes()).take_while(|(a, b)| a == b).count()
        };
        let of_index = self.addresses.iter().filter(has_credentials).max_by_key(shared);
        let of_index =
            of_index.map(|index| (index.username().into(), index.password().map(String::from)));
        let of_netrc = || {
            let entry = netrc::Netrc::new().ok()?.hosts.remove(url.host_str()?)?;
            Some((escaped(&entry.login), Some(escaped(&entry.password))))
        };
        if let Some((user, password)) = of_index.or_else(of_netrc) {
            let _ = url.set_username(&user).and_then(|()| url.set_password(password.as_deref()));
        }
        url
    }
}

/// Replaces the credentials in every address in `text`, so that it can be shown.
pub(super) fn without_credentials(text: &str) -> String {
    static CREDENTIALS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"://[^/\s]*@").expect("it is valid"));
    CREDENTIALS.replace_all(text, "://").into()
}

fn uv_indexes(folder: &Path) -> Vec<Url> {
    let mut indexes = Vec::new();
    for value in UV_VARIABLES.iter().flat_map(env::var) {
        for word in value.split_whitespace() {
            let (name, address) = word
                .split_once("=http")
                .map_or(("", word), |(name, _)| (name, &word[name.len() + 1..]));
            indexes.extend(named_index(name, address));
        }
    }
    for settings in uv_settings(folder) {
        let named = settings.get("index").and_then(toml::Value::as_array).into_iter().flatten();
        indexes.extend(named.filter_map(|index| {
            let field = |name| index.get(name).and_then(toml::Value::as_str);
            named_index(field("name").unwrap_or_default(), field("url")?)
        }));
        let tables = [Some(&settings), settings.get("pip")].into_iter().flatten();
        let plain =
            tables.flat_map(|table| ["index-url", "extra-index-url"].map(|key| table.get(key)));
        indexes.extend(plain.flatten().flat_map(|value| addresses_in(&value.to_string())));
    }
    indexes
}

/// Returns the contents of each settings file that uv reads in `folder`.
fn uv_settings(folder: &Path) -> Vec<toml::Value> {
    let of_user = env::var_os("XDG_CONFIG_HOME")
        .map(PathBuf::from)
        .or(env::home_dir().map(|home| home.join(".config")));
    let general = of_user
        .into_iter()
        .chain(["/etc/xdg".into(), "/etc".into()])
        .map(|base| base.join("uv/uv.toml"));
    let of_project = folder
        .ancestors()
        .flat_map(|folder| ["uv.toml", "pyproject.toml"].map(|name| folder.join(name)));
    let read = |path: PathBuf| {
        let table = toml::Value::Table(decode(&fs::read(&path).ok()?)?.parse().ok()?);
        if path.ends_with("pyproject.toml") {
            table.get("tool")?.get("uv").cloned()
        } else {
            Some(table)
        }
    };
    env::var_os("UV_CONFIG_FILE")
        .map(PathBuf::from)
        .into_iter()
        .chain(of_project)
        .chain(general)
        .filter_map(read)
        .collect()
}

/// Returns an index's address, with the credentials that uv's variables hold for its name.
fn named_index(name: &str, address: &str) -> Option<Url> {
    let mut url = Url::parse(address).ok()?;
    let name = name.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let [user, password] = ["USERNAME", "PASSWORD"]
        .map(|part| env::var(format!("UV_INDEX_{name}_{part}")).ok().map(|text| escaped(&text)));
    if user.is_some() || password.is_some() {
        let _ = url
            .set_username(&user.unwrap_or_default())
            .and_then(|()| url.set_password(password.as_deref()));
    }
    Some(url)
}

/// Returns one of pip's settings, from its variable or else from its files.
fn pip_setting(name: &str) -> Option<String> {
    static LISTING: LazyLock<String> = LazyLock::new(|| {
        let list = |shell: Shell| {
            shell.change_dir("/");
            cmd!(shell, "python3 -m pip config list").ignore_status().ignore_stderr().read()
        };
        Shell::new().and_then(list).unwrap_or_default()
    });
    let in_section = |section| {
        let value =
            LISTING.lines().find_map(|line| line.strip_prefix(&format!("{section}.{name}=")))?;
        Some(value.trim_matches(['\'', '"']).replace("\\n", " "))
    };
    let variable = env::var(format!("PIP_{}", name.to_uppercase().replace('-', "_"))).ok();
    let value = variable.or_else(|| in_section("install")).or_else(|| in_section("global"))?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn addresses_in(text: &str) -> Vec<Url> {
    static ADDRESS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(https?|file)://[^\s"']+"#).expect("it is valid"));
    ADDRESS.find_iter(text).flat_map(|found| Url::parse(found.as_str())).collect()
}

/// Replaces each `${NAME}`, which is how a requirements file keeps a password out of its text.
fn with_variables(text: &str) -> String {
    static VARIABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$\{([A-Z0-9_]+)\}").expect("it is valid"));
    VARIABLE
        .replace_all(text, |found: &regex::Captures<'_>| env::var(&found[1]).unwrap_or_default())
        .into()
}

fn escaped(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}
