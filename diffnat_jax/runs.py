"""Training a run, and opening one: where configs, files and objects meet."""

import contextlib
import dataclasses
import logging
import os
from typing import Any

from clu import parameter_overview

from diffnat_jax import build, files, parallel
from diffnat_jax.data.cache import load_dataset
from diffnat_jax.data.sources import open_source
from diffnat_jax.errors import require
from diffnat_jax.tasks import pipelines
from diffnat_jax.tasks.model import Model
from diffnat_jax.tasks.task import Weights
from diffnat_jax.training import checkpoints, loop
from diffnat_jax.training.run_directory import RunDirectory
from diffnat_jax.training.step import State, Trainer

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Run:
    """A run directory, opened for reading. A trainer may be writing to it."""

    directory: RunDirectory
    experiment: build.Experiment

    @classmethod
    def open(cls, path: files.PathLike) -> "Run":
        directory = RunDirectory(path)
        return cls(directory, build.experiment(directory.description()["config"]))

    def steps(self) -> list[int]:
        steps = checkpoints.saved_steps(self.directory)
        require(steps, f"{self.directory} has no checkpoint yet.")
        return steps

    def params(self, step: int | None = None) -> Any:
        step = self.steps()[-1] if step is None else step
        parallel.require_same(
            (step, self.experiment.meaning()),
            f"what they find in {self.directory}",
            "Name a run that they share, and a --step if it is still training.",
        )
        return checkpoints.read_ema(self.directory, step)

    def model(self, params: Any) -> Model:
        task = self.experiment.task
        frozen = task.load_frozen() | {"prior": self.directory.read_prior()}
        return Model(task, Weights(params, frozen), self.experiment.sampling)


def load(model: files.PathLike, step: int | None = None) -> Model:
    """Opens a run directory, a diffusers folder or a hub name.

    A run gives its averaged weights, from the last checkpoint unless `step` names another.
    """
    parallel.start()
    if RunDirectory(model).exists():
        run = Run.open(model)
        return run.model(run.params(step))
    require(step is None, f"{model} is not a run directory, so it has no steps to choose from.")
    return pipelines.read(os.fspath(model))


def train(experiment: build.Experiment, workdir: files.PathLike) -> None:
    """Trains from the start, or from the last checkpoint in `workdir`."""
    trainer, directory = experiment.trainer(), RunDirectory(workdir)
    run, task, timetable = Run(directory, experiment), experiment.task, experiment.timetable
    directory.require_ours()
    source = open_source(experiment.source)
    for_losses = {name: loss.load() for name, loss in task.image_losses.items()}
    with directory.locked() if parallel.is_main_host() else contextlib.nullcontext():
        parallel.require_shared(directory.path)
        done = max(checkpoints.saved_steps(directory), default=0)
        if done:
            _require_same_meaning(experiment, Run.open(workdir))
        dataset = load_dataset(source, task.size[0])
        others = experiment.class_images.load() if experiment.class_images else None
        content = files.digest(dataset.content, others.content) if others else dataset.content
        if done:
            _require_same_images(content, run)
        settings = experiment.meaning(), dataclasses.astuple(timetable), experiment.accumulate
        parallel.require_same(settings, "their settings", "Give each the same recipe and flags.")
        parallel.require_same(content, "their images", "Give each the same files.")
        parallel.require_same(done, f"the checkpoints that they see in {directory}", "Try again.")
        if done >= timetable.steps:
            log.info("%s is already at step %d. Raise train.steps to go on.", workdir, done)
            return

        if parallel.is_main_host():
            directory.describe(experiment.values, content)
            if not done:
                directory.write_prior(task.remember(dataset.pixels))
        parallel.wait_for_hosts()

        model = run.model(None)
        tables = task.tables(
            model.weights.frozen, dataset.pixels, others.pixels if others else None
        )
        model.weights.frozen.update(for_losses, tables=tables)
        # The state gets no name here, which would keep a second copy of it alive.
        loop.train(trainer, timetable, directory, model, _start(run, trainer, done), dataset.pixels)
    log.info("Trained to step %d in %s", timetable.steps, workdir)


def _start(run: Run, trainer: Trainer, step: int) -> State:
    if step:
        log.info("Resuming %s from step %d", run.directory, step)
        return trainer.from_whole(checkpoints.read_state(run.directory, step, trainer))
    params = _pretrained(run.experiment) if run.experiment.init_from else trainer.initial_params()
    log.info("Training %s parameters", f"{parameter_overview.count_parameters(params):,}")
    if parallel.is_main_host():
        overview = parameter_overview.get_parameter_overview(params, include_stats=False)
        files.write_bytes(run.directory.path / "parameters.txt", f"{overview}\n".encode())
    return trainer.initial_state(params)


def _require_same_meaning(experiment: build.Experiment, run: Run) -> None:
    old, new = run.experiment.meaning(), experiment.meaning()
    changes = [key for key in old if old[key] != new.get(key, old[key])]
    listing = "".join(f"\n  {key}: {old[key]!r}, now {new[key]!r}" for key in changes)
    require(
        not changes,
        f"{run.directory} was trained with other settings:{listing}\nRestore them to continue it, "
        "or choose another --workdir.",
    )


def _require_same_images(content: str, run: Run) -> None:
    which, way_on = "data.source", f"fine-tune with --config.model.init_from={run.directory}"
    if run.experiment.subject:
        which, way_on = "data.source, or the class images,", "start again"
    require(
        content == run.directory.description()["data"],
        f"The images in {which} are not those that {run.directory} was trained on. Restore them to "
        f"continue it, or {way_on} in another --workdir.",
    )


def _pretrained(experiment: build.Experiment) -> Any:
    model = load(experiment.init_from)
    ours, theirs = (vars(task.network.architecture) for task in (experiment.task, model.task))
    listing = ", ".join(
        f"{key} {theirs[key]} (here {ours[key]})" for key in ours if ours[key] != theirs[key]
    )
    require(not listing, f"model.init_from names another architecture: it has {listing}.")
    if model.task.process != experiment.task.process:
        log.warning(
            "%s was trained for %s, and must relearn its output for %s.",
            *(experiment.init_from, model.task.process, experiment.task.process),
        )
    return model.weights.params
