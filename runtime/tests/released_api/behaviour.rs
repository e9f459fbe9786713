//! The released errors, their messages and the released JSON, as far as no sandbox is needed.

use std::error::Error;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use crate::names::*;

/// A copy of the home that the first format wrote, with the image `tiny` in its store.
fn home() -> (TempDir, Home) {
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/../attestations/tests/fixtures/format-1/.");
    let folder = TempDir::new().unwrap();
    assert!(
        Command::new("cp").args(["-r", fixture]).arg(folder.path()).status().unwrap().success()
    );
    let home = Home::at(folder.path());
    (folder, home)
}

fn tiny() -> ImageRef {
    "tiny".parse().unwrap()
}

#[test]
fn an_admitted_image_is_described_and_recorded() {
    let (_folder, home) = home();
    let policy = home.policy(None).unwrap();
    let record = Record::start();
    let image = home.admit_on_record(&tiny(), &policy, &record).unwrap();
    let manifest = image.manifest();
    assert_eq!(manifest.platform, Platform::LinuxAmd64);
    assert_eq!(manifest.boot.as_ref().unwrap().method, BootMethod::PvhMpTable);
    assert_eq!(Manifest::from_json(&manifest.to_json()).as_ref(), Ok(manifest));
    assert_eq!(image.attestations().len(), 6);
    assert_eq!("read".parse::<Syscall>().ok(), Syscall::from_number(0));

    Call::new(&image, Request { record: record.clone(), ..Request::default() }).unwrap();
    let nothing = json!({ "bytes": 0, "digest": Digest::of("") });
    let expected = json!({
        "policy": policy.digest(), "measurement": image.measurement(), "tool": "tiny",
        "version": "1.8.2", "signers": image.signers(), "backend": null, "accel": null,
        "boot": null, "arguments": nothing, "stdin": nothing, "input_files": [],
        "stdout": nothing, "stderr": nothing, "output_files": [],
    });
    assert_eq!(json!(record.facts()), expected);
    assert_eq!(
        json!((BackendKind::Gvisor, Accel::Tcg, Kind::Sbom)),
        json!(["gvisor", "tcg", "sbom"])
    );
}

#[test]
fn a_view_loses_nothing_at_the_edges() {
    assert_eq!(Syscall::from_number(469).unwrap().to_string(), "file_setattr");
    let manifest = include_bytes!("../../../attestations/tests/fixtures/manifest.json");
    let mut manifest: serde_json::Value = serde_json::from_slice(manifest).unwrap();
    manifest["capabilities"]["limits"]["time"] = "1500us".into();
    let manifest = Manifest::from_json(manifest.to_string().as_bytes()).unwrap();
    assert_eq!(manifest.capabilities.limits.time, "1500us".parse().unwrap());
    let unreadable = Policy::load("/".as_ref()).unwrap_err();
    assert!(unreadable.source().is_none(), "{unreadable:?}");
}

#[test]
fn a_refusal_has_its_variant_its_rule_its_code_and_its_hint() {
    let (_folder, home) = home();
    let policy = home.policy(None).unwrap();
    let (candidate, _) = home.read(&tiny()).unwrap();
    let others = candidate
        .bundles()
        .iter()
        .zip(attestations::assess(&candidate, &policy, &Expected::default()).bundles);
    let others = others
        .filter(|(_, report)| report.outcome.as_ref().unwrap().predicate.kind() != Kind::Sbom);
    let without_sbom =
        Candidate::new(candidate.image().into(), others.map(|(file, _)| file.clone()).collect());

    let assessment = attestations::assess(&without_sbom, &policy, &Expected::default());
    let failed = assessment.checks.iter().find(|check| check.outcome.is_err()).unwrap();
    assert_eq!((failed.rule, failed.rule.to_string()), (Rule::Attestations, "attestations".into()));
    let refusal = assessment.verdict.unwrap_err();
    assert_eq!(refusal, Refusal::MissingAttestation(Kind::Sbom));
    assert_eq!(refusal.code(), "missing-attestation");
    let error = home.store().add(&without_sbom, &policy).unwrap_err();
    assert_eq!(
        error.to_string(),
        format!("no trusted signer supplied its sbom\n  hint: {}", refusal.hint())
    );
    assert!(
        matches!(&error, AdmitError::Refused(inner) if *inner == refusal)
            && error.source().is_none()
    );
}

#[test]
fn a_mistake_in_a_call_is_a_message_in_its_variant() {
    let (_folder, home) = home();
    let policy = home.policy(None).unwrap();
    let image = home.admit(&tiny(), &policy).unwrap();
    let launcher = |backend, accel| {
        Launcher::new(&policy, Preferences { backend: Some(backend), accel, boot_timeout: None })
    };

    let with_nul = Request { arguments: vec!["\0".into()], ..Request::default() };
    let Err(RunError::Request(message)) = Call::new(&image, with_nul) else { panic!() };
    assert_eq!(message, "an argument cannot hold a NUL byte; pass it on stdin");
    let Err(RunError::Request(message)) = launcher(BackendKind::Gvisor, Some(Accel::Kvm)) else {
        panic!()
    };
    assert_eq!(message, "gvisor is no virtual machine; leave out `--accel`");
    let Err(RunError::Request(message)) = BackendKind::Wasm.locate() else { panic!() };
    assert_eq!(message, "WebAssembly needs no other program");

    let error = launcher(BackendKind::Wasm, None).unwrap().check(image.manifest()).unwrap_err();
    assert!(
        matches!(&error, RunError::BelowFloor(message) if message.starts_with("tiny is a Linux image"))
    );
    assert_eq!(error.code(), "isolation-floor");
    let error = Program::open(&home.policy_path(), None).unwrap_err();
    assert!(error.to_string().ends_with("policy.toml: it is not a 64-bit ELF program"), "{error}");
    assert!(matches!(error, RunError::Io(_)) && error.source().is_none());
}

#[test]
fn a_pool_reports_a_missing_image_and_a_missing_policy() {
    let (_folder, home) = home();
    let pool = Pool::new(home.clone(), PoolOptions::default()).unwrap();
    let call = |image| {
        pool.call(&image, Request::default(), Stdio::new(io::empty(), io::sink(), io::sink()))
            .unwrap_err()
    };
    let error = call("tinny".parse().unwrap());
    assert!(matches!(error, PoolError::Admit(AdmitError::Store(StoreError::NotFound { .. }))));

    std::fs::remove_file(home.policy_path()).unwrap();
    let error = call(tiny());
    assert!(error.to_string().starts_with("there is no trust policy at "), "{error}");
    assert!(
        matches!(error, PoolError::Policy(PolicyError::Missing(path)) if path == home.policy_path())
    );
}
