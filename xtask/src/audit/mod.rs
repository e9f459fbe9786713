//! Audits a packed image. It reads the bytes that will boot, not what the build meant to make.

mod kernel;
mod module;
mod programs;
mod root;

use std::collections::BTreeSet;
use std::path::Path;

use ampoule_admission::archive::Contents;
use ampoule_admission::manifest::{Grant, Platform};
use ampoule_admission::statement::Audit;
use ampoule_admission::statement::audit::{AuditedFile, Finding};
use ampoule_admission::{initrd, root_disk};
use ampoule_base::text::excerpt;
use anyhow::{Result, bail};

pub use self::programs::auditable_data;
use self::root::Declaration;
use crate::image::architecture::architecture_of;
use crate::image::initrd::RUNNER;
use crate::image::preparation_hooks;
use crate::kconfig;
use crate::kconfig::Setting;
use crate::recipe::{DataPath, Method, Recipe, grants};

/// Defines `Rule` and `RULES` from each rule's name and the systems to which it applies.
macro_rules! rules {
    ($($rule:ident = $name:literal for $($platform:ident)|+,)+) => {
        #[derive(Debug, Clone, Copy)]
        enum Rule { $($rule),+ }
        const RULES: &[(&str, &[System])] = &[$(($name, &[$(System::$platform),+])),+];
    };
}

/// A kind of platform, whatever the processor. Each rule applies to one or both.
#[derive(Clone, Copy, PartialEq, Eq)]
enum System {
    Linux,
    Wasi,
}

rules! {
    EmbeddedConfig = "embedded-config" for Linux,
    ForbiddenOption = "forbidden-option" for Linux,
    HardeningOption = "hardening-option" for Linux,
    CommandLine = "command-line" for Linux,
    InitrdFormat = "initrd-format" for Linux | Wasi,
    UndeclaredFile = "undeclared-file" for Linux | Wasi,
    UndeclaredExecutable = "undeclared-executable" for Linux | Wasi,
    MissingFile = "missing-file" for Linux | Wasi,
    Setuid = "setuid" for Linux | Wasi,
    Permissions = "permissions" for Linux | Wasi,
    DeviceNode = "device-node" for Linux | Wasi,
    ShellOrDebugger = "shell-or-debugger" for Linux | Wasi,
    Processor = "processor" for Linux,
    ExecutableStack = "executable-stack" for Linux,
    StaticRunner = "static-runner" for Linux,
    AuditableRunner = "auditable-runner" for Linux,
    ValidModule = "valid-module" for Wasi,
    ModuleImports = "module-imports" for Wasi,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, rule: Rule, message: impl Into<String>) {
        self.0.push(Finding { rule: RULES[rule as usize].0.into(), message: message.into() });
    }
}

/// The kernel options and the files that an audit requires of an image.
pub struct Requirements {
    forbidden: Vec<Setting>,
    hardening: Vec<Setting>,
    /// The network options for an image that may reach no host.
    sealed: Vec<Setting>,
    /// The network options for an image that may reach some host.
    net: Vec<Setting>,
    /// The options that only an image which takes shares may have.
    share: Vec<Setting>,
    /// The options of the kernel that goes with a root disk.
    ordinary: Vec<Setting>,
    /// The tool's files, or `None` if it may have any on its root disk.
    declaration: Option<Declaration>,
}

impl Requirements {
    /// Returns the requirements for an image of `recipe`.
    pub fn new(checkout: &Path, recipe: &Recipe) -> Result<Self> {
        let split = |paths: &BTreeSet<DataPath>| {
            let (folders, files): (Vec<_>, Vec<_>) =
                paths.iter().cloned().partition(|path| path.is_folder);
            (folders, files.iter().map(|file| file.path.to_string()).collect::<BTreeSet<_>>())
        };
        let (executable_folders, executables) = split(&recipe.executables);
        let (mut data_folders, mut data) = split(&recipe.data);
        if recipe.capabilities.grants.contains(&Grant::NamedUser) {
            data.extend(grants::USER_FILES.map(|(path, _)| path.into()));
        }
        if recipe.time_zone_library().is_some() {
            data_folders.push(format!("{}/", grants::TIME_ZONES).try_into()?);
        }
        data.extend(recipe.preparation_hook().map(|hook| preparation_hooks::file(hook).0));
        let is_prebuilt = matches!(recipe.build.method, Method::Debian(_));
        let declaration =
            Declaration { executables, executable_folders, data, data_folders, is_prebuilt };
        let declaration = (!recipe.build.method.takes_every_file()).then_some(declaration);
        Self::declaring(checkout, recipe.platform, declaration)
    }

