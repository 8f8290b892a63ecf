"""Commands that write images or weights from a model."""

import argparse
import sys
from typing import Any

from diffnat_jax.cli import flags


def add_commands(commands: Any) -> None:
    parser = flags.command(commands, sample)
    flags.add_model(parser)
    parser.add_argument("--num", type=flags.positive, default=16)
    flags.add_output(parser, "DIR")
    flags.add_sampling(parser)
    parser.add_argument("--prompt", help="for a text-conditioned model")
    flags.add_hosts(parser)

    parser = flags.command(commands, export)
    flags.add_model(parser)
    flags.add_output(parser, "DIR")


def sample(arguments: argparse.Namespace) -> None:
    """Write samples as DIR/000000.png, DIR/000001.png, ..."""
    import numpy as np

    from diffnat_jax import files, runs
    from diffnat_jax.data import images
    from diffnat_jax.errors import require

    names = [f"{index:06d}.png" for index in range(arguments.num)]
    out = files.claim(arguments.out, names, arguments.overwrite)
    model = runs.load(arguments.model, arguments.step)
    require(arguments.prompt is None, f"{arguments.model} is unconditional: it takes no --prompt.")
    sampling = model.sampling(arguments.sampler, arguments.steps)
    batches = model.generate(
        np.arange(arguments.num), arguments.seed, sampling, arguments.batch_size
    )
    images.save_all([out / name for name in names], (image for batch in batches for image in batch))
    print(f"Wrote {arguments.num} images to {out}", file=sys.stderr)


def export(arguments: argparse.Namespace) -> None:
    """Write a run's averaged weights as a pipeline that diffusers loads."""
    from diffnat_jax import files, runs
    from diffnat_jax.tasks import pipelines

    out = files.claim(arguments.out, ["model_index.json", "scheduler", "unet"], arguments.overwrite)
    pipelines.write(runs.load(arguments.model, arguments.step), out)
    print(f"Wrote {out}", file=sys.stderr)
