//! The JSON that crosses the API. Its OpenAPI description is made from these very types.

use std::collections::BTreeMap;

use ampoule_base::error::{Coded, Escaped};
use ampoule_base::text::decode_utf8;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::failure::{Failure, LoggedFailure};
use crate::service::{CallRequest, FinishedCall, OfferedTool};

const FORMAT: u32 = 1;

/// Text as it is, and any other bytes in base64. An output can be passed on as an input unchanged.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a string, or {\"base64\": a string}")]
pub enum Content {
    Text(String),
    Binary { base64: String },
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
    stdin: Option<Content>,
    /// Files for the tool's working directory, by name.
    #[serde(default)]
    #[schema(default = json!({}))]
    uploads: BTreeMap<String, Content>,
    /// Further files or folders, from the server's input root or from earlier calls.
    #[serde(default)]
    #[schema(default = json!([]))]
    files: Vec<String>,
    /// A time limit, such as `10s`, which can be no more than the server allows.
    timeout: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Outcome {
    format: u32,
    /// The call's id, as the call log has it.
    id: String,
    /// The tool's exit status, or 124 if a limit ended it.
    #[schema(maximum = 255)]
    status: u8,
    /// How the call ended. Its `kind` is `exited`, `signalled`, `forbidden-syscall` or `limit`.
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
}

#[derive(Serialize, ToSchema)]
struct OutputFile {
    /// The file's name. If the server keeps output, later calls can give this in `files`.
    name: String,
    content: Content,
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
}

#[derive(Serialize, ToSchema)]
pub struct Problem {
    format: u32,
    /// The call's id, if the call log has a line for it.
    id: Option<String>,
    /// A stable name for programs.
    code: &'static str,
    message: String,
}

pub fn parse_call(body: &[u8]) -> Result<CallRequest, Failure> {
    let text = decode_utf8(body)
        .ok_or_else(|| Failure::NotACall { source: Escaped::new("it is not UTF-8") })?;
    let call: Call = serde_json::from_str(&text)
        .map_err(|error| Failure::NotACall { source: Escaped::new(error) })?;
    let uploads = call.uploads.into_iter().map(|(name, content)| Ok((name, content.into_bytes()?)));
    Ok(CallRequest {
        args: call.args,
        env: call.env,
        stdin: call.stdin.map(Content::into_bytes).transpose()?,
        files: call.files,
        uploads: uploads.collect::<Result<_, Failure>>()?,
        timeout: call
            .timeout
            .map(|timeout| timeout.parse())
            .transpose()
            .map_err(|source| Failure::MalformedTimeout { source })?,
    })
}

impl Content {
    fn into_bytes(self) -> Result<Vec<u8>, Failure> {
        match self {
            Self::Text(text) => Ok(text.into()),
            Self::Binary { mut base64 } => {
                // The `base64` command breaks its lines.
                base64.retain(|c| !c.is_ascii_whitespace());
                BASE64_STANDARD.decode(base64).map_err(|source| Failure::MalformedBase64 { source })
            }
        }
    }
}

impl From<Vec<u8>> for Content {
    fn from(bytes: Vec<u8>) -> Self {
        // JSON spends six bytes on each control character.
        let is_plain = |text: &String| {
            text.bytes()
                .filter(u8::is_ascii_control)
                .filter(|byte| !byte.is_ascii_whitespace())
                .count()
                <= 64 + text.len() / 16
        };
        let binary = |bytes: &[u8]| Self::Binary { base64: BASE64_STANDARD.encode(bytes) };
        match String::from_utf8(bytes) {
            Ok(text) if is_plain(&text) => Self::Text(text),
            Ok(text) => binary(text.as_bytes()),
            Err(error) => binary(error.as_bytes()),
        }
    }
}

impl From<FinishedCall> for Outcome {
    fn from(FinishedCall { id, image, outcome, stdout, stderr, files }: FinishedCall) -> Self {
        Self {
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
            files: files
                .into_iter()
                .map(|(name, bytes)| OutputFile { name, content: bytes.into() })
                .collect(),
            requests: outcome.requests.iter().map(|exchange| json!(exchange)).collect(),
            measurement: image.measurement().to_string(),
            backend: outcome.backend.to_string(),
            fallback: outcome.fallback,
        }
    }
}

impl From<Vec<OfferedTool>> for Tools {
    fn from(offers: Vec<OfferedTool>) -> Self {
        let describe = |OfferedTool { manifest, measurement, signers }| Tool {
            name: manifest.tool.name.to_string(),
            version: manifest.tool.version.to_string(),
            description: manifest.tool.description.clone(),
            measurement: measurement.to_string(),
            signers: signers.iter().map(ToString::to_string).collect(),
            manifest: json!(manifest),
        };
        Self { format: FORMAT, tools: offers.into_iter().map(describe).collect() }
    }
}

impl From<LoggedFailure> for Problem {
    fn from(LoggedFailure { id, failure }: LoggedFailure) -> Self {
        Self { format: FORMAT, id, code: failure.code(), message: failure.message() }
    }
}
