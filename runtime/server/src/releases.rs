//! Keeps a server's tools up to date with the catalogues that its policy follows.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::{io, thread};

use ampoule_base::Span;
use ampoule_base::error::describe;
use ampoule_store::{Home, HostPolicy};

use crate::service::{Notice, Service};

impl Service {
    /// Syncs every followed catalogue in the background: now, and again after each `interval` for as
    /// long as the service exists. A sync that fails is reported, and no call ever waits for a registry.
    pub fn sync_every(self: &Arc<Self>, interval: Span) -> io::Result<()> {
        // A slow download must not keep the service, and so its sandboxes, from being dropped.
        let home = self.home.clone();
        let policy_path = self.policy_path.clone();
        let on_notice = Arc::clone(&self.on_notice);
        let service = Arc::downgrade(self);
        thread::Builder::new().name("sync".into()).spawn(move || {
            let mut last_warnings = BTreeSet::new();
            while service.strong_count() > 0 {
                let warnings = match home.policy(policy_path.as_deref()) {
                    Ok(policy) => sync_all(&home, &policy, &*on_notice),
                    Err(error) => [format!("cannot sync: {}", describe(&error))].into(),
                };
                // A fault that lasts is reported when it starts and when it ends.
                warnings
                    .difference(&last_warnings)
                    .for_each(|text| on_notice(Notice::Warning(text.clone())));
                if warnings.is_empty() && !last_warnings.is_empty() {
                    on_notice(Notice::Progress("every catalogue is up to date again".into()));
                }
                last_warnings = warnings;
                thread::sleep(interval.duration());
            }
        })?;
        Ok(())
    }
}

/// Syncs each catalogue and reports what changed. Returns what is wrong.
fn sync_all(home: &Home, policy: &HostPolicy, on_notice: &dyn Fn(Notice)) -> BTreeSet<String> {
    let mut warnings = BTreeSet::new();
    if policy.catalogues().is_empty() {
        warnings.insert("there is nothing to sync, since the policy follows no catalogue".into());
    }
    for rule in policy.catalogues() {
        match home.sync(policy, rule, &mut |_| {}) {
            Ok(report) => {
                let mut lines = report.change_lines();
                if !lines.is_empty() || report.previous_serial != Some(report.serial) {
                    lines.push(report.to_string());
                }
                lines.into_iter().for_each(|line| on_notice(Notice::Progress(line)));
                let obstacles = report
                    .obstacles
                    .iter()
                    .map(|(tool, obstacle)| format!("{tool} is not up to date: {obstacle}"));
                warnings.extend(obstacles.chain(report.warnings));
            }
            Err(error) => {
                warnings.extend([format!("cannot sync {}: {}", rule.name, describe(&error))])
            }
        }
    }
    warnings
}
