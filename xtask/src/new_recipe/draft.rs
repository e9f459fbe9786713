//! Turns the user's arguments into the text of a recipe.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Component, Path, PathBuf};

use ampoule_admission::ToolName;
use ampoule_admission::manifest::Grant;
use ampoule_base::text::printable_path;
use ampoule_base::{InvalidValue, Size, files, text};
use anyhow::{Context, Result, bail, ensure};
use toml::Value;

use super::{ServerOptions, Wanted, preparation};
use crate::pins::python_name;
use crate::recipe::cases::CASES_FILE;
use crate::recipe::packages::{ContainerSource, NpmRequirement, PythonRequirement};
use crate::recipe::{FULL_PATH, LOCK_FILE, RECIPE_FILE, RelativePath};
use crate::root_disk::APP;
use crate::root_disk::tree::Owner;

/// The line with which a Python script starts to list its own packages, by PEP 723.
const INLINE_METADATA: &[u8] = b"# /// script";
const MAX_SCRIPT: Size = Size::mib(16);
/// The endings of the files that `--pypi` and `--npm` take. No requirement ends so, but for a few
/// packages' names.
const PROJECT_FILES: [&str; 6] = [".txt", ".in", ".toml", ".lock", ".json", ".yaml"];

/// A language whose scripts `--script` takes.
pub struct Language {
    endings: &'static [&'static str],
    package: &'static str,
    pub interpreter: &'static str,
}

const LANGUAGES: [Language; 4] = [
    Language { endings: &["py"], package: "python3", interpreter: "python3" },
    Language { endings: &["js", "mjs", "cjs"], package: "nodejs", interpreter: "node" },
    Language { endings: &["pl"], package: "perl", interpreter: "perl" },
    Language { endings: &["rb"], package: "ruby", interpreter: "ruby" },
];

/// A recipe that is being worked out.
#[derive(Clone)]
pub struct Draft {
    pub folder: PathBuf,
    name: ToolName,
    suite: String,
    pub debian: BTreeSet<String>,
    /// The entries of `[build]` other than `debian`.
    build: Vec<(&'static str, Value)>,
    has_npm: bool,
    /// The path and the text of the script, if there is one.
    script: Option<(PathBuf, String)>,
    server: ServerOptions,
    pub tool: Tool,
}

/// What is known only once the packages are unpacked.
#[derive(Clone)]
pub struct Tool {
    pub version: String,
    pub description: String,
    pub program: String,
    pub args: Vec<String>,
    pub default_args: Vec<String>,
    pub workdir: Option<String>,
    pub environment: BTreeMap<String, String>,
}

impl Default for Tool {
    fn default() -> Self {
        Self {
            version: "0".into(),
            description: String::new(),
            program: "/bin/unknown".into(),
            args: Vec::new(),
            default_args: Vec::new(),
            workdir: None,
            environment: BTreeMap::new(),
        }
    }
}

impl Wanted {
    /// Returns the script's language, by its name or else by the registry that its packages are from.
    pub fn language(&self) -> Option<&'static Language> {
        let ending = self
            .script
            .as_ref()?
            .extension()
            .and_then(|ending| ending.to_str())
            .unwrap_or_default();
        let by_name = LANGUAGES.iter().find(|language| language.endings.contains(&ending));
        let by_packages = [&self.pypi, &self.npm].iter().position(|packages| !packages.is_empty());
        by_name.or(by_packages.map(|index| &LANGUAGES[index]))
    }

    /// Returns the packages that are asked for by name.
    pub fn packages(&self) -> Vec<Owner> {
        let requirements = |arguments: &[String]| {
            Vec::from_iter(arguments.iter().filter(|text| !is_project_file(text)).cloned())
        };
        let python = requirements(&self.pypi).into_iter().flat_map(PythonRequirement::try_from);
        let npm = requirements(&self.npm).into_iter().flat_map(NpmRequirement::try_from);
        (python.map(|one| Owner::Wheel(python_name(&one.name).into())))
            .chain(npm.map(|one| Owner::Npm(one.name.into())))
            .chain(self.debian.iter().map(|name| Owner::Debian(name.as_str().into())))
            .collect()
    }

