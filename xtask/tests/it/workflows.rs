//! The workflows cannot run here, so these tests check what actionlint does not.

use std::fs;

use ampoule_test_support::host::{Host, Run, checkout};
use regex::Regex;

/// Returns each match of `pattern`'s group in the workflows, whose continued lines are joined.
fn in_workflows(pattern: &str) -> Vec<String> {
    let files = checkout().join(".github/workflows").read_dir().unwrap();
    let text: String =
        files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let text = text.replace("\\\n", " ");
    let found: Vec<_> =
        Regex::new(pattern).unwrap().captures_iter(&text).map(|groups| groups[1].into()).collect();
    assert!(!found.is_empty());
    found
}

#[test]
fn every_action_is_our_own_or_pinned_by_commit() {
    let allowed = Regex::new(r"^(\./\.github/actions/\w+|[\w/-]+@[0-9a-f]{40})$").unwrap();
    let mut unpinned = in_workflows(r"uses: (\S+)");
    unpinned.retain(|action| !allowed.is_match(action));
    assert_eq!(unpinned, [""; 0]);
}

#[test]
#[ignore = "needs the builder"]
fn every_command_and_flag_that_they_give_the_builder_exists() {
    let flags = Regex::new("--[a-z-]+").unwrap();
    for line in in_workflows(r"(?m)^[^#`\n]*cargo xtask (.*)") {
        let command = line.split(' ').next().unwrap();
        let help = Host::new().xtask(&format!("{command} --help")).passes();
        let known: Vec<_> = flags.find_iter(help.text()).map(|flag| flag.as_str()).collect();
        assert!(flags.find_iter(&line).all(|flag| known.contains(&flag.as_str())), "{line}");
    }
}
