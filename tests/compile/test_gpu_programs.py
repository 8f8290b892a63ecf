"""XLA's GPU compiler builds the programs that `train.py` runs, at their full size.

The optimised programs stay in build/compiled, with the step's memory plan in a file beside each.
"""

import json
import math
import re

import jax
import pytest

from benchmarks import counts, random_pipeline
from diffnat_jax import files, parallel
from diffnat_jax.arrays import size_in_bytes
from diffnat_jax.inference.model import Model
from diffnat_jax.networks import attention
from diffnat_jax.objective.weights import Weights
from diffnat_jax.training import plan
from tests import helpers
from tests.compile.cards import CARDS, devices

RECIPES = ["celeba_kc", "cifar10_kc", "celeba_edge", "ffhq_sr_kc", "lora_kc"]
PERSONALISED = ("lora_kc", "dreambooth_kc", "custom_diffusion_kc")
MOST = {"cifar10_kc": (1_680, 23.5e9), "celeba_kc": (2_020, 118e9)}  # kernels, and bytes moved
OUT = helpers.ROOT / "build/compiled"


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    return random_pipeline.write_configs(tmp_path_factory.mktemp("base"), "v1")


@pytest.fixture
def lowering(card, count):
    jax.clear_caches()  # what was traced for another card must not be taken for this one
    with parallel.compiling_for(devices(CARDS[card], count)):
        yield


@pytest.fixture
def target(lowering, monkeypatch):
    """cuDNN's attention is lowered without a card, but not compiled."""
    monkeypatch.setattr(parallel, "has_cudnn", lambda: False)


def experiment(recipe, base):
    subject = {"subject.base": base, "subject.class_word": "dog"}
    return helpers.experiment(subject if recipe in PERSONALISED else {}, recipe)


def built_by_xla(lowered):
    """With no card to tune on, a fused product gets one guessed tiling, which may not fit it.

    On a card, the autotuner drops such a candidate, and always has cuBLAS among the others.
    """
    try:
        return lowered.compile()
    except jax.errors.JaxRuntimeError as error:
        if "Couldn't find output tile sizes" not in str(error):
            raise
        return lowered.compile({"xla_gpu_enable_triton_gemm": False})


def kept(compiled, card, recipe, count, suffix=""):
    name = f"{recipe}{suffix}" if count == 1 else f"{recipe}{suffix}-{count}"
    files.write_bytes(path := OUT / card / f"{name}.hlo", compiled.as_text().encode())
    return path


def assert_suits(card, text):
    convolutions = re.findall(r"= \(?(\w+)\[.*(?: convolution\(|_target=\"__cudnn\$conv)", text)
    assert set(convolutions) == ({"f32"} if card == "t4" else {"bf16"})


def compiled_step(card, count, recipe, base):
    built = experiment(recipe, base)
    trainer = built.trainer()
    step = built_by_xla(trainer.lower())
    path, planned = kept(step, card, recipe, count), plan.device_bytes(trainer, step) / 1e9
    files.write_bytes(path.with_suffix(".json"), json.dumps({"device_memory_gb": planned}).encode())
    text, whole = path.read_text(), trainer.whole_shapes
    assert_suits(card, text)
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
    if (card, count) == ("h100", 1) and recipe in MOST:
        launches, moved = counts.by_part(OUT / card / f"{recipe}.hlo")
        assert launches.total() < MOST[recipe][0] and moved.total() < MOST[recipe][1]


@pytest.mark.parametrize(("card", "count"), [("h100", 1)])
def test_the_benchmarked_lora(card, count, lowering, base, monkeypatch):
    def in_place_of_cudnn(*inputs):
        return jax.lax.optimization_barrier(math.prod(jax.lax.optimization_barrier(inputs)))

    monkeypatch.setattr(attention, "_without_keeping_scores", in_place_of_cudnn)
    settings = {"subject.base": base, "subject.class_word": "dog", "kc.weight": 0}
    lowered = helpers.experiment(settings, "lora_kc").trainer().lower()
    step = lowered.compile({"xla_gpu_enable_triton_gemm": False})
    launches, moved = counts.by_part(kept(step, card, "lora", count))
    assert launches.total() < 3_000 and moved.total() < 22e9


@pytest.mark.parametrize("count", [1, 8])
@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("recipe", RECIPES)
def test_sampler(recipe, card, count, target, base):
    built = experiment(recipe, base)
    model = Model(
        built.task, Weights(built.task.param_shapes, built.task.frozen_shapes()), built.sampling
    )
    sampler = built_by_xla(model.lower(built.sampling, built.task.fitting_batch()))
    assert_suits(card, kept(sampler, card, recipe, count, "-sampler").read_text())
    memory = sampler.memory_analysis()
    assert (
        memory.argument_size_in_bytes + memory.temp_size_in_bytes < 0.75e9 * CARDS[card].memory_gb
    )


@pytest.mark.parametrize("count", [1])
@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("recipe", RECIPES)
def test_only_long_attention_is_cudnns(recipe, card, count, lowering, base):
    text = experiment(recipe, base).trainer().lower().as_text()
    assert ("__cudnn$fmha" in text) == (card != "t4" and recipe in PERSONALISED)


@pytest.mark.parametrize(
    ("recipe", "card", "count", "most_gb"),
    [
        ("dreambooth_kc", "a100", 8, 14),
        ("dreambooth_kc", "a100", 1, 24),
        ("custom_diffusion_kc", "a100", 1, 16),
    ],
)
def test_a_personalisation_fits(recipe, card, count, most_gb, target, base):
    assert compiled_step(card, count, recipe, base) < most_gb


NARROW = {"model.width": 48, "model.multipliers": (1, 2), "model.blocks": 1, "model.head_width": 24}
# What the recipes above leave out, in sizes that are no power of two.
VARIANTS = {
    "muon": {"train.accumulate": 2, "data.resolution": 32},
    "grey_upscaling": {"sr.scale": 3, "data.resolution": (24, 36), "data.channels": 1},
    "inverse_heat": {"process.name": "inverse_heat", "data.resolution": 24},
    "blue_noise": {"process.name": "blue_noise", "data.resolution": 24},
    "edge_flow": {"process.name": "edge_flow", "data.resolution": 24},
}


@pytest.mark.parametrize(("card", "count"), [("h100", 8)])
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_small_variant(variant, card, count, target):
    built = helpers.experiment(
        {"latent.autoencoder": "", "kc.weight": 2e-4 * (variant != "inverse_heat")}
        | NARROW
        | VARIANTS[variant],
        "photos",
    )
    text = built_by_xla(built.trainer().lower()).as_text()
    assert_suits(card, text)
    assert " all-to-all" in text  # Muon's
