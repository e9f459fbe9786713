//! The folder in which a host keeps its audit key, and what it remembers of each call log.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{env, io};

use ampoule_admission::{AuditKey, PublicKey, limits};
use ampoule_base::PendingFile;
use ampoule_base::files::{failed_to, read_text, write_atomically};
use ampoule_base::text::shell_word;
use ampoule_store::Home;
use rustix::fs::{Access, access};
use rustix::process::geteuid;

const FOLDER_VARIABLE: &str = "AMPOULE_AUDIT_DIR";
const KEY_VARIABLE: &str = "AMPOULE_AUDIT_KEY";
const FOLDER: &str = "audit";
const PRIVATE_KEY: &str = "audit.key";
const PUBLIC_KEY: &str = "audit.pub";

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
    /// shares somebody else's home has one of their own, in the XDG state folder or in `TMPDIR`.
    pub fn of(home: &Home) -> Self {
        let in_home = home.folder().join(FOLDER);
        let in_state = ampoule_store::state_folder().map(|state| state.join(FOLDER));
        let temporary = env::temp_dir().join(format!("ampoule-audit-{}", geteuid().as_raw()));
        let mut places = [Some(in_home.clone()), in_state, Some(temporary)].into_iter().flatten();
        Self::at(places.find(|place| is_for_this_user(place)).unwrap_or(in_home))
    }

    /// Returns the folder of whoever writes the logs of `home`, if this user can read its key, as
    /// root can. Otherwise it is this user's own.
    pub fn for_reading(home: &Home) -> Self {
        let in_home = home.folder().join(FOLDER);
        match File::open(in_home.join(PRIVATE_KEY)) {
            Ok(_) => Self::at(in_home),
            Err(_) => Self::of(home),
        }
    }

    fn at(default: PathBuf) -> Self {
        let variable =
            |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let path = variable(FOLDER_VARIABLE).unwrap_or(default);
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

    /// Returns the public halves of the key and of those that it has replaced. It makes no key.
    pub fn public_keys(&self) -> io::Result<Vec<PublicKey>> {
        let exists = self.given_key.is_some() || self.key_path().exists();
        let current = exists.then(|| self.key()).transpose()?.map(|key| key.public_key().clone());
        let files =
            fs::read_dir(&self.path).into_iter().flatten().flatten().map(|entry| entry.path());
        let saved = files.filter(|path| path.extension().is_some_and(|ending| ending == "pub"));
        Ok(saved.filter_map(|path| read_public_key(&path)).chain(current).collect())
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
        // These copies sign nothing, so a full disk need not stop anything here.
        let _ = self.save_public_key(key.public_key());
        Ok(key)
    }

    /// Writes `key` to its file. An earlier key there is kept, since its records still need it.
    fn save_public_key(&self, key: &PublicKey) -> io::Result<()> {
        let path = self.path.join(PUBLIC_KEY);
        match read_public_key(&path) {
            Some(saved) if saved == *key => return Ok(()),
            Some(earlier) => {
                let name = format!("earlier-{}.pub", earlier.fingerprint().short_hex());
                write_atomically(&self.path.join(name), earlier.to_string().as_bytes())?;
            }
            None => {}
        }
        write_atomically(&path, key.to_string().as_bytes())
    }

    fn create_key(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o755).create(&self.path)?;
        let mut pending =
            PendingFile::new(File::open(&self.path)?.into(), PRIVATE_KEY.into(), 0o600)?;
        pending.append(AuditKey::generate_pem().map_err(io::Error::other)?.as_bytes())?;
        pending.sync()?;
        pending.finish()
    }
}

fn read_public_key(path: &Path) -> Option<PublicKey> {
    read_text(path, limits::KEY_FILE).ok()?.parse().ok()
}

fn read_key(path: &Path) -> io::Result<AuditKey> {
    let text = read_text(path, limits::KEY_FILE).map_err(io::Error::other)?;
    AuditKey::from_pem(&text).map_err(|error| failed_to("use", path, &io::Error::other(error)))
}

/// Returns whether `folder` is this user's and can be written, or else could be made.
fn is_for_this_user(folder: &Path) -> bool {
    let user = geteuid();
    let existing = folder.ancestors().find_map(|path| Some((path, path.metadata().ok()?.uid())));
    existing.is_none_or(|(path, owner)| {
        // Root can write anywhere, and what it made in a service's home would lock that service out.
        let may_create = path != folder && !user.is_root();
        (owner == user.as_raw() || may_create) && access(path, Access::WRITE_OK).is_ok()
    })
}
