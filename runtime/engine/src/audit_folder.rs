//! The folder in which a host keeps its audit key, and what it remembers of each call log.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{env, io};

use ampoule_admission::{AuditKey, PublicKey};
use ampoule_base::files::{failed_to, read_text, write_atomically};
use ampoule_base::text::shell_word;
use ampoule_base::{PendingFile, Size};
use ampoule_store::Home;
use rustix::fs::{Access, access};

const FOLDER_VARIABLE: &str = "AMPOULE_AUDIT_DIR";
const KEY_VARIABLE: &str = "AMPOULE_AUDIT_KEY";
const FOLDER: &str = "audit";
const PRIVATE_KEY: &str = "audit.key";
const PUBLIC_KEY: &str = "audit.pub";
const MAX_KEY_FILE: Size = Size::kib(16);

/// The place of the key that signs call logs and receipts. Clones share the key once it is read.
#[derive(Debug, Clone)]
pub struct AuditFolder {
    path: PathBuf,
    /// A key that the operator supplies, in place of the folder's own.
    given_key: Option<PathBuf>,
    key: Arc<OnceLock<AuditKey>>,
}

impl AuditFolder {
    /// Returns the folder that `AMPOULE_AUDIT_DIR` names, or else `audit` in `home`. A user who
    /// shares somebody else's home has one of their own, in the XDG state folder.
    pub fn of(home: &Home) -> Self {
        let variable =
            |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let in_home = home.folder().join(FOLDER);
        let path =
            variable(FOLDER_VARIABLE).unwrap_or_else(|| match ampoule_store::state_folder() {
                Some(state) if !is_for_this_user(&in_home) => state.join(FOLDER),
                _ => in_home,
            });
        Self { path, given_key: variable(KEY_VARIABLE), key: Arc::default() }
    }

    /// Returns the folder's path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the private key's path, which `AMPOULE_AUDIT_KEY` can put outside the folder.
    pub fn key_path(&self) -> PathBuf {
        self.given_key.clone().unwrap_or_else(|| self.path.join(PRIVATE_KEY))
    }

    /// Returns the private key, and makes one if the folder has none.
    pub fn key(&self) -> io::Result<&AuditKey> {
        if let Some(key) = self.key.get() {
            return Ok(key);
        }
        let key = match &self.given_key {
            Some(path) => read_key(path)?,
            None => self.own_key()?,
        };
        Ok(self.key.get_or_init(|| key))
    }

    /// Returns the public key, or `None` if nothing has been signed here yet.
    pub fn public_key(&self) -> io::Result<Option<PublicKey>> {
        let exists = self.given_key.is_some() || self.key_path().exists();
        exists.then(|| Ok(self.key()?.public_key().clone())).transpose()
    }

    fn own_key(&self) -> io::Result<AuditKey> {
        let path = self.key_path();
        if !path.exists() {
            match self.create_key() {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                    let error = failed_to("create", &path, &error);
                    let hint = format!("{FOLDER_VARIABLE} names another folder for it");
                    return Err(io::Error::new(error.kind(), format!("{error}\n  hint: {hint}")));
                }
                _ => {}
            }
        }
        if fs::metadata(&path)?.mode() & 0o077 != 0 {
            let cause =
                format!("other users can read or change it; run `chmod 600 {}`", shell_word(&path));
            return Err(failed_to("use", &path, &io::Error::other(cause)));
        }
        let key = read_key(&path)?;
        // This copy is only for people, so a full disk need not stop anything here.
        let public = key.public_key().to_string();
        if !fs::read(self.path.join(PUBLIC_KEY)).is_ok_and(|saved| saved == public.as_bytes()) {
            let _ = write_atomically(&self.path.join(PUBLIC_KEY), public.as_bytes());
        }
        Ok(key)
    }

    fn create_key(&self) -> io::Result<()> {
        fs::create_dir_all(&self.path)?;
        let mut pending =
            PendingFile::new(File::open(&self.path)?.into(), PRIVATE_KEY.into(), 0o600)?;
        pending.append(AuditKey::generate_pem().map_err(io::Error::other)?.as_bytes())?;
        pending.sync()?;
        pending.finish()
    }
}

fn read_key(path: &Path) -> io::Result<AuditKey> {
    let text = read_text(path, MAX_KEY_FILE).map_err(io::Error::other)?;
    AuditKey::from_pem(&text).map_err(|error| failed_to("use", path, &io::Error::other(error)))
}

/// Returns whether `folder` is this user's and can be written, or else could be made.
fn is_for_this_user(folder: &Path) -> bool {
    let user = rustix::process::geteuid();
    let existing = folder.ancestors().find_map(|path| Some((path, path.metadata().ok()?.uid())));
    existing.is_none_or(|(path, owner)| {
        // Root can write anywhere, and what it made in a service's home would lock that service out.
        let may_create = path != folder && !user.is_root();
        (owner == user.as_raw() || may_create) && access(path, Access::WRITE_OK).is_ok()
    })
}
