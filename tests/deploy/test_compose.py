"""The Compose stack as local processes: a run, a real Prometheus, and the dashboards' queries."""

import json
import math
import re
import runpy
import shutil
from pathlib import Path
from urllib.parse import urlencode

import pytest

from rollcast_learner.core.diagnosis import CAUSES
from rollcast_learner.reporting.metrics import DIAGNOSTICS, RUN_METRICS, SIZES
from support.containers import Localizer
from support.paths import DEPLOY, ROOT
from support.processes import (
    UNHURRIED,
    free_port,
    http_get,
    program,
    serves,
    sets,
    wait_until,
)
from support.programs import documents, programs, run

pytestmark = pytest.mark.xdist_group("compose")

COMPOSE = DEPLOY / "compose"
DASHBOARDS = {
    path.name: json.loads(path.read_text()) for path in (DEPLOY / "grafana/dashboards").iterdir()
}
NEEDS_A_GPU = "GPU memory"
NEED_TEAMS = re.compile("Lesson|.* by policy")
NEED_A_GAME = ("Rating", "Wins by opponent", "Wins by seat")
NO_ENGINE = {"DOCKER_HOST": "unix:///nonexistent"}  # Reading the file needs none.
# What a user would add for every panel to have something to show. A random walk crosses this lake
# once in 70 tries, and its steps have a numeric `info`.
SETTINGS = (
    "env.id=FrozenLake-v1; env.kwargs={is_slippery: false}; env.metrics=[prob]; seed=0;"
    "inference=central; eval.every_seconds=2; eval.episodes=2; report_seconds=0.5"
)
# A second run, which Prometheus scrapes beside the first.
TEAMS = sets(
    env="toy_agents:Crowd",
    envs=2,
    algo="{unroll_length: 8, batch_size: 32, epochs: 1}",
    policies="{dogs: {agents: 'dog_*'}}",
    curricula="{pay: {parameters: {bonus: [0, 100]}, thresholds: [-1], min_lesson_length: 5}}",
    eval="{every_seconds: 2, episodes: 2}",
    report_seconds=0.5,
)


def services(*files):
    flags = [word for file in ("compose.yaml", *files) for word in ("--file", COMPOSE / file)]
    variables = NO_ENGINE | {"ROLLCAST_TOKEN": "a-secret", "RUN": "lake"}
    variables |= dict.fromkeys(("CONFIG", "ACTORS", "LEARNER_BIND"), "")
    config = run("docker-compose", *flags, "config", "--format", "json", env=variables)
    return json.loads(config)["services"]


def entrypoint(service):
    dockerfile = Path(service["build"]["context"], service["build"]["dockerfile"]).read_text()
    return json.loads(re.search(r"^ENTRYPOINT (.*)", dockerfile, re.MULTILINE)[1])


def queries_of(dashboard):
    """Each one's panel, its text, and the labels in its legend."""
    for panel in DASHBOARDS[dashboard]["panels"]:
        for target in panel["targets"]:
            in_legend = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
            yield panel["title"], target["expr"], in_legend


class Stack:
    def __init__(self, folder, launch):
        self._folder, self._launch, self._services = folder, launch, services()
        self.local = Localizer(self._services, [50051, 9464, 9090])
        self.second_target = free_port()
        sources = DEPLOY / "grafana/provisioning/datasources/prometheus.yaml"
        [source] = documents(sources.read_text())[0]["datasources"]
        self._prometheus = self.local(source["url"]).removeprefix("http://")

    def up(self):
        prometheus = self._start("prometheus", [program("prometheus")])
        self._start("learner", ROLLCAST_SET=SETTINGS).metrics()
        for _ in range(self._services["actor"]["deploy"]["replicas"]):
            self._start("actor")
        prometheus.wait_until(lambda: serves(self._prometheus, "/-/ready"), "Prometheus")

    def ask(self, path, **parameters):
        """Prometheus, at the address that Grafana is given."""
        return json.loads(http_get(self._prometheus, f"/api/v1/{path}?{urlencode(parameters)}"))[
            "data"
        ]

    def query(self, expression, run="lake"):
        """The series that have a number, with the variables filled in as Grafana would."""
        expression = expression.replace("$run", run).replace("$__rate_interval", "10s")
        found = self.ask("query", query=expression)["result"]
        pairs = [(series["metric"], float(series["value"][1])) for series in found]
        return [(labels, value) for labels, value in pairs if math.isfinite(value)]

    def _start(self, name, command=None, **variables):
        service = self._services[name]
        mounts = {volume["target"]: self._mount(volume) for volume in service.get("volumes", [])}
        words = [self.local(word, mounts) for word in service["command"]]
        variables |= service.get("environment", {})
        return self._launch(*(command or entrypoint(service)), *words, env=variables)

    def _mount(self, volume):
        source = Path(volume["source"])
        if volume["type"] == "volume":
            return self._folder / f"{source}-volume"
        if source.is_file():
            return source
        copy = shutil.copytree(source, self._folder / source.name)
        for file in copy.iterdir():
            text = file.read_text().replace("scrape_interval: 5s", "scrape_interval: 500ms")
            text = self.local(text.replace('"learner:9464"', '"learner:9464", "SECOND"'))
            file.write_text(text.replace("SECOND", f"127.0.0.1:{self.second_target}"))
        return copy


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    with programs(folder) as launch:
        stack = Stack(folder, launch)
        stack.up()
        yield stack


