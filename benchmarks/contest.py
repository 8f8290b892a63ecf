"""Times commands that repeat their work for ever. They may compile together, but are timed alone.

As soon as one has finished its first round, the others are stopped until it has been timed.
"""

import contextlib
import dataclasses
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

_PATIENCE = 0.05  # seconds between looks
_REPORT = signal.SIGALRM  # not SIGUSR1, which LLVM takes over when Triton compiles


class Contestant(NamedTuple):
    """Python's arguments for a program that calls `report_when_asked`."""

    command: Sequence[object]
    rounds: Callable[[], list[float]]  # the seconds of each unit of work, for each round so far


class Timing(NamedTuple):
    seconds: float  # the median, of one unit
    spread: float  # between the fastest and the slowest round, as a share of that
    memory: int  # at the peak: the device's, or on a CPU the process's
    warm_up: float  # seconds from its start to the end of its first round


def report_when_asked(device_memory: Callable[[], int | None]) -> None:
    def report(*_: object) -> None:
        os.write(1, f"PEAK{json.dumps(device_memory())}\n".encode())
        os._exit(0)

    signal.signal(_REPORT, report)


@dataclasses.dataclass
class _Running:
    contestant: Contestant
    seconds: float = 0.0  # for which it has been let run

    def __post_init__(self) -> None:
        self._output = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, *map(str, self.contestant.command)],
            stdout=self._output,
            stderr=subprocess.STDOUT,
            process_group=0,  # with its compilers
        )

    def send(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def _printed(self) -> str:
        self._output.seek(0)
        return self._output.read()

    def rounds(self) -> list[float]:
        if self._process.poll() is not None:
            raise ChildProcessError(f"{self._process.args!r} ended:\n{self._printed()[-3000:]}")
        return self.contestant.rounds()

    def timed(self, rounds: int) -> Timing:
        first = len(self.rounds()) + 1  # the round in progress may have shared the machine
        while len(times := self.rounds()[first : first + rounds]) < rounds:
            time.sleep(_PATIENCE)
        os.kill(self._process.pid, _REPORT)
        *_, usage = os.wait4(self._process.pid, 0)
        memory = json.loads(self._printed().rpartition("PEAK")[2].splitlines()[0])
        median = statistics.median(times)
        spread = (max(times) - min(times)) / median
        return Timing(median, spread, memory or 1024 * usage.ru_maxrss, self.seconds)


def timings[Key: Hashable](
    contestants: Mapping[Key, Contestant], rounds: int, at_once: int
) -> Iterator[tuple[Key, Timing | ChildProcessError]]:
    """In the order in which they warm up."""
    waiting, running = list(contestants), dict[Key, _Running]()
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                key = waiting.pop(0)
                running[key] = _Running(contestants[key])
            time.sleep(_PATIENCE)
            for own in running.values():
                own.seconds += _PATIENCE
            for key, own in list(running.items()):
                if (result := _alone(own, list(running.values()), rounds)) is not None:
                    running.pop(key).send(signal.SIGKILL)
                    yield key, result
    finally:
        for own in running.values():
            own.send(signal.SIGKILL)


def _alone(
    own: _Running, running: list[_Running], rounds: int
) -> Timing | ChildProcessError | None:
    """None while it warms up."""
    others = [other for other in running if other is not own]
    try:
        if not own.rounds():
            return None
        for other in others:
            other.send(signal.SIGSTOP)
        return own.timed(rounds)
    except ChildProcessError as error:
        return error
    finally:
        for other in others:
            other.send(signal.SIGCONT)
