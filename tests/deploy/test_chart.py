"""The Helm chart, against a real API server and Job controller."""

import json
import signal
from pathlib import Path

import grpc
import pytest
from filelock import FileLock
from grpc_health.v1 import health_pb2, health_pb2_grpc

from rollcast_learner.core.run_files import LOCK_FILE
from support import loopback_torchrun
from support.cases import cases
from support.cluster import NAMESPACE, Cluster
from support.containers import Localizer
from support.paths import DEPLOY
from support.processes import summary_of, wait_until
from support.programs import PATH, documents, programs, run

pytestmark = pytest.mark.xdist_group("kubernetes")

CHART = DEPLOY / "helm/rollcast"
IMAGES = "--set=learner.image=rollcast-learner:test,actors.image=rollcast-actor:test"
# Their schemas come with the Prometheus Operator and KEDA.
FOREIGN_KINDS = ("ServiceMonitor", "ScaledObject")

ROLE = {
    "env": [{"name": "TZ", "value": "UTC"}],
    "serviceAccountName": "trainer",
    "nodeSelector": {"pool": "spot"},
    "tolerations": [{"key": "spot", "operator": "Exists"}],
    "affinity": {"podAntiAffinity": {}},
}
EVERYTHING = {
    "preset": "atari",
    "learner": ROLE | {"args": ["--steps", 5], "resources": {"limits": {"memory": "8Gi"}}},
    "actors": ROLE | {"args": ["--trust-learner"], "processes": 4},
    "imagePullSecrets": [{"name": "registry"}],
    "token": {"existingSecret": "mine"},
    "storage": {"s3": {"url": "s3://bucket/pong", "existingSecret": "aws"}},
    "networkPolicy": {"actorsFrom": [{"ipBlock": {"cidr": "192.0.2.0/24"}}], "metricsFrom": []},
    "serviceMonitor": {"enabled": True, "labels": {"release": "monitoring"}},
    "autoscaling": {"enabled": True, "prometheusUrl": "http://prometheus:9090"},
}
BARE = {
    "learner": {"gpus": 0, "resources": None},
    "storage": {"existingClaim": "shared"},
    "networkPolicy": {"enabled": False},
}
SPREAD = {"learner": ROLE | {"pods": 3, "gpus": 2}, "storage": {"accessMode": "ReadWriteMany"}}


def render(values, name="pong", fails=False, version="1.31.0"):
    flags = ["--namespace", NAMESPACE, IMAGES, "--values=-", f"--kube-version={version}"]
    output = run("helm", "template", name, CHART, *flags, text=json.dumps(values), fails=fails)
    return output if fails else documents(output)


def find(objects, kind, name):
    [found] = [o for o in objects if (o["kind"], o["metadata"]["name"]) == (kind, name)]
    return found


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("cluster")


@pytest.fixture(scope="module")
def cluster(folder):
    with programs(folder) as launch:
        cluster = Cluster(folder, launch)
        cluster.start()
        yield cluster


@pytest.mark.parametrize(
    ("name", "values", "kinds"),
    [
        ("pong", {}, "ConfigMap Job NetworkPolicy PersistentVolumeClaim Secret Service"),
        ("pong", EVERYTHING, "ConfigMap Deployment Job NetworkPolicy Service"),
        ("x" * 53, BARE, "ConfigMap Job Secret Service"),
        ("x" * 53, SPREAD, "ConfigMap Job NetworkPolicy PersistentVolumeClaim Secret Service"),
    ],
    ids=["defaults", "everything", "bare", "spread"],
)
def test_the_api_server_accepts_the_chart(cluster, name, values, kinds):
    objects = [one for one in render(values, name) if one["kind"] not in FOREIGN_KINDS]
    assert {one["kind"] for one in objects} == set(kinds.split())
    assert cluster.dry_run(objects).count("created (server dry run)") == len(objects)


def test_the_dry_run_is_strict(cluster):
    job = find(render({}), "Job", "pong-learner")
    pod = job["spec"]["template"]["spec"]
    assert pod.pop("enableServiceLinks") is False
    pod["enableServiceLink"] = False
    assert "unknown field" in cluster.dry_run([job], fails=True)


