//! Tests hashed tokens, JWTs and TLS.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use ampoule_test_support::host::*;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

use crate::support::*;

/// One of an OIDC issuer's signing keys.
struct IssuerKey(&'static str, EncodingKey);

impl IssuerKey {
    fn new(id: &'static str) -> Self {
        Self(
            id,
            EncodingKey::from_ec_der(
                &rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
                    .unwrap()
                    .serialize_der(),
            ),
        )
    }

    fn key_set(&self) -> String {
        let mut key = Jwk::from_encoding_key(&self.1, Algorithm::ES256).unwrap();
        key.common.key_id = Some(self.0.into());
        json!({ "keys": [{ "kty": "unknown" }, { "kty": "oct", "kid": self.0, "k": "c2VjcmV0" }, key] }).to_string()
    }

    /// Signs good claims from `issuer`, with `changes`, in which null removes a claim.
    fn sign(&self, issuer: &str, changes: Value) -> String {
        let mut claims =
            json!({ "iss": issuer, "aud": ["ampoule"], "sub": "job:a", "exp": now() + 600 });
        let fields = claims.as_object_mut().unwrap();
        fields.extend(changes.as_object().unwrap().clone());
        fields.retain(|_, value| !value.is_null());
        let mut header = Header::new(Algorithm::ES256);
        header.kid = Some(self.0.into());
        jsonwebtoken::encode(&header, &claims, &self.1).unwrap()
    }
}

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

#[test]
fn a_token_is_kept_only_as_a_hash_and_ends_when_it_expires_or_is_revoked() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let create = |words: &str| {
        host.ampoule(&format!("token create {words}")).passes().text().trim().to_owned()
    };
    let tokens = ["ann", "ann --expires 90d", "bob", "cat --expires 1ms"].map(create);
    let file = host.read("home/hashed-tokens");
    assert!(tokens.iter().all(|token| !file.contains(&token["ampoule_".len()..])));
    assert_eq!(
        host.path("home/hashed-tokens").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );

    let server = Serving::start(&mut host.ampoule("serve --listen localhost:0"));
    assert!(!host.path("home/tokens").exists());
    let call = |token: &str| Caller { server: &server, token: token.into() }.call("jq-wasm", one());
    eventually("the expiry", || (call(&tokens[3]).0 == 401).then_some(()));
    assert_problem(call(&tokens[3]), 401, "it has expired");
    assert_eq!(
        (call(&tokens[1]).0, &host.logged_calls().pop().unwrap()["caller"]),
        (200, &json!("ann"))
    );
    let hash = file.split_whitespace().nth(1).unwrap();
    assert_eq!([hash, &hash["hash-v1:".len()..]].map(|text| call(text).0), [401; 2]);

    let listed = host.ampoule("token list --json").passes().json();
    host.ampoule("token revoke")
        .arg(listed["tokens"][0]["id"].as_str().unwrap())
        .fails(0, "revoked the token");
    assert_problem(call(&tokens[0]), 401, "it was revoked");
    assert_eq!(call(&tokens[1]).0, 200);
    host.ampoule("token revoke anne").fails(125, "did you mean `ann`");
    ["ann", "bob"]
        .iter()
        .for_each(|caller| drop(host.ampoule("token revoke").arg(caller).passes()));
    assert_eq!(tokens.map(|token| call(&token).0), [401; 4]);
    assert_eq!(
        readiness(&server),
        (503, "no caller has a valid token, and it has no issuer's keys".into())
    );

    host.ampoule("token create a:b").fails(125, "no space and no `:`");
    host.write("cut", format!("ann {hash}"));
    host.ampoule("token create bob --token-file cut").fails(125, "cut:1: write `TOKEN`");
}

#[test]
fn a_released_token_file_takes_hashed_tokens_beside_its_own() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let server = host.serve("");
    let bob = Caller { server: &server, token: new_token(&host, "bob") };
    assert_eq!([server.call("jq-wasm", one()).0, bob.call("jq-wasm", one()).0], [200, 200]);
    host.ampoule("token revoke alice --token-file tokens").passes();
    assert_eq!([server.call("jq-wasm", one()).0, bob.call("jq-wasm", one()).0], [401, 200]);
    assert!(
        host.read("tokens").starts_with("# Our callers\n") && !host.read("tokens").contains(TOKEN)
    );
}

