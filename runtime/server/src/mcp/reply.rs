//! Puts a call's result in a size and form that suit a model.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use ampoule_base::text::excerpt;
use ampoule_gateway::Exchange;
use base64::prelude::{BASE64_STANDARD, Engine};
use rmcp::RoleServer;
use rmcp::model::{CallToolResult, ContentBlock, ProtocolVersion};
use rmcp::service::RequestContext;
use serde_json::Value;

use super::media::{MAX_PICTURE_BYTES, MAX_PICTURE_SIDE, Picture};
use super::resources;
use crate::call::FinishedCall;
use crate::files::Kept;
use crate::service::Service;

/// The key in `_meta` by which a client asks for a receipt, and under which it gets it.
pub const RECEIPT_KEY: &str = "ampoule/receipt";
const STDOUT_FILE: &str = "stdout";
const MAX_PICTURES: usize = 4;
const MAX_FILES_LISTED: usize = 20;
const MAX_DENIALS_LISTED: usize = 3;

/// The parts of a result, as they are collected.
#[derive(Default)]
struct Reply {
    content: Vec<ContentBlock>,
    notes: Vec<String>,
    pictures: usize,
    has_hidden_picture: bool,
}

pub fn wants_receipt(context: &RequestContext<RoleServer>) -> bool {
    context.meta.get(RECEIPT_KEY).is_some_and(|asked| *asked == true)
}

/// Returns whether the client knows links to resources. An older one would reject a whole result for one.
pub fn takes_links(context: &RequestContext<RoleServer>) -> bool {
    context.protocol_version().is_some_and(|version| version >= ProtocolVersion::V_2025_06_18)
}

/// Returns what a model is shown of a call: the tool's stdout, its pictures, links to its files if
/// the client `takes_links`, and last a block of the server's own notes.
pub fn to_model(
    service: &Service,
    call: FinishedCall,
    takes_links: bool,
) -> io::Result<CallToolResult> {
    let mut reply = Reply::default();
    let room = service.max_text.bytes() as usize;
    let stderr = String::from_utf8_lossy(&call.stderr);
    let stderr_room = stderr.len().min(room / 4);
    let unshown = reply.show_stdout(&call.stdout, room - stderr_room);
    let files = sizes_of_files(&call)?;
    for (name, _) in &files {
        let mut start = Vec::new();
        File::open(call.output.path().join(name))?
            .take(MAX_PICTURE_BYTES + 1)
            .read_to_end(&mut start)?;
        reply.show_if_picture(&start);
    }
    reply.keep_files(&call, unshown, &files, takes_links);
    reply.notes.extend(denials(&call));
    reply.explain_ending(&call);
    reply.show_stderr(&stderr, stderr_room);

    let content = reply.into_content();
    let result = match call.outcome.ending.status() {
        0 => CallToolResult::success(content),
        _ => CallToolResult::error(content),
    };
    Ok(with_receipt(result, call.receipt))
}

/// Returns what follows a sealed server's own answer, which is usually nothing. Without an answer,
/// it says what happened instead.
pub fn additions(
    service: &Service,
    call: &FinishedCall,
    takes_links: bool,
) -> io::Result<Vec<ContentBlock>> {
    let mut reply = Reply::default();
    reply.keep_files(call, None, &sizes_of_files(call)?, takes_links);
    reply.notes.extend(denials(call));
    if call.stdout.is_empty() {
        reply.explain_ending(call);
        reply.show_stderr(
            &String::from_utf8_lossy(&call.stderr),
            service.max_text.bytes() as usize / 4,
        );
    }
    Ok(reply.into_content())
}

/// Returns what the call's sandbox was denied, each with the way to allow it.
pub fn denials(call: &FinishedCall) -> impl Iterator<Item = String> {
    let requests = call.outcome.requests.iter().filter_map(Exchange::explanation);
    requests.take(MAX_DENIALS_LISTED).chain(call.outcome.notices.iter().cloned())
}

pub fn with_receipt(mut result: CallToolResult, receipt: Option<Value>) -> CallToolResult {
    if let Some(bundle) = receipt {
        result.meta.get_or_insert_default().0.insert(RECEIPT_KEY.into(), bundle);
    }
    result
}

fn sizes_of_files(call: &FinishedCall) -> io::Result<Vec<(PathBuf, u64)>> {
    let with_size =
        |name: &PathBuf| Ok((name.clone(), call.output.path().join(name).metadata()?.len()));
    call.outcome.output_files.iter().map(with_size).collect()
}

impl Reply {
    fn into_content(mut self) -> Vec<ContentBlock> {
        if !self.notes.is_empty() {
            self.content.push(ContentBlock::text(format!("[ampoule]\n{}", self.notes.join("\n"))));
        }
        self.content
    }

