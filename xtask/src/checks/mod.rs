//! Runs the linters and the tests of this checkout, for `check` and `test`.

pub mod arm64;
mod parts;
mod skipped;

use std::path::Path;
use std::thread;

use ampoule_preflight::{COMPILE_ALL, WITH_CLIPPY};
use anyhow::{Result, ensure};
use clap::ValueEnum;
use xshell::{Cmd, Shell, cmd};

pub use self::parts::Part;
pub use self::skipped::Depth;
use crate::cache::Cache;
use crate::printer;
use crate::process::{cargo, shell_in, without_cargo_run_variables};
use crate::test_tools::{self, SIGSTORE_MOCK, Tools};

const SHELL_SCRIPTS: [&str; 2] = [".ci/run", ".cargo/host-cc"];
const PYTHON_CLIENT: &str = "clients/python";
const GATEWAY_HOOKS: &str = "xtask/src/image/gateway_hooks";
const PREPARATION_HOOKS: &str = "xtask/src/image/preparation_hooks";
const WORKFLOWS: &str = ".github/workflows";

/// Settings that a contributor may have for their own use of Ampoule, and that no test inherits.
/// With them, tests would write to that person's audit log, sign with their key, send their token,
/// or meet other messages than they expect.
const PERSONAL_SETTINGS: [&str; 7] = [
    "AMPOULE_AUDIT_DIR",
    "AMPOULE_AUDIT_KEY",
    "AMPOULE_CALL_LOG",
    "AMPOULE_LOG",
    "AMPOULE_SNAPSHOT_LIMIT",
    "AMPOULE_TOKEN",
    "AMPOULE_URL",
];

/// A checkout, and the programs that check it.
pub struct Checks {
    shell: Shell,
    tools: Tools,
}

impl Checks {
    /// Installs any of the programs that the cache lacks.
    pub fn prepare(root: &Path) -> Result<Self> {
        Ok(Self { shell: shell_in(root)?, tools: Tools::install(root, &Cache::open(true)?)? })
    }

    /// Runs every linter, and stops at the first that fails.
    pub fn lint(&self) -> Result<()> {
        let Self { shell, tools } = self;
        run(cargo(shell).args(["fmt", "--all", "--check"]))?;
        self.compile_with_clippy()?;
        // The workspace switches on every optional part, and the features that any of its crates asks
        // of a dependency. So each program is also checked alone, as its users compile it.
        for program in ["ampoule", "ampoule-build"] {
            for features in [None, Some("--no-default-features")] {
                let alone = cargo(shell).args(["clippy", "--locked", "--package", program]);
                run(alone.args(features).args(["--", "--deny=warnings"]))?;
            }
        }
        let deny = ["--locked", "check", "--deny=warnings", "bans", "licenses", "sources"];
        run(self.pinned("cargo-deny").args(deny))?;
        run(cmd!(shell, "shellcheck {SHELL_SCRIPTS...}"))?;
        run(self.pinned("actionlint").args(shell.read_dir(WORKFLOWS)?))?;
        let biome = tools.node.join("node_modules/.bin/biome");
        run(cmd!(
            shell,
            "{biome} lint --error-on-warnings {SIGSTORE_MOCK} {GATEWAY_HOOKS} {PREPARATION_HOOKS}"
        ))?;
        let modules = tools.node.join("node_modules");
        let check_types =
            "--noEmit --strict --allowJs --checkJs --skipLibCheck --module node16 --types node"
                .split(' ');
        run(cmd!(
            shell,
            "{modules}/.bin/tsc {check_types...} --typeRoots {modules}/@types {GATEWAY_HOOKS}/to-gateway.cjs {PREPARATION_HOOKS}/prepare.cjs"
        ))?;
        let ruff = tools.python.join("bin/ruff");
        run(cmd!(
            shell,
            "{ruff} check --no-cache xtask/tests {GATEWAY_HOOKS} {PREPARATION_HOOKS} {PYTHON_CLIENT}"
        ))?;
        run(cmd!(shell, "{ruff} format --no-cache --check {PYTHON_CLIENT}"))?;
        let mypy = || {
            cmd!(shell, "python3 -m mypy --config-file {PYTHON_CLIENT}/pyproject.toml")
                .arg("--cache-dir=target/mypy")
                .env("PYTHONPATH", &tools.python)
        };
        run(mypy().args([&format!("{PYTHON_CLIENT}/src"), GATEWAY_HOOKS]))?;
        // Both folders of hooks have a `sitecustomize`, and one run takes only one module of a name.
        run(mypy().arg(PREPARATION_HOOKS))
    }

