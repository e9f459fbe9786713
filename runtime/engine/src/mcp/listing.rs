//! Asks a server for all that it offers, so that the builder can put that in its image.

use ampoule_admission::Manifest;
use ampoule_admission::manifest::mcp::Listing;
use serde_json::{Value, json};

use super::{Answer, Conversation, Link, Stop};

impl<L: Link> Conversation<'_, L> {
    /// Returns the server's [`Listing`] as JSON, or the error with which it refused its tools.
    pub fn listing(&mut self, manifest: &Manifest) -> Result<Answer, Stop> {
        let features = manifest.mcp.iter().flat_map(|server| &server.client_features);
        self.capabilities = features.map(|feature| (feature.name().into(), json!({}))).collect();
        self.greet()?;
        let greeting = self.peer.greeting.clone().unwrap_or_default();
        let mut listing = Listing::default();
        let in_meta = &greeting["_meta"]["io.modelcontextprotocol/serverInfo"];
        listing.server_info = greeting.get("serverInfo").unwrap_or(in_meta).clone();
        listing.instructions = greeting["instructions"].as_str().map(Into::into);
        for (capability, method, key, items) in [
            ("tools", "tools/list", "tools", &mut listing.tools),
            ("prompts", "prompts/list", "prompts", &mut listing.prompts),
            ("resources", "resources/list", "resources", &mut listing.resources),
            (
                "resources",
                "resources/templates/list",
                "resourceTemplates",
                &mut listing.resource_templates,
            ),
        ] {
            if greeting["capabilities"][capability].is_null() {
                continue;
            }
            match self.all_pages(method, key)? {
                Ok(found) => *items = found,
                Err(error) if capability == "tools" => return Ok(Err(error)),
                // Servers announce lists that they lack, or that need the network, which a build has not.
                Err(_) => drop(
                    self.notices
                        .insert(format!("the server refused {method}, so that list is empty")),
                ),
            }
        }
        Ok(Ok(json!(listing)))
    }

    /// Collects a list. The call's limits on time and output bound its pages.
    fn all_pages(&mut self, method: &str, key: &str) -> Result<Result<Vec<Value>, Value>, Stop> {
        let mut items = Vec::new();
        let mut params = json!({});
        loop {
            let mut page = match self.request(method, &params)? {
                Ok(page) => page,
                Err(error) => return Ok(Err(error)),
            };
            items.extend(page[key].as_array_mut().into_iter().flat_map(std::mem::take));
            match page["nextCursor"].as_str() {
                Some(cursor) if !cursor.is_empty() => params = json!({ "cursor": cursor }),
                _ => return Ok(Ok(items)),
            }
        }
    }
}
