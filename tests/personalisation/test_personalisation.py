import json
import re
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

import diffnat_jax
from benchmarks import random_pipeline
from diffnat_jax import UserError, parallel
from diffnat_jax.diffusers_io import pipelines
from diffnat_jax.networks.attention import attend_in_image
from diffnat_jax.objective.streams import Step
from diffnat_jax.objective.trainable import merge
from diffnat_jax.personalisation import rescaling
from diffnat_jax.weights import torch_layout
from tests import helpers, tiny_pipeline


def train(workdir, photos, base, recipe="lora_kc", **changes):
    return helpers.train(workdir, photos, tiny_pipeline.settings(base, **changes), recipe)


@pytest.mark.parametrize("recipe", ["dreambooth_kc", "custom_diffusion_kc", "lora_kc"])
def test_exactly_the_intended_parameters_change_and_are_saved(recipe, pipeline, photos, tmp_path):
    settings = {"kc__weight": 0, "optimizer__weight_decay": 0}
    run = train(tmp_path / "run", photos, pipeline, recipe, **settings)
    model, saved = diffnat_jax.load(run), helpers.state(run)
    before = torch_layout.to_torch(diffnat_jax.load(pipeline).weights.params)
    after = torch_layout.to_torch(merge(model.weights.frozen.base, model.weights.params))
    changed = {name for name in after if not np.array_equal(after[name], before.get(name))}
    layers = [name.removesuffix("weight") for name in before if ".to_" in name and "weight" in name]
    assert len(layers) == 4 * 2 * 4
    assert (
        changed
        == {
            "dreambooth_kc": set(before),
            "custom_diffusion_kc": {
                f"{x}weight" for x in layers if x.endswith(("2.to_k.", "2.to_v."))
            }
            | {"new_word"},
            "lora_kc": {f"{x}lora_{side}.weight" for x in layers for side in "AB"},
        }[recipe]
    )
    assert set(torch_layout.to_torch(saved.params)) == changed
    start = torch_layout.to_torch(
        model.task.initial_params(jax.random.fold_in(jax.random.key(0), 0), model.weights.frozen)
    )
    assert all(not np.array_equal(start[name], after[name]) for name in changed)
    # Adam's two moments and its counters; no average, and nothing frozen.
    count = sum(after[name].size for name in changed)
    assert sum(np.size(x) for x in jax.tree.leaves(saved)) == 3 * count + 5
    assert helpers.logged(run)[-1].keys() >= {"denoising", "prior"}


def test_custom_diffusion_starts_from_the_one_token_ktn(pipeline, tmp_path):
    base = shutil.copytree(pipeline, tmp_path / "base")
    words = {"ktn" if word == "!" else word: id for word, id in random_pipeline.VOCABULARY.items()}
    (base / "tokenizer/vocab.json").write_text(json.dumps(words))
    text = helpers.experiment(tiny_pipeline.settings(base), "custom_diffusion_kc").task.condition
    frozen = text.load()
    np.testing.assert_array_equal(
        text.initial_params(None, frozen)["new_word"], frozen["tokens"][words["ktn"]]
    )


def test_the_step_updates_all_low_rank_factors_as_one_array(pipeline):
    built = helpers.experiment(tiny_pipeline.settings(pipeline), "lora_kc")
    (state, _), *_ = built.trainer().argument_shapes()
    (packed,) = jax.tree.leaves(state.params)
    assert packed.shape == (sum(x.size for x in jax.tree.leaves(built.task.param_shapes)),)


def test_a_run_resumes_exactly_and_draws_its_class_images_once(
    lora_run, pipeline, photos, tmp_path, monkeypatch
):
    monkeypatch.setattr(pipelines, "with_weights", None)
    train(tmp_path / "run", photos, pipeline, train__steps=2)
    train(tmp_path / "run", photos, pipeline)
    helpers.assert_same_bits(helpers.state(tmp_path / "run"), helpers.state(lora_run))
    assert helpers.logged(lora_run)[-1]["kc"] > 0


def test_the_recipe_as_accelerators_run_it_on_two_devices_in_bfloat16(pipeline, photos, tmp_path):
    settings = tiny_pipeline.settings(pipeline, train__dtype="bfloat16", train__preview_every=2)
    del settings["train.batch_size"]
    command = helpers.train_command(tmp_path, photos, settings, "dreambooth_kc")
    with helpers.process(command, JAX_NUM_CPU_DEVICES="2") as child:
        helpers.finish(child)
    assert json.loads((tmp_path / "run.json").read_text())["config"]["train"]["batch_size"] == 2
    last = helpers.logged(tmp_path)[-1]
    assert last["skipped"] == 0 and last["kc"] > 0 and 0.5 < last["denoising"] < 2
    first, second = helpers.read_images(tmp_path / "samples")
    assert not np.array_equal(first, second)


