//! Where a call's standard streams come from and go to.

use std::io;
use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use ampoule_base::lock;

/// A call's stdin, stdout and stderr. They are owned, so that one that blocks for ever cannot hold
/// a call past its deadline.
pub struct Stdio {
    pub(super) stdin: Option<Box<dyn Read + Send>>,
    pub(super) stdout: Box<dyn Write + Send>,
    pub(super) stderr: Box<dyn Write + Send>,
}

impl Stdio {
    /// Bundles the stream that the tool reads with the two that it writes.
    pub fn new(
        stdin: impl Read + Send + 'static,
        stdout: impl Write + Send + 'static,
        stderr: impl Write + Send + 'static,
    ) -> Self {
        Self { stdin: Some(Box::new(stdin)), ..Self::without_stdin(stdout, stderr) }
    }

    /// Bundles the two streams that the tool writes, and gives it `/dev/null` for stdin. Some tools
    /// treat that otherwise than an empty pipe: ripgrep then searches its working directory.
    pub fn without_stdin(
        stdout: impl Write + Send + 'static,
        stderr: impl Write + Send + 'static,
    ) -> Self {
        Self { stdin: None, stdout: Box::new(stdout), stderr: Box::new(stderr) }
    }
}

/// Collects output in memory, up to the call's output limit. Clones share one buffer.
#[derive(Debug, Clone, Default)]
pub struct Capture(Arc<Mutex<Vec<u8>>>);

impl Capture {
    /// Returns a copy of everything that has been written so far.
    pub fn bytes(&self) -> Vec<u8> {
        lock(&self.0).clone()
    }
}

impl Write for Capture {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        lock(&self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
