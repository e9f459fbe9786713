//! Puts a call's result in a size and form that suit a model.

use std::fs;
use std::fs::File;
use std::io::Write;

use ampoule_base::text::excerpt;
use ampoule_gateway::Exchange;
use base64::prelude::{BASE64_STANDARD, Engine};
use rmcp::model::{CallToolResult, ContentBlock};

use crate::service::{FinishedCall, Service};

/// The largest picture that is shown, in bytes. It is five megabytes once encoded, which is the
/// most that common clients take.
const MAX_PICTURE: usize = 3_750_000;
const MAX_PICTURES: usize = 4;
const MAX_FILES_LISTED: usize = 20;
const MAX_DENIALS_LISTED: usize = 3;

/// Returns what a model is shown of a call: the tool's stdout, its pictures, and last a block of
/// the server's own notes.
pub fn to_model(service: &Service, call: FinishedCall) -> CallToolResult {
    let outcome = &call.outcome;
    let room = service.max_text.bytes() as usize;
    let mut content = Vec::new();
    let mut notes = Vec::new();
    let stderr = String::from_utf8_lossy(&call.stderr);
    let stderr_room = stderr.len().min(room / 4);

    match as_text(&call.stdout) {
        Some(text) => {
            let shown = &text[..text.floor_char_boundary(room - stderr_room)];
            content.extend((!shown.is_empty()).then(|| ContentBlock::text(shown)));
            if shown.len() < text.len() {
                notes.push(format!(
                    "stdout is cut after {} of {} bytes{}",
                    shown.len(),
                    call.stdout.len(),
                    keep_stdout(service, &call)
                ));
            }
        }
        None => notes.push(format!(
            "stdout is {} bytes of binary data{}",
            call.stdout.len(),
            keep_stdout(service, &call)
        )),
    }

    let candidates = [&call.stdout].into_iter().chain(call.files.iter().map(|file| &file.1));
    let pictures: Vec<_> =
        candidates.filter_map(|bytes| Some((bytes, picture_type(bytes)?))).collect();
    let shown: Vec<_> = pictures
        .iter()
        .filter(|(bytes, _)| bytes.len() <= MAX_PICTURE)
        .take(MAX_PICTURES)
        .collect();
    content.extend(
        shown.iter().map(|(bytes, kind)| ContentBlock::image(BASE64_STANDARD.encode(bytes), *kind)),
    );
    if shown.len() < pictures.len() {
        notes.push(format!("not every picture is shown: the limits are {MAX_PICTURES} pictures, of {MAX_PICTURE} bytes each"));
    }

    let label = if service.roots.output.is_some() {
        "saved"
    } else {
        "not kept, for want of --output-dir:"
    };
    let files = call.files.iter().take(MAX_FILES_LISTED);
    notes.extend(
        files.map(|(name, bytes)| format!("{label} {} ({} bytes)", excerpt(name), bytes.len())),
    );
    if call.files.len() > MAX_FILES_LISTED {
        notes.push(format!("and {} more files", call.files.len() - MAX_FILES_LISTED));
    }
    notes
        .extend(outcome.requests.iter().filter_map(Exchange::explanation).take(MAX_DENIALS_LISTED));

    let tool = &call.image.manifest().tool.name;
    let status = outcome.ending.status();
    match outcome.explanation() {
        Some(explanation) => notes.push(format!("{tool} {explanation}")),
        None if status != 0 => notes.push(format!("{tool} exited with status {status}")),
        None if !outcome.complete => notes.push(format!(
            "{tool} left a process running or /output full, so its output may be cut"
        )),
        None if content.is_empty() && notes.is_empty() => {
            notes.push(format!("{tool} succeeded, and printed nothing"))
        }
        None => {}
    }
    if !stderr.is_empty() {
        // The end is shown, since that is where a program says why it failed.
        let shown = &stderr[stderr.ceil_char_boundary(stderr.len() - stderr_room)..];
        let cut = if shown.len() < stderr.len() { ", cut to its end" } else { "" };
        notes.push(format!("stderr{cut}:\n{shown}"));
    }
    content.extend(
        (!notes.is_empty()).then(|| ContentBlock::text(format!("[ampoule]\n{}", notes.join("\n")))),
    );
    if status == 0 { CallToolResult::success(content) } else { CallToolResult::error(content) }
}

/// Returns `bytes` as text, unless they are binary. Invalid UTF-8 is replaced, since text in an old
/// encoding still reads better than nothing.
fn as_text(bytes: &[u8]) -> Option<std::borrow::Cow<'_, str>> {
    let is_binary =
        bytes.contains(&0) || bytes.starts_with(b"%PDF-") || picture_type(bytes).is_some();
    (!is_binary).then(|| String::from_utf8_lossy(bytes))
}

/// Returns a picture's media type, going by its first bytes alone. Decoding one is a job for a
/// sandbox.
fn picture_type(bytes: &[u8]) -> Option<&'static str> {
    Some(match bytes {
        [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1a, b'\n', ..] => "image/png",
        [0xff, 0xd8, 0xff, ..] => "image/jpeg",
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => "image/gif",
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "image/webp",
        _ => return None,
    })
}

/// Saves what the model was not shown, for another call to work on. Returns the end of a sentence.
fn keep_stdout(service: &Service, call: &FinishedCall) -> String {
    let Some(root) = &service.roots.output else { return String::new() };
    let name = format!("{}/stdout", call.id);
    let saved = fs::create_dir_all(root.join(&call.id))
        .and_then(|()| File::create_new(root.join(&name))?.write_all(&call.stdout));
    match saved {
        Ok(()) => format!("; all of it is saved as {name}"),
        Err(error) => format!(", and could not be saved: {error}"),
    }
}
