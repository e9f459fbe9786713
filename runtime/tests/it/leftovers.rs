//! Tests that what a killed command leaves in the home is removed, and that nothing else is.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Command;

use ampoule_base::{Digest, files, temporary};

use crate::store::write_image;
use crate::support::{Host, assert_passes, assert_prints, trusted_key};

fn paths_in(host: &Host) -> BTreeSet<String> {
    let listing = Command::new("find").current_dir(host.0.path()).output().unwrap().stdout;
    String::from_utf8(listing).unwrap().lines().map(String::from).collect()
}

/// Runs the command until it writes to a file, which the kernel then kills it for.
fn kill_at_first_write(host: &Host, words: &str) {
    let status = Command::new("sh")
        .args(["-c", &format!("ulimit -c 0; ulimit -f 0; exec \"$0\" {words}")])
        .arg(env!("CARGO_BIN_EXE_ampoule"))
        .env("AMPOULE_HOME", host.0.path())
        .current_dir(host.0.path())
        .output()
        .unwrap()
        .status;
    assert!(status.signal().is_some(), "{words} ended with {status}");
}

fn plant(host: &Host, name: &str) -> PathBuf {
    let path = host.0.path().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, "part").unwrap();
    path
}

#[test]
fn the_next_command_removes_the_leftovers_of_a_killed_one() {
    let host = Host::empty();
    let key = trusted_key(&host, "release");
    for version in ["1", "2"] {
        write_image(&host, version, &key, version, "");
    }
    assert_passes(&host, "add 1");
    let other = ampoule_admission::sign::SigningKey::generate().unwrap();
    fs::write(host.0.path().join("other.pub"), other.public_key().to_string()).unwrap();
    let before = paths_in(&host);
    for killed in ["add 2", "add 1", "trust add other.pub"] {
        for (next, status) in [("list", 0), ("run absent", 125)] {
            kill_at_first_write(&host, killed);
            assert_ne!(paths_in(&host), before, "{killed}");
            assert_prints(&host, next, "", status);
            assert_eq!(paths_in(&host), before, "{killed}, then {next}");
        }
    }

    kill_at_first_write(&host, "add 2");
    drop(ampoule_store::Home::at(host.0.path()).store().lock().unwrap());
    assert_eq!(paths_in(&host), before);
}

#[test]
fn leftovers_of_the_first_release_are_removed_and_the_users_files_stay() {
    let host = Host::of_first_format();
    let stored = host.0.path().join("store/images").read_dir().unwrap().next().unwrap().unwrap();
    let stored = format!("store/images/{}", stored.file_name().display());
    let [unlisted, annotated] = ["unlisted", "annotated"].map(|seed| Digest::of(seed).hex());
    for own in [
        ".tmpbackup",
        ".tmpBackup",
        ".tmp-notes",
        "notes/.tmpa1B2c3",
        ".tmpa1B2c4/file",
        "scans/README",
        &format!("catalogues/{unlisted}/downloads/{unlisted}"),
        "store/images/mine/image.tar.zst",
        &format!("store/images/{annotated}/notes.txt"),
    ] {
        plant(&host, own);
    }
    let before = paths_in(&host);
    for leftover in [
        ".tmpa1B2c3",
        "store/tools/.tmpabcdef",
        &format!("catalogues/{unlisted}/.ampoule-a1B2c3a1B2c3.partial"),
        &format!("catalogues/{unlisted}/downloads/.ampoule-a1B2c3a1B2c3.partial"),
        &format!("{stored}/.tmpQ0q0Q0"),
        &format!("scans/{unlisted}/.tmpQ0q0Q0"),
        &format!("store/images/{unlisted}/image.tar.zst"),
        &format!("store/images/{unlisted}/{unlisted}.sigstore.json"),
        &format!("store/images/{annotated}/image.tar.zst"),
    ] {
        plant(&host, leftover);
    }
    assert_prints(&host, "list", "tiny", 0);
    assert_eq!(paths_in(&host), before);
}

#[test]
fn no_leftover_is_removed_that_a_writer_or_a_damaged_list_may_own() {
    let host = Host::of_first_format();
    let home = host.0.path();
    let in_progress = temporary::create_in(home, 0o644).unwrap();
    let locks = [home, &home.join("store")].map(|folder| files::lock_folder(folder).unwrap());
    let policy = plant(&host, ".tmpa1B2c3");
    let image = plant(&host, &format!("store/images/{}/image.tar.zst", Digest::of("new").hex()));
    assert_passes(&host, "trust list");
    assert!(in_progress.path().exists() && policy.exists() && image.exists());

    locks.iter().for_each(|lock| lock.unlock().unwrap());
    let damaged = plant(&host, "store/tools/new.json");
    assert_passes(&host, "trust list");
    assert!(!policy.exists() && image.exists());
    fs::remove_file(damaged).unwrap();
    assert_passes(&host, "trust list");
    assert!(!image.exists());
}
