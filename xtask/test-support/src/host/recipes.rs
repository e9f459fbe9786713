//! A recipe that builds in a moment, and a loopback server for its source.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use super::{Host, Run, SHARED};

/// The build script of the recipe that [`Host::hello_recipe`] writes.
pub const BUILD_SCRIPT: &str = "mkdir /out/bin && $CC -o /out/bin/hello hello.c";

/// Starts a server that answers each request with `answer`, which is given the request's head.
/// Returns `127.0.0.1:PORT`.
pub fn serve(answer: impl Fn(&str, &mut TcpStream) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
            answer(&head, &mut stream);
        }
    });
    address
}

/// Writes an HTTP response that closes the connection. `status` may go on with headers.
pub fn respond(stream: &mut TcpStream, status: &str, body: &[u8]) {
    let _ = stream.write_all(&super::response(&format!("{status}\r\nConnection: close"), body));
}

/// Returns a source archive whose `hello.c` holds `source`.
pub fn tarball(source: &str) -> Vec<u8> {
    ampoule_admission::sign::tar([("hello-1.0/hello.c", source.as_bytes())]).unwrap()
}

impl Host {
    /// Writes and locks `hello/`, whose program prints `hello`. Returns the source archive that its
    /// server serves, which a test may replace.
    pub fn hello_recipe(&self) -> Arc<Mutex<Vec<u8>>> {
        // Without this, a cold cache would have several tests compile the kernel's inputs at once.
        let _ = SHARED.jq();
        let served = Arc::new(Mutex::new(tarball(
            "#include <stdio.h>\nint main(void) { puts(\"hello\"); }\n",
        )));
        let file = served.clone();
        let address = serve(move |_, stream| respond(stream, "200 OK", &file.lock().unwrap()));
        self.write(
            "hello/cases.toml",
            "format = 1\n[[case]]\nname = 'greets'\nstdout = \"hello\\n\"\n",
        );
        self.write("hello/recipe.toml", format!(
            "format = 1\nname = 'hello'\nversion = '1.0'\nrevision = 1\ndescription = 'Greets'\nprogram = '/bin/hello'\n\
             [[source]]\nname = 'hello'\nversion = '1.0'\nlicense = 'MIT'\nlocations = ['http://{address}/hello.tar']\n\
             [build]\nscript = '''{BUILD_SCRIPT}'''\n\
             [syscalls]\ngreet = ['arch_prctl', 'set_tid_address', 'ioctl', 'writev', 'exit_group']\n"
        ));
        self.xtask("lock hello/").passes();
        served
    }

    /// Returns a command that builds `hello/` into `dist/hello`, signed with the shared key.
    pub fn build_hello(&self) -> std::process::Command {
        let mut build = self.xtask("build-image hello/ --key");
        build.arg(SHARED.key());
        build
    }

    /// Copies what a build reads from the checkout into this host's folder, so that the builder
    /// takes the folder for a checkout.
    pub fn become_a_checkout(&self) {
        for input in [
            "init-runner",
            "kernel-configs",
            "tool-recipes",
            "xtask/arm64-toolchain.toml",
            "xtask/arm64-toolchain.lock",
            "xtask/musl-fewer-calls.patch",
            "xtask/musl-iconv.patch",
            "xtask/package-tools.toml",
            "xtask/package-tools.lock",
            "xtask/toolchain.toml",
            "xtask/toolchain.lock",
            "xtask/wasi-toolchain.toml",
            "xtask/wasi-toolchain.lock",
        ] {
            self.copy(super::checkout().join(input), input);
        }
    }
}
