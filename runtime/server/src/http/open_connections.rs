//! Bounds the number of connections without making a new one wait. At the limit, whoever has the most
//! loses one, so neither a caller nor a stranger can keep others or the probes out.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use ampoule_base::lock;
use tokio::sync::oneshot;

/// The connections of one server.
pub struct OpenConnections {
    limit: usize,
    table: Arc<Mutex<Table>>,
}

/// A handle on one connection, which is forgotten when the last handle is dropped.
#[derive(Clone)]
pub struct Connection(Arc<Handle>);

/// Marks a connection as busy with a request, until it is dropped.
pub struct Busy(Connection);

#[derive(Default)]
struct Table {
    /// A counter that names connections, and puts their uses in order.
    clock: u64,
    open: BTreeMap<u64, Entry>,
}

struct Entry {
    /// The caller who last used it. All connections that nobody has used count as one holder's.
    caller: Option<String>,
    is_busy: bool,
    last_used: u64,
    /// Dropping this closes the connection.
    _keep_open: oneshot::Sender<()>,
}

struct Handle {
    number: u64,
    table: Arc<Mutex<Table>>,
}

impl OpenConnections {
    pub fn new(limit: usize) -> Self {
        Self { limit, table: Arc::default() }
    }

    /// Adds a connection, and returns it with a future that ends when it is to be closed.
    pub fn add(&self) -> (Connection, oneshot::Receiver<()>) {
        if lock(&self.table).open.len() >= self.limit {
            self.close_one();
        }
        let (keep_open, closed) = oneshot::channel();
        let mut table = lock(&self.table);
        table.clock += 1;
        let number = table.clock;
        table.open.insert(
            number,
            Entry { caller: None, is_busy: false, last_used: number, _keep_open: keep_open },
        );
        (Connection(Handle { number, table: self.table.clone() }.into()), closed)
    }

    /// Closes a connection of whoever has the most: the one that has been idle longest, or else the
    /// one with the newest request, which has the least work to lose.
    pub fn close_one(&self) {
        let open = &mut lock(&self.table).open;
        let mut held = BTreeMap::<_, usize>::new();
        open.values().for_each(|entry| *held.entry(&entry.caller).or_default() += 1);
        let rank = |entry: &Entry| {
            let order = if entry.is_busy { entry.last_used } else { u64::MAX - entry.last_used };
            (held[&entry.caller], !entry.is_busy, order)
        };
        if let Some(number) =
            open.iter().max_by_key(|(_, entry)| rank(entry)).map(|(number, _)| *number)
        {
            open.remove(&number);
        }
    }
}

impl Connection {
    /// Notes that `caller` is making a request on this connection.
    pub fn begin_request(&self, caller: &str) -> Busy {
        self.update(|entry| {
            entry.caller = Some(caller.into());
            entry.is_busy = true;
        });
        Busy(self.clone())
    }

    fn update(&self, change: impl FnOnce(&mut Entry)) {
        let table = &mut *lock(&self.0.table);
        table.clock += 1;
        if let Some(entry) = table.open.get_mut(&self.0.number) {
            entry.last_used = table.clock;
            change(entry);
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.update(|entry| entry.is_busy = false);
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        lock(&self.table).open.remove(&self.number);
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot::error::TryRecvError;

    use super::*;

    #[test]
    fn whoever_holds_the_most_loses_an_idle_connection_and_then_their_newest() {
        let connections = OpenConnections::new(5);
        let mut open: Vec<_> = (0..5).map(|_| connections.add()).collect();
        drop(open[0].0.begin_request("quiet"));
        drop(open[2].0.begin_request("flood"));
        let _busy = [1, 3, 4].map(|index| open[index].0.begin_request("flood"));
        let mut closed_by_one_more = || {
            open.push(connections.add());
            let is_closed = |(_, closed): &mut (_, oneshot::Receiver<()>)| {
                closed.try_recv() == Err(TryRecvError::Closed)
            };
            Vec::from_iter(
                open.iter_mut()
                    .map(is_closed)
                    .zip(0..)
                    .filter(|(closed, _)| *closed)
                    .map(|(_, index)| index),
            )
        };
        assert_eq!(closed_by_one_more(), [2]);
        assert_eq!(closed_by_one_more(), [2, 4]);
        // The two connections that nobody has used now count as many as the flooder's.
        assert_eq!(closed_by_one_more(), [2, 4, 5]);
    }
}
