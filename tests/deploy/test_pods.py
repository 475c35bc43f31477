"""Releases at work: Helm installs them, Kubernetes drives them, and their pods are real servers."""

import json
import os
import re
import shutil
import struct

import pytest
import yaml
from certificates import Authority
from cluster_ip import ClusterIp
from containers import GATEWAY, Container, Image, Mount
from kubelet import Kubelet
from s3_server import ACCESS_KEY, SECRET_KEY, s3_server
from support import BUILD, CHART, ROOT, SCORE_LOAD, add_dense_half, attempt, refusal, run, wait_for

NAMESPACE = "serving"
SERVER_NAME = f"ranker.{NAMESPACE}.svc"
VALUES = [
    f"--values={CHART}/values-cpu.yaml",
    f"--values={ROOT}/tests/deploy/values.yaml",
    "--set=dnsCacheSeconds=2,drain.delaySeconds=2,config.threads=1",
    "--set=loadTest.args={--duration=1s,--warm-up=0s,--max-errors=0}",
]
MUTUAL_TLS = "--set=tls.secretName=ranker,tls.clientAuth=required"
SYNTH = ["synth", "--rows=20000"]
TLS = ["--tls-ca=/tls/ca.crt", f"--tls-name={SERVER_NAME}"]
CERTIFICATE = ["--tls-cert=/tls/tls.crt", "--tls-key=/tls/tls.key"]
CHECKED_LOAD = ["--warm-up=0s", "--max-errors=0", "--verify=/models/model.safetensors"]


def helm(*arguments):
    return ["helm", f"--namespace={NAMESPACE}", *arguments]


def kubectl(*arguments):
    return ["kubectl", f"--namespace={NAMESPACE}", *arguments]


def address(service):
    return f"{service}.{NAMESPACE}.svc.cluster.local"


def hold_pods(stateful_set, count):
    """Keeps a rollout from replacing the first `count` pods."""
    patch = json.dumps({"spec": {"updateStrategy": {"rollingUpdate": {"partition": count}}}})
    run(*kubectl("patch", f"statefulset/{stateful_set}", "--type=merge", "--patch", patch))


def stop_and_check(load):
    load.stop()
    report = json.loads(load.log[load.log.index("{") : load.log.rindex("}") + 1])
    print(f"{report['requests']} lookups, the slowest in {report['latency_seconds']['max']} s")
    assert report["errors_by_status"] == {}
    assert report["requests"] > 500
    assert report["verified"]["wrong"] == 0


def publish_delta(version, number):
    """Fills row `number` of t0 with that number and a half."""
    tensors = {
        "t0.ids": {"dtype": "I64", "shape": [1], "data_offsets": [0, 8]},
        "t0.rows": {"dtype": "F32", "shape": [1, 64], "data_offsets": [8, 264]},
    }
    header = json.dumps(tensors).encode().ljust(256)
    partial = version / "delta.partial"
    partial.write_bytes(struct.pack("<Q256sq64f", 256, header, number, *[number + 0.5] * 64))
    partial.replace(version / f"deltas/{number}.safetensors")


