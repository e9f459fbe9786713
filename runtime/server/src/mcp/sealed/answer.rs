//! Makes a client's reply from a sealed server's answer, which is passed on as it is.

use std::io;

use ampoule_base::text::excerpt;
use rmcp::ErrorData;
use rmcp::model::{CallToolResult, ContentBlock};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::call::FinishedCall;
use crate::mcp::reply;
use crate::service::Service;

/// The start of each key in `_meta` that is Ampoule's own, and so not a server's to set.
const OWN_KEYS: &str = "ampoule/";

/// All that came of a call on a sealed server.
pub struct Answer {
    given: Option<Given>,
    /// What Ampoule has to add, such as denials and files.
    additions: Vec<ContentBlock>,
    receipt: Option<Value>,
    /// The denials again, for the operator.
    pub warnings: Vec<String>,
}

/// The line that the engine writes for a server that answered.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Given {
    Result(Value),
    Error(ErrorData),
}

impl Answer {
    pub fn of(service: &Service, call: FinishedCall, takes_links: bool) -> io::Result<Self> {
        let mut given = serde_json::from_slice(&call.stdout).ok();
        if let Some(Given::Result(result)) = &mut given
            && let Some(Value::Object(meta)) = result.get_mut("_meta")
        {
            meta.retain(|key, _| !key.starts_with(OWN_KEYS));
        }
        let additions = reply::additions(service, &call, takes_links)?;
        let warnings = reply::denials(&call).collect();
        Ok(Self { given, additions, receipt: call.receipt, warnings })
    }

    /// Returns the reply to `tools/call`. Whatever went wrong is a tool's error, which a model sees.
    pub fn into_tool_result(mut self) -> Result<CallToolResult, ErrorData> {
        let mut result = match self.given.take() {
            Some(Given::Error(error)) => return Err(self.with_notes(error)),
            Some(Given::Result(result)) => parse(result).unwrap_or_else(|error| {
                CallToolResult::error(vec![ContentBlock::text(error.message)])
            }),
            None => CallToolResult::error(Vec::new()),
        };
        result.content.extend(self.additions);
        Ok(reply::with_receipt(result, self.receipt))
    }

    /// Returns the reply to any other request, which has no way to fail but with an error.
    pub fn into_result<T: DeserializeOwned>(mut self) -> Result<T, ErrorData> {
        match self.given.take() {
            Some(Given::Result(mut result)) => {
                if let Some(receipt) = self
                    .receipt
                    .filter(|_| result["_meta"].is_null() || result["_meta"].is_object())
                {
                    result["_meta"][reply::RECEIPT_KEY] = receipt;
                }
                parse(result)
            }
            Some(Given::Error(error)) => Err(self.with_notes(error)),
            None => {
                Err(self.with_notes(ErrorData::internal_error("The server gave no answer.", None)))
            }
        }
    }

    fn with_notes(&self, mut error: ErrorData) -> ErrorData {
        for note in self.additions.iter().filter_map(ContentBlock::as_text) {
            error.message = format!("{}\n{}", error.message, note.text).into();
        }
        error
    }
}

fn parse<T: DeserializeOwned>(result: Value) -> Result<T, ErrorData> {
    serde_json::from_value(result).map_err(|error| {
        let cause = excerpt(error.to_string());
        ErrorData::internal_error(
            format!("[ampoule]\nthe server's answer is not one that MCP allows: {cause}"),
            None,
        )
    })
}
