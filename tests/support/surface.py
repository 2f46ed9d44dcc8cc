"""Prints what users' programs may rely on, a line for each part. `make surface` runs it."""

import dataclasses
import inspect
import re
import runpy

import rollcast
from rollcast import cli
from rollcast_actor import cli as actor_cli
from rollcast_learner.app import cli as learner_cli
from rollcast_learner.reporting.metrics import DIAGNOSTICS, RUN_METRICS, SIZES
from support.paths import ROOT
from support.processes import printed_by

METHODS = {
    "Algorithm": "__init__ update observe exploration",
    "Batch": "discounts",
    "Callback": "on_episode_start on_episode_end on_update on_evaluation",
    "Evaluation": "to_json",
    "Model": "forward",
    "Optimizer": "__init__ minimize",
    "Policy": "__call__ reset make_env export",
    "RunState": "stop",
    "Schedule": "at",
}


def parameters(name, function):
    yield f"api {name}"
    for place, one in enumerate(inspect.signature(function).parameters.values()):
        where = f" at {place}" * (one.kind is one.POSITIONAL_OR_KEYWORD)
        default = f" = {one.default!r}" * (one.default is not one.empty)
        if one.name != "self":
            yield f"api {name}({one.name}{where}{default})"


def api():
    for name in rollcast.__all__:
        found = getattr(rollcast, name)
        yield from parameters(name, found) if inspect.isfunction(found) else [f"api {name}"]
        for method in METHODS.get(name, "").split():
            yield from parameters(f"{name}.{method}", getattr(found, method))
        if dataclasses.is_dataclass(found) and name != "Batch":
            yield from (f"api {name}.{field.name}" for field in dataclasses.fields(found))


def flags():
    commands = {"actor": (actor_cli.main,), "learner": (learner_cli.main,), "rollcast": (cli.main,)}
    commands |= {f"rollcast {name}": (cli.main, name) for name in cli.COMMANDS}
    for command, (main, *words) in commands.items():
        listed = re.findall(r"^  (-.*?)(?:  |$)", printed_by(main, *words, "--help").output, re.M)
        yield from (f"flag {command} {flag}" for flag in re.findall(r"--[\w-]+", " ".join(listed)))


def settings():
    page = "\n".join(runpy.run_path(str(ROOT / "docs/settings.py"))["page"]())
    for section in page.split("\n## ")[1:]:
        title = section.partition("\n")[0].replace("`", "")
        yield from (f"key {title}: {key}" for key in re.findall(r"^\| `(.*?)`", section, re.M))


def metrics():
    for metric in RUN_METRICS:
        yield f"metric {metric.name} {metric.kind}" + f" by {metric.label}" * bool(metric.label)
    yield from (f"metric {name} gauge" for name in DIAGNOSTICS | SIZES)


def surface():
    return sorted({*api(), *flags(), *settings(), *metrics()})


if __name__ == "__main__":
    print(*surface(), sep="\n")
