"""The training loop."""

import contextlib
import dataclasses
import logging
import signal
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from diffnat_jax import parallel
from diffnat_jax.data.batches import training_batches
from diffnat_jax.errors import require
from diffnat_jax.tasks.model import Model
from diffnat_jax.training.checkpoints import CheckpointWriter
from diffnat_jax.training.logs import FileLogs, Logs, ProgressBar
from diffnat_jax.training.run_directory import RunDirectory
from diffnat_jax.training.step import Requests, State, Status, Trainer

log = logging.getLogger(__name__)

_MOST_SKIPPED_IN_A_ROW = 20
# With the step in progress and the save itself, a killed machine then loses under 15 minutes.
MOST_UNSAVED_SECONDS = 600.0


@dataclasses.dataclass(frozen=True)
class Timetable:
    steps: int
    log_every: int
    checkpoint_every: int
    preview_every: int  # 0 turns previews off
    keep_checkpoints: int  # 0 keeps all


class Interrupted(Exception):
    """Training stopped on a signal, after saving."""

    def __init__(self, step: int, signal_number: int) -> None:
        super().__init__(
            f"Stopped and saved at step {step}. The same command continues from there."
        )
        self.signal_number = signal_number


@contextlib.contextmanager
def _stop_signals() -> Iterator[list[int]]:
    """Collects SIGTERM and SIGINT, so that the loop can save first. A third Ctrl-C aborts."""
    received: list[int] = []

    def note(number: int, _: Any) -> None:
        received.append(number)
        # Not the second: launchers such as make and uv pass on the terminal's own.
        if received.count(signal.SIGINT) >= 3:
            raise KeyboardInterrupt

    previous = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)


def _require_stable(status: Status, step: int) -> None:
    require(
        int(status.skipped_in_a_row) < _MOST_SKIPPED_IN_A_ROW,
        f"Training stopped at step {step}: the loss or its gradient was not finite "
        f"{_MOST_SKIPPED_IN_A_ROW} times in a row. No checkpoint was saved since that began. Try "
        "--config.train.dtype=float32, or a new run with a lower optimizer.learning_rate or "
        "kc.weight.",
    )


def train(
    trainer: Trainer,
    timetable: Timetable,
    run: RunDirectory,
    model: Model,
    state: State,
    pixels: np.ndarray,
) -> None:
    """Advances `state` to `timetable.steps`. `model` has the frozen weights, and draws previews."""
    first = logged = int(jax.device_get(state.step))
    frozen = parallel.replicate(model.weights.frozen)
    model = dataclasses.replace(model, weights=model.weights._replace(frozen=frozen))
    empty_window = jax.device_get(trainer.window.empty())
    window, status = parallel.replicate(empty_window), Status(0, Requests())
    since = saved = time.perf_counter()
    waited = 0.0

    with contextlib.ExitStack() as stack:
        signals = stack.enter_context(_stop_signals())
        checkpoints = stack.enter_context(CheckpointWriter(run, timetable.keep_checkpoints))
        logs = FileLogs(run, first) if parallel.is_main_host() else Logs()
        stack.callback(logs.close)
        batches = training_batches(pixels, trainer.batch_size, trainer.parts, trainer.seed, first)
        stack.callback(batches.close)
        bar = stack.enter_context(ProgressBar(first, timetable.steps, trainer.batch_size))

        for step in range(first + 1, timetable.steps + 1):
            earlier, asked = status, time.perf_counter()
            own = Requests(stop=bool(signals), save=asked - saved >= MOST_UNSAVED_SECONDS)
            batch = next(batches)
            waited += time.perf_counter() - asked
            (state, window), status = trainer.step(
                (state, window), frozen, (batch, parallel.on_each_device(own))
            )
            # Waiting for the step before keeps the devices busy and the host one step ahead.
            earlier = jax.device_get(earlier)
            _require_stable(earlier, step - 1)
            # Several hosts must act at the same step, so they go by the requests that they all saw.
            agreed = (
                earlier.requests if parallel.host_count() > 1 else own._replace(stop=bool(signals))
            )
            stopping = bool(agreed.stop)
            last = step == timetable.steps
            bar.advance()

            if last or step % timetable.log_every == 0:
                with np.errstate(invalid="ignore"):  # a window of skipped steps has no mean
                    values = {k: float(x) for k, x in jax.device_get(window).compute().items()}
                elapsed, skipped = time.perf_counter() - since, int(state.skipped)
                values["learning_rate"] = trainer.optimization.learning_rate * float(
                    trainer.optimization.warm_up(np.int32(step - 1 - skipped))
                )
                values["images_per_second"] = (step - logged) * trainer.batch_size / elapsed
                logs.scalars(
                    step, values | {"waiting_for_data": waited / elapsed, "skipped": skipped}
                )
                bar.set_postfix_str(f"loss {values['loss']:.4f}", refresh=False)
                window, logged = parallel.replicate(empty_window), step
                since, waited = time.perf_counter(), 0.0
                checkpoints.check()

            lasting = last or stopping or step % timetable.checkpoint_every == 0
            if lasting or agreed.save:
                _require_stable(status, step)
                # During a run of bad steps, a save could push out the last good checkpoint.
                if last or stopping or not int(status.skipped_in_a_row):
                    logs.flush()
                    checkpoints.save(step, trainer.to_whole(state), rolling=not lasting)
                    # That also answers the request which this step carried.
                    saved, status = (
                        time.perf_counter(),
                        status._replace(requests=status.requests._replace(save=False)),
                    )
            if stopping and not last:
                raise Interrupted(step, signals[0] if signals else signal.SIGTERM)

            if timetable.preview_every and (last or step % timetable.preview_every == 0):
                logs.preview(step, model.with_params(trainer.for_sampling(state)).preview(pixels))

    if skipped := int(state.skipped):
        log.warning("%d of %d steps were not finite and were skipped.", skipped, timetable.steps)
