//! Tests loading a policy from a file, and editing it there.

use std::collections::BTreeSet;
use std::fs;

use ampoule_admission::identity::Identity;
use ampoule_store::{Addition, HostPolicy, NewCredential, PolicyEditor};
use ampoule_test_support::tiny::*;

#[test]
fn a_policy_loads_as_people_save_it() {
    let party = Party::new();
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = format!(
        "format = 1 \n[[signer]]\n\tname = ' a '\nkeys = ['''\n{}''']",
        party.0.public_key()
    );
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [format!("\u{feff}{}", text.replace('\n', " \r\n")).into_bytes(), utf16] {
        fs::write(&file, saved).unwrap();
        assert_eq!(
            code(&HostPolicy::load(file.path()).unwrap(), &image(), &[party.vouches(&image())]),
            "admitted"
        );
    }
}

#[test]
fn a_policy_that_is_too_new_unversioned_or_too_large_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let too_large = " ".repeat(ampoule_base::toml_file::MAX_SIZE.bytes() as usize + 1);
    for (text, message) in
        [("format = 2\nnew = 1", "upgrade"), ("", "`format = 1`"), (&too_large, "limit of 1MiB")]
    {
        fs::write(&file, text).unwrap();
        let error = HostPolicy::load(file.path()).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn edits_keep_comments_and_never_leave_a_broken_policy() {
    let [first, second, third] = std::array::from_fn(|_| Party::new());
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("policy.toml");
    let start = format!(
        "# Ask the security team.\nformat = 1\nsigner = [{{ name = 'a', keys = [{}] }}]\n",
        first.key()
    );
    fs::write(&path, start).unwrap();
    let editor = || PolicyEditor::open(&path).unwrap();
    let add = |credential, name: &str| {
        editor().add(&credential, name.parse().ok(), BTreeSet::new()).map(|(_, addition)| addition)
    };
    let key = |party: &Party| NewCredential::Key(party.0.public_key().clone());
    let identity =
        Identity::new("https://ci.example.org", Some("a\"b@example.org"), None, None).unwrap();

    assert_eq!(add(key(&second), "a").unwrap(), Addition::NewCredential);
    assert_eq!(add(key(&second), "a").unwrap(), Addition::AlreadyTrusted);
    assert!(add(key(&second), "b").unwrap_err().to_string().contains("one vote"));
    assert_eq!(add(NewCredential::Identity(identity.clone()), "b").unwrap(), Addition::NewSigner);
    assert_eq!(add(key(&third), "b").unwrap(), Addition::NewCredential);
    editor().remove_key(first.fingerprint()).unwrap();

    let policy = HostPolicy::load(&path).unwrap();
    let [signer_a, signer_b] = policy.signers() else { panic!("{policy:?}") };
    assert_eq!(
        (&signer_a.keys[..], &signer_b.identities[..]),
        (&[second.0.public_key().clone()][..], &[identity][..])
    );
    let text = fs::read_to_string(&path).unwrap() + "[require]\nquorum = 2\n";
    assert!(text.starts_with("# Ask the security team.\n"));

    fs::write(&path, &text).unwrap();
    assert!(
        editor().remove_signer(&signer_b.name).unwrap_err().to_string().contains("quorum of 2")
    );
    assert_eq!(fs::read_to_string(&path).unwrap(), text);
}
