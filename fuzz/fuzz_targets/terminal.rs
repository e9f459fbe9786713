//! Checks that no output, however it is split, reaches a terminal with a control sequence in it.
#![no_main]

use std::io::Write;

#[path = "../../runtime/src/bin/ampoule/terminal.rs"]
mod terminal;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut shown = Vec::new();
    let mut terminal = terminal::Escaping::new(&mut shown);
    for piece in bytes.split(|&byte| byte == b'|') {
        terminal.write_all(piece).expect("memory");
    }
    drop(terminal);
    let shown = String::from_utf8(shown).expect("only text");
    assert!(shown.chars().all(|c| !c.is_control() || "\n\t".contains(c)));
});