#[test]
fn a_jwt_needs_its_issuers_key_audience_and_time_and_an_entry_that_claims_it() {
    const ISSUER: &str = "https://issuer.invalid";
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let key = IssuerKey::new("one");
    host.write("keys.json", key.key_set());
    host.write(
        "callers.toml",
        format!(
            "format = 1\n[issuer.ci]\nurl = '{ISSUER}'\naudience = 'ampoule'\nkeys = 'keys.json'
            [caller.alice]\ntools = ['*']\nmetrics = true
            [caller.job]\ntools = ['*']\nidentities = [{{ issuer = 'ci', subject = 'job:*' }}]
            [caller.twin]\nidentities = [{{ issuer = 'ci', subject = 'job:twin' }}]
            [group.data]\ntools = ['*']\nidentities = [{{ issuer = 'ci', claims = {{ groups = 'data' }} }}]"
        ),
    );
    let server = host.serve("--callers callers.toml");
    let with = |token: String| Caller { server: &server, token };
    let holder = |changes| with(key.sign(ISSUER, changes));
    let member = |subject| holder(json!({ "sub": subject, "groups": ["staff", "data"] }));
    assert_eq!(
        [holder(json!({})), member("alice")].map(|caller| caller.call("jq-wasm", one()).0),
        [200; 2]
    );
    assert_eq!(
        Value::from_iter(host.logged_calls().iter().map(|call| call["caller"].clone())),
        json!(["job", "ci:alice"])
    );
    assert_eq!(
        server.metric(r#"ampoule_caller_calls_total{caller="group:data",ending="exited",code=""}"#),
        1.0
    );
    let file = member("alice").upload("a", "mine");
    assert_eq!(
        [member("alice"), member("bob"), Caller::alice(&server)]
            .map(|caller| caller.download(&file).0),
        [200, 404, 404]
    );

    for (changes, status, message) in [
        (json!({ "exp": now() - 120 }), 401, "it has expired"),
        (json!({ "nbf": now() + 600 }), 401, "not valid yet"),
        (json!({ "aud": "other" }), 401, "another audience"),
        (json!({ "aud": null }), 401, "it lacks"),
        (json!({ "exp": null }), 401, "it lacks"),
        (json!({ "sub": null }), 401, "it lacks"),
        (json!({ "iss": "https://other.invalid" }), 401, "does not know its issuer"),
        (json!({ "sub": "alice", "groups": ["data-2"] }), 403, "gives `ci:alice` no rights"),
        (json!({ "sub": "job:twin" }), 403, "to several callers"),
    ] {
        assert_problem(holder(changes).get("/v1/tools"), status, message);
    }
    let good = key.sign(ISSUER, json!({}));
    let claims = good.split('.').nth(1).unwrap();
    let decoded: Value =
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims).unwrap()).unwrap();
    let secret = EncodingKey::from_secret(b"secret").unwrap();
    for (token, message) in [
        (IssuerKey::new("one").sign(ISSUER, json!({})), "none of its issuer's keys"),
        (
            jsonwebtoken::encode(&Header::new(Algorithm::HS256), &decoded, &secret).unwrap(),
            "not signed with a public key",
        ),
        (
            format!("{}.{claims}.", BASE64_URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#)),
            "give a valid token",
        ),
    ] {
        assert_problem(with(token).get("/v1/tools"), 401, message);
    }
}

