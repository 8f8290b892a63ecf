"""Opening runs and models by name, and deciding what a command means for a run."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from diffnat_jax import files, parallel
from diffnat_jax.build import inheritance, recipes
from diffnat_jax.build import settings as checks
from diffnat_jax.build.experiment import experiment
from diffnat_jax.diffusers_io import pipelines
from diffnat_jax.errors import require
from diffnat_jax.inference.model import Model
from diffnat_jax.objective.conditions import Text
from diffnat_jax.training import checkpoints
from diffnat_jax.training.experiment import Experiment, Run
from diffnat_jax.training.run_directory import RunDirectory, Settings


def open_run(path: files.PathLike) -> Run:
    directory = RunDirectory(path)
    stored = directory.description().settings
    # Only training needs a user's own loss terms, and so their code.
    built = experiment({key: x for key, x in stored.items() if not key.startswith("terms.")})
    return Run(directory, dataclasses.replace(built, settings=stored))


def load(model: files.PathLike, step: int | None = None) -> Model:
    """Opens a run directory, a diffusers folder or a hub name.

    A run gives its averaged weights, from the last checkpoint unless `step` names another.
    """
    parallel.start()
    if RunDirectory(model).exists():
        return open_run(model).model(step)
    require(step is None, f"{model} is not a run directory, so it has no steps to choose from.")
    return pipelines.with_weights(os.fspath(model), pipelines.read_task(os.fspath(model)))


def recipe_of(directory: RunDirectory, overrides: Mapping[str, Any]) -> recipes.Recipe:
    """A run's own settings, with these changed."""
    return recipes.overridden(directory.description().settings, overrides)


def _fine_tuning(ours: Settings, chosen: Settings) -> Settings:
    name = ours["model.init_from"]
    if RunDirectory(name).exists():
        built = open_run(name).experiment
        task, described = built.task, built.settings
    else:
        task, described = pipelines.read_task(name), None
    require(
        not isinstance(task.condition, Text),
        f"model.init_from is {name}, which reads text. To personalise it, start from a recipe such "
        "as lora_kc and set subject.base.",
    )
    return inheritance.fine_tuning(
        ours, chosen, described or inheritance.of_a_pipeline(task, ours), task
    )


def to_train(config: ConfigDict, directory: RunDirectory | None = None) -> Experiment:
    """What this config means, which in a directory with checkpoints depends on their run."""
    recipe = recipes.Recipe.of(config)
    settings = recipe.settings()
    chosen, origin = recipe.chosen(settings), settings["model.init_from"]
    if directory and directory.exists() and checkpoints.saved_steps(directory):
        settings = inheritance.continued(settings, chosen, recipe.shipped, directory.description())
    elif origin and not settings["subject.method"]:
        settings = _fine_tuning(settings, chosen)
    built = experiment(settings)
    if not built.subject:
        checks.require_used(
            [key for key in recipe.typed if not key.startswith("subject.")], settings
        )
    return dataclasses.replace(
        built,
        recipe=recipe.shipped,
        pretrained=(lambda: load(origin).weights.params) if origin else None,
    )
