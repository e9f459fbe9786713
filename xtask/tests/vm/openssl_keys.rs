//! Signs with the key files that OpenSSL writes.

use ampoule_test_support::host::*;

const SIGN: &str = "revoke --list list.json --key key.pem";

/// Returns a host with a P-256 key in `sec1.pem`, which it trusts to sign revocation lists.
fn host() -> Host {
    let host = Host::new();
    host.command("openssl", "ecparam -name prime256v1 -genkey -out sec1.pem").passes();
    host.command("openssl", "pkey -in sec1.pem -pubout -out key.pub").passes();
    host.ampoule("trust add key.pub --name release").passes();
    host.add_to_policy("[revocation-list]\nsigner = 'release'");
    host
}

fn write_key(host: &Host, words: &str) {
    let words = words.replace("PASSWORD", "env:COSIGN_PASSWORD");
    host.command("openssl", &format!("{words} -out key.pem")).passes();
}

#[test]
#[ignore = "needs OpenSSL"]
fn every_form_of_openssls_p256_key_signs() {
    let host = host();
    let signs = |form: &str| {
        let signed = host.xtask(SIGN).ran();
        assert_eq!(signed.status, 0, "{form}: {signed:?}");
        host.ampoule("trust update list.json").passes();
    };
    assert!(host.read("sec1.pem").contains("EC PARAMETERS"));
    host.write("key.pem", format!("\u{feff}\n{}", host.read("sec1.pem").replace('\n', " \r\n")));
    signs("with parameters, as Windows saves it");
    for form in [
        "ec -in sec1.pem",
        "ec -in sec1.pem -text",
        "ec -in sec1.pem -no_public",
        "ec -in sec1.pem -conv_form compressed",
        "pkey -in sec1.pem",
        "pkcs8 -topk8 -in sec1.pem -passout PASSWORD -scrypt",
        "pkcs8 -topk8 -in sec1.pem -passout PASSWORD",
    ] {
        write_key(&host, form);
        signs(form);
    }
    host.xtask(SIGN).env("COSIGN_PASSWORD", "other").fails(1, "the password is wrong");
    host.xtask(SIGN).env_remove("COSIGN_PASSWORD").fails(1, "a password is needed");
    write_key(&host, "pkey -in sec1.pem");
    host.xtask(SIGN).env_remove("COSIGN_PASSWORD").passes();
}

#[test]
#[ignore = "needs OpenSSL"]
fn other_openssl_keys_are_refused_with_the_remedy() {
    let host = host();
    let not_p256 = "not a valid ECDSA P-256 key";
    for (form, cause) in [
        ("ecparam -name secp384r1 -genkey", not_p256),
        ("ecparam -name secp256k1 -genkey", not_p256),
        ("genpkey -algorithm ed25519 -aes256 -pass PASSWORD", not_p256),
        ("genpkey -algorithm rsa", not_p256),
        ("genrsa -traditional", not_p256),
        ("ec -in sec1.pem -aes256 -passout PASSWORD", "openssl pkcs8 -topk8"),
        ("pkcs8 -topk8 -in sec1.pem -v1 PBE-SHA1-3DES -passout PASSWORD", "openssl pkcs8 -topk8"),
        ("pkey -in sec1.pem -pubout", "it is a public key"),
        ("ecparam -name prime256v1", "not a private key"),
    ] {
        write_key(&host, form);
        host.xtask(SIGN).fails(1, cause);
    }
    host.write("key.pem", host.read("sec1.pem").repeat(2));
    host.xtask(SIGN).fails(1, "several private keys");
    assert!(!host.path("list.json").exists());
}
