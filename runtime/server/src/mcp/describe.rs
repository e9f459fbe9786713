//! Describes a tool to a model. All that is the tool's own comes from its signed manifest.

use ampoule_admission::Manifest;
use ampoule_base::text::list;
use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use serde_json::{Value, json};

use crate::callers::{Keeping, Rights};
use crate::files::MAX_NAMED_FILES;

/// Describes a tool to a caller with `rights`, on a server that may or may not take uploads.
pub fn tool(rights: &Rights, takes_uploads: bool, manifest: &Manifest) -> Tool {
    let hosts = rights.hosts();
    let has_network = !manifest.capabilities.egress.is_empty();
    let description = &manifest.tool.description;
    let reach = match (has_network, hosts) {
        (false, _) => String::new(),
        (true, []) => " This server allows no host.".into(),
        (true, hosts) => format!(" It can reach only: {}.", list(hosts)),
    };
    let files = match rights.keeping {
        Keeping::Common | Keeping::Store => {
            "Files that it writes to /output are kept, and their names returned."
        }
        Keeping::Discard => "Of the files that it writes to /output, only pictures come back.",
    };
    let is_open = has_network && !hosts.is_empty();
    let description = format!("{}.{reach} {files}", description.trim_end_matches('.'));
    Tool::new(manifest.tool.name.to_string(), description, schema(rights, takes_uploads, manifest))
        .with_annotations(ToolAnnotations::new().open_world(is_open).destructive(is_open))
}

fn schema(rights: &Rights, takes_uploads: bool, manifest: &Manifest) -> JsonObject {
    if let Some(server) = &manifest.mcp {
        let about = format!(
            r#"One MCP request, as {{"method": "tools/call", "params": {{"name": …, "arguments": …}}}}. The tools are: {}"#,
            json!(server.listing.tools)
        );
        return object_with(json!({ "stdin": { "type": "string", "description": about } }));
    }
    let usage = manifest.tool.usage.as_ref();
    let strings = |about: &str| json!({ "type": "array", "items": { "type": "string" }, "description": about });
    let mut args = usage
        .map_or("The program's arguments", |usage| &usage.args)
        .trim_end_matches('.')
        .to_owned();
    args += ". One item for each argument, with no shell quoting.";
    // The examples go in the text, since many clients show a model nothing else.
    args.extend(
        usage
            .iter()
            .flat_map(|usage| &usage.examples)
            .map(|example| format!(" Example: {}", json!(example))),
    );

    let mut properties = json!({ "args": strings(&args) });
    if let Some(about) =
        usage.map_or(Some("The program's standard input"), |usage| usage.stdin.as_deref())
    {
        properties["stdin"] = json!({ "type": "string", "description": about });
    }
    let variables = &manifest.capabilities.variables;
    if !variables.is_empty() {
        let each = variables.iter().map(|name| (name.clone(), json!({ "type": "string" })));
        properties["env"] = json!({
            "type": "object",
            "description": "Environment variables to set",
            "properties": JsonObject::from_iter(each),
            "additionalProperties": false,
        });
    }
    let folders =
        format!("your folders ({})", list(rights.folders.keys().map(|name| format!("{name}/"))));
    let sources = [
        (rights.input_root.is_some(), "the input folder"),
        (!rights.folders.is_empty(), &folders),
        (rights.keeping != Keeping::Discard, "an earlier call"),
        (takes_uploads, "an upload"),
    ];
    let sources: Vec<_> =
        sources.iter().filter(|(exists, _)| *exists).map(|(_, name)| *name).collect();
    if !sources.is_empty() {
        properties["files"] = strings(&format!(
            "Relative names of files or folders from {}. The program sees only these, under the same names.",
            sources.join(" or ")
        ));
        properties["files"]["maxItems"] = MAX_NAMED_FILES.into();
    }
    if manifest.capabilities.shares && !rights.shares.is_empty() {
        properties["shares"] =
            strings("Large folders that the program may read, each under its name.");
        properties["shares"]["items"]["enum"] = rights.shares.keys().cloned().collect();
    }
    object_with(properties)
}

fn object_with(properties: Value) -> JsonObject {
    let schema = [
        ("type", "object".into()),
        ("properties", properties),
        ("additionalProperties", false.into()),
    ];
    schema.into_iter().map(|(name, value)| (name.into(), value)).collect()
}