#[test]
fn an_issuers_keys_are_discovered_over_tls_and_fetched_again_when_it_rotates_them() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let [old, new] = ["old", "new"].map(IssuerKey::new);
    let published = Arc::new(Mutex::new(None::<String>));
    let keys = published.clone();
    let issuer = Server::https(move |request| {
        let origin = format!("https://{}", request.header("host").unwrap());
        match (request.path(), keys.lock().unwrap().clone()) {
            (_, None) => response("500 Down", ""),
            ("/keys", Some(keys)) => response("200 OK", keys),
            _ => response(
                "200 OK",
                json!({ "issuer": origin, "jwks_uri": format!("{origin}/keys") }).to_string(),
            ),
        }
    });
    host.write("root.pem", AUTHORITY.pem());
    host.write(
        "callers.toml",
        format!(
            "format = 1\n[issuer.ci]\nurl = '{}'\naudience = 'ampoule'\nca-file = 'root.pem'
            [group.all]\ntools = ['*']\nidentities = [{{ issuer = 'ci', subject = '*' }}]",
            issuer.origin
        ),
    );
    let server =
        Serving::start(&mut host.ampoule("serve --listen localhost:0 --callers callers.toml"));
    let list = |key: &IssuerKey| {
        Caller { server: &server, token: key.sign(&issuer.origin, json!({})) }.get("/v1/tools")
    };
    assert_problem(list(&old), 503, "no usable keys for that issuer");
    assert_eq!(readiness(&server).0, 503);

    for key in [&old, &new] {
        *published.lock().unwrap() = Some(key.key_set());
        eventually("the keys", || (list(key).0 == 200).then_some(()));
    }
    assert_eq!([list(&old).0, readiness(&server).0], [401, 200]);
    // However many tokens named a key that was not known, each set was fetched about once.
    assert!(issuer.received().iter().filter(|request| request.path() == "/keys").count() <= 4);
    assert!(server.stderr().contains("cannot get the keys of the issuer ci"));
}

#[test]
fn a_new_certificate_applies_at_the_next_connection_and_a_broken_one_is_not_used() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let install = |year| {
        let (certificate, key) = certificate_for(&["127.0.0.1"], year);
        host.write("server.pem", format!("\u{feff}{}", certificate.pem().replace('\n', "\r\n")));
        host.write("server.key", key.serialize_pem());
        certificate.der().to_vec()
    };
    let first = install(2999);
    let flags = "--tls-cert server.pem --tls-key server.key";
    let server = host.serve(flags);
    let presented = || {
        let response = server.get("/v1/tools").header("Connection", "close").send().unwrap();
        response
            .extensions()
            .get::<reqwest::tls::TlsInfo>()
            .unwrap()
            .peer_certificate()
            .unwrap()
            .to_vec()
    };
    assert!(server.url.starts_with("https://") && presented() == first);
    assert!(server.client.get(server.url.replace("https", "http")).send().is_err());

    let old_key = host.read("server.key");
    let second = install(2998);
    assert_eq!(presented(), second);
    host.write("server.key", old_key);
    assert_eq!(presented(), second);
    eventually("the warning", || {
        server.stderr().contains("keeping the last certificate").then_some(())
    });
    host.ampoule(&format!("serve {flags}")).fails(125, "the key is not the first certificate's");
    fs::remove_file(host.path("server.key")).unwrap();
    assert_eq!(server.call("jq-wasm", one()).1["stdout"], "1\n");
    let expiry = server.metric("ampoule_tls_expiry_timestamp_seconds");
    assert_eq!(
        jiff::Timestamp::from_second(expiry as i64).unwrap().to_string(),
        "2998-01-01T00:00:00Z"
    );

    install(2001);
    let as_a_kubelet =
        reqwest::blocking::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true);
    let probe = as_a_kubelet.build().unwrap().get(format!("{}/readyz", server.url));
    assert_problem(answer_to(probe), 503, "its certificate has expired");
}

#[test]
fn a_token_without_a_name_keeps_its_files_on_any_line_and_the_homes_own_can_be_revoked() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let other = TOKEN.replace('0', "f");
    host.write("home/tokens", format!("{TOKEN}\n{other}"));
    let server = Serving::start(&mut host.ampoule("serve --listen localhost:0"));
    let second = Caller { server: &server, token: other.clone() };
    let files = [Caller::alice(&server).upload("a", ""), second.upload("b", "")];
    host.write("home/tokens", &other);
    assert_eq!(files.map(|file| second.download(&file).0), [404, 200]);
    second.call("jq-wasm", one());
    assert_eq!(host.logged_calls()[0]["caller"], "token 1");
    host.ampoule("token revoke").arg("token 1").passes();
    assert_eq!(second.call("jq-wasm", one()).0, 401);
}
