//! The end of what a VMM or its guest's console printed. It is hostile text, so it is bounded.

use std::collections::VecDeque;
use std::io::{PipeWriter, Read};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;
use std::{io, thread};

use ampoule_base::lock;
use ampoule_base::text::excerpt;

use crate::limits;

/// The last bytes written to a pipe, which a thread of its own reads.
pub(super) struct Log {
    kept: Arc<Mutex<VecDeque<u8>>>,
    reader_gone: mpsc::Receiver<()>,
}

impl Log {
    pub fn new() -> io::Result<(Self, PipeWriter)> {
        let (pipe, writer) = io::pipe()?;
        let kept = Arc::new(Mutex::new(VecDeque::new()));
        let shared = Arc::clone(&kept);
        // Past the limit the pipe closes, and the VMM's further writes fail at no cost to us.
        let mut pipe = pipe.take(limits::LOG_READ.bytes());
        let (reading, reader_gone) = mpsc::channel();
        thread::Builder::new().name("vmm-log".into()).spawn(move || {
            // Dropping this when the thread ends is what `finish` waits for.
            let _reading = reading;
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = pipe.read(&mut buffer) {
                let mut kept = lock(&shared);
                kept.extend(&buffer[..length]);
                let excess = kept.len().saturating_sub(limits::LOG_KEPT.bytes() as usize);
                kept.drain(..excess);
            }
        })?;
        Ok((Self { kept, reader_gone }, writer))
    }

    /// Waits briefly for a dead VMM's last bytes. It may have left the pipe open in a message.
    pub fn finish(&self) {
        let _ = self.reader_gone.recv_timeout(Duration::from_millis(500));
    }

    /// Returns the lines that are not blank, each escaped and cut to a readable length.
    pub fn lines(&self) -> Vec<String> {
        let mut kept = lock(&self.kept);
        let lines = kept.make_contiguous().split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
        lines.filter(|line| !line.is_empty()).map(excerpt).collect()
    }

    /// Returns the first line that contains `text`.
    pub fn find(&self, text: &str) -> Option<String> {
        self.lines().into_iter().find(|line| line.contains(text))
    }
}
