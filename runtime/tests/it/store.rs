//! Tests `add`, `list`, `use` and `remove`.

use std::fs;

use ampoule_admission::archive::MEMBERS;
use ampoule_admission::sign::{SigningKey, compress, tar};
use ampoule_admission::statement::{Predicate, Statement};
use ampoule_base::Digest;

use crate::support::{Host, assert_passes, assert_prints, fixture, trusted_key};

/// Writes an image folder with one bundle, and returns the image's measurement.
pub fn write_image(
    host: &Host,
    folder: &str,
    key: &SigningKey,
    version: &str,
    kernel: &str,
) -> Digest {
    let manifest = fs::read_to_string(fixture("manifest.json")).unwrap().replace("1.8.2", version);
    let image = compress(
        &tar(MEMBERS.into_iter().zip([&manifest, kernel, "", ""].map(str::as_bytes))).unwrap(),
    )
    .unwrap();
    let statement =
        Statement::about_image(Digest::of(&image), &Predicate::Provenance(Box::default()));
    let folder = host.0.path().join(folder);
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("provenance.sigstore.json"), key.sign(&statement).unwrap()).unwrap();
    fs::write(folder.join("image.tar.zst"), &image).unwrap();
    Digest::of(image)
}

#[test]
fn a_name_follows_add_and_use_and_never_moves_by_itself() {
    let host = Host::empty();
    let key = trusted_key(&host, "release");
    let [old, new, twin] = [("a", "1"), ("b", "2"), ("c", "2")].map(|(folder, version)| {
        let measurement = write_image(&host, folder, &key, version, folder);
        assert_passes(&host, &format!("add {folder}"));
        assert_prints(&host, "verify tiny", measurement, 0);
        measurement
    });
    assert_prints(&host, "verify tiny@2", twin, 0);
    assert_prints(&host, "use tiny@1", old, 0);
    assert_prints(&host, "verify tiny", old, 0);
    assert_prints(&host, "verify tiny@2", "could mean several images", 125);

    assert_passes(&host, &format!("remove tiny@{old}"));
    assert_prints(&host, "verify tiny", "points at no image", 125);
    assert_prints(&host, &format!("use tiny@{new}"), new, 0);
    assert_passes(&host, "remove tiny");
    assert_prints(&host, "list", "the store is empty", 0);
    assert_eq!(host.0.path().join("store/images").read_dir().unwrap().count(), 0);
}

#[test]
fn adding_an_image_again_keeps_the_votes_already_stored() {
    let host = Host::empty();
    for party in ["first", "second"] {
        write_image(&host, party, &trusted_key(&host, party), "1", "");
        assert_passes(&host, &format!("add {party}"));
    }
    // Padded copies of one party's bundle, and junk, fill the folder to its limit.
    let bundle = fs::read_to_string(host.0.path().join("second/provenance.sigstore.json")).unwrap();
    for number in 1..64 {
        let contents =
            if number % 2 == 0 { bundle.clone() + &" ".repeat(number) } else { number.to_string() };
        fs::write(host.0.path().join(format!("second/{number}.sigstore.json")), contents).unwrap();
    }
    assert_passes(&host, "add second");
    assert_prints(&host, "verify tiny", "attested by first, second", 0);
    assert_eq!(host.transcript("verify tiny --json").matches("sigstore.json").count(), 2);
}

#[test]
fn a_trusted_statement_of_another_type_is_kept_once_if_it_is_about_the_image() {
    let host = Host::empty();
    let key = trusted_key(&host, "release");
    let measurement = write_image(&host, "image", &key, "1", "");
    let statement = |subject, predicate_type: &str| Statement {
        predicate_type: predicate_type.into(),
        predicate: "unknown here".into(),
        ..Statement::about_image(subject, &Predicate::Provenance(Box::default()))
    };
    let scan = statement(measurement, "https://example.org/scan");
    let statements = [
        scan.clone(),
        scan,
        statement(measurement, "https://cyclonedx.org/bom"),
        statement(Digest::of("another image"), "https://example.org/scan"),
    ];
    for (number, statement) in statements.iter().enumerate() {
        fs::write(
            host.0.path().join(format!("image/{number}.sigstore.json")),
            key.sign(statement).unwrap(),
        )
        .unwrap();
    }
    assert_passes(&host, "add image");
    write_image(&host, "bare", &key, "1", "");
    assert_passes(&host, "add bare");
    let verdict = host.transcript("verify tiny --json");
    assert_eq!(
        ["\"predicate-type\"", "\"malformed-predicate\""].map(|code| verdict.matches(code).count()),
        [1, 1]
    );
}

#[test]
fn removing_the_only_signer_of_stored_images_names_them() {
    let host = Host::empty();
    let first = trusted_key(&host, "first");
    let second = trusted_key(&host, "second");
    let alone = write_image(&host, "alone", &first, "1", "");
    let shared = write_image(&host, "shared", &first, "2", "");
    write_image(&host, "again", &second, "2", "");
    ["alone", "shared", "again"]
        .iter()
        .for_each(|folder| assert_passes(&host, &format!("add {folder}")));
    let warning = host.transcript("trust remove first");
    assert!(
        warning.contains(&format!("no longer run:\n!   tiny@{alone}\n"))
            && !warning.contains(&shared.to_string()),
        "{warning}"
    );
    assert_prints(&host, &format!("trust remove {}", second.public_key().fingerprint()), shared, 0);
}

#[test]
fn adds_at_once_lose_nothing() {
    let host = Host::empty();
    let key = trusted_key(&host, "release");
    let measurements: Vec<_> = (0..8)
        .map(|number| write_image(&host, &number.to_string(), &key, &number.to_string(), ""))
        .collect();
    let adds: Vec<_> = (0..8)
        .map(|number| {
            host.command(&format!("add {number}"))
                .stderr(std::process::Stdio::null())
                .spawn()
                .unwrap()
        })
        .collect();
    assert!(adds.into_iter().all(|mut add| add.wait().unwrap().success()));
    measurements
        .iter()
        .for_each(|measurement| assert_prints(&host, "verify --all", measurement, 0));
}

#[test]
fn a_refused_image_stays_out_and_a_stored_one_is_checked_every_time() {
    let host = Host::empty();
    write_image(&host, "good", &trusted_key(&host, "release"), "1", "");
    write_image(&host, "bad", &SigningKey::generate().unwrap(), "2", "");
    assert_prints(&host, "add bad", "refusing to add", 126);
    assert_prints(&host, "list", "the store is empty", 0);
    assert_passes(&host, "add good");
    assert_passes(&host, "trust remove release");
    assert_prints(&host, "run tiny", "does not trust", 126);
}