class Site:
    """A namespace whose pods run, with a model, a certificate for the servers, and a client."""

    def __init__(self, kubelet, authority):
        self.kubelet = kubelet
        self.authority = authority
        self.credentials = authority.issue("client")
        self._client = kubelet.network.add_host()
        self.store_secret(authority.issue(SERVER_NAME))
        run(BUILD / "hotrow", *SYNTH, self.add_claim("models", "ReadOnlyMany"))
        add_dense_half(kubelet.claim("models"))

    def add_claim(self, name, access_mode):
        """Returns the claim's folder."""
        self.kubelet.cluster.add_claim(NAMESPACE, name, access_mode)
        wait_for("the claim", self.kubelet.claim(name).exists)
        return self.kubelet.claim(name)

    def store_secret(self, folder):
        create = ["create", "secret", "generic", "ranker", f"--from-file={folder}"]
        manifest = run(*kubectl(*create, "--dry-run=client", "-o=json"))
        run(*kubectl("apply", "--filename=-"), input=manifest)

    def servers(self, release):
        pods = self.kubelet.pods.values()
        return [p for p in pods if p.name.startswith(f"{release}-shard-") and p.is_alive()]

    def await_servers(self, release, count, besides=()):
        def ready():
            for pod in self.kubelet.pods.values():
                if pod.container and "-shard-" in pod.name and not pod.deleted.is_set():
                    assert pod.container.exit_code is None, pod.container.log
            pods = [p for p in self.servers(release) if p.ready and p not in besides]
            return len(pods) == count and all(map(self._reaches_its_peers, pods)) and pods

        return wait_for(f"{count} servers of {release}", ready, 120)

    def await_routes(self, service, pods):
        """Waits until the Service's new connections go to these pods, and to no other."""

        def routes():
            cluster_ip = self.kubelet.cluster_ips.get((service, 50051))
            return cluster_ip and cluster_ip.endpoints()

        wanted = sorted((pod.host.address, 50051) for pod in pods)
        wait_for(f"the endpoints of {service}", lambda: routes() == wanted)

    def _reaches_its_peers(self, pod):
        return all(self.metric(pod, "hotrow_peer_up"))

    def run_fold(self, release, job):
        """Returns the job's pod, once its last container has started."""
        run(*kubectl("create", "job", job, f"--from=cronjob/{release}-fold"))

        def started():
            return [p for p in self.kubelet.pods.values() if p.name.startswith(job) and p.container]

        return wait_for("the job's pod", started)[0]

    def metric(self, pod, series):
        """The values of those of a pod's series that match a pattern."""
        page = self.kubelet.network.fetch(f"http://{pod.host.address}:9464/metrics")
        return [float(value) for value in re.findall(rf"^{series}\S* (\S+)$", page, re.MULTILINE)]

    def client(self, command, host, *flags, credentials=None):
        mounts = [Mount(self.kubelet.claim("models"), "/models")]
        mounts += [Mount(credentials or self.credentials, "/tls")]
        words = ["hotrow", command, f"--target={host}:50051", *flags]
        return Container(self._client, self.kubelet.image, words, mounts)


@pytest.fixture(scope="module")
def site(cluster, network, image, tmp_path_factory):
    cluster.add_namespace(NAMESPACE)
    kubelet = Kubelet(cluster, NAMESPACE, network, image, tmp_path_factory.mktemp("kubelet"))
    yield Site(kubelet, Authority(tmp_path_factory.mktemp("authority")))
    kubelet.stop()


@pytest.fixture(scope="module")
def ranker(site):
    """Two shards of two replicas, under mutual TLS."""
    settings = "--set=warmStart.persistent=true,config.models[0].dense=dense.onnx"
    run(*helm("install", "ranker", CHART, *VALUES, MUTUAL_TLS, settings))
    site.await_routes("ranker", site.await_servers("ranker", 4))
    return site


def test_every_pod_gives_right_answers_with_the_other_shards_help(ranker):
    for pod in ranker.servers("ranker"):
        flags = [*TLS, *CERTIFICATE, *CHECKED_LOAD, "--duration=300ms"]
        ranker.client("loadtest", pod.host.address, *flags).output()
        assert sum(ranker.metric(pod, 'hotrow_peer_requests_total{code="OK"')) > 0


def test_every_pod_scores(ranker):
    for pod in ranker.servers("ranker"):
        ranker.client("loadtest", pod.host.address, *TLS, *CERTIFICATE, *SCORE_LOAD).output()
        assert sum(ranker.metric(pod, "hotrow_dense_run_samples_sum")) > 0


def test_a_shards_replicas_are_on_different_nodes(ranker, cluster):
    specs = [pod["spec"] for pod in cluster.list(NAMESPACE, "pods")]
    assert len({(s["subdomain"], s["nodeName"]) for s in specs if "subdomain" in s}) == 4


