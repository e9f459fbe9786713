//! Reads the callers file, which docs/callers.md describes. What it does not give, nobody has.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ampoule_admission::ToolName;
use ampoule_admission::egress::EgressRule;
use ampoule_base::text::{excerpt, is_deceptive, printable_path, suggestion};
use ampoule_base::toml_file::{LineError, TomlFile};
use ampoule_base::{Size, Span};
use ampoule_gateway::SecretNames;
use ampoule_store::HostPolicy;
use serde::Deserialize;
use serde_json::Value;
use toml::Spanned;
use url::Url;

use super::rate::Rate;
use super::rights::{Keeping, Rights};
use crate::failure::Failure;
use crate::private_paths::{PrivatePaths, check_folder_name};

const FORMAT: u32 = 1;
const ALL_TOOLS: &str = "*";

/// A callers file that has been checked.
pub struct CallersFile {
    pub issuers: BTreeMap<String, Issuer>,
    callers: BTreeMap<String, Entry>,
    groups: BTreeMap<String, Entry>,
    /// The server's own limits, which are the most that an entry gets, and what it gets by default.
    defaults: Rights,
    policy_path: PathBuf,
}

/// An OIDC issuer whose tokens can identify callers.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Issuer {
    /// The `iss` claim of its tokens.
    pub url: String,
    pub audience: String,
    pub keys: KeySource,
    /// The only root certificates that its server may use.
    pub ca_file: Option<PathBuf>,
    /// A bearer token that its server wants before it gives out its keys.
    pub token_file: Option<PathBuf>,
}

/// Where an issuer's public keys are.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeySource {
    /// The OIDC discovery document at this URL says where.
    Discovery(Url),
    Url(Url),
    File(PathBuf),
}

