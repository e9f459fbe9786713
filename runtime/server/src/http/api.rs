//! The JSON that crosses the API. Its OpenAPI description is made from these very types.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use ampoule_admission::Manifest;
use ampoule_base::error::{Coded, Escaped};
use ampoule_base::text::decode_utf8;
use ampoule_base::{Digest, Size};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::call::{CallRequest, FinishedCall};
use crate::callers::{Keeping, Rights};
use crate::failure::{Failure, LoggedFailure};
use crate::files::{self, Kept, Source};
use crate::json_values::is_plain;
use crate::mcp;
use crate::tools::OfferedTool;

const FORMAT: u32 = 1;

/// Text as it is, and any other bytes in base64. An output can be passed on as an input unchanged.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum Content {
    Text(String),
    Binary { base64: String },
}

/// Text as it is, any other bytes in base64, or the name of a file that the server has.
#[derive(Deserialize, ToSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "expected a string, or {\"base64\": a string}, or {\"file\": a name}"
)]
enum Input {
    Text(String),
    Binary { base64: String },
    File { file: String },
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Call {
    /// The tool's arguments. There is no shell.
    #[serde(default)]
    #[schema(default = json!([]))]
    args: Vec<String>,
    /// Environment variables, which must be among those that the tool's manifest lists.
    #[serde(default)]
    #[schema(default = json!({}))]
    env: BTreeMap<String, String>,
    stdin: Option<Input>,
    /// Files for the tool's working directory, by name.
    #[serde(default)]
    #[schema(default = json!({}))]
    uploads: BTreeMap<String, Input>,
    /// Further files or folders, under their own names: stored ones, or those in the caller's folders.
    #[serde(default)]
    #[schema(default = json!([]))]
    files: Vec<String>,
    /// A time limit, such as `10s`, which can be no more than the server allows.
    #[schema(value_type = Option<String>)]
    timeout: Option<Value>,
    /// Large folders that the server offers, for the tool to read in place.
    #[serde(default)]
    #[schema(default = json!([]))]
    shares: Vec<String>,
    /// Whether to store the output files for download, and leave their contents out of the answer.
    #[serde(default)]
    keep: bool,
    /// A name under which to store stdout for download, in place of returning it.
    stdout_file: Option<String>,
    /// Whether to return a signed receipt.
    #[serde(default)]
    receipt: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Outcome {
    format: u32,
    /// The call's id, as the call log has it.
    id: String,
    /// The tool's exit status, or 124 if a limit ended it.
    #[schema(maximum = 255)]
    status: u8,
    /// How the call ended. Its `kind` is `exited`, `signalled`, `forbidden-syscall` or `limit`; or for
    /// a sealed MCP server, `unanswered`.
    #[schema(value_type = BTreeMap<String, Value>)]
    ending: Value,
    /// How the call ended, in words for a person. It is null if the tool simply exited.
    explanation: Option<String>,
    /// Whether the tool exited by itself, and all that it wrote is here.
    complete: bool,
    stdout: Content,
    stderr: Content,
    files: Vec<OutputFile>,
    /// Each request that reached the gateway.
    requests: Vec<Value>,
    measurement: String,
    backend: String,
    /// Why the call did not run on the first choice of back end.
    fallback: Option<String>,
    /// What the user should know of a call on a sealed MCP server, such as a request that was denied.
    #[serde(skip_serializing_if = "Option::is_none")]
    notices: Option<Vec<String>>,
    /// The file that holds stdout, if the call asked for one.
    #[serde(skip_serializing_if = "Option::is_none")]
    stdout_file: Option<StoredFile>,
    /// Why the output files could not be stored. Their contents are then all here.
    #[serde(skip_serializing_if = "Option::is_none")]
    not_stored: Option<String>,
    /// The receipt as a Sigstore bundle, if the call asked for one.
    #[serde(skip_serializing_if = "Option::is_none")]
    receipt: Option<Value>,
}

#[derive(Serialize, ToSchema)]
struct OutputFile {
    /// The file's name. If the server keeps output, later calls can give this in `files`.
    name: String,
    /// The file's contents, unless the call asked to `keep` it.
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<Content>,
    /// The file's size, if it is stored for the caller.
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<u64>,
    /// When it is deleted, if it is stored for the caller.
    #[serde(skip_serializing_if = "Option::is_none")]
    expires: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct StoredFile {
    /// The name by which calls and downloads ask for the file.
    name: String,
    bytes: u64,
    /// When the file is deleted, in RFC 3339.
    expires: String,
}

#[derive(Serialize, ToSchema)]
pub struct Uploaded {
    format: u32,
    #[serde(flatten)]
    file: StoredFile,
    /// The SHA-256 of what arrived.
    digest: String,
}

#[derive(Serialize, ToSchema)]
pub struct Files {
    format: u32,
    files: Vec<StoredFile>,
    /// The size of all these files.
    bytes: u64,
    /// The most that the caller may store.
    quota: u64,
}

#[derive(Serialize, ToSchema)]
pub struct Tools {
    format: u32,
    tools: Vec<Tool>,
}

#[derive(Serialize, ToSchema)]
struct Tool {
    name: String,
    version: String,
    description: String,
    measurement: String,
    signers: Vec<String>,
    /// The signed manifest, with the tool's usage and limits.
    manifest: Value,
    /// The tool as a function for a model to call: its `name`, its `description`, and the JSON Schema
    /// of its `parameters`. Those are fields of a call, to which a client should add `keep`.
    function: Value,
}

#[derive(Serialize, ToSchema)]
pub struct Problem {
    format: u32,
    /// The call's id, if the call log has a line for it.
    id: Option<String>,
    /// A stable name for programs.
    code: &'static str,
    message: String,
    /// Whether a tool had started. If not, the same request can safely be made again.
    tool_started: bool,
}

pub fn parse_call(body: &[u8]) -> Result<CallRequest, Failure> {
    let text = decode_utf8(body)
        .ok_or_else(|| Failure::NotACall { source: Escaped::new("it is not UTF-8") })?;
    let call: Call = serde_json::from_str(&text)
        .map_err(|error| Failure::NotACall { source: Escaped::new(error) })?;
    let named = call.files.into_iter().map(|name| Ok((name.clone(), Source::File(name))));
    let uploads = call.uploads.into_iter().map(|(name, input)| Ok((name, input.into_source()?)));
    Ok(CallRequest {
        args: call.args,
        env: call.env,
        stdin: call.stdin.map(Input::into_source).transpose()?,
        inputs: named.chain(uploads).collect::<Result<_, Failure>>()?,
        shares: call.shares,
        keep: call.keep,
        stdout_file: call.stdout_file,
        receipt: call.receipt,
        mcp: None,
        timeout: call
            .timeout
            .map(|timeout| {
                timeout.as_str().map_or_else(|| timeout.to_string(), String::from).parse()
            })
            .transpose()
            .map_err(|source| Failure::MalformedTimeout { source })?,
    })
}

impl Input {
    fn into_source(self) -> Result<Source, Failure> {
        match self {
            Self::Text(text) => Ok(Source::Bytes(text.into())),
            Self::File { file } => Ok(Source::File(file)),
            Self::Binary { mut base64 } => {
                // The `base64` command breaks its lines.
                base64.retain(|c| !c.is_ascii_whitespace());
                BASE64_STANDARD
                    .decode(base64)
                    .map(Source::Bytes)
                    .map_err(|source| Failure::MalformedBase64 { source })
            }
        }
    }
}

impl From<Vec<u8>> for Content {
    fn from(bytes: Vec<u8>) -> Self {
        let binary = |bytes: &[u8]| Self::Binary { base64: BASE64_STANDARD.encode(bytes) };
        match String::from_utf8(bytes) {
            Ok(text) if is_plain(&text) => Self::Text(text),
            Ok(text) => binary(text.as_bytes()),
            Err(error) => binary(error.as_bytes()),
        }
    }
}

impl Outcome {
    /// Keeps the call's files, if they are to be kept, and describes the call.
    pub fn new(call: FinishedCall) -> io::Result<Self> {
        let FinishedCall { id, image, outcome, stdout, stderr, output, .. } = call;
        let read = |path: &PathBuf| fs::read(output.path().join(path)).map(Content::from);
        // Keeping moves the files, so whatever is wanted of them is read first.
        let mut files = Vec::new();
        for path in &outcome.output_files {
            let bytes = output.path().join(path).metadata()?.len();
            files.push((path, bytes, (!call.keep).then(|| read(path)).transpose()?));
        }
        let kept = output.keep();
        let describe = |(path, bytes, content): (&PathBuf, u64, Option<Content>)| {
            let name = output.name_of(path, &kept);
            Ok(match &kept {
                Kept::Until(time) => OutputFile {
                    name,
                    content,
                    bytes: Some(bytes),
                    expires: Some(time.to_string()),
                },
                _ => OutputFile {
                    name,
                    content: Some(content.map_or_else(|| read(path), Ok)?),
                    bytes: None,
                    expires: None,
                },
            })
        };
        let files = files.into_iter().map(describe).collect::<io::Result<_>>()?;
        Ok(Self {
            format: FORMAT,
            id,
            status: outcome.ending.status(),
            ending: json!(outcome.ending),
            explanation: outcome
                .explanation()
                .map(|explanation| format!("{} {explanation}", image.manifest().tool.name)),
            complete: outcome.complete,
            stdout: stdout.into(),
            stderr: stderr.into(),
            files,
            requests: outcome.requests.iter().map(|exchange| json!(exchange)).collect(),
            measurement: image.measurement().to_string(),
            backend: outcome.backend.to_string(),
            fallback: outcome.fallback,
            notices: Some(outcome.notices).filter(|notices| !notices.is_empty()),
            stdout_file: call.stdout_file.map(Into::into),
            not_stored: if let Kept::Failed(failure) = kept {
                Some(failure.message())
            } else {
                None
            },
            receipt: call.receipt,
        })
    }
}

impl Tools {
    pub fn new(offers: &[Arc<OfferedTool>], rights: &Rights) -> Self {
        let rights = &Rights { keeping: Keeping::Store, ..rights.clone() };
        let function = |manifest: &Manifest| {
            let tool = mcp::describe_tool(rights, true, manifest);
            json!({ "name": tool.name, "description": tool.description, "parameters": *tool.input_schema })
        };
        let describe = |OfferedTool { manifest, measurement, signers }: &OfferedTool| Tool {
            name: manifest.tool.name.to_string(),
            version: manifest.tool.version.to_string(),
            description: manifest.tool.description.clone(),
            measurement: measurement.to_string(),
            signers: signers.iter().map(ToString::to_string).collect(),
            manifest: json!(manifest),
            function: function(manifest),
        };
        Self { format: FORMAT, tools: offers.iter().map(|offer| describe(offer)).collect() }
    }
}

impl From<files::StoredFile> for StoredFile {
    fn from(files::StoredFile { name, bytes, expires }: files::StoredFile) -> Self {
        Self { name, bytes, expires: expires.to_string() }
    }
}

impl Uploaded {
    pub fn new(file: files::StoredFile, digest: Digest) -> Self {
        Self { format: FORMAT, file: file.into(), digest: digest.to_string() }
    }
}

impl Files {
    pub fn new(files: Vec<files::StoredFile>, quota: Size) -> Self {
        let bytes = files.iter().map(|file| file.bytes).sum();
        Self {
            format: FORMAT,
            files: files.into_iter().map(Into::into).collect(),
            bytes,
            quota: quota.bytes(),
        }
    }
}

impl From<LoggedFailure> for Problem {
    fn from(LoggedFailure { id, has_tool_started, failure }: LoggedFailure) -> Self {
        Self {
            format: FORMAT,
            id,
            code: failure.code(),
            message: failure.message(),
            tool_started: has_tool_started,
        }
    }
}