    /// Compiles every target, tests included, with clippy as the compiler, and fails on any warning.
    pub fn compile_with_clippy(&self) -> Result<()> {
        let compile = cargo(&self.shell).args(COMPILE_ALL).envs([WITH_CLIPPY]);
        printer::status("Running", "clippy, as the compiler of every target");
        // Cargo repeats the warnings of a target that is already compiled.
        let output = compile.arg("--message-format=json").ignore_status().output()?;
        let mut findings = 0;
        for message in serde_json::Deserializer::from_slice(&output.stdout).into_iter() {
            let message: serde_json::Value = message?;
            if let Some(text) = message["message"]["rendered"].as_str() {
                printer::note(text);
                findings += 1;
            }
        }
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "the code does not compile:\n{}", stderr.trim_end());
        ensure!(findings == 0, "clippy's warnings, above, must be fixed");
        Ok(())
    }

    /// Checks the code as it is compiled for arm64.
    pub fn check_for_arm64(&self) -> Result<()> {
        arm64::check(
            &self.shell,
            &arm64::cargo_settings(&self.shell.current_dir(), &Cache::open(true)?)?,
        )
    }

    /// Runs the tests of `parts` whose names contain one of `names`. With no parts it takes all that
    /// this depth has, and with no names every test of those parts.
    pub fn run_tests(&self, depth: Depth, parts: &[Part], names: &[String]) -> Result<()> {
        let mut results = Vec::new();
        let has = |part| match depth {
            Depth::Full => parts.is_empty() || parts.contains(&part),
            _ => part == Part::Usual,
        };
        if names.is_empty() && has(Part::Usual) {
            // nextest does not run the examples in doc comments.
            let examples = ["test", "--locked", "--workspace", "--doc"];
            results.push(run(cargo(&self.shell).args(examples).envs([WITH_CLIPPY])));
        }
        let skipped = skipped::at(depth);
        let filters: Vec<_> = skipped.iter().map(|skip| skip.filter.as_str()).collect();
        let for_arm64 = has(Part::Arm64Host)
            .then(|| test_tools::for_arm64_host(&self.shell.current_dir(), &Cache::open(true)?));
        // Many tests wait for a time limit or a server, which would leave a processor idle.
        let threads = thread::available_parallelism()?.get() + 1;
        let nextest = self
            .pinned("cargo-nextest")
            .args(["nextest", "run", "--locked", "--workspace", "--run-ignored=all"])
            .arg(format!("--filterset={} and not ({})", parts::filter(has), filters.join(" or ")))
            .arg(format!("--test-threads={threads}"))
            .arg("--")
            .args(names)
            .envs([WITH_CLIPPY])
            .envs(for_arm64.transpose()?.into_iter().flatten())
            .envs(self.tools.variables());
        results.push(run(PERSONAL_SETTINGS.iter().fold(nextest, Cmd::env_remove)));
        for skip in &skipped {
            printer::result(format_args!("skipped: {} ({})", skip.filter, skip.reason));
        }
        for part in Part::value_variants().iter().filter(|part| !has(**part)) {
            let name = part.to_possible_value().unwrap_or_default();
            let name = name.get_name();
            printer::result(format_args!(
                "skipped: the part {name} (needs --full, or --part {name})"
            ));
        }
        results.into_iter().collect()
    }

    /// Returns a command for a program that `test-tools.lock` pins.
    fn pinned(&self, program: &str) -> Cmd<'_> {
        without_cargo_run_variables(self.shell.cmd(self.tools.pinned.programs.join(program)))
    }
}

fn run(command: Cmd<'_>) -> Result<()> {
    printer::status("Running", &command);
    Ok(command.quiet().run()?)
}
