//! Opens a log that may be being written.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

const BUFFER: usize = 256 << 10;

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// Opens the log at `path`. Of a file it gives only what is there now, which ends with a whole line.
pub fn open(path: &Path) -> io::Result<Box<dyn BufRead>> {
    if is_stdin(path) {
        return Ok(Box::new(BufReader::with_capacity(BUFFER, io::stdin())));
    }
    let file = File::open(path)?;
    let mut length = u64::MAX;
    if file.metadata()?.is_file() && file.lock_shared().is_ok() {
        length = file.metadata()?.len();
        file.unlock()?;
    }
    Ok(Box::new(BufReader::with_capacity(BUFFER, file.take(length))))
}
