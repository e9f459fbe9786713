//! Servers that the tests start, and clients for them.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};

use reqwest::Certificate;
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};

use super::{AUTHORITY, Host, Process, Run, Running, SHARED, checkout, eventually, runtime};

/// The bearer token that the tests' servers accept.
pub const TOKEN: &str = "0123456789abcdef0123456789abcdef";

/// A running `ampoule serve`, and an HTTP client for it.
pub struct Serving {
    pub running: Running,
    pub process: Process,
    pub url: String,
    pub client: Client,
    stderr: Arc<Mutex<String>>,
}

/// A running MCP client, `xtask/tests/mcp/client.py`, which a test drives through its stdio.
pub struct McpClient(Running);

impl Host {
    /// Returns a trusting host with the stock `tools` in its store, and [`TOKEN`] in the file
    /// `tokens` for the caller `alice`.
    pub fn with_stored_tools(tools: &[&str]) -> Self {
        let host = Self::trusting();
        tools.iter().for_each(|tool| drop(host.ampoule("add").arg(SHARED.stock(tool)).passes()));
        host.write("tokens", format!("\u{feff}# Our callers\r\n\r\n alice  {TOKEN} \r\n"));
        host
    }

    /// Starts `ampoule serve` with `options`, on a free loopback port.
    pub fn serve(&self, options: &str) -> Serving {
        Serving::start(
            &mut self.ampoule(&format!("serve --listen 127.0.0.1:0 --token-file tokens {options}")),
        )
    }

    /// Starts an MCP client that runs `ampoule mcp` with `options`.
    pub fn mcp(&self, options: &str) -> McpClient {
        McpClient::start(
            self.mcp_client("auto").arg(runtime()).arg("mcp").args(options.split_whitespace()),
        )
    }

    /// Returns the command of an MCP client in `mode`, to which the caller adds the server.
    pub fn mcp_client(&self, mode: &str) -> Command {
        let mut python = self.python("");
        python.arg(checkout().join("xtask/tests/mcp/client.py")).arg(mode);
        python
    }

