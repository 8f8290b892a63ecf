"""`diffnat train`."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from diffnat_jax.cli import flags

_PREFIX = "--config."


def add_commands(commands: Any) -> None:
    parser = flags.command(commands, train)
    parser.epilog = "--config.KEY=VALUE overrides any key of configs/base.py."
    parser.add_argument("--config", required=True, help="a recipe's file, or a shipped one's name")
    parser.add_argument("--workdir", metavar="DIR", help="default: runs/<recipe>")
    flags.add_hosts(parser)


def split_overrides(argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Separates `--config.KEY=VALUE`, `--config.KEY VALUE` and a bare `--config.KEY` (true)."""
    remaining, others, overrides = list(argv), [], {}
    while remaining:
        word = remaining.pop(0)
        if not word.startswith(_PREFIX):
            others.append(word)
            continue
        key, equals, value = word.removeprefix(_PREFIX).partition("=")
        if not equals:
            value = remaining.pop(0) if remaining and not remaining[0].startswith("--") else "true"
        overrides[key] = value
    return others, overrides


def train(arguments: argparse.Namespace) -> None:
    """Train a model. Running the same command again resumes it."""
    from diffnat_jax import build, config, runs
    from diffnat_jax.training.loop import Interrupted

    recipe = config.complete(config.read_recipe(arguments.config))
    config.override(recipe, arguments.overrides)
    workdir = arguments.workdir or f"runs/{Path(arguments.config).stem}"
    try:
        runs.train(build.experiment(recipe), workdir)
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        sys.exit(128 + stop.signal_number)
