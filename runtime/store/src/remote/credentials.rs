//! Finds a registry's credentials where Docker and oras keep them.

use std::env;
use std::path::PathBuf;

use ampoule_base::error::Escaped;
use ampoule_base::{Size, files};
use docker_credential::{CredentialRetrievalError, DockerCredential, get_credential_from_reader};
use serde_json::Value;

const MAX_CONFIG: Size = Size::mib(1);
/// The names under which a login to Docker's own registry may be kept. Docker uses the first.
const HUB_NAMES: [&str; 4] =
    ["https://index.docker.io/v1/", "index.docker.io", "docker.io", "registry-1.docker.io"];

/// Returns the credential for `server`, or why the one that is configured cannot be used.
pub(super) fn find(server: &str) -> Result<Option<DockerCredential>, Escaped> {
    let folder = env::var_os("DOCKER_CONFIG").map(PathBuf::from);
    let Some(folder) = folder.or_else(|| Some(env::home_dir()?.join(".docker"))) else {
        return Ok(None);
    };
    match files::read_text(&folder.join("config.json"), MAX_CONFIG) {
        Err(error) if error.is_not_found() => Ok(None),
        text => find_in(&text.map_err(Escaped::new)?, server),
    }
}

fn find_in(config: &str, server: &str) -> Result<Option<DockerCredential>, Escaped> {
    let mut config: Value = serde_json::from_str(config).map_err(Escaped::new)?;
    // Programs write an empty `auth` where they mean none, and the library would stop at it.
    let entries = config.get_mut("auths").and_then(Value::as_object_mut);
    for entry in entries.into_iter().flatten().filter_map(|(_, entry)| entry.as_object_mut()) {
        entry.retain(|_, value| value != "");
    }
    let config = config.to_string();

    let mut found = Ok(None);
    let names = if HUB_NAMES.contains(&server) { HUB_NAMES.to_vec() } else { vec![server] };
    for name in names {
        match get_credential_from_reader(config.as_bytes(), name) {
            Ok(credential) => return Ok(Some(credential)),
            // A helper fails when it has no entry. What it prints is not shown, in case of a secret.
            Err(
                CredentialRetrievalError::NoCredentialConfigured
                | CredentialRetrievalError::HelperFailure { .. },
            ) => {}
            Err(CredentialRetrievalError::HelperCommunicationError) => {
                found = Err(Escaped::new("the credential helper that it names is not on PATH"));
            }
            Err(error) => found = Err(Escaped::new(error)),
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_found_in_every_form_of_entry() {
        let expected = DockerCredential::UsernamePassword("user".into(), "secret".into());
        for entry in [
            r#"{"auth": "dXNlcjpzZWNyZXQ="}"#,
            r#"{"username": "user", "password": "secret"}"#,
            r#"{"auth": "", "identitytoken": "", "username": "user", "password": "secret"}"#,
        ] {
            for (key, server) in [("a.example", "a.example"), (HUB_NAMES[0], HUB_NAMES[1])] {
                let config =
                    format!(r#"{{"credsStore": "absent", "auths": {{"{key}": {entry}}}}}"#);
                assert_eq!(find_in(&config, server).unwrap().as_ref(), Some(&expected), "{config}");
            }
        }
    }
}
