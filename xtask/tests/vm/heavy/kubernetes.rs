//! Tests the Helm chart on a real kube-apiserver, and the container image as the chart starts it.

use std::fs;
use std::fs::File;
use std::process::{Child, Command};

use ampoule_test_support::host::*;
use serde_json::{Value, json};

const STAND_IN_IMAGE: &str = "registry.invalid/ampoule:0";

struct Daemon(Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn daemon(host: &Host, name: &str, mut command: Command) -> Daemon {
    let log = File::create(host.path(name)).unwrap();
    Daemon(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
}

/// Starts kube-apiserver and etcd, and writes `.kube/config` for helm and kubectl.
fn start_api_server(host: &Host) -> [Daemon; 2] {
    let [store, peer, api] = [(); 3].map(|()| free_address());
    let etcd = installed("AMPOULE_TEST_KVM_HOST").join("usr/bin/etcd");
    let etcd = host.command(etcd, &format!("--listen-client-urls http://{store} --advertise-client-urls http://{store} --listen-peer-urls http://{peer}"));
    let key = rcgen::KeyPair::generate().unwrap();
    host.write("accounts.key", key.serialize_pem());
    host.write("accounts.pub", key.public_key_pem());
    host.write("users.csv", format!("{TOKEN},admin,1,system:masters"));
    let flags = format!(
        "--etcd-servers http://{store} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {} \
             --endpoint-reconciler-type none --cert-dir certificates --token-auth-file users.csv --authorization-mode RBAC \
             --service-account-issuer https://{api} --service-account-jwks-uri https://{api}/openid/v1/jwks --service-account-key-file accounts.pub \
             --service-account-signing-key-file accounts.key --service-cluster-ip-range 10.0.0.0/24",
        &api["127.0.0.1:".len()..]
    );
    let daemons = [
        daemon(host, "api.log", host.tool("kube-apiserver", &flags)),
        daemon(host, "etcd.log", etcd),
    ];
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "test",
        "clusters": [{ "name": "test", "cluster": { "server": format!("https://{api}"), "certificate-authority": host.path("certificates/apiserver.crt") } }],
        "users": [{ "name": "test", "user": { "token": TOKEN } }],
        "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test" } }],
    });
    host.write(".kube/config", config.to_string());
    eventually("kube-apiserver", || {
        assert!(Process(daemons[0].0.id()).is_running(), "{}", host.read("api.log"));
        std::thread::sleep(std::time::Duration::from_millis(500));
        (cluster(host, "kubectl", "get namespace default").ran().status == 0).then_some(())
    });
    daemons
}

/// Returns a command that runs `tool` on the test's cluster, and never on the cluster of whoever
/// runs the tests.
fn cluster(host: &Host, tool: &str, words: &str) -> Command {
    let mut command = host.tool(tool, words);
    command
        .env_clear()
        .env("HOME", host.path(""))
        .arg("--kubeconfig")
        .arg(host.path(".kube/config"));
    command
}

fn helm(host: &Host, words: &str) -> Command {
    let mut helm = cluster(host, "helm", words);
    helm.arg(checkout().join("deploy/helm/ampoule"));
    helm
}

/// Unpacks the one layer of the OCI layout in `layout/` to `root/`, and returns the image's
/// configuration.
fn unpack_container(host: &Host) -> Value {
    let blob = |descriptor: &Value| {
        fs::read(
            host.path("layout/blobs")
                .join(descriptor["digest"].as_str().unwrap().replace(':', "/")),
        )
        .unwrap()
    };
    let index: Value = serde_json::from_str(&host.read("layout/index.json")).unwrap();
    let manifest: Value = serde_json::from_slice(&blob(&index["manifests"][0])).unwrap();
    let layer = zstd::decode_all(&blob(&manifest["layers"][0])[..]).unwrap();
    tar::Archive::new(&layer[..]).unpack(host.path("root")).unwrap();
    serde_json::from_slice::<Value>(&blob(&manifest["config"])).unwrap()["config"].take()
}

