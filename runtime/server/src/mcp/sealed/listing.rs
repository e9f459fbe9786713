//! Turns a sealed server's signed listing into what a client is told. No sandbox is involved.

use ampoule_admission::Manifest;
use ampoule_admission::manifest::mcp::{Listing, NAME_SEPARATOR};
use rmcp::model::{Implementation, ServerCapabilities, ServerConfig};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Picks one of a listing's lists.
pub type ListOf = fn(&Listing) -> &Vec<Value>;

/// Returns the items of one list of a server that is offered by itself.
pub fn items<T: DeserializeOwned>(manifest: &Manifest, list: ListOf) -> Vec<T> {
    let items = manifest.mcp.iter().flat_map(|server| list(&server.listing));
    items.filter_map(|item| T::deserialize(item).ok()).collect()
}

/// Returns those of a server that is offered beside others. Each has the server's name before its own.
pub fn prefixed_items<T: DeserializeOwned>(manifest: &Manifest, list: ListOf) -> Vec<T> {
    let prefixed = |mut item: Value| {
        item["name"] =
            format!("{}{NAME_SEPARATOR}{}", manifest.tool.name, item["name"].as_str()?).into();
        serde_json::from_value(item).ok()
    };
    items(manifest, list).into_iter().filter_map(prefixed).collect()
}

/// Splits a prefixed name into those of the server and of its item.
pub fn split_name(name: &str) -> Option<(&str, &str)> {
    name.split_once(NAME_SEPARATOR)
}

/// Returns the greeting of a server that is offered by itself.
pub fn greeting(manifest: &Manifest, listing: &Listing) -> ServerConfig {
    // Resources are always there, since the files that calls leave are offered as such.
    let mut capabilities = ServerCapabilities::builder().enable_resources().enable_tools().build();
    capabilities.prompts = (!listing.prompts.is_empty()).then(Default::default);
    let own = serde_json::from_value(listing.server_info.clone());
    let mut greeting = ServerConfig::new(capabilities).with_server_info(own.unwrap_or_else(|_| {
        Implementation::new(manifest.tool.name.as_str(), manifest.tool.version.as_str())
    }));
    greeting.instructions = listing.instructions.clone();
    greeting
}