def test_helm_test_runs_the_load_test(ranker):
    result = attempt(*helm("test", "ranker", "--timeout=60s"))
    (job,) = [pod for pod in ranker.kubelet.pods.values() if "load-test" in pod.name]
    assert "P99" in job.container.output()
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("case", ["plaintext", "none", "foreign", "expired", "wrong server name"])
def test_a_client_without_a_valid_certificate_is_refused(ranker, tmp_path, case):
    flags, credentials = [*TLS, *CERTIFICATE], None
    match case:
        case "plaintext":
            flags = []
        case "none":
            flags = TLS
        case "foreign":
            credentials = Authority(tmp_path).issue("client")
            shutil.copy(ranker.authority.certificate, credentials)  # It does trust the server.
        case "expired":
            credentials = ranker.authority.issue("expired", days=-1)
        case "wrong server name":
            flags = [TLS[0], "--tls-name=another.serving.svc", *CERTIFICATE]

    lookup = ["lookup", address("ranker"), "--timeout=2s", "t0=1,19999"]
    refused = ranker.client(*lookup, *flags, credentials=credentials)
    assert refused.wait() == 1, refused.log
    assert "failed to connect" in refused.log
    ranker.client(*lookup, *TLS, *CERTIFICATE).output()


def test_a_rotated_secret_takes_effect_without_a_restart(ranker, tmp_path):
    pods, old_credentials = ranker.servers("ranker"), ranker.credentials
    ranker.authority = Authority(tmp_path)
    ranker.credentials = ranker.authority.issue("client")
    ranker.store_secret(ranker.authority.issue(SERVER_NAME))
    shutil.copy(ranker.authority.certificate, old_credentials)

    for pod in pods:

        def lookup(credentials=None, host=pod.host.address):
            flags = [*TLS, *CERTIFICATE, "--timeout=2s", "t0=1,19999"]
            return ranker.client("lookup", host, *flags, credentials=credentials).wait()

        wait_for("the new certificate", lambda: lookup() == 0, 20)
        assert lookup(old_credentials) == 1
    assert ranker.servers("ranker") == pods


def test_a_new_config_replaces_every_pod_warm_and_fails_no_lookup(ranker):
    """One load enters by the Service's cluster IP, as clients do.

    Another enters by the pod that is replaced last, so that it depends on how that pod finds its
    peers.
    """
    old = ranker.servers("ranker")
    hold_pods("ranker-shard-0", 1)
    (last,) = [pod for pod in old if pod.name == "ranker-shard-0-0"]
    flags = [*TLS, *CERTIFICATE, *CHECKED_LOAD, "--rate=100", "--duration=5m", "--json=-"]
    by_service = ranker.client("loadtest", address("ranker"), *flags, "--connections=8")
    by_pod = ranker.client("loadtest", last.host.address, *flags)

    run(*helm("upgrade", "ranker", CHART, "--reuse-values", "--set=config.peer_timeout=9s"))
    ranker.await_servers("ranker", 3, besides=old)
    stop_and_check(by_pod)
    # Without reloadModels, a pod that has not been replaced does not see the new config.
    assert ranker.metric(last, "hotrow_config_restart_needed") == [0]

    hold_pods("ranker-shard-0", 0)
    new = ranker.await_servers("ranker", 4, besides=old)
    stop_and_check(by_service)
    assert [pod.container.exit_code for pod in old] == [0, 0, 0, 0]
    for pod in new:
        assert "the cache is warm" in pod.container.log


def test_the_shard_count_changes_by_a_second_release(site):
    """The steps of docs/deployment.md, without TLS, and with the model from an init container."""
    init = json.dumps({"image": "hotrow", "args": [*SYNTH, "/models"]})
    values = [
        *VALUES,
        "--set=model.volume=null,replicas=1",
        f"--set-json=model.initContainer={init}",
    ]
    run(*kubectl("create", "service", "clusterip", "embeddings", "--tcp=50051"))

    def move_to(release, shards):
        run(*helm("install", release, CHART, *values, f"--set=shards={shards}"))
        pods = site.await_servers(release, shards)
        selector = f"app.kubernetes.io/instance={release},app.kubernetes.io/component=server"
        run(*kubectl("set", "selector", "service/embeddings", selector))
        site.await_routes("embeddings", pods)
        site.client("loadtest", address("embeddings"), *CHECKED_LOAD, "--duration=300ms").output()

    move_to("blue", 1)
    in_place = helm("upgrade", "blue", CHART, "--reuse-values", "--set=shards=3")
    assert "from 1 to 3 shards in place" in refusal(*in_place)
    run(*in_place, "--set=reshardInPlace=true", "--dry-run=server")
    move_to("green", 3)