/// Returns a command that stands in for a kubelet. It runs the container with its arguments,
/// variables and mounts, on a read-only root.
fn container(host: &Host, image: &Value, container: &Value) -> Command {
    let strings = |list: &Value| {
        Vec::from_iter(
            list.as_array().into_iter().flatten().map(|item| item.as_str().unwrap().to_owned()),
        )
    };
    // With `--proc`, bubblewrap would mask parts of /proc.
    let mut bwrap = host.command("bwrap", "--unshare-user --die-with-parent --uid 65532 --gid 65532 --cap-drop ALL --clearenv --bind root / --bind /proc /proc --dev /dev");
    for mount in container["volumeMounts"].as_array().unwrap() {
        let volume = host.path("volumes").join(mount["name"].as_str().unwrap());
        fs::create_dir_all(&volume).unwrap();
        bwrap
            .arg(if mount["readOnly"] == true { "--ro-bind" } else { "--bind" })
            .arg(volume)
            .arg(mount["mountPath"].as_str().unwrap());
    }
    let own = container["env"].as_array().into_iter().flatten();
    let own = own
        .map(|variable| ["name", "value"].map(|part| variable[part].as_str().unwrap()).join("="));
    for variable in strings(&image["Env"]).into_iter().chain(own) {
        bwrap.arg("--setenv").args(variable.splitn(2, '='));
    }
    // The container has no network of its own, so it must stay on loopback.
    let arguments = strings(&container["args"])
        .into_iter()
        .map(|argument| argument.replace("0.0.0.0:8437", "127.0.0.1:0"));
    bwrap.args(["--remount-ro", "/"]).args(strings(&image["Entrypoint"])).args(arguments);
    bwrap
}

/// Installs the chart with callers, TLS, an audit key and shared files. It fills the volumes as a
/// kubelet would, and returns the server's container.
fn install_for_teams(host: &Host, given: &str) -> Value {
    let kubectl = |words: &str| cluster(host, "kubectl", words).passes();
    let issuer = kubectl("get --raw /.well-known/openid-configuration").json()["issuer"].take();
    host.write(
        "callers.toml",
        format!(
            "format = 1\n[issuer.cluster]\nurl = {issuer}\naudience = 'ampoule'
            ca-file = '/etc/ampoule/cluster/ca.crt'\ntoken-file = '/etc/ampoule/cluster/token'
            [caller.agent]\ntools = ['jq-wasm']
            identities = [{{ issuer = 'cluster', subject = 'system:serviceaccount:default:agent' }}]"
        ),
    );
    let values = "--set-file callers=callers.toml --set tokenSecret=,serviceAccountCallers=true,tlsSecret=tls,auditKeySecret=audit,filesClaim=files";
    helm(host, &format!("install teams {given} {values}")).fails(1, "leave `allowHosts` empty");
    let installed =
        helm(host, &format!("install teams {given} {values} --set-json allowHosts=[]")).passes();
    assert!(!installed.stderr.contains("Warning"));

    for account in ["server", "agent", "stranger"] {
        kubectl(&format!("create serviceaccount {account}"));
    }
    let (certificate, key) = certificate_for(&["127.0.0.1"], 2999);
    let audit_key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    host.write("audit.pub", audit_key.public_key_pem());
    for (path, contents) in [
        (
            "policy/callers.toml",
            kubectl("get --output json configmap teams").json()["data"]["callers.toml"]
                .as_str()
                .unwrap(),
        ),
        ("cluster/token", kubectl("create token server").text()),
        ("cluster/ca.crt", &host.read("certificates/apiserver.crt")),
        ("tls/tls.crt", &certificate.pem()),
        ("tls/tls.key", &key.serialize_pem()),
        ("audit/audit.key", &audit_key.serialize_pem()),
    ] {
        host.write(&format!("volumes/{path}"), contents);
    }
    kubectl("get --output json deployment teams").json()["spec"]["template"]["spec"]["containers"]
        [0]
    .take()
}

fn serve_a_service_account(host: &Host, container: &mut Command) {
    let server = Serving::start(container);
    let post = |token: &str, path: &str, body: String| {
        let token = cluster(host, "kubectl", &format!("create token {token}")).passes();
        answer_to(
            server
                .client
                .post(format!("{}{path}", server.url))
                .bearer_auth(token.text().trim())
                .body(body),
        )
    };
    let agent = "agent --audience ampoule";
    let (_, file) = post(agent, "/v1/files/a", "41".into());
    let call = json!({ "args": [". + 1"], "stdin": { "file": file["name"] } }).to_string();
    let answers = [agent, "agent", "stranger --audience ampoule"]
        .map(|token| post(token, "/v1/tools/jq-wasm", call.clone()));
    assert_eq!(
        answers.each_ref().map(|(status, _)| *status),
        [200, 401, 403],
        "{file}\n{}",
        server.stderr()
    );
    assert!(server.url.starts_with("https://") && answers[0].1["stdout"] == "42\n");
    assert_eq!(host.names_in("volumes/files/callers-v1").len(), 1);
    eventually("the log", || server.stderr().contains("\"signature\"").then_some(()));
    host.ampoule("calls --verify --key audit.pub -")
        .with_stdin(server.stderr().as_bytes())
        .ended(0, "");
}

