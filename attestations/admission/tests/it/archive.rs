//! The image format. Every image here is validly signed, so only the format can refuse it.

use ampoule_admission::archive::{ArchiveFault, unpack_unverified};
use ampoule_admission::sign::{compress, pieces, tar};
use ampoule_admission::{Manifest, Refusal, limits};
use ampoule_base::Digest;
use ampoule_test_support::tiny::*;
use serde_json::json;

/// Signs `image`, and returns why admission finds it malformed.
fn fault(image: &[u8]) -> ArchiveFault {
    let party = Party::new();
    match verdict(&policy(&party.entry("release")), image, &[party.vouches(image)]) {
        Err(Refusal::MalformedImage(fault)) => fault,
        other => panic!("{other:?}"),
    }
}

/// Makes an image of one tar header, with no contents after it.
fn header_alone(name: &str, kind: ::tar::EntryType, size: u64) -> Vec<u8> {
    let mut header = ::tar::Header::new_ustar();
    header.set_path(name).unwrap();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_cksum();
    compress(header.as_bytes()).unwrap()
}

/// If this fails after a crate was updated, that update changes every image's measurement.
#[test]
fn the_packers_bytes_are_pinned() {
    // Long and varied enough to span blocks and to exercise the match finder.
    let word = |index: u32| {
        Digest::of((index * 7 % 5003).to_le_bytes()).as_bytes()[..4 + index as usize % 23].to_vec()
    };
    let kernel: Vec<u8> = (0..40_000).flat_map(word).collect();
    let mut members = members(MANIFEST);
    members[1].1 = &kernel;
    assert_eq!(
        Digest::of(pack(members)).hex(),
        "2b06321a842f93fda487ff62dec046bd903fbce4236d90fbaca3feca3f53170b"
    );
    assert_eq!(Manifest::from_json(MANIFEST.as_bytes()).unwrap().to_json(), MANIFEST.as_bytes());
}

#[test]
fn members_are_found_wherever_the_frames_are_cut() {
    let party = Party::new();
    let archive = tar(members(MANIFEST)).unwrap();
    for length in [100, 511, 512, 1024, archive.len()] {
        let image: Vec<_> =
            archive.chunks(length).flat_map(|chunk| compress(chunk).unwrap()).collect();
        let verified =
            verdict(&policy(&party.entry("release")), &image, &[party.vouches(&image)]).unwrap();
        assert_eq!(verified.kernel().unwrap().to_vec().unwrap(), b"a kernel");
        assert_eq!(verified.initrd().sealed().unwrap().to_vec().unwrap(), b"an initrd");
    }
}

#[test]
fn the_kernel_stays_packed_until_it_is_wanted() {
    let kernel = "a kernel that compresses; ".repeat(100);
    let mut members = members(MANIFEST);
    members[1].1 = kernel.as_bytes();
    let mut frames: Vec<_> =
        pieces(&members).unwrap().iter().map(|piece| compress(piece).unwrap()).collect();
    // A bit stream cannot end in a zero, so this frame keeps its length and no longer decodes.
    *frames[3].last_mut().unwrap() = 0;
    let party = Party::new();
    let image = frames.concat();
    let verified =
        verdict(&policy(&party.entry("release")), &image, &[party.vouches(&image)]).unwrap();
    let error = verified.kernel().unwrap().sealed().unwrap_err().to_string();
    assert!(error.starts_with("cannot unpack the image's kernel"), "{error}");
    // No member is handed out while any frame is unsound, since that could hide other members.
    assert!(verified.initrd().to_vec().is_err());
    assert!(unpack_unverified(&image).is_err());
}

#[test]
fn members_are_exactly_the_four() {
    let with = |name| pack(members(MANIFEST).into_iter().chain([(name, &b"x"[..])]));
    assert_eq!(fault(&with("shell")), ArchiveFault::UnknownMember("shell".into()));
    assert_eq!(fault(&with("kernel")), ArchiveFault::RepeatedMember("kernel"));
    assert_eq!(
        fault(&pack(members(MANIFEST).into_iter().take(3))),
        ArchiveFault::MissingMember("initrd")
    );
    assert_eq!(
        fault(&header_alone("kernel", ::tar::EntryType::Symlink, 0)),
        ArchiveFault::NotAFile("kernel")
    );
    let extension = header_alone("PaxHeader", ::tar::EntryType::XHeader, 1 << 30);
    assert_eq!(fault(&extension), ArchiveFault::UnknownMember("PaxHeader".into()));
}

#[test]
fn nothing_hides_after_the_end() {
    let archive = tar(members(MANIFEST)).unwrap();
    for tail in [archive.clone(), vec![0; 1 << 20]] {
        assert_eq!(
            fault(&compress(&[archive.clone(), tail].concat()).unwrap()),
            ArchiveFault::TrailingData
        );
    }
    assert!(matches!(fault(&[image(), b"junk".to_vec()].concat()), ArchiveFault::Corrupt(_)));
    assert!(matches!(
        fault(&header_alone("kernel", ::tar::EntryType::Regular, 9)),
        ArchiveFault::Corrupt(_)
    ));
}

