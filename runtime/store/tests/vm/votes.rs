//! Tests that several parties' bundles add up in a registry, as OCI referrers.

use std::sync::{Arc, Mutex};

use ampoule_base::Digest;
use ampoule_store::remote::image_manifest;
use ampoule_test_support::host::*;
use serde_json::{Value, json};

/// Returns parties that each have the image `tiny-1`, and a host that needs all their votes.
fn voters(count: usize) -> (Vec<Signatory>, Host) {
    let parties = Vec::from_iter((0..count).map(|_| Signatory::new()));
    let operator = Host::new();
    for party in &parties {
        party.tiny_image("tiny", 1);
        party.host.ampoule("trust add ampoule.pub").passes();
        operator.ampoule("trust add").arg(party.public_key()).passes();
    }
    operator.add_to_policy(&format!("[require]\nquorum = {count}\nattestations = ['sbom']"));
    (parties, operator)
}

#[test]
fn an_images_manifest_never_changes() {
    // Statements name this digest, and votes are found by it.
    let json = image_manifest(Digest::of("image"), 5).to_json();
    let expected = concat!(
        r#"{"schemaVersion":2,"mediaType":"application/vnd.oci.image.manifest.v1+json","#,
        r#""artifactType":"application/vnd.ampoule.image.v1","config":{"mediaType":"application/vnd.oci.empty.v1+json","#,
        r#""digest":"sha256:44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a","size":2},"#,
        r#""layers":[{"mediaType":"application/vnd.ampoule.image.v1.tar+zstd","digest":"IMAGE","size":5,"#,
        r#""annotations":{"org.opencontainers.image.title":"image.tar.zst"}}]}"#
    );
    assert_eq!(
        str::from_utf8(&json).unwrap(),
        expected.replace("IMAGE", &Digest::of("image").to_string())
    );
}

#[test]
#[ignore = "needs docker-registry and oras"]
fn simultaneous_pushes_add_up_and_oras_lists_them() {
    let (parties, operator) = voters(6);
    let (address, _registry) = start_registry(&operator, "");
    let push = |party: &Signatory| party.host.ampoule(&format!("push ./tiny-1 {address}/tiny:1"));
    let running: Vec<_> = parties.iter().map(|party| push(party).start()).collect();
    running.into_iter().for_each(|push| drop(push.finish().ended(0, "")));
    push(&parties[0]).passes();
    operator.ampoule(&format!("pull {address}/tiny:1")).passes();

    let listed = operator
        .tool("oras", &format!("discover --plain-http --format json {address}/tiny:1"))
        .passes()
        .json();
    let types =
        listed["manifests"].as_array().unwrap().iter().map(|referrer| &referrer["artifactType"]);
    assert_eq!(Vec::from_iter(types), ["application/vnd.dev.sigstore.bundle.v0.3+json"; 12]);
}

#[test]
#[ignore = "needs docker-registry"]
fn a_push_that_overwrites_the_index_puts_back_what_it_dropped() {
    let (parties, operator) = voters(2);
    let registry = ProxiedRegistry::start();
    let address = registry.address("tiny:1");
    // The second party's whole push comes between the first one's reading and writing of the index.
    let second = Mutex::new(Some(
        parties[1].host.ampoule(&format!("push ./tiny-1 {}/tiny:1", registry.direct)),
    ));
    registry.intercept(move |request| {
        let is_index = request.head.starts_with("PUT /v2/tiny/manifests/sha256-");
        second.lock().unwrap().take_if(|_| is_index).map(|mut push| push.passes());
        None
    });
    parties[0].host.ampoule(&format!("push ./tiny-1 {address}")).passes();
    operator.ampoule(&format!("pull {address}")).passes();
}

