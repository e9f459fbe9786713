//! Each way for a call to go bad ends in the right status and a clear message, in bounded memory.

use std::io::Read;

use ampoule_test_support::host::*;
use rustix::process::Signal;

/// Reads and discards a stream. Returns its length and its last bytes.
fn drain(mut stream: impl Read) -> (usize, String) {
    let mut total = 0;
    let mut tail = Vec::new();
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = stream.read(&mut buffer) {
        total += length;
        tail.extend(&buffer[length.saturating_sub(2000)..length]);
        tail.drain(..tail.len().saturating_sub(2000));
    }
    (total, String::from_utf8_lossy(&tail).into())
}

/// Asserts that `call` ends with `status` and `message`, in bounded memory. Returns how many bytes
/// came on stdout and on stderr.
#[track_caller]
fn assert_contained(mut call: Running, status: i32, message: &str) -> [usize; 2] {
    let stdout = call.child().stdout.take().unwrap();
    let stderr = call.child().stderr.take().unwrap();
    let runtime = call.process();
    let mut peak = 0;
    let (stdout, stderr) = std::thread::scope(|scope| {
        let stdout = scope.spawn(|| drain(stdout));
        let stderr = scope.spawn(|| drain(stderr));
        // This is a high-water mark, so the last reading covers all that came before it.
        while let Some(kib) = runtime.peak_memory_kib() {
            peak = kib;
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        (stdout.join().unwrap(), stderr.join().unwrap())
    });
    assert_eq!(call.finish().status, status, "{}", stderr.1);
    assert!(stderr.1.contains(message), "{}", stderr.1);
    assert!(peak < memory_budget_kib(), "the runtime used {peak} KiB");
    println!("peak memory: {peak} KiB");
    [stdout.0, stderr.0]
}

fn probe(host: &Host, options: &str, words: &str) -> Running {
    host.probe(options, words).start()
}

#[test]
fn endless_stdout() {
    let host = Host::trusting();
    assert_eq!(
        assert_contained(probe(&host, "", "flood stdout"), 124, "output limit of 256MiB")[0],
        256 << 20
    );
}

#[test]
fn endless_stderr() {
    let host = Host::trusting();
    let [_, stderr] =
        assert_contained(probe(&host, "", "flood stderr"), 124, "output limit of 256MiB");
    assert!((0..200).contains(&(stderr - (256 << 20))));
}

#[test]
fn endless_stderr_that_nobody_reads() {
    let host = Host::trusting();
    let mut call = probe(&host, "--timeout 5s --report report.json", "flood stderr");
    assert_eq!(
        eventually("the call to end", || call.child().try_wait().unwrap()).code(),
        Some(124)
    );
    assert!(host.read("report.json").contains(r#""limit": "time""#));
}

#[test]
fn core_endless_output_under_a_small_limit() {
    let host = Host::trusting();
    assert_eq!(
        assert_contained(
            probe(&host, "--max-output 1MiB", "flood stdout"),
            124,
            "output limit of 1MiB"
        )[0],
        1 << 20
    );
}

#[test]
fn core_a_busy_loop() {
    let host = Host::trusting();
    assert_contained(
        probe(&host, "--timeout 3s", "spin"),
        124,
        "probe was stopped at its time limit of 3s",
    );
}

#[test]
fn a_fork_bomb() {
    let host = Host::trusting();
    let mut call = probe(&host, "--timeout 20s", "fork-bomb");
    assert_eq!(call.first_line(), "fork: Resource temporarily unavailable (os error 11)\n");
    assert_contained(call, 124, "time limit of 20s");
}

#[test]
fn core_memory_exhaustion() {
    let host = Host::trusting();
    assert_contained(
        probe(&host, "--memory 48MiB", "eat-memory"),
        124,
        "probe ran out of its 48MiB of memory",
    );
}

#[test]
fn a_full_tmp() {
    let host = Host::trusting();
    assert_contained(
        probe(&host, "", "fill /tmp/x"),
        124,
        "probe failed after filling its 4MiB of /tmp",
    );
}

#[test]
fn core_a_crash() {
    let host = Host::trusting();
    assert_contained(probe(&host, "", "crash"), 139, "probe was killed by SIGSEGV");
}

#[test]
fn a_write_to_a_freed_page_kills_the_tool_before_that_page_is_used_again() {
    let host = Host::trusting();
    assert_contained(probe(&host, "", "write-after-free"), 139, "probe was killed by SIGSEGV");
}

#[test]
fn core_a_guest_kernel_panic() {
    let host = Host::trusting();
    host.rooted_probe();
    let call = host.run("./rooted", "", &["panic-kernel"]).start();
    assert_contained(call, 125, "any output is incomplete: the guest's kernel panicked");
}

#[test]
fn core_a_vmm_killed_in_mid_call() {
    let host = Host::trusting();
    let (call, vmm) = host.waiting_call("--report report.json");
    vmm.signal(Signal::KILL);
    assert_contained(call, 125, "any output is incomplete: the VMM was killed by signal 9");
    assert!(host.read("report.json").contains("machine-lost"));
}

#[test]
fn control_sequences_are_escaped_on_a_terminal_and_nowhere_else() {
    let host = Host::trusting();
    let hostile = "\x1b]0;owned\x07é\n";
    for stream in ["say", "complain"] {
        let mut call = host.run(SHARED.probe(), "", &[stream, hostile]);
        let on_terminal = "import pty, sys; pty.spawn(sys.argv[1:])";
        assert_eq!(
            wrapped(&["python3", "-c", on_terminal], &call).passes().text(),
            "\\u{1b}]0;owned\\u{7}é\r\n"
        );
        let piped = call.passes();
        assert_eq!(piped.text().to_owned() + &piped.stderr, hostile);
    }
}
