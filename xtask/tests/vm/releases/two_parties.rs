//! Takes real images from two builders, through a registry, to a host that compiles nothing.

use std::path::Path;
use std::process::Command;

use ampoule_test_support::host::*;

const TOOLS: &str = "jq rg jq-wasm";

/// Returns `ampoule` in a root that has no other program but QEMU, and no `/etc`.
fn on_a_bare_host(host: &Host, words: &str) -> Command {
    let qemu = "/usr/bin/qemu-system-x86_64";
    let mut bwrap = host.command("bwrap", "--clearenv --dev /dev --bind /proc /proc --tmpfs /tmp --setenv PATH /usr/bin --setenv HOME /root");
    for path in
        [qemu, "/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/share/qemu", "/usr/share/seabios"]
    {
        bwrap.args(["--ro-bind-try", path, path]);
    }
    bwrap
        .arg("--ro-bind")
        .arg(runtime())
        .arg("/usr/bin/ampoule")
        .arg("--bind")
        .arg(host.path(""))
        .arg("/root");
    bwrap.args(["--chdir", "/root", "ampoule"]).args(words.split_whitespace());
    bwrap
}

/// Party A publishes three tools, B rebuilds and votes, and a host that needs both follows. Then
/// `fix` changes both checkouts so that the Linux images change, and the host moves. Last, the
/// registry is put back, and the host stays.
///
/// B builds in `cache_of_b`. `check_difference` is given what `ampoule diff` says of jq's two images.
pub fn release_twice(cache_of_b: &Path, fix: impl Fn(&Host), check_difference: impl Fn(&str)) {
    // Building these first fills the build cache.
    TOOLS.split(' ').for_each(|tool| drop(SHARED.stock(tool)));
    let [a, b] = [Signatory::new(), Signatory::new()];
    let host = Host::new();
    for (party, name) in [(&a, "a.pub"), (&b, "b.pub")] {
        party.host.become_a_checkout();
        host.copy(party.public_key(), name);
    }
    let storage = Host::new();
    let (registry, _process) = start_registry(&storage, "");
    let address = format!("{registry}/team/tools");
    let rebuild = || {
        b.xtask(&format!("rebuild {address} --cached")).env("AMPOULE_CACHE", cache_of_b).passes()
    };
    let ampoule = |words: &str| on_a_bare_host(&host, words);
    let call_jq = || {
        let call = ampoule("run jq --backend qemu --accel tcg --report report.json -- add")
            .with_stdin(b"[40, 2]");
        assert_eq!(call.ended(0, "").text(), "42\n");
        let image = ampoule("verify jq --json").passes().json();
        assert!(host.read("report.json").contains(image["measurement"].as_str().unwrap()));
        image["measurement"].as_str().unwrap().to_owned()
    };

    a.xtask(&format!("publish {address} {TOOLS}")).passes();
    ampoule(&format!("follow {address} --publisher a=a.pub --signer b=b.pub --quorum 2"))
        .fails(126, "1 of the 2 parties");
    ampoule("run jq -- -n 1").fails(125, "jq is not in the store");
    assert_eq!(rebuild().text().lines().count(), 3);
    assert!(ampoule("sync").passes().text().contains("3 tool(s) up to date"));
    let first = call_jq();
    storage.copy("registry", "earlier");

    fix(&a.host);
    a.xtask(&format!("publish {address} jq rg")).passes();
    ampoule("sync").fails(126, "1 of the 2 parties");
    assert_eq!(call_jq(), first);
    fix(&b.host);
    assert!(rebuild().stderr.contains("jq-wasm has your vote already"));
    ampoule("sync").passes();
    let fixed = call_jq();
    assert_ne!(fixed, first);
    check_difference(ampoule(&format!("diff jq@{first} jq")).passes().text());

    storage.command("rm", "-r registry").passes();
    storage.copy("earlier", "registry");
    ampoule("sync").fails(126, "it is release 1, and this host needs at least 2");
    assert_eq!(call_jq(), fixed);
}

/// The test of the same name under `heavy` compiles a real kernel fix, twice.
#[test]
#[ignore = "needs docker-registry and QEMU"]
fn a_host_follows_two_parties_forwards_and_never_back() {
    let raise_revisions = |checkout: &Host| {
        for tool in ["jq", "rg"] {
            checkout.edit(
                &format!("tool-recipes/{tool}/recipe.toml"),
                "\nrevision = ",
                "\nrevision = 10",
            );
        }
    };
    let cache = ampoule_store::cache_folder().unwrap();
    release_twice(&cache, raise_revisions, |difference| {
        assert!(difference.contains("revision"), "{difference}")
    });
}

#[test]
fn a_rebuilder_votes_only_for_what_matches() {
    let [a, b] = [Signatory::new(), Signatory::new()];
    a.host.hello_recipe();
    a.tiny_image("unknown", 1);
    a.xtask("publish release hello/ unknown-1").passes();
    b.host.copy(a.host.path("hello"), "hello");
    let release = a.host.path("release").display().to_string();
    let rebuild = |flags| b.xtask(&format!("rebuild {release} --cached --recipe hello/ {flags}"));
    let index = a.host.read("release/index.json");
    b.host.edit("hello/recipe.toml", "Greets", "Waves");
    rebuild("--tool hello").fails(1, "the rebuild does not match hello, so nothing was signed");
    rebuild("--tool absent").fails(1, "the release has no absent");
    b.host.xtask(&format!("rebuild {release}")).fails(1, "give --key or --keyless to vote");
    assert_eq!(a.host.read("release/index.json"), index);

    b.host.edit("hello/recipe.toml", "Waves", "Greets");
    rebuild("").fails(1, "hello, and pushed your vote").ended(1, "there is no vote for unknown");
    let parties = format!("--publisher {} --signer {} --quorum 2", a.named("a"), b.named("b"));
    Host::new().ampoule(&format!("follow {release} {parties} --tool hello")).passes();
}
