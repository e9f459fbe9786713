//! The client's side of MCP, over any link to a server.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use ampoule_admission::manifest::mcp::ClientFeature;
use ampoule_admission::{ToolName, VerifiedImage};
use ampoule_base::json::count_values;
use ampoule_base::text::excerpt;
use serde_json::{Map, Value, json};

use super::{McpClient, ServerFault};
use crate::limits;

/// The newest version of MCP that has a handshake. A server may answer with an older one.
const WITH_HANDSHAKE: &str = "2025-11-25";
/// The version for a server that refuses the handshake. Each request then describes the client.
const WITHOUT_HANDSHAKE: &str = "2026-07-28";
const META_PREFIX: &str = "io.modelcontextprotocol/";
const METHOD_NOT_FOUND: i32 = -32601;
/// The error with which a server has the client send its user to a web page.
const ELICITATION_REQUIRED: i32 = -32042;
/// The most characters of a progress notification's message that are passed on.
const PROGRESS_MESSAGE: usize = 1000;

/// A request's result, or its JSON-RPC error.
pub(crate) type Answer = Result<Value, Value>;

/// Why a conversation went no further.
#[derive(Debug, PartialEq)]
pub(crate) enum Stop {
    /// The link has ended, or the call has. The link knows why.
    Link,
    Fault(ServerFault),
}

/// The server's stdin and stdout, within one call's time.
pub(crate) trait Link {
    fn send(&mut self, message: &Value);

    /// Waits for the next line of stdout.
    fn next_line(&mut self) -> Result<Vec<u8>, Stop>;

    /// Waits for the client's answer to a request of the server's, if one is to come.
    fn wait_for(&mut self, answer: &Receiver<Answer>) -> Result<Option<Answer>, Stop>;
}

/// What is remembered of a server from one call of a session to the next.
#[derive(Default)]
pub(crate) struct Peer {
    /// Its answer to the handshake, or to `server/discover`.
    pub(super) greeting: Option<Value>,
    has_no_handshake: bool,
    last_id: u64,
}

/// All that is said during one call.
pub(crate) struct Conversation<'a, L> {
    link: &'a mut L,
    pub(super) peer: &'a mut Peer,
    server: ToolName,
    client: Option<Arc<dyn McpClient>>,
    granted: BTreeSet<ClientFeature>,
    /// What the server is told that the client can do.
    pub(super) capabilities: Map<String, Value>,
    server_requests: usize,
    /// What the user should be told, whatever the answer is.
    pub notices: BTreeSet<String>,
}

impl Peer {
    /// Describes a server that has answered the handshake, and has been told nothing else.
    pub fn after_handshake() -> Self {
        Self { greeting: Some(json!({})), has_no_handshake: false, last_id: 1 }
    }

    pub fn had_handshake(&self) -> bool {
        !self.has_no_handshake
    }

    /// Returns the notification that cancels the latest request, if the server is past its start.
    pub fn cancellation(&self) -> Option<Value> {
        self.greeting.as_ref()?;
        Some(notification("notifications/cancelled", &json!({ "requestId": self.last_id })))
    }
}

impl<'a, L: Link> Conversation<'a, L> {
    pub fn new(
        link: &'a mut L,
        peer: &'a mut Peer,
        image: &VerifiedImage,
        client: Option<Arc<dyn McpClient>>,
    ) -> Self {
        let server = image.manifest().tool.name.clone();
        let granted = granted_features(image).collect();
        let capabilities = client_capabilities(image, client.as_deref());
        Self {
            link,
            peer,
            server,
            client,
            granted,
            capabilities,
            server_requests: 0,
            notices: BTreeSet::new(),
        }
    }