    /// Takes an earlier audit's list of files as the declaration, so that no recipe is needed. That
    /// list does not cover a root disk.
    pub fn for_files_in(checkout: &Path, audit: &Audit, image: &Contents) -> Result<Self> {
        let paths = |executable| {
            audit
                .files
                .iter()
                .filter(|file| file.executable == executable)
                .map(|file| excerpt(&file.path))
                .collect()
        };
        let declaration =
            Declaration { executables: paths(true), data: paths(false), ..Declaration::default() };
        Self::declaring(
            checkout,
            image.manifest.platform,
            image.root.is_none().then_some(declaration),
        )
    }

    fn declaring(
        checkout: &Path,
        platform: Platform,
        declaration: Option<Declaration>,
    ) -> Result<Self> {
        let fragment = |name| kconfig::fragment(checkout, name, architecture_of(platform));
        Ok(Self {
            forbidden: fragment("forbidden")?,
            hardening: fragment("hardening")?,
            sealed: fragment("sealed")?,
            net: fragment("net")?,
            share: fragment("share")?,
            ordinary: fragment("ordinary")?,
            declaration,
        })
    }

    /// Checks `image` against every rule. A broken rule is a finding in the result, not an error.
    pub fn audit(&self, image: &Contents) -> Result<Audit> {
        let mut findings = Findings::default();
        let kernel_options = kernel::check(image, self, &mut findings)?;
        let files = self.check_initrd(image, &mut findings)?;
        self.check_root_disk(image, &mut findings)?;
        let system = if image.manifest.platform.is_linux() { System::Linux } else { System::Wasi };
        let rules = RULES.iter().filter(|(_, systems)| systems.contains(&system));
        let rules = rules.map(|&(name, _)| name.into()).collect();
        Ok(Audit { rules, findings: findings.0, kernel_options, files })
    }

    /// Checks the initrd, and returns its files.
    fn check_initrd(&self, image: &Contents, findings: &mut Findings) -> Result<Vec<AuditedFile>> {
        let entries = match initrd::entries(&image.initrd.to_vec()?) {
            Ok(entries) => entries,
            Err(error) => {
                findings.add(Rule::InitrdFormat, format!("the initrd is unsound: {error}"));
                return Ok(Vec::new());
            }
        };
        let manifest = &image.manifest;
        let holds_tool = image.root.is_none();
        let mut declaration = self.declaration.clone().filter(|_| holds_tool).unwrap_or_default();
        declaration.executables.extend(manifest.boot.as_ref().map(|_| RUNNER.into()));
        let runs = holds_tool.then_some(&*manifest.tool.program);
        root::check_declared(
            &entries,
            architecture_of(manifest.platform),
            &declaration,
            runs,
            findings,
        );
        for entry in &entries {
            root::check_rights(entry, findings);
            programs::check(entry, manifest.platform, findings);
        }
        Ok(initrd::files(&entries))
    }

    fn check_root_disk(&self, image: &Contents, findings: &mut Findings) -> Result<()> {
        let Some(disk) = &image.root else { return Ok(()) };
        let manifest = &image.manifest;
        let mut entries = Vec::new();
        let listed = root_disk::for_each_entry(&disk.to_vec()?, |entry| {
            root::check_rights(&entry, findings);
            programs::check_on_disk(&entry, manifest.platform, findings);
            if self.declaration.is_some() && entry.path != "/sys" {
                entries.push(entry);
            }
        });
        match (listed, &self.declaration) {
            (Err(error), _) => findings.add(
                Rule::InitrdFormat,
                format!("the root disk is unsound: {}", excerpt(error.to_string())),
            ),
            (Ok(()), Some(declaration)) => {
                let runs = Some(&*manifest.tool.program);
                root::check_declared(
                    &entries,
                    architecture_of(manifest.platform),
                    declaration,
                    runs,
                    findings,
                );
            }
            (Ok(()), None) => {}
        }
        Ok(())
    }
}

/// Returns an error that lists the findings, if the audit has any.
pub fn require_pass(audit: &Audit) -> Result<()> {
    if !audit.passed() {
        let lines = audit
            .findings
            .iter()
            .map(|finding| format!("\n  {}: {}", finding.rule, finding.message));
        bail!("the image failed its audit{}", lines.collect::<String>());
    }
    Ok(())
}
