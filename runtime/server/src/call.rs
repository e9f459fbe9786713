//! What both servers do with a call: check the caller's rights, open its files, run it and log it.

use std::collections::BTreeMap;

use std::io::{self, Cursor, Read, Write};
use std::sync::{Arc, Mutex};

use ampoule_admission::{ToolName, VerifiedImage};
use ampoule_base::error::Coded;
use ampoule_base::text::suggestion;
use ampoule_base::{Span, lock};
use ampoule_engine::error::RequestError;
use ampoule_engine::{
    CallError, Cancellation, Capture, Contents, Input, LogEntry, McpOptions, Outcome, Receipt,
    Request, RunError, Stdio,
};
use ampoule_store::{AdmitError, ImageRef, StoreError};
use serde_json::Value;

use crate::callers::{Caller, Rights};
use crate::failure::{Failure, LoggedFailure};
use crate::files::{
    OpenInputs, OutputFolder, Source, StoredFile, Upload, open_checked_folder, open_stored,
};
use crate::sealed;
use crate::service::{Service, on_own_thread};

/// What a caller asks for. None of it is checked yet.
#[derive(Default)]
pub struct CallRequest {
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub stdin: Option<Source>,
    /// The tool's files, each with the name under which it finds it.
    pub inputs: Vec<(String, Source)>,
    pub shares: Vec<String>,
    pub timeout: Option<Span>,
    /// Whether the output files are to be stored for the caller, whatever this server usually does.
    pub keep: bool,
    /// The name under which stdout is stored, in place of being returned.
    pub stdout_file: Option<String>,
    pub receipt: bool,
    /// The client and the session, if the call is only for a sealed MCP server.
    pub mcp: Option<McpOptions>,
}

/// A call whose tool ran, and all that it wrote.
pub struct FinishedCall {
    pub id: String,
    pub image: VerifiedImage,
    pub outcome: Outcome,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub stdout_file: Option<StoredFile>,
    /// The folder that holds the outcome's files, which are not kept yet.
    pub output: OutputFolder,
    /// Whether the caller will download those files, and so is not to be sent them.
    pub keep: bool,
    /// The Sigstore bundle of the receipt, if one was asked for.
    pub receipt: Option<Value>,
}

/// Cancels a call when its caller goes away.
struct CancelOnDrop(Cancellation);

/// The stored file that takes a tool's stdout. The call's threads hold clones.
#[derive(Clone)]
struct StdoutFile(Arc<Mutex<Option<Result<Upload, Failure>>>>);

impl Service {
    /// Makes the call that `read` returns, logs it, and returns what `reply` makes of it. Both run on
    /// the call's own thread. A request that cannot even be read is logged like any other.
    pub(crate) async fn call<T: Send + 'static>(
        self: &Arc<Self>,
        caller: &Caller,
        tool: &str,
        read: impl FnOnce() -> Result<CallRequest, Failure> + Send + 'static,
        reply: impl FnOnce(&Self, FinishedCall) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, LoggedFailure> {
        caller.usage.wait_after_refusals().await;
        let allowed = caller.usage.count_call(caller.rights.rate);
        let mut request = Request::default();
        let entry = LogEntry::new(Some(&caller.logged_as), tool, &mut request.record)?;
        let _cancel_on_drop = CancelOnDrop(request.cancellation.clone());
        let in_progress = self.calls_in_progress.clone().read_owned().await;
        let service = self.clone();
        let caller = caller.clone();
        let tool = tool.to_owned();
        on_own_thread(move || {
            let _in_progress = (in_progress, service.metrics.in_progress(&caller));
            let result = service.log.run(&entry, || {
                let result = allowed
                    .and_then(|()| read())
                    .and_then(|call| service.run(&caller, &entry, &tool, call, request));
                // The metrics count how a call itself ended, even if the log then cannot record it.
                service.metrics.count_call(
                    &caller,
                    &entry,
                    result.as_ref().map(|call| &call.outcome),
                );
                result
            });
            let has_tool_started = entry.record().facts().backend.is_some();
            if !has_tool_started {
                caller.usage.count_refusal();
            }
            let logged = |failure: Failure| LoggedFailure {
                id: Some(entry.id().into()),
                has_tool_started,
                failure: failure.into(),
            };
            result.and_then(|call| reply(&service, call)).map_err(logged)
        })
        .await
    }

