//! The flags that pick calls from a log. A call must match each flag, in any of its values.

use ampoule_admission::ToolName;
use ampoule_base::{InvalidValue, Span};
use ampoule_engine::LoggedCall;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

#[derive(clap::Args)]
pub struct Filter {
    /// Only this caller's calls
    #[arg(long = "caller", value_name = "NAME")]
    callers: Vec<String>,
    /// Only calls of this tool, whether or not it ran
    #[arg(long = "tool", value_name = "NAME")]
    tools: Vec<ToolName>,
    /// Only calls from this time on: 2026-12-31, 2026-12-31T09:30 (both UTC), RFC 3339, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Only calls before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    /// Only calls that ended so
    #[arg(long = "outcome", value_name = "OUTCOME", value_delimiter = ',')]
    outcomes: Vec<Outcome>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Outcome {
    /// The tool exited with 0
    Ok,
    /// The tool exited with another status, or a signal or a forbidden system call ended it
    Error,
    /// A limit ended the tool
    Limit,
    /// The policy refused the image
    Refused,
    /// The call could not be made, or was lost, cancelled or interrupted
    Failed,
    /// Its caller cancelled it
    Cancelled,
    /// Its server or command was killed while the tool ran
    Interrupted,
}

impl Filter {
    pub fn matches(&self, call: &LoggedCall<'_>) -> bool {
        fn is_any<T>(wanted: &[T], is_match: impl Fn(&T) -> bool) -> bool {
            wanted.is_empty() || wanted.iter().any(is_match)
        }
        // A call that was refused has only the name that its caller gave.
        let tool =
            call.tool.as_ref().map(ToolName::as_str).or_else(|| call.image.split('@').next());
        is_any(&self.callers, |caller| *caller == call.caller)
            && is_any(&self.tools, |wanted| Some(wanted.as_str()) == tool)
            && is_any(&self.outcomes, |outcome| outcome.is_of(call))
            && self.since.is_none_or(|since| call.time.is_some_and(|time| time >= since))
            && self.until.is_none_or(|until| call.time.is_some_and(|time| time < until))
    }
}

impl Outcome {
    fn is_of(self, call: &LoggedCall<'_>) -> bool {
        let kind = call.ending_kind();
        match self {
            Self::Ok => kind == "exited" && call.status == Some(0),
            Self::Error => call.status > Some(0) && !["limit", "refused", "failed"].contains(&kind),
            Self::Limit => kind == "limit",
            Self::Refused => kind == "refused",
            Self::Failed => kind == "failed",
            Self::Cancelled => call.error_code() == Some("cancelled"),
            Self::Interrupted => call.error_code() == Some("interrupted"),
        }
    }
}

fn time(text: &str) -> Result<Timestamp, InvalidValue> {
    let text = text.trim();
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let ago = || Timestamp::now().checked_sub(text.parse::<Span>().ok()?.duration()).ok();
    let time = text.parse().ok().or_else(in_utc).or_else(ago);
    time.ok_or_else(|| {
        InvalidValue::new(text, "a time such as 2026-12-31, 2026-12-31T09:30Z or 2h")
    })
}
