//! Finds the command that a new recipe runs, and what to call the tool's version.

use std::collections::{BTreeMap, BTreeSet};

use ampoule_admission::Version;
use ampoule_admission::component::debian::upstream_version;
use ampoule_base::text::{excerpt, is_deceptive, short_list, suggestion};
use anyhow::{Context, Result, bail, ensure};
use packageurl::PackageUrl;

use super::Wanted;
use super::draft::Tool;
use super::wrapper::Trial;
use crate::cache::Cache;
use crate::forbidden_programs::is_forbidden_name;
use crate::image::{Plan, prebuilt};
use crate::packages::{Container, ContainerConfig};
use crate::printer;
use crate::recipe::{FULL_PATH, GuestPath, Method};
use crate::root_disk::pruning::{SHELL_SCRIPTS, SHELLS, interpreter};
use crate::root_disk::tree::{Owner, Tree};
use crate::root_disk::{APP, Found};

/// The version of a tool that has none of its own.
const FIRST_VERSION: &str = "0.1.0";

/// Looks commands up in a root, as a shell would.
struct Commands<'a> {
    tree: &'a Tree,
    /// The folders of `PATH`.
    folders: Vec<String>,
    workdir: String,
}

/// Returns the tool that `wanted` means in `tree`, which is the root of `plan`. `start_trial` is called
/// if the command is a shell script.
pub fn find<'a>(
    cache: &Cache,
    wanted: &Wanted,
    plan: &Plan,
    tree: &Tree,
    found: &Found,
    start_trial: impl FnOnce() -> Result<Trial<'a>>,
) -> Result<Tool> {
    let mut tool = Tool { version: FIRST_VERSION.into(), ..Tool::default() };
    let mut entry_point = None;
    if let (Method::Oci(source), Some(pin)) = (&plan.recipe.build.method, &plan.tool.lock.oci) {
        let config = Container::new(cache, source, &plan.recipe.build.folder).config(pin)?;
        entry_point = Some(apply_config(&mut tool, config, tree, &pin.request));
    }
    let search_path = tool
        .environment
        .get("PATH")
        .cloned()
        .unwrap_or(format!("{APP}/node_modules/.bin:{FULL_PATH}"));
    let commands = Commands {
        tree,
        folders: search_path.split(':').map(String::from).collect(),
        workdir: tool.workdir.clone().unwrap_or_default(),
    };

    let interpreter =
        wanted.program.as_deref().or(wanted.language().map(|language| language.interpreter));
    let mut words = match (wanted.script_name().zip(interpreter), &wanted.program, entry_point) {
        (Some((script, interpreter)), ..) => {
            tool = Tool {
                description: format!("Runs {script}"),
                environment: tool.environment,
                version: FIRST_VERSION.into(),
                ..Tool::default()
            };
            vec![interpreter.into(), format!("{APP}/{script}")]
        }
        (None, Some(program), _) => {
            tool.default_args.clear();
            vec![program.trim().into()]
        }
        (None, None, Some(words)) => words?,
        (None, None, None) => vec![commands.own_command(wanted)?],
    };
    let mut owner = None;
    if commands.reason_left_out(&words[0]) == Some(SHELL_SCRIPTS) {
        let script = excerpt(&words[0]);
        words = start_trial()
            .and_then(|trial| see_through(&trial, &mut tool, words, &search_path))
            .with_context(|| {
                format!("the command {script} is a shell script, and no image may hold a shell")
            })?;
        owner = wanted.packages().into_iter().next();
        printer::note(format_args!(
            "warning: {script} is a shell script, so the recipe starts its program directly; nothing else that it does is repeated"
        ));
    }
    let mut words = commands.without_scripts(words)?;
    tool.program = words.remove(0);
    GuestPath::try_from(tool.program.clone())?;
    tool.args = words;

    if wanted.script.is_none() && wanted.oci.is_none() {
        let command = tool.args.last().unwrap_or(&tool.program);
        let owner = owner.or_else(|| Some(tree.find(command)?.owner.clone()));
        describe(&mut tool, cache, plan, found, &owner.unwrap_or(Owner::Other))?;
    }
    tool.version = tool
        .version
        .trim_start_matches('v')
        .parse::<Version>()
        .map_or(FIRST_VERSION.into(), |version| version.to_string());
    tool.description =
        tool.description.replace(is_deceptive, " ").trim().chars().take(300).collect();
    Ok(tool)
}

