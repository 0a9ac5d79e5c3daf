"""The Helm chart."""

import os
import subprocess
from contextlib import ExitStack

import pytest
import yaml
from harness import (
    ROOT,
    Process,
    Server,
    baton,
    free_port,
    installed,
    wait_until,
    zoo,
)
from namespaces import NAME, PORT, Network

CHART = ROOT / "deploy" / "helm" / "baton"
KEY = ["--set", "clusterKey.existingSecret=key"]
EVERY_OPTION = [
    *("--set", "apiKeySecret=keys,huggingFaceSecret=hub,service.type=NodePort"),
    *("--set", "workers.gpu.count=2,workers.gpu.runtimeClass=nvidia"),
    *("--set", "workers.resources.limits.memory=8Gi,workers.cache.storageClass=fast"),
    *("--set", "head.kvStore.persistent=false,modelsDir=/models,models.a.model=hf:a/b"),
    *("--set", "head.cache.persistent=false,head.nodeSelector.role=head"),
    *("--set", "head.env[0].name=BATON_PARALLEL", "--set-string", "head.env[0].value=4"),
    *("--set", "head.volumes[0].name=models,head.volumes[0].persistentVolumeClaim.claimName=m"),
    *("--set", "head.volumeMounts[0].name=models,head.volumeMounts[0].mountPath=/models"),
    *("--set", "model=/models/a: b #.gguf,contextTokens=1048576,head.args={--parallel,4}"),
]


def helm(*arguments):
    command = [installed("kubernetes-helm") / "bin" / "helm", *arguments]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True)


def rendered(*values):
    result = helm("template", "chat", CHART, *values)
    assert result.returncode == 0, result.stderr
    return {
        (one["kind"], one["metadata"]["name"]): one for one in yaml.safe_load_all(result.stdout)
    }


def containers(objects):
    roles = objects["Deployment", "chat-baton-head"], objects["StatefulSet", "chat-baton-workers"]
    return [role["spec"]["template"]["spec"]["containers"][0] for role in roles]


def test_the_chart_is_clean_and_names_what_it_lacks():
    for values in (KEY, KEY + EVERY_OPTION):
        result = helm("lint", "--strict", CHART, *values)
        assert result.returncode == 0, result.stdout
    assert "baton key cluster.key" in helm("template", CHART).stderr
    assert "apiKeySecret" in helm("template", CHART, *KEY, "--set", "service.type=NodePort").stderr

    head, worker = containers(rendered(*KEY, *EVERY_OPTION))
    assert {"--model=/models/a: b #.gguf", "--ctx-size=1048576", "4"} < set(head["args"])
    assert worker["resources"] == {"limits": {"memory": "8Gi", "nvidia.com/gpu": 2}}


def test_the_charts_commands_form_a_ring_that_scales(tmp_path):
    objects = rendered(*KEY, "--set", f"model={zoo('llama')},contextTokens=512")
    service = objects["Service", "chat-baton-workers"]["spec"]
    assert (service["clusterIP"], service["ports"][0]["port"]) == ("None", PORT)
    head, worker = containers(objects)
    with Network(tmp_path) as network:

        def scale_to(replicas):
            for machine in range(len(network.listed) + 1, replicas + 1):
                network.worker(machine, *worker["args"][1:])
                network.listed.append(machine)
            wait_until(lambda: [one["state"] for one in stages()] == ["ready"] * (replicas + 1))

        def stages():
            return server.http.get("/v1/cluster").json().get("stages", [])

        # The test has its own name for the workers, and its own port.
        arguments = [one.replace("chat-baton-workers", NAME) for one in head["args"][1:]]
        arguments.remove(f"--port={head['ports'][0]['containerPort']}")
        arguments.remove("--kv-store-dir=/kv/store")
        server = network.head(*arguments, wait=False)
        server.wait_for_log("Waiting for")
        assert server.http.get(head["startupProbe"]["httpGet"]["path"]).status_code == 503
        scale_to(1)
        before = server.fingerprint()
        scale_to(2)
        assert server.fingerprint() == before


