//! Calls that cannot be made as they were asked for.

use std::io;
use std::path::PathBuf;

use ampoule_admission::ToolName;
use ampoule_admission::egress::EgressRule;
use ampoule_admission::manifest::Platform;
use ampoule_base::text::{excerpt, list, printable, printable_path};
use ampoule_base::{Architecture, InvalidValue, Size, Span};
use ampoule_gateway::GatewayError;
use ampoule_store::ImageRef;

use crate::limits;

/// A mistake in a call, which the caller can correct.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RequestError {
    /// The image's guest speaks a protocol that this release does not.
    #[error(
        "the image speaks guest protocol {found}, and this release up to {newest}; upgrade Ampoule"
    )]
    UnknownProtocol {
        /// The image's protocol version.
        found: u32,
        /// The newest version that this release speaks.
        newest: u32,
    },
    /// The call asks for more than the signed manifest allows.
    #[error(
        "the image allows {allowed} of {resource}, not {wanted}\n  \
         hint: a call can only lower a signed limit; raise it in the recipe and build again"
    )]
    LimitTooHigh {
        /// The limit: `time`, `memory` or `output`.
        resource: &'static str,
        /// The image's limit, with its unit.
        allowed: String,
        /// What the call asked for, with its unit.
        wanted: String,
    },
    /// No guest could run within the limits that the call asks for.
    #[error("{reason}")]
    LimitTooLow {
        /// What `Limits::check` found.
        reason: String,
    },
    /// The call asks for more time than the operator grants.
    #[error("this server allows a call {granted}, not {wanted}")]
    TimeNotGranted {
        /// The most that the operator grants.
        granted: Span,
        /// What the call asked for.
        wanted: Span,
    },
    /// The call asks for a host that the operator does not grant.
    #[error("this server does not allow a call to reach {rule}")]
    HostNotGranted {
        /// What the call asked for.
        rule: EgressRule,
    },
    /// The call allows a host to an image that has no network.
    #[error(transparent)]
    Egress(GatewayError),
    /// An argument holds a NUL byte.
    #[error("an argument cannot hold a NUL byte; pass it on stdin")]
    NulInArgument,
    /// An argument is too long, or all of them together are.
    #[error(
        "arguments are limited to {each} each and {total} in all; pass the text as a file or on stdin"
    )]
    ArgumentsTooLong {
        /// The longest single argument.
        each: Size,
        /// The limit on all arguments together.
        total: Size,
    },
    /// The caller sets a variable that the manifest does not list.
    #[error(
        "{tool} does not let a caller set `{}`; its signed manifest lists {}\n  \
         hint: add the name to `variables` in its recipe, and build it again",
        excerpt(name),
        if allowed.is_empty() { "no variable".into() } else { printable(list(allowed)) }
    )]
    VariableNotListed {
        /// The tool that was called.
        tool: ToolName,
        /// The variable that the caller sets.
        name: String,
        /// The variables that the manifest lists.
        allowed: Vec<String>,
    },
    /// The caller sets a variable in which an MCP server has the dummy of a secret.
    #[error(
        "{tool} must never hold the secret in {name}\n  hint: pass `--secret {name}=ORIGIN` to `ampoule mcp`, in place of `--env`"
    )]
    VariableIsSecret {
        /// The tool that was called.
        tool: ToolName,
        /// The variable, as the manifest names it.
        name: String,
    },
    /// A variable's value holds a NUL byte.
    #[error("the variable `{}` cannot hold a NUL byte; pass the value as a file", excerpt(name))]
    NulInVariable {
        /// The variable's name.
        name: String,
    },
    /// The caller's variables are too long together.
    #[error("variables are limited to {total} in all; pass the text as a file or on stdin")]
    VariablesTooLong {
        /// The limit on all variables together.
        total: Size,
    },
    /// The stdin of a call on an MCP server is no request that it can be sent.
    #[error(
        "{tool} is an MCP server, and its stdin is not a request: {cause}\n  \
         hint: have a client start `ampoule mcp {tool}`, or write one request like {}",
        r#"{"method": "tools/call", "params": {"name": "NAME", "arguments": {}}}"#
    )]
    NotAnMcpRequest {
        /// The image's tool.
        tool: ToolName,
        /// What is wrong with it, escaped.
        cause: String,
    },
    /// The request is for something that an MCP server's signed listing lacks.
    #[error("{tool}'s signed listing has no {kind} `{}`{advice}", excerpt(name))]
    NotListed {
        /// The image's tool.
        tool: ToolName,
        /// `tool`, `prompt` or `resource`.
        kind: &'static str,
        /// What was asked for.
        name: String,
        /// A suggestion of a name that is listed, or nothing.
        advice: String,
    },
    /// The call is for an MCP server, or has folders, and the image is of another kind.
    #[error("{tool} is not an MCP server\n  hint: `cargo xtask new-recipe --mcp` seals one")]
    NotAnMcpServer {
        /// The image's tool.
        tool: ToolName,
    },
    /// A folder cannot have the path in the guest that it is given.
    #[error("{reason}")]
    BadFolder {
        /// What is wrong with the path.
        reason: String,
    },
    /// No further sandbox can be kept for a session.
    #[error(
        "{limit} sessions of MCP servers are open already\n  \
         hint: wait for one to end, or raise `{setting}` in the policy's [mcp]"
    )]
    TooManySessions {
        /// The policy's setting.
        setting: &'static str,
        /// Its value.
        limit: usize,
    },
    /// An input holds a secret that the gateway keeps from the guest.
    #[error(
        "{} holds one of the policy's secrets; move the secret, or pass less",
        printable_path(path)
    )]
    SecretInInput {
        /// The input on the host.
        path: PathBuf,
    },
    /// An input's name is empty or absolute, or has `..` in it.
    #[error(
        "`{}` cannot name an input; write NAME=PATH, with a relative NAME and no `..`",
        printable_path(name)
    )]
    BadInputName {
        /// The name as it was given.
        name: PathBuf,
    },
    /// Two inputs have one name.
    #[error("{} is the name of two inputs; give one another with NAME=PATH", printable_path(name))]
    DuplicateInput {
        /// The name under `/input`.
        name: PathBuf,
    },
    /// An input folder holds a device, a pipe or a socket.
    #[error(
        "{} is a device, a pipe or a socket, which an input folder cannot hold\n  \
         hint: remove it, or pass the files that you need one by one",
        printable_path(path)
    )]
    SpecialFile {
        /// The file on the host.
        path: PathBuf,
    },
    /// A folder that is an input holds a link to something outside it.
    #[error(
        "{} is a link that leads out of the input folder; remove it, or pass a folder that holds its target too",
        printable_path(path)
    )]
    LinkLeavesInput {
        /// The link on the host.
        path: PathBuf,
    },
    /// An input's name is too long or too deeply nested.
    #[error(
        "{} is over the limits on a path: {} folders deep, {} bytes",
        printable_path(name),
        limits::PATH_DEPTH,
        limits::PATH_BYTES
    )]
    InputPathTooLong {
        /// The name under `/input`.
        name: PathBuf,
    },
    /// The inputs hold too many files and folders.
    #[error(
        "{} is over the limit of {} input files and folders",
        printable_path(name),
        limits::INPUT_ENTRIES
    )]
    TooManyInputs {
        /// The first entry that did not fit.
        name: PathBuf,
    },
    /// The input files are too large together.
    #[error(
        "the input files are over this call's limit of {limit}\n  \
         hint: stdin is streamed, and has no such limit"
    )]
    InputsTooLarge {
        /// The most that this call may take.
        limit: Size,
    },
    /// An input, a share or the output folder cannot be used.
    #[error("cannot {action} {}: {source}", printable_path(path))]
    UnusablePath {
        /// What was being done, such as "read the input".
        action: &'static str,
        /// The path on the host.
        path: PathBuf,
        /// Why it cannot be used.
        source: io::Error,
    },
    /// The call's stdin failed.
    #[error("cannot read stdin: {source}")]
    Stdin {
        /// The stream's error.
        source: io::Error,
    },
    /// The call has a share, which the image's manifest does not allow.
    #[error(
        "{tool}'s image cannot mount a share\n  \
         hint: copy the folder in with `--input`, or set `shares = true` in the recipe"
    )]
    ImageHasNoShares {
        /// The image's tool.
        tool: ToolName,
    },
    /// The call has more shares than a machine has devices for.
    #[error("a call takes at most {} shares; share a folder above them", limits::SHARES)]
    TooManyShares,
    /// The call has a share, which this back end cannot mount.
    #[error(
        "{backend} cannot share a folder\n  \
         hint: use `--backend {alternative}`, or copy it in with `--input`"
    )]
    BackendHasNoShares {
        /// The back end's name.
        backend: &'static str,
        /// A back end that can.
        alternative: &'static str,
    },
    /// An accelerator was chosen for a back end that starts no virtual machine.
    #[error("{backend} is no virtual machine; leave out `--accel`")]
    AccelWithoutVm {
        /// The back end's name.
        backend: &'static str,
    },
    /// Emulation was chosen for a back end that has none.
    #[error("{backend} needs KVM; only `--backend {alternative}` can emulate")]
    CannotEmulate {
        /// The back end, as prose names it.
        backend: &'static str,
        /// A back end that can emulate.
        alternative: &'static str,
    },
    /// The back end runs only Linux images, and this one is WebAssembly.
    #[error(
        "{tool} is a WebAssembly image, which {backend} cannot run; leave out `--backend` and `--accel`"
    )]
    NeedsLinuxImage {
        /// The image's tool.
        tool: ToolName,
        /// The back end's name.
        backend: &'static str,
    },
    /// The image was built for another processor than the host's.
    #[error(
        "{tool} is an image for {platform}, and this host is {host}\n  \
         hint: get one that was built for this host; to try this one, `--accel tcg` emulates its \
         processor, which is slow and is not a security boundary"
    )]
    OtherArchitecture {
        /// The image's tool.
        tool: ToolName,
        /// The image's platform.
        platform: Platform,
        /// The host's architecture.
        host: Architecture,
    },
    /// The image's guest is older than this back end can run.
    #[error("{tool}'s image is too old for {backend}; build it again")]
    ImageTooOld {
        /// The image's tool.
        tool: ToolName,
        /// The back end, as prose names it.
        backend: &'static str,
    },
    /// A back end's program was asked for, and it runs inside this process.
    #[error("{backend} needs no other program")]
    NoProgram {
        /// The back end, as prose names it.
        backend: &'static str,
    },
    /// An environment variable holds something unusable.
    #[error("{name}: {source}")]
    BadVariable {
        /// The variable's name.
        name: &'static str,
        /// What is wrong with its value.
        source: InvalidValue,
    },
    /// The image or the policy changed while a sandbox was being prepared for it.
    #[error("{image} or the policy has just changed; try again")]
    Changed {
        /// The image as it was named.
        image: ImageRef,
    },
}

