//! Tests `build-image`: its budgets, its provenance, its sandbox, and how it fails.

use std::fs;

use ampoule_admission::statement::Kind;
use ampoule_test_support::host::*;

#[test]
fn jqs_image_is_small_and_its_kernel_is_minimal() {
    assert!(SHARED.jq().join("image.tar.zst").metadata().unwrap().len() <= 1_900_000);
    let [_, _, config, initrd] = members(&SHARED.jq());
    let config = String::from_utf8(config).unwrap();
    let enabled: Vec<_> = config.lines().filter_map(|line| line.strip_suffix("=y")).collect();
    assert!(enabled.len() <= 505, "{}", enabled.len());
    assert!(!enabled.contains(&"CONFIG_MODULES") && !enabled.contains(&"CONFIG_INET"));
    assert!(!enabled.contains(&"CONFIG_PERF_EVENTS"));
    assert!(enabled.contains(&"CONFIG_SLAB_FREELIST_HARDENED"));
    let files =
        ampoule_admission::initrd::files(&ampoule_admission::initrd::entries(&initrd).unwrap());
    assert_eq!(
        Vec::from_iter(
            files
                .iter()
                .map(|file| &file.path)
                .filter(|path| !path.starts_with("/usr/share/zoneinfo/"))
        ),
        ["/bin/jq", "/sbin/tool_runner"]
    );
}

#[test]
fn provenance_lists_every_pin_and_the_flags() {
    let host = Host::trusting();
    host.copy(SHARED.jq(), "jq");
    let provenance = host.statement("jq", Kind::Provenance).predicate.to_string();
    for lock in ["xtask/toolchain.lock", "tool-recipes/jq/recipe.lock", "init-runner/image.lock"] {
        let text = fs::read_to_string(checkout().join(lock)).unwrap();
        // The `revision-pins` line is a digest of other pins, and pins no file itself.
        let digests: Vec<_> = text
            .lines()
            .filter(|line| !line.starts_with("revision-pins"))
            .flat_map(|line| line.split(['"', ':']))
            .filter(|word| word.len() == 64 && !word.contains(['/', ' ']))
            .collect();
        assert!(
            !digests.is_empty() && digests.iter().all(|digest| provenance.contains(digest)),
            "{lock}"
        );
    }
    let inspection = host.ampoule("inspect ./jq").passes();
    for fact in [
        "linux 6.12",
        "-fstack-protector-strong",
        "oniguruma@",
        "/sbin/tool_runner",
        "options",
        "release",
        "exit_group",
    ] {
        assert!(inspection.text().contains(fact), "{fact}: {inspection:?}");
    }
}

#[test]
fn a_strangers_repository_runs_nothing_and_its_uncommitted_inputs_are_dirty() {
    let host = Host::new();
    host.hello_recipe();
    let git = |words: &str| {
        host.command(
            "git",
            &format!("-C hello -c user.name=test -c user.email=test@example.org {words}"),
        )
        .passes()
    };
    for words in ["init", "add .", "commit -m start"] {
        git(words);
    }
    host.write("hello/.git/info/attributes", "* filter=trap");
    host.write(
        "hello/.git/config",
        host.read("hello/.git/config") + "[filter \"trap\"]\nclean = touch ../sprung && cat\n",
    );
    for (addition, dirty) in [("", false), ("# uncommitted\n", true)] {
        host.write("hello/recipe.toml", host.read("hello/recipe.toml") + addition);
        host.build_hello().passes();
        let parameters = &host.statement("dist/hello", Kind::Provenance).predicate["buildDefinition"]
            ["externalParameters"];
        assert_eq!(parameters["recipeSource"]["dirty"], dirty);
    }
    assert!(!host.path("sprung").exists());
}

#[test]
fn the_development_key_is_made_once_and_never_trusted_unasked() {
    let host = Host::new();
    // Building the shared images first fills the build cache.
    let _ = SHARED.jq();
    let advice = host.xtask("build-image jq").passes().stderr;
    assert_eq!(host.xtask("build-image jq").passes().stderr, advice);
    host.ampoule("verify dist/jq").fails(126, "no trust policy");
    for line in advice.lines().filter_map(|line| line.strip_prefix("  ampoule ")) {
        host.ampoule(line).passes();
    }
    host.ampoule("verify jq").passes();
}