    /// Shows at most `room` bytes of the end of stderr, which is where a program says why it failed.
    fn show_stderr(&mut self, stderr: &str, room: usize) {
        let shown = &stderr[stderr.ceil_char_boundary(stderr.len().saturating_sub(room))..];
        let cut = if shown.len() < stderr.len() { ", cut to its end" } else { "" };
        self.notes.extend((!stderr.is_empty()).then(|| format!("stderr{cut}:\n{shown}")));
    }

    /// Shows at most `room` bytes of stdout as text, and says what is not shown as text, if anything.
    fn show_stdout(&mut self, stdout: &[u8], room: usize) -> Option<String> {
        let Some(text) = as_text(stdout) else {
            self.show_if_picture(stdout);
            return Some(format!("stdout is {} bytes of binary data", stdout.len()));
        };
        let shown = &text[..text.floor_char_boundary(room)];
        self.content.extend((!shown.is_empty()).then(|| ContentBlock::text(shown)));
        (shown.len() < text.len())
            .then(|| format!("stdout is cut after {} of {} bytes", shown.len(), stdout.len()))
    }

    fn show_if_picture(&mut self, bytes: &[u8]) {
        match Picture::of(bytes) {
            Some(picture) if picture.can_be_shown && self.pictures < MAX_PICTURES => {
                self.pictures += 1;
                self.content
                    .push(ContentBlock::image(BASE64_STANDARD.encode(bytes), picture.media_type));
            }
            Some(_) => self.has_hidden_picture = true,
            None => {}
        }
    }

    /// Keeps the tool's `files` for another call to work on, and with them a stdout that is `unshown`.
    fn keep_files(
        &mut self,
        call: &FinishedCall,
        unshown: Option<String>,
        files: &[(PathBuf, u64)],
        takes_links: bool,
    ) {
        let output = &call.output;
        let added = (unshown.is_some() && !output.is_temporary())
            .then(|| output.add(STDOUT_FILE, &call.stdout));
        let kept = output.keep();
        let is_kept = matches!(kept, Kept::ForGood | Kept::Until(_));
        let mut link = |name: &str, bytes| {
            self.content.extend(
                (is_kept && takes_links)
                    .then(|| ContentBlock::resource_link(resources::link(name, bytes))),
            );
        };
        let name = output.name_of(STDOUT_FILE.as_ref(), &kept);
        self.notes.extend(unshown.map(|note| match added {
            Some(Ok(())) if is_kept => {
                link(&name, call.stdout.len() as u64);
                format!("{note}; all of it is saved as {name}")
            }
            Some(Err(error)) => format!("{note}, and could not be saved: {error}"),
            _ => note,
        }));
        if self.has_hidden_picture {
            self.notes.push(format!(
                "not every picture is shown: the limits are {MAX_PICTURES} whole pictures, each of \
                 {MAX_PICTURE_BYTES} bytes and {MAX_PICTURE_SIDE} pixels a side"
            ));
        }
        let label = match &kept {
            Kept::ForGood | Kept::Until(_) => "saved",
            Kept::No => "not kept, for want of --output-dir:",
            Kept::Failed(failure) => {
                self.notes.push(format!("nothing is saved: {}", failure.message()));
                "not kept:"
            }
        };
        for (path, bytes) in files.iter().take(MAX_FILES_LISTED) {
            let name = output.name_of(path, &kept);
            link(&name, *bytes);
            self.notes.push(format!("{label} {} ({bytes} bytes)", excerpt(name)));
        }
        if files.len() > MAX_FILES_LISTED {
            self.notes.push(format!("and {} more files", files.len() - MAX_FILES_LISTED));
        }
    }

    fn explain_ending(&mut self, call: &FinishedCall) {
        let outcome = &call.outcome;
        let tool = &call.image.manifest().tool.name;
        let status = outcome.ending.status();
        self.notes.push(match outcome.explanation() {
            Some(explanation) => format!("{tool} {explanation}"),
            None if status != 0 => format!("{tool} exited with status {status}"),
            None if !outcome.complete => {
                format!("{tool} left a process running or /output full, so its output may be cut")
            }
            None if self.content.is_empty() && self.notes.is_empty() => {
                format!("{tool} succeeded, and printed nothing")
            }
            None => return,
        });
    }
}

/// Returns `bytes` as text, unless they are binary. Invalid UTF-8 is replaced, since text in an old
/// encoding still reads better than nothing.
fn as_text(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let is_binary =
        bytes.contains(&0) || bytes.starts_with(b"%PDF-") || Picture::of(bytes).is_some();
    (!is_binary).then(|| String::from_utf8_lossy(bytes))
}