def test_with_reload_models_running_pods_add_and_remove_a_model(site):
    settings = "--set=reloadModels=true,replicas=1,config.poll_interval=200ms"
    run(*helm("install", "live", CHART, *VALUES, settings))
    pods = site.await_servers("live", 2)
    (first,) = yaml.safe_load((ROOT / "tests/deploy/values.yaml").read_text())["config"]["models"]
    # Its table is split by row, so each lookup needs both shards to have the model.
    second = {
        "name": "second",
        "checkpoint": first["checkpoint"],
        "tables": [{"name": "t0", "sharding": "row"}],
    }

    def upgrade(*models):
        values = [f"--set-json=config.models={json.dumps(models)}"]
        values += ["--set=config.default_model=ranker"]
        run(*helm("upgrade", "live", CHART, "--reuse-values", *values))

    def lookups(*flags):
        """Sends one lookup to each pod, and returns the exit codes."""
        return [site.client("lookup", pod.host.address, *flags).wait() for pod in pods]

    upgrade(first, second)
    wait_for("the added model", lambda: lookups("--model=second", "t0=0,1") == [0, 0])
    for pod in pods:
        flags = ["--model=second", *CHECKED_LOAD, "--duration=300ms"]
        site.client("loadtest", pod.host.address, *flags).output()
    assert lookups("t1=0,1") == [0, 0]  # Only the default model has t1.

    upgrade(first)
    wait_for("the model's removal", lambda: lookups("--model=second", "t0=0,1") == [1, 1])
    assert lookups("t1=0,1") == [0, 0]

    assert site.servers("live") == pods
    for pod in pods:
        assert not pod.deleted.is_set()
        assert site.metric(pod, "hotrow_config_refused") == [0]
        assert site.metric(pod, "hotrow_config_restart_needed") == [0]


def test_a_job_folds_and_prunes_and_a_new_pod_starts_from_its_snapshot(site):
    """The folders belong to a publisher, whose user is not the servers'."""
    publisher = 1000
    version = site.add_claim("versions", "ReadWriteMany") / "ranker/7"
    run(BUILD / "hotrow", *SYNTH, version)
    (version / "hotrow.yaml").unlink()
    (version / "deltas").mkdir()
    (version / "READY").touch()
    for folder in (version.parent, version, version / "deltas"):
        os.chown(folder, publisher, publisher)

    models = [{"name": "ranker", "checkpoint": "/models/ranker"}]
    values = [
        "--set=shards=1,replicas=1,config.poll_interval=200ms",
        "--set=model.volume.persistentVolumeClaim.claimName=versions",
        f"--set=fold.schedule=@yearly,fold.podSecurityContext.runAsUser={publisher}",
        f"--set-json=config.models={json.dumps(models)}",
    ]
    run(*helm("install", "folded", CHART, *VALUES, *values))
    (old,) = site.await_servers("folded", 1)

    def publish_and_fold(number):
        publish_delta(version, number)
        wait_for("the delta", lambda: site.metric(old, "hotrow_last_delta{") == [number])
        job = f"fold-{number}"
        site.run_fold("folded", job).container.output()
        run(*kubectl("wait", f"job/{job}", "--for=condition=Complete", "--timeout=30s"))
        assert (version / f"snapshots/{number}").is_dir()

    publish_and_fold(1)
    publish_and_fold(2)
    assert [path.name for path in (version / "deltas").glob("*.safetensors")] == ["2.safetensors"]
    assert site.metric(old, "hotrow_refused_deltas") == [0]

    run(*kubectl("delete", "pod", old.name, "--wait=false"))
    (new,) = site.await_servers("folded", 1, besides=[old])
    assert site.metric(new, "hotrow_snapshot_delta") == [2]
    for number in (1, 2):
        assert f"{number}.5" in site.client("lookup", new.host.address, f"t0={number}").output()


@pytest.fixture
def s3(site, tmp_path_factory):
    """The S3 server, and a relay by which pods reach it."""
    site.kubelet.images["rclone/rclone"] = Image.rclone_stand_in(tmp_path_factory.mktemp("rclone"))
    with s3_server() as server:
        relay = ClusterIp(GATEWAY, 8333)
        relay.set_ready([("127.0.0.1", int(server.endpoint.rpartition(":")[2]))])
        yield server, relay
        relay.close()


