//! `ampoule mcp`, `ampoule serve` and their call log.

mod call_log;
mod files;
mod http;
mod mcp;
