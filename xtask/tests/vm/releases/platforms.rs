//! Tests that a name in the store, a tag and a catalogue each hold both platforms, and that a host
//! takes its own.

use ampoule_base::Digest;
use ampoule_test_support::host::*;

use super::{folder_of, follower_of};

/// Returns a host that trusts `party`, and has a copy of its images in `built/`.
fn host_with_images_of(party: &Signatory) -> Host {
    let host = Host::new();
    host.ampoule("trust add --name a").arg(party.public_key()).passes();
    host.copy(party.host.path(""), "built");
    host
}

/// Returns the measurement of the image that `words` make `ampoule` take.
fn taken(host: &Host, words: &str) -> Digest {
    let report = host.ampoule(&format!("verify --json {words}")).passes().json();
    report["measurement"].as_str().unwrap().parse().unwrap()
}

fn current_images(host: &Host) -> Vec<String> {
    let list = host.ampoule("list --json").passes().json();
    let current =
        list["images"].as_array().unwrap().iter().filter(|image| image["current"] == true);
    let mut labels = Vec::from_iter(
        current
            .map(|image| format!("{} {}", image["platform"].as_str().unwrap(), image["revision"])),
    );
    labels.sort();
    labels
}

#[test]
fn a_name_has_an_image_for_each_platform_and_means_the_hosts_own() {
    let party = Signatory::new();
    let own = [1, 2].map(|revision| party.tiny_image("tiny", revision));
    let other = [1, 2].map(|revision| party.tiny_arm64_image("tiny", revision));
    let host = host_with_images_of(&party);
    let format = || host.read("home/store/tools/tiny.json").lines().nth(1).unwrap().to_owned();

    host.ampoule("add built/tiny-1.arm64").fails(0, "on linux/arm64");
    assert_eq!(taken(&host, "tiny"), other[0]);
    let explanation = "tiny is an image for linux/arm64, and this host is x86-64";
    host.ampoule("run tiny").fails(125, explanation).ended(125, "`--accel tcg` emulates");
    // A policy that lets this host fall back on emulation does not make it another kind of host.
    host.add_to_policy("[isolation]\nallow-emulation = true");
    host.ampoule("run tiny").fails(125, explanation);
    let absent = "tiny is not in the store for linux/amd64";
    host.ampoule("run tiny --platform linux/amd64 --accel tcg").fails(125, absent);

    for folder in ["tiny-1", "tiny-2", "tiny-2.arm64"] {
        host.ampoule(&format!("add built/{folder}")).passes();
    }
    assert_eq!(current_images(&host), ["linux/amd64 2", "linux/arm64 2"]);
    assert_eq!([taken(&host, "tiny"), taken(&host, "tiny@1.8.2")], [own[1]; 2]);
    host.ampoule("run tiny --platform linux/arm64").fails(125, explanation);
    host.ampoule("run tiny --platform linux/riscv64").fails(125, "linux/amd64 or linux/arm64");
    assert!(host.ampoule("list").passes().text().contains("PLATFORM"));

    host.ampoule(&format!("use tiny@{}", other[0])).passes();
    assert_eq!(current_images(&host), ["linux/amd64 2", "linux/arm64 1"]);
    host.ampoule("prune --keep 1").fails(0, "there is nothing to prune");
    host.ampoule("prune").passes();
    assert_eq!((host.names_in("home/store/images").len(), &*format()), (2, r#"  "format": 2,"#));
    host.ampoule(&format!("remove tiny@{}", other[0])).passes();
    assert_eq!((taken(&host, "tiny"), &*format()), (own[1], r#"  "format": 1,"#));
}

#[test]
#[ignore = "needs docker-registry and oras"]
fn a_tag_keeps_an_image_for_each_platform_in_whichever_order_they_are_pushed() {
    let party = Signatory::new();
    let own = [1, 2].map(|revision| party.tiny_image("tiny", revision));
    let other = party.tiny_arm64_image("tiny", 1);
    let publisher = host_with_images_of(&party);
    let (address, _registry) = start_registry(&publisher, "");
    let push = |folder, tag| {
        publisher.ampoule(&format!("push built/{folder} {address}/tiny:{tag}")).passes()
    };

    push("tiny-1.arm64", "a");
    let alone = publisher.ampoule(&format!("pull {address}/tiny:a")).ran();
    alone.ended(125, "it has no image for linux/amd64, only for linux/arm64");
    push("tiny-1", "a");
    push("tiny-1", "b");
    let plain = publisher.ampoule(&format!("pull {address}/tiny:b --platform linux/arm64")).ran();
    plain.ended(125, "it has no image for linux/arm64, only for linux/amd64");
    assert!(!publisher.path("home/store/tools").exists());
    push("tiny-1.arm64", "b");
    for tag in ["a", "b"] {
        let host = host_with_images_of(&party);
        let pull = |flags| host.ampoule(&format!("pull {address}/tiny:{tag} {flags}")).passes();
        pull("");
        assert_eq!(current_images(&host), ["linux/amd64 1"]);
        push("tiny-2", tag);
        pull("");
        pull("--platform linux/arm64");
        assert_eq!(current_images(&host), ["linux/amd64 2", "linux/arm64 1"]);
        assert_eq!(taken(&host, "tiny"), own[1]);

        host.tool(
            "oras",
            &format!(
                "pull --plain-http --platform linux/arm64 {address}/tiny:{tag} --output pulled"
            ),
        )
        .passes();
        assert_eq!(host.measurement("pulled"), other);
    }
}

#[test]
fn a_catalogue_lists_both_platforms_and_a_host_fetches_only_its_own() {
    let publisher = Signatory::new();
    let own = publisher.tiny_image("both", 1);
    publisher.tiny_arm64_image("both", 1);
    publisher.tiny_arm64_image("other", 1);
    publisher.xtask("publish release both-1 both-1.arm64 other-1.arm64").passes();
    let host = follower_of(&publisher, &folder_of(&publisher));
    assert_eq!(host.names_in("home/store/images"), [own.hex()]);

    let newer = publisher.tiny_arm64_image("both", 2);
    let published = publisher.xtask("publish release both-2.arm64").fails(0, &newer.to_string());
    published.ended(0, "both keeps its earlier image for linux/amd64");
    host.ampoule("sync").passes();
    assert_eq!(host.names_in("home/store/images"), [own.hex()]);

    host.ampoule("add").arg(publisher.host.path("both-2.arm64")).passes();
    assert_eq!(current_images(&host), ["linux/amd64 1", "linux/arm64 2"]);
    publisher.xtask("publish release --remove both").passes();
    host.ampoule("sync").passes();
    assert_eq!(current_images(&host), [""; 0]);
}

#[test]
fn another_platforms_image_does_not_take_a_webassembly_tools_name() {
    let party = Signatory::new();
    party.tiny_arm64_image("jq-wasm", 1);
    let host = host_with_images_of(&party);
    host.ampoule("trust add --name b").arg(SHARED.public_key()).passes();
    host.ampoule("add").arg(SHARED.stock("jq-wasm")).passes();
    let own = taken(&host, "jq-wasm");
    host.ampoule("add built/jq-wasm-1.arm64").passes();
    assert_eq!(taken(&host, "jq-wasm"), own);
}
