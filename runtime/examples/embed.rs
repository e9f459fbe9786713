// Runs a tool from the store on this program's stdin: `embed jq add`.

use std::io;
use std::process::ExitCode;

use ampoule::base::Span;
use ampoule::engine::{CallLog, Capture, Pool, PoolOptions, Request, Stdio};
use ampoule::store::Home;

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let mut words = std::env::args();
    let tool = words.nth(1).ok_or("name a tool, and then its arguments")?.parse()?;

    // Keep one pool for the program's life, and call it from any thread.
    let home = Home::from_environment()?;
    let mut options = PoolOptions::default();
    options.grants.timeout = Some(Span::seconds(30));
    options.call_log = Some(CallLog::in_home(&home));
    let pool = Pool::new(home, options)?;

    let mut request = Request::default();
    request.arguments = words.map(Into::into).collect();
    let stdout = Capture::default();
    let served =
        pool.call(&tool, request, Stdio::new(io::stdin(), stdout.clone(), io::stderr()))?;

    eprintln!("{} ran on {}", served.image.measurement(), served.outcome.backend);
    print!("{}", String::from_utf8_lossy(&stdout.bytes()));
    Ok(served.outcome.ending.status().into())
}
