//! Listens on a TCP port or a Unix socket.

use std::fs::Permissions;
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fs, io};

use ampoule_base::InvalidValue;
use ampoule_base::text::printable_path;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, UnixListener, UnixSocket};

use crate::ServerError;

const BACKLOG: u32 = 1024;

/// Where an HTTP server listens. As text it is `IP:PORT`, or a socket's path with a `/` in it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Address {
    /// A TCP port, on which every caller needs a token.
    Tcp(SocketAddr),
    /// A Unix socket, which only its owner may use.
    Unix(PathBuf),
}

pub enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener, PathBuf),
}

/// The user at the other end of a connection, which only a Unix socket knows.
#[derive(Clone, Copy)]
pub struct Peer(pub Option<u32>);

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

impl FromStr for Address {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        match text.trim().replacen("localhost:", "127.0.0.1:", 1).parse() {
            Ok(address) => Ok(Self::Tcp(address)),
            Err(_) if text.contains('/') && !text.contains("://") => Ok(Self::Unix(text.into())),
            Err(_) => Err(InvalidValue::new(
                text,
                "IP:PORT, such as 127.0.0.1:8437, or a socket's path with a `/`",
            )),
        }
    }
}

impl Listener {
    pub fn bind(address: &Address) -> Result<Self, ServerError> {
        match address {
            Address::Tcp(address) => {
                let bind = || {
                    let socket =
                        if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
                    socket.set_reuseaddr(true)?;
                    socket.bind(*address)?;
                    socket.listen(BACKLOG)
                };
                bind()
                    .map(Self::Tcp)
                    .map_err(|source| ServerError::Port { address: *address, source })
            }
            Address::Unix(path) => {
                let listener = bind_privately(path)
                    .map_err(|error| ServerError::at_path("listen on", path, error))?;
                Ok(Self::Unix(listener, path.clone()))
            }
        }
    }

    /// Says where it listens, as a URL with `scheme` or as a socket's path.
    pub fn describe(&self, scheme: &str) -> io::Result<String> {
        Ok(match self {
            Self::Tcp(listener) => format!("{scheme}://{}", listener.local_addr()?),
            Self::Unix(_, path) => printable_path(path),
        })
    }

    pub async fn accept(&self) -> io::Result<(Box<dyn Stream>, Peer)> {
        match self {
            Self::Tcp(listener) => {
                let (stream, _) = listener.accept().await?;
                let _ = stream.set_nodelay(true);
                Ok((Box::new(stream), Peer(None)))
            }
            Self::Unix(listener, _) => {
                let (stream, _) = listener.accept().await?;
                let user = stream.peer_cred()?.uid();
                Ok((Box::new(stream), Peer(Some(user))))
            }
        }
    }
}

/// Listens on a Unix socket that only this user may use, replacing a dead one.
///
/// Nobody can connect before it listens, and by then its permissions are set.
fn bind_privately(path: &Path) -> io::Result<UnixListener> {
    let is_socket = path.symlink_metadata().is_ok_and(|metadata| metadata.file_type().is_socket());
    let is_dead = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err_and(is_dead) {
        fs::remove_file(path)?;
    }
    let socket = UnixSocket::new_stream()?;
    socket.bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    socket.listen(BACKLOG)
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Self::Unix(_, path) = self {
            let _ = fs::remove_file(path);
        }
    }
}
