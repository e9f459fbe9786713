//! A real file system that a test can fill.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;

use super::{Host, Process, Run, Running};

/// A tmpfs in a mount namespace of its own. Other processes reach it through /proc.
pub struct SmallDisk {
    root: PathBuf,
    _holder: Running,
}

impl SmallDisk {
    pub fn new(host: &Host, mebibytes: u64) -> Self {
        let mount = host.path("small-disk");
        let mut bwrap =
            host.command("bwrap", &format!("--dev-bind / / --size {} --tmpfs", mebibytes << 20));
        let mut holder = bwrap.arg(&mount).args(["sh", "-c", "echo $$; exec cat"]).start();
        let inside = Process(holder.first_line().trim().parse().unwrap());
        Self { root: inside.path("root").join(mount.strip_prefix("/").unwrap()), _holder: holder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub fn fill(&self) {
        let copied = io::copy(
            &mut io::repeat(1).take(u64::MAX),
            &mut File::create(self.path("filler")).unwrap(),
        );
        assert_eq!(copied.unwrap_err().kind(), io::ErrorKind::StorageFull);
    }

    pub fn make_room(&self) {
        fs::remove_file(self.path("filler")).unwrap();
    }
}
