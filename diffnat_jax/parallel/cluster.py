"""Joining the other hosts of a job, and leaving together when one of them fails."""

import atexit
import os
import re
import socket
import sys
import threading
import time
from typing import Any, NoReturn

import jax
from jax._src.distributed import global_state

from diffnat_jax.errors import UserError, require
from diffnat_jax.parallel import hosts

_BY_HAND = "--coordinator HOST0:PORT --num-hosts N --host-index I"
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_FAILURES = "diffnat/failures"
_POLL = 0.5  # seconds
_leaving = threading.Lock()  # whoever takes it has the last word


def join(coordinator: str | None, count: int | None, index: int | None) -> None:
    """Starts JAX's distributed runtime. Without a coordinator, JAX asks the cluster."""
    # That service takes SIGTERM for itself, and then nothing but our loop would stop for it.
    jax.config.update("jax_enable_preemption_service", False)
    if (coordinator, count, index) == (None, None, None):
        _join_detected()
    else:
        _join_by_address(coordinator, count, index)
    done = threading.Event()
    watcher = threading.Thread(target=_watch, args=[done], daemon=True)
    watcher.start()
    atexit.register(watcher.join)
    atexit.register(done.set)  # the last to be registered runs first
    _choose_cards()


def _join_detected() -> None:
    try:
        jax.distributed.initialize()
    except ValueError as error:
        raise UserError(
            "--distributed found no TPU pod, no Slurm step (srun) and no Open MPI job (mpirun). "
            f"With any other launcher, give each host {_BY_HAND}."
        ) from error


def _join_by_address(coordinator: str | None, count: int | None, index: int | None) -> None:
    if coordinator is None or count is None or index is None:
        raise UserError(f"These three flags go together: {_BY_HAND}.")
    name, _, port = coordinator.rpartition(":")
    require(
        name and port.isdecimal() and 0 < int(port) < 2**16,
        f"--coordinator is {coordinator!r}, but needs host 0's name and a free port: node1:9876.",
    )
    require(0 <= index < count, f"--host-index is {index}, but must be from 0 to {count - 1}.")
    # On host 0 its own name may mean 127.0.1.1, or a router. So it listens on every interface.
    private = name in _LOOPBACK
    jax.distributed.initialize(
        f"localhost:{port}" if index == 0 and not private else coordinator,
        count,
        index,
        coordinator_bind_address=coordinator if private else f"[::]:{port}",
        cluster_detection_method="deactivate",
    )


def _choose_cards() -> None:
    """A process that has its GPUs to itself takes them all. Several that share take one each."""
    own = [socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES")]
    index = global_state.process_id
    views = hosts.exchange(own, index, global_state.num_processes)
    if "JAX_LOCAL_DEVICE_IDS" not in os.environ:
        cards = "all" if views.count(own) == 1 else str(views[:index].count(own))
        for make in ("cuda", "rocm"):
            jax.config.update(f"jax_{make}_visible_devices", cards)


def is_lost_contact(error: Exception) -> bool:
    """Whether this is how the devices report that another host has gone."""
    signs = re.search("Gloo|NCCL|UNAVAILABLE", str(error))
    return jax.distributed.is_initialized() and bool(signs)


def _failures() -> list[tuple[str, str]]:
    client: Any = global_state.client
    return client.key_value_dir_get(_FAILURES)


def _watch(done: threading.Event) -> None:
    while not done.wait(_POLL):
        if _failures():
            leave("", 1)


def leave(message: str, status: int) -> NoReturn:
    """Ends the job on every host, each with the message of the first that failed."""
    if not jax.distributed.is_initialized():
        print(message, file=sys.stderr)
        sys.exit(status)
    _leaving.acquire()
    client: Any = global_state.client
    try:
        if failures := _failures():
            key, first = failures[0]
            message = f"{first}\nHost {key.rpartition('/')[2]} stopped for that, so this one stops."
        else:
            printable = message.encode(errors="replace").decode()
            client.key_value_set(f"{_FAILURES}/{global_state.process_id}", printable)
    finally:  # the coordinator may be what failed
        print(message, file=sys.stderr, flush=True)
        if global_state.process_id == 0:
            time.sleep(6 * _POLL)  # the others read the message from this process
        os._exit(status)  # a usual exit waits five minutes for the other hosts
