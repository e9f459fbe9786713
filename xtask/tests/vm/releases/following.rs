//! Tests what a host does with the releases in a folder.

use ampoule_admission::bundle::Bundle;
use ampoule_admission::catalogue::{Catalogue, ReleaseBundles};
use ampoule_store::remote::{Place, Repository};
use ampoule_test_support::host::*;
use serde_json::json;

use super::{folder_of, follower_of, publish, publisher_of};

#[test]
fn a_sync_says_what_changed_and_old_images_can_be_pruned() {
    let publisher = publisher_of("release", &["one", "two", "three"]);
    let host = follower_of(&publisher, &folder_of(&publisher));
    assert_eq!(host.current_images(), ["one-1", "three-1", "two-1"]);
    let unchanged = host.ampoule("sync").passes();
    assert!(
        unchanged.text().starts_with("release: release 1, valid until")
            && unchanged.stderr.is_empty(),
        "{unchanged:?}"
    );

    publish(&publisher, "release --remove three", &["one", "four"], 2).passes();
    let synced = host.ampoule("sync").fails(0, "fetching one");
    for line in [
        "four: added 1.8.2-r2",
        "one: 1.8.2-r1 (",
        ") → 1.8.2-r2",
        "three: withdrawn",
        "release 2 (was 1)",
        "3 tool(s) up to date",
    ] {
        assert!(synced.text().contains(line), "{line}: {synced:?}");
    }
    assert_eq!(host.current_images(), ["four-2", "one-2", "two-1"]);
    host.ampoule("verify three").fails(125, "three points at no image");
    assert!(host.ampoule("doctor").ran().text().contains("release 2, 3 tool(s)"));

    publish(&publisher, "release", &["one"], 3).passes();
    let report = host.ampoule("sync --json").passes().json();
    let report = &report["catalogues"][0];
    assert_eq!(
        (&report["serial"], &report["changes"]["one"]["change"]),
        (&json!(3), &json!("moved"))
    );
    let stored = || host.names_in("home/store/images").len();
    host.ampoule("prune --dry-run").fails(0, "would remove three@sha256:");
    assert_eq!(stored(), 6);
    host.ampoule("prune --keep 1")
        .fails(0, &format!("removed one@{}", publisher.tiny_image("one", 1)));
    assert_eq!(stored(), 5);
    host.ampoule("prune").passes();
    assert_eq!(stored(), 3);

    host.ampoule(&format!("follow {} --publisher a --keep 0", folder_of(&publisher))).passes();
    publish(&publisher, "release", &["two"], 2).passes();
    assert!(host.ampoule("sync").passes().text().contains("two: pruned 1.8.2-r1"));
    host.ampoule("verify --all").passes();
}

#[test]
fn a_sync_repairs_a_store_that_was_changed_by_hand() {
    let publisher = publisher_of("release", &["one", "two"]);
    let host = follower_of(&publisher, &folder_of(&publisher));
    publish(&publisher, "release", &["one"], 2).passes();
    host.ampoule("sync").passes();
    host.ampoule(&format!("use one@{}", publisher.tiny_image("one", 1))).passes();
    host.write(
        &format!("home/store/images/{}/image.tar.zst", publisher.tiny_image("two", 1).hex()),
        "cut",
    );
    host.ampoule("sync").passes();
    assert_eq!(host.current_images(), ["one-2", "two-1"]);
    host.ampoule("verify --all").passes();
}

#[test]
fn following_changes_nothing_unless_the_release_passes() {
    let publisher = publisher_of("release", &["one"]);
    let stranger = Signatory::new();
    let host = Host::new();
    let follow = |flags: String| host.ampoule(&format!("follow {} {flags}", folder_of(&publisher)));
    let [a, b] = [publisher.named("a"), stranger.named("b")];
    for (flags, status, message) in [
        (format!("--publisher {b}"), 126, "signed by a key that the policy does not trust"),
        (format!("--publisher {b} --signer {a} --quorum 1"), 126, "its publisher is \"b\""),
        (format!("--publisher {a} --signer {b}"), 125, "--quorum"),
        (format!("--publisher {a} --quorum 2"), 125, "at most the number of its signers, 1"),
        (
            format!("--publisher {a} --signer {} --quorum 2", publisher.named("b")),
            125,
            "one holder gets one vote",
        ),
        (format!("--publisher {a} --publisher {b}"), 125, "a catalogue has one publisher"),
        (format!("--publisher {a} --minimum-serial 2"), 126, "that would be a rollback"),
        (format!("--publisher {a} --tool on"), 125, "cannot take on: the catalogue has no image"),
        (
            format!("--publisher {a} --name staging"),
            126,
            "it is the catalogue release, not staging",
        ),
        ("--publisher nobody".into(), 125, "no signer is named \"nobody\""),
        ("--publisher https://example.org/key.pub".into(), 125, "add --issuer"),
    ] {
        follow(flags).fails(status, message);
        assert!(!host.path("home/policy.toml").exists());
    }
    host.ampoule("sync").fails(125, "follows no catalogue");
    host.ampoule(&format!("follow . --publisher {a}")).fails(125, "is not an OCI layout");
    host.ampoule(&format!("follow https://example.org/tools --publisher {a}"))
        .fails(125, "with no scheme");
}

