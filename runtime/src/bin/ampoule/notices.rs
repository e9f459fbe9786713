//! Prints a server's notices from a thread of its own, so that a full stderr stops no request.

use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;
use std::{io, thread};

use ampoule_server::Notice;

use crate::{printer, streams};

/// The most notices that wait to be printed. Further ones are dropped.
const MAX_WAITING: usize = 4096;
const FLUSH_TIME: Duration = Duration::from_secs(1);

/// The queue of notices. Dropping it waits briefly for them to be printed.
pub struct Notices(SyncSender<Item>);

enum Item {
    Notice(Notice),
    /// This is dropped once all before it has been printed.
    Flush(#[expect(dead_code)] mpsc::Sender<()>),
}

impl Notices {
    pub fn start() -> io::Result<Self> {
        let (sender, items) = mpsc::sync_channel(MAX_WAITING);
        let print = |item| match item {
            Item::Notice(Notice::Warning(text)) => printer::warning(text),
            Item::Notice(Notice::Progress(text)) => printer::note(text),
            Item::Notice(other) => printer::note(format_args!("{other:?}")),
            Item::Flush(_) => {}
        };
        // Waiting for room comes before taking stderr's lock, which a call log on stderr needs too.
        let with_room = items.into_iter().inspect(|_| while !streams::stderr_has_room() {});
        thread::Builder::new().name("notices".into()).spawn(move || with_room.for_each(print))?;
        Ok(Self(sender))
    }

    /// Returns a function that queues a notice, and never waits.
    pub fn sender(&self) -> impl Fn(Notice) + Send + Sync + use<> {
        let sender = self.0.clone();
        move |notice| drop(sender.try_send(Item::Notice(notice)))
    }
}

impl Drop for Notices {
    fn drop(&mut self) {
        let (marker, printed) = mpsc::channel();
        let _ = self.0.try_send(Item::Flush(marker)).map(|()| printed.recv_timeout(FLUSH_TIME));
    }
}
