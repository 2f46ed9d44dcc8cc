"""A real Kubernetes control plane on loopback, whose pods a test runs as local processes."""

import base64
import json
import re
import secrets
import ssl
import urllib.request

import trustme

from support.processes import free_port, program, serves, wait_until
from support.programs import run

NAMESPACE = "training"
# The Job controller counts its back-off from when a pod ended, so pods are said to end long ago.
LONG_AGO = "2020-01-01T00:00:00Z"


class Cluster:
    """etcd, the API server and the Job controller. Nothing schedules pods, or runs them."""

    def __init__(self, folder, launch):
        self._folder, self._launch = folder, launch
        self._token, self._port = secrets.token_hex(16), free_port()
        self._url = f"https://127.0.0.1:{self._port}"
        self._config = folder / "kubeconfig"
        context = self._write_credentials()
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        )

    def start(self):
        clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        etcd = self._launch(
            program("etcd"),
            "--data-dir=etcd",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        )
        etcd.wait_until(lambda: serves(clients.removeprefix("http://"), "/health"), "etcd")
        server = self._launch(
            program("kube-apiserver"),
            f"--etcd-servers={clients}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",  # The others refuse a loopback address.
            f"--secure-port={self._port}",
            "--tls-cert-file=server.pem",
            "--tls-private-key-file=server.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=tests",
            "--service-account-key-file=server.key",
            "--service-account-signing-key-file=server.key",
            "--service-cluster-ip-range=10.96.0.0/24",
        )
        wait_until(lambda: self._ready(server), "the API server")
        self._launch(
            program("kube-controller-manager"),
            f"--kubeconfig={self._config}",
            "--controllers=job,serviceaccount",
            "--secure-port=0",
            "--leader-elect=false",
        )
        levels = {f"pod-security.kubernetes.io/{m}": "restricted" for m in ("enforce", "warn")}
        self._call("/api/v1/namespaces", {"metadata": {"name": NAMESPACE, "labels": levels}})
        wait_until(lambda: self.get("serviceaccounts")["items"], "the controllers")

    def helm(self, *words):
        homes = {f"HELM_{kind}_HOME": str(self._folder) for kind in ("CACHE", "CONFIG", "DATA")}
        flags = ["--kubeconfig", self._config, "--namespace", NAMESPACE]
        return run("helm", *flags, *words, env=homes | {"KUBECACHEDIR": str(self._folder)})

    def dry_run(self, objects, fails=False):
        """Has the API server validate these strictly. A pod must also be `restricted`."""
        flags = ["--kubeconfig", self._config, "--cache-dir", self._folder, "-n", NAMESPACE]
        flags += ["--dry-run=server", "--validate=strict", "--warnings-as-errors"]
        text = "\n".join(map(json.dumps, objects))
        return run("kubectl", "create", *flags, "--filename=-", text=text, fails=fails)

    def get(self, path):
        api = "apis/batch/v1" if path.startswith("jobs") else "api/v1"
        return json.loads(self._call(f"/{api}/namespaces/{NAMESPACE}/{path}"))

    def waiting_pods(self, job):
        pods = self.get(f"pods?labelSelector=job-name%3D{job}")["items"]
        return [pod for pod in pods if pod["status"]["phase"] == "Pending"]

    def outcome(self, job):
        """Returns "Complete" or "Failed", or None while the Job goes on."""
        conditions = self.get(f"jobs/{job}")["status"].get("conditions", [])
        return next((c["type"] for c in conditions if c["type"] in ("Complete", "Failed")), None)

    def run_pod(self, pod, local, **more_variables):
        """Starts the pod's container as a local process. `local` is a `Localizer`."""
        name, spec = pod["metadata"]["name"], pod["spec"]
        [container] = spec["containers"]
        volumes = {volume["name"]: self._volume(name, volume) for volume in spec["volumes"]}
        mounts = {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}
        variables = {
            one["name"]: local(one["value"], mounts) if "value" in one else self._look_up(one, pod)
            for one in container["env"]
        }
        words = [
            re.sub(r"\$\((\w+)\)", lambda match: variables[match[1]], local(word, mounts))
            for word in container["command"] + container["args"]
        ]
        self._set_status(pod, {"phase": "Running"})
        return self._launch(*words, env=variables | more_variables)

    def end_pod(self, pod, exit_status):
        ended = {"terminated": {"exitCode": exit_status, "finishedAt": LONG_AGO}}
        [container] = pod["spec"]["containers"]
        state = {"name": container["name"], "image": container["image"], "state": ended}
        phase = "Failed" if exit_status else "Succeeded"
        self._set_status(pod, {"phase": phase, "containerStatuses": [state]})

    def _set_status(self, pod, status):
        path = f"/api/v1/namespaces/{NAMESPACE}/pods/{pod['metadata']['name']}/status"
        self._call(path, {"status": status}, "PATCH")

    def _volume(self, pod_name, volume):
        claim = volume.get("persistentVolumeClaim", {}).get("claimName")
        if claim:
            self.get(f"persistentvolumeclaims/{claim}")
        folder = self._folder / (claim or f"{pod_name}-{volume['name']}")
        folder.mkdir(exist_ok=True)
        if "configMap" in volume:
            for file, text in self.get(f"configmaps/{volume['configMap']['name']}")["data"].items():
                (folder / file).write_text(text)
        return folder

    def _look_up(self, variable, pod):
        if field := variable["valueFrom"].get("fieldRef"):
            kind, key = re.fullmatch(r"metadata\.(\w+)\['(.*)'\]", field["fieldPath"]).groups()
            return pod["metadata"][kind][key]
        source = variable["valueFrom"]["secretKeyRef"]
        encoded = self.get(f"secrets/{source['name']}")["data"][source["key"]]
        return base64.b64decode(encoded).decode()

    def _ready(self, server):
        assert server.process.poll() is None, server.output
        try:
            return self._call("/readyz") == b"ok"
        except OSError:
            return False

    def _call(self, path, body=None, method=None):
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": f"application/{kind}"}
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(self._url + path, data, headers, method=method)
        with self._opener.open(request, timeout=30) as response:
            return response.read()

    def _write_credentials(self):
        folder, authority = self._folder, trustme.CA()
        certificate = authority.issue_cert("127.0.0.1")
        authority.cert_pem.write_to_path(folder / "ca.pem")
        certificate.cert_chain_pems[0].write_to_path(folder / "server.pem")
        certificate.private_key_pem.write_to_path(folder / "server.key")
        (folder / "tokens.csv").write_text(f"{self._token},tester,tester,system:masters\n")
        server = {"server": self._url, "certificate-authority": "ca.pem"}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "tests", "cluster": server}],
            "users": [{"name": "tests", "user": {"token": self._token}}],
            "contexts": [{"name": "tests", "context": {"cluster": "tests", "user": "tests"}}],
            "current-context": "tests",
        }
        self._config.write_text(json.dumps(config))
        self._config.chmod(0o600)
        return ssl.create_default_context(cafile=folder / "ca.pem")
