//! Offers the tools, prompts and resources of sealed MCP servers.
//!
//! `listing` takes all that a client is told from the signed manifest. A request becomes an ordinary
//! call of the service, `client` carries what the server says to the client meanwhile, and `answer`
//! makes the reply.

mod answer;
mod client;
pub mod listing;

use std::sync::Arc;

use ampoule_base::Digest;
use ampoule_engine::McpOptions;
use rmcp::model::{InputRequiredResult, InputResponses};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer};
use serde_json::{Value, json};

pub use self::answer::Answer;
pub use self::client::WaitingCalls;
use self::client::{InFlight, Step};
use super::reply;
use crate::call::CallRequest;
use crate::callers::Caller;
use crate::failure::LoggedFailure;
use crate::files::Source;
use crate::service::Service;

/// The key in `_meta` by which a caller keeps several sessions of one stateful server apart.
const SESSION_KEY: &str = "ampoule/session";

/// One request of a client's, for the sealed `server`.
pub struct Forwarded {
    pub server: String,
    pub method: &'static str,
    pub params: Value,
    /// The state and the answers with which the client repeats a request that was sent back to it.
    pub resumption: Option<(String, InputResponses)>,
}

/// What a client gets for one request.
pub enum Response {
    Finished(Result<Answer, LoggedFailure>),
    /// The server is waiting for the client to answer a request of its own.
    InputRequired(InputRequiredResult),
}

/// Makes the call, or goes on with one that `waiting` has, until it ends or needs the client.
pub async fn forward(
    service: &Arc<Service>,
    waiting: &WaitingCalls,
    caller: Caller,
    context: &RequestContext<RoleServer>,
    Forwarded { server, method, params, resumption }: Forwarded,
) -> Result<Response, ErrorData> {
    let owner = caller.name.clone();
    let mut call = match resumption {
        Some((state, responses)) => waiting.resume(&owner, &state, responses)?,
        None => InFlight::start(context, |client| {
            let mut mcp = McpOptions::default();
            mcp.client = Some(client);
            mcp.session = context
                .meta
                .get(SESSION_KEY)
                .map(|name| Digest::of(name.to_string()).hex())
                .unwrap_or_default();
            let request = CallRequest {
                stdin: Some(Source::Bytes(
                    json!({ "method": method, "params": params }).to_string().into(),
                )),
                receipt: reply::wants_receipt(context),
                mcp: Some(mcp),
                ..CallRequest::default()
            };
            let takes_links = reply::takes_links(context);
            let service = service.clone();
            async move {
                service
                    .call(
                        &caller,
                        &server,
                        || Ok(request),
                        move |service, call| Ok(Answer::of(service, call, takes_links)?),
                    )
                    .await
            }
        }),
    };
    Ok(match call.run(context).await {
        Step::Finished(finished) => Response::Finished(finished),
        Step::Asks(question) => Response::InputRequired(waiting.park(owner, call, question)?),
    })
}
