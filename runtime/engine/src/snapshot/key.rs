//! The host key that authenticates snapshots. Whoever holds it can make a guest of their own.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::{fs, io};

use ampoule_base::PendingFile;
use ampoule_base::files::failed_to;
use ampoule_base::text::shell_word;

const FILE: &str = "host.key";
/// The first bytes of the key file, which give the format's version. The 32 random bytes follow.
const HEADER: &[u8] = b"ampoule host key 1\n";

pub(crate) struct HostKey([u8; 32]);

impl HostKey {
    /// Reads the key in `home`, and makes one if there is none.
    pub fn open(home: &Path) -> io::Result<Self> {
        let path = home.join(FILE);
        if !path.exists() {
            match create(home) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                    return Err(failed_to("create", &path, &error));
                }
                _ => {}
            }
        }
        read(&path).map_err(|error| failed_to("use", &path, &error))
    }

    /// Returns a keyed hasher. Each `purpose` has a key of its own, so that one kind of file never
    /// passes for another.
    pub fn authenticator(&self, purpose: &'static str) -> blake3::Hasher {
        blake3::Hasher::new_keyed(&blake3::derive_key(purpose, &self.0))
    }
}

fn create(home: &Path) -> io::Result<()> {
    fs::create_dir_all(home)?;
    let mut pending = PendingFile::new(File::open(home)?.into(), FILE.into(), 0o600)?;
    pending.append(&[HEADER, &ampoule_base::random_bytes::<32>()?].concat())?;
    pending.sync()?;
    pending.finish()
}

fn read(path: &Path) -> io::Result<HostKey> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let remove = format!("remove it with `rm {}`, and a new one is made", shell_word(path));
    // A group may read it, for a home that its callers cannot write.
    if file.metadata()?.mode() & 0o027 != 0 {
        return Err(io::Error::other(format!("other users can read or change it; {remove}")));
    }
    let mut bytes = Vec::new();
    file.take(1024).read_to_end(&mut bytes)?;
    let key = bytes.strip_prefix(HEADER).and_then(|key| key.try_into().ok());
    key.map(HostKey).ok_or_else(|| io::Error::other(format!("it is not a host key; {remove}")))
}
