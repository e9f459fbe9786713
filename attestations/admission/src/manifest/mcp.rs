//! What a manifest says of a tool that is an MCP server.

use std::collections::BTreeSet;
use std::path::{Component, Path};

use ampoule_base::text::{excerpt, printable_path};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::ToolName;

/// What stands between a server's name and that of one of its tools, where several are offered.
pub const NAME_SEPARATOR: &str = "__";
/// The longest name of a tool or a prompt, as MCP has it.
const MAX_NAME_LENGTH: usize = 128;
/// The guest's own folders. No folder of the host's can take the place of one, or be inside it.
const OWN_FOLDERS: [&str; 5] = ["/dev", "/input", "/output", "/proc", "/sys"];

/// An MCP server that speaks on stdin and stdout. A call on its image is one request to it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct McpServer {
    /// Whether it needs to keep its sandbox from one call to the next. The policy must agree.
    pub stateful: bool,
    /// The paths in the guest at which it expects folders. Each is empty unless it is given.
    pub folders: BTreeSet<String>,
    /// The variables in which it expects secrets. Each holds its [`dummy_value`].
    pub secrets: BTreeSet<String>,
    /// The features that its client had when it was listed, since some servers then offer more. They
    /// grant nothing.
    pub client_features: BTreeSet<ClientFeature>,
    /// What it said of itself when the image was built.
    pub listing: Listing,
}

/// All that a client is told about a server. Each item is MCP's own JSON.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Listing {
    /// Its name and version.
    pub server_info: Value,
    /// Its advice to a model, if it has any.
    pub instructions: Option<String>,
    /// Its tools, with their schemas and annotations.
    pub tools: Vec<Value>,
    /// Its prompts.
    pub prompts: Vec<Value>,
    /// Its fixed resources.
    pub resources: Vec<Value>,
    /// The patterns of its other resources.
    pub resource_templates: Vec<Value>,
}

/// One item of a [`Listing`].
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct ListedItem<'a> {
    /// What it is: `tool`, `prompt`, `resource` or `resource template`.
    pub kind: &'static str,
    /// The name or the URI by which a client asks for it. It is empty if the item has none.
    pub name: &'a str,
    /// The whole item.
    pub fields: &'a Value,
}

/// Something that a server can ask of its client.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ClientFeature {
    /// The client's model answers a prompt of the server's.
    Sampling,
    /// The client's user answers a question of the server's.
    Elicitation,
    /// The client names the folders that it works in.
    Roots,
}

impl ClientFeature {
    /// Every feature that this release knows.
    pub const ALL: &[Self] = &[Self::Sampling, Self::Elicitation, Self::Roots];

    /// Returns its name in the policy, which is also that of the client's capability in MCP.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sampling => "sampling",
            Self::Elicitation => "elicitation",
            Self::Roots => "roots",
        }
    }

    /// Returns the method by which a server asks for it.
    pub fn method(self) -> &'static str {
        match self {
            Self::Sampling => "sampling/createMessage",
            Self::Elicitation => "elicitation/create",
            Self::Roots => "roots/list",
        }
    }
}

/// Returns what a guest has in the variable `name`, in place of a secret.
pub fn dummy_value(name: &str) -> String {
    format!("ampoule-{name}-dummy")
}

/// Checks that `name` can be that of a secret's variable.
pub fn check_secret_name(name: &str) -> Result<(), String> {
    match !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    {
        true => Ok(()),
        false => Err(format!("`{}` is not a variable's name, like GITHUB_TOKEN", excerpt(name))),
    }
}

/// Checks that a guest can be given a folder at each of `paths`.
pub fn check_folder_paths<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Result<(), String> {
    let mut paths = Vec::from_iter(paths);
    paths.sort();
    for path in &paths {
        let is_plain = |part| matches!(part, Component::RootDir | Component::Normal(_));
        if !path.is_absolute() || !path.components().all(is_plain) {
            let path = printable_path(path);
            return Err(format!(
                "a folder's path in the guest is absolute and has no `..`, unlike `{path}`"
            ));
        }
        if Path::new("/tmp").starts_with(path)
            || OWN_FOLDERS.iter().any(|own| path.starts_with(own))
        {
            let path = printable_path(path);
            return Err(format!(
                "the guest needs {path} for itself; give the folder another path there"
            ));
        }
    }
    match paths.windows(2).find(|pair| pair[1].starts_with(pair[0])) {
        Some(pair) => Err(format!(
            "the folder {} is within the folder {}; give only one",
            printable_path(pair[1]),
            printable_path(pair[0])
        )),
        None => Ok(()),
    }
}

impl McpServer {
    /// Checks that a server called `name` could be offered as this describes it.
    pub fn check(&self, name: &ToolName) -> Result<(), String> {
        // The first separator in a tool's whole name must be the one that follows its server's.
        if name.as_str().contains(NAME_SEPARATOR) || name.as_str().ends_with('_') {
            return Err(format!(
                "an MCP server's name cannot hold `{NAME_SEPARATOR}` or end in `_`"
            ));
        }
        self.secrets.iter().try_for_each(|name| check_secret_name(name))?;
        check_folder_paths(self.folders.iter().map(Path::new))?;
        self.listing.check()
    }
}

impl Listing {
    /// Returns every tool, prompt, resource and template.
    pub fn items(&self) -> impl Iterator<Item = ListedItem<'_>> {
        let lists = [
            ("tool", "name", &self.tools),
            ("prompt", "name", &self.prompts),
            ("resource", "uri", &self.resources),
            ("resource template", "uriTemplate", &self.resource_templates),
        ];
        lists.into_iter().flat_map(|(kind, key, items)| {
            items.iter().map(move |fields| ListedItem {
                kind,
                name: fields[key].as_str().unwrap_or_default(),
                fields,
            })
        })
    }

    /// Returns the names of the items of one [`ListedItem::kind`].
    pub fn names(&self, kind: &str) -> impl Iterator<Item = &str> {
        self.items().filter(move |item| item.kind == kind).map(|item| item.name)
    }

    /// Checks that each item has a name of its own, and each tool a schema.
    pub fn check(&self) -> Result<(), String> {
        let mut seen = BTreeSet::new();
        for ListedItem { kind, name, fields } in self.items() {
            let is_too_long = !kind.starts_with("resource") && name.len() > MAX_NAME_LENGTH;
            let is_text = |field: &str| fields[field].is_string() || fields[field].is_null();
            let fault = match () {
                () if name.is_empty() => {
                    return Err(format!("the server lists a {kind} with no name"));
                }
                () if is_too_long => "with too long a name",
                () if !seen.insert((kind, name)) => "twice",
                () if kind == "tool" && !fields["inputSchema"].is_object() => {
                    "with no `inputSchema`"
                }
                () if !["description", "title"].into_iter().all(is_text) => {
                    "with a description or title that is not text"
                }
                () => continue,
            };
            return Err(format!("the server lists the {kind} `{}` {fault}", excerpt(name)));
        }
        Ok(())
    }
}