/// Who a token has proved a caller to be.
pub enum Identity<'a> {
    /// The holder of a bearer token for this name, or a socket's user.
    Named(&'a str),
    /// The subject of a JWT from the issuer of this name.
    Issued { issuer: &'a str, subject: &'a str, claims: &'a Value },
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

/// The table of one caller or one group.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Entry {
    groups: Vec<Spanned<String>>,
    identities: Vec<Spanned<IdentityRule>>,
    tools: Vec<Spanned<String>>,
    hosts: Vec<EgressRule>,
    secrets: Vec<String>,
    folders: BTreeMap<String, Spanned<PathBuf>>,
    shares: BTreeMap<String, Spanned<PathBuf>>,
    timeout: Option<Span>,
    memory: Option<Size>,
    max_output: Option<Size>,
    concurrency: Option<NonZero<usize>>,
    rate: Option<Rate>,
    storage: Option<Size>,
    keep_files: Option<Span>,
    metrics: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct IdentityRule {
    issuer: String,
    /// The `sub` claim, or its start followed by `*`.
    subject: Option<String>,
    /// Claims that must have these values, or be lists that hold them.
    #[serde(default)]
    claims: BTreeMap<String, Value>,
}

impl CallersFile {
    pub fn parse(
        file: &TomlFile,
        defaults: &Rights,
        policy_path: &Path,
        private: &PrivatePaths,
    ) -> Result<Self, LineError> {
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
        Ok(Self {
            issuers,
            callers,
            groups,
            defaults: defaults.clone(),
            policy_path: policy_path.into(),
        })
    }

    /// Returns whether the file gives anybody anything.
    pub fn is_empty(&self) -> bool {
        self.callers.is_empty() && self.groups.values().all(|group| group.identities.is_empty())
    }

    pub fn has_caller(&self, name: &str) -> bool {
        self.callers.contains_key(name)
    }

    /// Returns the name of the caller with `identity`, their name in the metrics, and their rights.
    pub fn identify(&self, identity: &Identity<'_>) -> Result<(String, String, Rights), Failure> {
        let claims_identity =
            |entry: &Entry| entry.identities.iter().any(|rule| rule.get_ref().matches(identity));
        let (proved, own) = match identity {
            Identity::Named(name) => (name.to_string(), self.callers.get_key_value(*name)),
            Identity::Issued { issuer, subject, .. } => {
                let proved = format!("{issuer}:{subject}");
                let mut matches = self.callers.iter().filter(|(_, entry)| claims_identity(entry));
                match (matches.next(), matches.next()) {
                    (own, None) => (proved, own),
                    _ => return Err(Failure::SeveralCallers { identity: proved }),
                }
            }
        };
        let is_member = |(name, group): &(&String, &Entry)| {
            claims_identity(group)
                || own.is_some_and(|(_, own)| {
                    own.groups.iter().any(|listed| listed.get_ref() == *name)
                })
        };
        let (group_names, groups): (Vec<_>, Vec<_>) = self.groups.iter().filter(is_member).unzip();
        let rights = self.rights(own.map(|(_, entry)| entry), &groups);
        match (own, group_names.first()) {
            (Some((name, _)), _) => Ok((name.clone(), name.clone(), rights)),
            (None, Some(group)) => Ok((proved, format!("group:{group}"), rights)),
            (None, None) => Err(Failure::NoRights { identity: proved }),
        }
    }

    /// Returns the rights of each caller whose name somebody `can_prove`, and of each caller or group
    /// with an identity whose issuer `has_keys`.
    pub fn rights_in_use(
        &self,
        can_prove: impl Fn(&str) -> bool,
        has_keys: impl Fn(&Issuer) -> bool,
    ) -> Vec<Arc<Rights>> {
        let usable: BTreeSet<_> = self
            .issuers
            .iter()
            .filter(|(_, issuer)| has_keys(issuer))
            .map(|(name, _)| name)
            .collect();
        let has_issuer = |entry: &Entry| {
            entry.identities.iter().any(|rule| usable.contains(&rule.get_ref().issuer))
        };
        let callers =
            self.callers.iter().filter(|(name, entry)| can_prove(name) || has_issuer(entry));
        let entries = callers
            .map(|(_, entry)| entry)
            .chain(self.groups.values().filter(|group| has_issuer(group)));
        let rights = |entry: &Entry| {
            let groups: Vec<_> =
                entry.groups.iter().filter_map(|name| self.groups.get(name.get_ref())).collect();
            self.rights(Some(entry), &groups).into()
        };
        entries.map(rights).collect()
    }

    /// Joins the lists of a caller and their groups. A limit is the caller's own, or else the
    /// highest that one of the groups states.
    fn rights(&self, own: Option<&Entry>, groups: &[&Entry]) -> Rights {
        fn limit<T: Ord>(
            own: Option<&Entry>,
            groups: &[&Entry],
            of: fn(&Entry) -> Option<T>,
        ) -> Option<T> {
            own.and_then(of).or_else(|| groups.iter().copied().filter_map(of).max())
        }
        fn lowest<T: Ord>(limit: Option<T>, ceiling: Option<T>) -> Option<T> {
            limit.into_iter().chain(ceiling).min()
        }
        // The caller's own comes last, so that it wins where two folders have one name.
        let all = || groups.iter().copied().chain(own);
        let folders = |of: fn(&Entry) -> &BTreeMap<String, Spanned<PathBuf>>| {
            all().flat_map(of).map(|(name, path)| (name.clone(), path.get_ref().clone())).collect()
        };
        let tools = || all().flat_map(|entry| &entry.tools).map(|name| name.get_ref().trim());
        let mut grants = self.defaults.grants.clone();
        grants.hosts = Some(all().flat_map(|entry| entry.hosts.clone()).collect());
        grants.secrets = Some(SecretNames::new(
            all().flat_map(|entry| entry.secrets.clone()),
            &self.policy_path,
        ));
        grants.timeout = lowest(limit(own, groups, |entry| entry.timeout), grants.timeout);
        grants.memory = lowest(limit(own, groups, |entry| entry.memory), grants.memory);
        grants.max_output = lowest(limit(own, groups, |entry| entry.max_output), grants.max_output);
        grants.concurrency = limit(own, groups, |entry| entry.concurrency);
        let fastest =
            || groups.iter().filter_map(|group| group.rate).min_by_key(|rate| rate.interval());
        Rights {
            tools: tools()
                .all(|name| name != ALL_TOOLS)
                .then(|| tools().flat_map(str::parse).collect()),
            grants,
            input_root: None,
            folders: folders(|entry| &entry.folders),
            shares: folders(|entry| &entry.shares),
            rate: own.and_then(|own| own.rate).or_else(fastest),
            storage: limit(own, groups, |entry| entry.storage).unwrap_or(self.defaults.storage),
            keep_files: limit(own, groups, |entry| entry.keep_files)
                .unwrap_or(self.defaults.keep_files),
            keeping: Keeping::Store,
            common_output: None,
            reads_metrics: all().any(|entry| entry.metrics),
        }
    }

    /// Lists what the file gives that has no effect, which is most likely a mistake.
    pub fn warnings(&self, policy: Option<&HostPolicy>, stored: &[ToolName]) -> BTreeSet<String> {
        let mut warnings = BTreeSet::new();
        let ceiling = &self.defaults.grants;
        for (name, entry) in self.callers.iter().chain(&self.groups) {
            let mut warn =
                |text: String| warnings.insert(format!("the callers file gives {name} {text}"));
            let stored = || stored.iter().map(ToolName::as_str);
            for tool in entry.tools.iter().map(|tool| tool.get_ref().trim()) {
                if tool != ALL_TOOLS && stored().all(|known| known != tool) {
                    warn(format!(
                        "the tool {tool}, which is not in the store{}",
                        suggestion(tool, stored())
                    ));
                }
            }
            for secret in &entry.secrets {
                let named = SecretNames::new([secret.clone()], &self.policy_path);
                if policy.is_some_and(|policy| {
                    !policy.egress().secrets.iter().any(|known| named.contains(known))
                }) {
                    warn(format!(
                        "the secret `{}`, which is no `file` or `variable` of the policy's",
                        excerpt(secret)
                    ));
                }
            }
            for path in entry.folders.values().chain(entry.shares.values()).map(Spanned::get_ref) {
                if !path.is_dir() {
                    warn(format!("{}, which is no folder", printable_path(path)));
                }
            }
            if let Some(most) = ceiling.timeout.filter(|most| entry.timeout > Some(*most)) {
                warn(format!("more time than `--timeout`, so {most} applies"));
            }
            if let Some(most) = ceiling.max_output.filter(|most| entry.max_output > Some(*most)) {
                warn(format!("more output than `--max-output`, so {most} applies"));
            }
        }
        warnings
    }
}

impl IdentityRule {
    fn matches(&self, identity: &Identity<'_>) -> bool {
        let Identity::Issued { issuer, subject, claims } = identity else { return false };
        let is_subject = |pattern: &String| match pattern.strip_suffix('*') {
            Some(start) => subject.starts_with(start),
            None => pattern == subject,
        };
        let has_claim = |(name, wanted): (&String, &Value)| match &claims[name] {
            Value::Array(values) => values.contains(wanted),
            value => value == wanted,
        };
        self.issuer == *issuer
            && self.subject.as_ref().is_none_or(is_subject)
            && self.claims.iter().all(has_claim)
    }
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
        for (name, path) in entry.folders.iter_mut().chain(&mut entry.shares) {
            check_folder_name(name)
                .map_err(|error| file.error_at(path.span(), error.to_string()))?;
            let real = self.private.resolve_outside(&self.folder.join(path.get_ref()));
            *path.get_mut() =
                real.map_err(|error| file.error_at(path.span(), error.to_string()))?;
        }
        Ok(entry)
    }
}

impl KeySource {
    /// Reads a URL from which nobody on the network can substitute keys.
    pub fn secure_url(text: &str) -> Option<Url> {
        let is_loopback = |url: &Url| match url.host() {
            Some(url::Host::Ipv4(address)) => address.is_loopback(),
            Some(url::Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(url::Host::Domain("localhost")),
        };
        let url = Url::parse(text.trim()).ok();
        url.filter(|url| url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url)))
    }
}
