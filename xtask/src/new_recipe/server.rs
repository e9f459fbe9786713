//! What `new-recipe --mcp` adds to a recipe.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use ampoule_admission::egress::EgressRule;
use ampoule_admission::manifest::mcp::{
    ClientFeature, Listing, check_folder_paths, check_secret_name,
};
use ampoule_base::text::{excerpt, short_list};
use clap::builder::PossibleValuesParser;
use toml::Value;

use crate::printer;

/// The rule that leaves it to each host which origins a server may reach.
const ANY_HOST: &str = "*:*";

/// How an MCP server is started, and what it needs.
#[derive(Clone, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "MCP servers")]
pub struct ServerOptions {
    /// The tool is an MCP server that speaks on stdin and stdout
    #[arg(long)]
    pub mcp: bool,
    /// It needs to remember one call in the next
    #[arg(long, requires = "mcp")]
    stateful: bool,
    /// A variable that a host may set, with any default; its value is public
    #[arg(long = "env", value_name = "NAME[=VALUE]", requires = "mcp")]
    variables: Vec<String>,
    /// A variable in which it expects a token; it gets a dummy there
    #[arg(long = "secret", value_name = "NAME", requires = "mcp")]
    secrets: Vec<String>,
    /// A path at which it expects a folder; one among ARGS that exists here needs no flag
    #[arg(long = "folder", value_name = "PATH", requires = "mcp")]
    folders: Vec<String>,
    /// List the tools that it offers to a client with this feature; only a host's policy grants it
    #[arg(long = "client-feature", value_name = "FEATURE", requires = "mcp", value_parser = PossibleValuesParser::new(ClientFeature::ALL.iter().map(|feature| feature.name())))]
    client_features: Vec<String>,
    /// The only requests that a host can allow it, as `--allow-host` takes them [default: any]
    #[arg(long, value_name = "RULE", requires = "mcp")]
    egress: Vec<EgressRule>,
    /// No host can allow it any request
    #[arg(long, requires = "mcp", conflicts_with_all = ["egress", "secrets"])]
    no_network: bool,
    /// The server's own arguments
    #[arg(last = true, value_name = "ARGS", requires = "mcp")]
    pub arguments: Vec<String>,
}

impl ServerOptions {
    /// Fails for a mistake that would otherwise show only after the downloads.
    pub fn check(&self) -> Result<(), String> {
        if self.secrets.iter().any(|name| name.contains('=')) {
            return Err("give `--secret` only a variable's name; its value belongs on the host that runs the server".into());
        }
        self.secrets.iter().try_for_each(|name| check_secret_name(name))?;
        check_folder_paths(self.folders().into_iter().map(Path::new))
    }

    /// Returns the variables that a host may set.
    pub fn variable_names(&self) -> impl Iterator<Item = &str> {
        self.variables.iter().filter_map(|entry| entry.split('=').next())
    }

    /// Adds the variables' defaults to `environment`, and removes any value that it has for a secret.
    pub fn apply_to(&self, environment: &mut BTreeMap<String, String>) {
        let defaults = self.variables.iter().filter_map(|entry| entry.split_once('='));
        environment.extend(defaults.map(|(name, value)| (name.into(), value.into())));
        environment.retain(|name, _| !self.secrets.contains(name));
    }

    /// Returns the recipe's `egress`, with its comment.
    pub fn egress_lines(&self) -> String {
        let rules = match &self.egress[..] {
            _ if !self.mcp || self.no_network => return String::new(),
            [] => vec![ANY_HOST.to_owned()],
            rules => rules.iter().map(ToString::to_string).collect(),
        };
        format!(
            "# The most that a host can allow with `--allow-host`. Remove it if the server needs no network.\negress = {}\n",
            Value::from(rules)
        )
    }

    /// Returns the recipe's `[mcp]`.
    pub fn table(&self) -> String {
        let folders = Value::from(Vec::from_iter(self.folders()));
        let secrets = Value::from(self.secrets.clone());
        let features = Value::from(self.client_features.clone());
        match self.mcp {
            true => format!(
                "\n[mcp]\nstateful = {}\nfolders = {folders}\nsecrets = {secrets}\nclient-features = {features}\n",
                self.stateful
            ),
            false => String::new(),
        }
    }

    /// Returns whether the server can start before a call. A session's sandbox and folders come later.
    pub fn can_be_prepared(&self) -> bool {
        !self.stateful && self.folders().is_empty()
    }

    /// Returns the paths that are named, and those of this host's folders among the arguments.
    fn folders(&self) -> BTreeSet<&str> {
        let mut folders: BTreeSet<_> = self.folders.iter().map(String::as_str).collect();
        for argument in self.arguments.iter().filter(|argument| Path::new(argument).is_dir()) {
            let with_this = folders
                .iter()
                .copied()
                .chain([argument.as_str()])
                .map(Path::new)
                .collect::<Vec<_>>();
            if check_folder_paths(with_this).is_ok() {
                folders.insert(argument);
            }
        }
        folders
    }
}

/// Says what a server turned out to offer.
pub fn report(listing: &Listing) {
    let tools = short_list(listing.names("tool").map(excerpt));
    printer::status(
        "Found",
        format_args!(
            "{} tool(s) and {} prompt(s): {tools}",
            listing.tools.len(),
            listing.prompts.len()
        ),
    );
}
