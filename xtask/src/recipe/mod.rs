//! Reads `recipe.toml` into a [`Recipe`]. Every mistake is found, with its line, before any work
//! starts.

mod build;
mod capabilities;
pub mod cases;
pub mod grants;
mod library;
mod mcp;
pub mod packages;
mod paths;
mod platforms;
mod preparation;
pub mod profile;
mod samples;
mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use ampoule_admission::egress::EgressRule;
use ampoule_admission::manifest::{
    Capabilities, Grant, Isolation, Manifest, McpServer, Platform, Start, Tool, Usage, WarmUp,
};
use ampoule_admission::{ToolName, Version};
use ampoule_base::Architecture;
use ampoule_base::text::{list, printable, suggestion};
use ampoule_base::toml_file::TomlFile;
use ampoule_protocol::VERSION;
use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use toml::Spanned;

pub use self::build::{Build, DebianName, Method};
use self::build::{Context, RawBuild};
use self::capabilities::{RawCapabilities, RawLimits, RawSyscalls, or_default};
pub use self::library::{LIBRARY_FILE, Library};
use self::mcp::RawServer;
pub use self::paths::{DataPath, GuestPath, RelativePath};
pub use self::platforms::PlatformOptions;
use self::preparation::RawPreparation;
pub use self::preparation::{Interpreter, RecipePreparation};
use self::profile::Profile;
pub use self::source::{DebianSource, SkippedPatch, Source, Vendored};
use crate::image::architecture::architecture_of;

/// The platform of a recipe that names none, on every host.
pub const DEFAULT_PLATFORM: Platform = Platform::Linux(Architecture::X86_64);
const FORMAT: u32 = 1;
pub const RECIPE_FILE: &str = "recipe.toml";
pub const LOCK_FILE: &str = "recipe.lock";
const DEFAULT_ENVIRONMENT: [(&str, &str); 3] =
    [("HOME", "/tmp"), ("LANG", "C.UTF-8"), ("PATH", "/bin")];
/// The `PATH` of an image that holds whole packages.
pub const FULL_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/usr/games";

/// The checked description of a tool: how it is built, and what it may do.
#[derive(Debug)]
pub struct Recipe {
    pub file_name: String,
    /// The file's text, without any byte-order mark or carriage returns.
    pub text: String,
    pub platform: Platform,
    pub tool: Tool,
    pub start: Start,
    pub preparation: Option<RecipePreparation>,
    pub capabilities: Capabilities,
    /// What the tool needs, if it is an MCP server. Its listing is empty until the image is built.
    pub mcp: Option<McpServer>,
    pub has_root_disk: bool,
    pub build: Build,
    /// The executables in the image, including the tool's program. A folder's other files are data.
    pub executables: BTreeSet<DataPath>,
    pub data: BTreeSet<DataPath>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct RawRecipe {
    #[serde(rename = "format")]
    _format: u32,
    name: ToolName,
    version: Version,
    revision: u32,
    description: String,
    platform: Option<Spanned<Platform>>,
    program: GuestPath,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    default_args: Vec<String>,
    workdir: Option<String>,
    #[serde(default)]
    executables: BTreeSet<DataPath>,
    #[serde(default)]
    data: Vec<Spanned<DataPath>>,
    isolation: Option<Isolation>,
    #[serde(default)]
    egress: Vec<EgressRule>,
    #[serde(default)]
    shares: bool,
    #[serde(default)]
    grants: BTreeSet<Grant>,
    #[serde(default)]
    variables: BTreeSet<String>,
    #[serde(default)]
    root_disk: bool,
    profile: Option<Profile>,
    environment: Option<Spanned<BTreeMap<String, String>>>,
    warm_up: Option<Spanned<WarmUp>>,
    prepare: Option<Spanned<RawPreparation>>,
    usage: Option<Usage>,
    mcp: Option<Spanned<RawServer>>,
    #[serde(default)]
    source: Vec<Spanned<Source>>,
    build: Spanned<RawBuild>,
    limits: Option<Spanned<RawLimits>>,
    /// The allowed system calls, by the reason for allowing them.
    syscalls: Option<Spanned<RawSyscalls>>,
}

impl Recipe {
    /// Reads the recipe that `argument` names: a tool in `tool-recipes/`, or the path of a recipe
    /// or of its folder.
    pub fn find(root: &Path, argument: &OsStr) -> Result<Self> {
        let path = Path::new(argument);
        if argument.as_encoded_bytes().contains(&b'/')
            || argument == "."
            || path.extension() == Some("toml".as_ref())
        {
            return Self::read(
                root,
                &if path.is_dir() { path.join(RECIPE_FILE) } else { path.into() },
                None,
            );
        }
        let name = argument.to_string_lossy();
        let known = Self::stock_names(root)?;
        if !known.iter().any(|known| *known == name) {
            bail!(
                "there is no recipe for `{}`{}\n  hint: the tools here are {}; any other recipe needs a `/` in its path",
                printable(&*name),
                suggestion(&name, &known),
                list(&known)
            );
        }
        Self::read(root, &root.join("tool-recipes").join(path).join(RECIPE_FILE), None)
    }

