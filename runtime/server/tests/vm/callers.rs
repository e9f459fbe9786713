//! Tests the callers file: what each caller can reach, and how they share one server.

use std::thread;

use ampoule_test_support::host::*;
use reqwest::Method;
use serde_json::json;

use crate::support::*;

/// Starts a server whose callers file has `callers`, and returns it with a token for bob.
fn serve(host: &Host, callers: &str, options: &str) -> (Serving, String) {
    host.write("callers.toml", format!("format = 1\n{callers}"));
    let token = new_token(host, "bob");
    (host.serve(&format!("--accel tcg --callers callers.toml {options}")), token)
}

#[test]
#[ignore = "needs the MCP client"]
fn neither_of_two_callers_reaches_the_others_tools_hosts_secrets_or_files() {
    let host = Host::with_stored_tools(&["curl", "jq-wasm", "rg"]);
    let [common, alices, bobs] = [(); 3].map(|()| Server::http(hello));
    host.add_to_policy("[egress]\nallow-addresses = ['127.0.0.1']");
    for name in ["alice", "bob"] {
        let origin = &common.origin;
        host.add_to_policy(&format!(
            "[[egress.secret]]\norigin = '{origin}'\nheader = 'X-Key'\nfile = '{name}/key'"
        ));
        host.write(&format!("home/{name}/key"), format!("the-key-of-{name}"));
        host.write(&format!("{name}/note"), format!("\"{name}\""));
    }
    let entry = |name: &str, tool: &str, own: &Server| {
        format!(
            "[caller.{name}]\ntools = ['curl', '{tool}']\nhosts = ['{}', '{}']\nsecrets = ['{name}/key']\n\
             folders.{name}s = '{name}'\nshares.{name}s-tree = '{name}'\n",
            common.authority, own.authority
        )
    };
    let (server, token) = serve(
        &host,
        &(entry("alice", "jq-wasm", &alices) + &entry("bob", "rg", &bobs)),
        "--ready 0",
    );
    let alice = (Caller::alice(&server), "alice", "jq-wasm", &alices);
    let bob = (Caller { server: &server, token }, "bob", "rg", &bobs);

    for ((me, name, tool, own), (other, others_name, others_tool, others_host)) in
        [(&alice, &bob), (&bob, &alice)]
    {
        let mut mcp = me.mcp(&host);
        assert_eq!(
            (me.tools(), mcp.names()),
            (json!(["curl", tool]), vec!["curl".into(), tool.to_string()])
        );
        let listings = format!("{}{:?}", me.get("/v1/tools").1, mcp.tools());
        assert!(
            !listings.contains(others_name) && !listings.contains(&others_host.authority),
            "{listings}"
        );
        for tool in [others_tool.to_string(), format!("{others_tool}@1"), format!("{others_tool}x")]
        {
            let (status, problem) = me.call(&tool, one());
            assert_eq!(
                (status, &problem["message"]),
                (404, &json!(format!("{tool} is not among your tools")))
            );
        }
        assert!(
            mcp.call(others_tool, one())["error"]
                .as_str()
                .unwrap()
                .contains("not among your tools")
        );

        let urls = [own, others_host, &&common].map(|origin| origin.url(&format!("/{name}")));
        let (_, fetched) = me.call(
            "curl",
            json!({ "args": ["-s", "-o", "/output/page", urls[0], urls[1], urls[2]] }),
        );
        let denied = fetched["requests"]
            .as_array()
            .unwrap()
            .iter()
            .map(|request| !request["denied"].is_null());
        assert_eq!(Vec::from_iter(denied), [false, true, false], "{fetched}");
        assert!(
            text_of(&mcp.call("curl", json!({ "args": ["-s", urls[1]] }))).contains("denied GET")
        );
        assert!(others_host.received().iter().all(|request| request.path() != format!("/{name}")));
        let head = common.received().pop().unwrap().head;
        assert!(
            head.contains(&format!("the-key-of-{name}")) && !head.contains(others_name),
            "{head}"
        );

        let mut others_mcp = other.mcp(&host);
        for stored in
            [fetched["files"][0]["name"].as_str().unwrap().into(), me.upload("data", "hello")]
        {
            let uri = format!("ampoule://files/{stored}");
            assert_eq!((other.download(&stored).0, other.delete(&stored)), (404, 404));
            for call in [
                json!({ "files": [stored] }),
                json!({ "stdin": { "file": stored } }),
                json!({ "uploads": { "a": { "file": stored } } }),
            ] {
                assert_problem(other.call("curl", call), 400, "no such stored file");
            }
            assert!(
                others_mcp.read(&uri)["error"].as_str().unwrap().contains("no such stored file")
            );
            assert!(
                !format!("{}{}", other.get("/v1/files").1, others_mcp.resources())
                    .contains(&stored)
            );
            assert_eq!(me.download(&stored), (200, "hello".into()));
            assert_eq!(mcp.read(&uri)["contents"][0]["text"], "hello");
        }

        let note = format!("{name}s/note");
        assert_eq!(
            me.call(tool, json!({ "args": [".", note], "files": [note] })).1["stdout"],
            format!("\"{name}\"\n")
        );
        assert_problem(
            other.call("curl", json!({ "files": [note] })),
            400,
            "nor in one of your folders",
        );
        let upwards = format!("{others_name}s/../{name}/note");
        assert_problem(other.call("curl", json!({ "files": [upwards] })), 400, "no `..`");
        assert_problem(
            other.call("curl", json!({ "shares": [format!("{name}s-tree")] })),
            400,
            "you have no share",
        );
        assert_problem(me.get("/metrics"), 403, "metrics = true");
    }
    let searched = bob.0.mcp(&host).call("rg", json!({ "args": ["bob"], "shares": ["bobs-tree"] }));
    assert_eq!(text_of(&searched), "bobs-tree/note:\"bob\"\n");
}

