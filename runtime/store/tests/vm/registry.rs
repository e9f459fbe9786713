//! Tests `push` and `pull`, on a real registry and on some that misbehave.

use std::io::Write;

use ampoule_admission::statement::Kind;
use ampoule_base::Digest;
use ampoule_test_support::host::*;
use ampoule_test_support::tiny;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

/// The registry's password file. The hash is bcrypt of `secret`.
const USERS: &str = "user:$2y$04$X/I7xQjXvkYueMJLY3SSi.8TkR6xaQ29VKRHIJXO/tv4XqIULlP4K";

fn log_in(host: &Host, address: &str, password: &str) {
    let auth = BASE64_STANDARD.encode(format!("user:{password}"));
    host.write("docker/config.json", json!({ "auths": { address: { "auth": auth } } }).to_string());
}

#[test]
#[ignore = "needs docker-registry"]
fn an_image_travels_with_its_bundles_and_is_verified_at_both_ends() {
    let publisher = Host::trusting();
    let operator = Host::trusting();
    let stranger = Host::new();
    publisher.write("users", USERS);
    let (address, _registry) =
        start_registry(&publisher, "auth: {htpasswd: {realm: test, path: users}}");
    let push =
        || publisher.ampoule("push").arg(SHARED.jq()).arg(format!("{address}/tools/jq:1")).ran();
    push().ended(125, "the registry refused access");
    log_in(&publisher, &address, "wrong");
    push().ended(125, "the registry refused access");
    [&publisher, &operator, &stranger].iter().for_each(|host| log_in(host, &address, "secret"));
    let by_digest = push().ended(0, "");

    operator.add_to_policy("[require]\nattestations = ['sbom', 'audit']");
    operator.ampoule(&format!("pull {address}/tools/jq:2")).fails(125, "there is nothing at `2`");
    operator.ampoule(&format!("pull {}", by_digest.text())).passes();
    assert_eq!(operator.run("jq", "", &["-n", "1"]).passes().text(), "1\n");

    stranger.write("home/policy.toml", "format = 1");
    stranger.ampoule(&format!("pull {address}/tools/jq:1")).fails(126, "does not trust");
    stranger
        .ampoule("push")
        .arg(SHARED.jq())
        .arg(format!("{address}/tools/jq:3"))
        .fails(126, "refusing to push");
    assert_eq!(stranger.names_in("home"), ["policy.toml"]);
}

#[test]
#[ignore = "needs docker-registry and oras"]
fn oras_reads_what_we_push_and_we_read_what_it_pushes() {
    let host = Host::trusting();
    let (address, _registry) = start_registry(&host, "");
    host.copy(SHARED.jq(), "jq");
    host.ampoule(&format!("push ./jq {address}/jq:ours")).passes();
    host.tool("oras", &format!("pull --plain-http {address}/jq:ours --output pulled")).passes();
    assert_eq!(host.measurement("pulled"), host.measurement("jq"));

    let oras_push = |tag| {
        host.tool("oras", &format!("push --plain-http {address}/jq:{tag}"))
            .args(host.names_in("jq"))
            .current_dir(host.path("jq"))
            .passes()
    };
    oras_push("theirs");
    host.repack("jq", "initrd", |initrd| initrd.push(0));
    oras_push("tampered");
    host.ampoule(&format!("pull {address}/jq:tampered"))
        .fails(126, "no trusted signature covers this image");
    assert_eq!(host.names_in("home"), ["host.key", "policy.toml"]);
    host.ampoule(&format!("pull {address}/jq:theirs")).passes();
}

#[test]
#[ignore = "needs docker-registry"]
fn a_registry_cannot_move_a_name_backwards_or_move_another_tools() {
    let host = Host::trusting();
    let (address, _registry) = start_registry(&host, "");
    for (folder, revision) in [("old", 4), ("current", 5), ("new", 6)] {
        host.copy(SHARED.jq(), folder);
        host.repack(folder, "manifest.json", |bytes| {
            let mut manifest: serde_json::Value = serde_json::from_slice(bytes).unwrap();
            manifest["tool"]["revision"] = revision.into();
            *bytes = serde_json::to_vec(&manifest).unwrap();
        });
        host.vouch_for(folder);
    }
    host.ampoule("add ./current").passes();
    for (folder, place, message) in [
        ("old", "jq:9", "did not point jq"),
        ("new", "yq:4", "did not point jq"),
        ("new", "jq:10", "jq now means"),
    ] {
        assert!(host.ampoule("verify jq").passes().text().contains("(revision 5)"));
        host.ampoule(&format!("push ./{folder} {address}/{place}")).passes();
        host.ampoule(&format!("pull {address}/{place}")).fails(0, message);
    }
}