    /// Reads the recipes that `arguments` name, or with none every stock recipe. A library's folder
    /// is passed over, so that `mine/*` works: its users bring it in.
    pub fn find_all(root: &Path, arguments: &[OsString]) -> Result<Vec<Self>> {
        if arguments.is_empty() {
            return Self::stock_names(root)?
                .iter()
                .map(|name| Self::find(root, name.as_ref()))
                .collect();
        }
        let is_library = |folder: &Path| {
            folder.join(LIBRARY_FILE).exists() && !folder.join(RECIPE_FILE).exists()
        };
        let named = arguments.iter().filter(|argument| !is_library(argument.as_ref()));
        let recipes =
            named.map(|argument| Self::find(root, argument)).collect::<Result<Vec<_>>>()?;
        if recipes.is_empty() {
            bail!(
                "a library is reached through its users; name a recipe that has it in `libraries`"
            );
        }
        Ok(recipes)
    }

    /// Does as [`Self::find_all`], but with no arguments reads no recipe.
    pub fn find_named(root: &Path, arguments: &[OsString]) -> Result<Vec<Self>> {
        if arguments.is_empty() { Ok(Vec::new()) } else { Self::find_all(root, arguments) }
    }

    /// Returns the folders beside this recipe's own that hold a recipe.
    pub fn neighbours(&self) -> Vec<PathBuf> {
        let parent = self.build.folder.join("..");
        let names = folders_with(&parent, RECIPE_FILE).unwrap_or_default();
        names.iter().map(|name| parent.join(name)).collect()
    }

    pub fn stock_names(root: &Path) -> Result<Vec<String>> {
        folders_with(&root.join("tool-recipes"), RECIPE_FILE)
    }

    pub fn path(&self) -> PathBuf {
        self.build.folder.join(&self.file_name)
    }

    /// Returns the interpreter whose hook the image needs for its preparation, if any.
    pub fn preparation_hook(&self) -> Option<Interpreter> {
        self.preparation.as_ref()?.hook
    }

    /// Returns the library that gives the image its time zones, if Debian's package does not.
    pub fn time_zone_library(&self) -> Option<&Library> {
        let is_granted = self.capabilities.grants.contains(&Grant::TimeZones);
        self.build
            .libraries
            .iter()
            .find(|library| is_granted && library.name == grants::TIME_ZONE_LIBRARY)
    }