/// Returns the command that the script in `words` starts, and gives `tool` the variables that it sets.
fn see_through(
    trial: &Trial<'_>,
    tool: &mut Tool,
    words: Vec<String>,
    search_path: &str,
) -> Result<Vec<String>> {
    let mut environment = tool.environment.clone();
    environment.entry("HOME".into()).or_insert("/tmp".into());
    environment.insert("PATH".into(), search_path.into());
    let workdir = tool.workdir.as_deref().unwrap_or("/input");
    // A container's entry point may run its arguments as a command. Their first word is then the
    // program, and is no longer passed on as it was.
    let mut as_command = None;
    if let Some(first) = tool.default_args.first().cloned() {
        let started = trial.run(
            &[&words[..], std::slice::from_ref(&first)].concat(),
            workdir,
            &environment,
        )?;
        as_command = started.filter(|started| started.words[1..].last() != Some(&first));
    }
    let started = match as_command {
        Some(started) => {
            tool.default_args.remove(0);
            started
        }
        None => trial.run(&words, workdir, &environment)?.context(
            "it passes its arguments to no program\n  hint: name a program with `--program`",
        )?,
    };
    tool.environment.extend(started.environment);
    Ok(started.words)
}

/// Takes the version and the description from the package that has the command.
fn describe(
    tool: &mut Tool,
    cache: &Cache,
    plan: &Plan,
    found: &Found,
    owner: &Owner,
) -> Result<()> {
    tool.description = plan.recipe.tool.name.to_string();
    let (purl_type, name) = match owner {
        Owner::Wheel(name) => ("pypi", name),
        Owner::Npm(name) => ("npm", name),
        Owner::Debian(name) => {
            let Some(pin) = plan.tool.lock.debian.iter().find(|pin| *pin.name == **name) else {
                return Ok(());
            };
            tool.version = upstream_version(&pin.version);
            tool.description = prebuilt::describe(cache, pin)?.summary;
            return Ok(());
        }
        Owner::Other => return Ok(()),
    };
    for package in &found.packages {
        let purl: PackageUrl<'_> = package.purl.parse()?;
        let whole_name =
            purl.namespace().map_or(purl.name().into(), |scope| format!("{scope}/{}", purl.name()));
        if (purl.ty(), &*whole_name) == (purl_type, &**name) {
            tool.version = purl.version().unwrap_or_default().into();
            tool.description = package.summary.clone().unwrap_or(whole_name);
        }
    }
    Ok(())
}

/// Gives `tool` a container image's settings, and returns the words of its entry point.
fn apply_config(
    tool: &mut Tool,
    config: ContainerConfig,
    tree: &Tree,
    name: &str,
) -> Result<Vec<String>> {
    let variables = config.env.into_iter().flatten();
    tool.environment = variables
        .filter_map(|entry| entry.split_once('=').map(|(name, value)| (name.into(), value.into())))
        .collect();
    // An empty working directory is where the image expects the caller's files, which is /input here.
    let holds_files = |folder: &String| {
        tree.resolve(folder)
            .is_some_and(|folder| folder != "/" && tree.below(&folder).next().is_some())
    };
    tool.workdir =
        config.working_dir.filter(|folder| folder.starts_with('/') && holds_files(folder));
    let labels = config.labels.unwrap_or_default();
    let label = |name| labels.get(&format!("org.opencontainers.image.{name}")).cloned();
    let last_part = name.rsplit('/').next().unwrap_or_default();
    let tag = last_part.split_once([':', ' ']).map(|(_, tag)| tag.to_owned());
    tool.version = tag
        .filter(|tag| tag.trim_start_matches('v').parse::<Version>().is_ok())
        .or(label("version"))
        .unwrap_or_default();
    tool.description =
        label("description").unwrap_or(format!("Runs the container image {last_part}"));

    let [entry_point, command] = [config.entrypoint, config.cmd].map(Option::unwrap_or_default);
    // A caller's arguments replace the image's command, as Docker's do, but never its program.
    let (words, default_args) = match (without_shell(&entry_point), without_shell(&command)) {
        (Some(words), _) => (words, Vec::new()),
        _ if !entry_point.is_empty() => (entry_point, command),
        (None, plain) => {
            let mut words = plain.unwrap_or(command);
            let rest = words.split_off(words.len().min(1));
            (words, rest)
        }
    };
    ensure!(!words.is_empty(), "the image has no entry point; name a command with `--program`");
    tool.default_args = default_args;
    Ok(words)
}

/// Returns the words of a command in a Dockerfile's shell form, if it is only a list of words.
fn without_shell(command: &[String]) -> Option<Vec<String>> {
    let [shell, option, line] = command else { return None };
    let is_plain =
        is_shell(shell) && option == "-c" && !line.contains(|c| "$`;&|<>*?~(){}[]#\n".contains(c));
    shlex::split(line.trim().trim_start_matches("exec ")).filter(|_| is_plain)
}

fn is_shell(command: &str) -> bool {
    command.rsplit('/').next().is_some_and(is_forbidden_name)
}

