//! What surrounds a scan: the statements that it rests on, and its signature. `ampoule-scanner`
//! does the scanning.

pub mod inputs;
pub mod signing;
