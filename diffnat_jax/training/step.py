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
from diffnat_jax.arrays import AnyArray, Params, shaped, shapes_of
from diffnat_jax.data.batches import Batch
from diffnat_jax.objective.loss import Constants, Objective
from diffnat_jax.objective.weights import Frozen
from diffnat_jax.parallel import pieces
from diffnat_jax.training.optimization import Optimization
from diffnat_jax.training.packing import Packing


class State(NamedTuple):
    """On the devices it is packed, with `ema` and `optimizer` in pieces. Saved, it is whole."""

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
    exploded: AnyArray  # whether the weights before the step gave a loss far beyond any sane one
    requests: Requests


class Arguments(NamedTuple):
    """The same in every step. As arguments, other values of them compile nothing new."""

    constants: Constants
    seed: AnyArray
    learning_rate: AnyArray


Carry = tuple[State, metrics.Collection]  # with the means of the logged values since the last line
EXPLOSION = 10  # times the loss of a network that gives zeros
_INITIAL_KEY, _STEP_KEYS = range(2)  # folded into the seed's key


def _in_row_order(gradient: Array) -> Array:
    """cuDNN gives another. Fused with that transposition, an update is not done in place."""
    return jax.lax.optimization_barrier(gradient.ravel()).reshape(gradient.shape)


