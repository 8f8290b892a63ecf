"""Orbax checkpoints. Arrays have their whole shapes there, so they open on any number of devices.

The weights and their average are host arrays. The optimiser's pieces are written and read by the
hosts whose devices hold them.
"""

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import orbax.checkpoint as ocp
from flax import serialization

from diffnat_jax.arrays import Params
from diffnat_jax.errors import UserError, first_line, require
from diffnat_jax.training import migrations
from diffnat_jax.training.run_directory import RunDirectory
from diffnat_jax.training.step import State, Trainer


def saved_steps(run: RunDirectory) -> list[int]:
    """Only those that are complete: Orbax gives a checkpoint its name last."""
    return sorted(ocp.utils.checkpoint_steps(run.checkpoints)) if run.checkpoints.exists() else []


@contextlib.contextmanager
def _reading(run: RunDirectory, step: int) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise UserError(
            f"The checkpoint {run.checkpoints / str(step)} is damaged: {first_line(error)}\n"
            "Copy it again, or move it away to use the one before."
        ) from error


def _notes(run: RunDirectory, step: int) -> dict[str, Any]:
    """A run that was resumed by a later release has checkpoints of several formats."""
    with _reading(run, step):
        metadata = json.loads((run.checkpoints / str(step) / "_CHECKPOINT_METADATA").read_text())
    return {"format_version": 1, "rolling": False} | (metadata.get("custom_metadata") or {})


def _read(run: RunDirectory, step: int, item: str, restore_args: Any = None) -> dict[str, Any]:
    steps = saved_steps(run)
    require(step in steps, f"{run} has no checkpoint at step {step}; it has {steps}.")
    with _reading(run, step), ocp.PyTreeCheckpointer() as reader:
        return reader.restore(run.checkpoints / str(step) / item, restore_args=restore_args)


def read_ema(run: RunDirectory, step: int) -> Params:
    """The averaged weights, an item of their own so that sampling reads nothing else.

    A run that keeps no average has its weights there, and only there.
    """
    return _read(run, step, "ema")


def _items(state: State) -> dict[str, Any]:
    training = serialization.to_state_dict(state)
    ema = training.pop("ema")
    return {"ema": training.pop("params") if ema is None else ema, "training": training}


def read_state(run: RunDirectory, step: int, trainer: Trainer) -> State:
    """In the form that `Trainer.to_whole` gives."""
    template, averaged = trainer.whole_shapes, read_ema(run, step)
    if _notes(run, step)["format_version"] == 1:
        stored, shapes = _read(run, step, "training"), _items(template)["training"]
        stored["optimizer"] = migrations.optimizer_of_format_1(
            stored["optimizer"], shapes["optimizer"]
        )
    else:
        on_host = jax.tree.map(lambda _: ocp.RestoreArgs(), template)
        spread = jax.tree.map(lambda x: ocp.ArrayRestoreArgs(sharding=x), trainer.spread.shardings)
        stored = _read(
            run, step, "training", _items(on_host._replace(optimizer=spread))["training"]
        )
    ema = None if template.ema is None else averaged
    return serialization.from_state_dict(template, {"params": averaged, **stored, "ema": ema})


class _Keeping:
    """Orbax's preservation policy: the newest checkpoint, and the last few that do not roll."""

    def __init__(self, count: int, rolling: set[int]) -> None:
        self.count, self.rolling = count, rolling

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        steps = [checkpoint.step for checkpoint in checkpoints]
        lasting = [step for step in steps if step not in self.rolling]
        kept = {*lasting[-self.count :], *steps[-1:]}  # a count of 0 slices them all
        return [step in kept for step in steps]


class CheckpointWriter(contextlib.AbstractContextManager):
    """Saves in the background. Leaving the block waits for the last save."""

    def __init__(self, run: RunDirectory, keep: int) -> None:
        self._run = run
        # A kill between a save and its deletions can leave one before the newest.
        rolling = {step for step in saved_steps(run)[-2:] if _notes(run, step)["rolling"]}
        self._keeping = _Keeping(keep, rolling)
        options = ocp.CheckpointManagerOptions(
            preservation_policy=self._keeping, cleanup_tmp_directories=True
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

    def save(self, step: int, whole: State, rolling: bool) -> None:
        """A `rolling` checkpoint is deleted once a later one is complete."""
        self._run.require_still_locked()
        if rolling:
            self._keeping.rolling.add(step)
        items = {name: ocp.args.PyTreeSave(tree) for name, tree in _items(whole).items()}
        notes = {"format_version": migrations.FORMAT_VERSION, "rolling": rolling}
        with self._explained():
            self._manager.save(
                step, args=ocp.args.Composite(**items), force=True, custom_metadata=notes
            )

    def check(self) -> None:
        """Raises now if the save in the background has failed."""
        with self._explained():
            self._manager.check_for_errors()

    def __exit__(self, *_: object) -> None:
        with self._explained():
            self._manager.close()
