//! Key files.

use ampoule_admission::PublicKey;
use ampoule_admission::sign::{SigningError, SigningKey};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

#[test]
fn a_private_key_opens_with_its_password_however_it_was_saved() {
    let key = SigningKey::generate().unwrap();
    let pem = key.encrypt(b"secret").unwrap();
    let reopened =
        SigningKey::decrypt(&format!("\n{}", pem.replace('\n', " \r\n")), b"secret").unwrap();
    assert_eq!(reopened.public_key(), key.public_key());
    assert!(matches!(SigningKey::decrypt(&pem, b"wrong"), Err(SigningError::WrongPassword)));
    assert!(pem.parse::<PublicKey>().unwrap_err().to_string().contains("this is a private key"));
}

#[test]
fn a_damaged_private_key_is_an_error_not_a_panic() {
    let sealed = r#"{"kdf":{"name":"scrypt","params":{"N":32768,"r":8,"p":1},"salt":""},
        "cipher":{"name":"nacl/secretbox","nonce":"AAAA"},"ciphertext":""}"#;
    let label = "ENCRYPTED SIGSTORE PRIVATE KEY";
    let short_nonce = format!(
        "-----BEGIN {label}-----\n{}\n-----END {label}-----",
        BASE64_STANDARD.encode(sealed)
    );
    for pem in ["", "hello", &short_nonce] {
        assert!(matches!(SigningKey::decrypt(pem, b""), Err(SigningError::NotAKey)));
    }
}