class Trainer:
    """`trainer.step(carry, arguments, (batch, requests))` gives the next carry and a `Status`."""

    def __init__(
        self, objective: Objective, optimization: Optimization, seed: int, accumulate: int
    ) -> None:
        self.objective, self.optimization, self.seed = objective, optimization, seed
        self._task, self._accumulate = objective.task, accumulate
        names = ("loss", *objective.terms, "grad_norm")
        self._means = metrics.Collection.create(
            **{n: metrics.Average.from_output(n) for n in names}
        )
        self._packing = Packing(self._task.param_shapes)
        self._packed_shapes = jax.eval_shape(self._packing.packed, self._task.param_shapes)
        self._axis: Any = pieces.stacking_axis()
        self._state_axes = State(None, None, self._axis, self._axis, None, None)  # type: ignore[arg-type]
        carried = self._state_axes, None
        self.step = parallel.Program(self._step, (carried, None, 0), (carried, None), donates=True)
        self._join = parallel.Program(
            lambda ema, _: pieces.joined(ema, self._packed_shapes), (self._axis, 0), None
        )

    def arguments(self, constants: Constants) -> Arguments:
        return Arguments(
            constants, np.uint32(self.seed), np.float32(self.optimization.learning_rate)
        )

    def no_means(self) -> metrics.Collection:
        return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(self._means.empty))

    def argument_shapes(self) -> tuple[Carry, Arguments, tuple[Batch, Requests]]:
        """Of the step, on one device."""
        whole, (row, constants) = self._packed_state, self.objective.shapes()
        ema, optimizer = pieces.shapes((whole.ema, whole.optimizer))
        batch = parallel.part_shapes(Batch(row, shaped(dtype=np.int32)), self.objective.batch_size)
        requests = Requests(stop=shaped(dtype=bool), save=shaped(dtype=bool))
        carry = whole._replace(ema=ema, optimizer=optimizer), self.no_means()
        return shapes_of((carry, self.arguments(constants), (batch, requests)))

    def lower(self) -> jax.stages.Lowered:
        return self.step.lower(*self.argument_shapes())

    def _transformation(self, learning_rate: AnyArray) -> optax.GradientTransformation:
        shapes, image_layers = self._packed_shapes, self._task.network.image_layers
        return self.optimization.transformation(learning_rate, shapes, image_layers)

    def initial_params(self, frozen: Frozen) -> Params:
        # Layer by layer and eagerly, since one program for all of them is slow to compile.
        with jax.transfer_guard("allow"):
            key = jax.random.fold_in(jax.random.key(self.seed), _INITIAL_KEY)
            return self._task.initial_params(key, frozen)

    def _fresh(self, params: Params) -> State:
        zero, ema = np.int32(0), params if self.optimization.ema_decay else None
        return State(zero, params, ema, self._transformation(0).init(params), zero, zero)

    @functools.cached_property
    def _packed_state(self) -> State:
        return jax.eval_shape(self._fresh, self._packed_shapes)

    @functools.cached_property
    def whole_shapes(self) -> State:
        return jax.eval_shape(self._packing.unpacked, self._packed_state)

    @functools.cached_property
    def _spread(self) -> pieces.Spread:
        return pieces.Spread(self._packed_state.optimizer)

    def initial_state(self, params: Params) -> State:
        def fresh(params: Params, _: Array) -> State:
            whole = self._packing.packed(params)
            return self._fresh(pieces.own(whole))._replace(params=whole)

        program = parallel.Program(fresh, (None, 0), self._state_axes)
        return program(parallel.replicate(params), parallel.on_each_device(0))

    def from_whole(self, state: State) -> State:
        state = self._packing.packed(state)
        cut = parallel.Program(lambda ema, _: pieces.own(ema), (None, 0), self._axis)
        ema = cut(parallel.replicate(state.ema), parallel.on_each_device(0))
        replicated = parallel.replicate(state._replace(ema=None, optimizer=()))
        return replicated._replace(ema=ema, optimizer=self._spread.to_pieces(state.optimizer))

    def to_whole(self, state: State) -> State:
        """The weights on the host, and the optimiser still spread if there are several devices."""
        ema = None if state.ema is None else self._average(state)
        on_host = jax.device_get(state._replace(ema=ema, optimizer=()))
        optimizer = self._spread.from_pieces(state.optimizer)
        return self._packing.unpacked(on_host._replace(optimizer=optimizer))

    def for_sampling(self, state: State) -> Params:
        return self._packing.unpacked(self._average(state))

    def _average(self, state: State) -> Params:
        return (
            state.params if state.ema is None else self._join(state.ema, parallel.on_each_device(0))
        )

    def _gradients(
        self, params: Params, constants: Constants, key: Array, batch: Batch
    ) -> tuple[Params, dict[str, Array]]:
        """With the loss and its terms, as means over this device's examples."""

        def loss(packed: Params, part: Batch) -> tuple[Array, dict[str, Array]]:
            params = self._packing.unpacked(packed)
            terms, baseline = self.objective.losses_and_baseline(params, constants, key, part)
            total = jnp.sum(jnp.stack(list(terms.values())))
            return total, {"loss": total, "baseline": baseline, **terms}

        # This deals the examples to the passes in turn, as `Batch` promises.
        size = len(batch.index) // self._accumulate if self._accumulate > 1 else None
        mean = optax.microbatching.AccumulationType.MEAN
        with parallel.precision_of(self._task.network.dtype):
            return optax.microbatch(jax.grad(loss, has_aux=True), 1, size, mean)(params, batch)

    def _step(
        self, carry: Carry, arguments: Arguments, inputs: tuple[Batch, Requests]
    ) -> tuple[Carry, Status]:
        (state, means), (batch, requests) = carry, inputs
        key = jax.random.fold_in(jax.random.key(arguments.seed), _STEP_KEYS)
        key = jax.random.fold_in(key, state.step)
        gradients, values = self._gradients(state.params, arguments.constants, key, batch)
        gradients = jax.tree.map(_in_row_order, pieces.own_of_mean(gradients))
        requests = optax.tree.cast(requests, jnp.float32)
        values, requests = parallel.mean_over_devices((values, requests))
        values["grad_norm"] = pieces.norm(gradients, state.params)
        exploded = values["denoising"] > EXPLOSION * jnp.maximum(values.pop("baseline"), 1)
        finite = jnp.isfinite(values["loss"] + values["grad_norm"])

        before = pieces.own(state.params)
        transformation = self._transformation(arguments.learning_rate)
        updates, optimizer = transformation.update(gradients, state.optimizer, before)
        params = optax.apply_updates(before, updates)
        share = self.optimization.ema_share(state.step - state.skipped)
        ema = None if state.ema is None else optax.incremental_update(params, state.ema, share)
        params, ema, optimizer = optax.tree.where(
            finite, (params, ema, optimizer), (before, state.ema, state.optimizer)
        )
        params = pieces.joined(params, state.params)

        in_a_row = jnp.where(finite, 0, state.skipped_in_a_row + 1)
        state = State(
            state.step + 1,
            params,
            ema,
            optimizer,
            state.skipped + jnp.where(finite, 0, 1),
            in_a_row,
        )
        latest = self._means.single_from_model_output(
            mask=finite[None], **{name: value[None] for name, value in values.items()}
        )
        return (state, means.merge(latest)), Status(in_a_row, exploded & finite, requests)
