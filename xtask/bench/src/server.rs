//! Starts `ampoule serve`, and calls it over HTTP.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use reqwest::StatusCode;
use reqwest::blocking::Client;
use serde_json::{Value, json};

use crate::jobs::{ANSWER, FILTER, INPUT};

/// A server on a loopback port, which is stopped on drop.
pub struct Server {
    process: Child,
    url: String,
    client: Client,
}

/// A server that offers one tool, with its usual two ready sandboxes and its call log.
pub struct ToolServer {
    server: Server,
    token: String,
    tool: &'static str,
}

/// Returns a command that runs the runtime, with `home` and `words` that are split at spaces.
pub fn ampoule(home: &Path, words: &str) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?.with_file_name("ampoule"));
    command.args(words.split_whitespace()).env("AMPOULE_HOME", home);
    Ok(command)
}

/// Runs a command that must succeed, and returns its stdout without the last line break.
pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(
        output.status.success(),
        "{command:?} failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?.trim_end().into())
}

impl Server {
    /// Starts a server, and returns as soon as it listens.
    pub fn start(home: &Path, flags: &str) -> Result<Self> {
        let mut command = ampoule(home, &format!("serve --listen 127.0.0.1:0 {flags}"))?;
        let client = Client::builder().no_proxy().timeout(None).build()?;
        let mut server =
            Self { process: command.stderr(Stdio::piped()).spawn()?, url: String::new(), client };
        let stderr = server.process.stderr.take().context("the server has no stderr")?;
        let mut lines = BufReader::new(stderr).lines().map_while(Result::ok);
        let url = lines.find_map(|line| line.strip_prefix("listening on ").map(String::from));
        server.url = url.context("the server did not start")?;
        std::thread::spawn(move || lines.count());
        Ok(server)
    }

    /// Returns the status and the body of the answer to a GET.
    pub fn get(&self, token: &str, path: &str) -> Result<(StatusCode, Value)> {
        let response = self.client.get(format!("{}{path}", self.url)).bearer_auth(token).send()?;
        Ok((response.status(), serde_json::from_slice(&response.bytes()?).unwrap_or_default()))
    }

    pub fn await_readiness(&self) -> Result<()> {
        let started = Instant::now();
        while !self.get("", "/readyz")?.0.is_success() {
            ensure!(started.elapsed().as_secs() < 120, "the server did not become ready");
        }
        Ok(())
    }

    /// Makes the usual jq call, and returns its milliseconds, or `None` if the queue was full.
    pub fn call(&self, token: &str, tool: &str) -> Result<Option<f64>> {
        let (answer, time) =
            self.post(token, tool, &json!({ "args": [FILTER], "stdin": INPUT }))?;
        ensure!(answer["stdout"] == ANSWER || answer["code"] == "busy", "a call got {answer}");
        Ok((answer["stdout"] == ANSWER).then_some(time.as_secs_f64() * 1000.0))
    }

    fn post(&self, token: &str, tool: &str, call: &Value) -> Result<(Value, Duration)> {
        let request = self.client.post(format!("{}/v1/tools/{tool}", self.url)).bearer_auth(token);
        let started = Instant::now();
        let answer = request.body(call.to_string()).send()?.bytes()?;
        let time = started.elapsed();
        Ok((serde_json::from_slice(&answer)?, time))
    }
}

impl ToolServer {
    /// Starts a server in the new `home`, for the `image` that `key` has signed.
    pub fn start(
        home: &Path,
        key: &Path,
        image: &Path,
        tool: &'static str,
        flags: &str,
    ) -> Result<Self> {
        output_of(ampoule(home, "trust add")?.arg(key))?;
        output_of(ampoule(home, "add")?.arg(image))?;
        let token = output_of(&mut ampoule(home, "token create bench")?)?;
        let server =
            Self { server: Server::start(home, &format!("--timeout 5m {flags}"))?, token, tool };
        server.await_idle().map(|()| server)
    }

    /// Makes a call whose stdout must be right, and returns how long it took.
    pub fn time(&self, call: &Value, is_right: &dyn Fn(&str) -> bool) -> Result<Duration> {
        let (answer, time) = self.server.post(&self.token, self.tool, call)?;
        ensure!(
            answer["stdout"].as_str().is_some_and(is_right),
            "a call of {} got {answer}",
            self.tool
        );
        Ok(time)
    }

    /// Waits until both sandboxes are ready.
    pub fn await_idle(&self) -> Result<()> {
        let started = Instant::now();
        let Server { client, url, .. } = &self.server;
        let metrics =
            || client.get(format!("{url}/metrics")).bearer_auth(&self.token).send()?.text();
        while !metrics()?.contains("ampoule_sandboxes_ready 2\n") {
            ensure!(started.elapsed().as_secs() < 600, "{} has no sandboxes ready", self.tool);
            std::thread::sleep(Duration::from_millis(25));
        }
        Ok(())
    }

    pub fn process_id(&self) -> u32 {
        self.server.process.id()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
