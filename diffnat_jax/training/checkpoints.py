"""Orbax checkpoints of host arrays, which carry no sharding and so open on any devices."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import orbax.checkpoint as ocp
from flax import serialization

from diffnat_jax.errors import UserError, first_line, require
from diffnat_jax.training.run_directory import RunDirectory
from diffnat_jax.training.step import State


def saved_steps(run: RunDirectory) -> list[int]:
    """Only those that are complete: Orbax gives a checkpoint its name last."""
    return sorted(ocp.utils.checkpoint_steps(run.checkpoints)) if run.checkpoints.exists() else []


def _read(run: RunDirectory, step: int, item: str) -> Any:
    steps = saved_steps(run)
    require(step in steps, f"{run} has no checkpoint at step {step}; it has {steps}.")
    try:
        with ocp.PyTreeCheckpointer() as reader:
            return reader.restore(run.checkpoints / str(step) / item)
    except (OSError, ValueError) as error:
        raise UserError(
            f"The checkpoint {run.checkpoints / str(step)} is damaged: {first_line(error)}\n"
            "Copy it again, or move it away to use the one before."
        ) from error


def read_ema(run: RunDirectory, step: int) -> Any:
    """The averaged weights, an item of their own so that sampling reads nothing else.

    A run that keeps no average has its weights there, and only there.
    """
    return _read(run, step, "ema")


def read_state(run: RunDirectory, step: int, template: State) -> State:
    stored, averaged = _read(run, step, "training"), read_ema(run, step)
    stored = {"params": averaged, **stored, "ema": template.ema and averaged}
    return serialization.from_state_dict(template, stored)


class CheckpointWriter(contextlib.AbstractContextManager):
    """Saves in the background. Leaving the block waits for the last save."""

    def __init__(self, run: RunDirectory, keep: int) -> None:
        self._run = run
        options = ocp.CheckpointManagerOptions(
            max_to_keep=keep or None, cleanup_tmp_directories=True
        )
        self._manager = ocp.CheckpointManager(run.checkpoints, options=options)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Orbax and TensorStore wrap the system's error in several types
            steps = saved_steps(self._run)
            kept = f"The one at step {steps[-1]} is intact. " if steps else ""
            raise UserError(
                f"Could not write a checkpoint in {self._run}: {first_line(error)}\n"
                f"{kept}If the disk is full, make room and run the same command again."
            ) from error

    def save(self, step: int, state: State) -> None:
        training = serialization.to_state_dict(jax.device_get(state))
        items = {"ema": training.pop("ema") or training.pop("params"), "training": training}
        arguments = {name: ocp.args.PyTreeSave(tree) for name, tree in items.items()}
        with self._explained():
            self._manager.save(step, args=ocp.args.Composite(**arguments), force=True)

    def check(self) -> None:
        """Raises now if the save in the background has failed."""
        with self._explained():
            self._manager.check_for_errors()

    def __exit__(self, *_: object) -> None:
        with self._explained():
            self._manager.close()
