import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image

import diffnat_jax
from diffnat_jax.data import images
from tests import helpers
from tests.helpers import diffnat, diffnat_json, read_images, refusal


def test_sample_i_is_the_same_at_any_batch_size_count_and_interface(run, tmp_path):
    diffnat(
        "sample",
        run,
        "--num=7",
        "--out",
        tmp_path,
        "--batch-size=3",
        "--sampler=ancestral",
        "--seed=5",
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == [f"00000{i}.png" for i in range(7)]
    model = diffnat_jax.load(run)
    ours = model.sample(8, seed=5, sampler="ancestral").astype(int)
    assert np.abs(ours[:7] - read_images(tmp_path)).max() <= 1
    assert np.abs(ours - model.sample(8, seed=6, sampler="ancestral")).mean() > 10
    assert np.abs(ours[0] - ours[1]).mean() > 10


def test_no_command_overwrites_unasked(run, photos, tmp_path):
    for name in ("000001.png", "plot.png", "model_index.json", "results/000000.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    plot = tmp_path / "plot.png"
    for *command, out in [
        ("sample", run, tmp_path),
        ("export", run, tmp_path),
        ("sdedit", run, photos, tmp_path),
        ("kurtosis", photos, plot),
        ("compare", run, plot),
        ("forward", photos / "000000.png", plot),
        ("backward", run, plot),
    ]:
        assert "--overwrite" in refusal(*command, "--out", out)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    diffnat("sample", run, "--num=8", "--out", tmp_path, "--overwrite")
    assert Image.open(tmp_path / "000001.png").size == (8, 8)


def test_overwriting_samples_leaves_none_of_the_earlier_set(run, tmp_path):
    helpers.write_images(tmp_path, helpers.crops(11, 4))
    for name in ("000020.png", "notes.png"):
        (tmp_path / name).write_text("mine")
    diffnat("sample", run, "--num=8", "--out", tmp_path, "--overwrite")
    assert sorted(path.stem for path in tmp_path.iterdir())[7:] == ["000007", "000020", "notes"]


def test_an_export_samples_like_its_run(run, tmp_path):
    diffnat("export", run, "--out", tmp_path)
    np.testing.assert_array_equal(
        *(diffnat_jax.load(m).sample(8, steps=4) for m in (run, tmp_path))
    )


def test_eval_needs_only_the_run_and_agrees_with_scoring_saved_samples(run, photos, tmp_path):
    moved = shutil.copytree(run, tmp_path / "moved", ignore=shutil.ignore_patterns("eval"))
    result = diffnat_json("eval", "--workdir", moved, "--step=all", "--metrics=kurtosis")
    assert [checkpoint["step"] for checkpoint in result["checkpoints"]] == [10, 20]
    protocol = result["protocol"]["kurtosis_spread"]
    assert (protocol["steps"], protocol["count"], protocol["reference_count"]) == (4, 8, 24)
    assert len(list(moved.glob("eval/*/*.png"))) == 4

    diffnat("sample", run, "--num=8", "--out", tmp_path / "samples")
    saved = diffnat_json("score", tmp_path / "samples", "--reference", photos, "--metrics=kurtosis")
    for name in ("kurtosis_spread", "kurtosis_spread_reference"):
        assert saved[name] == pytest.approx(result[name], rel=1e-6)


def test_eval_compares_with_the_eval_source_unless_told_otherwise(run, photos, tmp_path):
    pixels, workdir = helpers.crops(5, 8, seed=9), shutil.copytree(run, tmp_path / "run")
    held_out = helpers.write_images(tmp_path / "held out", pixels)
    helpers.train(workdir, photos, {"data.eval_source": held_out, "train.steps": 21})
    command = ["eval", "--workdir", workdir, "--metrics=kurtosis"]
    expected = diffnat_jax.kurtosis_spread(pixels).mean()
    assert diffnat_json(*command)["kurtosis_spread_reference"] == helpers.near(expected, rel=1e-4)
    protocol = diffnat_json(*command, "--reference", photos)["protocol"]["kurtosis_spread"]
    assert protocol["reference_count"] == 24


def test_default_metrics_without_weights_are_unavailable_and_named_ones_fail(
    run, monkeypatch, tmp_path
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    result = diffnat_json("eval", "--workdir", run)
    assert set(result["unavailable"]) == {"fd_dinov2", "fid", "musiq"}
    assert "fid" not in result and result["kurtosis_spread"] > 0
    message = refusal("eval", "--workdir", run, "--metrics=fid")
    assert "https://github.com/mseitzer/" in message and "weights/pt_inception" in message


def test_sdedit_is_more_faithful_the_less_noise_it_adds(run, photos, tmp_path):
    results = [
        diffnat_json(
            "sdedit",
            run,
            photos,
            "--photos",
            "--colours=3",
            f"--strength={strength}",
            "--out",
            tmp_path / strength,
            "--reference",
            photos,
            "--metrics=kurtosis",
        )
        for strength in ("0.02", "0.3")
    ]
    assert results[0]["psnr"] > max(20, results[1]["psnr"] + 5)
    assert "kurtosis_spread_reference" in results[0]
    pair = np.asarray(Image.open(tmp_path / "0.3/pairs/000000.png"))
    assert len(np.unique(pair[1:65, 1:65].reshape(-1, 3), axis=0)) <= 3
    np.testing.assert_array_equal(pair[1:65:8, 67:131:8], read_images(tmp_path / "0.3/results")[0])


def test_upscale_keeps_stems_and_folders_and_never_its_inputs_place(sr_run, tmp_path):
    sizes = {"a.jpg": (9, 21), "a.png": (1, 1), "sub/b.c.webp": (20, 8)}
    for name, size in sizes.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, "teal").save(tmp_path / "in" / name)
    diffnat("upscale", sr_run, tmp_path / "in", "--out", tmp_path / "out")
    written = {
        str(p.relative_to(tmp_path / "out")): Image.open(p).size
        for p in tmp_path.glob("out/**/*.png")
    }
    assert written == {"a.jpg.png": (18, 42), "a.png.png": (2, 2), "sub/b.c.png": (40, 16)}
    assert "would replace" in refusal(
        "upscale", sr_run, tmp_path / "out", "--out", tmp_path / "out", "--overwrite"
    )


def test_names_in_a_zip_stay_inside_the_output_folder(sr_run, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../up.png", images.encode_png(helpers.crops(1, 8)[0]))
    diffnat("upscale", sr_run, tmp_path / "a.zip", "--out", tmp_path / "out")
    assert list(tmp_path.rglob("*.png")) == [tmp_path / "out/up.png"]


def test_eval_of_super_resolution_has_a_bicubic_row(sr_run, photos):
    result = diffnat_json("eval", "--workdir", sr_run, "--metrics=psnr,ssim", "--num=24")
    errors = []
    for pixels in read_images(photos):
        truth = Image.fromarray(pixels).resize((16, 16))
        errors.append(
            np.mean(np.subtract(truth.resize((8, 8)).resize((16, 16)), truth, dtype=float) ** 2)
        )
    assert result["bicubic"]["psnr"] == pytest.approx(
        np.mean(10 * np.log10(255**2 / np.array(errors))), abs=0.3
    )
    assert 15 < result["psnr"] != result["bicubic"]["psnr"]
    assert Image.open(f"{result['folder']}/samples.png").size == (4 * 130, 8 * 130)


def test_plots(run, photos, tmp_path):
    awkward = shutil.copytree(photos, tmp_path / "_$\\x$\udce9")
    result = diffnat_json("kurtosis", photos, awkward, "--out", tmp_path / "kurtosis.png")
    expected = diffnat_jax.kurtosis_spread(read_images(photos)).mean()
    assert result["sets"][str(awkward)]["kurtosis_spread"] == helpers.near(expected, rel=1e-4)
    assert "x$\\udce9" in diffnat("kurtosis", awkward)
    diffnat("forward", photos / "000000.png", "--resolution=16", "--out", tmp_path / "forward.png")
    diffnat("backward", run, "--out", tmp_path / "backward.png")
    assert [np.asarray(Image.open(path)).std() > 20 for path in tmp_path.glob("*.png")] == [
        True
    ] * 3