#[test]
fn a_name_has_one_source_and_each_catalogue_has_its_own_parties() {
    let first = publisher_of("release", &["one", "shared"]);
    let second = publisher_of("./release --name second", &["two", "shared"]);
    let host = follower_of(&first, &folder_of(&first));
    let follow_second = format!("follow {} --publisher {}", folder_of(&second), second.named("b"));
    host.ampoule(&follow_second)
        .fails(125, "cannot take shared: this host takes a tool of that name from release");
    host.ampoule(&format!("{follow_second} --except shared")).passes();

    // A clash that comes later stops only that tool.
    let local = Signatory::new();
    local.tiny_image("own", 1);
    host.ampoule("trust add").arg(local.public_key()).passes();
    host.ampoule("add").arg(local.host.path("own-1")).passes();
    publish(&second, "release", &["one", "own", "two"], 2).passes();
    let synced = host
        .ampoule("sync")
        .fails(125, "one is not up to date: this host takes a tool of that name");
    synced.ended(
        125,
        "own is not up to date: the store has a tool of that name which the publisher did not sign",
    );
    assert_eq!(host.current_images(), ["one-1", "own-1", "shared-1", "two-2"]);
    host.ampoule("add")
        .arg(second.host.path("one-2"))
        .fails(126, "one comes from release, whose signers alone count");

    host.ampoule("trust remove b").fails(125, "the catalogue second cannot do without \"b\"");
    host.ampoule("unfollow secnd").fails(125, "did you mean");
    host.ampoule("unfollow second").fails(0, "two: withdrawn");
    assert_eq!(host.current_images(), ["one-1", "own-1", "shared-1"]);
    assert!(!host.read("home/policy.toml").contains("\"b\""));
    host.ampoule(&format!("follow {} --publisher a --tool one", folder_of(&first))).passes();
    assert_eq!(host.current_images(), ["one-1", "own-1"]);
}

#[test]
fn a_host_that_added_the_publishers_images_by_hand_can_start_to_follow() {
    let publisher = publisher_of("release", &["one"]);
    let host = Host::new();
    host.ampoule("trust add --name a").arg(publisher.public_key()).passes();
    host.ampoule("add").arg(publisher.host.path("one-1")).passes();
    host.add_to_policy("# Our own comment.");
    publisher.xtask(&format!("revoke --measurement {}", publisher.tiny_image("one", 1))).passes();
    publish(&publisher, "release --revocations revocations.sigstore.json", &["one"], 2).passes();

    let follow = format!("follow {} --publisher a", folder_of(&publisher));
    host.ampoule(&follow).passes();
    assert_eq!(host.current_images(), ["one-2"]);
    host.ampoule("add").arg(publisher.host.path("one-1")).fails(126, "is revoked");
    assert!(host.read("home/policy.toml").contains("# Our own comment."));

    // The publisher is still trusted by itself, but cannot shed a quorum by withdrawing the tool.
    let second = Signatory::new();
    let with_quorum = format!("{follow} --signer {} --quorum 2", second.named("b"));
    host.ampoule(&with_quorum)
        .fails(126, "the policy also trusts a for tools outside this catalogue");
    publisher.xtask("publish release --remove one").passes();
    host.ampoule("sync").passes();
    host.ampoule("add").arg(publisher.host.path("one-2")).fails(126, "1 of the 2 parties");
    host.ampoule(&follow).fails(0, "its quorum was 2 among a, b, and is now lower");
}

