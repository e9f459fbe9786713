//! Tests the ways in which Docker's configuration gives, or fails to give, a registry's credentials.

use std::os::unix::fs::PermissionsExt;

use ampoule_test_support::host::*;
use serde_json::json;

/// Starts a registry that wants a token, and a login service that gives one to anyone for `public`,
/// and for `private` only to `user`. Returns the registry's address. It holds nothing.
fn registry_with_tokens() -> String {
    let tokens = serve(|head, stream| {
        match head.contains("%3Apublic%3A") || head.contains("Basic dXNlcjpzZWNyZXQ=") {
            true => respond(stream, "200 OK", br#"{"token": "granted"}"#),
            false => respond(stream, "401 Unauthorized", b""),
        }
    });
    serve(move |head, stream| match head.contains("Bearer granted") {
        true => respond(stream, "404 Not Found", b""),
        false => respond(
            stream,
            &format!("401 Unauthorized\r\nWWW-Authenticate: Bearer realm=\"http://{tokens}/\""),
            b"",
        ),
    })
}

/// What a pull says once it has logged in.
const LOGGED_IN: &str = "there is nothing at `latest`";

#[test]
fn an_unusable_configuration_matters_only_if_a_login_is_needed() {
    let host = Signatory::new().host;
    host.ampoule("trust add ampoule.pub").passes();
    let address = registry_with_tokens();
    for (config, cause) in [
        (
            json!({ "credsStore": "not-installed" }).to_string(),
            "the credential helper that it names is not on PATH",
        ),
        (
            json!({ "auths": { &address: { "auth": "!" } } }).to_string(),
            "Unable to decode credential",
        ),
        ("{ oops".into(), "key must be a string"),
    ] {
        host.write("docker/config.json", config);
        host.ampoule(&format!("pull {address}/public")).fails(125, LOGGED_IN);
        host.ampoule(&format!("pull {address}/private")).fails(125, cause);
    }
    let entry =
        json!({ "auths": { &address: { "auth": "", "username": "user", "password": "secret" } } });
    host.write("docker/config.json", format!("\u{feff}{entry:#}\n").replace('\n', "\r\n"));
    host.ampoule(&format!("pull {address}/private")).fails(125, LOGGED_IN);
}

#[test]
fn a_helper_is_asked_for_the_registrys_credentials() {
    let host = Signatory::new().host;
    host.ampoule("trust add ampoule.pub").passes();
    let address = registry_with_tokens();
    let helper = format!(
        "#!/bin/sh\nread -r name\n[ \"$name\" = {address} ] && echo '{}'",
        json!({ "Username": "user", "Secret": "secret" })
    );
    host.write("helper", helper);
    // `cp` makes the program, since a file that this process wrote may be busy in a forked child.
    host.copy("helper", "bin/docker-credential-test");
    std::fs::set_permissions(
        host.path("bin/docker-credential-test"),
        PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    host.write(
        "docker/config.json",
        json!({ "credsStore": "test", "auths": { &address: {} } }).to_string(),
    );
    host.ampoule(&format!("pull {address}/private"))
        .env("PATH", host.path("bin"))
        .fails(125, LOGGED_IN);
}