impl Commands<'_> {
    /// Returns the command of the packages that were asked for: the one named like the tool or like
    /// the first package, or else that package's only one.
    fn own_command(&self, wanted: &Wanted) -> Result<String> {
        let packages = wanted.packages();
        let all = self.all();
        let of_first: Vec<_> = all
            .iter()
            .filter(|(_, owner)| Some(**owner) == packages.first())
            .map(|(name, _)| *name)
            .collect();
        let first_name = match packages.first() {
            Some(Owner::Debian(name) | Owner::Wheel(name) | Owner::Npm(name)) => {
                name.rsplit('/').next().unwrap_or_default()
            }
            _ => "",
        };

        let name = wanted.name.as_str();
        let is_asked_for =
            |command: &&str| all.get(command).is_some_and(|owner| packages.contains(owner));
        let stem = first_name.split('-').next().filter(is_asked_for).unwrap_or_default();
        // A command that was left out is chosen too, so that the error can say why.
        let is_meant =
            |command: &&str| is_asked_for(command) || self.why_missing(command).is_some();
        let chosen = [name, first_name].into_iter().find(is_meant).or(match of_first[..] {
            [only] => Some(only),
            // A package that only depends on the real one has no command of its own.
            _ => [name, first_name, stem].into_iter().find(|command| all.contains_key(command)),
        });
        chosen.map(String::from).with_context(|| match &of_first[..] {
            [] => "those packages have no command of their own\n  hint: give your own code with `--script FILE`, or name a command \
                   such as python3 or node with `--program`".into(),
            offered => format!(
                "those packages have no such program{}\n  hint: name it with `--program`; {first_name} has {}",
                suggestion(name, offered),
                excerpt(offered.join(", "))
            ),
        })
    }

    /// Returns each command on `PATH`, with the package that has it.
    fn all(&self) -> BTreeMap<&str, &Owner> {
        let folders: BTreeSet<_> =
            self.folders.iter().filter_map(|folder| self.tree.resolve(folder)).collect();
        let entries = folders.iter().flat_map(|folder| {
            let named =
                self.tree.below(folder).map(|(path, entry)| (&path[folder.len()..], path, entry));
            named.filter_map(|(rest, path, entry)| {
                Some((rest.strip_prefix('/').filter(|name| !name.contains('/'))?, path, entry))
            })
        });
        entries
            .filter(|(_, path, _)| self.tree.is_file(path))
            .map(|(name, _, entry)| (name, &entry.owner))
            .collect()
    }

    /// Returns `words` with an absolute path first. A script's interpreter is put in front of it, so
    /// that the manifest names a compiled program.
    fn without_scripts(&self, mut words: Vec<String>) -> Result<Vec<String>> {
        for _ in 0..4 {
            let command = &words[0];
            let Some(path) = self.path_of(command) else {
                let reason = self.why_missing(command).unwrap_or_else(|| {
                    format!("is not in the image{}", suggestion(command, self.all().keys()))
                });
                bail!(
                    "the command {} {reason}\n  hint: name another with `--program`, such as {}",
                    excerpt(command),
                    short_list(self.all().keys().map(excerpt))
                );
            };
            words[0] = path;
            if self.tree.is_loadable(&words[0]) {
                return Ok(words);
            }
            let is_javascript =
                matches!(self.tree.find(&words[0]).map(|entry| &entry.owner), Some(Owner::Npm(_)));
            let interpreter =
                interpreter(self.tree, &words[0]).or(is_javascript.then(|| vec!["node".into()]));
            words.splice(
                ..0,
                interpreter.with_context(|| {
                    format!("{} is neither an x86-64 program nor a script", excerpt(&words[0]))
                })?,
            );
        }
        bail!("{} is a script whose interpreters go round in a circle", excerpt(&words[0]))
    }

    fn candidates(&self, command: &str) -> Vec<String> {
        match command {
            _ if command.starts_with('/') => vec![command.into()],
            _ if command.contains('/') => {
                vec![format!("{}/{}", self.workdir, command.trim_start_matches("./"))]
            }
            _ => self
                .folders
                .iter()
                .map(|folder| format!("{}/{command}", folder.trim_end_matches('/')))
                .collect(),
        }
    }

    /// Returns the kind of file that `command` is, if it was left out.
    fn reason_left_out(&self, command: &str) -> Option<&str> {
        let places: Vec<_> =
            self.candidates(command).iter().filter_map(|path| self.tree.place_of(path)).collect();
        let mut left_out = self.tree.left_out.iter();
        let found = left_out.find(|(_, paths)| places.iter().any(|place| paths.contains(place)));
        found.map(|(reason, _)| &**reason).filter(|_| self.path_of(command).is_none())
    }

    fn path_of(&self, command: &str) -> Option<String> {
        self.candidates(command).into_iter().find(|path| self.tree.is_file(path))
    }

    /// Says why the image lacks `command`, if it was left out.
    fn why_missing(&self, command: &str) -> Option<String> {
        match self.reason_left_out(command).or(is_shell(command).then_some(SHELLS))? {
            SHELLS => Some("is a shell or a debugger, which no image may hold".into()),
            SHELL_SCRIPTS => Some("is a shell script, and no image may hold a shell".into()),
            reason => Some(format!("is among the {reason}, which no image may hold")),
        }
    }
}