def test_the_stack_trains(stack):
    wait_until(lambda: stack.query("rollcast_mean_return > 0.5"), "the lake to be crossed")
    wait_until(lambda: stack.query("rollcast_actors == 2"), "both actors")


@pytest.mark.parametrize("name", ["learning.json", "system.json"])
def test_every_query_of_every_panel_returns_data(stack, name):
    for title, query, in_legend in queries_of(name):
        if NEED_TEAMS.fullmatch(title) or title in NEED_A_GAME:
            assert stack.query(query) == []
        elif title != NEEDS_A_GPU:
            series = wait_until(lambda query=query: stack.query(query), query, seconds=60)
            assert all(set(labels) == in_legend - {"policy"} for labels, _ in series), query
            assert stack.query(query, run="another") == []


def test_each_policy_and_curriculum_has_curves_of_its_own(stack, start):
    ports = ("--port=0", f"--metrics-port={stack.second_target}")
    learner = start("learner", *TEAMS, *ports, UNHURRIED, "--steps=1e9", "--run-dir=teams")
    for _ in range(2):  # One evaluates.
        start("actor", "--learner", learner.address, "--trust-learner")
    wait_until(lambda: learner.metric("lesson/pay") == 1, "the second lesson")
    wait_until(lambda: stack.query("rollcast_lesson == 1"), "a scrape of it")

    shown = set()
    for title, query, in_legend in queries_of("learning.json"):
        if title in ("Your metrics", *NEED_A_GAME):
            continue
        expected = [{"run": "teams"}]
        if "policy" in in_legend:
            expected = [{"run": "teams", "policy": policy} for policy in ("default", "dogs")]
        elif "curriculum" in in_legend:
            expected = [{"run": "teams", "curriculum": "pay"}]
        elif "cause" in in_legend:
            expected = [{"run": "teams", "cause": cause} for cause in CAUSES]

        def drawn(query=query, expected=expected):
            found = [labels for labels, _ in stack.query(query, run="teams")]
            return len(found) == len(expected) and all(one in found for one in expected)

        wait_until(drawn, query, seconds=60)
        if in_legend & {"policy", "curriculum"}:
            shown |= set(re.findall(r"rollcast_\w+", query))

    # No panel merges the policies into one curve, and no alert fires once for each.
    labelled = stack.query('{policy=~".+"} or {curriculum=~".+"}')
    names = {labels["__name__"] for labels, _ in labelled}
    assert names == shown - {"rollcast_run_info"}
    others = json.dumps(DASHBOARDS["system.json"]) + (DEPLOY / "prometheus/alerts.yml").read_text()
    others = re.sub(r"max by \(instance\) \(\w+\)", "", others)  # That merges them for an alert.
    assert not names & set(re.findall(r"rollcast_\w+", others))
    page = http_get(f"127.0.0.1:{stack.second_target}", "/metrics")
    assert run("promtool", "check", "metrics", text=page) == ""


def test_a_game_fills_the_panels_of_self_play(stack, start):
    ports = ("--port=0", f"--metrics-port={stack.second_target}")
    game = sets(env="toy_games:Higher", self_play="true", report_seconds=0.5)
    learner = start("learner", *game, *ports, UNHURRIED, "--steps=1e9", "--run-dir=game")
    start("actor", "--learner", learner.address, "--trust-learner")
    panels = [panel for panel in queries_of("learning.json") if panel[0] in NEED_A_GAME]
    assert {title for title, _, _ in panels} == set(NEED_A_GAME)
    for _, query, in_legend in panels:
        series = wait_until(lambda query=query: stack.query(query, run="game"), query, seconds=60)
        assert all(set(labels) == in_legend - {"policy"} for labels, _ in series), query


