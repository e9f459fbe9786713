//! Finds a first case for a new recipe, by trying the usual ways to ask a program about itself.

use std::fs;
use std::path::Path;

use ampoule_base::Span;
use ampoule_base::text::{printable, printable_path};
use ampoule_engine::{Ending, Request};
use anyhow::{Result, bail};

use crate::cache::Cache;
use crate::image::Plan;
use crate::printer::{self, Task};
use crate::recipe::cases::CASES_FILE;
use crate::test_boot::{TestBoot, TestCall};

const FOR_COMMANDS: &[&[&str]] =
    &[&["--version"], &["--help"], &["-version"], &["-V"], &["-h"], &[]];
const FOR_SCRIPTS: &[&[&str]] = &[&["--help"], &[]];
const TIME_LIMIT: Span = Span::seconds(120);
/// What interpreters and the dynamic loader print when a part of the program is missing.
const MISSING_PARTS: [&str; 7] = [
    "ModuleNotFoundError",
    "ImportError",
    "Cannot find module",
    "Cannot find package",
    "error while loading shared libraries",
    "in @INC",
    "tool_runner: cannot execute",
];

/// Writes a case that stands until the program has been tried.
pub fn write_placeholder(folder: &Path) -> Result<()> {
    write_case(folder, &["--help"], 0, "")
}

/// Writes the case of an MCP server, which every server passes if it starts.
pub fn write_for_server(folder: &Path) -> Result<()> {
    let text = r#"format = 1

# Add cases that do real work: `learn` allows only the system calls that cases make. A tool's is like
# stdin = '{"method": "tools/call", "params": {"name": "NAME", "arguments": {}}}'
[[case]]
name = "answers"
stdin = '{"method": "ping"}'
stdout-contains = '"result"'
"#;
    Ok(fs::write(folder.join(CASES_FILE), text)?)
}

/// Runs the image of `plan`, and writes the case that shows best that it starts.
pub fn write(cache: &Cache, plan: &Plan, is_script: bool) -> Result<()> {
    let boot = TestBoot::new(&plan.build(cache)?)?;
    let folder = &plan.recipe.build.folder;
    let task = Task::start("Trying", "the program");
    let mut calls = Vec::new();
    for &arguments in if is_script { FOR_SCRIPTS } else { FOR_COMMANDS } {
        let mut request = Request::default();
        request.arguments = arguments.iter().map(Into::into).collect();
        request.timeout = Some(TIME_LIMIT);
        let call = boot.call(&boot.tiers[0], request, None)?;
        let is_last = call.outcome.ending.status() == 0
            || !matches!(call.outcome.ending, Ending::Exited { .. });
        calls.push((arguments, call));
        if is_last {
            break;
        }
    }
    drop(task);

    let exited =
        calls.iter().filter(|(_, call)| matches!(call.outcome.ending, Ending::Exited { .. }));
    let (arguments, call) =
        exited.min_by_key(|(_, call)| call.outcome.ending.status() != 0).unwrap_or(&calls[0]);
    let TestCall { outcome, stdout, stderr } = call;
    let status = outcome.ending.status();
    let stderr = String::from_utf8_lossy(stderr);
    let last_lines = call.last_lines_of_stderr();
    let lacks_a_part = status != 0 && MISSING_PARTS.iter().any(|text| stderr.contains(text));
    if let Some(problem) =
        outcome.explanation().or(lacks_a_part.then(|| "lacks a module or a library".into()))
    {
        bail!(
            "the program {problem}{last_lines}\n  hint: add what it needs to the recipe in {}, and run `cargo xtask lock` on that; \
             or remove the folder, and start again",
            printable_path(folder)
        );
    }

    // The expected text must outlast an update, so it is no version and no date.
    let stdout = String::from_utf8_lossy(stdout);
    let name = plan.recipe.tool.name.as_str();
    let expected = ["Usage", "usage", name].into_iter().find(|word| stdout.contains(word));
    write_case(folder, arguments, status, expected.unwrap_or_default())?;
    if status != 0 {
        printer::note(format_args!(
            "warning: given {arguments:?} and no input, the program exits with status {status}. That is normal if it \
             needs a file, but the first case then shows only that it starts. It ended with:\n  | {}",
            printable(stderr.trim_end().lines().last().unwrap_or_default())
        ));
    }
    Ok(())
}

fn write_case(folder: &Path, arguments: &[&str], status: u8, expected: &str) -> Result<()> {
    let status = if status == 0 { String::new() } else { format!("status = {status}\n") };
    let text = format!(
        "format = 1\n\n# Add cases that do real work: `learn` allows only the system calls that cases make.\n\
         [[case]]\nname = \"starts\"\nargs = {arguments:?}\nstdout-contains = {expected:?}\n{status}"
    );
    Ok(fs::write(folder.join(CASES_FILE), text)?)
}