    /// Greets the server if nobody has, and then gets its answer to one request.
    pub fn request(&mut self, method: &str, first_params: &Value) -> Result<Answer, Stop> {
        self.greet()?;
        if self.peer.has_no_handshake && method == "ping" {
            return Ok(Ok(json!({})));
        }
        // With no handshake, a server asks its own questions by sending the request back.
        let mut params = first_params.clone();
        loop {
            let mut result = match self.exchange(method, params)? {
                Ok(result) if result["resultType"] == "input_required" => result,
                Err(error) if error["code"] == ELICITATION_REQUIRED => {
                    return Ok(self.require_grant(ClientFeature::Elicitation).and(Err(error)));
                }
                answer => return Ok(answer),
            };
            self.count_request()?;
            let mut responses = Map::new();
            for (key, request) in result["inputRequests"].as_object().into_iter().flatten() {
                match self.answer_server(request)? {
                    Ok(response) => responses.insert(key.clone(), response),
                    denied => return Ok(denied),
                };
            }
            params = first_params.clone();
            params["inputResponses"] = responses.into();
            if let state @ Value::String(_) = result["requestState"].take() {
                params["requestState"] = state;
            }
        }
    }

    pub fn greet(&mut self) -> Result<(), Stop> {
        if self.peer.greeting.is_some() {
            return Ok(());
        }
        let params = json!({ "protocolVersion": WITH_HANDSHAKE, "capabilities": self.capabilities, "clientInfo": client_info() });
        let greeting = match self.exchange("initialize", params)? {
            Ok(greeting) => {
                self.link.send(&notification("notifications/initialized", &json!({})));
                greeting
            }
            Err(refusal) => {
                self.peer.has_no_handshake = true;
                self.exchange("server/discover", json!({}))?.map_err(|_| {
                    self.notices.insert(format!(
                        "{} said: {}",
                        self.server,
                        excerpt(refusal.to_string())
                    ));
                    Stop::Fault(ServerFault::Handshake)
                })?
            }
        };
        self.peer.greeting = Some(greeting);
        Ok(())
    }