def test_class_images_are_the_base_models_own_and_follow_its_weights(pipeline, tmp_path):
    base = shutil.copytree(pipeline, tmp_path / "base")
    settings = tiny_pipeline.settings(base, subject__class_word="toy")
    class_images = helpers.experiment(settings, "lora_kc").objective.streams[1].images
    first = class_images.load()
    np.testing.assert_array_equal(
        first.fields.pixels, diffnat_jax.load(base).sample(3, prompt="a toy")
    )
    params = jax.tree.map(lambda x: -x, diffnat_jax.load(base).weights.params)
    file = base / "unet/diffusion_pytorch_model.safetensors"
    file.write_bytes(torch_layout.to_safetensors(torch_layout.to_torch(params)))
    assert not np.array_equal(class_images.load().fields.pixels, first.fields.pixels)


def test_other_class_images_are_refused_on_resuming(pipeline, photos, tmp_path):
    own = helpers.write_images(tmp_path / "class", helpers.crops(3, 16))
    settings = tiny_pipeline.settings(pipeline, subject__class_source=own)
    helpers.train(tmp_path / "run", photos, settings, "lora_kc")
    helpers.write_images(own, helpers.crops(3, 16, seed=1))
    command = helpers.train_command(tmp_path / "run", photos, settings, "lora_kc")
    assert "or the class images" in helpers.refusal(*command)


def test_a_new_prompt_or_guidance_compiles_nothing(lora_run):
    model = diffnat_jax.load(lora_run)
    own = model.sample(2)
    with jax.no_tracing():
        np.testing.assert_array_equal(own, model.sample(2, prompt="a sks dog"))
        snow = model.sample(2, prompt="a sks dog in the snow")
        in_turn = model.sample(2, prompt=["a sks dog", "a sks dog in the snow"])
        unguided = model.sample(2, prompt="x", negative_prompt="a sks dog", guidance=0)
    plain = model.sample(2, guidance=1)  # a program of its own, at half the work
    np.testing.assert_array_equal(in_turn, [own[0], snow[1]])
    assert np.abs(unguided.astype(int) - plain).max() <= 1
    assert not np.array_equal(own, snow) and not np.array_equal(own, plain)


def test_the_commands_take_a_prompt(lora_run, pipeline, photos, tmp_path):
    helpers.diffnat("sample", lora_run, "--num=2", "--prompt=a sks dog, 5 $", "--out", tmp_path)
    expected = diffnat_jax.load(lora_run).sample(2, prompt="a sks dog, 5 $")
    np.testing.assert_array_equal(helpers.read_images(tmp_path), expected)
    guide, out = photos / "000000.png", ["--out", tmp_path / "edit", "--steps=2"]
    assert helpers.diffnat_json("sdedit", pipeline, guide, "--prompt=a dog", *out)["psnr"] > 0
    out = ["--out", tmp_path / "none"]
    assert "Give it a --prompt" in helpers.refusal("sample", pipeline, *out)
    assert "has 76 tokens" in helpers.refusal("sample", pipeline, "--prompt", "dog " * 76, *out)
    assert "UTF-8" in helpers.refusal("sample", pipeline, "--prompt=caf\udce9", *out)
    assert "guidance" in helpers.refusal("sample", lora_run, "--guidance=nan", *out)


def test_an_exported_pipeline_is_a_base_again_and_is_not_overwritten(pipeline, tmp_path):
    helpers.diffnat("export", pipeline, "--out", tmp_path)
    helpers.assert_same_bits(*(diffnat_jax.load(x).weights for x in (pipeline, tmp_path)))
    assert "already has" in helpers.refusal("export", pipeline, "--out", tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"subject.class_word": " "}, "subject.class_word=dog"),
        ({"subject.method": "dream"}, "choose from dreambooth"),
        ({"subject.template": "a photo"}, "needs {}"),
        ({"subject.template": "{}" + " dog" * 80}, "Shorten"),
        ({"subject.method": "custom_diffusion", "subject.identifier": "../x"}, "angle brackets"),
        ({"subject.base": "model.ckpt"}, "single file"),
        ({"data.resolution": 18}, "multiple of 4"),
        ({"process.name": "edge"}, "process.name would do nothing"),
        ({"model.width": 64}, "model.width would do nothing"),
        ({"subject.method": ""}, "subject.method is not set"),
    ],
)
def test_bad_settings_are_refused(pipeline, changes, message):
    with pytest.raises(UserError, match=message):
        helpers.experiment(tiny_pipeline.settings(pipeline) | changes, "lora_kc")


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("model_index.json", "_class_name", "StableDiffusionXLPipeline"),
        ("unet/config.json", "use_linear_projection", True),
        ("unet/config.json", "attention_head_dim", [5, 10]),
        ("unet/config.json", "in_channels", 9),
        ("unet/config.json", "down_block_types", ["SimpleCrossAttnDownBlock2D", "DownBlock2D"]),
        ("text_encoder/config.json", "model_type", "t5"),
        ("scheduler/scheduler_config.json", "beta_end", 0.03),
    ],
)
def test_another_architecture_is_refused_by_name(pipeline, tmp_path, file, key, value):
    base = shutil.copytree(pipeline, tmp_path / "base")
    (base / file).write_text(json.dumps(json.loads((base / file).read_text()) | {key: value}))
    assert repr(value) in helpers.refusal("sample", base, "--out", tmp_path / "out")


