//! `/openapi.json`.

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::api::{Call, Outcome, Problem, Tools};

const PROBLEMS: [(u16, &str); 10] = [
    (400, "The call cannot be made as asked"),
    (401, "The bearer token is missing or unknown"),
    (403, "The policy refuses the image, or a web page sent the request"),
    (404, "There is no such tool"),
    (408, "The body came too slowly"),
    (413, "The body is over the server's limit"),
    (429, "The queue is full; try again"),
    (500, "The server failed"),
    (502, "The sandbox did not start, or was lost in mid-call"),
    (503, "The policy is broken, or the host has no sandbox for this tool"),
];

pub fn description() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|it| it.definitions_path = "/components/schemas".into());
    let mut types = settings.into_generator();
    let content = |schema| json!({ "application/json": { "schema": schema } });
    let problem = content(types.subschema_for::<Problem>());
    let responses = |meaning: &str, content: Value, problems: &[u16]| {
        let mut all = json!({ "200": { "description": meaning, "content": content } });
        for (status, meaning) in PROBLEMS.iter().filter(|it| problems.contains(&it.0)) {
            all[status.to_string()] = json!({ "description": meaning, "content": problem });
        }
        all
    };
    let text = |kind: &str| json!({ kind: { "schema": { "type": "string" } } });
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Ampoule",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "Runs each call in a single-use sandbox. MCP is at /mcp, over streamable HTTP.",
        },
        "security": [{ "bearer": [] }],
        "paths": {
            "/v1/tools": { "get": {
                "operationId": "listTools",
                "responses": responses("The tools that the policy admits", content(types.subschema_for::<Tools>()), &[401, 403, 500, 503]),
            }},
            "/v1/tools/{tool}": { "post": {
                "operationId": "callTool",
                "parameters": [{
                    "name": "tool", "in": "path", "required": true, "schema": { "type": "string" },
                    "description": "NAME, NAME@VERSION or NAME@sha256:…", "example": "jq",
                }],
                "requestBody": { "required": true, "content": content(types.subschema_for::<Call>()) },
                "responses": responses("The tool ran, whatever its exit status", content(types.subschema_for::<Outcome>()), &PROBLEMS.map(|it| it.0)),
            }},
            "/healthz": { "get": {
                "operationId": "health",
                "security": [],
                "responses": responses("The server is alive", text("text/plain"), &[]),
            }},
            "/readyz": { "get": {
                "operationId": "readiness",
                "security": [],
                "responses": responses("It has started, and its policy is usable", text("text/plain"), &[503]),
            }},
            "/metrics": { "get": {
                "operationId": "metrics",
                "responses": responses("For Prometheus", text("application/openmetrics-text"), &[401, 403]),
            }},
        },
        "components": {
            "securitySchemes": { "bearer": { "type": "http", "scheme": "bearer" } },
            "schemas": types.take_definitions(true),
        },
    })
}
