//! Reads the arguments of an MCP call.

use std::collections::BTreeMap;

use ampoule_base::error::Escaped;
use rmcp::model::JsonObject;
use serde::Deserialize;
use serde_json::Value;

use super::resources;
use crate::call::CallRequest;
use crate::failure::Failure;
use crate::files::Source;
use crate::json_values;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    args: Option<Vec<String>>,
    env: Option<BTreeMap<String, String>>,
    stdin: Option<String>,
    files: Option<Vec<String>>,
    shares: Option<Vec<String>>,
}

pub fn parse(mut arguments: JsonObject) -> Result<CallRequest, Failure> {
    // Some clients send every value as a string of JSON. These are never strings, so that is no guess.
    for name in ["args", "env", "files", "shares"] {
        let Some(Value::String(text)) = arguments.get(name) else { continue };
        json_values::check(text.as_bytes())?;
        if let Ok(inner @ (Value::Array(_) | Value::Object(_))) = serde_json::from_str(text) {
            arguments.insert(name.into(), inner);
        }
    }
    let Arguments { args, env, stdin, files, shares } = serde_json::from_value(arguments.into())
        .map_err(|error| Failure::MalformedArguments { source: Escaped::new(error) })?;
    let names = files.iter().flatten().map(|text| resources::name_in(text));
    Ok(CallRequest {
        args: args.unwrap_or_default(),
        env: env.unwrap_or_default(),
        stdin: stdin.map(|text| Source::Bytes(text.into())),
        inputs: names.map(|name| (name.clone(), Source::File(name))).collect(),
        shares: shares.unwrap_or_default(),
        ..CallRequest::default()
    })
}
