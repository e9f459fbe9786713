//! Tests the build cache's size limit, and `cargo xtask cache`.

use std::fs::{self, File};
use std::process::Command;
use std::time::{Duration, SystemTime};

use ampoule_test_support::host::*;

const LIMIT: &str = "AMPOULE_BUILD_CACHE_LIMIT";

fn xtask(host: &Host, words: &str) -> Command {
    let mut command = host.xtask(words);
    // A limit that the contributor has set is for the shared cache, and not for this one.
    command.env("AMPOULE_CACHE", host.path("cache")).env_remove(LIMIT);
    command
}

/// Gives the host a cache of its own with no download, and with a link to each step of the shared
/// cache whose name starts with none of `except`.
pub fn link_shared_steps(host: &Host, except: &[&str]) {
    let own = host.path("cache/build/steps");
    fs::create_dir_all(&own).unwrap();
    let shared = ampoule_store::cache_folder().unwrap().join("build/steps");
    for step in shared.read_dir().unwrap().flatten().filter(|step| step.path().is_dir()) {
        let name = step.file_name().into_string().unwrap();
        if !except.iter().any(|start| name.starts_with(start)) {
            std::os::unix::fs::symlink(step.path(), own.join(name)).unwrap();
        }
    }
}

/// Fills the host's cache with items of 1 MiB. They are given in the order of their last use.
fn fill(host: &Host, items: &[&str]) {
    for (index, item) in items.iter().enumerate() {
        let path = format!("cache/build/{item}");
        let (contents, dated) = match item.starts_with("steps/") {
            true => (format!("{path}/file"), format!("{path}.lock")),
            false => (path.clone(), path),
        };
        host.write(&dated, "");
        host.write(&contents, vec![1; 1 << 20]);
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000 + index as u64);
        File::open(host.path(&dated)).unwrap().set_modified(time).unwrap();
    }
}

/// Returns those of `items` that the host's cache still has.
fn left<'a>(host: &Host, items: &[&'a str]) -> Vec<&'a str> {
    let exists = |item: &&str| host.path(&format!("cache/build/{item}")).exists();
    items.iter().copied().filter(exists).collect()
}

#[test]
fn the_least_recently_used_go_first_and_downloads_only_when_asked() {
    let host = Host::new();
    let items = ["downloads/b", "downloads/a", "steps/z", "logs/y.log", "steps/x", "steps/y"];
    fill(&host, &items);
    let shown = xtask(&host, "cache").passes();
    for line in ["downloads  2.00 MiB", "limit      20GiB (AMPOULE_BUILD_CACHE_LIMIT)"] {
        assert!(shown.text().contains(line), "{shown:?}");
    }
    xtask(&host, "cache prune").fails(0, "Pruned 0 B");
    xtask(&host, "cache prune").env(LIMIT, "4.5MiB").passes();
    assert_eq!(left(&host, &items), ["downloads/b", "downloads/a", "steps/x", "steps/y"]);
    xtask(&host, "cache prune --to 0").fails(0, "pass --downloads");
    assert_eq!(left(&host, &items), ["downloads/b", "downloads/a"]);
    xtask(&host, "cache prune --to 1.5MiB --downloads").passes();
    assert_eq!(left(&host, &items), ["downloads/a"]);
    assert!(
        ["steps", "scratch"]
            .iter()
            .all(|name| host.names_in(&format!("cache/build/{name}")).is_empty())
    );

    xtask(&host, "cache prune --to lots").fails(2, "a size such as");
    xtask(&host, "cache").env(LIMIT, "-1").fails(1, "AMPOULE_BUILD_CACHE_LIMIT is unusable");
}

#[test]
fn a_command_that_adds_to_the_cache_keeps_it_within_its_limit() {
    let host = Host::new();
    let served = host.hello_recipe();
    // Outside a checkout, the builder would unpack its own inputs into the cache.
    host.become_a_checkout();
    let items = ["downloads/a", "downloads/b", "steps/a", "steps/b"];
    fill(&host, &items);
    let download_within = |limit: &str| {
        fs::remove_file(host.path("hello/recipe.lock")).unwrap();
        xtask(&host, "lock hello/").env(LIMIT, limit).fails(0, "from the cache");
        left(&host, &items)
    };
    assert_eq!(download_within("3.5MiB"), ["downloads/a", "downloads/b", "steps/b"]);
    assert_eq!(download_within("1.5MiB"), ["downloads/b"]);
    assert_eq!(download_within("0"), [""; 0]);
    let own = ampoule_base::Digest::of(&*served.lock().unwrap());
    assert_eq!(host.names_in("cache/build/downloads"), [own.hex()]);
}

#[test]
fn what_a_running_build_uses_is_kept_and_then_counts_as_recently_used() {
    let host = Host::new();
    host.hello_recipe();
    link_shared_steps(&host, &[]);
    let script = "touch waiting; until [ -e go ]; do sleep 0.05; done; $CC hello.c; exit 7";
    host.edit("hello/recipe.toml", BUILD_SCRIPT, script);
    let start = || {
        let build = xtask(&host, "build-image hello/ --unsigned").start();
        let waiting = eventually("the step", || {
            let folders = host.names_in("cache/build").contains(&"scratch".into());
            let folders = folders.then(|| host.names_in("cache/build/scratch"))?;
            let file = |folder| host.path(&format!("cache/build/scratch/{folder}/hello/waiting"));
            folders.iter().map(file).find(|file| file.exists())
        });
        move || {
            fs::write(waiting.with_file_name("go"), "").unwrap();
            build.finish().ended(1, "(exit status: 7)");
        }
    };
    let has_step =
        |start: &str| host.names_in("cache/build/steps").iter().any(|name| name.starts_with(start));
    let finish = start();
    assert!(has_step("tool-jq-"));
    xtask(&host, "cache prune --to 0 --downloads").fails(0, "running builds use what is left");
    assert!(has_step("musl-") && !has_step("tool-jq-"));
    assert_eq!(host.names_in("cache/build/downloads").len(), 1);
    finish();

    // This step was used later than all the others, until the next build uses those.
    fill(&host, &["steps/unused"]);
    for name in host.names_in("cache/build/steps").iter().filter(|name| !name.starts_with("unused"))
    {
        let lock = format!("cache/build/steps/{}.lock", name.trim_end_matches(".lock"));
        File::create(host.path(&lock)).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
    start()();
    xtask(&host, "cache prune --to 1MiB").passes();
    assert!(has_step("musl-") && !has_step("unused"));
    xtask(&host, "cache prune --to 0").passes();
    assert!(!has_step(""));
}
