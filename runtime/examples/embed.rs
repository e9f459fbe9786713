// Runs a tool from the store on this program's stdin: `embed jq add`.

use std::io;
use std::process::ExitCode;

use ampoule::attestations::Span;
use ampoule::{Capture, Home, Pool, PoolOptions, Request, Stdio};

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let mut words = std::env::args();
    let tool = words.nth(1).ok_or("name a tool, and then its arguments")?.parse()?;

    // Keep one pool for the program's life, and call it from any thread.
    let pool = Pool::new(Home::from_environment()?, PoolOptions::default())?;

    let request = Request {
        arguments: words.map(Into::into).collect(),
        timeout: Some(Span::seconds(30)),
        ..Request::default()
    };
    let stdout = Capture::default();
    let served =
        pool.call(&tool, request, Stdio::new(io::stdin(), stdout.clone(), io::stderr()))?;

    eprintln!("{} ran on {}", served.image.measurement(), served.outcome.backend);
    print!("{}", String::from_utf8_lossy(&stdout.bytes()));
    Ok(served.outcome.ending.status().into())
}
