"""`rollcast status` asks a running learner about its run and its actors."""

from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from rollcast_actor.runtime.options import ActorOptions
from rollcast_actor.transport.client import RunFinished
from rollcast_actor.transport.connector import AddressResolver, NoAddressError
from rollcast_actor.transport.endpoint import Endpoint
from rollcast_common.errors import RollcastError
from rollcast_common.wire.channel import check_token

_FIGURES = {
    "steps": ("steps", ",.0f"),
    "steps/s": ("steps_per_second", ",.0f"),
    "done": ("progress", ".0%"),
    "return": ("mean_return", ",.5g"),
    "rating": ("rating", ",.0f"),
    "eval": ("eval_return", ",.5g"),
    "lag": ("lag", ".1f"),
    "training": ("training_share", ".0%"),
}
_SHARES = ("env", "inference", "network", "waiting")


def fetch_status(options: ActorOptions) -> dict[str, Any]:
    check_token(options.token)
    try:
        return Endpoint(AddressResolver(options.learner).resolve(), options).status()
    except NoAddressError as error:
        raise RollcastError(f"Cannot reach {options.learner}: {error}.") from None
    except RunFinished as reason:
        raise RollcastError(f"The run in {options.learner} is finished: {reason}.") from None


def print_status(status: dict[str, Any]) -> None:
    console, metrics = Console(highlight=False, markup=False), status["metrics"]
    known = (
        f"{key} {status[key]}" for key in ("env", "algo", "inference", "device") if status[key]
    )
    figures = (
        f"{title} {metrics[name]:{form}}"
        for title, (name, form) in _FIGURES.items()
        if metrics.get(name) is not None
    )
    heading = f"{status['run']}: {', '.join(known)}"
    for line in (heading, "  ".join(figures), status["verdict"], *status.get("diagnoses", ())):
        console.print(line, soft_wrap=True)
    for rank, load in enumerate(status["ranks"]):
        console.print(f"Rank {rank} at {load['address']} has {load['actors']} training actor(s).")
    if status["actors"]:
        console.width = max(console.width, 140)
        console.print("", _table(status["actors"]))


def _table(actors: list[dict[str, Any]]) -> Table:
    table = Table("actor", "name", "role", box=None, header_style="dim", pad_edge=False)
    for title in ("envs", "up", "steps/s", *_SHARES, "invalid", "errors"):
        table.add_column(title, justify="right")
    for actor in actors:
        shares = actor["time_share"]
        table.add_row(
            str(actor["id"]),
            Text(actor["name"]),
            actor["role"],
            str(actor["envs"]),
            str(timedelta(seconds=round(actor["seconds"]))),
            f"{actor['steps'] / max(actor['seconds'], 1e-3):,.0f}",
            *(f"{shares[part]:.0%}" if shares else "-" for part in _SHARES),
            f"{actor['invalid_steps']:,}",
            f"{actor['errors']:,}",
        )
    return table