def test_a_run_survives_evictions_scales_and_ends(cluster, folder):
    config = {"env": "CartPole-v1", "steps": 10_000_000, "seed": 0}
    # The pod asks for a GPU and insists on it. A later flag lets it train here without one.
    release = [CHART, IMAGES, "--set=actors.replicas=1", "--set=learner.args={--device=cpu}"]
    cluster.helm("install", "pole", *release, f"--set-json=config={json.dumps(config)}")
    local = Localizer(["pole-learner"], [50051, 9464])

    def start_next(job):
        pod = wait_until(lambda: cluster.waiting_pods(job), f"a pod of {job}")[0]
        return pod, cluster.run_pod(pod, local)

    def end(pod, process, status):
        process.exits(status)
        cluster.end_pod(pod, status)

    first_actor = start_next("pole-actors")
    pod, learner = start_next("pole-learner")
    [container] = pod["spec"]["containers"]
    assert container["resources"]["limits"] == {"nvidia.com/gpu": "1"}
    assert "--device=cuda" in container["args"]
    learner.train_on(2)
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert serving(local.ports[container[probe]["grpc"]["port"]])

    for evicted in (first_actor, (pod, learner)):
        evicted[1].signal(signal.SIGTERM)
        end(*evicted, 143)
    before = summary_of(folder / "pole-runs/pole")
    assert before["stop_reason"] == "interrupted"

    token = cluster.get("secrets/pole-token")["data"]
    # In lockstep, the run cannot end before both actors have come to hear of it.
    config |= {"updates": before["updates"] + 20, "sync": True, "actors": 2}
    more = ["--set=actors.replicas=2", f"--set-json=config={json.dumps(config)}"]
    cluster.helm("upgrade", "pole", CHART, "--reuse-values", *more)
    assert cluster.get("secrets/pole-token")["data"] == token
    actors = [start_next("pole-actors") for _ in range(2)]
    pod, learner = start_next("pole-learner")
    for finished in [(pod, learner), *actors]:
        end(*finished, 0)

    assert f"{before['steps']:,}" in learner.expect(r"Resum.*")[0]
    after = summary_of(folder / "pole-runs/pole")
    assert after["stop_reason"] == "updates"
    assert after["mean_return"] > 40  # At random it is 22.
    for job in ("pole-learner", "pole-actors"):
        assert wait_until(lambda job=job: cluster.outcome(job), job) == "Complete"
        assert "failed" not in cluster.get(f"jobs/{job}")["status"], "an eviction was counted"


def serving(port):
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), 30)
    return answer.status == answer.SERVING


def test_bad_usage_is_not_tried_again(cluster):
    cluster.helm("install", "typo", CHART, IMAGES, "--set=actors.replicas=1,actors.args={--typo}")
    [pod] = wait_until(lambda: cluster.waiting_pods("typo-actors"), "a pod")
    assert "--typo" in cluster.run_pod(pod, Localizer(["typo-learner"], [50051])).exits(2)
    cluster.end_pod(pod, 2)
    assert wait_until(lambda: cluster.outcome("typo-actors"), "its outcome") == "Failed"


def test_a_run_that_an_old_pod_still_holds_is_tried_again(cluster, folder):
    cluster.helm("install", "held", CHART, IMAGES, "--set=actors.replicas=0,learner.gpus=0")
    [pod] = wait_until(lambda: cluster.waiting_pods("held-learner"), "a pod")
    with FileLock(folder / "held-runs/held" / LOCK_FILE):
        learner = cluster.run_pod(pod, Localizer([], [50051, 9464]))
        assert "Another learner is using" in learner.exits(1)
    cluster.end_pod(pod, 1)
    wait_until(lambda: cluster.waiting_pods("held-learner"), "the next pod")
    assert cluster.outcome("held-learner") is None


def test_bad_usage_of_the_ranks_in_a_pod_is_not_tried_again(cluster):
    values = "--set=actors.replicas=0,learner.gpus=0,learner.processes=2,learner.args={--typo}"
    cluster.helm("install", "pair", CHART, IMAGES, values)
    [pod] = wait_until(lambda: cluster.waiting_pods("pair-learner"), "a pod")
    output = cluster.run_pod(pod, Localizer([], [50051, 9464])).exits(2)
    assert "no option --typo" in output and "local_rank: 1" in output
    cluster.end_pod(pod, 2)
    assert wait_until(lambda: cluster.outcome("pair-learner"), "its outcome") == "Failed"


