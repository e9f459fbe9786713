//! Tests releases on a real registry, with a proxy before it that counts requests and breaks some.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, mpsc};

use ampoule_store::release::image_tag;
use ampoule_test_support::host::*;
use serde_json::json;

use super::{follower_of, publish, publisher_of};

fn blob_downloads(requests: &[String]) -> usize {
    requests.iter().filter(|line| line.starts_with("GET") && line.contains("/blobs/")).count()
}

/// Has `voter` push its own bundles for one of the release's tiny images.
fn vote(voter: &Signatory, address: &str, tool: &str, revision: u32) {
    let tag = image_tag(&tool.parse().unwrap(), voter.tiny_image(tool, revision));
    voter.host.ampoule("trust add ampoule.pub").passes();
    voter.host.ampoule(&format!("push ./{tool}-{revision} {address}:{tag}")).passes();
}

#[test]
#[ignore = "needs docker-registry"]
fn a_sync_fetches_only_what_changed() {
    let registry = ProxiedRegistry::start();
    let address = registry.address("tools");
    let publisher = publisher_of(&address, &["one", "two"]);
    let rebuilder = Signatory::new();
    let host = Host::new();
    let parties = format!(
        "--publisher {} --signer {} --quorum 2",
        publisher.named("a"),
        rebuilder.named("b")
    );
    host.ampoule(&format!("follow {address} {parties}")).fails(126, "1 of the 2 parties");
    let downloads = |status| {
        blob_downloads(&registry.requests_during(|| host.ampoule("sync").fails(status, "")))
    };
    assert_eq!(downloads(126), 0);
    vote(&rebuilder, &address, "one", 1);
    assert_eq!(downloads(126), 2);
    assert_eq!(host.current_images(), ["one-1"]);
    vote(&rebuilder, &address, "two", 1);
    assert_eq!(downloads(0), 2);
    // It asks for the release, whether there is a referrers API, and each image's referrers.
    let requests = registry.requests_during(|| host.ampoule("sync").passes());
    assert!(blob_downloads(&requests) == 0 && requests.len() <= 5, "{requests:?}");

    // The catalogue, the list, one image and its two bundles are new. The old image stays current.
    publish(&publisher, &address, &["one"], 2).passes();
    assert_eq!(downloads(126), 5);
    assert_eq!(host.current_images(), ["one-1", "two-1"]);
    host.ampoule("verify one").passes();
    vote(&rebuilder, &address, "one", 2);
    assert_eq!(downloads(0), 2);
    let folder = format!("home/catalogues/{}/downloads", host.names_in("home/catalogues")[0]);
    assert_eq!(host.names_in(&folder).len(), 2);

    host.ampoule("export release.tar").passes();
    let air_gapped = Host::new();
    air_gapped
        .ampoule(&format!("follow {} {parties}", host.path("release.tar").display()))
        .passes();
    assert_eq!(air_gapped.current_images(), ["one-2", "two-1"]);
}

#[test]
#[ignore = "needs docker-registry"]
fn a_release_that_is_cut_short_leaves_the_last_one_whole() {
    let registry = ProxiedRegistry::start();
    let address = registry.address("tools");
    let publisher = publisher_of(&address, &["one", "two"]);
    let mut next = publish(&publisher, &address, &["one", "two"], 2);
    // Each try gets a few more writes than the last, until one is enough to finish.
    for allowed in (0..).step_by(3) {
        let writes = AtomicUsize::new(0);
        registry.intercept(move |request| {
            let is_cut = request.head.starts_with("PUT")
                && writes.fetch_add(1, Ordering::Relaxed) >= allowed;
            is_cut.then(|| last_response("403 Forbidden", ""))
        });
        let status = next.ran().status;
        let expected = if status == 0 { ["one-2", "two-2"] } else { ["one-1", "two-1"] };
        assert_eq!(follower_of(&publisher, &address).current_images(), expected);
        if status == 0 {
            return assert!(allowed > 6);
        }
    }
}

#[test]
#[ignore = "needs docker-registry"]
fn of_two_publishers_at_once_one_is_told_to_run_again() {
    let registry = ProxiedRegistry::start();
    let address = registry.address("tools");
    let publisher = publisher_of(&address, &["one"]);
    let other = Mutex::new(Some(publish(
        &publisher,
        &format!("{}/tools --name {address}", registry.direct),
        &["two"],
        1,
    )));
    registry.intercept(move |request| {
        other
            .lock()
            .unwrap()
            .take_if(|_| request.head.starts_with("PUT"))
            .map(|mut other| other.passes());
        None
    });
    publish(&publisher, &address, &["three"], 1)
        .fails(1, "another release was published there meanwhile");
    publish(&publisher, &address, &["three"], 1).passes();
    assert_eq!(follower_of(&publisher, &address).current_images(), ["one-1", "three-1", "two-1"]);
}

