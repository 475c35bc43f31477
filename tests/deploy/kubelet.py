"""Stands in for the kubelet, kube-proxy, a storage driver and cluster DNS, in one namespace.

It knows nothing of the chart. It runs the pods that Kubernetes has scheduled, with their own
arguments, volumes, user, probes and grace period, and reports on them, so that the real controllers
drive rollouts and Jobs. Every image that is not in `images` is the one that it is given. A headless
Service's name resolves to its endpoints, and any other's to a relay at its cluster IP. Limits,
seccomp and network policies are not enforced.
"""

import base64
import contextlib
import os
import tempfile
import threading
import time
import urllib.error
from pathlib import Path

from cluster_ip import ClusterIp
from containers import Container, Mount
from support import ROOT, attempt

# As on a real node, a replaced pod is missing from DNS long enough for resolvers to notice.
SECONDS_WITHOUT_ADDRESS = 3


class Kubelet:
    def __init__(self, cluster, namespace, network, image, folder):
        self.cluster, self.namespace = cluster, namespace
        self.network, self.image, self.folder = network, image, folder
        self.images = {}  # By name, without the tag.
        self.pods = {}  # By uid, those that have ended too.
        self.cluster_ips = {}  # By the Service's name and port.
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def stop(self):
        self._stopping.set()
        self._thread.join()
        for pod in self.pods.values():
            pod.deleted.set()
        for pod in self.pods.values():
            pod.join()
        for cluster_ip in self.cluster_ips.values():
            cluster_ip.close()

    def claim(self, name):
        return self.folder / "claims" / name

    def _run(self):
        while not self._stopping.wait(0.2):
            self._provision_claims()
            self._publish_services()
            self._sync_pods()

    def _provision_claims(self):
        for claim in self.cluster.list(self.namespace, "persistentvolumeclaims"):
            metadata, spec = claim["metadata"], claim["spec"]
            folder = self.claim(metadata["name"])
            if folder.exists():
                continue
            folder.mkdir(parents=True)
            volume = {
                "accessModes": spec["accessModes"],
                "capacity": spec["resources"]["requests"],
                "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
                "hostPath": {"path": str(folder)},
            }
            body = {"metadata": {"name": metadata["uid"]}, "spec": volume}
            self.cluster.call("POST", "/api/v1/persistentvolumes", body)

    def _publish_services(self):
        records = set()
        for service in self.cluster.list(self.namespace, "services"):
            name, address = service["metadata"]["name"], service["spec"]["clusterIP"]
            hostname = f"{name}.{self.namespace}.svc.cluster.local"
            for port in service["spec"]["ports"]:
                endpoints = self.cluster.ready_endpoints(self.namespace, name, port.get("name", ""))
                if address == "None":
                    records |= {(ip, hostname) for ip, _ in endpoints}
                else:
                    self._cluster_ip(name, address, port["port"]).set_ready(endpoints)
                    records.add((address, hostname))
        self.network.publish(self.namespace, sorted(records))

    def _cluster_ip(self, service, address, port):
        if (service, port) not in self.cluster_ips:
            self.network.add_address(address)
            self.cluster_ips[service, port] = ClusterIp(address, port)
        return self.cluster_ips[service, port]

    def _sync_pods(self):
        for manifest in self.cluster.list(self.namespace, "pods"):
            uid = manifest["metadata"]["uid"]
            if uid not in self.pods and "nodeName" in manifest["spec"]:
                self.pods = self.pods | {uid: Pod(self, manifest)}
            if uid in self.pods and "deletionTimestamp" in manifest["metadata"]:
                self.pods[uid].deleted.set()


