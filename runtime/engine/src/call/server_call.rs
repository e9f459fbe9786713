//! A call on an MCP server: one request from stdin, and its answer on stdout.

use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Instant;

use ampoule_base::lock;
use serde_json::json;

use super::receive::Delivered;
use super::server_link::{CallOutput, ServerLink};
use super::session_end::{SessionEnd, SessionError};
use super::{Call, Ending, Limit, Outcome, Stdio};
use crate::error::RequestError;
use crate::launcher::Booted;
use crate::mcp::{Conversation, Peer, ServerRequest};
use crate::record::GivenEntry;
use crate::{Cancellation, Fingerprint, Launcher, McpFacts, RunError, ServerFault, limits};

type GivenFiles = (Vec<Fingerprint>, Vec<(Vec<u8>, GivenEntry)>);

/// What is to be asked of a server, and where its answer goes.
pub(crate) struct Question {
    /// The request, or `None` to ask for the server's listing.
    request: Option<ServerRequest>,
    stdout: Box<dyn Write + Send>,
    stderr: Box<dyn Write + Send>,
}

/// A server's state on the host. A session keeps it, with the sandbox, between calls.
#[derive(Default)]
pub(crate) struct RunningServer {
    /// The id of its session, if it may outlive one call.
    session: Option<String>,
    link: Option<ServerLink>,
    peer: Peer,
    /// The files that its first call gave it, which later calls' records repeat.
    files: Option<GivenFiles>,
}

impl RunningServer {
    /// Makes the state of a server that is yet to start, and will then be kept.
    pub fn for_session() -> io::Result<Self> {
        let id = format!("session-{:016x}", u64::from_ne_bytes(ampoule_base::random_bytes()?));
        Ok(Self { session: Some(id), ..Self::default() })
    }

    /// Makes the state of a server for one call, which may have been greeted already.
    pub fn with_peer(peer: Peer) -> Self {
        Self { peer, ..Self::default() }
    }

    pub fn is_usable(&self) -> bool {
        self.link.as_ref().is_some_and(ServerLink::is_usable)
    }
}

