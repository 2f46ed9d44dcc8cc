"""Runs `rollcast sweep` for `search: pbt`, from opening the study to printing the winner."""

import time
from contextlib import closing
from pathlib import Path

from filelock import FileLock

from rollcast.sweeps.plan import SweepPlan
from rollcast.sweeps.population import results
from rollcast.sweeps.population.store import PopulationStore
from rollcast.sweeps.population.worker import PopulationWorker
from rollcast.sweeps.processes import Resources
from rollcast.sweeps.study import wrap_database_errors
from rollcast_common.errors import RollcastError
from rollcast_common.process.signals import catch_stop_signals

# The cores are idle from a member's report until it is seen, so this is shorter than for trials.
_POLL_SECONDS = 0.05


def train_populations(
    plan: SweepPlan, folder: Path, storage: str | None, slots: list[Resources], retry: bool
) -> None:
    writing = FileLock(folder / ".results")  # Other workers write the same files.
    with (
        wrap_database_errors(),
        closing(PopulationStore(plan, folder, storage)) as store,
        catch_stop_signals() as interrupted,
    ):
        print(
            f"The sweep is in {folder}. Of its {plan.sweep.population} members, "
            f"{min(len(slots), plan.sweep.population)} train(s) at a time here.",
            flush=True,
        )
        if retry:
            store.retry_failed()
        worker = PopulationWorker(plan, folder, store, slots)
        shown = {population.seed: population.rounds_ended for population in worker.populations}
        going = True
        while going:
            going = worker.poll(stopping=interrupted.is_set())
            for population in worker.populations:
                for number in range(shown[population.seed] + 1, population.rounds_ended + 1):
                    shown[population.seed] = number
                    print(results.describe_round(plan, population, number), flush=True)
                    store.remove_old_weights(population)
                    with writing:
                        results.write_lineage(plan, folder, worker.populations)
            time.sleep(_POLL_SECONDS)
        if interrupted.is_set():
            print("Stopped. The same command goes on from here.")
            return
        for population in worker.populations:
            store.remove_old_weights(population)
        with writing:
            has_winner = results.write_results(plan, folder, worker.populations)
        if not has_winner:
            raise RollcastError(
                f"No member has ended with a value of {plan.metric}, and "
                f"{folder / 'lineage.csv'} has any errors. To try failed members again, add "
                "--retry, or for other settings give another --sweep-dir."
            )
