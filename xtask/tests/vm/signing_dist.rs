//! Signs what `dist` wrote. Only the container image is packed here, which takes no compiling.

use std::fs;

use ampoule_admission::statement::{Resource, Statement};
use ampoule_base::Digest;
use ampoule_test_support::host::*;

use crate::keyless;

#[test]
#[ignore = "needs cosign and Sigstore's mock"]
fn what_dist_wrote_is_signed_in_a_later_step_and_cosign_accepts_it() {
    let host = Host::new();
    let mut dist = host.xtask("dist --runtime /bin/true --out");
    dist.arg(host.path("dist")).current_dir(checkout()).passes();
    let name = format!("ampoule-{}-x86_64-linux.oci.tar", env!("CARGO_PKG_VERSION"));
    let file = format!("dist/{name}");
    let bundle = format!("{file}.sigstore.json");
    let unsigned = format!("{file}.provenance.json");
    let digest = Digest::of(fs::read(host.path(&file)).unwrap());
    let statement = Statement::from_json(host.read(&unsigned).as_bytes()).unwrap();
    assert!(
        statement.predicate.to_string().contains(&Digest::of(fs::read("/bin/true").unwrap()).hex())
    );

    host.command("openssl", "ecparam -name prime256v1 -genkey -out key.pem").passes();
    host.command("openssl", "pkey -in key.pem -pubout -out key.pub").passes();
    let sign = |options: &str| host.xtask(&format!("sign-dist dist --key key.pem {options}"));
    let other = Digest::of("other");
    sign(&format!("--expect {other}")).fails(1, "no --expect names its digest");
    sign(&format!("--expect {digest} --expect {other}")).fails(1, "has the expected digest");
    assert!(!host.path(&bundle).exists());
    assert_eq!(sign(&format!("--expect {digest}")).passes().text().trim(), bundle);

    let verify = |options: &str| {
        let words = format!(
            "verify-blob-attestation --type slsaprovenance1 --bundle {bundle} {options} {file}"
        );
        wrapped(&["bwrap", "--dev-bind", "/", "/", "--unshare-net"], &host.tool("cosign", &words))
    };
    host.tool("cosign", "trusted-root create --out empty.json").passes();
    let with_key = "--key key.pub --trusted-root empty.json --insecure-ignore-tlog";
    verify(with_key).fails(0, "Verified OK");

    let mock = keyless::start_mock(&host);
    let mut sign_keyless = host.xtask("sign-dist --keyless --signing-config services.json");
    sign_keyless.env("SIGSTORE_ID_TOKEN", keyless::token()).passes();
    drop(mock);
    let as_identity = |identity: &str| {
        let issuer = keyless::ISSUER;
        verify(&format!(
            "--trusted-root home/root.json --certificate-oidc-issuer {issuer} --certificate-identity {identity}"
        ))
    };
    as_identity(keyless::WORKFLOW).fails(0, "Verified OK");
    as_identity("https://example.org/other").fails(1, "identity");

    host.write(&file, "blobs, changed");
    as_identity(keyless::WORKFLOW).fails(1, "digest");
    sign("").fails(1, "is about another file");
    let about = |contents: &[u8]| {
        host.write(&file, contents);
        let subject = vec![Resource::new(&name, Digest::of(contents))];
        host.write(&unsigned, Statement { subject, ..statement.clone() }.to_json());
    };
    about(b"\x28\xb5\x2f\xfd, as a tool's image begins");
    sign("").fails(1, "not the kind of file");
    about(b"blobs");
    host.edit(&unsigned, "urn:ampoule:dist:v1", "urn:ampoule:build:v1");
    sign("").fails(1, "not the provenance that `dist` writes");
    fs::remove_file(host.path(&unsigned)).unwrap();
    sign("").fails(1, "lacks the statement");
    fs::remove_file(host.path(&file)).unwrap();
    sign("").fails(1, "nothing to sign");
}
