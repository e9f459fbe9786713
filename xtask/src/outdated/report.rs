//! Makes the report that `outdated` prints, and its exit status.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use ampoule_base::error::describe;
use ampoule_base::text::{excerpt, list, printable};
use serde::Serialize;

use super::inventory::{Inventory, Origin, Role};
use super::newer_versions::{Lookups, NewerVersion};

const FORMAT: u32 = 1;
const FIX_IS_MISSING: u8 = 1;
/// The exit status when it could not be found out whether a fix is missing.
pub const UNKNOWN: u8 = 2;
/// The most advisories that are printed for one pin. The kernel alone can lack thousands.
const ADVISORIES_SHOWN: usize = 48;
const VENDORED: &str = "it is inside another source, so `update` cannot move it; take a newer \
    release of that source, patch it, or build against a library";

/// The result of `outdated`. docs/formats.md promises its shape as JSON, so fields may be added,
/// and never change.
#[derive(Serialize)]
pub struct Report {
    format: u32,
    /// The number of pins that were looked up.
    checked: usize,
    outdated: Vec<Outdated>,
    unknown: Vec<Unknown>,
    unchecked: Vec<PinAndUsers>,
    warnings: BTreeSet<String>,
}

#[derive(Serialize)]
struct PinAndUsers {
    name: String,
    kind: Role,
    pinned: String,
    images: BTreeSet<String>,
    builds: BTreeSet<String>,
    locks: BTreeSet<String>,
    vendored: bool,
}

#[derive(Serialize)]
struct Outdated {
    #[serde(flatten)]
    pin: PinAndUsers,
    newest: String,
    /// Whether it lacks a security fix.
    security: bool,
    changelog_read: bool,
    cves: BTreeSet<String>,
    unnamed_security_updates: BTreeSet<String>,
}

#[derive(Serialize)]
struct Unknown {
    #[serde(flatten)]
    pin: PinAndUsers,
    reason: String,
}

impl Report {
    pub(super) fn new(
        inventory: Inventory,
        mut lookups: Lookups,
        warnings: BTreeSet<String>,
    ) -> Self {
        let mut outdated = Vec::new();
        let mut unknown = Vec::new();
        let mut unchecked = Vec::new();
        let mut checked = 0;
        for (pinned, users) in inventory.0 {
            let newer = lookups.remove(&pinned).unwrap_or(Ok(None));
            let pin = PinAndUsers {
                name: pinned.name,
                kind: pinned.role,
                pinned: pinned.version,
                images: users.images,
                builds: users.builds,
                locks: users.locks,
                vendored: users.is_vendored,
            };
            if pinned.origin == Origin::Unchecked {
                unchecked.push(pin);
                continue;
            }
            checked += 1;
            match newer {
                Ok(None) => {}
                Ok(Some(NewerVersion { newest, fixes })) => {
                    let changelog_read = fixes.is_some();
                    let fixes = fixes.unwrap_or_default();
                    outdated.push(Outdated {
                        pin,
                        newest,
                        security: !fixes.is_empty(),
                        changelog_read,
                        cves: fixes.advisories,
                        unnamed_security_updates: fixes.unnamed,
                    });
                }
                Err(error) => unknown.push(Unknown { pin, reason: describe(error.as_ref()) }),
            }
        }
        outdated.sort_by_key(|entry| (!entry.security, entry.pin.images.is_empty()));
        Self { format: FORMAT, checked, outdated, unknown, unchecked, warnings }
    }

    /// Returns the exit status. A fix that is known to be missing decides, whatever else is
    /// unknown.
    pub fn status(&self) -> u8 {
        match self.lacking() {
            0 if self.unknown.is_empty() => 0,
            0 => UNKNOWN,
            _ => FIX_IS_MISSING,
        }
    }

    /// Returns the number of pins that lack a security fix.
    fn lacking(&self) -> usize {
        self.outdated.iter().filter(|entry| entry.security).count()
    }

    pub fn to_text(&self) -> String {
        let mut text = String::new();
        for entry in &self.outdated {
            let _ = writeln!(text, "{}\n", entry.to_text());
        }
        for pin in &self.unchecked {
            let _ = writeln!(text, "{} is not checked, as its recipe asks\n", pin.label());
        }
        // One mirror that is down is the reason for many pins.
        let mut by_reason = BTreeMap::<_, BTreeSet<_>>::new();
        for Unknown { pin, reason } in &self.unknown {
            by_reason.entry(reason).or_default().insert(pin.label());
        }
        for (reason, pins) in by_reason {
            let reason: Vec<_> = reason.lines().map(printable).collect();
            let _ = writeln!(
                text,
                "could not check {}\n  {}\n",
                shortened(&Vec::from_iter(pins), 8),
                reason.join("\n  ")
            );
        }
        let lacking = self.lacking();
        let unknown = self.unknown.len();
        let conclusion = match self.status() {
            0 if !self.warnings.is_empty() => {
                "No fix is known to be missing, but an index has expired."
            }
            0 => "Debian has published no security fix that is missing.",
            UNKNOWN => "A security fix may be missing.",
            _ if self.outdated.iter().any(|entry| entry.security && entry.pin.vendored) => {
                "`cargo xtask update` takes the fixes, except those of a vendored library."
            }
            _ => "`cargo xtask update` takes the fixes.",
        };
        let _ = write!(
            text,
            "Of {} pins, {lacking} lack a security fix, {} more have a newer version, and {unknown} could not be checked. {conclusion}",
            self.checked,
            self.outdated.len() - lacking,
        );
        text
    }
}

impl Outdated {
    fn to_text(&self) -> String {
        let mut lines = vec![format!("{} -> {}", self.pin.label(), excerpt(&self.newest))];
        if !self.cves.is_empty() {
            lines.push(format!("lacks {} fix(es):", self.cves.len()));
            let shown: Vec<_> = self.cves.iter().take(ADVISORIES_SHOWN).collect();
            lines.extend(shown.chunks(6).map(|row| format!("  {}", list(row))));
            let hidden = self.cves.len() - shown.len();
            lines.extend((hidden > 0).then(|| format!("  and {hidden} more, which --json lists")));
        }
        if !self.unnamed_security_updates.is_empty() {
            lines.push(format!(
                "lacks the security update(s) {}",
                list(&self.unnamed_security_updates)
            ));
        }
        match (self.security, self.changelog_read) {
            (false, true) => {
                lines.push("Debian's changelog names no security fix in between".into())
            }
            (false, false) => lines.push(
                "no changelog is read for it; see its release notes, and `cargo xtask scan`".into(),
            ),
            (true, _) if self.pin.vendored => lines.push(VENDORED.into()),
            (true, _) => {}
        }
        let users = [("held by", &self.pin.images), ("only used to build", &self.pin.builds)];
        let users = users.into_iter().filter(|(_, images)| !images.is_empty());
        lines.extend(users.map(|(relation, images)| format!("{relation} {}", list(images))));
        lines.join("\n  ")
    }
}

impl PinAndUsers {
    fn label(&self) -> String {
        excerpt(format!("{} {}", self.name, self.pinned))
    }
}

fn shortened(items: &[String], most: usize) -> String {
    match items.split_at_checked(most) {
        Some((shown, rest @ [_, ..])) => format!("{} and {} more", list(shown), rest.len()),
        _ => list(items),
    }
}