impl Call<'_> {
    /// Starts the image's MCP server in a new sandbox, and writes what it offers to stdout, as
    /// `{"result": LISTING}`. This is for the builder: a host takes the listing from the manifest.
    pub fn list_server(self, launcher: &Launcher, stdio: Stdio) -> Result<Outcome, RunError> {
        let started = Instant::now();
        let mut booted = self.boot_unprepared(launcher, self.limits.time)?;
        let question = Question { request: None, stdout: stdio.stdout, stderr: stdio.stderr };
        self.ask(&mut booted, &mut RunningServer::default(), started, question)
    }

    /// Reads the request on stdin, and checks it against the signed listing.
    pub(crate) fn read_question(
        &self,
        Stdio { stdin, stdout, stderr }: Stdio,
    ) -> Result<Question, RunError> {
        let manifest = self.image.manifest();
        let tool = &manifest.tool.name;
        let server = manifest
            .mcp
            .as_ref()
            .ok_or_else(|| RequestError::NotAnMcpServer { tool: tool.clone() })?;
        let read = move || {
            let mut json = Vec::new();
            stdin
                .map(|stdin| stdin.take(limits::MCP_MESSAGE.bytes() + 1).read_to_end(&mut json))
                .transpose()
                .map(|_| json)
        };
        let json =
            by_deadline(Instant::now() + self.limits.time.duration(), &self.cancellation, read)?;
        let json = json.map_err(|source| RequestError::Stdin { source })?;
        let request = ServerRequest::parse(&json, tool, server)?;
        self.setup.record.note(|facts| {
            facts.mcp = Some(McpFacts {
                method: request.method,
                name: request.name.clone(),
                session: None,
            });
            facts.stdin = Fingerprint::of(&json);
            facts.given.has_stdin = true;
            facts.given.stdin_has_ended = true;
        });
        Ok(Question { request: Some(request), stdout, stderr })
    }

    /// Puts `question` to the server in `booted`, and starts that first if it is not running.
    pub(crate) fn ask(
        self,
        booted: &mut Booted,
        server: &mut RunningServer,
        started: Instant,
        Question { request, mut stdout, stderr }: Question,
    ) -> Result<Outcome, RunError> {
        let _span = tracing::info_span!("ask_server").entered();
        let Self { image, limits, setup, output, cancellation, traffic, mcp, .. } = self;
        let boot_time = started.elapsed();
        let deadline = Instant::now() + limits.time.duration();
        let record = setup.record.clone();
        record.note(|facts| {
            facts.mcp.iter_mut().for_each(|mcp| mcp.session.clone_from(&server.session))
        });
        cancellation.check()?;
        record.note_start(booted.backend, booted.accel, booted.boot)?;

        let delivered = Arc::new(Mutex::new(Delivered::of(&setup)));
        let link = match &mut server.link {
            Some(link) => link,
            none => none.insert(ServerLink::start(booted.sandbox.channel(), setup)?),
        };
        let output = CallOutput {
            stderr,
            folder: output,
            room: limits.output.bytes(),
            delivered: Arc::clone(&delivered),
            record: record.clone(),
            traffic: traffic.clone(),
        };
        let mut turn = link.begin_call(output, deadline, cancellation.clone())?;
        let mut conversation = Conversation::new(&mut turn, &mut server.peer, image, mcp.client);
        let answer = match request {
            Some(ServerRequest { method, params, .. }) => conversation.request(method, &params),
            None => conversation.listing(image.manifest()),
        };
        let notices = Vec::from_iter(conversation.notices);
        let (answer, end) = match answer {
            Ok(answer) => (Some(answer), turn.finish()),
            Err(stop) => {
                (None, turn.abandon(stop, server.session.as_ref().and(server.peer.cancellation())))
            }
        };
        let end = end.or_else(|error| match error {
            SessionError::Closed => SessionEnd::of_lost_sandbox(booted.sandbox.explain_failure()),
            SessionError::Failed(error) => Err(error),
        });
        if server.session.is_none() || !server.is_usable() {
            server.link = None;
            booted.sandbox.kill_without_waiting();
        }
        // What the server wrote to stdout is not what the caller gets there.
        record.note(|facts| facts.stdout = Fingerprint::default());
        record.note(|facts| match &server.files {
            Some(files) => (facts.input_files, facts.given.entries) = files.clone(),
            None => server.files = Some((facts.input_files.clone(), facts.given.entries.clone())),
        });
        let mut end = end?;
        let mut delivered = Delivered { stdout_bytes: 0, ..lock::<Delivered>(&delivered).clone() };

        match (answer, &end.ending) {
            (Some(answer), Ending::Exited { .. }) => {
                let is_error = answer.as_ref().map_or(true, |result| result["isError"] == true);
                let answer = answer.map_or_else(
                    |error| json!({ "error": error }),
                    |result| json!({ "result": result }),
                );
                let line = format!("{answer}\n");
                record.note(|facts| facts.stdout = Fingerprint::of(line.as_bytes()));
                delivered.stdout_bytes = line.len() as u64;
                // An answer that came in time gets as long again to be delivered.
                let write = move || stdout.write_all(line.as_bytes()).and_then(|()| stdout.flush());
                match by_deadline(Instant::now() + limits.time.duration(), &cancellation, write)? {
                    Ok(()) => end.ending = Ending::Exited { code: is_error.into() },
                    Err(error) => {
                        end = SessionEnd::cut_short(match error.kind() {
                            io::ErrorKind::BrokenPipe => Ending::OutputClosed,
                            io::ErrorKind::TimedOut => Ending::Limit { limit: Limit::Time },
                            _ => return Err(error.into()),
                        })
                    }
                }
            }
            (None, &Ending::Exited { code }) => {
                end =
                    SessionEnd::cut_short(Ending::Unanswered { fault: ServerFault::Exited(code) });
            }
            _ => {}
        }
        let outcome = Outcome::new(end, delivered, &traffic, booted, limits, boot_time, started);
        Ok(Outcome { notices, ..outcome })
    }
}

/// Does `work` on a thread of its own, since it may block on one of the caller's streams for ever.
fn by_deadline<T: Send + 'static>(
    deadline: Instant,
    cancellation: &Cancellation,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<io::Result<T>, RunError> {
    let (sender, result) = mpsc::channel();
    let on_cancel = sender.clone();
    let _callback = cancellation.on_cancel(move || drop(on_cancel.send(Err(RunError::Cancelled))));
    thread::Builder::new().name("caller-stream".into()).spawn(move || sender.send(Ok(work())))?;
    let waited = result.recv_timeout(deadline.saturating_duration_since(Instant::now()));
    waited.unwrap_or_else(|_| Ok(Err(io::ErrorKind::TimedOut.into())))
}
