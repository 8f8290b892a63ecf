"""Commands that write images or weights from a model."""

import argparse
import itertools
import sys
from typing import Any

from diffnat_jax.cli import flags, output

_NAME = "{:06d}.png"


def add_commands(commands: Any) -> None:
    parser = flags.command(commands, sample)
    flags.add_model(parser)
    parser.add_argument("--num", type=flags.positive, default=16)
    flags.add_output(parser, "DIR")
    flags.add_sampling(parser)
    flags.add_prompt(parser)
    flags.add_hosts(parser)

    parser = flags.command(commands, upscale)
    flags.add_model(parser)
    parser.add_argument("images", metavar="IMAGES", help=flags.IMAGES_HELP)
    flags.add_output(parser, "DIR")
    flags.add_sampling(parser)

    parser = flags.command(commands, sdedit)
    flags.add_model(parser)
    parser.add_argument("guides", metavar="GUIDES", help=flags.IMAGES_HELP)
    flags.add_output(parser, "DIR")
    parser.add_argument("--strength", type=float, default=0.55, help="the time to noise them to")
    parser.add_argument("--photos", action="store_true", help="make the guides from photos first")
    parser.add_argument("--colours", type=int, default=6, help="with --photos: k of the k-means")
    parser.add_argument("--reference", metavar="IMAGES", help="real images, to score realism")
    flags.add_metrics(parser, "of realism (default: fd_dinov2)", ["fd_dinov2"])
    flags.add_sampling(parser)
    flags.add_prompt(parser)
    flags.add_json(parser)

    parser = flags.command(commands, export)
    flags.add_model(parser)
    flags.add_output(parser, "DIR")


def sample(arguments: argparse.Namespace) -> None:
    """Write samples as DIR/000000.png, DIR/000001.png, ..."""
    import numpy as np

    from diffnat_jax import files, parallel
    from diffnat_jax.build import runs
    from diffnat_jax.data import images
    from diffnat_jax.diffusion.sampling import require_count

    require_count(arguments.num)
    names = list(map(_NAME.format, range(arguments.num)))
    out = files.claim(arguments.out, names, arguments.overwrite)
    model = runs.load(arguments.model, arguments.step, arguments.base)
    pictures = model.generate(model.sampling(**flags.sampling(arguments)), np.arange(arguments.num))
    images.save_all((out / name for name in names), pictures)
    if arguments.overwrite and parallel.is_main_host():  # the rest of an earlier, larger set
        later = (out / _NAME.format(index) for index in itertools.count(arguments.num))
        for path in itertools.takewhile(lambda path: path.exists(), later):
            path.unlink()
    print(f"Wrote {arguments.num} images to {out}", file=sys.stderr)


def upscale(arguments: argparse.Namespace) -> None:
    """Enlarge photos of any size with a super-resolution run."""
    from diffnat_jax.build import runs
    from diffnat_jax.data.sources import open_source
    from diffnat_jax.inference import editing

    source, out = open_source(arguments.images), editing.Output(arguments.out, arguments.overwrite)
    model = runs.load(arguments.model, arguments.step, arguments.base)
    count = editing.upscale(model, source, out, **flags.sampling(arguments))
    print(f"Wrote {count} images to {arguments.out}", file=sys.stderr)


def sdedit(arguments: argparse.Namespace) -> None:
    """Turn stroke paintings into images. The score psnr is their faithfulness to the guides."""
    from diffnat_jax.build import runs
    from diffnat_jax.data.sources import open_source
    from diffnat_jax.evaluation import sdedit
    from diffnat_jax.inference import editing

    guides = open_source(arguments.guides)
    reference = open_source(arguments.reference) if arguments.reference else None
    model = runs.load(arguments.model, arguments.step, arguments.base)
    scores = sdedit.sdedit(
        model,
        guides,
        editing.Output(arguments.out, arguments.overwrite),
        model.sampling(**flags.sampling(arguments)),
        arguments.strength,
        arguments.colours if arguments.photos else None,
        reference,
        arguments.metrics,
    )
    print(
        f"Wrote {arguments.out}/results, and {arguments.out}/pairs with the guides", file=sys.stderr
    )
    output.print_scores("results", scores, arguments.json)


def export(arguments: argparse.Namespace) -> None:
    """Write a run's weights as diffusers loads them."""
    from diffnat_jax import files
    from diffnat_jax.build import runs
    from diffnat_jax.diffusers_io import export

    contents = export.contents(runs.load(arguments.model, arguments.step, arguments.base))
    out = files.write_folder(arguments.out, contents, arguments.overwrite)
    print(f"Wrote {out}", file=sys.stderr)
