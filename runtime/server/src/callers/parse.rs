//! Reads the callers file, and reports each mistake with its line.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ampoule_admission::ToolName;
use ampoule_admission::manifest::mcp::check_folder_paths;
use ampoule_base::text::{excerpt, is_deceptive, suggestion};
use ampoule_base::toml_file::{LineError, TomlFile};
use serde::Deserialize;
use toml::Spanned;

use super::entry::{ALL_TOOLS, Entry, IdentityRule};
use super::issuer::{Issuer, KeySource};
use crate::private_paths::{PrivatePaths, check_folder_name};

const FORMAT: u32 = 1;

/// The file's tables by name, once they have been checked.
pub struct Tables {
    pub issuers: BTreeMap<String, Issuer>,
    pub callers: BTreeMap<String, Entry>,
    pub groups: BTreeMap<String, Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawFile {
    #[serde(rename = "format")]
    _format: u32,
    #[serde(default)]
    issuer: BTreeMap<Spanned<String>, RawIssuer>,
    #[serde(default)]
    caller: BTreeMap<Spanned<String>, Entry>,
    #[serde(default)]
    group: BTreeMap<Spanned<String>, Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct RawIssuer {
    url: Spanned<String>,
    audience: Spanned<String>,
    keys: Option<Spanned<String>>,
    ca_file: Option<PathBuf>,
    token_file: Option<PathBuf>,
}

/// Reads `file`, in which no folder may overlap `private`.
pub fn tables(file: &TomlFile, private: &PrivatePaths) -> Result<Tables, LineError> {
    let raw: RawFile = file.parse(FORMAT)?;
    let mut checker = Checker {
        file,
        private: private.clone(),
        folder: file.path.parent().unwrap_or(Path::new("")),
    };
    let mut issuers = BTreeMap::<_, Issuer>::new();
    for (name, raw) in raw.issuer {
        if issuers.values().any(|other| other.url == raw.url.get_ref().trim()) {
            return Err(file.error_at(raw.url.span(), "another issuer has this URL; keep one"));
        }
        issuers.insert(checker.name(name)?, checker.issuer(raw)?);
    }
    let group_names: Vec<_> = raw.group.keys().map(|name| name.get_ref().clone()).collect();
    let entries = |raw: BTreeMap<Spanned<String>, Entry>, groups| {
        let check =
            |(name, entry)| Ok((checker.name(name)?, checker.entry(entry, groups, &issuers)?));
        raw.into_iter().map(check).collect::<Result<BTreeMap<_, _>, LineError>>()
    };
    let callers = entries(raw.caller, Some(&group_names))?;
    let groups = entries(raw.group, None)?;
    Ok(Tables { issuers, callers, groups })
}

/// Checks the parts of one file, and resolves its paths.
struct Checker<'a> {
    file: &'a TomlFile,
    private: PrivatePaths,
    folder: &'a Path,
}

impl Checker<'_> {
    /// Checks a table's name. It has no `:`, so it can never be the name of an issuer's subject.
    fn name(&self, name: Spanned<String>) -> Result<String, LineError> {
        let text = name.get_ref();
        if !(1..=64).contains(&text.len()) || text.contains(|c| c == ':' || is_deceptive(c)) {
            return Err(self
                .file
                .error_at(name.span(), "a name has 1 to 64 printable characters, and no `:`"));
        }
        Ok(name.into_inner())
    }

    fn issuer(&mut self, raw: RawIssuer) -> Result<Issuer, LineError> {
        if let Some(path) = &raw.token_file {
            let added = self.private.add_secret(&self.folder.join(path));
            added.map_err(|error| self.file.error_at(raw.url.span(), error.to_string()))?;
        }
        let url = |text: &str, at: &Spanned<String>| {
            let remedy =
                "keys are fetched only over HTTPS; give an https:// URL, or a file in `keys`";
            KeySource::secure_url(text).ok_or_else(|| self.file.error_at(at.span(), remedy))
        };
        let issuer = raw.url.get_ref().trim();
        let keys = match &raw.keys {
            Some(keys) if keys.get_ref().contains("://") => {
                KeySource::Url(url(keys.get_ref(), keys)?)
            }
            Some(keys) => KeySource::File(self.folder.join(keys.get_ref())),
            None => {
                let document =
                    format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
                KeySource::Discovery(url(&document, &raw.url)?)
            }
        };
        let audience = raw.audience.get_ref().trim();
        if audience.is_empty() {
            return Err(self.file.error_at(
                raw.audience.span(),
                "give the audience that tokens are made for, such as \"ampoule\"",
            ));
        }
        Ok(Issuer {
            url: issuer.into(),
            audience: audience.into(),
            keys,
            ca_file: raw.ca_file.map(|path| self.folder.join(path)),
            token_file: raw.token_file.map(|path| self.folder.join(path)),
        })
    }

    /// Checks an entry, which may be in `groups` if it is a caller's.
    fn entry(
        &self,
        mut entry: Entry,
        groups: Option<&Vec<String>>,
        issuers: &BTreeMap<String, Issuer>,
    ) -> Result<Entry, LineError> {
        let file = self.file;
        for group in &entry.groups {
            let known = groups
                .ok_or_else(|| file.error_at(group.span(), "only a caller can be in a group"))?;
            if !known.contains(group.get_ref()) {
                let name = excerpt(group.get_ref());
                return Err(file.error_at(
                    group.span(),
                    format!("there is no [group.{name}]{}", suggestion(&name, known)),
                ));
            }
        }
        for rule in &entry.identities {
            let IdentityRule { issuer, subject, claims } = rule.get_ref();
            if !issuers.contains_key(issuer) {
                let advice = suggestion(issuer, issuers.keys());
                return Err(file.error_at(
                    rule.span(),
                    format!("there is no [issuer.{}]{advice}", excerpt(issuer)),
                ));
            }
            if subject.is_none() && claims.is_empty() {
                let remedy = "give `subject` or `claims`; for all that the issuer vouches for, write subject = \"*\"";
                return Err(file.error_at(rule.span(), remedy));
            }
        }
        for tool in entry.tools.iter().filter(|tool| tool.get_ref().trim() != ALL_TOOLS) {
            let parsed = tool.get_ref().trim().parse::<ToolName>();
            parsed.map_err(|error| file.error_at(tool.span(), error.to_string()))?;
        }
        for (name, path) in entry.folders.iter().chain(&entry.shares) {
            check_folder_name(name)
                .map_err(|error| file.error_at(path.span(), error.to_string()))?;
        }
        for (in_guest, path) in &entry.server_folders {
            check_folder_paths([Path::new(in_guest)])
                .map_err(|reason| file.error_at(path.span(), reason))?;
        }
        for path in [&mut entry.folders, &mut entry.shares, &mut entry.server_folders]
            .into_iter()
            .flat_map(BTreeMap::values_mut)
        {
            let real = self.private.resolve_outside(&self.folder.join(path.get_ref()));
            *path.get_mut() =
                real.map_err(|error| file.error_at(path.span(), error.to_string()))?;
        }
        Ok(entry)
    }
}