#[test]
fn a_decompression_bomb_is_refused_from_its_header() {
    let claiming =
        |name, size: u64| fault(&header_alone(name, ::tar::EntryType::Regular, size + 1));
    let unpacked = limits::UNPACKED_IMAGE;
    let manifest = limits::MCP_MANIFEST;
    assert_eq!(claiming("initrd", unpacked.bytes()), ArchiveFault::TooLarge("it", unpacked));
    assert_eq!(
        claiming("manifest.json", manifest.bytes()),
        ArchiveFault::TooLarge("its manifest", manifest)
    );
}

#[test]
fn a_manifest_is_read_strictly() {
    for (old, new, expected) in [
        (r#""protocol""#, r#""debug": true, "protocol""#, "unknown field `debug`"),
        (r#""time""#, r#""disk": "1GiB", "time""#, "unknown field `disk`"),
        (r#""protocol": 1"#, r#""protocol": 1, "protocol": 1"#, "duplicate field"),
        (r#""format": 1"#, r#""format": 999, "new": 0"#, "upgrade Ampoule"),
        ("linux/amd64", "linux/riscv64", "unknown variant"),
        (r#""tiny""#, r#""../tiny""#, "not a tool name"),
        (r#""read""#, r#""raed""#, "not an x86-64 system call"),
        ("quiet", r"quiet\u0000", "command line"),
        ("64MiB", "1MiB", "at least 48MiB"),
    ] {
        let message = fault(&pack(members(&MANIFEST.replace(old, new)))).to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn an_image_has_a_root_disk_exactly_if_its_manifest_says_so() {
    let party = Party::new();
    let with_disk = MANIFEST
        .replace("\"protocol\": 1", "\"protocol\": 4")
        .replace("\"method\"", "\"root_disk\": true, \"method\"");
    let open = |manifest: &str, root: Option<&[u8]>| {
        let image = pack(members(manifest).into_iter().chain(root.map(|disk| ("root", disk))));
        let verified = verdict(&policy(&party.entry("release")), &image, &[party.vouches(&image)]);
        verified
            .map(|image| image.root().unwrap().to_vec().unwrap())
            .map_err(|refusal| refusal.to_string())
    };
    assert_eq!(open(&with_disk, Some(b"a disk")).unwrap(), b"a disk");
    assert!(open(&with_disk, None).unwrap_err().contains("lacks root"));
    assert!(open(MANIFEST, Some(b"a disk")).unwrap_err().contains("unknown member, `root`"));
}

#[test]
fn only_an_mcp_servers_listing_makes_a_manifest_large_and_it_must_be_one_that_can_be_served() {
    let with = |name: &str, server: serde_json::Value| {
        let mut manifest: serde_json::Value = serde_json::from_str(MANIFEST).unwrap();
        manifest["protocol"] = 4.into();
        manifest["tool"]["name"] = name.into();
        manifest["tool"]["warm_up"].take();
        manifest["mcp"] = server;
        let padded = format!("{manifest}{}", " ".repeat(100 << 10));
        unpack_unverified(&pack(members(&padded))).map(drop).map_err(|fault| fault.to_string())
    };
    let tool = |name: &str| json!({ "name": name, "inputSchema": {} });
    let listing = |tools: serde_json::Value| json!({ "listing": { "tools": tools } });
    assert_eq!(with("a_b", listing(json!([tool("x"), tool("y")]))), Ok(()));
    for (name, server, message) in [
        ("a", json!(null), "the limit of 64KiB"),
        ("a__b", json!({}), "cannot hold `__`"),
        ("a_", json!({}), "or end in `_`"),
        ("a", listing(json!([tool("x"), tool("x")])), "the tool `x` twice"),
        ("a", listing(json!([tool(&"x".repeat(129))])), "too long a name"),
        ("a", listing(json!([{ "name": "x" }])), "no `inputSchema`"),
        ("a", listing(json!([{ "name": "x", "inputSchema": {}, "title": {} }])), "is not text"),
        ("a", listing(json!([7])), "a tool with no name"),
        ("a", json!({ "secrets": ["A B"] }), "is not a variable's name"),
        ("a", json!({ "folders": ["/a/../etc"] }), "has no `..`"),
        ("a", json!({ "folders": ["/"] }), "needs / for itself"),
        ("a", json!({ "folders": ["/a", "/a-b", "/a/b"] }), "/a/b is within the folder /a"),
    ] {
        let fault = with(name, server).unwrap_err();
        assert!(fault.contains(message), "{fault}");
    }
}
