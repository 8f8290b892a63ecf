import diffusers
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import diffnat_jax
from diffnat_jax import files
from diffnat_jax.diffusers_io import export
from diffnat_jax.diffusion import Isotropic, samplers
from diffnat_jax.diffusion.process import Prediction
from diffnat_jax.inference.model import Model
from diffnat_jax.networks.network import Conditioning
from diffnat_jax.weights import torch_layout
from tests import helpers
from tests.parity.torch_helpers import assert_close, nchw, nhwc, perturbed

CIFAR = "google/ddpm-cifar10-32"
NOISE = np.random.default_rng(0).standard_normal((2, 32, 32, 3), np.float32)
TIMESTEPS = np.array([17, 880], np.float32)


@pytest.fixture(scope="module")
def cifar():
    return diffnat_jax.load(CIFAR), diffusers.UNet2DModel.from_pretrained(CIFAR)


def assert_same_output(model, theirs):
    ours = jax.jit(model.task.network.apply)(
        {"params": model.weights.params}, NOISE, TIMESTEPS, Conditioning(), None
    )
    assert_close(ours, nhwc(theirs(nchw(NOISE), torch.tensor(TIMESTEPS)).sample))


def test_real_weights_give_the_same_outputs_and_gradients(cifar):
    (model, theirs), target = cifar, NOISE[::-1].copy()
    recipe = helpers.experiment(recipe="cifar10_kc").task
    assert (recipe.network.architecture, recipe.process) == (
        model.task.network.architecture,
        model.task.process,
    )

    def loss(params):
        output = model.task.network.apply(
            {"params": params}, NOISE, TIMESTEPS, Conditioning(), None
        )
        return jnp.mean((output - target) ** 2), output

    gradients, ours = jax.jit(jax.grad(loss, has_aux=True))(model.weights.params)
    output = theirs(nchw(NOISE), torch.tensor(TIMESTEPS)).sample
    ((output - nchw(target)) ** 2).mean().backward()
    assert_close(ours, nhwc(output))
    assert_close(
        torch_layout.to_torch(gradients), {n: p.grad.numpy() for n, p in theirs.named_parameters()}
    )


@torch.no_grad()
def test_real_weights_give_the_same_ddim_trajectory(cifar):
    model, theirs = cifar
    scheduler = diffusers.DDIMScheduler.from_pretrained(CIFAR, timestep_spacing="trailing")
    scheduler.set_timesteps(10)
    x, estimates = nchw(NOISE), []
    for t in scheduler.timesteps:
        step = scheduler.step(theirs(x, t).sample, t, x, use_clipped_model_output=True)
        x = step.prev_sample
        estimates.append(nhwc(step.pred_original_sample))

    @jax.jit
    def trajectory(params):
        reverse = samplers.ReverseProcess(
            model.task.process, model.task.denoiser(helpers.unfrozen(params), Conditioning())
        )
        return samplers.run(
            reverse, "ddim", NOISE, model.task.process.sampling_times(10, 1), lambda _: None
        )

    result, ours = trajectory(model.weights.params)
    assert_close(result, nhwc(x))
    # The first estimates divide by √ᾱ, from 0.006, which magnifies rounding on both sides.
    assert_close(ours[4:], np.stack(estimates[4:]))


@pytest.mark.parametrize(
    ("schedule", "theirs"), [("linear", "linear"), ("cosine", "squaredcos_cap_v2")]
)
def test_the_ancestral_step_is_ddpms(schedule, theirs):
    scheduler = diffusers.DDPMScheduler(
        beta_schedule=theirs,
        prediction_type="v_prediction",
        timestep_spacing="trailing",
        clip_sample=False,
    )
    scheduler.set_timesteps(10)
    output, process = NOISE[::-1].copy(), Isotropic(schedule, "v")
    expected = scheduler.step(nchw(output), 499, nchw(NOISE), torch.Generator().manual_seed(1))
    fresh = nhwc(torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(1)))
    t, s = jnp.float32(0.5), jnp.float32(0.4)
    ours = process.step(NOISE, Prediction(output, process.estimate(output, NOISE, t)), t, s, fresh)
    assert_close(ours, nhwc(expected.prev_sample))


