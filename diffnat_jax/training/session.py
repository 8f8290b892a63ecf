"""Starting or resuming a run: everything that happens before the loop."""

import contextlib
import dataclasses
import logging
import math

import jax
import numpy as np
from clu import parameter_overview

from diffnat_jax import __version__, files, parallel
from diffnat_jax.arrays import Params, shapes_of
from diffnat_jax.data.dataset import Dataset, evenly_spaced
from diffnat_jax.data.images import to_signed
from diffnat_jax.diffusion.process import Process
from diffnat_jax.errors import require
from diffnat_jax.inference.model import Model
from diffnat_jax.inference.previews import Previews
from diffnat_jax.objective.weights import Frozen, Weights
from diffnat_jax.training import checkpoints, loop
from diffnat_jax.training.experiment import Experiment, fixed
from diffnat_jax.training.run_directory import Description, RunDirectory, Settings, Started
from diffnat_jax.training.step import State, Trainer

log = logging.getLogger(__name__)

_MOST_IN_MEMORY = 10_000


def train(experiment: Experiment, directory: RunDirectory) -> None:
    """Trains from the start, or from the last checkpoint in `directory`."""
    trainer, objective, intervals = experiment.trainer(), experiment.objective, experiment.intervals
    directory.require_ours()
    objective.streams[0].images.require_present()
    terms = objective.load_terms()
    with directory.locked() if parallel.is_main_host() else contextlib.nullcontext():
        parallel.require_shared(directory.path)
        done = max(checkpoints.saved_steps(directory), default=0)
        parallel.require_same(done, f"the checkpoints that they see in {directory}", "Try again.")
        settings = fixed(experiment.settings), dataclasses.astuple(intervals), experiment.accumulate
        parallel.require_same(settings, "their settings", "Give each the same recipe and flags.")
        earlier = directory.description() if done else None
        if earlier:
            _require_same_settings(earlier.settings, experiment.settings, directory)

        datasets = [stream.images.load() for stream in objective.streams]
        digests = [dataset.digest for dataset in datasets]
        data = files.digest(*digests) if len(digests) > 1 else digests[0]
        parallel.require_same(data, "their images", "Give each the same files.")
        if earlier:
            _require_same_images(earlier.data, data, experiment, directory)
        if done >= intervals.steps:
            log.info("%s is already at step %d. Raise train.steps to go on.", directory, done)
            return

        if parallel.is_main_host():
            started = earlier.started if earlier else Started(__version__, experiment.recipe)
            directory.describe(Description(experiment.settings, data, started))
            if not done:
                directory.write_memory(_memory(experiment.task.process, datasets[0]))
        parallel.wait_for_hosts()

        frozen = parallel.replicate(experiment.task.load_frozen(directory.read_memory()))
        dataset, constants = objective.prepare(frozen, terms, datasets)
        state = (
            _resumed(directory, done, trainer)
            if done
            else _fresh(experiment, trainer, frozen, directory)
        )
        model = Model(experiment.task, Weights(state.params, frozen), experiment.sampling)
        loop.train(
            trainer, intervals, directory, state, constants, dataset, Previews(model, dataset)
        )
    log.info("Trained to step %d in %s", intervals.steps, directory)


def _memory(process: Process, dataset: Dataset) -> np.ndarray | None:
    chosen, parts = evenly_spaced(len(dataset), _MOST_IN_MEMORY), []
    for rows in np.array_split(chosen, math.ceil(len(chosen) / 64)):
        if (part := process.memory_of(to_signed(dataset.fields.pixels[rows]))) is None:
            return None
        parts.append(part)
    return np.concatenate(parts)


def _resumed(directory: RunDirectory, step: int, trainer: Trainer) -> State:
    log.info("Resuming %s from step %d", directory, step)
    return trainer.from_whole(checkpoints.read_state(directory, step, trainer))


def _fresh(
    experiment: Experiment, trainer: Trainer, frozen: Frozen, directory: RunDirectory
) -> State:
    params = _pretrained(experiment) if experiment.pretrained else trainer.initial_params(frozen)
    log.info("Training %s parameters", f"{parameter_overview.count_parameters(params):,}")
    if parallel.is_main_host():
        overview = parameter_overview.get_parameter_overview(params, include_stats=False)
        files.write_bytes(directory.path / "parameters.txt", f"{overview}\n".encode())
    return trainer.initial_state(params)


def _pretrained(experiment: Experiment) -> Params:
    assert experiment.pretrained
    params = experiment.pretrained()
    ours, theirs = (
        set(jax.tree.leaves_with_path(shapes_of(x))) for x in (experiment.task.param_shapes, params)
    )
    layers = sorted({path[0].key for path, _ in ours ^ theirs})
    require(
        not layers,
        f"The weights of model.init_from cannot be adapted to these settings, which change the "
        f"shapes of {', '.join(layers)}.",
    )
    return params


def _require_same_settings(stored: Settings, asked: Settings, directory: RunDirectory) -> None:
    old, new = fixed(stored), fixed(asked)
    terms = {key: 0.0 for key in old | new if key.startswith("terms.") and key.endswith(".weight")}
    old, new = terms | old, terms | new
    changes = [key for key in old if key in new and old[key] != new[key]]
    listing = "".join(f"\n  {key}: {old[key]!r}, now {new[key]!r}" for key in changes)
    require(
        not changes,
        f"{directory} was trained with other settings:{listing}\nTo continue it, give --workdir "
        "without --config. To train with these, choose another --workdir.",
    )


def _require_same_images(
    old: str, new: str, experiment: Experiment, directory: RunDirectory
) -> None:
    which, way_on = "data.source", f"fine-tune with --config.model.init_from={directory}"
    if experiment.subject:
        which, way_on = "data.source, or the class images,", "start again"
    require(
        old == new,
        f"The images in {which} are not those that {directory} was trained on. Restore them to "
        f"continue it, or {way_on} in another --workdir.",
    )