def test_the_chart_serves_several_models_and_gives_the_kv_store_a_volume(tmp_path, server):
    models = {"a: b": {"model": str(zoo("llama")), "ctx-size": 512, "temp": 0.5}}
    models["quick"] = {"model": str(zoo("llama+quick")), "chat-template-kwargs": {"a": 1048576}}
    (tmp_path / "values").write_text(yaml.dump({"models": models, "workers": {"replicas": 0}}))
    objects = rendered(*KEY, "--values", tmp_path / "values")
    pod = objects["Deployment", "chat-baton-head"]["spec"]["template"]["spec"]
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    (head,) = pod["containers"]
    mounts = {mount["mountPath"]: volumes[mount["name"]] for mount in head["volumeMounts"]}
    assert ("PersistentVolumeClaim", mounts["/kv"]["persistentVolumeClaim"]["claimName"]) in objects
    assert pod["terminationGracePeriodSeconds"] == 60 + 30
    config = objects["ConfigMap", mounts["/etc/baton-models"]["configMap"]["name"]]
    (tmp_path / "baton.toml").write_text(config["data"]["baton.toml"])
    arguments = [
        one.replace("/etc/baton-models", str(tmp_path)).replace("=/kv", f"={tmp_path}")
        for one in head["args"][1:]
        if not one.startswith(("--host", "--port"))
    ]
    with Server(*arguments, "--no-find-models") as several:
        request = {"prompt": list(range(5, 205)), "max_tokens": 8, "temperature": 0}
        assert several.text(model="a: b", **request) == server.text(**request)
        assert [model.id for model in several.openai.models.list()] == list(models)
        wait_until(lambda: any(path.is_file() for path in tmp_path.glob("store/**/*")))


@pytest.mark.skipif(
    not os.environ.get("BATON_KUBERNETES"), reason="set BATON_KUBERNETES=1 to install an API server"
)
def test_an_api_server_accepts_the_chart_under_the_restricted_policy(tmp_path):
    tools = installed("kubernetes-server", "kubernetes-client", "etcd") / "bin"
    store, peer, api = (free_port() for _ in range(3))
    signing = tmp_path / "signing.pem"
    subprocess.run(["openssl", "genrsa", "-out", signing], check=True, capture_output=True)
    (tmp_path / "tokens").write_text("secret,tester,1,system:masters\n")
    assert baton("key", tmp_path / "cluster.key").returncode == 0
    config = ["--kubeconfig", tmp_path / "config"]

    def kubectl(*arguments):
        command = [tools / "kubectl", "--cache-dir", tmp_path, *config, *arguments]
        return subprocess.run(list(map(str, command)), capture_output=True, text=True)

    etcd = [tools / "etcd", "--data-dir", tmp_path / "etcd"]
    etcd += [f"--{kind}-client-urls=http://127.0.0.1:{store}" for kind in ("listen", "advertise")]
    etcd += [f"--listen-peer-urls=http://127.0.0.1:{peer}"]
    apiserver = [
        tools / "kube-apiserver",
        f"--etcd-servers=http://127.0.0.1:{store}",
        *("--bind-address=127.0.0.1", f"--secure-port={api}", "--advertise-address=127.0.0.1"),
        *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24"),
        *(f"--cert-dir={tmp_path}", f"--token-auth-file={tmp_path / 'tokens'}"),
        *(f"--service-account-{kind}-file={signing}" for kind in ("key", "signing-key")),
        "--service-account-issuer=test",
    ]
    with ExitStack() as stack:
        for command in (etcd, apiserver):
            stack.callback(stack.enter_context(Process(command)).kill)
        server = [f"--server=https://127.0.0.1:{api}", "--insecure-skip-tls-verify"]
        kubectl("config", "set-cluster", "test", *server)
        kubectl("config", "set-credentials", "test", "--token=secret")
        kubectl("config", "set-context", "test", "--cluster=test", "--user=test")
        kubectl("config", "use-context", "test")
        policy = "pod-security.kubernetes.io/warn=restricted"
        wait_until(lambda: kubectl("label", "namespace", "default", policy).returncode == 0)

        key = ["--set-file", f"clusterKey.file={tmp_path / 'cluster.key'}"]
        for step in (
            ["install", "plain", CHART, *key],
            ["upgrade", "plain", CHART, *key, "--set", "workers.replicas=5"],
            ["install", "a-very-long-name-" * 3 + "x", CHART, *KEY, *EVERY_OPTION],
        ):
            result = helm(*step, *config)
            assert result.returncode == 0 and "PodSecurity" not in result.stderr, result.stderr
        replicas = kubectl("get", "statefulset/plain-baton-workers", "-o=jsonpath={.spec.replicas}")
        assert replicas.stdout == "5"
