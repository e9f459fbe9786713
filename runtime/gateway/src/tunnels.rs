//! Turns the guest's `Tunnel` frames into connections to the gateway, and back.
//!
//! The guest is hostile, so its connections and its unacknowledged bytes are counted here.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use ampoule_base::lock;
use ampoule_protocol::{Bytes, Flow, MAX_CHUNK, MAX_TUNNELS, TUNNEL_WINDOW};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf};
use tokio::runtime::{Builder, Handle};
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio::task::{AbortHandle, JoinSet};

use crate::{Gateway, Traffic};

/// The most connections that may exist, counting those that the guest has forgotten. Only the
/// gateway's thread can free a forgotten connection, and the guest can stall that thread.
const MAX_LINGERING: usize = 16 * MAX_TUNNELS;
/// How long to wait for the gateway's thread to stop, once the call is over.
const STOP_TIMEOUT: Duration = Duration::from_millis(200);

type SendToGuest = Arc<dyn Fn(u32, Flow) + Send + Sync>;

/// A running gateway, and the guest's connections to it.
///
/// Dropping it ends the gateway, and every connection that it has open.
pub struct Tunnels {
    gateway: Arc<Gateway>,
    runtime: Handle,
    reply: SendToGuest,
    open: BTreeMap<u32, Tunnel>,
    running: Option<oneshot::Sender<()>>,
    stopped: mpsc::Receiver<()>,
}

struct Tunnel {
    state: Arc<TunnelState>,
    /// The task that answers the connection's requests.
    serving: AbortHandle,
    _tasks: JoinSet<()>,
}

struct TunnelState {
    /// The bytes from the guest, and whether it has sent its last. They are not kept as frames,
    /// since tiny frames must cost no more memory.
    inbox: std::sync::Mutex<(Vec<u8>, bool)>,
    arrived: Notify,
    unacknowledged: AtomicUsize,
    /// The bytes that the guest still has room for.
    credit: Semaphore,
    _counted: Arc<()>,
}

impl Tunnels {
    /// Starts `gateway` on a thread of its own.
    ///
    /// `reply` sends the guest a frame of the numbered connection. It may block: only this call's
    /// gateway then waits.
    pub fn start(
        gateway: Gateway,
        reply: impl Fn(u32, Flow) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().max_blocking_threads(4).build()?;
        let handle = runtime.handle().clone();
        let (running, dropped) = oneshot::channel();
        let (stopping, stopped) = mpsc::channel();
        thread::Builder::new().name("gateway".into()).spawn(move || {
            let _ = runtime.block_on(dropped);
            // A look-up cannot be interrupted, and is not worth waiting for.
            runtime.shutdown_background();
            drop(stopping);
        })?;
        let gateway = gateway.into();
        let reply = Arc::new(reply);
        Ok(Self {
            gateway,
            runtime: handle,
            reply,
            open: BTreeMap::new(),
            running: Some(running),
            stopped,
        })
    }

    /// Handles a frame that the guest sent on connection `number`, without ever blocking. An error
    /// is the guest's breach of the protocol.
    pub fn receive(&mut self, number: u32, flow: Flow) -> Result<(), &'static str> {
        let state = match (self.open.get(&number), &flow) {
            (None, Flow::Open)
                if self.open.len() < MAX_TUNNELS
                    && self.gateway.connection_count() < MAX_LINGERING =>
            {
                self.open.insert(number, self.connect(number));
                return Ok(());
            }
            (_, Flow::Open) => return Err("it opened too many connections, or one twice"),
            (None, _) => return Err("it used a connection that is not open"),
            (Some(tunnel), _) => tunnel.state.clone(),
        };
        match flow {
            Flow::Data(data) => {
                if state.unacknowledged.fetch_add(data.len(), Relaxed) + data.len() > TUNNEL_WINDOW
                {
                    return Err("it sent more than a connection's window");
                }
                lock(&state.inbox).0.extend_from_slice(&data);
            }
            Flow::Taken(count)
                if state.credit.available_permits() + count as usize > TUNNEL_WINDOW =>
            {
                return Err("it took more than it was sent");
            }
            Flow::Taken(count) => state.credit.add_permits(count as usize),
            Flow::End => lock(&state.inbox).1 = true,
            Flow::Open | Flow::Forget => drop(self.open.remove(&number)),
        }
        state.arrived.notify_one();
        Ok(())
    }

    /// Records later requests in `traffic`, and counts them afresh against the limit for one call.
    pub fn begin_call(&self, traffic: Traffic) {
        *lock(&self.gateway.traffic) = Some(traffic);
    }

    /// Closes every connection, and denies every request until another call begins.
    pub fn end_call(&self) {
        *lock(&self.gateway.traffic) = None;
        self.open.values().for_each(|tunnel| tunnel.serving.abort());
    }

    fn connect(&self, number: u32) -> Tunnel {
        let state = Arc::new(TunnelState {
            inbox: Default::default(),
            arrived: Notify::new(),
            unacknowledged: AtomicUsize::new(0),
            credit: Semaphore::new(TUNNEL_WINDOW),
            _counted: self.gateway.connections.clone(),
        });
        let (guest_end, gateway_end) = tokio::io::duplex(MAX_CHUNK);
        let (reader, writer) = tokio::io::split(guest_end);
        let reply = self.reply.clone();
        let mut tasks = JoinSet::new();
        let reply = move |flow| reply(number, flow);
        let serving = tasks.spawn_on(self.gateway.clone().accept(gateway_end), &self.runtime);
        tasks.spawn_on(to_gateway(state.clone(), writer, reply.clone()), &self.runtime);
        tasks.spawn_on(to_guest(state.clone(), reader, reply), &self.runtime);
        Tunnel { state, serving, _tasks: tasks }
    }
}

