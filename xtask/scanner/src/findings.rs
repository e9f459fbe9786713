//! Joins the records' claims into one finding for each flaw, and settles what the build can.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use ampoule_admission::AdvisoryId;
use ampoule_admission::component::Package;
use ampoule_admission::statement::scan::{Conclusion, Status};
use ampoule_base::text::printable;

use crate::claim::{Applies, Claim};
use crate::components::Component;
use crate::kernel::{self, KernelEvidence};

/// One component, and the flaws that apply to its version.
#[derive(Debug)]
pub struct ComponentFindings<'a> {
    pub package: &'a Package,
    /// The names of the feeds that cover it.
    pub feeds: BTreeSet<String>,
    pub findings: Vec<Finding>,
}

/// One flaw in one component.
#[derive(Debug)]
pub struct Finding {
    /// Its CVE, or if it has none, the name of a record about it.
    pub id: AdvisoryId,
    pub aliases: BTreeSet<AdvisoryId>,
    pub title: String,
    pub conclusion: Conclusion,
    /// The kernel's files that the conclusion rests on.
    pub files: Vec<String>,
    pub source: Source,
}

/// Who reached a conclusion.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Scanner,
    /// The recipe's maintainer, who may have given one of OpenVEX's justifications.
    Maintainer(Option<&'static str>),
}

impl Finding {
    pub fn names(&self) -> impl Iterator<Item = &AdvisoryId> {
        [&self.id].into_iter().chain(&self.aliases)
    }
}

/// Returns the findings for `component`, once every record has been read.
pub fn of<'a>(component: &Component<'a>, kernel: Option<&KernelEvidence>) -> ComponentFindings<'a> {
    let findings = by_flaw(&component.claims).into_iter().map(|(id, claims)| {
        let mut finding = join(component.package, id, &claims);
        settle(&mut finding, component, &claims, kernel);
        finding
    });
    ComponentFindings {
        package: component.package,
        feeds: component.feeds.clone(),
        findings: findings.collect(),
    }
}

/// Groups claims by the flaw that they are about. A record about several CVEs is in the group of
/// each, so that settling one of them settles no other.
fn by_flaw(claims: &[Claim]) -> BTreeMap<&AdvisoryId, Vec<&Claim>> {
    let mut claims: Vec<_> = claims.iter().collect();
    claims.sort_by_key(|claim| (claim.names.cves.is_empty(), &claim.names.id));
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    let mut flaws_by_name = BTreeMap::<&AdvisoryId, BTreeSet<&AdvisoryId>>::new();
    for claim in claims {
        let names = || [&claim.names.id].into_iter().chain(&claim.names.aliases);
        let mut flaws: BTreeSet<_> = claim.names.cves.iter().collect();
        if flaws.is_empty() {
            flaws.extend(names().filter_map(|name| flaws_by_name.get(name)).flatten().copied());
        }
        if flaws.is_empty() {
            flaws.insert(&claim.names.id);
        }
        names().for_each(|name| flaws_by_name.entry(name).or_default().extend(&flaws));
        flaws.into_iter().for_each(|flaw| groups.entry(flaw).or_default().push(claim));
    }
    groups
}

/// Makes the finding that `claims` add up to, which is the worst that any of them says.
fn join(package: &Package, id: &AdvisoryId, claims: &[&Claim]) -> Finding {
    let mut conclusion =
        match Applies::most_certain(claims.iter().map(|claim| claim.applies.clone())) {
            Some(Applies::Maybe(reason)) => Conclusion::new(Status::UnderInvestigation, reason),
            _ => Conclusion::new(Status::Affected, "this version has it"),
        };
    conclusion.severity = claims.iter().filter_map(|claim| claim.severity).max();
    let fixes = claims.iter().filter_map(|claim| match &claim.applies {
        Applies::FixedIn(version) => Some((claim.is_debian == package.is_debian(), version)),
        _ => None,
    });
    let best_fix = fixes.max_by(|(left_suits, left), (right_suits, right)| {
        let by_version = package.compare_bounds(left, right).unwrap_or(Ordering::Equal);
        left_suits.cmp(right_suits).then(by_version)
    });
    conclusion.fixed_in = best_fix.map(|(_, version)| version.clone());
    conclusion.unfixed = claims.iter().all(|claim| claim.applies == Applies::Unfixed);

    // A name such as `DEBIAN-CVE-…` only repeats the CVE.
    let names = claims.iter().flat_map(|claim| claim.names.aliases.iter().chain([&claim.names.id]));
    let aliases = names.filter(|name| !name.is_cve() && !name.as_str().ends_with(id.as_str()));
    let title = claims.iter().map(|claim| &claim.title).find(|title| !title.is_empty());
    Finding {
        id: id.clone(),
        aliases: aliases.cloned().collect(),
        title: title.map(printable).unwrap_or_default(),
        conclusion,
        files: Vec::new(),
        source: Source::Scanner,
    }
}

/// Applies what the build knows: which patches it has, and which of the kernel's files it compiled.
fn settle(
    finding: &mut Finding,
    component: &Component<'_>,
    claims: &[&Claim],
    kernel: Option<&KernelEvidence>,
) {
    // Debian knows better than the name of its patch, as when a first fix was incomplete.
    let debian_agrees =
        claims.iter().all(|claim| !claim.is_debian || matches!(claim.applies, Applies::Maybe(_)));
    let patch_for = |name| component.package.patch_for(name);
    let patch =
        finding.names().filter_map(patch_for).find(|patch| debian_agrees || !patch.is_debians);
    let by_debian = component.patched_by_debian.get(&finding.id).filter(|_| debian_agrees);
    let conclusion = &mut finding.conclusion;
    if let Some(patch) = patch {
        conclusion.status = Status::Fixed;
        conclusion.reason = format!("{} fixes it", patch.name);
    } else if let Some(version) = by_debian {
        conclusion.status = Status::Fixed;
        conclusion.reason = format!("Debian patched it in {version}");
    } else if component.is_kernel {
        let fixed_in = conclusion.fixed_in.as_deref();
        let versions = fixed_in.zip(component.package.version());
        conclusion.unfixed |= versions.is_some_and(|(fix, own)| !kernel::share_a_branch(fix, own));
        let lists = component.files_by_cve.get(&finding.id).map_or(&[][..], Vec::as_slice);
        let verdict = kernel::judge(kernel, lists);
        // A compiled file does not settle a doubt about the version.
        if verdict.status != Status::Affected || conclusion.status == Status::Affected {
            conclusion.status = verdict.status;
            conclusion.reason = verdict.reason.into();
            finding.files = verdict.files.into_iter().map(printable).collect();
        }
    }
}
