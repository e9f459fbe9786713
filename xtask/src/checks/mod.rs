//! Runs the linters and the tests of this checkout, for `check` and `test`.

mod skipped;

use std::path::Path;
use std::thread;

use ampoule_preflight::{COMPILE_ALL, WITH_CLIPPY};
use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, cmd};

pub use self::skipped::Depth;
use crate::cache::Cache;
use crate::printer;
use crate::process::{cargo, shell_in, without_cargo_run_variables};
use crate::test_tools::{SIGSTORE_MOCK, Tools};

const SHELL_SCRIPTS: [&str; 2] = [".ci/run", ".cargo/host-cc"];
const PYTHON_CLIENT: &str = "clients/python";
const GATEWAY_HOOKS: &str = "xtask/src/image/gateway_hooks";
const PREPARATION_HOOKS: &str = "xtask/src/image/preparation_hooks";
const WORKFLOWS: &str = ".github/workflows";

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
            let alone = ["clippy", "--locked", "--no-default-features", "--package", program];
            run(cargo(shell).args(alone).args(["--", "--deny=warnings"]))?;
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

    /// Runs the tests whose names contain one of `names`, or with no names all that can run.
    pub fn run_tests(&self, depth: Depth, names: &[String]) -> Result<()> {
        let mut results = Vec::new();
        if names.is_empty() {
            // nextest does not run the examples in doc comments.
            let examples = ["test", "--locked", "--workspace", "--doc"];
            results.push(run(cargo(&self.shell).args(examples).envs([WITH_CLIPPY])));
        }
        let skipped = skipped::at(depth);
        let filters: Vec<_> = skipped.iter().map(|skip| skip.filter.as_str()).collect();
        // Many tests wait for a time limit or a server, which would leave a processor idle.
        let threads = thread::available_parallelism()?.get() + 1;
        let nextest = self
            .pinned("cargo-nextest")
            .args(["nextest", "run", "--locked", "--workspace", "--run-ignored=all"])
            .arg(format!("--filterset=not ({})", filters.join(" or ")))
            .arg(format!("--test-threads={threads}"))
            .arg("--")
            .args(names)
            .envs([WITH_CLIPPY])
            .envs(self.tools.variables());
        results.push(run(nextest));
        for skip in &skipped {
            printer::result(format_args!("skipped: {} ({})", skip.filter, skip.reason));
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
