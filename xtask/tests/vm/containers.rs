//! `new-recipe --oci` takes an image from a registry, a layout or an archive. Large roots are made so
//! too.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

use ampoule_base::Digest;
use ampoule_test_support::host::Member::{Device, File, Folder, HardLink, Link};
use ampoule_test_support::host::*;
use serde_json::{Value, json};

use crate::packages::{TIERS, assert_revocable, build, new_host, sbom_of, unique};

const DPKG_STATUS: &[u8] = b"Package: libgreet1\nStatus: install ok installed\nArchitecture: amd64\nSource: greet\nVersion: 1.2-3\n\n";

fn probe() -> Vec<u8> {
    file_in(&SHARED.probe(), "/bin/probe")
}

fn config_file(architecture: &str, config: Value, layers: &[Vec<u8>]) -> Vec<u8> {
    let layers: Vec<_> = layers.iter().map(Digest::of).collect();
    let rootfs = json!({ "type": "layers", "diff_ids": layers });
    json!({ "os": "linux", "architecture": architecture, "config": config, "rootfs": rootfs })
        .to_string()
        .into()
}

/// Writes an OCI layout whose tag `1.2` is an index, with the image after one for another platform.
pub fn write_layout(host: &Host, folder: &str, config: Value, layers: &[Vec<u8>]) {
    write_layout_for(host, folder, config, &[("arm64", &[tar_of([])]), ("amd64", layers)]);
}

/// Does as [`write_layout`], with the layers of each architecture in `images`.
pub fn write_layout_for(host: &Host, folder: &str, config: Value, images: &[(&str, &[Vec<u8>])]) {
    let blob = |media_type: &str, contents: &[u8]| {
        let digest = Digest::of(contents);
        host.write(&format!("{folder}/blobs/sha256/{}", digest.hex()), contents);
        json!({ "mediaType": format!("application/vnd.oci.image.{media_type}"), "digest": digest, "size": contents.len() })
    };
    let document = |media_type: &str, mut fields: Value| {
        fields["schemaVersion"] = 2.into();
        fields["mediaType"] = format!("application/vnd.oci.image.{media_type}").into();
        blob(media_type, fields.to_string().as_bytes())
    };
    let manifest = |&(architecture, layers): &(&str, &[Vec<u8>])| {
        let config = blob("config.v1+json", &config_file(architecture, config.clone(), layers));
        let compressed = layers
            .iter()
            .map(|layer| blob("layer.v1.tar+zstd", &zstd::encode_all(&layer[..], 1).unwrap()));
        let mut descriptor = document(
            "manifest.v1+json",
            json!({ "config": config, "layers": Vec::from_iter(compressed) }),
        );
        descriptor["platform"] = json!({ "os": "linux", "architecture": architecture });
        descriptor
    };
    let mut index = document(
        "index.v1+json",
        json!({ "manifests": Vec::from_iter(images.iter().map(manifest)) }),
    );
    index["annotations"] = json!({ "org.opencontainers.image.ref.name": "1.2" });
    host.write(
        &format!("{folder}/index.json"),
        json!({ "schemaVersion": 2, "manifests": [index] }).to_string(),
    );
    host.write(&format!("{folder}/oci-layout"), r#"{"imageLayoutVersion":"1.0.0"}"#);
}

#[test]
#[ignore = "needs oras and docker-registry"]
fn an_image_from_a_registry_keeps_its_entry_point_and_whiteouts_and_loses_what_is_forbidden() {
    let host = new_host();
    let probe = probe();
    let shell = [&probe[..], b"BusyBox v1"].concat();
    // Without its list of crates, nothing says what this program is.
    let mut unknown = probe.clone();
    replace(&mut unknown, ".dep-v0", ".unused");
    let outside = unique(&host);
    let lower = tar_of([
        ("opt/bin/tool", File(0o755, &probe)),
        ("opt/bin/other", File(0o755, &unknown)),
        ("bin/busybox", File(0o755, &shell)),
        ("bin/ls", HardLink("bin/busybox")),
        ("bin/sh", Link("busybox")),
        ("bin/su", File(0o4755, &probe)),
        ("srv/disk", Device),
        ("app/old", File(0o644, b"")),
        ("app/cache/old", File(0o644, b"")),
        ("escape", Link(&outside)),
        ("etc/os-release", File(0o644, b"ID=debian\nVERSION_ID=\"12\"\n")),
        ("var/lib/dpkg/status", File(0o644, DPKG_STATUS)),
    ]);
    let upper = |greeting: &'static [u8]| {
        tar_of([
            ("app/cache/new", File(0o600, greeting)),
            ("app/cache/.wh..wh..opq", File(0, b"")),
            ("app/.wh.old", File(0, b"")),
            ("escape/planted", File(0o644, b"")),
            ("app", Folder),
        ])
    };
    let config = json!({ "Entrypoint": ["tool", "cat"], "Cmd": ["cache/new"], "Env": ["PATH=/opt/bin", "A=b=c"], "WorkingDir": "/app" });
    let (address, _registry) = start_registry(&host, "");
    let push = |greeting| {
        write_layout(&host, "layout", config.clone(), &[lower.clone(), upper(greeting)]);
        host.tool(
            "oras",
            &format!("cp --from-oci-layout layout:1.2 --to-plain-http {address}/acme/tool:1.2"),
        )
        .passes();
    };
    push(b"hello");

    let made =
        host.xtask(&format!("new-recipe tool --oci {address}/acme/tool:1.2 --out mine")).passes();
    for report in [
        "shells and debuggers: /bin/busybox, /bin/ls",
        "set-gid files: /bin/su",
        "devices and pipes: /srv/disk",
    ] {
        assert!(made.stderr.contains(report), "{made:?}");
    }
    // The tag moves, and the lock does not follow it.
    push(b"goodbye");
    build(&host, "tool").fails(0, "no package accounts for /opt/bin/other;");
    for tier in TIERS {
        assert_eq!(host.ampoule(&format!("run dist/tool {tier}")).passes().text(), "hello");
    }
    let environment = host.ampoule("run dist/tool --backend gvisor -- /proc/self/environ").passes();
    assert!(environment.text().contains("A=b=c\0"), "{environment:?}");
    let entries = entries_of(&host.path("dist/tool"));
    let in_app: Vec<_> = entries
        .keys()
        .filter(|path| path.starts_with("/app/") || path.starts_with("/bin/"))
        .collect();
    assert_eq!(in_app, ["/app/cache", "/app/cache/new"]);
    assert!(!host.path("planted").exists() && entries.contains_key("/usr/share/zoneinfo/UTC"));

    let sbom = sbom_of(&host, "tool");
    assert!(
        sbom.contains("pkg:deb/debian/libgreet1@1.2-3") && sbom.contains("\"unidentified\""),
        "{sbom}"
    );
    assert_revocable(&host, "tool", &["greet < 1.3"]);
    assert!(host.xtask("update mine/tool").passes().text().contains("revision 2"));
}

