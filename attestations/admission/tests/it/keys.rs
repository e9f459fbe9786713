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
fn no_part_of_a_public_keys_text_is_ignored() {
    let [first, second] =
        [(); 2].map(|()| SigningKey::generate().unwrap().public_key().to_string());
    let key: PublicKey = first.parse().unwrap();
    for saved in [first.replace('\n', ""), first.replace('\n', " \r\n\n  ")] {
        assert_eq!(saved.parse::<PublicKey>().unwrap(), key);
    }
    let without_first_line = second.split_once('\n').unwrap().1;
    for other in [&second, &second[1..], without_first_line, "a note"] {
        for text in [format!("{first}{other}"), format!("{other}\n{first}")] {
            assert!(text.parse::<PublicKey>().is_err(), "{text}");
        }
    }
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