def test_dpm_solver_is_diffusers():
    scheduler = diffusers.DPMSolverMultistepScheduler(
        prediction_type="v_prediction", timestep_spacing="trailing"
    )
    scheduler.set_timesteps(20)
    x = nchw(NOISE)
    for t in scheduler.timesteps:
        x = scheduler.step(torch.sin(x + (t + 1) / 1000), t, x).prev_sample
    reverse = samplers.ReverseProcess(Isotropic(), lambda x, t: jnp.sin(x + t), clip=None)
    ours, _ = samplers.run(
        reverse, "dpmpp_2m", NOISE, Isotropic().sampling_times(20, 1), lambda _: None
    )
    assert_close(ours, nhwc(x))


@pytest.mark.parametrize("style", ["ddpm", "adm"])
def test_diffusers_loads_our_export(style, tmp_path):
    settings = {
        "model.style": style,
        "data.resolution": 32,
        "model.multipliers": "1,2,2",
        "model.attention_at": 16,
        "model.head_width": 8,
    }
    built = helpers.experiment(settings)
    model = Model(
        built.task,
        helpers.unfrozen(helpers.random_params(built.task.param_shapes, scale=0.2)),
        built.sampling,
    )
    files.write_folder(tmp_path, export.contents(model), False)
    pipeline = diffusers.DDPMPipeline.from_pretrained(tmp_path)
    assert pipeline.scheduler.config.prediction_type == "v_prediction"
    assert_same_output(model, pipeline.unet)


@pytest.mark.parametrize(("height", "width", "channels"), [(32, 32, 3), (16, 24, 1)])
def test_diffusers_samples_an_exported_flow_model_as_we_do(height, width, channels, tmp_path):
    shape = {"data.resolution": (height, width), "data.channels": channels}
    built = helpers.experiment({"process.name": "flow", **shape})
    params = helpers.random_params(built.task.param_shapes, scale=0.2)
    files.write_folder(
        tmp_path,
        export.contents(Model(built.task, helpers.unfrozen(params), built.sampling)),
        False,
    )
    pipeline = diffusers.DDPMPipeline.from_pretrained(tmp_path)
    theirs = pipeline(1, torch.Generator().manual_seed(0), 6, output_type="np").images
    start = nhwc(
        torch.randn(1, channels, height, width, generator=torch.Generator().manual_seed(0))
    )
    model = diffnat_jax.load(tmp_path)
    assert model.task.process == built.task.process
    reverse = samplers.ReverseProcess(
        model.task.process, model.task.denoiser(model.weights, Conditioning()), None
    )
    times = pipeline.scheduler.sigmas.numpy()
    ours, _ = samplers.run(reverse, "euler", start, times, lambda _: start)
    assert_close(np.clip(ours / 2 + 0.5, 0, 1), theirs)


@pytest.mark.parametrize(("dtype", "safe"), [(torch.bfloat16, True), (torch.float16, False)])
def test_we_load_diffusers_default_unet_in_either_file_format(dtype, safe, tmp_path):
    theirs = perturbed(
        diffusers.UNet2DModel(32, block_out_channels=(32,) * 4, layers_per_block=1)
    ).to(dtype)
    diffusers.DDPMPipeline(theirs, diffusers.DDPMScheduler()).save_pretrained(
        tmp_path, safe_serialization=safe
    )
    assert_same_output(model := diffnat_jax.load(tmp_path), theirs.float())
    tuned = helpers.experiment({"model.init_from": tmp_path}, "photos").task
    assert (tuned.network.architecture, tuned.process) == (
        model.task.network.architecture,
        model.task.process,
    )
