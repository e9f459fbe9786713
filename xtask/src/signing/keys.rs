//! Reads key files in cosign's and OpenSSL's formats, and writes them in cosign's.

use std::fs;
use std::fs::DirBuilder;
use std::io::{IsTerminal, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use ampoule_admission::limits;
use ampoule_admission::sign::{KeyFileError, SigningError, SigningKey};
use ampoule_base::files::failed_to;
use ampoule_base::text::printable_path;
use ampoule_base::{files, temporary};
use ampoule_store::Home;
use anyhow::{Context, Result, ensure};

pub const PRIVATE_FILE: &str = "ampoule.key";
pub const PUBLIC_FILE: &str = "ampoule.pub";

/// Decrypts a key file with `COSIGN_PASSWORD`, or else with no password or one that it asks for.
pub fn open(path: &Path) -> Result<SigningKey> {
    let pem = files::read_text(path, limits::KEY_FILE)?;
    let key = match password_from_environment() {
        Some(password) => SigningKey::from_pem(&pem, &password),
        None => match SigningKey::from_pem(&pem, b"") {
            Err(KeyFileError::Key(SigningError::WrongPassword)) => SigningKey::from_pem(
                &pem,
                &ask(&format!("Password for {}: ", printable_path(path)))?,
            ),
            opened => opened,
        },
    };
    key.with_context(|| format!("cannot use {}", printable_path(path)))
}

/// Returns the password for a new key, from `COSIGN_PASSWORD` or else from the terminal.
pub fn new_password() -> Result<Vec<u8>> {
    if let Some(password) = password_from_environment() {
        return Ok(password);
    }
    let password = ask("Password for the new key: ")?;
    ensure!(password == ask("Once more: ")?, "the passwords differ; nothing was written");
    Ok(password)
}

/// Writes a new pair into `folder`. It never replaces a key.
pub fn generate(folder: &Path, password: impl FnOnce() -> Result<Vec<u8>>) -> Result<SigningKey> {
    let private = folder.join(PRIVATE_FILE);
    let public = folder.join(PUBLIC_FILE);
    for path in [&private, &public] {
        ensure!(
            path.symlink_metadata().is_err(),
            "{} exists; choose another folder",
            printable_path(path)
        );
    }
    let key = SigningKey::generate()?;
    let pem = key.encrypt(&password()?)?;
    let write = || {
        fs::create_dir_all(folder)?;
        // The file is readable by its owner alone from the first byte.
        let mut draft = temporary::create_in(folder, 0o600)?;
        draft.write_all(pem.as_bytes())?;
        draft.as_file().sync_all()?;
        Ok(draft.persist_noclobber(&private)?)
    };
    write().map_err(|error| failed_to("write", &private, &error))?;
    files::write_atomically(&public, key.public_key().to_string().as_bytes())?;
    Ok(key)
}

/// Returns the development key and the path of its public half. The key has no password and is made
/// once. No host trusts it unasked.
pub fn development(home: &Home) -> Result<(SigningKey, PathBuf)> {
    let folder = home.folder().join("keys/development");
    fs::create_dir_all(home.folder())
        .map_err(|error| failed_to("create", home.folder(), &error))?;
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let _lock = files::lock_folder(&folder)?;
    let private = folder.join(PRIVATE_FILE);
    let public = folder.join(PUBLIC_FILE);
    let key = match files::read_text(&private, limits::KEY_FILE) {
        Err(error) if error.is_not_found() => {
            let _ = fs::remove_file(&public);
            generate(&folder, || Ok(Vec::new()))?
        }
        pem => SigningKey::decrypt(&pem?, b"")
            .with_context(|| format!("cannot use {}", printable_path(&private)))?,
    };
    if !public.exists() {
        files::write_atomically(&public, key.public_key().to_string().as_bytes())?;
    }
    Ok((key, public))
}

fn password_from_environment() -> Option<Vec<u8>> {
    std::env::var_os("COSIGN_PASSWORD").map(OsStringExt::into_vec)
}

fn ask(prompt: &str) -> Result<Vec<u8>> {
    ensure!(
        std::io::stdin().is_terminal(),
        "a password is needed, and there is no terminal; set COSIGN_PASSWORD"
    );
    Ok(rpassword::prompt_password(prompt).context("cannot read the password")?.into_bytes())
}
