//! A prepared Python or Node.js behaves as a cold one does, and a shared one is reseeded.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ampoule_engine::{BackendKind, Call, Capture, Input, Launcher, Preferences, Request, Stdio};
use ampoule_store::{Home, ImageRef};

use super::*;

/// Whether the call is to go on from the preparation, its arguments, and its stdin.
type Case<'a> = (bool, &'a [&'a str], Option<&'static str>);

const PYTHON_SURROUNDINGS: &str = "\
import os, sys, time, traceback
print(sys.argv, sys.orig_argv, sys.path, sys.flags, dict(sorted(os.environ.items())), time.strftime('%Z'))
print(sorted((name, type(value).__name__) for name, value in globals().items()), globals().get('__file__'))
print(sys.stdin, sys.stdin.seekable(), repr(sys.stdin.read()), os.listdir('/proc/self/fd'), sorted(os.listdir()))
traceback.print_stack()
";
const PYTHON_DRAWS: &str = "import os, random, ssl, tempfile, time; \
    print(int(time.time()), random.random(), ssl.RAND_bytes(8).hex(), tempfile.mktemp(), os.urandom(8).hex())";
const NODE_SURROUNDINGS: &str = "\
console.log(process.argv, process.execArgv, process.env.TZ, Object.keys(process.env).sort(), new Date(0).toString());
console.log(require.main === module, module.id, typeof __filename, require('fs').fstatSync(0).isFIFO(), typeof os);
console.log(require('fs').readFileSync(0, 'utf8'), Object.keys(require.cache), require('module').builtinModules.length);
";