class Pod(threading.Thread):
    """One pod's life. A container that exits is not restarted, so that the test sees it."""

    def __init__(self, kubelet, manifest):
        super().__init__(name=manifest["metadata"]["name"], daemon=True)
        self.deleted = threading.Event()
        self.container = None  # The first of `containers`.
        self.init_containers, self.sidecars = {}, {}  # By name.
        self.ready = False
        self.host = kubelet.network.add_host()
        self._kubelet, self._cluster, self._spec = kubelet, kubelet.cluster, manifest["spec"]
        self._api = f"/api/v1/namespaces/{kubelet.namespace}"
        self._path = f"{self._api}/pods/{self.name}"
        self._security = self._spec["securityContext"]
        self._folder = kubelet.folder / manifest["metadata"]["uid"]
        self._projected = {}
        self.start()

    def run(self):
        time.sleep(SECONDS_WITHOUT_ADDRESS)
        self._report("Pending")
        for init in self._spec.get("initContainers", []):
            self.init_containers[init["name"]] = self._start(init)
            self.init_containers[init["name"]].output()
        main, *sidecars = self._spec["containers"]
        self.sidecars = {each["name"]: self._start(each) for each in sidecars}
        self.container = self._start(main)
        self._report("Running")
        self._supervise(main, sidecars)

        for sidecar in self.sidecars.values():
            sidecar.stop(self._spec["terminationGracePeriodSeconds"])
        exit_code = self.container.stop(self._spec["terminationGracePeriodSeconds"])
        self.ready = False
        self.host.remove()
        self._report("Succeeded" if exit_code == 0 else "Failed")
        if self.deleted.is_set():
            with contextlib.suppress(urllib.error.HTTPError):  # Its controller may be quicker.
                self._cluster.call("DELETE", self._path, {"gracePeriodSeconds": 0})

    def _supervise(self, main, sidecars):
        probes = [main[name] for name in main if name.endswith("Probe")]
        self.deleted.wait(max((p.get("initialDelaySeconds", 0) for p in probes), default=0))
        has_started = False
        while self.container.exit_code is None and not self.deleted.wait(0.3):
            has_started = has_started or all(self._passes(probe["grpc"]) for probe in probes)
            ready = has_started and all(map(self._sidecar_is_ready, sidecars))
            if ready != self.ready:
                self.ready = ready
                self._report("Running")
            for volume in self._spec.get("volumes", []):
                self._volume(volume)

    def _sidecar_is_ready(self, sidecar):
        if self.sidecars[sidecar["name"]].exit_code is not None:
            return False
        probe = sidecar.get("readinessProbe")
        return not probe or self._start(sidecar | probe["exec"] | {"args": []}).wait() == 0

    def _passes(self, probe):
        command = ["grpcurl", "-plaintext", "-max-time=1", f"-import-path={ROOT}/proto"]
        command += ["-proto=grpc/health/v1/health.proto", "-d=@"]
        command += [f"{self.host.address}:{probe['port']}", "grpc.health.v1.Health/Check"]
        request = f'{{"service": "{probe.get("service", "")}"}}'
        return '"SERVING"' in attempt(*command, input=request).stdout

    def _report(self, phase):
        address = self.host.address
        conditions = [{"type": "Ready", "status": str(self.ready)}]
        status = {"phase": phase, "podIPs": [{"ip": address}], "conditions": conditions}
        self._cluster.call("PATCH", f"{self._path}/status", {"status": status})

    def _start(self, container):
        image = self._kubelet.images.get(container["image"].partition(":")[0], self._kubelet.image)
        security = self._security
        volumes = {volume["name"]: self._volume(volume) for volume in self._spec.get("volumes", [])}
        read_only = {
            volume["name"]
            for volume in self._spec.get("volumes", [])
            if volume.get("persistentVolumeClaim", {}).get("readOnly")
        }
        command = container.get("command", image.entrypoint) + container.get("args", [])
        # A subPath's links are followed once, at the mount, so it sees no later update.
        return Container(
            self.host,
            image,
            [word.replace("$$", "$") for word in command],
            mounts=[
                Mount(
                    volumes[mount["name"]] / mount.get("subPath", ""),
                    mount["mountPath"],
                    mount.get("readOnly", False) or mount["name"] in read_only,
                )
                for mount in container.get("volumeMounts", [])
            ],
            user=f"{security['runAsUser']}:{security['runAsGroup']}",
            groups=[security.get("fsGroup", security["runAsGroup"])],
            environment=self._environment(container),
        )

    def _environment(self, container):
        variables = {}
        for source in container.get("envFrom", []):
            secret = self._secret(source["secretRef"]["name"])
            variables |= {name: value.decode() for name, value in secret.items()}
        return variables | {each["name"]: each["value"] for each in container.get("env", [])}

    def _secret(self, name):
        data = self._cluster.call("GET", f"{self._api}/secrets/{name}")["data"]
        return {key: base64.b64decode(text) for key, text in data.items()}

    def _volume(self, volume):
        """Makes a volume, or brings it up to date, and returns its folder."""
        folder = self._folder / volume["name"]
        if claim := volume.get("persistentVolumeClaim"):
            folder = self._kubelet.claim(claim["claimName"])
        self._share(folder)
        if source := volume.get("configMap"):
            data = self._cluster.call("GET", f"{self._api}/configmaps/{source['name']}")["data"]
            self._project(folder, {k: v.encode() for k, v in data.items()}, source["defaultMode"])
        if source := volume.get("secret"):
            self._project(folder, self._secret(source["secretName"]), source["defaultMode"])
        return folder

    def _share(self, folder):
        """Leaves a folder to root, but lets the pod's fsGroup use it."""
        folder.mkdir(parents=True, exist_ok=True)
        os.chown(folder, 0, self._security.get("fsGroup", 0))
        folder.chmod(0o2775)

    def _project(self, folder, files, mode):
        """As a kubelet does: each file is a link through ..data, which is swapped by rename."""
        if self._projected.get(folder) == files:
            return
        self._projected[folder] = files
        version = Path(tempfile.mkdtemp(prefix="..", dir=folder))
        self._share(version)
        for name, content in files.items():
            (version / name).write_bytes(content)
            (version / name).chmod(mode)
            if not (folder / name).is_symlink():
                (folder / name).symlink_to(f"..data/{name}")
        (folder / "..next").symlink_to(version.name)
        (folder / "..next").replace(folder / "..data")
