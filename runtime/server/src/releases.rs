//! Keeps a server's tools up to date with the catalogues that its policy follows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::{io, thread};

use ampoule_admission::catalogue::CatalogueName;
use ampoule_admission::policy::CatalogueRule;
use ampoule_base::error::describe;
use ampoule_base::{Span, lock};
use ampoule_store::{Home, HostPolicy};

use crate::service::{Notice, Service};

/// What a sync needs of the service. It holds no sandbox, so a slow download keeps none from being
/// dropped.
struct Syncer {
    home: Home,
    on_notice: Arc<dyn Fn(Notice) + Send + Sync>,
    /// What was last wrong with each catalogue, or with the policy as a whole.
    faults: Mutex<BTreeMap<Option<CatalogueName>, BTreeSet<String>>>,
}

impl Service {
    /// Syncs every followed catalogue in the background: now, and again after each `interval` for as
    /// long as the service exists. A sync that fails is reported, and no call ever waits for a registry.
    pub fn sync_every(self: &Arc<Self>, interval: Span) -> io::Result<()> {
        let on_notice = Arc::clone(&self.on_notice);
        let syncer =
            Arc::new(Syncer { home: self.home.clone(), on_notice, faults: Mutex::default() });
        let policy_path = self.policy_path.clone();
        let service = Arc::downgrade(self);
        thread::Builder::new().name("sync".into()).spawn(move || {
            let mut running = BTreeMap::new();
            while service.strong_count() > 0 {
                let fault = match syncer.home.policy(Some(&policy_path)) {
                    Ok(policy) if policy.catalogues().is_empty() => {
                        Some("the policy follows no catalogue".into())
                    }
                    Ok(policy) => syncer
                        .start_each(&Arc::new(policy), &mut running)
                        .err()
                        .map(|error| error.to_string()),
                    Err(error) => Some(describe(&error)),
                };
                syncer.report(
                    None,
                    fault.iter().map(|cause| format!("cannot sync: {cause}")).collect(),
                );
                thread::sleep(interval.duration());
            }
        })?;
        Ok(())
    }
}

impl Syncer {
    /// Starts a sync of each catalogue whose last one has ended. Each has a thread, so that a slow
    /// registry delays no other's revocations.
    fn start_each(
        self: &Arc<Self>,
        policy: &Arc<HostPolicy>,
        running: &mut BTreeMap<CatalogueName, JoinHandle<()>>,
    ) -> io::Result<()> {
        running.retain(|_, thread| !thread.is_finished());
        for rule in policy.catalogues() {
            if !running.contains_key(&rule.name) {
                let syncer = Arc::clone(self);
                let policy = Arc::clone(policy);
                let own_rule = rule.clone();
                let thread = thread::Builder::new()
                    .name("sync".into())
                    .spawn(move || syncer.sync(&policy, &own_rule))?;
                running.insert(rule.name.clone(), thread);
            }
        }
        Ok(())
    }

    fn sync(&self, policy: &HostPolicy, rule: &CatalogueRule) {
        let faults = match self.home.sync(policy, rule, &mut |_| {}) {
            Ok(report) => {
                let mut lines = report.change_lines();
                if !lines.is_empty() || report.previous_serial != Some(report.serial) {
                    lines.push(report.to_string());
                }
                lines.into_iter().for_each(|line| (self.on_notice)(Notice::Progress(line)));
                report
                    .obstacles
                    .iter()
                    .map(|(tool, obstacle)| format!("{tool} is not up to date: {obstacle}"))
                    .collect()
            }
            Err(error) => [format!("cannot sync {}: {}", rule.name, describe(&error))].into(),
        };
        self.report(Some(&rule.name), faults);
    }

    /// Reports a fault when it starts and when it ends, and not at every sync in between.
    fn report(&self, catalogue: Option<&CatalogueName>, faults: BTreeSet<String>) {
        let earlier =
            lock(&self.faults).insert(catalogue.cloned(), faults.clone()).unwrap_or_default();
        faults
            .difference(&earlier)
            .for_each(|text| (self.on_notice)(Notice::Warning(text.clone())));
        if let Some(name) = catalogue.filter(|_| faults.is_empty() && !earlier.is_empty()) {
            (self.on_notice)(Notice::Progress(format!("{name} is up to date again")));
        }
    }
}
