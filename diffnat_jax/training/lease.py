"""A lock on a run in a bucket, which one machine holds for as long as it keeps renewing it."""

import contextlib
import logging
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from typing import Self

from diffnat_jax.errors import UserError, first_line, require

log = logging.getLogger(__name__)

RENEWAL, EXPIRY = 10.0, 60.0  # seconds
_KEY = ".lease"


class Lease:
    """Every write is conditional on the object's generation, so no clocks need to agree."""

    def __init__(self, folder: str) -> None:
        import tensorstore

        self._folder, self._store = folder, tensorstore.KvStore.open(f"{folder}/").result()
        self._holder = f"{socket.gethostname()} {uuid.uuid4().hex}".encode()
        self._released, self._writing = threading.Event(), threading.Lock()
        self._renewer = threading.Thread(target=self._keep, daemon=True)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:  # TensorStore's one type
            raise UserError(f"Cannot write in {self._folder}: {first_line(error)}") from error

    def __enter__(self) -> Self:
        with self._explained():
            acquired = self._acquire()
        require(
            acquired,
            f"Another machine is training in {self._folder}. Stop it, or choose another --workdir.",
        )
        self._renewer.start()
        return self

    def _acquire(self) -> bool:
        found = self._store.read(_KEY).result()
        generation, deadline = found.stamp.generation, time.monotonic() + EXPIRY
        if found.value:
            log.info("Waiting up to %d s to see whether %s still trains", EXPIRY, self._folder)
        while found.value and found.stamp.generation == generation and time.monotonic() < deadline:
            time.sleep(RENEWAL / 4)
            found = self._store.read(_KEY).result()
        unclaimed = not found.value or found.stamp.generation == generation
        return unclaimed and self._write(self._holder, found.stamp.generation)

    def _write(self, value: bytes | None, generation: bytes) -> bool:
        return bool(self._store.write(_KEY, value, if_equal=generation).result().generation)

    def _replace_own(self, value: bytes | None) -> bool:
        with self._writing, self._explained():
            found = self._store.read(_KEY).result()
            if held := found.value == self._holder:
                self._write(value, found.stamp.generation)
            return held

    def _keep(self) -> None:
        while not self._released.wait(RENEWAL):
            with contextlib.suppress(ValueError):  # the next try may get through
                self._replace_own(self._holder)

    def require_held(self) -> None:
        """A machine that was cut off for a while must not write over its successor's work."""
        require(
            self._replace_own(self._holder),
            f"Another machine has taken over {self._folder}, because this one was out of reach "
            f"for {EXPIRY:.0f} s. This one stops without saving.",
        )

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._renewer.join()
        with contextlib.suppress(ValueError):  # it expires anyway
            self._replace_own(None)
