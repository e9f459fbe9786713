//! Tunes the process for a server, which runs for long and has many callers.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises the limit on open files to its maximum. The usual 1,024 would not cover the connections,
/// the sandboxes and the queue's files.
pub fn allow_many_descriptors() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