def test_evicting_one_learner_pod_saves_and_replaces_all_and_the_first_ends_the_job(
    cluster, folder, tmp_path
):
    values = "actors.replicas=1,learner.gpus=0,learner.pods=2,storage.accessMode=ReadWriteMany"
    cluster.helm("install", "duo", CHART, IMAGES, f"--set={values}", "--set=config.env=CartPole-v1")
    loopback_torchrun.install(tmp_path)

    def both_pods():
        wait_until(lambda: len(cluster.waiting_pods("duo-learner")) == 2, "both pods")
        return sorted(cluster.waiting_pods("duo-learner"), key=lambda pod: pod["spec"]["hostname"])

    pods = both_pods()
    for service, expected in (("duo-learner", pods[:1]), (pods[0]["spec"]["subdomain"], pods)):
        selector = cluster.get(f"services/{service}")["spec"]["selector"].items()
        assert [pod for pod in pods if selector <= pod["metadata"]["labels"].items()] == expected
    hosts = ["duo-learner", "{hostname}.{subdomain}".format(**pods[0]["spec"])]
    first = Localizer(hosts, [50051, 9464, 29500])
    second = Localizer(hosts, [50051, 9464], shared={29500: first.ports[29500]})
    leader, follower = (
        cluster.run_pod(pod, local, PATH=f"{tmp_path}:{PATH}")
        for pod, local in zip(pods, (first, second), strict=True)
    )
    [actor] = wait_until(lambda: cluster.waiting_pods("duo-actors"), "an actor's pod")
    actor = cluster.run_pod(actor, first)
    leader.train_on(1)
    assert serving(first.ports[50051]) and serving(second.ports[50051])
    assert leader.listens_on() == follower.listens_on() == {"127.0.0.1"}

    follower.signal(signal.SIGTERM)
    for pod, process in zip(pods, (leader, follower), strict=True):
        assert "Traceback" not in loopback_torchrun.ranks_only(process.exits(143))
        cluster.end_pod(pod, 143)
    actor.kill()
    assert "All 2 ranks hold the same weights" in leader.output
    assert summary_of(folder / "duo-runs/duo")["stop_reason"] == "interrupted"

    # The statuses of a run that finishes, which the next test has the pods give.
    for pod, status in reversed(list(zip(both_pods(), (0, 143), strict=True))):
        cluster.end_pod(pod, status)
    assert wait_until(lambda: cluster.outcome("duo-learner"), "its outcome") == "Complete"


@cases(
    ("index", "ending", "status"),
    {
        "first succeeds": ("0", "exit 0", 0),
        "second succeeds": ("1", "exit 0", 143),
        "bad usage": ("1", "exit 2", 2),
        "killed": ("0", "kill -KILL $$", 137),
    },
)
def test_only_the_first_learner_pod_can_succeed(tmp_path, index, ending, status):
    with programs(tmp_path) as launch:
        words = ("python", CHART / "files/learner_pod.py", "sh", "-c", f"echo said; {ending}")
        assert launch(*words, env={"JOB_COMPLETION_INDEX": index}).exits(status) == "said\n"


@pytest.mark.parametrize("pods", [1, 3])
def test_actors_reach_every_rank_and_only_ranks_reach_the_other_ports(pods):
    objects = render(SPREAD | {"learner": {"pods": pods, "gpus": 2}})
    learner, actor = (
        find(objects, "Job", f"pong-{role}")["spec"]["template"] for role in ("learner", "actors")
    )
    [container] = learner["spec"]["containers"]
    assert "--nproc-per-node=2" in container["command"]
    assert container["resources"]["limits"] == {"nvidia.com/gpu": 2}
    numbers = {port["name"]: port["containerPort"] for port in container["ports"]}

    def open_to(pod):
        return {
            numbers.get(port["port"], port["port"])
            for rule in find(objects, "NetworkPolicy", "pong-learner")["spec"]["ingress"]
            for peer in rule["from"]
            if peer.get("podSelector", {}).get("matchLabels", {}).items() <= pod["labels"].items()
            for port in rule.get("ports", [{"port": "any"}])
        }

    assert open_to(actor["metadata"]) == {50051, 50052, 9464}
    assert open_to(learner["metadata"]) == ({"any", 9464} if pods > 1 else {9464})
    another_run = learner["metadata"]["labels"] | {"app.kubernetes.io/instance": "other"}
    assert open_to({"labels": another_run}) == {9464}


