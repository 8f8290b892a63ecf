"""The training state and the one step that advances it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from clu import metrics
from jax import Array

from diffnat_jax import parallel
from diffnat_jax.data.batches import Batch
from diffnat_jax.tasks.task import Task, Weights
from diffnat_jax.training.optimization import Optimization


class State(NamedTuple):
    step: Any
    params: Any
    ema: Any  # None if no average is kept
    optimizer: Any
    skipped: Any  # non-finite steps so far
    skipped_in_a_row: Any

    @property
    def for_sampling(self) -> Any:
        return self.params if self.ema is None else self.ema


class Status(NamedTuple):
    """What the loop must know after every step. All hosts see the same."""

    skipped_in_a_row: Any
    stop_requested: Any


class Trainer:
    """`trainer.step((state, window), frozen, (batch, stop))` gives the next pair and a `Status`.

    The window holds the means of the logged values since it was last emptied, on the devices.
    """

    def __init__(
        self, task: Task, optimization: Optimization, seed: int, batch_size: int, accumulate: int
    ) -> None:
        self.task, self.optimization, self.seed = task, optimization, seed
        self.batch_size, self.accumulate = batch_size, accumulate
        self.parts = parallel.device_count() * accumulate
        names = ("loss", *task.loss_names, "grad_norm")
        self.window = metrics.Collection.create(
            **{n: metrics.Average.from_output(n) for n in names}
        )
        self._mapped = parallel.pmap_step(self._step)
        self._seed = parallel.replicate(np.uint32(seed))  # an argument, so seeds share a program

    def step(self, carry: tuple[State, Any], frozen: Any, inputs: tuple[Batch, Array]) -> Any:
        return self._mapped(carry, (frozen, self._seed), inputs)

    def initial_params(self) -> Any:
        return self.task.initial_params(jax.random.fold_in(jax.random.key(self.seed), 0))

    def initial_state(self, params: Any) -> State:
        def zero() -> Array:
            return jnp.zeros((), jnp.int32)

        optimizer = self.optimization.transformation().init(params)
        ema = jax.tree.map(jnp.copy, params) if self.optimization.ema_decay else None
        return State(zero(), params, ema, optimizer, zero(), zero())

    def _gradients(self, weights: Weights, key: Array, batch: Batch) -> tuple[Any, Any]:
        """The mean loss terms and gradients over this device's examples."""

        def loss(params: Any, part: Batch) -> tuple[Array, dict[str, Array]]:
            terms = self.task.losses(weights._replace(params=params), key, part, self.batch_size)
            total = jnp.sum(jnp.stack(list(terms.values())))
            return total, {"loss": total, **terms}

        def evaluate(part: Batch) -> tuple[Any, Any]:
            return jax.grad(loss, has_aux=True)(weights.params, part)

        if self.accumulate == 1:
            return evaluate(batch)

        def add(total: Any, part: Batch) -> tuple[Any, Any]:
            gradients, terms = evaluate(part)
            return optax.tree.add_scale(total, 1 / self.accumulate, gradients), terms

        parts = jax.tree.map(lambda x: x.reshape(self.accumulate, -1, *x.shape[1:]), batch)
        gradients, terms = jax.lax.scan(add, optax.tree.zeros_like(weights.params), parts)
        return gradients, jax.tree.map(jnp.mean, terms)

    def _step(self, carry: tuple[State, Any], constants: Any, inputs: tuple[Batch, Array]) -> Any:
        (state, window), (frozen, seed), (batch, stop) = carry, constants, inputs
        key = jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), 1), state.step)
        local = self._gradients(Weights(state.params, frozen), key, batch)
        (gradients, values), stop = parallel.mean_over_devices((local, stop))
        values["grad_norm"] = optax.tree.norm(gradients)
        finite = jnp.isfinite(values["loss"] + values["grad_norm"])

        transformation = self.optimization.transformation()
        updates, optimizer = transformation.update(gradients, state.optimizer, state.params)
        params = optax.apply_updates(state.params, updates)
        share = self.optimization.ema_share(state.step - state.skipped)
        ema = state.ema and jax.tree.map(lambda x, new: x + share * (new - x), state.ema, params)
        params, ema, optimizer = optax.tree.where(
            finite, (params, ema, optimizer), (state.params, state.ema, state.optimizer)
        )

        in_a_row = jnp.where(finite, 0, state.skipped_in_a_row + 1)
        state = State(state.step + 1, params, ema, optimizer, state.skipped + ~finite, in_a_row)
        latest = self.window.single_from_model_output(
            mask=finite[None], **{name: value[None] for name, value in values.items()}
        )
        return (state, window.merge(latest)), Status(in_a_row, stop > 0)
