//! Tests writing and verifying a log, with real files and keys and no sandbox.

use std::fs;
use std::io::Write;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::*;
use crate::{Record, RunError};

/// A call of the first release, which has no chain and no signature.
const UNSIGNED: &str = r#"{"caller":"old","format":1}"#;

struct TestLog {
    folder: TempDir,
    log: CallLog,
}

impl TestLog {
    fn with(calls: usize) -> Self {
        let folder = TempDir::new().unwrap();
        let test = Self { log: CallLog::in_home(&Home::at(folder.path())), folder };
        test.add(calls);
        test
    }

    fn add(&self, calls: usize) {
        (0..calls).for_each(|_| log_a_call(&self.log));
    }

    fn lines(&self) -> Vec<String> {
        fs::read_to_string(self.log.path()).unwrap().lines().map(String::from).collect()
    }

    fn rotate(&self) -> Vec<String> {
        let lines = self.lines();
        fs::rename(self.log.path(), self.folder.path().join("rotated")).unwrap();
        lines
    }

    fn verifier(&self) -> LogVerifier {
        LogVerifier::new(self.log.audit_folder().public_keys().unwrap())
    }

    fn faults(&self, files: &[&[String]]) -> Vec<String> {
        faults_of(self.verifier(), files)
    }

    /// Records a start, as a process does that is then killed.
    fn abandon_a_call(&self) -> String {
        let entry = LogEntry::new(None, "jq", &mut Record::default()).unwrap();
        let line = entry.header().interrupted_line(&entry.record().facts());
        self.log.write(|writer| writer.start(entry.id(), &line)).unwrap();
        entry.id().into()
    }
}

fn log_a_call(log: &CallLog) {
    let entry = LogEntry::new(Some("alice"), "jq", &mut Record::default()).unwrap();
    let result = log.run::<Outcome, CallError>(&entry, || Err(RunError::Cancelled.into()));
    assert_eq!(result.unwrap_err().code(), "cancelled");
}

/// Returns each fault as its code and its line.
fn faults_of(mut verifier: LogVerifier, files: &[&[String]]) -> Vec<String> {
    files.iter().for_each(|lines| verifier.add_file("log", lines.join("\n").as_bytes()).unwrap());
    let describe = |fault: LogFault| match fault.place {
        Some((_, line)) => format!("{} {line}", fault.code),
        None => fault.code.into(),
    };
    verifier.finish().faults.into_iter().map(describe).collect()
}

