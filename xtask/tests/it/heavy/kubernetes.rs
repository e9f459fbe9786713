//! The chart on a real kube-apiserver, and the container image as the chart starts it.

use std::fs::{self, File};
use std::process::{Child, Command};

use serde_json::{Value, json};

use crate::support::*;

const STAND_IN_IMAGE: &str = "registry.invalid/ampoule:0";

struct Daemon(Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Host {
    fn daemon(&self, name: &str, mut command: Command) -> Daemon {
        let log = File::create(self.path(name)).unwrap();
        Daemon(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }

    /// Writes `.kube/config`, where helm and kubectl find it.
    fn start_api_server(&self) -> [Daemon; 2] {
        let [store, peer, api] = [(); 3].map(|()| free_address());
        let etcd = installed("AMPOULE_TEST_KVM_HOST").join("usr/bin/etcd");
        let etcd = self.command(etcd, &format!("--listen-client-urls http://{store} --advertise-client-urls http://{store} --listen-peer-urls http://{peer}"));
        let key = rcgen::KeyPair::generate().unwrap();
        self.write("accounts.key", key.serialize_pem());
        self.write("accounts.pub", key.public_key_pem());
        self.write("users.csv", format!("{TOKEN},admin,1,system:masters"));
        let flags = format!(
            "--etcd-servers http://{store} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {} \
             --endpoint-reconciler-type none --cert-dir certificates --token-auth-file users.csv --authorization-mode RBAC \
             --service-account-issuer https://issuer.invalid --service-account-key-file accounts.pub \
             --service-account-signing-key-file accounts.key --service-cluster-ip-range 10.0.0.0/24",
            &api["127.0.0.1:".len()..]
        );
        let daemons = [
            self.daemon("api.log", self.tool("kube-apiserver", &flags)),
            self.daemon("etcd.log", etcd),
        ];
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{ "name": "test", "cluster": { "server": format!("https://{api}"), "certificate-authority": self.path("certificates/apiserver.crt") } }],
            "users": [{ "name": "test", "user": { "token": TOKEN } }],
            "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test" } }],
        });
        self.write(".kube/config", config.to_string());
        eventually("kube-apiserver", || {
            assert!(Process(daemons[0].0.id()).is_running(), "{}", self.read("api.log"));
            std::thread::sleep(std::time::Duration::from_millis(500));
            (self.cluster("kubectl", "get namespace default").ran().status == 0).then_some(())
        });
        daemons
    }

    /// Never on the cluster of whoever runs the tests.
    fn cluster(&self, tool: &str, words: &str) -> Command {
        let mut command = self.tool(tool, words);
        command
            .env_clear()
            .env("HOME", self.path(""))
            .arg("--kubeconfig")
            .arg(self.path(".kube/config"));
        command
    }

    fn helm(&self, words: &str) -> Command {
        let mut helm = self.cluster("helm", words);
        helm.arg(checkout().join("deploy/helm/ampoule"));
        helm
    }

    /// Unpacks the one layer of the OCI layout in `layout/` to `root/`, and returns the image's configuration.
    fn unpack_container(&self) -> Value {
        let blob = |descriptor: &Value| {
            fs::read(
                self.path("layout/blobs")
                    .join(descriptor["digest"].as_str().unwrap().replace(':', "/")),
            )
            .unwrap()
        };
        let index: Value = serde_json::from_str(&self.read("layout/index.json")).unwrap();
        let manifest: Value = serde_json::from_slice(&blob(&index["manifests"][0])).unwrap();
        let layer = zstd::decode_all(&blob(&manifest["layers"][0])[..]).unwrap();
        tar::Archive::new(&layer[..]).unpack(self.path("root")).unwrap();
        serde_json::from_slice::<Value>(&blob(&manifest["config"])).unwrap()["config"].take()
    }

    /// Stands in for a kubelet: the container's arguments, variables and mounts, on a read-only root.
    fn container(&self, image: &Value, container: &Value) -> Command {
        let strings = |list: &Value| {
            Vec::from_iter(
                list.as_array().into_iter().flatten().map(|it| it.as_str().unwrap().to_owned()),
            )
        };
        // With `--proc`, bubblewrap would mask parts of it.
        let mut bwrap = self.command("bwrap", "--unshare-user --die-with-parent --uid 65532 --gid 65532 --cap-drop ALL --clearenv --bind root / --bind /proc /proc --dev /dev");
        for mount in container["volumeMounts"].as_array().unwrap() {
            let volume = self.path("volumes").join(mount["name"].as_str().unwrap());
            fs::create_dir_all(&volume).unwrap();
            bwrap
                .arg(if mount["readOnly"] == true { "--ro-bind" } else { "--bind" })
                .arg(volume)
                .arg(mount["mountPath"].as_str().unwrap());
        }
        for variable in strings(&image["Env"]) {
            bwrap.arg("--setenv").args(variable.splitn(2, '='));
        }
        // With no network of its own, it must stay on loopback.
        let arguments = strings(&container["args"])
            .into_iter()
            .map(|it| it.replace("0.0.0.0:8437", "127.0.0.1:0"));
        bwrap.args(["--remount-ro", "/"]).args(strings(&image["Entrypoint"])).args(arguments);
        bwrap
    }
}

#[test]
#[ignore = "needs helm, kube-apiserver, oras and docker-registry"]
fn the_chart_installs_and_its_containers_pull_verify_and_serve() {
    let host = Host::trusting();
    let (registry, _registry) = start_registry(&host, "");
    let tools = ["jq", "jq-wasm"].map(|tool| {
        let address = format!("{registry}/tools/{tool}:1");
        host.ampoule("push").arg(SHARED.stock(tool)).arg(&address).passes();
        address
    });
    host.add_to_policy("[isolation]\nallow-emulation = true");
    let values = json!({ "image": STAND_IN_IMAGE, "tools": tools, "tokenSecret": "tokens", "allowHosts": ["*.example.org", "GET example.org/a,b"] });
    host.write("values.json", values.to_string());
    let given = "--values values.json --set-file policy=home/policy.toml";

    let daemons = host.start_api_server();
    host.helm("install tools --values values.json").fails(1, "give the trust policy");
    host.helm(&format!("install tools {given} --set replica=3")).fails(1, "replica");
    host.helm(&format!("lint --strict {given}")).passes();
    assert!(!host.helm(&format!("install tools {given}")).passes().stderr.contains("Warning"));
    let others = "--set autoscaling.enabled=false,kvmResource=,registrySecret=login,plainHttp=true,revocations=https://lists.invalid/a";
    host.helm(&format!("install other {given} {others}")).passes();
    let get =
        |what: &str| host.cluster("kubectl", &format!("get --output json {what}")).passes().json();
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
    drop(daemons);

    let pack = |out: &str| {
        let mut dist = host.xtask("dist --runtime");
        let packed =
            dist.arg(runtime()).arg("--out").arg(host.path(out)).current_dir(checkout()).passes();
        let (digest, path) = packed.text().trim().split_once("  ").unwrap();
        (digest.to_owned(), path.to_owned())
    };
    let ((digest, archive), version) = (pack("first"), env!("CARGO_PKG_VERSION"));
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
    let image = host.unpack_container();
    assert_eq!(host.names_in("root/usr/bin"), ["ampoule", "qemu-system-x86_64", "runsc"]);

    for pull in pod["initContainers"].as_array().unwrap() {
        host.container(&image, pull).passes();
    }
    let server = Serving::start(&mut host.container(&image, main));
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

    host.write("volumes/policy/policy.toml", "format = 1");
    host.container(&image, &pod["initContainers"][0]).fails(126, "does not trust");
}