    /// Logs a request that never became a call.
    pub(crate) async fn refuse(
        self: &Arc<Self>,
        caller: &Caller,
        tool: &str,
        failure: Failure,
    ) -> LoggedFailure {
        // It does not count against the caller's rate, since they may only have found the queue full.
        let rights = Rights { rate: None, ..Rights::clone(&caller.rights) }.into();
        let result = self
            .call(&Caller { rights, ..caller.clone() }, tool, || Err(failure), |_, _| Ok(()))
            .await;
        result.expect_err("a call that starts as a failure ends as one")
    }

    fn run(
        &self,
        caller: &Caller,
        entry: &LogEntry,
        tool: &str,
        call: CallRequest,
        mut request: Request,
    ) -> Result<FinishedCall, Failure> {
        let rights = &*caller.rights;
        request.arguments = call.args.into_iter().map(Into::into).collect();
        request.variables =
            call.env.into_iter().map(|(name, value)| (name, value.into())).collect();
        request.record.note_arguments(&request.arguments);
        let image = &self.image_for(rights, tool)?;
        let is_for_server = call.mcp.is_some();
        request.mcp = call.mcp.unwrap_or_default();
        request.caller = Some(caller.name.clone());
        request.grants = rights.grants.clone();
        request.timeout = call.timeout;
        self.pool.check_grants(&request)?;
        request.shares =
            call.shares.iter().map(|name| share(rights, name)).collect::<Result<_, _>>()?;

        let space = self.storage.space_of(caller);
        let opened = OpenInputs::open(&space, rights, call.inputs)?;
        request.inputs = opened.inputs();
        let open = |name: &str| {
            open_stored(&space, rights, name)
                .map_err(|source| Failure::File { name: name.into(), source })
        };
        let (stdin, whole_stdin): (Option<Box<dyn Read + Send>>, _) = match call.stdin {
            None => (None, None),
            Some(Source::Bytes(bytes)) => {
                let whole = call.receipt.then(|| Contents::of(&bytes));
                (Some(Box::new(Cursor::new(bytes))), whole)
            }
            // Hashing all of a large file would be work that no queue bounds.
            Some(Source::File(name)) => (Some(Box::new(open(&name)?)), None),
        };
        let stdout_file = call.stdout_file.map(|name| Upload::begin(space.clone(), &name, 0));
        let stdout_file =
            stdout_file.transpose()?.map(|upload| StdoutFile(Arc::new(Some(Ok(upload)).into())));
        let output = OutputFolder::new(entry.id(), space, rights, call.keep)?;
        request.output_dir = Some(output.path().into());

        let stdout = Capture::default();
        let stderr = Capture::default();
        let sink: Box<dyn Write + Send> = match &stdout_file {
            Some(file) => Box::new(file.clone()),
            None => Box::new(stdout.clone()),
        };
        let stdio = match stdin {
            Some(stdin) => Stdio::new(stdin, sink, stderr.clone()),
            None => Stdio::without_stdin(sink, stderr.clone()),
        };
        let served = self.pool.call_with(image, request, stdio, |request, admitted| {
            let tool = admitted.manifest().tool.name.clone();
            let has_own_setup = !(request.arguments.is_empty()
                && request.variables.is_empty()
                && request.inputs.is_empty()
                && request.shares.is_empty());
            Ok(match &admitted.manifest().mcp {
                None if is_for_server => Err(RequestError::NotAnMcpServer { tool }),
                None => Ok(()),
                // Its arguments may be what restricts it, so they are not a caller's to replace.
                Some(_) if has_own_setup => Err(RequestError::NotAnMcpRequest {
                    tool,
                    cause: "a caller can give it no arguments, variables or files".into(),
                }),
                Some(server) => {
                    sealed::configure(
                        request,
                        server,
                        self.one_server.as_ref(),
                        &rights.server_folders,
                    );
                    Ok(())
                }
            }?)
        });
        let name = if let ImageRef::Stored(name, _) = image { Some(name) } else { None };
        name.iter().for_each(|name| self.note_health(name, served.as_ref().err()));
        // If the file could not take stdout, that is the cause of whatever the engine reports.
        let upload = stdout_file.and_then(|file| lock(&file.0).take()).transpose()?;
        let served = served.map_err(|error| match error {
            CallError::Run(RunError::Request(RequestError::ImageHasNoShares { tool })) => {
                Failure::Request { message: format!("{tool} cannot read a share; give it `files`") }
            }
            CallError::Run(RunError::Request(unlisted @ RequestError::NotListed { .. })) => {
                Failure::NotListed(unlisted)
            }
            CallError::Run(RunError::Request(mistake)) => {
                Failure::Request { message: opened.restore_file_names(&mistake.to_string()) }
            }
            CallError::Admit(AdmitError::Store(StoreError::NotFound { .. }))
                if let Some(name) = name.filter(|_| rights.tools.is_some()) =>
            {
                no_such_tool(rights, image, name)
            }
            other => other.into(),
        })?;
        if let Some(notice) = &served.outcome.fallback {
            self.report("fallback", Some(notice.clone()));
        }
        Ok(FinishedCall {
            id: entry.id().into(),
            receipt: call
                .receipt
                .then(|| self.sign_receipt(entry, &served.outcome, whole_stdin))
                .transpose()?,
            stdout_file: upload.map(Upload::finish).transpose()?.map(|(file, _)| file),
            image: served.image,
            outcome: served.outcome,
            stdout: stdout.bytes(),
            stderr: stderr.bytes(),
            output,
            keep: call.keep,
        })
    }

