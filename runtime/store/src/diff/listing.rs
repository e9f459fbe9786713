//! Breaks an MCP server's listing down into the texts that a model reads.

use ampoule_admission::manifest::mcp::Listing;
use serde_json::Value;

/// Returns each text with its name, such as `tool "add" description`. A schema is one text, in JSON.
pub fn texts(listing: &Listing) -> Vec<(String, String)> {
    // These two are always text, so neither can be mistaken for the JSON that it spells.
    let text_of = |field: &str, value: &Value| {
        value
            .as_str()
            .filter(|_| ["description", "title"].contains(&field))
            .map_or_else(|| value.to_string(), String::from)
    };
    let mut texts = vec![("server".into(), listing.server_info.to_string())];
    texts.extend(listing.instructions.iter().map(|text| ("instructions".into(), text.clone())));
    for item in listing.items() {
        // The name is quoted, so that it cannot pass for another item's name and field.
        let name = format!("{} {}", item.kind, Value::from(item.name));
        let is_its_name = |field: &str, value: &Value| {
            *value == item.name && ["name", "uri", "uriTemplate"].contains(&field)
        };
        let fields = item
            .fields
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(field, value)| !value.is_null() && !is_its_name(field, value));
        texts.push((name.clone(), String::new()));
        texts.extend(
            fields.map(|(field, value)| (format!("{name} {field}"), text_of(field, value))),
        );
    }
    texts
}