/// Debian's registry has no referrers API, so the proxy adds one, with one referrer on each page.
#[test]
#[ignore = "needs docker-registry"]
fn the_referrers_api_is_used_where_there_is_one() {
    let (parties, operator) = voters(2);
    let registry = ProxiedRegistry::start();
    let referrers = Arc::<Mutex<Vec<Value>>>::default();
    registry.intercept(move |request| {
        let mut referrers = referrers.lock().unwrap();
        if let Ok(manifest) = serde_json::from_slice::<Value>(&request.body)
            && manifest["subject"].is_object()
        {
            let mut descriptor =
                json!({ "digest": Digest::of(&request.body), "size": request.body.len() });
            ["mediaType", "artifactType", "annotations"]
                .iter()
                .for_each(|key| descriptor[key] = manifest[key].clone());
            referrers.push(descriptor);
        }
        let (path, page) = request.path().split_once("?page=").unwrap_or((request.path(), "0"));
        let page: usize = page.parse().unwrap();
        let link = if page + 1 < referrers.len() {
            format!("\r\nLink: <{path}?page={}>; rel=\"next\"", page + 1)
        } else {
            String::new()
        };
        let index = json!({ "schemaVersion": 2, "manifests": Vec::from_iter(referrers.get(page)) });
        path.contains("/referrers/")
            .then(|| last_response(&format!("200 OK{link}"), index.to_string()))
    });
    let address = registry.address("tiny:1");
    let requests = registry.requests_during(|| {
        parties.iter().for_each(|party| {
            drop(party.host.ampoule(&format!("push ./tiny-1 {address}")).passes())
        });
        operator.ampoule(&format!("pull {address}")).passes();
    });
    assert_eq!(
        requests.iter().find(|line| line.contains("/sha256-") || line.contains("/referrer-")),
        None
    );
}

#[test]
#[ignore = "needs docker-registry and oras"]
fn what_the_first_release_pushed_still_pulls_and_can_gain_a_vote() {
    let (parties, operator) = voters(2);
    let (address, _registry) = start_registry(&operator, "");
    // That release put the image and its bundles in one manifest, with these types.
    let bundle = "application/vnd.dev.sigstore.bundle.v0.3+json";
    let layers = format!(
        "image.tar.zst:application/vnd.ampoule.image.v1.tar+zstd provenance.sigstore.json:{bundle} sbom.sigstore.json:{bundle}"
    );
    let first = &parties[0].host;
    let push = format!(
        "push --plain-http --artifact-type application/vnd.ampoule.image.v1 {address}/tiny:1 {layers}"
    );
    first.tool("oras", &push).current_dir(first.path("tiny-1")).passes();
    first.ampoule(&format!("pull {address}/tiny:1")).passes();
    operator.ampoule(&format!("pull {address}/tiny:1")).fails(126, "1 of the 2 parties");
    parties[1].host.ampoule(&format!("push ./tiny-1 {address}/tiny:1")).passes();
    operator.ampoule(&format!("pull {address}/tiny:1")).passes();
}

#[test]
#[ignore = "needs docker-registry and cosign"]
fn cosign_verifies_a_pushed_image() {
    let host = Host::trusting();
    let (address, _registry) = start_registry(&host, "");
    host.ampoule("push").arg(SHARED.jq()).arg(format!("{address}/jq:1")).passes();
    host.tool("cosign", "trusted-root create --out root.json").passes();
    let verify = format!(
        "verify-attestation --trusted-root root.json --insecure-ignore-tlog --type slsaprovenance1 {address}/jq:1 --key"
    );
    host.tool("cosign", &verify)
        .arg(SHARED.public_key())
        .fails(0, "The cosign claims were validated");
    let stranger = Signatory::new();
    host.tool("cosign", &verify).arg(stranger.public_key()).fails(1, "no matching attestations");
}

#[test]
#[ignore = "needs docker-registry and oras"]
fn junk_under_the_fallback_tag_stops_nobody_and_the_next_push_repairs_it() {
    let (parties, operator) = voters(2);
    let (address, _registry) = start_registry(&operator, "");
    let push =
        |party: &Signatory| party.host.ampoule(&format!("push ./tiny-1 {address}/tiny:1")).passes();
    let subject = push(&parties[0]).text().trim().split_once("@sha256:").unwrap().1.to_owned();
    operator.write("junk", "junk");
    operator
        .tool("oras", &format!("push --plain-http {address}/tiny:sha256-{subject} junk"))
        .passes();
    operator.ampoule(&format!("pull {address}/tiny:1")).fails(126, "the image is unsigned");
    push(&parties[1]);
    operator.ampoule(&format!("pull {address}/tiny:1")).passes();
}
