//! Reads `recipe.toml` into a [`Recipe`]. Every mistake is found, with its line, before any work
//! starts.

mod build;
pub mod cases;
mod library;
mod paths;
mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use ampoule_admission::egress::EgressRule;
use ampoule_admission::manifest::{
    Capabilities, Isolation, Limits, Platform, Syscall, Tool, UnknownSyscall, Usage, WarmUp,
};
use ampoule_admission::{ToolName, Version};
use ampoule_base::text::{list, printable, suggestion};
use ampoule_base::toml_file::TomlFile;
use ampoule_base::{Architecture, Size, Span};
use anyhow::{Result, bail};
use serde::Deserialize;
use toml::Spanned;

pub use self::build::{Build, DebianName, Method};
use self::build::{Context, RawBuild};
pub use self::library::{LIBRARY_FILE, Library};
pub use self::paths::{DataPath, GuestPath, RelativePath};
pub use self::source::{DebianSource, SkippedPatch, Source, Vendored};

/// The platform of a recipe that names none, on every host.
pub const DEFAULT_PLATFORM: Platform = Platform::Linux(Architecture::X86_64);
const FORMAT: u32 = 1;
pub const RECIPE_FILE: &str = "recipe.toml";
pub const LOCK_FILE: &str = "recipe.lock";
const DEFAULT_ENVIRONMENT: [(&str, &str); 3] =
    [("HOME", "/tmp"), ("LANG", "C.UTF-8"), ("PATH", "/bin")];

/// The checked description of a tool: how it is built, and what it may do.
#[derive(Debug)]
pub struct Recipe {
    pub file_name: String,
    /// The file's text, without any byte-order mark or carriage returns.
    pub text: String,
    pub platform: Platform,
    pub tool: Tool,
    pub capabilities: Capabilities,
    pub build: Build,
    /// The executables in the image, including the tool's program.
    pub executables: BTreeSet<GuestPath>,
    pub data: BTreeSet<DataPath>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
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
    executables: BTreeSet<GuestPath>,
    #[serde(default)]
    data: Vec<Spanned<DataPath>>,
    isolation: Option<Isolation>,
    #[serde(default)]
    egress: Vec<EgressRule>,
    #[serde(default)]
    shares: bool,
    environment: Option<Spanned<BTreeMap<String, String>>>,
    #[serde(rename = "warm-up")]
    warm_up: Option<Spanned<WarmUp>>,
    usage: Option<Usage>,
    #[serde(default)]
    source: Vec<Spanned<Source>>,
    build: Spanned<RawBuild>,
    limits: Option<Spanned<RawLimits>>,
    /// The allowed system calls, by the reason for allowing them.
    syscalls: Option<Spanned<RawSyscalls>>,
}

type RawSyscalls = BTreeMap<String, Vec<Spanned<String>>>;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct RawLimits {
    time: Option<Span>,
    memory: Option<Size>,
    input: Option<Size>,
    output: Option<Size>,
    tmp: Option<Size>,
    processes: Option<u32>,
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
        Self::read(root, &root.join("tool-recipes").join(path).join(RECIPE_FILE))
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

    fn read(checkout: &Path, path: &Path) -> Result<Self> {
        let file = TomlFile::read(path)?;
        let raw: RawRecipe = file.parse(FORMAT)?;

        let (environment_span, own_environment) = or_default(raw.environment);
        let mut environment =
            BTreeMap::from(DEFAULT_ENVIRONMENT.map(|(name, value)| (name.into(), value.into())));
        environment.extend(own_environment);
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

        let (limits_span, raw_limits) = or_default(raw.limits);
        let limits = raw_limits.resolve();
        limits.check().map_err(|message| file.error_at(limits_span, message))?;
        let (platform_span, platform) = raw
            .platform
            .map_or((0..0, DEFAULT_PLATFORM), |named| (named.span(), named.into_inner()));
        let is_wasm = platform == Platform::WasiP1;
        let weakest = if is_wasm { Isolation::Wasm } else { Isolation::Gvisor };
        let mut capabilities = Capabilities::new(limits, raw.isolation.unwrap_or(weakest));
        capabilities.syscalls = match raw.syscalls {
            None if is_wasm => BTreeSet::new(),
            listed => syscalls(&file, or_default(listed))?,
        };
        capabilities.egress = raw.egress;
        capabilities.shares = raw.shares;
        capabilities
            .check(platform)
            .map_err(|error| file.error_at(platform_span.clone(), error.to_string()))?;

        let mut executables = raw.executables;
        executables.insert(raw.program);
        for data in &raw.data {
            if let Some(both) = executables.iter().find(|path| data.get_ref().covers(path.as_str()))
            {
                bail!(file.error_at(data.span(), format!("{both} is listed as an executable too")));
            }
        }
        let context = Context { checkout, users: &[] };
        let build = Build::resolve(&file, LOCK_FILE, raw.source, raw.build, context)?;
        if is_wasm && (executables.len() > 1 || !matches!(build.method, Method::Script(_))) {
            bail!(file.error_at(
                platform_span,
                "a WebAssembly recipe builds one program, with a `script`"
            ));
        }
        Ok(Self {
            build,
            platform,
            file_name: path.file_name().unwrap_or_default().display().to_string(),
            tool,
            capabilities,
            executables,
            data: raw.data.into_iter().map(Spanned::into_inner).collect(),
            text: file.text,
        })
    }
}

impl RawLimits {
    fn resolve(self) -> Limits {
        Limits {
            time: self.time.unwrap_or(Span::seconds(60)),
            memory: self.memory.unwrap_or(Size::mib(256)),
            input: self.input.unwrap_or(Size::mib(64)),
            output: self.output.unwrap_or(Size::mib(64)),
            tmp: self.tmp.unwrap_or(Size::mib(16)),
            processes: self.processes.unwrap_or(1),
        }
    }
}

fn or_default<T: Default>(table: Option<Spanned<T>>) -> (std::ops::Range<usize>, T) {
    table.map(|table| (table.span(), table.into_inner())).unwrap_or_default()
}

fn syscalls(
    file: &TomlFile,
    (span, raw): (std::ops::Range<usize>, RawSyscalls),
) -> Result<BTreeSet<Syscall>> {
    let parse = |name: &Spanned<String>| {
        name.get_ref()
            .parse()
            .map_err(|error: UnknownSyscall| file.error_at(name.span(), error.to_string()))
    };
    let calls = raw.values().flatten().map(parse).collect::<Result<BTreeSet<_>, _>>()?;
    if calls.is_empty() {
        bail!(file.error_at(span, "list the tool's system calls under [syscalls], as \"reason\" = [\"name\", …]; start with exit = [\"exit_group\"], and `cargo xtask learn` finds the rest"));
    }
    Ok(calls)
}

/// Returns the names of the folders in `parent` that hold `file`, in order.
fn folders_with(parent: &Path, file: &str) -> Result<Vec<String>> {
    let folders = fs::read_dir(parent)?.flatten().filter(|entry| entry.path().join(file).exists());
    let mut names: Vec<_> =
        folders.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    Ok(names)
}