    /// Returns what `ampoule calls` prints with `options`.
    pub fn calls(&self, options: &str) -> Vec<Value> {
        let printed = self.ampoule(&format!("calls {options}")).passes();
        printed.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Returns each complete record in `home/calls.jsonl`.
    pub fn logged_calls(&self) -> Vec<Value> {
        let log = self.read("home/calls.jsonl");
        log.split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

impl Serving {
    /// Starts the server, and returns once it is ready.
    pub fn start(command: &mut Command) -> Self {
        let mut running = command.start();
        let stderr = Arc::<Mutex<String>>::default();
        let lines = BufReader::new(running.child().stderr.take().unwrap()).lines();
        let collected = stderr.clone();
        std::thread::spawn(move || {
            lines
                .map_while(Result::ok)
                .for_each(|line| *collected.lock().unwrap() += &(line + "\n"))
        });
        let client = Client::builder()
            .no_proxy()
            .tls_certs_only([Certificate::from_der(AUTHORITY.der()).unwrap()])
            .tls_info(true)
            .timeout(std::time::Duration::from_secs(180))
            .build()
            .unwrap();
        let mut serving =
            Self { process: running.process(), running, url: String::new(), client, stderr };
        eventually("the server", || {
            assert!(!serving.stderr().contains("error:"), "{}", serving.stderr());
            serving.stderr().contains("offering").then_some(())
        });
        serving.url = serving
            .stderr()
            .lines()
            .find_map(|line| line.strip_prefix("listening on "))
            .unwrap()
            .into();
        serving
    }

    /// Returns what the server has written to stderr so far.
    pub fn stderr(&self) -> String {
        self.stderr.lock().unwrap().clone()
    }

    /// Returns a GET request for `path` that carries [`TOKEN`].
    pub fn get(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("{}{path}", self.url)).bearer_auth(TOKEN)
    }

    /// Returns a POST request for `path` that carries [`TOKEN`].
    pub fn post(&self, path: &str) -> RequestBuilder {
        self.client.post(format!("{}{path}", self.url)).bearer_auth(TOKEN)
    }

    /// Calls `tool` through the HTTP API, and returns the response's status and body.
    pub fn call(&self, tool: &str, call: Value) -> (u16, Value) {
        answer_to(self.post(&format!("/v1/tools/{tool}")).body(call.to_string()))
    }

    /// Returns the value of the metric `name`, labels included, or 0 if the server reports none.
    pub fn metric(&self, name: &str) -> f64 {
        let text = self.get("/metrics").send().unwrap().text().unwrap();
        text.lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
            .unwrap_or(0.0)
    }

    pub fn await_metric(&self, name: &str, value: f64) {
        eventually(name, || (self.metric(name) == value).then_some(()));
    }
}

/// Sends `request`, and returns the status and the body, which is null unless it is JSON.
pub fn answer_to(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().unwrap();
    (
        response.status().as_u16(),
        serde_json::from_slice(&response.bytes().unwrap()).unwrap_or_default(),
    )
}

impl McpClient {
    pub fn start(command: &mut Command) -> Self {
        Self(command.start())
    }

    /// Returns the tools that the server lists.
    pub fn tools(&mut self) -> Vec<Value> {
        self.ask(&json!({}))["tools"].as_array().unwrap().clone()
    }

    /// Returns the names of the tools that the server lists.
    pub fn names(&mut self) -> Vec<String> {
        self.tools().iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
    }

    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.ask(&json!({ "tool": tool, "arguments": arguments }))
    }

    pub fn resources(&mut self) -> Value {
        self.ask(&json!({ "resources": true }))["resources"].take()
    }

    pub fn read(&mut self, uri: &str) -> Value {
        self.ask(&json!({ "uri": uri }))
    }

    /// Makes the call, and cancels it once `meanwhile` returns.
    pub fn cancel(&mut self, tool: &str, arguments: Value, meanwhile: impl FnOnce(Process)) {
        self.send(&json!({ "tool": tool, "arguments": arguments, "cancel": true }));
        meanwhile(self.0.process());
        self.ask(&json!({}));
    }

    /// Makes the call, and cancels it once it has reported some progress.
    pub fn cancel_in_progress(&mut self, tool: &str, arguments: Value) {
        let first = self.ask(
            &json!({ "tool": tool, "arguments": arguments, "cancel": true, "progress": true }),
        );
        assert_eq!(first["progress"], 1.0, "{first}");
        self.ask(&json!({}));
    }

    pub fn process(&mut self) -> Process {
        self.0.process()
    }

    fn send(&mut self, request: &Value) {
        writeln!(self.0.child().stdin.as_ref().unwrap(), "{request}").unwrap();
    }

    /// Sends one request of `client.py`, and returns its result.
    pub fn ask(&mut self, request: &Value) -> Value {
        self.send(request);
        self.next_line()
    }

    /// Returns the next line that the client prints, which is a result or some progress.
    pub fn next_line(&mut self) -> Value {
        let line = self.0.first_line();
        serde_json::from_str(&line).unwrap_or_else(|_| {
            panic!("{}", std::io::read_to_string(self.0.child().stderr.take().unwrap()).unwrap())
        })
    }
}

impl Drop for McpClient {
    fn drop(&mut self) {
        // `wait` closes the client's stdin, which lets the client stop its own server.
        let _ = self.0.child().wait();
    }
}

/// Returns all the text of an MCP result.
pub fn text_of(result: &Value) -> String {
    let blocks = result["content"].as_array().unwrap_or_else(|| panic!("{result}"));
    blocks.iter().filter_map(|block| block["text"].as_str()).collect()
}

/// Starts an OCI registry on loopback, and returns its address and its process.
pub fn start_registry(host: &Host, extra_config: &str) -> (String, Running) {
    let address = free_address();
    let config = format!(
        "version: 0.1\nlog: {{level: error, accesslog: {{disabled: true}}}}\nhttp: {{addr: '{address}'}}\n\
         storage: {{filesystem: {{rootdirectory: {:?}}}}}\n{extra_config}",
        host.path("registry")
    );
    host.write("registry.yml", config);
    let mut registry = host.command("docker-registry", "serve registry.yml").start();
    // It logs an error for each blob that it lacks, and would stall once the pipe is full.
    let mut log = registry.child().stderr.take().unwrap();
    std::thread::spawn(move || std::io::copy(&mut log, &mut std::io::sink()));
    eventually("the registry", || TcpStream::connect(&address).ok());
    (address, registry)
}

/// Returns a free loopback address, for a program that cannot be asked to pick its own port.
pub fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}