def test_pods_follow_a_bucket_that_a_job_folds_and_are_not_ready_without_it(site, s3, tmp_path):
    s3, relay = s3
    url, version = f"{s3.new_url()}/$(a) b", tmp_path / "ranker/7"
    run(BUILD / "hotrow", *SYNTH, version)
    (version / "hotrow.yaml").unlink()
    (version / "deltas").mkdir()
    (version / "READY").touch()
    publish_delta(version, 1)
    s3.rclone("move", tmp_path, url)

    # The servers' keys are variables, and the fold's are a file.
    secret = kubectl("create", "secret", "generic")
    keys = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}
    run(*secret, "bucket", *(f"--from-literal={name}={key}" for name, key in keys.items()))
    file = "[default]\n" + "".join(f"{name.lower()} = {key}\n" for name, key in keys.items())
    run(*secret, "writer", f"--from-literal=aws={file}")
    run(*secret, "nothing", "--from-literal=NO_KEYS=1")
    settings = {"AWS_ENDPOINT_URL": f"http://{GATEWAY}:8333", "AWS_EC2_METADATA_DISABLED": "true"}
    settings |= {"AWS_SHARED_CREDENTIALS_FILE": "/credentials/aws"}
    bucket = {"url": url, "intervalSeconds": 1, "maxLagSeconds": 4}
    bucket["envFrom"] = [{"secretRef": {"name": "bucket"}}]
    bucket["env"] = [{"name": name, "value": value} for name, value in settings.items()]
    writer = {"envFrom": [{"secretRef": {"name": "nothing"}}], "filesSecretName": "writer"}
    tables = [{"name": "t0", "sharding": "row"}]
    models = [{"name": "ranker", "checkpoint": "/models/ranker", "tables": tables}]
    values = {"model": {"bucket": bucket}, "config": {"models": models}}
    values["fold"] = {"schedule": "@yearly", "bucket": writer}
    flags = ["--set=model.volume=null,replicas=1", f"--set-json={json.dumps(values)}"]

    # A model that cannot be folded fails the job, but the other's snapshot is sent all the same.
    missing = {"config": {"models": [{"name": "b", "checkpoint": "/models/b"}, *models]}}
    no_servers = ["--set=replicas=0", f"--set-json={json.dumps(missing)}"]
    run(*helm("install", "partly", CHART, *VALUES, *flags, *no_servers))
    failed = site.run_fold("partly", "partly-1").container
    assert failed.wait() == 1
    assert "--model=b" in failed.log
    run(*kubectl("delete", "job", "partly-1"))

    run(*helm("install", "synced", CHART, *VALUES, *flags))
    pods = site.await_servers("synced", 2)
    assert [site.metric(pod, "hotrow_snapshot_delta") for pod in pods] == [[1], [1]]
    publish_delta(version, 2)
    s3.rclone("move", tmp_path, url)
    fold = site.run_fold("synced", "sync-2")
    fold.container.output()
    assert s3.rclone("lsf", f"{url}/ranker/7/deltas").split() == ["2.safetensors"]
    for pod in pods:
        wait_for("the delta", lambda pod=pod: site.metric(pod, "hotrow_last_delta{") == [2])
    assert "2.5" in site.client("lookup", pods[0].host.address, "t0=2").output()
    for pod in pods:
        assert "level=error" not in pod.container.log

    endpoints = relay.endpoints()
    relay.set_ready([])
    wait_for("the pods to be taken out", lambda: not any(pod.ready for pod in pods))
    relay.set_ready(endpoints)
    wait_for("the pods to be ready again", lambda: all(pod.ready for pod in pods))

    texts = [run(*kubectl("get", "configmaps,pods", "-o=json"))]
    for pod in (*pods, fold):
        texts += [each.log for each in (pod.init_containers | pod.sidecars).values()]
    assert SECRET_KEY not in "".join(texts)

    run(*kubectl("scale", "statefulset", "synced-shard-0", "synced-shard-1", "--replicas=0"))
    wait_for("the pods to end", lambda: not site.servers("synced"), 20)
    assert [pod.sidecars["follow"].exit_code for pod in pods] == [0, 0]
