"""XLA's GPU compiler builds the programs that `train.py` runs, at their full size.

The optimised programs stay in build/compiled, with the step's memory plan in a file beside each.
"""

import json
import re

import jax
import pytest

from benchmarks import random_pipeline
from diffnat_jax import files, parallel
from diffnat_jax.arrays import size_in_bytes
from diffnat_jax.inference.model import Model, fitting_batch
from diffnat_jax.objective.weights import Weights
from diffnat_jax.training import plan
from tests import helpers
from tests.compile.cards import CARDS, devices

RECIPES = ["celeba_kc", "cifar10_kc", "celeba_edge", "ffhq_sr_kc", "lora_kc"]
OUT = helpers.ROOT / "build/compiled"


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    return random_pipeline.write_configs(tmp_path_factory.mktemp("base"), "v1")


@pytest.fixture
def target(card, count):
    jax.clear_caches()  # what was traced for another card must not be taken for this one
    with parallel.compiling_for(devices(CARDS[card], count)):
        yield


def experiment(recipe, base):
    subject = {"subject.base": base, "subject.class_word": "dog"}
    return helpers.experiment(subject if recipe in ("lora_kc", "dreambooth_kc") else {}, recipe)


def kept(compiled, card, recipe, count, suffix=""):
    name = f"{recipe}{suffix}" if count == 1 else f"{recipe}{suffix}-{count}"
    files.write_bytes(path := OUT / card / f"{name}.hlo", compiled.as_text().encode())
    return path


def assert_suits(card, recipe, text):
    convolutions = re.findall(r"= \((\w+)\[.*custom_call_target=\"__cudnn\$conv", text)
    assert set(convolutions) == ({"f32"} if card == "t4" else {"bf16"})
    assert ("__cudnn$fmha" in text) == (card != "t4" and recipe in ("lora_kc", "dreambooth_kc"))


def compiled_step(card, count, recipe, base):
    built = experiment(recipe, base)
    trainer = built.trainer()
    step = trainer.lower().compile()
    path, planned = kept(step, card, recipe, count), plan.device_bytes(trainer, step) / 1e9
    files.write_bytes(path.with_suffix(".json"), json.dumps({"device_memory_gb": planned}).encode())
    text, whole = path.read_text(), trainer.whole_shapes
    assert_suits(card, recipe, text)
    assert all((name in text) == (count > 1) for name in (" reduce-scatter", " all-gather"))
    # The state is updated in place, and a device has only its share of the optimiser's.
    expected = size_in_bytes(whole.params) + size_in_bytes((whole.ema, whole.optimizer)) / count
    assert step.memory_analysis().alias_size_in_bytes == pytest.approx(expected, rel=0.02)
    return planned


@pytest.mark.parametrize("count", [1, 8])
@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("recipe", RECIPES)
def test_step(recipe, card, count, target, base):
    compiled_step(card, count, recipe, base)


@pytest.mark.parametrize("count", [1, 8])
@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("recipe", RECIPES)
def test_sampler(recipe, card, count, target, base):
    built = experiment(recipe, base)
    model = Model(
        built.task, Weights(built.task.param_shapes, built.task.frozen_shapes()), built.sampling
    )
    sampler = model.lower(built.sampling, fitting_batch(built.task)).compile()
    assert_suits(card, recipe, kept(sampler, card, recipe, count, "-sampler").read_text())
    memory = sampler.memory_analysis()
    assert (
        memory.argument_size_in_bytes + memory.temp_size_in_bytes < 0.75e9 * CARDS[card].memory_gb
    )


@pytest.mark.parametrize(("card", "count", "most_gb"), [("a100", 8, 14), ("a100", 1, 24)])
def test_dreambooth_fits(card, count, most_gb, target, base):
    assert compiled_step(card, count, "dreambooth_kc", base) < most_gb


@pytest.mark.parametrize(("card", "count"), [("t4", 8), ("h100", 8)])
def test_the_default_recipe_with_muon_and_accumulation(card, count, target):
    settings = {"model.width": 32, "model.multipliers": (1, 2), "model.blocks": 1}
    built = helpers.experiment(settings | {"data.resolution": 32, "train.accumulate": 2}, "photos")
    text = built.trainer().lower().compile().as_text()
    assert_suits(card, "photos", text)
    assert " all-to-all" in text
