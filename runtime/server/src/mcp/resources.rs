//! A caller's stored files, as MCP resources.

use ampoule_base::Size;
use ampoule_base::files::{ReadFault, read_to_limit};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use rmcp::model::{Resource, ResourceContents};

use super::media::Picture;
use crate::callers::Caller;
use crate::failure::{Failure, FileFault};
use crate::files::open_stored;
use crate::json_values::is_plain;
use crate::service::Service;

pub const PREFIX: &str = "ampoule://files/";
const NOT_IN_URIS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');
/// The largest file that is sent as a resource. MCP has no streams, so it is held in memory.
const MAX_RESOURCE: Size = Size::mib(8);

/// Describes the stored file `name`.
pub fn link(name: &str, bytes: u64) -> Resource {
    Resource::new(format!("{PREFIX}{}", utf8_percent_encode(name, NOT_IN_URIS)), name)
        .with_size(bytes)
}

pub fn list(service: &Service, caller: &Caller) -> Result<Vec<Resource>, Failure> {
    Ok(service
        .storage
        .space_of(caller)
        .list()?
        .iter()
        .map(|file| link(&file.name, file.bytes))
        .collect())
}

pub fn read(service: &Service, caller: &Caller, uri: &str) -> Result<ResourceContents, Failure> {
    let name = name_in(uri);
    let read = || {
        let file = open_stored(&service.storage.space_of(caller), &caller.rights, &name)?;
        read_to_limit(file, MAX_RESOURCE).map_err(|fault| match fault {
            ReadFault::Io(error) => FileFault::Server(error),
            _ => FileFault::TooLargeForMcp { limit: MAX_RESOURCE },
        })
    };
    let bytes = read().map_err(|source| Failure::StoredFile { name: name.clone(), source })?;
    let picture = Picture::of(&bytes);
    Ok(match str::from_utf8(&bytes) {
        Ok(text) if picture.is_none() && !text.contains('\0') && is_plain(text) => {
            ResourceContents::text(text, uri)
        }
        _ => ResourceContents::blob(BASE64_STANDARD.encode(&bytes), uri).with_mime_type(
            picture.map_or("application/octet-stream", |picture| picture.media_type),
        ),
    })
}

/// Returns the name of the file that `text` means. A model may give either its name or its link.
pub fn name_in(text: &str) -> String {
    text.strip_prefix(PREFIX)
        .map_or(text.into(), |name| percent_decode_str(name).decode_utf8_lossy().into())
}