#[test]
fn an_edit_applies_at_the_next_request_and_a_broken_one_opens_nothing() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let (server, token) = serve(&host, "[caller.alice]\ntools = ['jq-wasn']", "--output-dir out");
    let bob = Caller { server: &server, token };
    assert_problem(bob.call("jq-wasm", one()), 403, "gives `bob` no rights");
    assert!(
        server.stderr().contains("`bob` has a token, and no entry")
            && server.stderr().contains("did you mean `jq-wasm`")
    );

    let good = "\u{feff}format = 1\r\n[caller.bob] \r\ntools = [' * ']\r\n";
    let issuer = "[issuer.a]\nurl = 'https://a.invalid'\naudience = 'x'\nkeys = 'keys.json'";
    for (mistake, message) in [
        ("[", "callers.toml:4:"),
        ("tool = []", "did you mean `tools`"),
        ("groups = ['staff']", "there is no [group.staff]"),
        ("rate = '10'", "a rate such as"),
        ("[group.a]\ngroups = ['a']", "only a caller can be in a group"),
        ("[caller.'a:b']", "no `:`"),
        ("[caller.c]\ntools = ['j q']", "a tool name"),
        ("folders.'a/b' = 'in'", "a folder's name"),
        ("folders.all = '.'", "which callers must not read"),
        ("shares.others = 'out'", "which callers must not read"),
        ("folders.others = 'out/callers-v1/a'", "which callers must not read"),
        ("identities = [{ issuer = 'b', subject = 's' }]", "there is no [issuer.b]"),
        (&format!("identities = [{{ issuer = 'a' }}]\n{issuer}"), "give `subject` or `claims`"),
        (
            &format!("folders.a = 'in'\n{issuer}\ntoken-file = 'in/token'"),
            "in/token, which callers must not read",
        ),
        (&issuer.replace("'x'", "' '"), "give the audience"),
        (&issuer.replace("keys.json", "http://a.invalid/keys"), "only over HTTPS"),
        (
            &format!("{issuer}\n{}", issuer.replace("issuer.a", "issuer.b")),
            "another issuer has this URL",
        ),
    ] {
        host.write("callers.toml", good);
        assert_eq!((bob.call("jq-wasm", one()).0, readiness(&server).0), (200, 200));
        host.write("callers.toml", format!("{good}{mistake}"));
        assert_problem(bob.call("jq-wasm", one()), 503, "no usable callers file");
        assert_eq!(readiness(&server), (503, "its callers file is unusable".into()));
        eventually(message, || server.stderr().contains(message).then_some(()));
        host.ampoule("serve --token-file tokens --output-dir out --callers callers.toml")
            .fails(125, message);
    }
    host.write("callers.toml", "format = 1\n[caller.bob]\ntools = ['absent']");
    assert_eq!(readiness(&server), (503, "no caller has a tool that the policy admits".into()));
    host.write("callers.toml", good);
    std::fs::remove_dir(host.path("out/staging-v1")).unwrap();
    host.write("out/staging-v1", "");
    assert_eq!(
        (readiness(&server), bob.call("jq-wasm", one()).0),
        ((503, "its folder for output cannot be written".into()), 500)
    );
    host.write("callers.toml", "format = 1");
    assert_eq!(readiness(&server), (503, "its callers file names no caller".into()));
    host.ampoule("serve --callers callers.toml --allow-host example.org")
        .fails(125, "only that file gives");
}

