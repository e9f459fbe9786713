//! `demo` runs a verified jq call, and then shows a tampered copy being refused. It has a home and
//! policy of its own, so it leaves the user trusting nothing new.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use ampoule_admission::candidate::IMAGE_FILE;
use ampoule_base::text::shell_word;
use ampoule_store::Home;
use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use super::build_image;
use crate::process::{cargo_program, shell_in};
use crate::{checkout, printer};

const INPUT: &str = r#"{"a":[1,2,3]}"#;

pub fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let home = Home::at(folder.path().join("home"));

    printer::note("\n1. Build the runtime, and then jq's image from pinned sources");
    // This program's package and features are selected too, so that cargo can reuse what it
    // compiled for it.
    let selection =
        ["-p", "ampoule", "-p", "ampoule-build", "--no-default-features", "--bin", "ampoule"];
    let program = cargo_program(&checkout::real()?, &selection, "ampoule")?;
    let (image, public_key) =
        build_image::for_development(&home, "jq".as_ref(), &folder.path().join("dist"))?;
    let shell = shell_in(folder.path())?;
    shell.set_var("AMPOULE_HOME", home.folder());
    let ampoule = |arguments: &[&str], input| show_and_run(&shell, &program, arguments, input);

    printer::note(
        "\n2. Trust the key, in a policy that only this demo uses and that allows emulation",
    );
    fs::write(
        home.policy_path(),
        "format = 1\n\n[isolation]\nminimum = \"microvm\"\nallow-emulation = true\n",
    )?;
    fs::copy(public_key, folder.path().join("demo.pub"))?;
    for arguments in [&["trust", "add", "demo.pub", "--name", "demo"][..], &["verify", "dist/jq"]] {
        ensure!(
            ampoule(arguments, None)?.status.success(),
            "the demo's own image was not accepted"
        );
    }

    printer::note("\n3. Run jq in a machine of its own");
    let call = ["run", "dist/jq", "--", ".a|add"];
    let output = ampoule(&call, Some(INPUT))?;
    ensure!(output.status.success() && output.stdout == b"6\n", "jq did not answer 6");

    printer::note("\n4. Change one bit of the image, and try again");
    let mut bytes = fs::read(image.join(IMAGE_FILE))?;
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(image.join(IMAGE_FILE), bytes)?;
    ensure!(
        ampoule(&call, Some(INPUT))?.status.code() == Some(126),
        "the changed image was not refused"
    );

    printer::note(
        "\nRefused with status 126, before any machine started. Next: `cargo xtask build-image jq`.",
    );
    Ok(())
}

/// Prints a command line of `ampoule` as a user would type it, and runs it.
fn show_and_run(
    shell: &Shell,
    ampoule: &Path,
    arguments: &[&str],
    input: Option<&str>,
) -> Result<Output> {
    let pipe = input.map(|text| format!("echo '{text}' | ")).unwrap_or_default();
    let words: Vec<_> = arguments.iter().map(shell_word).collect();
    printer::note(format_args!("$ {pipe}ampoule {}", words.join(" ")));
    // xshell would capture stderr as well, and the reader is meant to see it.
    let mut command = Command::from(cmd!(shell, "{ampoule} {arguments...}"));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    // A refusal may come before the input is read.
    let _ =
        child.stdin.take().map(|mut stdin| stdin.write_all(input.unwrap_or_default().as_bytes()));
    let output = child.wait_with_output()?;
    String::from_utf8_lossy(&output.stdout).lines().for_each(printer::result);
    Ok(output)
}