    /// Reads a recipe. `architecture` takes the place of the one that a Linux recipe names.
    fn read(checkout: &Path, path: &Path, architecture: Option<Architecture>) -> Result<Self> {
        let file = TomlFile::read(path)?;
        let raw: RawRecipe = file.parse(FORMAT)?;
        let (platform_span, platform) = raw
            .platform
            .map_or((0..0, DEFAULT_PLATFORM), |named| (named.span(), named.into_inner()));
        let platform =
            architecture.filter(|_| platform.is_linux()).map_or(platform, Platform::Linux);
        let context = Context { checkout, users: &[] };
        let mut build = Build::resolve(&file, LOCK_FILE, raw.source, raw.build, context)?;
        if build.method.is_prebuilt() {
            build.lock_path.set_file_name(platforms::lock_file(architecture_of(platform)));
        }
        // Only the kernel that goes with a root disk has locks and Unix sockets.
        let has_root_disk = raw.root_disk
            || build.method.takes_every_file()
            || [Grant::FileLocks, Grant::UnixSockets]
                .iter()
                .any(|grant| raw.grants.contains(grant));
        let RawRecipe {
            isolation,
            egress,
            shares,
            grants,
            variables,
            profile,
            limits,
            syscalls,
            ..
        } = raw;
        let capabilities = RawCapabilities {
            isolation,
            egress,
            shares,
            grants,
            variables,
            profile,
            limits,
            syscalls,
        }
        .resolve(&file, platform, has_root_disk)?;
        let error_at_platform = |message: String| file.error_at(platform_span.clone(), message);
        capabilities.check(platform).map_err(|error| error_at_platform(error.to_string()))?;
        let grants = &capabilities.grants;

        let (environment_span, own_environment) = or_default(raw.environment);
        let mut environment =
            BTreeMap::from(DEFAULT_ENVIRONMENT.map(|(name, value)| (name.into(), value.into())));
        environment
            .extend(build.method.takes_every_file().then(|| ("PATH".into(), FULL_PATH.into())));
        environment.extend(grants::environment(grants).into_iter().chain(own_environment));
        let mut tool = Tool {
            name: raw.name,
            version: raw.version,
            revision: raw.revision,
            description: raw.description.trim().into(),
            program: raw.program.to_string(),
            environment,
            warm_up: None,
            usage: raw.usage,
        };
        tool.check().map_err(|message| file.error_at(environment_span, message))?;
        if let Some(call) = raw.warm_up {
            tool.warm_up = Some(call.get_ref().clone());
            tool.check().map_err(|message| file.error_at(call.span(), message))?;
        }
        let resolve = |table: Spanned<RawServer>| {
            let span = table.span();
            table
                .into_inner()
                .resolve(&mut tool, platform, &capabilities)
                .map_err(|message| file.error_at(span, message))
        };
        let mcp = raw.mcp.map(resolve).transpose()?;
        let mut start = Start::default();
        start.args = raw.args;
        start.default_args = raw.default_args;
        start.workdir = raw.workdir;
        start.check().map_err(|message| file.error_at(0..0, message))?;
        let resolve = |table: Spanned<RawPreparation>| {
            let span = table.span();
            let mut manifest = Manifest::new(VERSION, platform, tool.clone(), capabilities.clone());
            manifest.mcp = mcp.clone();
            let resolved = table.into_inner().resolve(&tool.program);
            resolved
                .and_then(|preparation| preparation.work.check(&manifest).map(|()| preparation))
                .map_err(|message| file.error_at(span, message))
        };
        let preparation = raw.prepare.map(resolve).transpose()?;

        let mut executables = raw.executables;
        executables.insert(DataPath { path: raw.program, is_folder: false });
        for data in &raw.data {
            if let Some(both) =
                executables.iter().find(|one| data.get_ref().covers(one.path.as_str()))
            {
                let message = format!("{} is listed as an executable too", both.path);
                ensure!(both.is_folder, file.error_at(data.span(), message));
            }
        }
        let mut data: BTreeSet<_> = raw.data.into_iter().map(Spanned::into_inner).collect();
        if let Method::Debian(request) = &mut build.method {
            request.packages.extend(grants::debian_packages(grants));
            let [granted_executables, granted_data] =
                grants::debian_paths(grants, architecture_of(platform));
            executables.extend(granted_executables);
            data.extend(granted_data);
        } else if grants.contains(&Grant::TimeZones) {
            let name = Spanned::new(0..0, grants::TIME_ZONE_LIBRARY.into());
            build.libraries.push(Library::find(&file, &build.folder, &name, context)?);
        }

        let is_one_module = matches!(build.method, Method::Script(_)) && executables.len() == 1;
        if !platform.is_linux() && (!is_one_module || has_root_disk || start.workdir.is_some()) {
            bail!(error_at_platform(
                "a WebAssembly recipe builds one program, with a `script`, and has no `root-disk` or `workdir`".into()
            ));
        }
        Ok(Self {
            build,
            platform,
            file_name: path.file_name().unwrap_or_default().display().to_string(),
            tool,
            start,
            preparation,
            capabilities,
            mcp,
            has_root_disk,
            executables,
            data,
            text: file.text,
        })
    }
}

/// Returns the names of the folders in `parent` that hold `file`, in order.
fn folders_with(parent: &Path, file: &str) -> Result<Vec<String>> {
    let folders = fs::read_dir(parent)?.flatten().filter(|entry| entry.path().join(file).exists());
    let mut names: Vec<_> =
        folders.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    // `new-recipe` writes its draft in a hidden folder.
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    Ok(names)
}
