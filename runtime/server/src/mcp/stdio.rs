//! MCP's transport on stdin and stdout. The library's own drops a line that is not JSON, and the
//! client would then wait for ever for its answer.

use std::io;

use ampoule_base::text::{decode_utf8, excerpt};
use rmcp::model::{ClientJsonRpcMessage, RequestId, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::{AsyncRwTransport, DEFAULT_MAX_LINE_LENGTH};
use rmcp::{ErrorData, RoleServer};
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream, Stdout};
use tokio::sync::mpsc;

/// The library's transport, behind a filter that answers what it would drop.
pub struct Stdio {
    inner: AsyncRwTransport<RoleServer, DuplexStream, Stdout>,
    answers: mpsc::Receiver<ServerJsonRpcMessage>,
}

impl Stdio {
    pub fn new() -> Self {
        let (filtered, input) = tokio::io::duplex(64 << 10);
        let (sender, answers) = mpsc::channel(1);
        tokio::spawn(filter_stdin(filtered, sender));
        Self { inner: AsyncRwTransport::new(input, tokio::io::stdout()), answers }
    }
}

/// Returns the error that answers `message`, if that is not JSON.
pub fn parse_error(message: &[u8]) -> Option<ServerJsonRpcMessage> {
    /// Skipping a value checks less than reading it, so this often works where the whole does not.
    #[derive(Deserialize)]
    struct OnlyId {
        id: RequestId,
    }
    let cause = match decode_utf8(message) {
        Some(text) => excerpt(serde_json::from_str::<serde_json::Value>(&text).err()?.to_string()),
        None => "it is not UTF-8".into(),
    };
    let id = serde_json::from_slice(message).ok().map(|OnlyId { id }| id);
    Some(ServerJsonRpcMessage::error(
        ErrorData::parse_error(format!("Parse error: {cause}"), None),
        id,
    ))
}

async fn filter_stdin(
    mut filtered: DuplexStream,
    answers: mpsc::Sender<ServerJsonRpcMessage>,
) -> io::Result<()> {
    let mut stdin = BufReader::new(tokio::io::stdin());
    let mut is_in_long_line = false;
    loop {
        let mut line = Vec::new();
        if (&mut stdin).take(DEFAULT_MAX_LINE_LENGTH as u64).read_until(b'\n', &mut line).await?
            == 0
        {
            return Ok(());
        }
        // The library answers a line that is too long, so it gets all of one.
        let is_whole = !is_in_long_line && line.ends_with(b"\n");
        is_in_long_line = !line.ends_with(b"\n");
        match (is_whole && !line.trim_ascii().is_empty()).then(|| parse_error(&line)).flatten() {
            Some(answer) => answers.send(answer).await.map_err(io::Error::other)?,
            None => filtered.write_all(&line).await?,
        }
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.inner.send(message)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            let answer = tokio::select! {
                biased;
                Some(answer) = self.answers.recv() => answer,
                message = self.inner.receive() => return message,
            };
            // A task sends it, since the library may drop this future at any time.
            let _ = tokio::spawn(self.inner.send(answer)).await;
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.inner.close().await
    }
}
