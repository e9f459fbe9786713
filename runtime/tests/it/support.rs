//! Runs the `ampoule` command in a temporary home.

use std::fs;
use std::path::Path;
use std::process::Command;

use ampoule_admission::sign::SigningKey;
use tempfile::TempDir;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../attestations/tests/fixtures");

/// A folder that is both the working directory and `AMPOULE_HOME`.
pub struct Host(pub TempDir);

impl Host {
    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// Returns a host with a copy of a home that was written in the first format.
    pub fn of_first_format() -> Self {
        let host = Self::empty();
        assert!(
            Command::new("cp")
                .arg("-r")
                .arg(fixture("format-1/."))
                .arg(host.0.path())
                .status()
                .unwrap()
                .success()
        );
        host
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ampoule"));
        command
            .args(words.split(' '))
            .env("AMPOULE_HOME", self.0.path())
            .current_dir(self.0.path());
        command
    }

    /// Runs the command, and returns its line, its stdout, its stderr and its status as one text.
    pub fn transcript(&self, words: &str) -> String {
        let output = self.command(words).output().unwrap();
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        let stderr: String =
            stderr.lines().map(|line| format!("! {line}").trim_end().to_owned() + "\n").collect();
        let text =
            format!("$ ampoule {words}\n{stdout}{stderr}[{}]\n", output.status.code().unwrap());
        text.replace(self.0.path().to_str().unwrap(), "$AMPOULE_HOME")
    }

    pub fn transcripts(&self, commands: &[&str]) -> String {
        commands.iter().map(|words| self.transcript(words)).collect::<Vec<_>>().join("\n")
    }
}

pub fn fixture(name: &str) -> std::path::PathBuf {
    Path::new(FIXTURES).join(name)
}

/// Makes a key, and has the host trust it as the signer `name`.
pub fn trusted_key(host: &Host, name: &str) -> SigningKey {
    let key = SigningKey::generate().unwrap();
    fs::write(
        host.0.path().join("key.pub"),
        format!("\u{feff}{}", key.public_key()).replace('\n', "\r\n"),
    )
    .unwrap();
    assert_passes(host, &format!("trust add key.pub --name {name}"));
    key
}

/// Runs the command, and asserts that it prints `text` on either stream and exits with `status`.
#[track_caller]
pub fn assert_prints(host: &Host, words: &str, text: impl ToString, status: u8) {
    let transcript = host.transcript(words);
    let reply = transcript.split_once('\n').unwrap().1;
    assert!(
        reply.contains(&text.to_string()) && reply.ends_with(&format!("[{status}]\n")),
        "{transcript}"
    );
}

#[track_caller]
pub fn assert_passes(host: &Host, words: &str) {
    assert_prints(host, words, "", 0);
}
