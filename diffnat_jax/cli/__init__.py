"""The `diffnat` command: flags in, one library call, results and errors out.

Commands import the library only once they run, so that --help is instant.
"""

import argparse
import errno
import logging
import sys
from collections.abc import Sequence
from typing import Any

from diffnat_jax.cli import generate, illustrate, measure, train
from diffnat_jax.errors import UserError, first_line


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("diffnat", description="Train and evaluate diffusion models.")
    parser.set_defaults(overrides=None, distributed=False, coordinator=None)
    commands = parser.add_subparsers(title="commands", dest="command", required=True)
    for module in (train, measure, generate, illustrate):
        module.add_commands(commands)
    return parser


def _quieten_checkpoint_threads() -> None:
    """A failed save reaches us as one error. Orbax's threads would add a traceback each."""
    for name in ("absl", "asyncio"):  # the second reports the writes that were abandoned
        logging.getLogger(name).disabled = True

    def report(unraisable: Any) -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            sys.__unraisablehook__(unraisable)

    sys.unraisablehook = report


def _run(arguments: argparse.Namespace) -> None:
    from diffnat_jax import parallel

    parallel.keep_freed_memory()
    if arguments.distributed or arguments.coordinator:
        parallel.join_hosts(arguments.coordinator, arguments.num_hosts, arguments.host_index)
    devices = parallel.start()
    log = logging.getLogger("diffnat_jax")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO if parallel.is_main_host() else logging.ERROR)
    log.info("Devices: %s", devices)
    _quieten_checkpoint_threads()
    arguments.run(arguments)


def _explain(error: Exception, command: str) -> str:
    """The message for a failure that the user can fix. Any other is raised again."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError) and error.errno:
        advice = " Make room and run the same command again." * (error.errno == errno.ENOSPC)
        return f"{error}.{advice}"
    if (
        isinstance(error, MemoryError)
        or "out of memory" in str(error).lower()
        or "RESOURCE_EXHAUSTED" in str(error)
    ):
        advice = "Lower --batch-size."
        if command == "train":
            advice = (
                "Raise --config.train.accumulate or set --config.train.remat=true, which change "
                "no result; or lower train.batch_size, data.resolution or model.width. On a "
                "GPU, XLA_PYTHON_CLIENT_MEM_FRACTION=0.95 lets JAX use more than three quarters."
            )
        return f"The device ran out of memory ({first_line(error)})\n{advice}"
    raise error


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    flags, overrides = train.split_overrides(sys.argv[1:] if argv is None else argv)
    arguments = parser.parse_args(flags)
    if overrides and arguments.command != "train":
        parser.error(f"{arguments.command} reads its config from the run; --config.* is for train")
    arguments.overrides = overrides
    try:
        _run(arguments)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        print(f"error: {_explain(error, arguments.command)}", file=sys.stderr)
        sys.exit(1)