#[test]
fn a_revocation_holds_at_once_and_only_the_publisher_can_lift_it() {
    let publisher = publisher_of("release", &["one", "two"]);
    let host = follower_of(&publisher, &folder_of(&publisher));
    publish(&publisher, "release", &["two"], 2).passes();
    let revoked = publisher
        .xtask("revoke --at release --component zlib<1.2 --component zlibb")
        .fails(0, "Stopping one");
    assert!(
        !revoked
            .ended(0, "`zlibb` matches nothing: no released image")
            .stderr
            .contains("Stopping two")
    );
    let synced = host
        .ampoule("sync")
        .fails(126, "one is not up to date: the policy refuses its image: it contains zlib 1.1");
    assert!(synced.text().contains("revoked: zlib"), "{synced:?}");
    host.ampoule("verify one").fails(126, "is revoked");
    host.ampoule("verify two").passes();
    host.ampoule("sync").fails(126, "one is not up to date");

    publisher.xtask("revoke --at release --start-over").passes();
    assert!(host.ampoule("sync").passes().text().contains("no longer revoked: zlib"));
    host.ampoule("verify one").passes();

    host.write(
        &format!("home/catalogues/{}/release.json", host.names_in("home/catalogues")[0]),
        "{",
    );
    host.ampoule("verify one").fails(126, "the release of release is damaged");
    // An `unfollow` that is killed can leave the record without its entry in the policy.
    host.write("home/policy.toml", "format = 1");
    host.ampoule("unfollow release").passes();
    host.ampoule("unfollow release").fails(125, "is not followed");
}

#[test]
fn an_expired_release_is_refused_and_the_tools_keep_running() {
    let publisher = publisher_of("release", &["one"]);
    let host = follower_of(&publisher, &folder_of(&publisher));
    publish(&publisher, "release --valid-for 1ms", &["one"], 2).passes();
    eventually("the expiry", || Some(host.ampoule("sync").ran()).filter(|sync| sync.status != 0))
        .ended(126, "it expired at");
    host.ampoule("verify one").passes();
}

#[test]
fn one_tool_under_anothers_name_is_refused() {
    let publisher = publisher_of("release", &["one", "two"]);
    let repository =
        Repository::for_writing(&Place::Path(publisher.host.path("release")), false).unwrap();
    let bundles = repository.read_release("latest").unwrap().unwrap();
    let statement = Bundle::parse(&bundles.catalogue).unwrap().unverified_statement().unwrap();
    let mut catalogue = Catalogue::from_statement(&statement).unwrap();
    let of_two = catalogue.tools[&"two".parse().unwrap()].clone();
    catalogue.tools.insert("one".parse().unwrap(), of_two);
    let forged = ReleaseBundles::new(
        publisher.party.0.sign(&catalogue.to_statement()).unwrap(),
        bundles.list,
    );
    repository
        .put_manifests(&[(Some("latest".into()), repository.put_release(&forged).unwrap())])
        .unwrap();

    let host = Host::new();
    host.ampoule(&format!("follow {} --publisher {}", folder_of(&publisher), publisher.named("a")))
        .fails(126, "one is not up to date: the image that is listed for it is two 1.8.2");
    assert_eq!(host.current_images(), ["two-1"]);
}

#[test]
fn one_file_carries_a_release_to_a_host_with_no_network() {
    let publisher = publisher_of("release", &["one", "two"]);
    let courier = Host::new();
    courier
        .ampoule(&format!(
            "follow {} --no-sync --publisher {}",
            folder_of(&publisher),
            publisher.named("a")
        ))
        .passes();
    courier
        .ampoule("export first.tar")
        .fails(0, "wrote release 1 of release to first.tar, with 2 tool(s)");
    publish(&publisher, "release", &["one"], 2).passes();
    courier.ampoule("export second.tar").passes();
    assert_eq!(courier.names_in("."), ["first.tar", "home", "second.tar"]);
    assert_eq!(courier.current_images(), [""; 0]);

    let file = |name: &str| courier.path(name).display().to_string();
    Host::new()
        .ampoule(&format!("import {}", file("first.tar")))
        .fails(125, "follows no catalogue");
    let host = follower_of(&publisher, &file("first.tar"));
    let mut bytes = std::fs::read(file("second.tar")).unwrap();
    host.write("cut.tar", &bytes[..bytes.len() / 2]);
    host.ampoule("import cut.tar").fails(125, "a whole file from `ampoule export`");
    let image = std::fs::read(publisher.host.path("one-2/image.tar.zst")).unwrap();
    let at = bytes.windows(image.len()).position(|window| window == image).unwrap();
    bytes[at + 20] ^= 1;
    host.write("changed.tar", bytes);
    host.ampoule("import changed.tar").fails(125, "cannot fetch one, so no tool has moved");

    host.ampoule(&format!("import {}", file("second.tar"))).passes();
    host.ampoule(&format!("import {}", file("first.tar"))).fails(126, "that would be a rollback");
    assert_eq!(host.current_images(), ["one-2", "two-1"]);
    let stranger = publisher_of("release", &["one"]);
    host.ampoule(&format!("import {}", folder_of(&stranger)))
        .fails(126, "its signature does not count");
}
