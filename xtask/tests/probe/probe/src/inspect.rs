//! Reports what the tool can see and do.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::SystemTime;

use crate::sys;

/// Copies with plain reads and writes, which are all that the filter allows.
pub fn copy(mut source: impl Read, mut sink: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let length @ 1.. = source.read(&mut buffer)? {
        sink.write_all(&buffer[..length])?;
        sink.flush()?;
    }
    Ok(())
}

pub fn list(path: &str) -> io::Result<()> {
    let names = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().display().to_string()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.sort();
    writeln!(io::stdout(), "{}", names.join(" "))
}

pub fn try_writing(paths: &[&str]) -> io::Result<()> {
    paths.iter().try_for_each(|path| report(path, fs::write(path, "x")))
}

pub fn try_executing(paths: &[&str]) -> io::Result<()> {
    for path in paths {
        // If the probe cannot copy itself to this path, the test has put it there already.
        let _ = fs::write(path, fs::read("/bin/probe")?);
        let _ = fs::set_permissions(path, PermissionsExt::from_mode(0o755));
        report(&format!("map {path}"), sys::map_executable(&File::open(path)?))?;
        report(
            &format!("exec {path}"),
            Err::<(), _>(Command::new(path).args(["say", "ran"]).exec()),
        )?;
    }
    Ok(())
}

/// Reports whether the tool can open any of the ways to the host or to `tool_runner`.
pub fn try_channel() -> io::Result<()> {
    for path in
        ["/dev/vport0p1", "/dev/console", "/proc/1/fd/3", "/proc/1/mem", "/sbin/tool_runner"]
    {
        report(path, File::open(path))?;
    }
    report("mknod", sys::make_node(c"/tmp/port", libc::S_IFCHR, libc::makedev(253, 1)))?;
    report("vsock", sys::connect_to_host())?;
    report("inet", sys::socket(libc::AF_INET))
}

/// Reports on four things that a manifest can grant.
pub fn try_grants() -> io::Result<()> {
    report("lock", sys::lock(&File::create("/tmp/locked")?))?;
    report("unix", sys::socket(libc::AF_UNIX))?;
    report("shm", fs::write("/dev/shm/x", "x"))?;
    report("user", fs::read("/etc/passwd"))
}

/// Prints the type and mode of each path in octal, and its owner.
pub fn describe(paths: &[&str]) -> io::Result<()> {
    paths.iter().try_for_each(|path| {
        let found =
            if *path == "stdin" { fs::metadata("/dev/stdin") } else { fs::symlink_metadata(path) }?;
        writeln!(io::stdout(), "{:o} {}", found.mode(), found.uid())
    })
}

/// Reads a whole file, and prints its number of pages and the sum of the first byte of each page.
pub fn checksum(path: &str) -> io::Result<()> {
    let mut file = io::BufReader::with_capacity(1 << 20, File::open(path)?);
    let mut page = [0; 4096];
    let mut pages = 0;
    let mut sum = 0;
    while file.read_exact(&mut page).is_ok() {
        pages += 1;
        sum += u64::from(page[0]);
    }
    writeln!(io::stdout(), "{pages} {sum}")
}

pub fn thread() -> io::Result<()> {
    report("clone3", sys::bare_syscall(libc::SYS_clone3))?;
    report(
        "thread",
        std::thread::Builder::new().spawn(|| ())?.join().map_err(|_| io::ErrorKind::Other.into()),
    )
}

pub fn random() -> io::Result<u128> {
    let mut random = [0; 16];
    File::open("/dev/urandom")?.read_exact(&mut random).map(|()| u128::from_ne_bytes(random))
}

/// Prints the time, random bytes and a code address, which must differ between calls.
pub fn freshness() -> io::Result<()> {
    let now = SystemTime::UNIX_EPOCH.elapsed().map_err(io::Error::other)?.as_secs();
    writeln!(io::stdout(), "{now} {:032x} {:p}", random()?, freshness as fn() -> _)
}

fn report<T>(what: &str, result: io::Result<T>) -> io::Result<()> {
    writeln!(
        io::stdout(),
        "{what}: {}",
        result.map_or_else(|error| error.to_string(), |_| "ok".into())
    )
}