#[test]
#[ignore = "needs syft"]
fn a_layout_and_a_saved_archive_are_read_and_each_fault_is_named() {
    let host = new_host();
    let probe = probe();
    let layer =
        tar_of([("bin/tool", File(0o755, &probe)), ("start.sh", File(0o755, b"#!/bin/sh\n"))]);
    let refused = |config: Value, layer: &[u8], message: &str| {
        write_layout(&host, "bad", config, &[layer.into()]);
        host.xtask("new-recipe bad --oci ./bad --out mine").fails(1, message);
    };
    refused(json!({}), &layer, "has no entry point");
    refused(json!({ "Entrypoint": ["/start.sh"] }), &layer, "/start.sh is a shell script");
    refused(json!({ "Cmd": ["/bin/sh", "-c", "tool | tool"] }), &layer, "/bin/sh is a shell");
    refused(
        json!({}),
        &tar_of([("a/../../../planted", File(0o644, b""))]),
        "could lead out of the root",
    );
    refused(json!({}), &tar_of([("a", Link("a")), ("a/b", Folder)]), "form a circle");
    host.xtask("new-recipe bad --oci bad:9 --out mine")
        .fails(1, "no image with that tag, only: 1.2");
    host.xtask("new-recipe bad --oci none.tar --out mine")
        .fails(1, "neither an OCI layout nor a saved archive");

    let config = config_file(
        "amd64",
        json!({ "Cmd": ["/bin/sh", "-c", "exec tool say 'a b'"] }),
        std::slice::from_ref(&layer),
    );
    let listing =
        json!([{ "Config": "c.json", "RepoTags": ["tool:2"], "Layers": ["l/layer.tar"] }])
            .to_string();
    let members =
        [("l/layer.tar", &layer[..]), ("c.json", &config), ("manifest.json", listing.as_bytes())];
    host.write("saved.tar", tar_of(members.map(|(name, contents)| (name, File(0o644, contents)))));
    host.xtask("new-recipe saved --oci saved.tar --out mine").passes();
    assert!(!host.read("mine/saved/recipe.lock").contains(&unique(&host)));
    build(&host, "saved").passes();
    assert_eq!(host.ampoule("run dist/saved --backend gvisor").passes().text(), "a b");
}

