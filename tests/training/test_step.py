import jax
import numpy as np
import pytest

from diffnat_jax import parallel
from diffnat_jax.data.batches import Batch
from diffnat_jax.tasks.task import Weights
from tests import helpers

BATCH = Batch(helpers.crops(8, 8), np.arange(8, dtype=np.int32))


def advance(trainer, state):
    inputs = parallel.shard(BATCH), parallel.on_each_device(np.float32(0))
    carry = parallel.replicate(jax.tree.map(np.array, (state, trainer.window.empty())))
    (state, window), _ = trainer.step(carry, {}, inputs)
    return jax.device_get(state), window.compute()


@pytest.fixture(scope="module")
def trainer():
    return helpers.experiment({"kc.weight": 0, "optimizer.clip_norm": 0.01}).trainer()


@pytest.fixture
def state(trainer):
    return trainer.initial_state(helpers.random_params(trainer.task.network.param_shapes()))


def test_first_step_against_the_closed_forms_of_clipping_adam_warm_up_and_ema(trainer, state):
    key = jax.random.fold_in(jax.random.fold_in(jax.random.key(0), 1), 0)
    loss = jax.value_and_grad(
        lambda p: trainer.task.losses(Weights(p, {}), key, BATCH, 8)["denoising"]
    )
    value, gradients = jax.jit(loss)(state.params)
    norm = np.sqrt(sum((g**2).sum() for g in jax.tree.leaves(gradients)))
    after, logged = advance(trainer, state)
    assert [float(logged[k]) for k in ("loss", "grad_norm")] == helpers.near(
        (value, norm), rel=1e-5
    )
    assert norm > 0.01

    def check(old, gradient, new, ema):
        clipped = gradient * 0.01 / norm
        np.testing.assert_allclose(
            new, old - 5e-3 / 4 * clipped / (np.abs(clipped) + 1e-8), atol=2e-5
        )
        np.testing.assert_allclose(ema, 0.1 * old + 0.9 * new, atol=1e-6)

    jax.tree.map(check, state.params, gradients, after.params, after.ema)


def test_muon_orthogonalises_each_hidden_kernel_and_leaves_the_rest_to_adam():
    built = helpers.experiment({"optimizer.name": "muon", "optimizer.clip_norm": 0})
    params = helpers.random_params(built.task.param_shapes())
    gradients, rule = helpers.random_params(params, seed=1), built.optimization.transformation()
    updates, _ = jax.jit(rule.update)(gradients, rule.init(params), params)

    def check(path, gradient, update):
        step = np.asarray(update) / -(5e-3 / 4)
        if path[-1].key != "kernel" or path[0].key in ("conv_in", "conv_out"):
            # Adam's first step with Nesterov's momentum: (0.9 · 0.1 / 0.19 + 1) · sign
            np.testing.assert_allclose(step, 1.4737 * np.sign(gradient), atol=1e-2)
            return
        left, values, right = np.linalg.svd(gradient.reshape(-1, gradient.shape[-1]), False)
        values /= np.linalg.norm(values)
        for _ in range(5):
            values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
        expected = 0.2 * max(len(left), right.shape[1]) ** 0.5 * (left * values) @ right
        np.testing.assert_allclose(step.reshape(expected.shape), expected, atol=1e-3)

    jax.tree.map_with_path(check, gradients, updates)


def test_a_non_finite_step_changes_nothing_and_is_counted(trainer, state):
    state = advance(trainer, state)[0]
    state.params["conv_out"]["bias"] = np.full(3, 1e30, np.float32)
    after, _ = advance(trainer, state)
    helpers.assert_same_bits(after[1:4], state[1:4])
    assert (after.step, after.skipped, after.skipped_in_a_row) == (2, 1, 1)
    after.params["conv_out"]["bias"] = np.zeros(3, np.float32)
    recovered, _ = advance(trainer, after)
    assert (recovered.skipped, recovered.skipped_in_a_row) == (1, 0)


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_the_bfloat16_step_lowers_for_accelerators_and_donates_its_state(platform):
    settings = {"train.dtype": "bfloat16", "model.style": "adm", "optimizer.name": "muon"}
    trainer = helpers.experiment(settings).trainer()
    state = jax.eval_shape(trainer.initial_state, trainer.task.network.param_shapes())
    arguments = (
        (state, trainer.window.empty()),
        {},
        (parallel.shard(BATCH), np.zeros(1, np.float32)),
    )
    text = (
        jax.jit(trainer.step, donate_argnums=0)
        .trace(*arguments)
        .lower(lowering_platforms=(platform,))
        .as_text()
    )
    convolutions = [line for line in text.splitlines() if "stablehlo.convolution" in line]
    assert convolutions and all("xf32>" not in line for line in convolutions)
    assert text.count("aliasing_output") + text.count("buffer_donor") >= len(jax.tree.leaves(state))