    /// Sends one request, and deals with all that the server says until it answers.
    fn exchange(&mut self, method: &str, mut params: Value) -> Result<Answer, Stop> {
        self.peer.last_id += 1;
        let id = self.peer.last_id;
        let listener = self
            .client
            .clone()
            .filter(|client| client.wants_progress() && self.peer.greeting.is_some());
        if listener.is_some() {
            params["_meta"]["progressToken"] = id.into();
        }
        if self.peer.has_no_handshake {
            let about = [
                ("protocolVersion", WITHOUT_HANDSHAKE.into()),
                ("clientCapabilities", self.capabilities.clone().into()),
                ("clientInfo", client_info()),
            ];
            about
                .into_iter()
                .for_each(|(key, value)| params["_meta"][format!("{META_PREFIX}{key}")] = value);
        }
        self.link.send(&json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }));

        loop {
            let mut message = self.next_message()?;
            match (message["method"].as_str(), message.get("id")) {
                (None, Some(answered)) if *answered == id => {
                    let result = message["result"].take();
                    return Ok(if result.is_object() {
                        Ok(result)
                    } else {
                        Err(message["error"].take())
                    });
                }
                (Some(_), Some(own_id)) => {
                    let (key, value) = match self.answer_server(&message)? {
                        Ok(result) => ("result", result),
                        Err(error) => ("error", error),
                    };
                    self.link.send(&json!({ "jsonrpc": "2.0", "id": own_id, key: value }));
                }
                (Some("notifications/progress"), None)
                    if message["params"]["progressToken"] == id =>
                {
                    listener
                        .iter()
                        .for_each(|client| client.report_progress(progress_of(&message["params"])));
                }
                // This is a late answer to a cancelled call, or a notification that nobody gets. Among
                // those is any that says that the server's lists have changed.
                _ => {}
            }
        }
    }

    /// Returns the next JSON-RPC message. Many servers print a banner as they start, so other lines
    /// are a fault only after the greeting.
    fn next_message(&mut self) -> Result<Value, Stop> {
        loop {
            let line = self.link.next_line()?;
            if count_values(&line) > limits::MCP_VALUES {
                return Err(Stop::Fault(ServerFault::MessageTooLarge));
            }
            match serde_json::from_slice(&line) {
                Ok(message) if is_json_rpc(&message) => return Ok(message),
                _ if self.peer.greeting.is_none() => {}
                _ => {
                    self.notices.insert(format!(
                        "{} wrote: {}",
                        self.server,
                        excerpt(line.trim_ascii())
                    ));
                    return Err(Stop::Fault(ServerFault::Noise));
                }
            }
        }
    }

    /// Answers a request of the server's, which reaches the client only if the policy grants that.
    fn answer_server(&mut self, request: &Value) -> Result<Answer, Stop> {
        self.count_request()?;
        let method = &request["method"];
        let Some(&feature) = ClientFeature::ALL.iter().find(|feature| method == feature.method())
        else {
            return Ok(if method == "ping" { Ok(json!({})) } else { refusal("Method not found") });
        };
        if let Err(denial) = self.require_grant(feature) {
            return Ok(Err(denial));
        }
        let client = self.client.as_ref().filter(|client| client.capability(feature).is_some());
        let pending = client.map(|client| client.ask(feature, request["params"].clone()));
        let answer = pending.map(|pending| self.link.wait_for(&pending)).transpose()?.flatten();
        Ok(answer
            .unwrap_or_else(|| refusal(&format!("The client does not offer {}", feature.name()))))
    }

    /// Fails with the error for the server unless the policy grants it `feature`, and tells the user.
    fn require_grant(&mut self, feature: ClientFeature) -> Answer {
        if self.granted.contains(&feature) {
            return Ok(Value::Null);
        }
        let server = &self.server;
        let name = feature.name();
        self.notices.insert(format!(
            "denied {server}'s request for {name}\n  hint: to allow it, add \"{server}\" to `{name}` in the policy's [mcp]"
        ));
        refusal(&format!("Ampoule's policy does not grant this server {name}"))
    }

    fn count_request(&mut self) -> Result<(), Stop> {
        self.server_requests += 1;
        let is_within = self.server_requests <= limits::MCP_REQUESTS;
        is_within.then_some(()).ok_or(Stop::Fault(ServerFault::TooManyRequests))
    }
}

fn granted_features(image: &VerifiedImage) -> impl Iterator<Item = ClientFeature> {
    let server = &image.manifest().tool.name;
    ClientFeature::ALL.iter().copied().filter(|feature| image.mcp_rules().grants(server, *feature))
}

/// Returns what the server of `image` is told that `client` can do.
pub(crate) fn client_capabilities(
    image: &VerifiedImage,
    client: Option<&dyn McpClient>,
) -> Map<String, Value> {
    let offered =
        |feature: ClientFeature| Some((feature.name().into(), client?.capability(feature)?));
    granted_features(image).filter_map(offered).collect()
}

fn refusal(message: &str) -> Answer {
    Err(json!({ "code": METHOD_NOT_FOUND, "message": message }))
}

/// Returns only what MCP defines of a progress notification, since those may wait for a slow client.
fn progress_of(params: &Value) -> Value {
    let message = params["message"]
        .as_str()
        .map(|text| String::from_iter(text.chars().take(PROGRESS_MESSAGE)));
    json!({ "progress": params["progress"].as_f64(), "total": params["total"].as_f64(), "message": message })
}

fn is_json_rpc(message: &Value) -> bool {
    let error = &message["error"];
    let is_error = error["code"].is_i64() && error["message"].is_string();
    message["jsonrpc"] == "2.0"
        && (message["method"].is_string() || message["result"].is_object() || is_error)
}

fn notification(method: &str, params: &Value) -> Value {
    json!({ "jsonrpc": "2.0", "method": method, "params": params })
}

/// Names this client. The version is fixed, so that no release changes what a server lists.
fn client_info() -> Value {
    json!({ "name": "ampoule", "version": "1" })
}