/// Makes each call on gVisor, cold and prepared, with the files in `input/` and a time zone.
fn assert_as_cold(host: &Host, image: &Path, cases: &[Case<'_>]) {
    let home = Home::at(host.path("home"));
    let policy = home.policy(None).unwrap();
    let image = home.admit(&ImageRef::Folder(image.into()), &policy).unwrap();
    let mut preferences = Preferences::default();
    preferences.backend = BackendKind::named("gvisor");
    let launcher = Launcher::new(&policy, preferences).unwrap();
    for &(is_prepared, arguments, stdin) in cases {
        let [cold, prepared] = [Call::run, Call::run_prepared].map(|run| {
            let mut request = Request::default();
            request.arguments = arguments.iter().map(Into::into).collect();
            request.variables.insert("TZ".into(), "Asia/Tokyo".into());
            let in_input = |name: &String| Input::parse(host.path("input").join(name).into());
            request.inputs = host.names_in("input").iter().map(in_input).collect();
            let [stdout, stderr] = [(); 2].map(|()| Capture::default());
            let stdio = match stdin {
                Some(text) => Stdio::new(text.as_bytes(), stdout.clone(), stderr.clone()),
                None => Stdio::without_stdin(stdout.clone(), stderr.clone()),
            };
            let outcome = run(Call::new(&image, request).unwrap(), &launcher, stdio).unwrap();
            let [stdout, stderr] =
                [stdout, stderr].map(|output| String::from_utf8(output.bytes()).unwrap());
            // Under `-e`, the last frame of a stack is in another of Node's own files.
            let stderr = Vec::from_iter(
                stderr.lines().filter(|line| !line.contains("at node:internal/main/")),
            );
            (
                outcome.prepared.is_some(),
                (outcome.ending, outcome.complete, stdout, stderr.join("\n")),
            )
        });
        assert_eq!(prepared, (is_prepared, cold.1), "{arguments:?}");
    }
}

/// Makes a call twice from a shared snapshot. Its first word must be the time, and each other random.
fn assert_reseeded(host: &Host, image: &Path, arguments: &[&str]) {
    let name = image.file_name().unwrap().display();
    host.add_to_policy(&format!("[preparation]\nshared = ['{name}']"));
    let mut words = Vec::new();
    for _ in 0..2 {
        let before = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
        let mut call = host.ampoule(&format!("run {} --report report.json", TIERS[1]));
        let ran = call.arg(image).arg("--").args(arguments).passes();
        assert!(host.read("report.json").contains(r#""prepared": "shared""#), "{ran:?}");
        let (time, drawn) = ran.text().split_once(' ').unwrap();
        assert!(time.parse::<u64>().unwrap() >= before, "{ran:?}");
        words.extend(drawn.split_whitespace().map(String::from));
    }
    assert_eq!(BTreeSet::from_iter(&words).len(), words.len(), "{words:?}");
}

/// Builds a recipe for Debian's `package` with `table` added, and returns its image's folder.
fn interpreter(host: &Host, package: &str, program: &str, table: &str) -> PathBuf {
    host.xtask(&format!("new-recipe any --out mine --debian {package} --program {program}"))
        .passes();
    host.write("mine/any/recipe.toml", host.read("mine/any/recipe.toml") + table);
    build(host, "any").passes();
    host.path("dist/any")
}

/// Seals a `script` that fails when it is told to. Its new recipe must contain `preparation`.
fn assert_script_is_prepared(file: &str, script: &str, preparation: &str) {
    let host = new_host();
    host.write(&format!("input/{file}"), script);
    host.xtask(&format!("new-recipe show --out mine --script input/{file}")).passes();
    assert!(host.read("mine/show/recipe.toml").contains(preparation));
    build(&host, "show").passes();
    let cases: &[Case<'_>] = &[(true, &["fail"], Some("in")), (true, &[], None)];
    assert_as_cold(&host, &host.path("dist/show"), cases);
}

fn assert_python_as_cold(host: &Host, image: &Path) {
    host.write("input/show.py", PYTHON_SURROUNDINGS);
    host.write(
        "input/fail.py",
        "def fail():\n    raise KeyError(1)\n\ntry:\n    fail()\nfinally:\n    1 / 0\n",
    );
    host.write("input/latin.py", b"print('\xe9')");
    host.write("input/near/main.py", "import json; print(json.WHOSE)");
    host.write("input/near/json.py", "WHOSE = 'the caller'");
    assert_as_cold(
        host,
        image,
        &[
            (true, &["-c", PYTHON_SURROUNDINGS, "a b", "", "--x"], Some("in")),
            (true, &["show.py", "é"], None),
            (true, &["-m", "show", "a"], Some("")),
            (true, &[], Some(PYTHON_SURROUNDINGS)),
            (true, &["./fail.py"], None),
            (true, &["-c", "def again(): again()\nagain()"], None),
            (true, &["-c", "'\\d'; print(("], None),
            (
                true,
                &[
                    "-c",
                    "import atexit; atexit.register(print, 1); '\\d'; raise SystemExit('over')",
                ],
                None,
            ),
            (false, &["near/main.py"], None),
            (false, &["latin.py"], None),
            (false, &["-I", "-c", "print(1)"], None),
        ],
    );
}

#[test]
#[ignore = "asks Debian's archive for Python"]
fn python_takes_any_code_as_a_cold_one_does_and_is_reseeded_when_it_is_shared() {
    let host = new_host();
    let table = format!("[prepare]\npython = \"import json; {PYTHON_DRAWS}\"\nvariables = ['TZ']");
    let image = interpreter(&host, "python3", "python3", &table);
    assert_python_as_cold(&host, &image);
    assert_reseeded(&host, &image, &["-c", PYTHON_DRAWS]);

    host.edit("mine/any/recipe.toml", "import json", "import this");
    // The second build finds in the cache that the cases have passed.
    for _ in 0..2 {
        let built = build(&host, "any").passes();
        let warning = "warning: the tool's preparation prints something";
        assert_eq!(built.stderr.matches(warning).count(), 1, "{built:?}");
    }
    host.edit("mine/any/recipe.toml", "import this", "import jsno");
    build(&host, "any").fails(1, "No module named 'jsno'");
    host.edit("mine/any/recipe.toml", "import jsno", "open('left', 'w')");
    build(&host, "any").fails(1, "it left a file in /input");
    host.edit(
        "mine/any/recipe.toml",
        "[prepare]",
        "[prepare]\nreseed-code = 'secrets.token_hex()'",
    );
    build(&host, "any").fails(1, "name 'secrets' is not defined");
}

#[test]
#[ignore = "asks Debian's archive for Python"]
fn new_recipe_prepares_a_scripts_leading_imports() {
    let script =
        format!("import json\n{PYTHON_SURROUNDINGS}if sys.argv[1:] == ['fail']: json.loads('{{')");
    assert_script_is_prepared("show.py", &script, "python = \"import json; import os;");
}

#[test]
#[ignore = "asks Debian's archive for Node.js"]
fn node_takes_code_and_scripts_as_a_cold_one_does_and_is_reseeded_when_it_is_shared() {
    let host = new_host();
    let draws = "const c = require('crypto'); console.log(Math.floor(Date.now() / 1000), Math.random(), \
        c.randomUUID(), c.randomInt(2 ** 47), c.randomBytes(8).toString('hex'))";
    let image = interpreter(
        &host,
        "nodejs",
        "node",
        &format!("[prepare]\nnode = \"{draws}\"\nvariables = ['TZ']"),
    );
    host.write("input/show.js", NODE_SURROUNDINGS);
    host.write("input/fail.js", "function fail() { throw new TypeError('no'); }\nfail();");
    host.write("input/wait.mjs", "await 1; console.log(import.meta.url); process.exitCode = 3;");
    assert_as_cold(
        &host,
        &image,
        &[
            (true, &["-e", NODE_SURROUNDINGS, "a b", ""], Some("in")),
            (true, &["show.js", "--x"], None),
            (true, &["fail.js"], None),
            (true, &["wait.mjs"], None),
            (true, &["-e", "null.a"], None),
            (true, &["-p", "typeof crypto.createHash"], None),
            (false, &[], Some("console.log(1)")),
            (false, &["--version"], None),
        ],
    );
    assert_reseeded(&host, &image, &["-e", draws]);
}

#[test]
#[ignore = "asks Debian's archive for Node.js"]
fn full_only_new_recipe_prepares_a_node_script() {
    let script =
        format!("const zlib = require('zlib');\n{NODE_SURROUNDINGS}if (process.argv[2]) null.a;");
    assert_script_is_prepared("show.js", &script, "require('zlib')");
}

#[test]
fn full_only_the_stock_interpreters_are_prepared_and_numpy_is_reseeded() {
    let host = new_host();
    assert_python_as_cold(&host, &SHARED.stock("python"));
    assert_as_cold(&host, &SHARED.stock("node"), &[(true, &["-e", NODE_SURROUNDINGS], None)]);
    let with_data = SHARED.stock("python-data");
    assert_as_cold(
        &host,
        &with_data,
        &[(true, &["-c", "import pandas; pandas.DataFrame({'a': [1]})['b']"], None)],
    );
    let draws = "import numpy, time; print(int(time.time()), numpy.random.rand(), numpy.random.default_rng().random())";
    assert_reseeded(&host, &with_data, &["-c", draws]);
}