def test_the_gpu_panel_is_the_memory_panel_with_another_real_metric():
    queries = {p["title"]: p["targets"][0]["expr"] for p in DASHBOARDS["system.json"]["panels"]}
    assert queries[NEEDS_A_GPU] == queries["Memory"].replace("_memory", "_device_memory")
    assert "device_memory_bytes" in [metric.name for metric in RUN_METRICS]


def test_each_panel_of_the_methods_is_the_entropy_panel_with_another_real_metric():
    [entropy] = [query for title, query, _ in queries_of("learning.json") if title == "Entropy"]
    real = {entropy.replace("entropy", name) for name in DIAGNOSTICS | SIZES}
    assert {query for _, query, _ in queries_of("methods.json")} <= real


def test_the_selector_lists_the_run(stack):
    for dashboard in DASHBOARDS.values():
        [selector] = [one for one in dashboard["templating"]["list"] if one["name"] == "run"]
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", selector["query"]).groups()
        wait_until(lambda metric=metric: stack.query(metric), "a scrape")
        listed = stack.ask(f"label/{label}/values", **{"match[]": metric})
        assert {"lake"} <= set(listed) <= {"lake", "teams", "game"}


def test_promtool_passes_the_metrics(stack):
    wait_until(lambda: stack.query("rollcast_eval_return and rollcast_kl"), "the late metrics")
    page = http_get(stack.local("learner:9464"), "/metrics")
    assert run("promtool", "check", "metrics", text=page) == ""


def test_the_alerts_are_loaded_and_read_metrics_that_exist(stack):
    [group] = stack.ask("rules")["groups"]
    names = {name for rule in group["rules"] for name in re.findall(r"rollcast_\w+", rule["query"])}
    assert names
    for name in names:
        wait_until(lambda name=name: stack.query(name), name, seconds=60)
    assert [alert for alert in stack.ask("alerts")["alerts"] if alert["state"] == "firing"] == []


def test_each_alert_fires_when_it_should_and_only_then():
    cases = ROOT / "tests/deploy/alerts.yml"
    assert "SUCCESS" in run("promtool", "test", "rules", cases)
    alerts = re.findall(r"alert: (\w+)", (DEPLOY / "prometheus/alerts.yml").read_text())
    assert set(re.findall(r"alertname: (\w+)", cases.read_text())) == set(alerts)


def test_the_dashboards_are_current(monkeypatch):
    monkeypatch.syspath_prepend(DEPLOY / "grafana")
    files = runpy.run_path(str(DEPLOY / "grafana/generate.py"))["files"]()
    assert {name: json.loads(text) for name, text in files.items()} == DASHBOARDS, "make dashboards"


def test_grafana_is_pointed_at_files_that_are_mounted():
    grafana = services()["grafana"]
    mounts = {volume["target"]: volume["source"] for volume in grafana["volumes"]}
    local = Localizer([], [])
    providers = Path(local("/etc/grafana/provisioning/dashboards/rollcast.yaml", mounts))
    [provider] = documents(providers.read_text())[0]["providers"]
    folder = Path(local(provider["options"]["path"], mounts))
    assert {path.name for path in folder.iterdir()} == {
        "learning.json",
        "system.json",
        "methods.json",
    }
    home = grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert Path(local(home, mounts)).parent == folder


def test_the_stack_needs_a_token_and_publishes_only_on_loopback():
    file, unset = COMPOSE / "compose.yaml", NO_ENGINE | {"ROLLCAST_TOKEN": ""}
    assert "ROLLCAST_TOKEN" in run("docker-compose", "-f", file, "config", env=unset, fails=True)
    with_gpu = services("gpu.yaml")
    published = [port for service in with_gpu.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in published} == {"127.0.0.1"}
    [device] = with_gpu["learner"]["deploy"]["resources"]["reservations"]["devices"]
    assert device["capabilities"] == ["gpu"]


@pytest.mark.parametrize("role", ["learner", "actor"])
def test_an_image_copies_only_what_its_context_has_and_is_not_root(role):
    dockerfile = (DEPLOY / f"docker/{role}.Dockerfile").read_text()
    copies = re.findall(r"^COPY (?!--from)(.*) \S+$", dockerfile, re.MULTILINE)
    sources = {source for line in copies for source in line.split()}
    context = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert sources and sources <= set(context) & {path.name for path in ROOT.iterdir()}
    assert re.findall(r"^USER (.*)", dockerfile, re.MULTILINE) == ["10001"]
