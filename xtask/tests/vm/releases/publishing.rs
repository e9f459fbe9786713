//! Tests what `publish` makes of the last release, in a folder.

use ampoule_test_support::advisories::{critical, osv};
use ampoule_test_support::host::*;

use super::{folder_of, follower_of, publish, publisher_of};

#[test]
fn a_publisher_rolls_back_only_on_purpose() {
    let publisher = publisher_of("release", &["one", "two"]);
    publish(&publisher, "release", &["one", "two"], 2).passes();
    let host = follower_of(&publisher, &folder_of(&publisher));
    publish(&publisher, "release", &["one"], 1).fails(1, "give --roll-back");
    publisher.xtask("publish release --from 1").fails(1, "give --roll-back");
    publisher
        .xtask("publish release --from 7 --roll-back")
        .fails(1, "there is no release at the tag latest.7");
    publisher
        .xtask("publish release --from 1 --tool one --roll-back")
        .fails(0, "release 3 of release");
    host.ampoule("sync").passes();
    assert_eq!(host.current_images(), ["one-1", "two-2"]);

    publisher
        .xtask(&format!("revoke --at release --measurement {}", publisher.tiny_image("two", 1)))
        .passes();
    publisher
        .xtask("publish release --from 1 --roll-back")
        .fails(1, "the release's own list revokes this image of two");
}

#[test]
fn a_publisher_signs_nothing_that_another_party_put_there() {
    let publisher = publisher_of("release", &["one"]);
    let rebuilder = Signatory::new();
    publisher.host.ampoule("trust add").arg(rebuilder.public_key()).passes();
    rebuilder.tiny_image("two", 1);
    publisher
        .xtask("publish release")
        .arg(rebuilder.host.path("two-1"))
        .fails(1, "you have not signed it");

    let forge = format!("publish {} two-1", folder_of(&publisher));
    rebuilder.xtask(&forge).fails(1, "refusing to build on the release that is there");
    rebuilder.xtask(&format!("{forge} --start-over --serial 2")).passes();
    publisher.xtask("publish release").fails(1, "refusing to build on the release that is there");
    publisher.xtask("publish release one-1 --start-over --serial 3").passes();
    assert_eq!(follower_of(&publisher, &folder_of(&publisher)).current_images(), ["one-1"]);
}

#[test]
fn a_publisher_can_move_to_a_new_key_and_revoke_the_old_one() {
    let old = publisher_of("release", &["one"]);
    let address = folder_of(&old);
    let host = follower_of(&old, &address);
    let new = Signatory::new();
    host.ampoule("trust add --name a").arg(new.public_key()).passes();
    for key in [old.public_key(), new.public_key()] {
        new.host.ampoule("trust add --name us").arg(key).passes();
    }
    publish(&new, &address, &["one"], 1).fails(1, "give --other-credentials");
    publish(&new, &address, &["one"], 1).arg("--other-credentials").passes();
    let revoke = format!("revoke --at {address} --public-key {}", old.party.fingerprint());
    new.xtask(&revoke.replace(&old.party.fingerprint().to_string(), "ampoule.pub"))
        .fails(1, "sign with its successor");
    new.xtask(&revoke).passes();
    host.ampoule("sync").passes();

    publish(&old, "release --start-over --serial 9", &["one"], 2).passes();
    host.ampoule("sync").fails(126, "which is revoked");
    new.xtask(&format!("publish {address} --other-credentials")).fails(1, "which is revoked");
    host.ampoule("verify one").passes();
}

#[test]
fn a_renewal_scans_every_image_again_and_a_finding_stops_a_host() {
    let publisher = publisher_of("release", &["one"]);
    publish(&publisher, "release", &["two"], 5).passes();
    let host = Host::new();
    host.ampoule(&format!(
        "follow {} --no-sync --publisher {}",
        folder_of(&publisher),
        publisher.named("release")
    ))
    .passes();
    host.add_to_policy(SCAN_RULE);
    host.ampoule("sync").fails(126, "0 of the 1 scan(s)");

    publisher
        .xtask("publish release --advisories absent")
        .fails(1, "the release is published, but with no new scan of one, two");
    publisher.host.write_feeds();
    publisher.xtask("publish release --advisories feeds").fails(0, "one: 0 open finding(s)");
    host.ampoule("sync").passes();

    publisher.host.publish(&critical(osv(
        "RUSTSEC-2026-0001",
        "crates.io",
        "zlib",
        "introduced 0, fixed 1.3.0",
    )));
    publisher.xtask("publish release --advisories feeds").fails(0, "one: 1 open finding(s)");
    let synced = host.ampoule("sync").fails(126, "RUSTSEC-2026-0001 (critical) is open in zlib");
    assert!(synced.text().contains("two: new scan from \"release\""), "{synced:?}");
    host.ampoule("verify one").fails(126, "RUSTSEC-2026-0001");
}

#[test]
fn mistakes_change_nothing() {
    let publisher = publisher_of("release", &["one"]);
    let index = publisher.host.read("release/index.json");
    for (words, message) in [
        ("empty", "there is no release there to renew"),
        ("one-1 one-1", "holds other files"),
        ("release one-1 ./one-1", "one is named twice"),
        ("release --remove on", "the release has no on to remove"),
        ("release --serial 1", "the serial must be above 1"),
        ("release --name other", "hosts follow it by that name"),
        ("release no-such-tool", "no-such-tool"),
    ] {
        publisher.xtask(&format!("publish {words}")).fails(1, message);
    }
    std::fs::remove_file(
        publisher
            .host
            .path(&format!("release/blobs/sha256/{}", publisher.tiny_image("one", 1).hex())),
    )
    .unwrap();
    publisher.xtask("publish release").fails(1, "a file of one is missing there");
    assert_eq!(publisher.host.read("release/index.json"), index);
}
