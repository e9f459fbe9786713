//! Finds the names of security advisories in changelogs and patches.

use std::collections::BTreeSet;

use ampoule_admission::AdvisoryId;

/// The starts of the lines with which a patch's description ends, and its changes begin.
const DIFF_STARTS: [&str; 4] = ["--- ", "diff ", "Index: ", "@@ "];

/// Returns the CVE and GHSA identifiers in `text`.
pub fn advisories_in(text: &str) -> BTreeSet<String> {
    AdvisoryId::all_in(text).iter().map(ToString::to_string).collect()
}

/// Returns the advisories that a patch fixes, which are those in its path or its description. One
/// that is only among the changed lines may be anything, such as a line of an old changelog.
pub fn fixed_by_patch(path: &str, contents: &[u8]) -> BTreeSet<AdvisoryId> {
    let text = String::from_utf8_lossy(contents);
    let description =
        text.lines().take_while(|line| !DIFF_STARTS.iter().any(|start| line.starts_with(start)));
    description.chain([path]).flat_map(AdvisoryId::all_in).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_fixes_what_its_name_and_description_say_and_not_what_it_edits() {
        let patch = "Subject: Fix CVE-2026-0002\r\n---\r\n--- a/NEWS\n+++ b/NEWS\n@@ -1 +1 @@\n CVE-2026-0003 is open\n";
        let fixed = fixed_by_patch("fixes/cve-2026-0001.patch", patch.as_bytes());
        assert_eq!(
            Vec::from_iter(fixed.iter().map(AdvisoryId::as_str)),
            ["CVE-2026-0001", "CVE-2026-0002"]
        );
    }
}