    /// Returns the name of the script's copy. A recipe's paths have few kinds of character.
    pub fn script_name(&self) -> Option<String> {
        let name = self.script.as_ref()?.file_name().unwrap_or_default().to_string_lossy();
        let is_allowed = |c: char| RelativePath::try_from(format!("a{c}a")).is_ok();
        let name: String = name.chars().map(|c| if is_allowed(c) { c } else { '_' }).collect();
        let is_taken =
            name.starts_with('.') || [RECIPE_FILE, LOCK_FILE, CASES_FILE].contains(&&*name);
        Some(if is_taken { format!("_{name}") } else { name })
    }
}

impl Draft {
    /// Checks the arguments, and copies any script into `folder`.
    pub fn new(wanted: &Wanted, folder: &Path) -> Result<Self> {
        let mut debian: BTreeSet<_> = wanted.debian.iter().cloned().collect();
        let mut build = Vec::new();
        let mut pypi = wanted.pypi.clone();
        let mut copied = None;
        if let Some((script, name)) = wanted.script.as_ref().zip(wanted.script_name()) {
            let contents = files::read_regular(script, MAX_SCRIPT)?;
            fs::write(folder.join(&name), &contents)?;
            copied = text::decode(&contents).map(|text| (PathBuf::from(&name), text));
            // The copy is the one that the user edits, so its own list of packages is the one to read.
            pypi.retain(|argument| Path::new(argument) != script);
            if name.ends_with(".py")
                && memchr::memmem::find(&contents, INLINE_METADATA).is_some()
                && wanted.oci.is_none()
                && !pypi.iter().any(|argument| is_project_file(argument))
            {
                pypi.push(folder.join(&name).display().to_string());
            }
            build.push(("files", vec![name].into()));
            match wanted.language() {
                Some(language) if wanted.oci.is_none() => debian.extend([language.package.into()]),
                None if wanted.program.is_none() || (debian.is_empty() && wanted.oci.is_none()) => {
                    bail!(
                        "{} is not named like a Python, JavaScript, Perl or Ruby script\n  hint: give its interpreter's \
                     package with `--debian`, and the command with `--program`; no image may hold a shell",
                        printable_path(script)
                    )
                }
                _ => {}
            }
        }
        if !pypi.is_empty() {
            // Nearly every binary wheel links the C++ library, so a later version may too.
            debian.extend(["python3".into(), "libstdc++6".into()]);
            build.push(("pypi", request::<PythonRequirement>(&pypi, folder)?));
        }
        if !wanted.npm.is_empty() {
            debian.insert("nodejs".into());
            build.push(("npm", request::<NpmRequirement>(&wanted.npm, folder)?));
        }
        if let Some(reference) = &wanted.oci {
            build.push(("oci", container(reference.trim(), folder)?));
        }
        Ok(Self {
            folder: folder.into(),
            name: wanted.name.clone(),
            suite: wanted.suite.clone(),
            debian,
            build,
            script: copied,
            has_npm: !wanted.npm.is_empty(),
            server: wanted.server.clone(),
            tool: Tool::default(),
        })
    }

    pub fn to_text(&self) -> String {
        let Tool { version, description, program, args, default_args, workdir, environment } =
            &self.tool;
        let mut text = format!("format = 1\nname = \"{}\"\n", self.name);
        let mut line = |key: &str, value: Value| text += &format!("{key} = {value}\n");
        line("version", version.as_str().into());
        line("revision", 1.into());
        line("description", description.as_str().into());
        line("program", program.as_str().into());
        for (key, words) in [("args", args), ("default-args", default_args)]
            .into_iter()
            .filter(|(_, words)| !words.is_empty())
        {
            line(key, words.clone().into());
        }
        workdir.iter().for_each(|folder| line("workdir", folder.as_str().into()));
        let grants: String = Grant::ALL.iter().map(|grant| format!("    \"{grant}\",\n")).collect();
        let variables = Value::from(Vec::from_iter(BTreeSet::from_iter(
            self.server.variable_names().chain(["TZ"]),
        )));
        text += &self.server.egress_lines();
        text += &format!(
            "# `cargo xtask learn --write` replaces this with only the system calls that the cases make.\n\
             profile = \"ordinary\"\n\
             # The variables that a caller may set with `--env`.\nvariables = {variables}\n\
             # Remove what the tool can do without, and run `cargo xtask lock`.\ngrants = [\n{grants}]\n\n[build]\n"
        );
        if !self.debian.is_empty() {
            let packages = Value::from(Vec::from_iter(self.debian.iter().cloned()));
            text += &format!(
                "debian = {{ suite = \"{}\", packages = {packages}, whole = true }}\n",
                self.suite
            );
        }
        text.extend(self.build.iter().map(|(key, value)| format!("{key} = {value}\n")));

        let mut environment = environment.clone();
        if self.has_npm {
            environment.insert("NODE_PATH".into(), format!("{APP}/node_modules"));
            environment.insert("PATH".into(), format!("{APP}/node_modules/.bin:{FULL_PATH}"));
        }
        self.server.apply_to(&mut environment);
        text += &self.server.table();
        text.extend(match &self.script {
            _ if self.server.mcp => {
                self.server.can_be_prepared().then(|| preparation::for_server(program))
            }
            Some((path, source)) => preparation::for_script(program, path, source),
            None => None,
        });
        if !environment.is_empty() {
            text +=
                &format!("\n[environment]\n{}", toml::to_string(&environment).unwrap_or_default());
        }
        text + "\n[limits]\ntime = \"5m\"\nmemory = \"1GiB\"\ninput = \"256MiB\"\noutput = \"256MiB\"\ntmp = \"256MiB\"\n"
    }
}