    /// Returns the image that a caller with `rights` means by `tool`.
    fn image_for(&self, rights: &Rights, tool: &str) -> Result<ImageRef, Failure> {
        match (&self.one_server, tool.parse()) {
            (Some(only), _) => Ok(only.image.clone()),
            (None, Ok(ref image @ ImageRef::Stored(ref name, _))) => match rights.has_tool(name) {
                true => Ok(image.clone()),
                false => Err(no_such_tool(rights, image, name)),
            },
            _ => Err(Failure::NotAToolName { name: tool.into() }),
        }
    }

    /// Tells the listing and the readiness probe what a call has found out about its tool.
    fn note_health(&self, name: &ToolName, error: Option<&CallError>) {
        self.report_snapshots();
        match error {
            None => self.tools.note_start(name, true),
            Some(error) if error.is_refusal() => self.tools.forget(name),
            Some(error)
                if matches!(error.code(), "unavailable" | "kvm" | "boot" | "snapshot" | "io") =>
            {
                self.tools.doubt()
            }
            Some(_) => {}
        }
    }

    /// Warns if the host's snapshots cannot be used.
    pub(crate) fn report_snapshots(&self) {
        let fault = self.pool.snapshot_fault();
        self.report(
            "snapshots",
            fault.map(|cause| format!("booting cold, until a restart: {cause}")),
        );
    }

    fn sign_receipt(
        &self,
        entry: &LogEntry,
        outcome: &Outcome,
        stdin: Option<Contents>,
    ) -> io::Result<Value> {
        let mut receipt = Receipt::new(entry, outcome).map_err(io::Error::other)?;
        stdin.into_iter().for_each(|contents| receipt.inputs.set_whole_stdin(contents));
        let bundle = receipt.sign(self.log.audit_folder().key()?).map_err(io::Error::other)?;
        Ok(serde_json::from_slice(&bundle)?)
    }
}

/// Returns the one answer for a tool that the caller may not use and for one that does not exist.
fn no_such_tool(rights: &Rights, image: &ImageRef, name: &ToolName) -> Failure {
    let others = rights.tools.iter().flatten().filter(|other| *other != name).map(ToolName::as_str);
    Failure::NoSuchTool { image: image.clone(), advice: suggestion(name.as_str(), others) }
}

fn share(rights: &Rights, name: &str) -> Result<Input, Failure> {
    let unknown = || Failure::NoSuchShare {
        name: name.into(),
        shares: rights.shares.keys().cloned().collect(),
    };
    let path = rights.shares.get(name).ok_or_else(unknown)?.clone();
    open_checked_folder(&path).map_err(|source| Failure::File { name: name.into(), source })?;
    Ok(Input { name: name.into(), path })
}

impl Write for StdoutFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut state = lock(&self.0);
        if let Some(Ok(upload)) = &mut *state {
            match upload.append(bytes) {
                Ok(()) => return Ok(bytes.len()),
                Err(failure) => *state = Some(Err(failure)),
            }
        }
        Err(io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AsRef<Outcome> for FinishedCall {
    fn as_ref(&self) -> &Outcome {
        &self.outcome
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}