def test_rescaling_against_pillow_with_its_mask_and_words():
    photo, keys = helpers.crops(1, 96)[0], jax.random.split(jax.random.key(0), 600)
    rescale = jax.jit(jax.vmap(rescaling.rescale, (0, None, None)), static_argnums=2)
    images, masks, prefixes = jax.device_get(rescale(keys, photo / 127.5 - 1, 8))
    enlarged = masks.all((1, 2, 3))
    assert enlarged.mean() == pytest.approx(1 / 3, abs=0.05)
    assert {rescaling.PREFIXES[i] for i in prefixes[enlarged]} == {"zoomed in ", "close up "}
    assert np.abs(images[enlarged]).sum(-1).min() > 0  # no grey
    extents = []
    for image, mask, prefix in zip(*(x[~enlarged] for x in (images, masks, prefixes)), strict=True):
        rows, columns = (np.flatnonzero(image.any((axis, 2))) for axis in (1, 0))
        extents.append(extent := len(rows))
        expected = np.asarray(Image.fromarray(photo).resize((extent, extent))) / 127.5 - 1
        assert np.abs(image[np.ix_(rows, columns)] - expected).mean() < 0.005
        covered = mask[..., 0].repeat(8, 0).repeat(8, 1)
        assert image.any(-1)[covered].all() and covered.sum() >= (extent - 24) ** 2
        assert (prefix in (1, 2)) == (extent < 0.6 * 96)
    assert min(extents) in (32, 33) and max(extents) in (95, 96)


def test_a_batch_split_over_devices_has_the_same_loss(pipeline):
    settings = tiny_pipeline.settings(
        pipeline, kc__weight=0, train__batch_size=4, data__resolution=(16, 8)
    )
    objective = helpers.experiment(settings, "custom_diffusion_kc").objective
    batch, constants = helpers.prepared(objective, *(helpers.crops(4, 16, i, 8) for i in (0, 1)))
    params = objective.task.initial_params(key := jax.random.key(0), constants.frozen)
    whole, *parts = (
        jax.jit(objective.losses)(params, constants, key, batch(np.array(rows)))
        for rows in ([0, 1, 2, 3], [0, 2], [1, 3])
    )
    for name, value in whole.items():
        assert (parts[0][name] + parts[1][name]) / 2 == helpers.near(value, rel=1e-5)


def test_every_class_image_is_drawn_equally_often(pipeline):
    objective = helpers.experiment(tiny_pipeline.settings(pipeline), "lora_kc").objective
    task, pictures = objective.task, helpers.crops(3, 16, seed=1)
    batch, constants = helpers.prepared(objective, helpers.crops(1, 16), pictures)
    many = batch(np.zeros(900, int), np.arange(900))
    chosen = objective.streams[1].examples(
        Step(task, None, jax.random.key(0), many, 900), constants.held[1]
    )
    latents = jax.jit(task.codec.encode)(task.codec.load(), pictures / 127.5 - 1)
    errors = np.abs(chosen.clean[:, None] - latents).max((2, 3, 4))
    assert errors.min(1).max() < 1e-4
    np.testing.assert_allclose(np.bincount(errors.argmin(1)) / 900, [1 / 3] * 3, atol=0.05)


@pytest.mark.parametrize("recipe", ["dreambooth_kc", "custom_diffusion_kc", "lora_kc"])
def test_the_full_size_step_lowers_for_a_tpu_without_weights_as_constants(recipe, tmp_path):
    base = random_pipeline.write_configs(tmp_path, "v1")
    settings = {"subject.base": base, "subject.class_word": "dog", "train.dtype": "bfloat16"}
    trainer = helpers.experiment(settings, recipe).trainer()
    traced = jax.jit(trainer.step).trace(*trainer.step.global_shapes(*trainer.argument_shapes()))
    text = traced.lower(lowering_platforms=("tpu",)).as_text()
    constants = re.findall(r'stablehlo.constant dense<"0x(\w+)">', text)
    # The wavelets' matrices; the smallest network alone would be 167 MB in bfloat16.
    assert 0 < sum(len(digits) // 2 for digits in constants) < 30e6


def test_long_attention_lowers_to_cudnn_where_there_is_one(monkeypatch):
    from jax._src.cudnn import fused_attention_stablehlo

    monkeypatch.setattr(parallel, "has_cudnn", lambda: True)
    monkeypatch.setattr(fused_attention_stablehlo, "check_cudnn_version", lambda: 91000)
    gradient = jax.pmap(jax.grad(lambda x: attend_in_image(x, x, x, 8).sum().astype(float)))
    traced = jax.jit(gradient).trace(jax.ShapeDtypeStruct((1, 2, 4096, 320), "bfloat16"))
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "__cudnn$fmhaSoftmaxBackward" in text and "4096x4096xf32" not in text
