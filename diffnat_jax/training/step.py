"""The training state and the one step that advances it."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from clu import metrics
from jax import Array

from diffnat_jax import parallel
from diffnat_jax.data.batches import Batch
from diffnat_jax.parallel import pieces
from diffnat_jax.tasks.task import Task, Weights
from diffnat_jax.training.optimization import Optimization
from diffnat_jax.trees import AnyArray, Params, Shapes


class State(NamedTuple):
    """On the devices, `ema` and `optimizer` are in pieces. In a checkpoint, they are whole."""

    step: AnyArray
    params: Params
    ema: Params | None  # None if no average is kept
    optimizer: optax.OptState
    skipped: AnyArray  # non-finite steps so far
    skipped_in_a_row: AnyArray


class Requests(NamedTuple):
    """What a host asks of the loop. Passed through the step, it reaches all hosts at once."""

    stop: AnyArray = False
    save: AnyArray = False


class Status(NamedTuple):
    """What the loop must know after every step. All hosts see the same."""

    skipped_in_a_row: AnyArray
    requests: Requests


_STATE_AXES: Any = State(None, None, 0, 0, None, None)  # type: ignore[arg-type]


class Trainer:
    """`trainer.step((state, window), frozen, (batch, requests))` gives that pair and a `Status`.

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
        carried = _STATE_AXES, None
        self._mapped = parallel.pmap(self._step, (carried, None, 0), (carried, None), donates=True)
        self._join = parallel.pmap(lambda ema: pieces.joined(ema, self._shapes), 0, None)
        self._seed = parallel.replicate(np.uint32(seed))  # an argument, so seeds share a program

    def step(self, carry: tuple[State, Any], frozen: Any, inputs: tuple[Batch, Requests]) -> Any:
        return self._mapped(carry, (frozen, self._seed), inputs)

    @functools.cached_property
    def _shapes(self) -> Shapes:
        return self.task.param_shapes()

    def _transformation(self, learning_rate: AnyArray) -> optax.GradientTransformation:
        return self.optimization.transformation(
            learning_rate, self._shapes, ("conv_in", "conv_out")
        )

    def initial_params(self) -> Any:
        return self.task.initial_params(jax.random.fold_in(jax.random.key(self.seed), 0))

    def _fresh(self, params: Params) -> State:
        zero, ema = np.int32(0), params if self.optimization.ema_decay else None
        return State(zero, params, ema, self._transformation(0).init(params), zero, zero)

    @functools.cached_property
    def whole_shapes(self) -> State:
        return jax.eval_shape(self._fresh, self._shapes)

    @functools.cached_property
    def spread(self) -> pieces.Spread:
        return pieces.Spread(self.whole_shapes.optimizer)

    def initial_state(self, params: Params) -> State:
        def fresh(whole: Params, _: Array) -> State:
            return self._fresh(pieces.own(whole))._replace(params=whole)

        program = parallel.pmap(fresh, (None, 0), _STATE_AXES)
        return program(parallel.replicate(params), parallel.on_each_device(0))

    def from_whole(self, state: State) -> State:
        cut = parallel.pmap(lambda ema, _: pieces.own(ema), (None, 0))
        ema = cut(parallel.replicate(state.ema), parallel.on_each_device(0))
        replicated = parallel.replicate(state._replace(ema=None, optimizer=()))
        return replicated._replace(ema=ema, optimizer=self.spread.to_pieces(state.optimizer))

    def to_whole(self, state: State) -> State:
        """The weights on the host, and the optimiser as global arrays that stay on the devices."""
        ema = None if state.ema is None else self._join(state.ema)
        on_host = jax.device_get(state._replace(ema=ema, optimizer=()))
        return on_host._replace(optimizer=self.spread.from_pieces(state.optimizer))

    def for_sampling(self, state: State) -> Params:
        return state.params if state.ema is None else self._join(state.ema)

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

    def _step(
        self, carry: tuple[State, Any], constants: Any, inputs: tuple[Batch, Requests]
    ) -> Any:
        (state, window), (frozen, seed), (batch, requests) = carry, constants, inputs
        key = jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), 1), state.step)
        with parallel.precision_of(self.task.network.dtype):
            gradients, values = self._gradients(Weights(state.params, frozen), key, batch)
        gradients = pieces.own_of_mean(gradients)
        values, requests = parallel.mean_over_devices(
            (values, optax.tree.cast(requests, jnp.float32))
        )
        values["grad_norm"] = pieces.norm(gradients, state.params)
        finite = jnp.isfinite(values["loss"] + values["grad_norm"])

        before = pieces.own(state.params)
        transformation = self._transformation(self.optimization.learning_rate)
        updates, optimizer = transformation.update(gradients, state.optimizer, before)
        params = optax.apply_updates(before, updates)
        share = self.optimization.ema_share(state.step - state.skipped)
        ema = None if state.ema is None else optax.incremental_update(params, state.ema, share)
        params, ema, optimizer = optax.tree.where(
            finite, (params, ema, optimizer), (before, state.ema, state.optimizer)
        )
        params = pieces.joined(params, state.params)

        in_a_row = jnp.where(finite, 0, state.skipped_in_a_row + 1)
        state = State(state.step + 1, params, ema, optimizer, state.skipped + ~finite, in_a_row)
        latest = self.window.single_from_model_output(
            mask=finite[None], **{name: value[None] for name, value in values.items()}
        )
        return (state, window.merge(latest)), Status(in_a_row, requests)