#[test]
fn a_caller_has_their_own_limit_or_their_groups_highest_and_never_more_than_the_servers() {
    let host = Host::with_stored_tools(&["jq-wasm", "probe"]);
    let callers = "
        [group.small]\ntools = ['jq-wasm']\ntimeout = '20s'\nmax-output = '1KiB'\nrate = '1/h'
        [group.large]\ntools = ['probe']\ntimeout = '1h'\nmax-output = '4KiB'\nmemory = '48MiB'\nrate = '99/h'
        [caller.alice]\ngroups = ['small', 'large']\nmax-output = '2KiB'\nmetrics = true
        [caller.bob]\ngroups = ['small']\nrate = '2/h'";
    let (server, token) = serve(&host, callers, "--timeout 2m --ready 0");
    assert!(server.stderr().contains("gives large more time than `--timeout`"));
    let alice = Caller::alice(&server);
    let bob = Caller { server: &server, token };
    assert_eq!([alice.tools(), bob.tools()], [json!(["jq-wasm", "probe"]), json!(["jq-wasm"])]);
    for (caller, time, output) in [(&alice, "2m", 2048), (&bob, "20s", 1024)] {
        assert_problem(
            caller.call("jq-wasm", json!({ "timeout": "3m" })),
            400,
            &format!("allows a call {time}"),
        );
        let (_, cut) = caller.call("jq-wasm", json!({ "args": ["-n", "range(infinite)"] }));
        assert_eq!(cut["stdout"].as_str().unwrap().len(), output);
    }
    let (_, starved) = alice.call("probe", json!({ "args": ["eat-memory"] }));
    assert_eq!(starved["explanation"], "probe ran out of its 48MiB of memory");

    let refused = bob.request(Method::POST, "/v1/tools/jq-wasm").body("{}").send().unwrap();
    let wait: u64 = refused.headers()["retry-after"].to_str().unwrap().parse().unwrap();
    assert!(refused.status() == 429 && (1500..=1800).contains(&wait), "{wait}");
    // An edit does not give the allowance back.
    host.edit("callers.toml", "20s", "21s");
    assert_problem(bob.call("jq-wasm", one()), 429, "over your rate of 2/1h");
    assert_eq!(
        server.metric(r#"ampoule_caller_calls_total{caller="bob",ending="failed",code="rate"}"#),
        2.0
    );
    assert_eq!(host.logged_calls().pop().unwrap()["ending"]["code"], "rate");
}

#[test]
fn a_flood_fills_only_its_own_share_of_the_queue_and_the_next_turn_is_anothers() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let callers = "[caller.alice]\ntools = ['*']\nmetrics = true\n[caller.bob]\ntools = ['*']\n";
    let (server, token) = serve(&host, callers, "--concurrency 2 --queue 4 --timeout 5m");
    let bob = Caller { server: &server, token };
    let mut flood = vec![bob.endless_call(), bob.endless_call()];
    server.await_metric("ampoule_calls_running", 2.0);
    flood.extend((0..4).map(|_| bob.endless_call()));
    server.await_metric("ampoule_calls_queued", 4.0);
    assert_problem(bob.call("jq-wasm", one()), 429, "which is the limit");
    thread::scope(|scope| {
        let quiet = scope.spawn(|| server.call("jq-wasm", one()));
        server.await_metric("ampoule_calls_queued", 5.0);
        // If the free place went to the flood, this call would wait for ever.
        drop(flood.remove(0));
        assert_eq!(quiet.join().unwrap().1["stdout"], "1\n");
    });
    flood.clear();
    server.await_metric(r#"ampoule_caller_calls_in_progress{caller="bob"}"#, 0.0);

    host.write("callers.toml", format!("format = 1\n{callers}concurrency = 1"));
    let _flood = [bob.endless_call(), bob.endless_call()];
    server.await_metric("ampoule_calls_queued", 1.0);
    assert_eq!(server.call("jq-wasm", one()).1["stdout"], "1\n");
}

#[test]
fn a_folder_that_is_replaced_by_a_link_is_not_followed() {
    let host = Host::with_stored_tools(&["jq-wasm"]);
    let (server, _) = serve(
        &host,
        "[caller.alice]\ntools = ['*']\nfolders.in = 'team/in'\nshares.in = 'team/in'",
        "",
    );
    std::os::unix::fs::symlink(".", host.path("team")).unwrap();
    std::os::unix::fs::symlink(".", host.path("in")).unwrap();
    for call in [json!({ "files": ["in/tokens"] }), json!({ "shares": ["in"] })] {
        assert_problem(
            server.call("jq-wasm", call),
            400,
            "a link has taken the place of its folder",
        );
    }
}