#[test]
fn each_kind_of_tampering_is_named_at_its_line() {
    let test = TestLog::with(5);
    let stranger = TestLog::with(1).lines().remove(0);
    let edited = |edit: &dyn Fn(&mut Vec<String>)| {
        let mut lines = test.lines();
        edit(&mut lines);
        test.faults(&[&lines]).join(", ")
    };
    let without_signature = |line: &str| format!("{}}}", line.split_once(r#","chain""#).unwrap().0);
    assert_eq!(edited(&|_| ()), "");
    assert_eq!(edited(&|lines| lines[2] = lines[2].replace("alice", "bob")), "changed 3");
    assert_eq!(edited(&|lines| lines[4] = lines[4].replace("alice", "bob")), "changed 5");
    assert_eq!(edited(&|lines| lines[4].insert(0, 'x')), "changed 5");
    assert_eq!(edited(&|lines| drop(lines.remove(2))), "missing 3");
    assert_eq!(edited(&|lines| drop(lines.remove(0))), "moved 1");
    assert_eq!(edited(&|lines| lines.swap(3, 4)), "missing 4, out-of-order 5");
    assert_eq!(edited(&|lines| lines.push(lines[4].clone())), "out-of-order 6");
    assert_eq!(edited(&|lines| lines.insert(0, UNSIGNED.into())), "unsigned 1");
    assert_eq!(edited(&|lines| lines.insert(2, UNSIGNED.into())), "unsigned 3");
    assert_eq!(edited(&|lines| lines.insert(2, "a note".into())), "changed 3");
    assert_eq!(edited(&|lines| lines.insert(0, "a note".into())), "changed 1");
    assert_eq!(edited(&|lines| lines.insert(0, format!("null {UNSIGNED}"))), "unsigned 1");
    assert_eq!(edited(&|lines| *lines = vec!["compressed".into()]), "unsigned 1");
    assert_eq!(edited(&|lines| lines.push("a note".into())), "changed 6");
    assert_eq!(edited(&|lines| lines.insert(2, stranger.clone())), "unknown-key 3");
    assert_eq!(
        edited(&|lines| lines.iter_mut().for_each(|line| *line = without_signature(line))),
        "unsigned 1"
    );
    assert_eq!(
        edited(&|lines| lines[4] += &format!("{}{UNSIGNED}", " ".repeat(4 << 20))),
        "changed 5"
    );
}

#[test]
fn no_change_of_one_byte_goes_unseen() {
    let test = TestLog::with(3);
    let log = test.lines().join("\n").into_bytes();
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(16),
        failure_persistence: None,
        ..Default::default()
    };
    proptest!(config, |(index in 0..log.len(), bit in 0..8u8)| {
        let mut changed = log.clone();
        changed[index] ^= 1 << bit;
        let mut verifier = test.verifier();
        verifier.add_file("log", &changed[..]).unwrap();
        prop_assert!(verifier.finish().fault_count > 0);
    });
}

#[test]
fn the_chain_runs_on_through_rotation_and_several_writers() {
    let test = TestLog::with(2);
    let first = test.rotate();

    std::thread::scope(|scope| {
        for name in ["calls.jsonl", "calls.jsonl", "./calls.jsonl"] {
            let log = CallLog::at(&Home::at(test.folder.path()), test.folder.path().join(name));
            scope.spawn(move || (0..20).for_each(|_| log_a_call(&log)));
        }
    });
    let second = test.rotate();
    test.add(1);
    let third = test.lines();
    assert_eq!(second.len(), 60);
    assert!(test.faults(&[&first, &second, &third]).is_empty());
    assert!(test.faults(&[&[&first[..], &second, &third].concat()]).is_empty());
    assert!(test.faults(&[&second]).is_empty());
    assert_eq!(test.faults(&[&first, &third]), ["missing 1"]);
    assert_eq!(test.faults(&[&first[..1], &second]), ["missing 1"]);
    assert_eq!(test.faults(&[&third, &first]), ["out-of-order 1"]);
}

#[test]
fn calls_that_a_link_diverts_leave_a_gap_and_a_new_key_continues_the_chain() {
    let test = TestLog::with(1);
    let path = |name| test.folder.path().join(name);
    test.rotate();
    std::os::unix::fs::symlink(path("elsewhere"), test.log.path()).unwrap();
    let restarted = || CallLog::in_home(&Home::at(test.folder.path()));
    log_a_call(&restarted());
    fs::rename(path("rotated"), test.log.path()).unwrap();
    fs::remove_file(test.log.audit_folder().key_path()).unwrap();
    log_a_call(&restarted());
    assert_eq!(test.faults(&[&test.lines()]), ["missing 2"]);
}

#[test]
fn two_hosts_that_share_a_file_vouch_for_each_others_lines() {
    let test = TestLog::with(1);
    let other = CallLog::at(&Home::at(test.folder.path().join("other")), test.log.path());
    log_a_call(&other);
    test.add(1);
    let keys = [&test.log, &other].map(|log| log.audit_folder().public_keys().unwrap().remove(0));
    let mut lines = test.lines();
    assert!(faults_of(LogVerifier::new(keys.clone()), &[&lines]).is_empty());
    lines.remove(1);
    assert_eq!(faults_of(LogVerifier::new(keys), &[&lines]), ["moved 2"]);
}

#[test]
fn a_cut_off_end_shows_against_a_checkpoint_this_hosts_memory_or_the_next_call() {
    let test = TestLog::with(3);
    let lines = test.lines();
    let against = |checkpoint: &str, files: &[&[String]]| {
        let mut verifier = test.verifier();
        verifier.add_checkpoint(checkpoint.as_bytes()).unwrap();
        faults_of(verifier, files)
    };
    assert!(test.faults(&[&lines[..2]]).is_empty());
    assert!(against(&lines[1], &[&lines]).is_empty());
    assert_eq!(against(&lines[2], &[&lines[..2]]), ["cut-off"]);
    assert_eq!(against(&lines[2], &[]), ["cut-off"]);
    for forged in ["", UNSIGNED, &lines[2].replace("alice", "bob")] {
        assert!(test.verifier().add_checkpoint(forged.as_bytes()).is_err());
    }
    let mut on_host = test.verifier();
    test.log.expect_end_in(&mut on_host).unwrap();
    assert_eq!(faults_of(on_host, &[&lines[..2]]), ["cut-off"]);

    fs::write(test.log.path(), lines[..2].join("\n")).unwrap();
    test.add(1);
    assert_eq!(test.faults(&[&test.lines()]), ["missing 3"]);
    let last = test.rotate().pop().unwrap();
    test.add(1);
    assert!(against(&last, &[&test.lines()]).is_empty());
    assert_eq!(against(&lines[0], &[&test.lines()]), ["missing"]);
}

#[test]
fn a_history_that_a_thief_of_the_key_rewrote_differs_from_the_checkpoint() {
    let test = TestLog::with(1);
    let end = test.log.state.read_end().unwrap().unwrap();
    let start = fs::read(test.log.path()).unwrap();
    test.add(1);
    let checkpoint = test.lines().pop().unwrap();
    test.log.state.lock().unwrap().0.save(&end).unwrap();
    fs::write(test.log.path(), start).unwrap();
    test.add(1);
    let mut verifier = test.verifier();
    verifier.add_checkpoint(checkpoint.as_bytes()).unwrap();
    assert_eq!(faults_of(verifier, &[&test.lines()]), ["forked 2"]);
}

#[test]
fn the_first_record_fixes_the_unsigned_lines_above_it_and_no_later_one_does() {
    let test = TestLog::with(0);
    fs::write(test.log.path(), format!("\u{feff}{UNSIGNED}\r\n\r\n{UNSIGNED}")).unwrap();
    test.add(2);
    let mut verifier = test.verifier();
    verifier.add_file("log", &fs::read(test.log.path()).unwrap()[..]).unwrap();
    let found = verifier.finish();
    assert_eq!((found.older_calls, found.records, found.fault_count), (2, 2, 0));
    assert_eq!(test.faults(&[&test.lines()[1..]]), ["unsigned 2"]);

    fs::write(test.log.path(), UNSIGNED).unwrap();
    test.add(1);
    assert_eq!(test.faults(&[&test.lines()]), ["unsigned 1"]);
}

#[test]
fn a_writer_that_is_killed_at_any_step_leaves_one_line_for_its_call() {
    let test = TestLog::with(1);
    let lines_of = |id: &str| test.lines().iter().filter(|line| line.contains(id)).count();

    let while_running = test.abandon_a_call();
    assert!(!test.log.unfinished().unwrap()[0].is_running);
    test.log.check().unwrap();
    assert!(test.lines()[1].contains(r#""code":"interrupted""#));

    let in_mid_line = test.abandon_a_call();
    let mut file = fs::File::options().append(true).open(test.log.path()).unwrap();
    file.write_all(&test.log.unfinished().unwrap()[0].line.as_bytes()[..500]).unwrap();
    test.log.check().unwrap();

    let after_its_line = test.abandon_a_call();
    let call = test.log.unfinished().unwrap().remove(0);
    let state = &test.log.state;
    let end = state.read_end().unwrap().unwrap();
    test.log.check().unwrap();
    let (locked, _) = state.lock().unwrap();
    locked.save(&end).unwrap();
    state.start(&locked, &call.id, &call.line).unwrap();
    drop(locked);
    test.add(1);

    assert_eq!([while_running, in_mid_line, after_its_line].map(|id| lines_of(&id)), [1; 3]);
    assert!(test.lines().len() == 5 && test.faults(&[&test.lines()]).is_empty());
    assert!(test.log.unfinished().unwrap().is_empty());
}

#[test]
fn a_full_device_or_a_key_that_others_can_read_fails_the_check() {
    let test = TestLog::with(1);
    let home = Home::at(test.folder.path());
    let fault = |log: CallLog| log.check().unwrap_err().to_string();
    assert!(fault(CallLog::at(&home, "/dev/full")).contains("No space left"));
    let readable = std::os::unix::fs::PermissionsExt::from_mode(0o640);
    fs::set_permissions(test.log.audit_folder().key_path(), readable).unwrap();
    assert!(fault(CallLog::in_home(&home)).contains("chmod 600"));
}