/// A back end that isolates less than the image or the policy demands.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FloorError {
    /// The tool must have a microVM.
    #[error("{backend} is too weak for {tool}: {demanded_by} asks for a microVM")]
    NeedsMicrovm {
        /// The image's tool.
        tool: ToolName,
        /// The back end, as prose names it.
        backend: &'static str,
        /// The manifest, or the setting of the policy, that says so.
        demanded_by: &'static str,
    },
    /// The policy does not let this tool run as WebAssembly.
    #[error(
        "WebAssembly is too weak for {tool}: the policy's {rule}\n  hint: use the tool's Linux image"
    )]
    WasmForbidden {
        /// The image's tool.
        tool: ToolName,
        /// The setting that says so.
        rule: &'static str,
    },
    /// The back end has no kernel to offer a Linux image.
    #[error(
        "{tool} is a Linux image, which needs gVisor or a microVM\n  \
         hint: `--backend {backend}` runs images that were built for it, such as jq-wasm"
    )]
    NeedsKernel {
        /// The image's tool.
        tool: ToolName,
        /// The back end's name.
        backend: &'static str,
    },
}

impl RequestError {
    pub(crate) fn unusable_path(
        action: &'static str,
        path: &std::path::Path,
        source: io::Error,
    ) -> Self {
        Self::UnusablePath { action, path: path.into(), source }
    }
}
