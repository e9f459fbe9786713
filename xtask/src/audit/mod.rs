//! Audits a packed image. It reads the bytes that will boot, not what the build meant to make.

mod kernel;
mod module;
mod programs;
mod root;

use std::collections::BTreeSet;
use std::path::Path;

use ampoule_admission::archive::Contents;
use ampoule_admission::initrd;
use ampoule_admission::statement::Audit;
use ampoule_admission::statement::audit::Finding;
use ampoule_base::text::excerpt;
use anyhow::{Result, bail};

pub use self::programs::auditable_data;
use crate::kconfig;
use crate::kconfig::Setting;
use crate::recipe::{DataPath, Method, Recipe};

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
    executables: BTreeSet<String>,
    data: BTreeSet<String>,
    data_folders: Vec<DataPath>,
    /// Whether the files come from Debian's packages. If so, the libraries that the executables
    /// link count as declared.
    is_prebuilt: bool,
}

impl Requirements {
    /// Returns the requirements for an image of `recipe`.
    pub fn new(checkout: &Path, recipe: &Recipe) -> Result<Self> {
        let (data_folders, files): (_, Vec<_>) =
            recipe.data.iter().cloned().partition(|data| data.is_folder);
        let executables = recipe.executables.iter().map(ToString::to_string).collect();
        let data = files.iter().map(|file| file.path.to_string()).collect();
        let is_prebuilt = matches!(recipe.build.method, Method::Debian(_));
        Ok(Self { data_folders, is_prebuilt, ..Self::declaring(checkout, executables, data)? })
    }

    /// Takes an earlier audit's list of files as the declaration, so that no recipe is needed.
    pub fn for_files_in(checkout: &Path, audit: &Audit) -> Result<Self> {
        let paths = |executable| {
            audit
                .files
                .iter()
                .filter(|file| file.executable == executable)
                .map(|file| excerpt(&file.path))
                .collect()
        };
        Self::declaring(checkout, paths(true), paths(false))
    }

    fn declaring(
        checkout: &Path,
        executables: BTreeSet<String>,
        data: BTreeSet<String>,
    ) -> Result<Self> {
        Ok(Self {
            forbidden: kconfig::fragment(checkout, "forbidden")?,
            hardening: kconfig::fragment(checkout, "hardening")?,
            sealed: kconfig::fragment(checkout, "sealed")?,
            net: kconfig::fragment(checkout, "net")?,
            share: kconfig::fragment(checkout, "share")?,
            executables,
            data,
            data_folders: Vec::new(),
            is_prebuilt: false,
        })
    }

    /// Checks `image` against every rule. A broken rule is a finding in the result, not an error.
    pub fn audit(&self, image: &Contents) -> Result<Audit> {
        let mut findings = Findings::default();
        let kernel_options = kernel::check(image, self, &mut findings)?;
        let mut files = Vec::new();
        let platform = image.manifest.platform;
        match initrd::entries(&image.initrd.to_vec()?) {
            Ok(entries) => {
                root::check(&entries, &image.manifest, self, &mut findings);
                entries.iter().for_each(|entry| programs::check(entry, platform, &mut findings));
                files = initrd::files(&entries);
            }
            Err(error) => {
                findings.add(Rule::InitrdFormat, format!("the initrd is unsound: {error}"))
            }
        }
        let system = if platform.is_linux() { System::Linux } else { System::Wasi };
        let rules = RULES.iter().filter(|(_, systems)| systems.contains(&system));
        let rules = rules.map(|&(name, _)| name.into()).collect();
        Ok(Audit { rules, findings: findings.0, kernel_options, files })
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