/// Returns whether an argument of `--pypi` or `--npm` names a project's file.
fn is_project_file(argument: &str) -> bool {
    let is_script = argument.ends_with(".py") && Path::new(argument).is_file();
    is_script || PROJECT_FILES.iter().any(|ending| argument.trim().ends_with(ending))
}

/// Returns the table for `pypi` or `npm`.
fn request<R: TryFrom<String, Error = InvalidValue> + ToString>(
    arguments: &[String],
    folder: &Path,
) -> Result<Value> {
    let (project_files, packages): (Vec<_>, Vec<_>) =
        arguments.iter().partition(|argument| is_project_file(argument));
    let mut table = toml::Table::new();
    let packages = packages.into_iter().map(|text| Ok(R::try_from(text.clone())?.to_string()));
    if let packages @ [_, ..] = &packages.collect::<Result<Vec<_>>>()?[..] {
        table.insert("packages".into(), packages.to_vec().into());
    }
    ensure!(
        project_files.len() <= 1,
        "give one project's file; a requirements file can include others with `-r`"
    );
    if let Some(file) = project_files.first() {
        table.insert("file".into(), relative_to(folder, file.trim().as_ref())?.into());
    }
    Ok(table.into())
}

/// Returns the table for `oci`. A path that exists wins over a registry's image of that name.
fn container(argument: &str, folder: &Path) -> Result<Value> {
    // skopeo's way of naming a layout or an archive works too.
    let prefixes = ["oci:", "oci-archive:", "docker-archive:"];
    let path = prefixes.iter().find_map(|prefix| argument.strip_prefix(prefix));
    let is_path = path.is_some() || argument.starts_with(['.', '/']) || argument.ends_with(".tar");
    let text = path.unwrap_or(argument);
    let with_tags = text.match_indices(':').map(|(at, _)| (&text[..at], Some(&text[at + 1..])));
    let is_image = |path: &Path| {
        path.is_file()
            || ["index.json", "manifest.json"].iter().any(|name| path.join(name).exists())
    };
    let local =
        [(text, None)].into_iter().chain(with_tags).find(|(path, _)| is_image(path.as_ref()));

    let mut table = toml::Table::new();
    if let Some((path, tag)) = local {
        table.insert("path".into(), relative_to(folder, path.as_ref())?.into());
        table.extend(tag.map(|tag| ("tag".into(), tag.into())));
    } else {
        ensure!(!is_path, "{} is neither an OCI layout nor a saved archive", printable_path(text));
        let image = ContainerSource::in_registry(text.trim_start_matches("docker://"))?;
        table.insert("image".into(), image.summary().into());
    }
    Ok(table.into())
}

/// Returns the way from `folder` to `path`, so that a recipe names no place on this host.
fn relative_to(folder: &Path, path: &Path) -> Result<String> {
    let path = path.canonicalize().map_err(|error| files::failed_to("read", path, &error))?;
    let shared = folder
        .components()
        .zip(path.components())
        .take_while(|(left, right)| left == right)
        .count();
    let up = folder.components().skip(shared).map(|_| Component::ParentDir);
    let relative: PathBuf = up.chain(path.components().skip(shared)).collect();
    relative
        .into_os_string()
        .into_string()
        .ok()
        .with_context(|| format!("{} is not UTF-8", printable_path(&path)))
}