#[test]
#[ignore = "needs helm, kube-apiserver, oras and docker-registry"]
fn the_chart_installs_and_its_containers_pull_verify_and_serve() {
    let host = Host::trusting();
    let (registry, _registry) = start_registry(&host, "");
    // One tool comes by its address, and the other from a catalogue.
    let tools = [format!("{registry}/tools/jq:1")];
    host.ampoule("push").arg(SHARED.jq()).arg(&tools[0]).passes();
    host.xtask(&format!("publish {registry}/release --key"))
        .arg(SHARED.key())
        .arg(SHARED.stock("jq-wasm"))
        .passes();
    host.ampoule(&format!("follow {registry}/release --publisher release --no-sync")).passes();
    host.add_to_policy("[isolation]\nallow-emulation = true");
    let values = json!({ "image": STAND_IN_IMAGE, "tools": tools, "sync": "5m", "tokenSecret": "tokens", "allowHosts": ["*.example.org", "GET example.org/a,b"] });
    host.write("values.json", values.to_string());
    let given = "--values values.json --set-file policy=home/policy.toml";

    let daemons = start_api_server(&host);
    helm(&host, "install tools --values values.json").fails(1, "give the trust policy");
    helm(&host, &format!("install tools {given} --set replica=3")).fails(1, "replica");
    helm(&host, &format!("lint --strict {given}")).passes();
    assert!(!helm(&host, &format!("install tools {given}")).passes().stderr.contains("Warning"));
    let others = "--set autoscaling.enabled=false,kvmResource=,registrySecret=login,plainHttp=true,revocations=https://lists.invalid/a";
    helm(&host, &format!("install other {given} {others}")).passes();
    let get = |what: &str| {
        cluster(&host, "kubectl", &format!("get --output json {what}")).passes().json()
    };
    let pod = get("deployment tools")["spec"]["template"]["spec"].take();
    let main = &pod["containers"][0];
    assert_eq!(main["resources"]["limits"]["devices.kubevirt.io/kvm"], "1");
    assert_eq!(
        (&pod["hostUsers"], &main["securityContext"]["procMount"]),
        (&json!(false), &json!("Unmasked"))
    );
    assert_eq!(get("horizontalpodautoscaler tools")["spec"]["scaleTargetRef"]["name"], "tools");
    host.write(
        "volumes/policy/policy.toml",
        get("configmap tools")["data"]["policy.toml"].as_str().unwrap(),
    );
    host.write("volumes/tokens/tokens", TOKEN);
    let shared = install_for_teams(&host, given);

    let pack = |out: &str| {
        let mut dist = host.xtask("dist --runtime");
        let packed =
            dist.arg(runtime()).arg("--out").arg(host.path(out)).current_dir(checkout()).passes();
        let (digest, path) = packed.text().trim().split_once("  ").unwrap();
        (digest.to_owned(), path.to_owned())
    };
    let (digest, archive) = pack("first");
    let version = env!("CARGO_PKG_VERSION");
    assert_eq!(pack("second").0, digest);
    host.tool(
        "oras",
        &format!("cp --from-oci-layout {archive}:{version} --to-plain-http {registry}/ampoule:1"),
    )
    .passes();
    host.tool(
        "oras",
        &format!("cp --from-plain-http {registry}/ampoule:1 --to-oci-layout layout:1"),
    )
    .passes();
    let image = unpack_container(&host);
    assert_eq!(host.names_in("root/usr/bin"), ["ampoule", "qemu-system-x86_64", "runsc"]);

    for pull in pod["initContainers"].as_array().unwrap() {
        container(&host, &image, pull).passes();
    }
    let server = Serving::start(&mut container(&host, &image, main));
    let probe =
        |name: &str| answer_to(server.get(main[name]["httpGet"]["path"].as_str().unwrap())).0;
    assert_eq!(["livenessProbe", "readinessProbe"].map(probe), [200, 200]);
    let backend_of = |tool| {
        let (_, answer) = server.call(tool, json!({ "args": [". + 1"], "stdin": "41" }));
        assert_eq!(answer["stdout"], "42\n", "{answer}\n{}", server.stderr());
        answer["backend"].clone()
    };
    assert_eq!(["jq", "jq-wasm"].map(backend_of), ["gvisor", "wasm"]);
    host.edit(
        "volumes/policy/policy.toml",
        "allow-emulation",
        "minimum = 'microvm'\nallow-emulation",
    );
    assert_eq!(backend_of("jq"), "qemu");

    drop(server);
    serve_a_service_account(&host, &mut container(&host, &image, &shared));
    drop(daemons);

    host.write("volumes/policy/policy.toml", "format = 1");
    container(&host, &image, &pod["initContainers"][1]).fails(126, "does not trust");
}
