//! `ampoule run jq` behaves as the same jq does outside a VM.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;

use ampoule_test_support::host::*;

#[track_caller]
fn assert_same_as_outside(cases: &[(&[&str], &[u8])]) {
    let host = Host::trusting();
    host.extract(&SHARED.stock("jq"), "/bin/jq");
    for (arguments, input) in cases {
        let outside =
            host.command("jq", "").env("PATH", host.path("bin")).args(*arguments).with_stdin(input);
        assert_eq!(
            host.run(SHARED.jq(), "", arguments).with_stdin(input),
            outside,
            "{arguments:?}"
        );
    }
}

#[test]
fn core_jq_adds_numbers() {
    let ran = Host::trusting().run(SHARED.jq(), "", &[".a|add"]).with_stdin(b"{\"a\":[1,2,3]}\n");
    assert_eq!(ran, Ran { status: 0, stdout: b"6\n".into(), stderr: String::new() });
}

#[test]
fn core_an_image_that_was_changed_is_refused() {
    let host = Host::trusting();
    host.copy(SHARED.jq(), "jq");
    let mut image = std::fs::read(host.path("jq/image.tar.zst")).unwrap();
    let middle = image.len() / 2;
    image[middle] ^= 1;
    host.write("jq/image.tar.zst", image);
    host.run("./jq", "", &["-n", "1"]).fails(126, "no trusted signature covers this image");
}

#[test]
fn filters_and_arguments_stay_text() {
    let document = r#"{"a b": "it's \"x\"", "é": "日本語 🦀"}"#.as_bytes();
    assert_same_as_outside(&[
        (&["-r", ".[\"a b\"] # it's a comment\n| ascii_upcase, \"$HOME; `id`\""], document),
        (&[r#".["é"] | [length, test("\\p{Han}+"), @base64, gsub("本"; "—")]"#], document),
        (&["-n", "$ARGS.positional", "--args", "--", "", " ", "--", "--accel", "a\nb", "\\"], b""),
        (&["-c", "--stream", "--slurp", ".", "/dev/stdin"], document),
        (&["-n", "0 | localtime, strftime(\"%Y\"), (1e3 | sqrt), input_line_number"], b""),
        (&["--version"], b""),
    ]);
}

#[test]
fn failures_have_jqs_own_status_and_message() {
    assert_same_as_outside(&[
        (&["-e", ".missing"], b"{}"),
        (&["--no-such-flag"], b""),
        (&[".", "absent.json"], b""),
        (&["1 +"], b"{}"),
        (&["-e", "empty"], b"{}"),
        (&["."], b"1 {\"cut"),
        (&["-n", "\"why\" | debug | halt_error(126)"], b""),
    ]);
}

#[test]
fn stdin_may_be_empty_closed_or_never_ending() {
    assert_same_as_outside(&[(&["."], b""), (&["--raw-input", "--slurp", "."], b"\0\xff\r\n")]);
    let host = Host::trusting();
    let closed = wrapped(
        &["sh", "-c", "exec \"$@\" <&-", "sh"],
        &host.run(SHARED.jq(), "", &["-s", "length"]),
    )
    .passes();
    assert_eq!(closed.text(), "0\n");

    let mut call = host.run(SHARED.jq(), "", &["-n", "1"]).start();
    let _held_open = call.child().stdin.take();
    assert_eq!(call.finish().ended(0, "").text(), "1\n");
}

#[test]
fn an_argument_need_not_be_utf8_and_may_be_long() {
    let host = Host::trusting();
    let ran = host
        .run(
            SHARED.jq(),
            "",
            &["-n", "$ARGS.positional[] | length", "--args", &"x".repeat(100_000)],
        )
        .arg(OsStr::from_bytes(b"a\xffb"))
        .passes();
    assert_eq!(ran.text(), "100000\n3\n");
}

#[test]
fn a_50_mb_document_gives_the_same_answer() {
    let record = |id| {
        format!(r#"{{"id":{id},"name":"user é {id}","tags":["a","b"],"note":"{:>120}"}}"#, id * 7)
    };
    let document = format!("[{}]", (0..280_000).map(record).collect::<Vec<_>>().join(","));
    assert!(document.len() > 50_000_000);
    assert_same_as_outside(&[(&["-c", "length, .[-1], (map(.id) | add)"], document.as_bytes())]);
}

#[test]
fn head_ends_the_call_as_it_would_end_jq() {
    let host = Host::trusting();
    let mut call = host.run(SHARED.jq(), "", &["-n", "range(infinite)"]).start();
    assert_eq!(call.first_line(), "0\n");
    drop(call.child().stdout.take());
    assert_eq!(call.finish(), Ran { status: 141, stdout: Vec::new(), stderr: String::new() });
}

#[test]
fn core_output_arrives_while_stdin_is_still_open() {
    let host = Host::trusting();
    let mut call = host.run(SHARED.jq(), "", &["--unbuffered", ". + 1"]).start();
    for number in 0..3 {
        writeln!(call.child().stdin.as_ref().unwrap(), "{number}").unwrap();
        assert_eq!(call.first_line(), format!("{}\n", number + 1));
    }
    call.finish().ended(0, "");
}

#[test]
fn core_a_megabyte_passes_through_unchanged() {
    let input = noise(1 << 20);
    assert!(Host::trusting().probe("", "cat").with_stdin(&input).ended(0, "").stdout == input);
}

#[test]
fn large_streams_pass_both_ways_at_once_past_a_reader_that_stalls() {
    let host = Host::trusting();
    for length in [97_000, 100_000_000] {
        let input = noise(length);
        let mut call = host.probe("", "cat").start();
        let mut stdin = call.child().stdin.take().unwrap();
        let mut stdout = call.child().stdout.take().unwrap();
        let mut output = vec![0; length];
        std::thread::scope(|scope| {
            scope.spawn(|| stdin.write_all(&input).unwrap());
            let (start, rest) = output.split_at_mut(1000);
            stdout.read_exact(start).unwrap();
            std::thread::sleep(std::time::Duration::from_secs(2));
            stdout.read_exact(rest).unwrap();
        });
        let peak = call.process().peak_memory_kib().unwrap();
        assert!(peak < memory_budget_kib(), "the runtime used {peak} KiB");
        drop(stdin);
        assert_eq!((stdout.read(&mut [0]).unwrap(), call.finish().status), (0, 0));
        assert!(output == input, "{length} bytes came back changed");
    }
}