def test_only_several_learner_pods_need_a_newer_cluster():
    assert "Kubernetes 1.31" in render(SPREAD, version="1.30.0", fails=True)
    assert find(render({"learner": {"gpus": 8}}, version="1.29.0"), "Job", "pong-learner")


def test_selectors_and_port_names_match():
    objects = render(EVERYTHING)
    learner = find(objects, "Job", "pong-learner")["spec"]["template"]
    actor = find(objects, "Deployment", "pong-actors")["spec"]["template"]
    service = find(objects, "Service", "pong-learner")

    def selected(labels):
        return [o for o in (learner, actor) if labels.items() <= o["metadata"]["labels"].items()]

    assert selected(service["spec"]["selector"]) == [learner]
    ports = {p["name"]: p["containerPort"] for p in learner["spec"]["containers"][0]["ports"]}
    assert {p["targetPort"]: p["port"] for p in service["spec"]["ports"]} == ports

    policy = find(objects, "NetworkPolicy", "pong-learner")["spec"]
    [rule] = policy["ingress"]  # With no peers for the metrics, they are closed and not open.
    assert selected(policy["podSelector"]["matchLabels"]) == [learner]
    assert selected(rule["from"][0]["podSelector"]["matchLabels"]) == [actor]
    assert ports[rule["ports"][0]["port"]] == 50051

    monitor = find(objects, "ServiceMonitor", "pong-learner")["spec"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert ports[monitor["endpoints"][0]["port"]] == 9464


def test_the_autoscaler_follows_the_learner_and_ends_with_it():
    scaler = find(render(EVERYTHING), "ScaledObject", "pong-actors")["spec"]
    [trigger] = scaler["triggers"]
    assert (scaler["scaleTargetRef"]["name"], scaler["minReplicaCount"]) == ("pong-actors", 0)
    assert trigger["metadata"]["threshold"] == "4"

    ours = f'{{namespace="{NAMESPACE}", service="pong-learner"}}'
    series = {
        f"rollcast_actors{ours}": "0 1 2 12 stale",
        f"rollcast_wanted_actors{ours}": "_ _ 12 5 stale",
        f"rollcast_wanted_actors{ours.replace('pong', 'other')}": "99x5",
    }
    checks = [
        {
            "expr": trigger["metadata"]["query"],
            "eval_time": f"{minute}m",
            "exp_samples": [{"labels": "{}", "value": value} for value in values],
        }
        for minute, values in enumerate([[1], [2], [12], [5], []])
    ]
    given = [{"series": name, "values": values} for name, values in series.items()]
    case = {"interval": "1m", "input_series": given, "promql_expr_test": checks}
    Path("cases.json").write_text(json.dumps({"tests": [case]}))
    assert "SUCCESS" in run("promtool", "test", "rules", "cases.json")


def test_a_run_in_a_bucket_has_credentials_and_no_volume():
    pod = find(render(EVERYTHING), "Job", "pong-learner")["spec"]["template"]["spec"]
    [container] = pod["containers"]
    assert container["args"][0] == "atari"
    assert "--run-dir=s3://bucket/pong" in container["args"]
    assert container["envFrom"] == [{"secretRef": {"name": "aws"}}]
    assert not any("persistentVolumeClaim" in volume for volume in pod["volumes"])


@cases(
    ("values", "complaint"),
    {
        "preset and config": ({"preset": "atari", "config": {"steps": 5}}, "not both"),
        "no monitor": ({"autoscaling": EVERYTHING["autoscaling"]}, "serviceMonitor.enabled"),
        "no prometheus": (
            EVERYTHING | {"autoscaling": {"enabled": True}},
            "autoscaling.prometheusUrl",
        ),
        "pods without shared storage": ({"learner": {"pods": 2}}, "ReadWriteMany"),
        "too few gpus": ({"learner": {"gpus": 2, "processes": 3}}, "a GPU of its own"),
        "auto processes": (
            {
                "actors": {"processes": "auto"},
                "autoscaling": {"enabled": True},
                "serviceMonitor": {"enabled": True},
            },
            "actors.processes as a number",
        ),
    },
)
def test_values_that_cannot_work_are_refused(values, complaint):
    assert complaint in render(values, fails=True)
