"""Each check gives whether it passed, and what it measured. On a CPU the sizes are small."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pywt
import scipy.stats
import skimage.data

import diffnat_jax
from benchmarks import random_pipeline
from benchmarks.common import experiment, random_like
from diffnat_jax import parallel
from diffnat_jax.data.batches import Batch
from diffnat_jax.inference.model import Model
from diffnat_jax.naturalness.kurtosis import subband_kurtosis
from diffnat_jax.networks import attention
from diffnat_jax.objective.weights import Weights

Outcome = tuple[bool, str]

_PHOTOS = {"data.source": "skimage:photos"}
_NARROW = {"model.width": 16, "model.multipliers": (1, 2), "model.blocks": 1, "data.resolution": 16}
_ON_PIXELS = {"latent.autoencoder": ""}
_SUBJECT = {"subject.class_word": "photo", "subject.class_images": 4, "data.resolution": 16}
# Name: (recipe, settings). "{}" is a small pipeline with random weights.
TASKS: dict[str, tuple[str, dict[str, Any]]] = {
    "flow matching with Muon": ("photos", _NARROW | _ON_PIXELS),
    "DDPM with KC": ("celeba_kc", _NARROW),
    "edge-preserving noise": ("celeba_edge", _NARROW | {"model.head_width": 16}),
    "super-resolution": ("ffhq_sr_kc", _NARROW | {"model.head_width": 16}),
    "latents": ("flowers_kc", _NARROW | {"latent.autoencoder": "{}/vae"}),
    "DreamBooth": ("dreambooth_kc", _SUBJECT | {"subject.base": "{}"}),
    "Custom Diffusion": ("custom_diffusion_kc", _SUBJECT | {"subject.base": "{}"}),
    "LoRA": ("lora_kc", _SUBJECT | {"subject.base": "{}"}),
}


def _short_run() -> dict[str, Any]:
    return {
        **_PHOTOS,
        **{"train.steps": 120, "train.log_every": 20, "train.preview_every": 0},
        **{"optimizer.learning_rate": 1e-2, "optimizer.warmup_steps": 20},
        "train.batch_size": parallel.round_up_to_devices(8),
    }


def _logged(run: Path) -> list[dict[str, Any]]:
    return list(map(json.loads, (run / "metrics.jsonl").read_text().splitlines()))


def _relative_error(ours: Any, exact: Any) -> float:
    difference = optax.tree.sub(optax.tree.cast(ours, jnp.float32), exact)
    return float(optax.tree.norm(difference) / optax.tree.norm(exact))


def precision(_: Path) -> Outcome:
    """The loss with KC, its gradient and ten sampling steps, from the same weights."""
    settings = _PHOTOS | parallel.cpu_or_accelerator(_NARROW, {}) | {"train.batch_size": 16}
    params, found = None, []
    for dtype in ("float32", "bfloat16"):
        built = experiment(
            "cifar10_kc", settings | {"train.dtype": dtype, "process.isotropic.prediction": "v"}
        )
        if built.task.network.dtype != dtype:
            return True, "not run: this card has no bfloat16"
        objective, frozen = built.objective, built.task.load_frozen()
        dataset, constants = objective.prepare(
            frozen, objective.load_terms(), [objective.streams[0].images.load()]
        )
        batch = Batch(jax.tree.map(lambda x: np.asarray(x[:16]), dataset.fields), np.arange(16))
        if params is None:  # a fresh network's last layers are zero, and hide the others
            fresh = built.task.initial_params(jax.random.key(0), frozen)
            params = optax.tree.add_scale(fresh, 0.25, random_like(fresh))

        def loss(params: Any, constants: Any, batch: Batch, objective: Any = objective) -> Any:
            with parallel.precision_of(objective.task.network.dtype):
                return sum(objective.losses(params, constants, jax.random.key(1), batch).values())

        model = Model(built.task, Weights(params, frozen), built.sampling)
        samples = model.sample(8, steps=10, sampler="ddim").astype(float)
        found.append((*jax.jit(jax.value_and_grad(loss))(params, constants, batch), samples))
    exact, rounded = found
    loss_error, gradient_error = (_relative_error(rounded[i], exact[i]) for i in (0, 1))
    levels = np.abs(rounded[2] - exact[2]).mean()
    return (
        loss_error < 0.01 and 0 < gradient_error < 0.05 and levels < 2,
        f"loss {loss_error:.1e}, gradient {gradient_error:.1e}, samples {levels:.2f} of 255",
    )


def long_attention(_: Path) -> Outcome:
    """In Stable Diffusion's two shapes, with all three gradients."""
    errors: list[float] = []
    dtype = parallel.compute_dtype("bfloat16")
    for tokens, width in parallel.cpu_or_accelerator([(1024, 64)], [(4096, 320), (1024, 640)]):
        *inputs, cotangent = jax.random.normal(jax.random.key(0), (4, 2, tokens, width), dtype)

        def both_ways(
            attend: Any, kind: Any, inputs: Any = inputs, cotangent: Any = cotangent
        ) -> Any:
            def passes(inputs: Any, cotangent: Any) -> Any:
                with parallel.precision_of(kind):
                    output, pull = jax.vjp(lambda *x: attend(*x, 8), *inputs)
                    return output, *pull(cotangent)

            return jax.jit(passes)(*optax.tree.cast((inputs, cotangent), kind))

        ours, plain = (
            both_ways(attention.attend_in_image, dtype),
            both_ways(attention.attend, jnp.float32),
        )
        errors += map(_relative_error, ours, plain)
    kernel = "cuDNN's kernel" if parallel.has_cudnn() else "block by block, without cuDNN"
    return max(errors) < 0.02, f"{kernel}: error {max(errors):.1e}"


