//! Carries a sealed server's progress and its own requests to the client, while a call runs.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, mpsc};

use ampoule_admission::manifest::mcp::ClientFeature;
use ampoule_base::{Digest, lock, random_bytes};
use ampoule_engine::McpClient;
use rmcp::model::{InputRequiredResult, InputResponses, ProtocolVersion};
use rmcp::service::{RequestContext, ServiceError};
use rmcp::{ErrorData, RoleServer};
use serde_json::{Value, json};
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio::task::JoinSet;

use super::answer::Answer;
use crate::failure::{Failure, LoggedFailure};

/// How many progress notifications wait for a slow client. Further ones are dropped.
const QUEUED_PROGRESS: usize = 256;
/// The key of the one request in an [`InputRequiredResult`].
const REQUEST_KEY: &str = "request";

type Finished = Result<Answer, LoggedFailure>;

/// The engine's end of the way to the client.
#[derive(Debug)]
struct Client {
    capabilities: Value,
    wants_progress: bool,
    progress: Sender<Value>,
    questions: Sender<Question>,
}

/// A request of the server's, which the policy grants.
#[derive(Debug)]
pub struct Question {
    request: Value,
    answer: mpsc::Sender<Result<Value, Value>>,
}

/// A call that is running. Dropping it cancels the call.
pub struct InFlight {
    task: JoinSet<Finished>,
    progress: Receiver<Value>,
    questions: Receiver<Question>,
}

/// How far a call has got.
pub enum Step {
    Finished(Finished),
    /// The server asks something of a client that can be asked only by sending its request back.
    Asks(Question),
}

/// The calls that wait for a client to repeat its request, by the random state that it was given.
/// Each still has its place in the queue, and its time limit.
#[derive(Default)]
pub struct WaitingCalls(Mutex<BTreeMap<String, (String, InFlight, Question)>>);

impl McpClient for Client {
    fn capability(&self, feature: ClientFeature) -> Option<Value> {
        self.capabilities.get(feature.name()).cloned()
    }

    fn wants_progress(&self) -> bool {
        self.wants_progress
    }

    fn report_progress(&self, params: Value) {
        let _ = self.progress.try_send(params);
    }

    fn ask(&self, feature: ClientFeature, params: Value) -> mpsc::Receiver<Result<Value, Value>> {
        let mut params = params.as_object().cloned().unwrap_or_default();
        // With this, a server could have the model see what other servers have said.
        params.remove("includeContext");
        let (answer, answered) = mpsc::channel();
        let _ = self.questions.try_send(Question {
            request: json!({ "method": feature.method(), "params": params }),
            answer,
        });
        answered
    }
}

impl InFlight {
    /// Starts the call that `make` returns for the client of `context`.
    pub fn start<F: Future<Output = Finished> + Send + 'static>(
        context: &RequestContext<RoleServer>,
        make: impl FnOnce(Arc<dyn McpClient>) -> F,
    ) -> Self {
        let (to_progress, progress) = channel(QUEUED_PROGRESS);
        let (to_questions, questions) = channel(1);
        let mut task = JoinSet::new();
        task.spawn(make(Arc::new(Client {
            capabilities: json!(context.client_capabilities()),
            wants_progress: context.meta.get_progress_token().is_some(),
            progress: to_progress,
            questions: to_questions,
        })));
        Self { task, progress, questions }
    }

    /// Serves the call until it ends, or until its client has to be sent the request back.
    pub async fn run(&mut self, context: &RequestContext<RoleServer>) -> Step {
        let sends_back = context
            .protocol_version()
            .is_some_and(|version| version >= ProtocolVersion::NO_INITIALIZE);
        let mut asking = JoinSet::new();
        loop {
            tokio::select! {
                biased;
                Some(mut params) = self.progress.recv() => {
                    params["progressToken"] = json!(context.meta.get_progress_token());
                    if let Ok(params) = serde_json::from_value(params) {
                        let _ = context.peer.notify_progress(params).await;
                    }
                }
                Some(question) = self.questions.recv() => {
                    if sends_back {
                        return Step::Asks(question);
                    }
                    asking.spawn(question.ask(context.peer.clone()));
                }
                Some(finished) = self.task.join_next() => {
                    return Step::Finished(finished.unwrap_or_else(|error| Err(io::Error::other(error).into())));
                }
            }
        }
    }
}

impl Question {
    /// Sends the request to a client that takes requests.
    async fn ask(self, client: rmcp::Peer<RoleServer>) {
        let Ok(request) = serde_json::from_value(self.request) else { return };
        let _ = self.answer.send(match client.send_request(request).await {
            Ok(result) => Ok(json!(result)),
            Err(ServiceError::McpError(error)) => Err(json!(error)),
            Err(_) => return,
        });
    }
}

impl WaitingCalls {
    /// Keeps `call` for `caller`, and returns the result that puts `question` to their client.
    pub fn park(
        &self,
        caller: String,
        call: InFlight,
        question: Question,
    ) -> Result<InputRequiredResult, ErrorData> {
        let failed = |error| ErrorData::internal_error(Failure::Io(error).message(), None);
        let state = Digest::of(random_bytes::<32>().map_err(failed)?).hex();
        let result = json!({ "resultType": "input_required", "inputRequests": { REQUEST_KEY: question.request }, "requestState": state });
        let result = serde_json::from_value(result).map_err(|_| {
            ErrorData::internal_error("the server made a request that MCP does not allow", None)
        })?;
        let mut waiting = lock(&self.0);
        waiting.retain(|_, (_, call, _)| !call.questions.is_closed());
        waiting.insert(state, (caller, call, question));
        Ok(result)
    }

    /// Gives the client's answer to the call that waits under `state`, and returns that call.
    pub fn resume(
        &self,
        caller: &str,
        state: &str,
        mut responses: InputResponses,
    ) -> Result<InFlight, ErrorData> {
        let mut waiting = lock(&self.0);
        let is_theirs = waiting.get(state).is_some_and(|(owner, ..)| owner == caller);
        let Some((_, call, question)) = is_theirs.then(|| waiting.remove(state)).flatten() else {
            return Err(ErrorData::invalid_params(
                "no call of yours waits for this answer; it may have reached its time limit",
                None,
            ));
        };
        let _ = responses.remove(REQUEST_KEY).map(|response| question.answer.send(Ok(response)));
        Ok(call)
    }
}
