//! The one request of a call on an MCP server.

use ampoule_admission::ToolName;
use ampoule_admission::manifest::McpServer;
use ampoule_base::json::count_values;
use ampoule_base::text::{decode_utf8, excerpt, suggestion};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::error::RequestError;
use crate::limits;

/// A request that the signed listing allows.
pub(crate) struct ServerRequest {
    pub method: &'static str,
    /// The tool or the prompt that it names.
    pub name: Option<String>,
    pub params: Value,
}

#[derive(Deserialize)]
struct RawRequest {
    method: String,
    #[serde(default)]
    params: RawParams,
}

/// The only parameters that reach a server. Any others, such as `_meta`, are the client's own.
#[derive(Default, Deserialize)]
#[serde(default)]
struct RawParams {
    name: String,
    arguments: Option<Map<String, Value>>,
    uri: String,
}

impl ServerRequest {
    /// Reads `json`, and fails unless it asks the server `tool` for something that is listed.
    pub fn parse(json: &[u8], tool: &ToolName, server: &McpServer) -> Result<Self, RequestError> {
        let malformed = |cause: String| RequestError::NotAnMcpRequest { tool: tool.clone(), cause };
        if json.len() as u64 > limits::MCP_MESSAGE.bytes()
            || count_values(json) > limits::MCP_VALUES
        {
            return Err(malformed(format!(
                "it is over {} or {} values",
                limits::MCP_MESSAGE,
                limits::MCP_VALUES
            )));
        }
        let text = decode_utf8(json).ok_or_else(|| malformed("it is not UTF-8".into()))?;
        let RawRequest { method, params: RawParams { name, arguments, uri } } =
            serde_json::from_str(&text).map_err(|error| malformed(excerpt(error.to_string())))?;

        let listing = &server.listing;
        let require_listed =
            |kind: &'static str, name: &str| match listing.names(kind).any(|listed| listed == name)
            {
                true => Ok(()),
                false => Err(RequestError::NotListed {
                    tool: tool.clone(),
                    kind,
                    name: name.into(),
                    advice: excerpt(suggestion(name, listing.names(kind))),
                }),
            };
        let named = |method, kind| {
            require_listed(kind, &name)?;
            let mut params = json!({ "name": name });
            arguments.into_iter().for_each(|arguments| params["arguments"] = arguments.into());
            Ok(Self { method, name: Some(name.clone()), params })
        };
        match &*method {
            "tools/call" => named("tools/call", "tool"),
            "prompts/get" => named("prompts/get", "prompt"),
            "resources/read" => {
                // Which URIs a template stands for is the server's to say.
                if listing.resource_templates.is_empty() {
                    require_listed("resource", &uri)?;
                }
                Ok(Self { method: "resources/read", name: None, params: json!({ "uri": uri }) })
            }
            "ping" => Ok(Self { method: "ping", name: None, params: json!({}) }),
            other => Err(malformed(format!(
                "`{}` is none of tools/call, prompts/get, resources/read and ping",
                excerpt(other)
            ))),
        }
    }
}