#[test]
#[ignore = "needs docker-registry"]
fn a_registry_cannot_move_a_name_to_an_older_build_of_one_revision() {
    let Signatory { host, party } = Signatory::new();
    let (address, _registry) = start_registry(&host, "");
    host.ampoule("trust add ampoule.pub").passes();
    // Each is a tag, the revision, the versions of the kernel and of zlib, and the day of the build.
    let builds = [
        ("start", 2, ["6.12.9", "1.3"], 10),
        ("older-kernel", 2, ["6.12.8", "1.4"], 11),
        ("older-kernel-in-a-later-revision", 3, ["6.12.8", "1.3"], 11),
        ("older-library", 2, ["6.12.9", "1.2"], 11),
        ("built-earlier", 2, ["6.12.9", "1.3"], 9),
        ("newer-built-later", 2, ["6.12.9", "1.3"], 11),
        ("newer-kernel", 2, ["6.12.10", "1.3"], 9),
    ];
    for (tag, revision, [kernel, zlib], day) in builds {
        let manifest = tiny::MANIFEST.replace("Placeholder", tag);
        let image = tiny::pack(tiny::members(
            &manifest.replace("\"revision\": 2", &format!("\"revision\": {revision}")),
        ));
        let mut provenance = tiny::provenance(json!({}));
        provenance["runDetails"]["metadata"] =
            json!({ "finishedOn": format!("2026-01-{day:02}T00:00:00Z") });
        let components =
            json!([{ "name": "linux", "version": kernel }, { "name": "zlib", "version": zlib }]);
        let sbom =
            json!({ "bomFormat": "CycloneDX", "specVersion": "1.6", "components": components });
        host.write(
            "tiny/provenance.sigstore.json",
            party.attests(&image, Kind::Provenance, provenance),
        );
        host.write("tiny/sbom.sigstore.json", party.attests(&image, Kind::Sbom, sbom));
        host.write("tiny/image.tar.zst", image);
        host.ampoule(&format!("push ./tiny {address}/tiny:{tag}")).passes();
        let moves = tag == "start" || tag.starts_with("newer");
        host.ampoule(&format!("pull {address}/tiny:{tag}"))
            .fails(0, if moves { "tiny now means" } else { "did not point tiny" });
    }
    host.ampoule(&format!("pull {address}/tiny:newer-built-later")).fails(0, "did not point tiny");
}

fn manifest(image: &[u8], size: u64) -> Vec<u8> {
    let layer = json!({ "mediaType": "application/vnd.ampoule.image.v1.tar+zstd", "digest": Digest::of(image), "size": size });
    json!({ "schemaVersion": 2, "config": layer, "layers": [layer] }).to_string().into()
}

#[test]
fn a_hostile_registry_is_cut_off_at_a_limit() {
    let address =
        serve(
            |head, stream| match head.split(['/', ' ']).skip(3).take(2).collect::<Vec<_>>()[..] {
                ["huge", "manifests"] => respond(stream, "200 OK", &manifest(b"image", 1 << 40)),
                ["endless-layer" | "swapped", "manifests"] => {
                    respond(stream, "200 OK", &manifest(b"image", 5))
                }
                ["swapped", _] => respond(stream, "200 OK", b"other"),
                ["rude", _] => {
                    respond(stream, "500 Oops", br#"{"errors": [{"message": "\u001b[2J"}]}"#)
                }
                _ => {
                    let _ = stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n");
                    while stream.write_all(&[b' '; 4096]).is_ok() {}
                }
            },
        );
    let host = Host::trusting();
    for (name, message) in [
        ("endless", "the manifest: it is over the limit of 4MiB"),
        ("huge", "is over the limit of 2GiB"),
        ("endless-layer", "over the limit of 5B"),
        ("swapped", "does not have the digest"),
        (&format!("swapped@{}", Digest::of("")), "a manifest with another digest"),
        ("rude", r"\u{1b}[2J"),
    ] {
        host.ampoule(&format!("pull {address}/{name}")).fails(125, message);
    }
    host.ampoule("pull jq:latest").fails(125, "not an address like");
}

#[test]
fn a_token_goes_to_the_registry_and_not_to_where_it_redirects() {
    let basic = BASE64_STANDARD.encode("user:secret");
    let tokens = serve(move |head, stream| {
        match head.contains(&basic) && head.contains("scope=repository%3Ajq%3Apull ") {
            true => respond(stream, "200 OK", br#"{"token": "granted"}"#),
            false => respond(stream, "401 Unauthorized", b""),
        }
    });
    let storage = serve(|head, stream| {
        respond(stream, "200 OK", if head.contains("granted") { b"leaks" } else { b"image" })
    });
    let address = serve(move |head, stream| {
        match (head.contains("Bearer granted"), head.contains("/manifests/")) {
            (false, _) => respond(
                stream,
                &format!(
                    "401 Unauthorized\r\nWWW-Authenticate: Bearer realm=\"http://{tokens}/\",service=\"x\""
                ),
                b"",
            ),
            (true, _) if head.contains("/referrers/") || head.contains("/sha256-") => {
                respond(stream, "404 Not Found", b"")
            }
            (true, true) => respond(stream, "200 OK", &manifest(b"image", 5)),
            (true, false) => respond(
                stream,
                &format!("307 Temporary Redirect\r\nLocation: http://{storage}/"),
                b"",
            ),
        }
    });
    let host = Host::trusting();
    host.ampoule(&format!("pull {address}/jq")).fails(125, "refused access");
    log_in(&host, &address, "secret");
    // The pull got the right bytes, and so came as far as the policy.
    host.ampoule(&format!("pull {address}/jq")).fails(126, "the image is unsigned");
}
