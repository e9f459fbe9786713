//! Tests the limits on a step's time, memory and disk space.

use ampoule_test_support::host::*;

use crate::packages::unique;

const TIME: &str = "AMPOULE_STEP_TIME_LIMIT";
const MEMORY: &str = "AMPOULE_STEP_MEMORY_LIMIT";
const DISK: &str = "AMPOULE_STEP_DISK_LIMIT";

fn host_with_hello() -> Host {
    let host = Host::new();
    host.hello_recipe();
    host.copy("hello/recipe.toml", "original.toml");
    host
}

/// Asserts that a build with `script` stops at the limit that `setting` sets. Returns its error.
fn assert_stopped(host: &Host, script: &str, setting: &str, value: &str) -> String {
    let script = format!("# {}\n{script}", unique(host));
    host.write("hello/recipe.toml", host.read("original.toml").replace(BUILD_SCRIPT, &script));
    let mut build = host.build_hello();
    // The time limit only turns a limit that fails to act into a failure.
    build.env(TIME, "3m").env(setting, value);
    let error = build.fails(1, "the step tool-hello was stopped").stderr;
    assert!(error.contains(&format!("limit of {value}\n")), "{script}: {error}");
    assert!(error.contains(&format!("raise {setting}")), "{script}: {error}");
    error
}

#[test]
fn a_step_that_never_ends_is_stopped_with_all_its_processes() {
    let host = host_with_hello();
    let name = format!("sleeper{}", unique(&host));
    assert_stopped(&host, &format!("(exec -a {name} sleep 1000) &\nwait"), TIME, "1s");
    let is_running = || {
        let processes = std::fs::read_dir("/proc").unwrap().flatten();
        let mut commands = processes.flat_map(|entry| std::fs::read(entry.path().join("cmdline")));
        commands.any(|command| command.starts_with(name.as_bytes()))
    };
    eventually("the step's processes to end", || (!is_running()).then_some(()));
}

#[test]
fn the_memory_of_all_processes_and_of_tmp_adds_up() {
    let host = host_with_hello();
    let orphan = "(perl -e '$a = 1 x $ARGV[0]; sleep' 12000000 &)";
    for script in [
        format!("for n in 1 2 3 4 5 6; do {orphan}; done"),
        "for n in $(seq 80); do sleep 1000 & done".into(),
        "head -c 70M /dev/zero > /tmp/large".into(),
    ] {
        assert_stopped(&host, &format!("{script}\nsleep 1000"), MEMORY, "64MiB");
    }
}

#[test]
fn every_place_that_a_step_can_write_counts_as_disk() {
    let host = host_with_hello();
    let fill = "head -c 9M /dev/zero";
    for script in [
        format!("{fill} > large"),
        format!("{fill} > /tmp/large"),
        format!("{fill} > /dev/shm/large"),
        format!("exec 3> unnamed; rm unnamed; {fill} >&3"),
        "touch $(seq 2500)".into(),
    ] {
        assert_stopped(&host, &format!("{script}\nsleep 1000"), DISK, "8MiB");
    }
    // A step that is over the limit fails even if it ends before it is measured.
    assert_stopped(&host, &format!("{fill} > /out/large"), DISK, "8MiB");

    let error = assert_stopped(&host, "head -c 40M /dev/zero | tr -c x x", DISK, "32MiB");
    let log = error.trim_end().rsplit_once("the log is ").unwrap().1;
    assert_eq!(std::fs::metadata(log).unwrap().len(), 16 << 20);
    std::fs::remove_file(log).unwrap();
}

#[test]
fn a_limit_is_no_part_of_a_cache_key_and_a_bad_one_is_refused() {
    let host = host_with_hello();
    let mut build = host.xtask("build-image jq --unsigned");
    build.envs([(TIME, "1ms"), (MEMORY, "1"), (DISK, " 1 kB ")]).passes();
    assert_eq!(host.measurement("dist/jq"), host.measurement(SHARED.jq().to_str().unwrap()));

    host.edit("hello/recipe.toml", BUILD_SCRIPT, "exit 7");
    host.build_hello().env(TIME, "10").fails(1, "AMPOULE_STEP_TIME_LIMIT is unusable");
    host.build_hello().env(MEMORY, "lots").fails(1, "a size such as");
    host.build_hello().env(DISK, "").fails(1, "(exit status: 7)");
}

#[test]
#[ignore = "needs sqop"]
fn unpacking_a_package_is_a_step_too() {
    let host = host_with_hello();
    let archive = LocalArchive::new();
    let large = unique(&host).repeat(200_000);
    let package = binary_package("large", "1-1", &[("usr/bin/large", large.as_bytes())]);
    archive.upload_binary("trixie", "large", "1-1", "", &package);
    host.write(
        "hello/recipe.toml",
        "format = 1\nname = 'hello'\nversion = '1'\nrevision = 1\ndescription = ''\nprogram = '/usr/bin/large'\n\
         [build]\ndebian = { suite = 'trixie', packages = ['large'] }\n[syscalls]\nend = ['exit_group']",
    );
    archive.xtask(&host, "lock hello/").passes();
    archive.xtask(&host, "build-image hello/ --unsigned").env(DISK, "1MiB").fails(
        1,
        "cannot unpack large: the step tool-hello was stopped: it went over its disk limit of 1MiB",
    );
}
