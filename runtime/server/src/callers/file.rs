//! Gives callers their rights from the callers file. What it does not give, nobody has.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ampoule_admission::ToolName;
use ampoule_base::text::{excerpt, printable_path, suggestion};
use ampoule_base::toml_file::{LineError, TomlFile};
use ampoule_engine::Input;
use ampoule_gateway::SecretNames;
use ampoule_store::HostPolicy;
use toml::Spanned;

use super::entry::{ALL_TOOLS, Entry, Identity};
use super::issuer::Issuer;
use super::parse::{self, Tables};
use super::rights::{Keeping, Rights};
use crate::failure::Failure;
use crate::private_paths::PrivatePaths;

/// A callers file that has been checked.
pub struct CallersFile {
    pub issuers: BTreeMap<String, Issuer>,
    callers: BTreeMap<String, Entry>,
    groups: BTreeMap<String, Entry>,
    /// The server's own limits, which are the most that an entry gets, and what it gets by default.
    defaults: Rights,
    policy_path: PathBuf,
}

impl CallersFile {
    pub fn parse(
        file: &TomlFile,
        defaults: &Rights,
        policy_path: &Path,
        private: &PrivatePaths,
    ) -> Result<Self, LineError> {
        let Tables { issuers, callers, groups } = parse::tables(file, private)?;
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
        let folders = |of: fn(&Entry) -> &BTreeMap<String, Spanned<PathBuf>>| -> BTreeMap<_, _> {
            all().flat_map(of).map(|(name, path)| (name.clone(), path.get_ref().clone())).collect()
        };
        let tools = || all().flat_map(|entry| &entry.tools).map(|name| name.get_ref().trim());
        let mut grants = self.defaults.grants.clone();
        grants.hosts = Some(all().flat_map(|entry| entry.hosts.clone()).collect());
        grants.is_from_callers_file = true;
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
            server_folders: folders(|entry| &entry.server_folders)
                .into_iter()
                .map(|(name, path)| Input { name: name.into(), path })
                .collect(),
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
                    let headers = policy.egress().secrets.iter().map(|secret| &secret.source);
                    let dummies = policy.gateway().dummies.iter().map(|rule| &rule.source);
                    !headers.chain(dummies).any(|known| named.contains(known))
                }) {
                    warn(format!(
                        "the secret `{}`, which is no `file` or `variable` of the policy's",
                        excerpt(secret)
                    ));
                }
            }
            for path in [&entry.folders, &entry.shares, &entry.server_folders]
                .into_iter()
                .flat_map(BTreeMap::values)
                .map(Spanned::get_ref)
            {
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
