//! Sigstore's own verification cases, through `examples/conformance.rs`.

use std::path::PathBuf;
use std::process::Command;

const ISSUER: &str = "https://token.actions.githubusercontent.com";
const IDENTITY: &str = "https://github.com/sigstore-conformance/extremely-dangerous-public-oidc-beacon\
     /.github/workflows/extremely-dangerous-oidc-beacon.yml@refs/heads/main";

#[test]
#[ignore = "needs sigstore-conformance's bundle-verify folder in SIGSTORE_CONFORMANCE"]
fn every_sigstore_conformance_case_is_right() {
    let cases = PathBuf::from(std::env::var_os("SIGSTORE_CONFORMANCE").unwrap());
    // `cargo test` builds the examples beside the folder that holds this program.
    let example =
        std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples/conformance");
    let mut count = 0;
    for case in
        cases.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir())
    {
        let file = |name| Some(case.join(name)).filter(|path| path.exists());
        let mut command = Command::new(&example);
        command.args(["verify-bundle", "--bundle"]).arg(case.join("bundle.sigstore.json"));
        match file("key.pub") {
            Some(key) => command.arg("--key").arg(key),
            None => command.args([
                "--certificate-identity",
                IDENTITY,
                "--certificate-oidc-issuer",
                ISSUER,
            ]),
        };
        if let Some(root) = file("trusted_root.json") {
            command.arg("--trusted-root").arg(root);
        }
        let output = command.arg(file("artifact").unwrap_or(cases.join("a.txt"))).output().unwrap();
        let expected = i32::from(case.to_string_lossy().ends_with("_fail"));
        assert_eq!(
            output.status.code(),
            Some(expected),
            "{case:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        count += 1;
    }
    assert!(count >= 47, "only {count} cases were found");
}
