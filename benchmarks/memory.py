"""The device memory of a personalisation step at Stable Diffusion v1's size, by XLA's own plan.

The step is compiled for this machine in bfloat16 and not run, so no weights are needed.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks import random_pipeline
from benchmarks.common import experiment, print_header, print_row
from diffnat_jax import parallel
from diffnat_jax.data.batches import Batch
from diffnat_jax.tasks import tuning

RECIPES = ["dreambooth_kc", "custom_diffusion_kc", "lora_kc"]
# Left to itself, the CPU's compiler spends memory on parallelism and copies Adam's moments.
_FRUGAL = {
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_copy_insertion_use_region_analysis": True,
}


def traced_step(recipe: str, base: Path, settings: dict[str, Any]) -> tuple[Any, Any]:
    """The step for one photo and one class image a device, and the shapes of its arguments."""
    devices = parallel.device_count()
    fixed = {"subject.base": base, "subject.class_word": "dog", "train.batch_size": devices}
    built = experiment(recipe, fixed | {"train.dtype": "bfloat16"} | settings)
    trainer = built.trainer()
    task: Any = built.task
    untrained = tuning.select(task.network.param_shapes(), task.method.trained, matching=False)
    context = np.zeros((77, task.text.width), np.float32)
    frozen = {
        "unet": jax.eval_shape(task.network.in_compute_dtype, untrained),
        "codec": task.codec.network.param_shapes(),
        "text": task.text.load(),
        "tables": {
            **dict.fromkeys(("context", "class_context"), context),
            "latents": np.zeros((2, 5, *task.shape), np.float32),
            "class_latents": np.zeros((200, *task.shape), np.float32),
        },
    }
    state = jax.eval_shape(trainer.initial_state, task.param_shapes())
    index = np.arange(devices, dtype=np.int32)
    batch = parallel.shard(Batch(np.zeros((devices, *task.size, 3), np.uint8), index, index))
    arguments = (state, trainer.window.empty()), frozen, (batch, np.zeros(devices, np.float32))
    return jax.jit(trainer.step, donate_argnums=0).trace(*arguments), arguments


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=RECIPES)
    parser.add_argument("--remat", action="store_true")
    arguments = parser.parse_args()
    print(parallel.start())
    print_header("Recipe", "State (GB)", "Frozen (GB)", "Step's scratch (GB)", "Total (GB)")
    with tempfile.TemporaryDirectory() as scratch:
        base = random_pipeline.write_without_image_weights(Path(scratch), "v1")
        for recipe in arguments.recipes:
            traced, inputs = traced_step(recipe, base, {"train.remat": arguments.remat})
            sizes = [sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(t)) for t in inputs[:2]]
            sizes.append(traced.lower().compile(_FRUGAL).memory_analysis().temp_size_in_bytes)
            print_row(recipe, *(f"{size / 1e9:.1f}" for size in (*sizes, sum(sizes))))


if __name__ == "__main__":
    main()