def kurtosis(_: Path) -> Outcome:
    """Whole and in tiles. A product that fell back to TF32 or bfloat16 would show here."""
    errors = []
    for side in (64, 384):
        photo = skimage.data.astronaut()[:side, :side].astype(float)
        bands = (pywt.dwt2(photo, f"db{n}", axes=(0, 1))[1] for n in range(1, 28))
        exact = np.array([[scipy.stats.kurtosis(x, axis=None) for x in own] for own in bands])
        errors.append(np.abs((subband_kurtosis(photo[None])[0] - exact) / (exact + 3)).max())
    return max(errors) < 1e-4, f"error {max(errors):.1e}"


def learning(folder: Path, task: str) -> Outcome:
    recipe, own = TASKS[task]
    base = random_pipeline.write(folder / "base", "tiny")
    own = {key: x.format(base) if isinstance(x, str) else x for key, x in own.items()}
    model = diffnat_jax.train(
        diffnat_jax.recipe(recipe, _short_run() | own | {"sample.steps": 4}), folder / "run"
    )
    first, *_, last = _logged(folder / "run")
    picture = (
        model.upscale(np.eye(4, dtype=np.uint8)[..., None] * 255)
        if "sr" in recipe
        else model.sample(2)
    )
    return (
        last["skipped"] == 0
        and last["denoising"] < 0.97 * first["denoising"]
        and picture.std() > 0,
        f"denoising loss {first['denoising']:.3f} to {last['denoising']:.3f}",
    )


def kill_and_resume(folder: Path, batch_size: int) -> Outcome:
    """Uses no device itself, since a TPU serves one process at a time."""
    settings = {
        **_PHOTOS,
        **_NARROW,
        **_ON_PIXELS,
        "train.batch_size": batch_size,
        "train.preview_every": 0,
    }
    settings |= {"train.log_every": 50, "train.checkpoint_every": 50, "train.steps": 10**6}
    start = [sys.executable, "-m", "diffnat_jax", "train"]
    command = [*start, "--config=photos", *(f"--config.{key}={x}" for key, x in settings.items())]
    killed, whole = folder / "killed", folder / "whole"
    with subprocess.Popen([*command, f"--workdir={killed}"], stderr=subprocess.DEVNULL) as child:
        while child.poll() is None and not (killed / "checkpoints/50").exists():
            time.sleep(0.05)
        child.kill()
    saved = max(int(path.name) for path in killed.glob("checkpoints/*") if path.name.isdigit())
    end = f"--config.train.steps={saved + 100}"
    for words in ([*start, f"--workdir={killed}"], [*command, f"--workdir={whole}"]):
        subprocess.run([*words, end], check=True, capture_output=True)
    ours, theirs = (
        np.array([(x["step"], x["loss"]) for x in _logged(run)]) for run in (killed, whole)
    )
    error = np.abs(ours / theirs - 1).max()
    return error < 0.02, f"resumed at step {saved}; losses within {error:.1e} of an unbroken run's"