#[test]
#[ignore = "needs syft"]
fn an_entry_point_that_is_a_shell_script_gives_way_to_the_program_that_it_starts() {
    let host = new_host();
    let of_host = ["bin/sh", "lib64/ld-linux-x86-64.so.2", "lib/x86_64-linux-gnu/libc.so.6"]
        .map(|path| (path, std::fs::read(format!("/{path}")).unwrap()));
    let probe = probe();
    let write_image = |script: &str| {
        let own = [("opt/tool", File(0o755, &probe)), ("start", File(0o755, script.as_bytes()))];
        let layer =
            tar_of(of_host.iter().map(|(path, bytes)| (*path, File(0o755, bytes))).chain(own));
        let config = json!({ "Entrypoint": ["/start"], "Cmd": ["/opt/tool", "cat"] });
        write_layout(&host, "layout", config, &[layer]);
    };
    write_image("#!/bin/sh\nexport WORDS=\"it's $(/opt/tool say two)\"\nexec \"$@\"\n");
    host.xtask("new-recipe tool --oci ./layout --out mine").fails(0, "which runs /opt/tool\n");
    let recipe = read_toml(host.path("mine/tool/recipe.toml"));
    assert_eq!(recipe["default-args"].to_string(), "[\"cat\"]");
    assert_eq!(recipe["environment"].to_string(), "{ WORDS = \"it's two\" }");

    // The script is a stranger's, so it has the limits of a build step.
    let sixteen_mebibytes =
        "a=a; for n in 1 2 3 4 5 6; do a=$a$a$a$a$a$a$a$a$a$a$a$a$a$a$a$a; done";
    for (then, limit) in [("", "MEMORY"), ("echo $a > /dev/shm/large", "DISK")] {
        write_image(&format!("#!/bin/sh\n{sixteen_mebibytes}\n{then}\nwhile :; do :; done\n"));
        let setting = format!("AMPOULE_STEP_{limit}_LIMIT");
        let mut trial = host.xtask("new-recipe other --oci ./layout --out mine");
        let ran = trial.env(&setting, "15MiB").fails(1, "/start was stopped: it went over its");
        assert!(ran.stderr.contains(&format!("raise {setting}")), "{ran:?}");
    }
}

/// Builds an image whose root has a file of `mebibytes`, which each tier then reads whole within
/// `memory`.
fn assert_root_outgrows_memory(
    host: &Host,
    mebibytes: usize,
    memory: &str,
    contents: fn(usize) -> Vec<u8>,
) {
    let large = contents(mebibytes << 20);
    let expected = format!(
        "{} {}\n",
        large.len() / 4096,
        large.iter().step_by(4096).map(|byte| u64::from(*byte)).sum::<u64>()
    );
    let layer = tar_of([("bin/tool", File(0o755, &probe())), ("large", File(0o644, &large))]);
    write_layout(host, "layout", json!({ "Entrypoint": ["/bin/tool"] }), &[layer]);
    host.xtask("new-recipe large --oci ./layout --out mine").passes();
    host.edit("mine/large/recipe.toml", "\"1GiB\"", &format!("\"{memory}\""));
    build(host, "large").passes();
    for tier in TIERS {
        let mut call = host.ampoule(&format!("run dist/large {tier} -- checksum /large"));
        assert_eq!(
            call.env("AMPOULE_CACHE", host.path("cache")).passes().text(),
            expected,
            "{tier}"
        );
    }
    let [snapshot] = &host
        .names_in("cache/snapshots")
        .into_iter()
        .filter(|name| name.ends_with(".snapshot"))
        .collect::<Vec<_>>()[..]
    else {
        panic!("a VM makes one snapshot")
    };
    assert!(host.path("cache/snapshots").join(snapshot).metadata().unwrap().len() < 100_000_000);
}

#[test]
#[ignore = "needs syft"]
fn a_root_can_be_larger_than_the_guests_memory() {
    assert_root_outgrows_memory(&new_host(), 128, "64MiB", noise);
}

#[test]
#[ignore = "needs syft"]
fn full_only_a_root_of_a_gigabyte_runs_in_256_mebibytes() {
    let random = |length: usize| {
        (0..length / 32).flat_map(|index| *Digest::of(index.to_le_bytes()).as_bytes()).collect()
    };
    assert_root_outgrows_memory(&new_host(), 1024, "256MiB", random);
}

#[test]
fn the_sandboxes_of_one_image_share_a_root_that_cannot_be_written() {
    let host = Host::with_stored_tools(&[]);
    host.ampoule("add").arg(SHARED.probe_on_disk()).passes();
    for (tier, place) in TIERS.into_iter().zip(["root/bundle/root/etc/passwd", "fd/4"]) {
        let server = host.serve(&format!("{tier} --ready 2"));
        let call = json!({ "args": ["environment"], "env": { "GREETING": "hi" } });
        let (_, answer) = server.call("probe-on-disk", call);
        assert!(answer["stdout"].as_str().unwrap().contains("GREETING=hi"), "{answer}");
        let roots = eventually("two sandboxes", || {
            let roots = server.process.children().into_iter().map(|sandbox| sandbox.path(place));
            Some(roots.filter(|root| root.exists()).collect::<Vec<_>>())
                .filter(|roots| roots.len() == 2 && server.metric("ampoule_sandboxes_ready") == 2.0)
        });
        let files: BTreeSet<_> = roots
            .iter()
            .map(|root| root.metadata().map(|file| (file.dev(), file.ino())).unwrap())
            .collect();
        assert_eq!(files.len(), 1, "{tier}");
        let written = std::fs::File::options()
            .write(true)
            .open(&roots[0])
            .and_then(|mut file| std::io::Write::write_all(&mut file, b"x"));
        assert!(written.is_err(), "{tier}");
    }
}