#[test]
#[ignore = "needs docker-registry"]
fn a_sync_that_is_killed_or_denied_a_file_moves_nothing_and_loses_nothing() {
    let registry = ProxiedRegistry::start();
    let address = registry.address("tools");
    let publisher = publisher_of(&address, &["one", "two"]);
    let host = follower_of(&publisher, &address);
    publish(&publisher, &address, &["one", "two"], 2).passes();
    publisher
        .xtask(&format!("revoke --at {address} --measurement {}", publisher.tiny_image("one", 1)))
        .passes();

    let last_image = publisher.tiny_image("two", 2).hex();
    let (reached, wait) = mpsc::channel();
    let (release, held) = mpsc::channel::<()>();
    let held = Mutex::new(held);
    let wanted = last_image.clone();
    registry.intercept(move |request| {
        request.path().ends_with(&wanted).then(|| {
            let _ = reached.send(());
            let _ = held.lock().unwrap().recv();
            last_response("404 Not Found", "")
        })
    });
    let sync = host.ampoule("sync").start();
    wait.recv().unwrap();
    drop((sync, release));
    host.ampoule("sync").fails(125, "cannot fetch two, so no tool has moved");
    assert_eq!(host.current_images(), ["one-1", "two-1"]);
    host.ampoule("verify one").fails(126, "is revoked");
    host.ampoule("verify two").passes();

    registry.intercept(|_| None);
    let requests = registry.requests_during(|| host.ampoule("sync").passes());
    assert!(
        blob_downloads(&requests) == 3 && requests.concat().contains(&last_image),
        "{requests:?}"
    );
    assert_eq!(host.current_images(), ["one-2", "two-2"]);
}

#[test]
#[ignore = "needs docker-registry"]
fn a_registry_cannot_withhold_the_publishers_bundles_or_serve_another_catalogue() {
    let registry = ProxiedRegistry::start();
    let address = registry.address("tools");
    let publisher = publisher_of(&address, &["one"]);
    let sbom = ampoule_base::Digest::of(publisher.host.read("one-1/sbom.sigstore.json")).hex();
    registry.intercept(move |request| {
        request.path().ends_with(&sbom).then(|| last_response("404 Not Found", ""))
    });
    let host = Host::new();
    host.ampoule(&format!("follow {address} --publisher {}", publisher.named("a")))
        .fails(125, "is missing there");
    registry.intercept(|_| None);

    let mirror = format!("follow {}/tools --publisher a", registry.direct);
    host.ampoule(&mirror).fails(126, &format!("give `ampoule follow` --name {address}"));
    host.ampoule(&format!("{mirror} --name {address}")).passes();

    // A release waits under another tag for its votes, and is then promoted.
    publish(&publisher, &format!("{address}:next"), &["one"], 2).passes();
    host.ampoule(&format!("follow {address}:next --publisher a --name {address}"))
        .fails(126, "it is the catalogue");
    publisher.xtask(&format!("publish {address} --from next")).passes();
    host.ampoule("sync").passes();
    assert_eq!(host.current_images(), ["one-2"]);

    // The publisher does not take one of its catalogues for another either.
    let copy = format!(
        "cp --from-plain-http --to-plain-http {0}/tools:latest {0}/tools:other",
        registry.direct
    );
    host.tool("oras", &copy).passes();
    publish(&publisher, &format!("{address}:other"), &["one"], 3)
        .fails(1, &format!("the catalogue there is {address}, and not"));
    publisher.xtask(&format!("publish {address} --from other")).fails(1, "which is another one");
}

#[test]
#[ignore = "needs docker-registry"]
fn a_registry_that_went_back_cannot_get_its_old_release_renewed_past_a_host() {
    let registry = ProxiedRegistry::start();
    let address = registry.address("tools");
    let publisher = publisher_of(&address, &["one"]);
    registry.host.copy("registry", "earlier");
    publish(&publisher, &address, &["one"], 2).passes();
    publisher.xtask(&format!("revoke --at {address} --component gone")).passes();
    let host = follower_of(&publisher, &address);
    registry.host.command("rm", "-r registry").passes();
    registry.host.copy("earlier", "registry");

    publisher
        .xtask(&format!("publish {address}"))
        .fails(1, "this machine published release 3 there");
    publisher.xtask(&format!("publish {address} --serial 4")).passes();
    host.ampoule("sync").fails(126, "older choices than this host's release for one");
    assert_eq!(host.current_images(), ["one-2"]);
    publish(&publisher, &address, &["one"], 2).passes();
    host.ampoule("sync").passes();
}

#[test]
#[ignore = "needs docker-registry and QEMU"]
fn a_server_syncs_by_itself_and_serves_while_the_registry_is_down() {
    let registry = ProxiedRegistry::start();
    let address = registry.address("tools");
    let host = Host::with_stored_tools(&[]);
    let publish = |image| {
        host.xtask(&format!("publish {address} --key")).arg(SHARED.key()).arg(image).passes()
    };
    publish(SHARED.jq());
    host.ampoule(&format!("follow {address} --publisher release")).passes();

    // This registry never answers, for as long as the sender exists.
    let (recover, held) = mpsc::channel::<()>();
    let held = Mutex::new(held);
    registry.intercept(move |_| {
        held.lock().unwrap().recv().err().map(|_| last_response("403 Forbidden", ""))
    });
    let server = host.serve(&format!("{} --sync 100ms --ready 0", backend_flags()));
    let call = || server.call("jq", json!({ "args": ["-n", "1"] }));
    assert_eq!(call().0, 200);
    drop(recover);
    eventually("the warning", || server.stderr().contains("warning: cannot sync").then_some(()));
    assert_eq!(call().0, 200);

    registry.intercept(|_| None);
    publish(SHARED.probe());
    eventually("the new tool", || server.stderr().contains("probe: added").then_some(()));
    assert!(server.get("/v1/tools").send().unwrap().text().unwrap().contains("probe"));
    host.xtask(&format!("revoke --at {address} --component jq<99 --key"))
        .arg(SHARED.key())
        .passes();
    eventually("the revocation", || server.stderr().contains("revoked: jq").then_some(()));
    let (status, answer) = call();
    assert!(status == 403 && answer.to_string().contains("revoked-component"), "{answer}");
}