impl Drop for Tunnels {
    fn drop(&mut self) {
        self.running = None;
        let _ = self.stopped.recv_timeout(STOP_TIMEOUT);
    }
}

async fn to_gateway(
    state: Arc<TunnelState>,
    mut gateway: WriteHalf<DuplexStream>,
    reply: impl Fn(Flow),
) {
    loop {
        state.arrived.notified().await;
        let (data, has_ended) = {
            let mut inbox = lock(&state.inbox);
            (std::mem::take(&mut inbox.0), inbox.1)
        };
        if !data.is_empty() {
            // Once the gateway has hung up, the rest is discarded, so that the tool is not stuck.
            let _ = gateway.write_all(&data).await;
            state.unacknowledged.fetch_sub(data.len(), Relaxed);
            reply(Flow::Taken(data.len() as u32));
        }
        if has_ended {
            return drop(gateway.shutdown().await);
        }
    }
}

async fn to_guest(
    state: Arc<TunnelState>,
    mut gateway: ReadHalf<DuplexStream>,
    reply: impl Fn(Flow),
) {
    let mut buffer = vec![0; MAX_CHUNK];
    while let Ok(length @ 1..) = gateway.read(&mut buffer).await
        && let Ok(room) = state.credit.acquire_many(length as u32).await
    {
        room.forget();
        reply(Flow::Data(Bytes::from(&buffer[..length])));
    }
    reply(Flow::End);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::Rules;

    fn refusal(frames: impl IntoIterator<Item = (u32, Flow)>) -> Option<&'static str> {
        let gateway =
            Gateway::from_parts(Rules::default(), Vec::new(), Default::default()).unwrap();
        // A gateway that is stuck in its first reply acknowledges nothing more.
        let (_release, stuck) = mpsc::channel::<()>();
        let stuck = std::sync::Mutex::new(stuck);
        let mut tunnels = Tunnels::start(gateway, move |_, _| _ = lock(&stuck).recv()).unwrap();
        frames.into_iter().find_map(|(number, flow)| tunnels.receive(number, flow).err())
    }

    #[test]
    fn a_guest_is_held_to_its_connections_and_their_windows() {
        let after_opening =
            |flows: Vec<Flow>| refusal([Flow::Open].into_iter().chain(flows).map(|flow| (1, flow)));
        let chunk = Flow::Data(Bytes::from(vec![0; MAX_CHUNK]));
        assert_eq!(after_opening(vec![chunk.clone(); 4]), None);
        assert_eq!(after_opening(vec![chunk; 9]), Some("it sent more than a connection's window"));
        assert_eq!(after_opening(vec![Flow::Taken(1)]), Some("it took more than it was sent"));
        assert_eq!(
            after_opening(vec![Flow::Forget, Flow::End]),
            Some("it used a connection that is not open")
        );
        let churn = (1..2000)
            .flat_map(|number| [(number, Flow::Open), (number, Flow::End), (number, Flow::Forget)]);
        let stalling = [(0, Flow::Open), (0, Flow::Data(Bytes::from(*b"x")))];
        assert!(
            refusal(stalling.into_iter().chain(churn))
                .is_some_and(|reason| reason.contains("too many"))
        );
        let opening = |count| refusal((0..count).map(|number| (number, Flow::Open)));
        assert_eq!(
            [opening(16), opening(17)],
            [None, Some("it opened too many connections, or one twice")]
        );
    }
}