#[test]
fn a_kernel_option_that_does_not_take_effect_is_named() {
    let host = Host::new();
    // Building the shared images first fills the build cache.
    let _ = SHARED.jq();
    host.become_a_checkout();
    host.write(
        "kernel-configs/sealed.config",
        host.read("kernel-configs/sealed.config") + "CONFIG_IPV6=y\nCONFIG_MODULEZ=n\n",
    );
    let ran = host.xtask("build-image jq").fails(1, "CONFIG_IPV6=y, but it came out as n");
    assert!(
        ran.stderr.contains("sealed.config:9: this kernel has no option CONFIG_MODULEZ"),
        "{ran:?}"
    );
    assert!(!ran.stderr.contains("Building kernel\n"), "{ran:?}");
}

#[test]
fn a_step_sees_nothing_of_the_host_and_a_failure_shows_its_log() {
    let host = Host::new();
    host.hello_recipe();
    let script = "seq 100; echo uid $(id -u) on $(uname -n) in $PWD; echo root: $(ls /); echo net: $(cut -sd: -f1 /proc/net/dev)
        echo secret: $(grep -ah leaked /proc/*/environ || echo none); touch /usr/x || exit 3";
    host.edit("hello/recipe.toml", BUILD_SCRIPT, script);
    let message = host
        .build_hello()
        .env("SECRET", "leaked")
        .fails(1, "the step tool-hello failed (exit status: 3)")
        .stderr;
    let tail = "| uid 1000 on ampoule in /build/hello\n  | root: bin build dev in lib lib64 opt out proc tmp usr\n  | net: lo\n  | secret: none";
    assert!(
        message.contains(tail)
            && message.contains("Read-only file system")
            && !message.contains("| 50\n"),
        "{message}"
    );
    let log = message.split_once("the whole log is ").unwrap().1.trim();
    assert!(fs::read_to_string(log).unwrap().starts_with("1\n2\n"));
}

#[test]
fn a_recipe_cannot_pull_a_host_file_into_its_image() {
    let host = Host::new();
    host.hello_recipe();
    host.edit(
        "hello/recipe.toml",
        BUILD_SCRIPT,
        "mkdir /out/bin && ln -s /etc/passwd /out/bin/hello",
    );
    host.build_hello().fails(1, "its build must install /out/bin/hello");
}

#[test]
fn an_image_that_fails_its_audit_or_a_case_is_not_signed() {
    let host = Host::new();
    host.hello_recipe();
    host.edit("hello/recipe.toml", "'writev', ", "");
    host.build_hello().fails(1, "the case \"greets\" failed on gVisor, so the image is not signed: the tool was stopped for a forbidden system call: writev");
    host.edit("hello/recipe.toml", BUILD_SCRIPT, "install -D /bin/dash /out/bin/hello");
    host.build_hello().fails(1, "shell-or-debugger: /bin/hello is a POSIX shell");
    assert!(!host.path("dist/hello").exists());
}

#[test]
fn a_mistake_in_a_recipe_is_reported_with_its_line() {
    let host = Host::new();
    host.hello_recipe();
    for (old, new, expected_error) in [
        ("description", "descripton", "recipe.toml:5: unknown field `descripton`"),
        (
            "'ioctl'",
            "'ioclt'",
            "recipe.toml:15: `ioclt` is not an x86-64 system call; did you mean `ioctl`?",
        ),
        ("'/bin/hello'", "'/tmp/hello'", "recipe.toml:6: `/tmp/hello` is not free"),
        (
            "[syscalls]",
            "[limits]\nmemory = 64\n[syscalls]",
            "recipe.toml:15: invalid type: integer",
        ),
        (
            "license = 'MIT'",
            "license = 'MIT'\npatches = ['../x']",
            "recipe.toml:11: `../x` is not a relative path",
        ),
    ] {
        host.edit("hello/recipe.toml", old, new);
        host.build_hello().fails(1, expected_error);
        host.edit("hello/recipe.toml", new, old);
    }
    host.xtask("build-image jqq").fails(1, "did you mean `jq`?");
    host.xtask("build-image jq --out tool-recipes")
        .current_dir(checkout())
        .fails(1, "is not an image folder");
}
