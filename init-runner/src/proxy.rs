//! Carries connections from a loopback port across the channel. It reads none of what they hold:
//! the gateway on the host is the proxy, and decides everything.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};

use ampoule_protocol::{
    Bytes, Flow, Frame, FromGuest, MAX_CHUNK, MAX_TUNNELS, PROXY_ADDRESS, TUNNEL_WINDOW,
};
use rustix::event::PollFlags;

use crate::{gvisor, sys};

/// The guest's end of the proxy: a loopback port and its connections. The default has no port, and
/// so never has an event.
#[derive(Default)]
pub struct Proxy {
    listener: Option<TcpListener>,
    tunnels: BTreeMap<u32, Tunnel>,
    last_number: u32,
}

/// One connection from the tool to the proxy.
struct Tunnel {
    socket: TcpStream,
    /// The bytes from the host that the tool has not taken yet. The host's window bounds them.
    to_tool: VecDeque<u8>,
    /// The number of bytes sent to the host that it has not acknowledged.
    in_flight: usize,
    tool_has_ended: bool,
    host_has_ended: bool,
}

/// Something that the listener, or the tunnel with this number, is ready for.
#[derive(Clone, Copy)]
pub enum Event {
    Connection,
    Readable(u32),
    Writable(u32),
}

impl Proxy {
    pub fn listen() -> io::Result<Self> {
        if !gvisor::is_in_use() {
            sys::raise_loopback()?;
        }
        let listener = TcpListener::bind(PROXY_ADDRESS)?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener: Some(listener), ..Self::default() })
    }

    /// Returns each descriptor to poll, with its flags and the event that its readiness means.
    pub fn interests(&self) -> impl Iterator<Item = (Event, BorrowedFd<'_>, PollFlags)> {
        let listener = self.listener.as_ref().filter(|_| self.tunnels.len() < MAX_TUNNELS);
        let tunnels = self.tunnels.iter().flat_map(|(&number, tunnel)| {
            let may_read = !tunnel.tool_has_ended && tunnel.in_flight + MAX_CHUNK <= TUNNEL_WINDOW;
            let wanted = [
                may_read.then_some((Event::Readable(number), PollFlags::IN)),
                (!tunnel.to_tool.is_empty()).then_some((Event::Writable(number), PollFlags::OUT)),
            ];
            wanted.into_iter().flatten().map(|(event, flags)| (event, tunnel.socket.as_fd(), flags))
        });
        listener
            .map(|socket| (Event::Connection, socket.as_fd(), PollFlags::IN))
            .into_iter()
            .chain(tunnels)
    }

    /// Accepts a connection or moves one's data, and tells the host.
    pub fn handle(
        &mut self,
        event: Event,
        channel: &mut File,
        buffer: &mut [u8],
    ) -> io::Result<()> {
        let (Event::Readable(number) | Event::Writable(number)) = event else {
            return self.accept(channel);
        };
        let Some(tunnel) = self.tunnels.get_mut(&number) else { return Ok(()) };
        let moved = match event {
            Event::Readable(_) => tunnel.read(buffer),
            _ => tunnel.write(),
        };
        match moved {
            Ok(flow) => FromGuest::Tunnel(number, flow).write_to(channel)?,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => return self.forget(number, channel),
        }
        self.close_if_finished(number, channel)
    }

    /// Applies what the host sent for the tunnel `number`.
    pub fn deliver(&mut self, number: u32, flow: Flow, channel: &mut File) -> io::Result<()> {
        // The host may not have heard yet that this tunnel is over.
        let Some(tunnel) = self.tunnels.get_mut(&number) else { return Ok(()) };
        match flow {
            Flow::Data(data) => tunnel.to_tool.extend(data.as_slice()),
            Flow::Taken(count) => {
                tunnel.in_flight = tunnel.in_flight.saturating_sub(count as usize)
            }
            _ => tunnel.host_has_ended = true,
        }
        self.close_if_finished(number, channel)
    }

    fn accept(&mut self, channel: &mut File) -> io::Result<()> {
        let Some(Ok((socket, _))) = self.listener.as_ref().map(TcpListener::accept) else {
            return Ok(());
        };
        socket.set_nonblocking(true)?;
        socket.set_nodelay(true)?;
        self.last_number += 1;
        let to_tool = VecDeque::new();
        let tunnel =
            Tunnel { socket, to_tool, in_flight: 0, tool_has_ended: false, host_has_ended: false };
        self.tunnels.insert(self.last_number, tunnel);
        FromGuest::Tunnel(self.last_number, Flow::Open).write_to(channel)
    }

    /// Passes the host's `End` on to the tool once the data before it has gone, and forgets the
    /// tunnel if the tool has ended its side too.
    fn close_if_finished(&mut self, number: u32, channel: &mut File) -> io::Result<()> {
        match self
            .tunnels
            .get(&number)
            .filter(|tunnel| tunnel.host_has_ended && tunnel.to_tool.is_empty())
        {
            Some(tunnel) if tunnel.tool_has_ended => return self.forget(number, channel),
            Some(tunnel) => drop(tunnel.socket.shutdown(Shutdown::Write)),
            None => {}
        }
        Ok(())
    }

    fn forget(&mut self, number: u32, channel: &mut File) -> io::Result<()> {
        self.tunnels.remove(&number);
        FromGuest::Tunnel(number, Flow::Forget).write_to(channel)
    }
}

impl Tunnel {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<Flow> {
        let length = self.socket.read(buffer)?;
        self.in_flight += length;
        self.tool_has_ended = length == 0;
        Ok(if length == 0 { Flow::End } else { Flow::Data(Bytes::from(&buffer[..length])) })
    }

    fn write(&mut self) -> io::Result<Flow> {
        let length = self.socket.write(self.to_tool.as_slices().0)?;
        self.to_tool.drain(..length);
        Ok(Flow::Taken(length as u32))
    }
}
