import dataclasses

import numpy as np
import pytest
import scipy.stats

from benchmarks.common import experiment
from benchmarks.study import __main__ as study
from benchmarks.study import laboratory, questions, report
from diffnat_jax.evaluation.metrics import METRICS, Metric
from diffnat_jax.training import session


@pytest.mark.parametrize("size", questions.SIZES.values(), ids=questions.SIZES)
def test_every_arm_is_a_valid_experiment(size):
    for comparison in questions.comparisons(size):
        assert len({repr(dataclasses.replace(a, name="")) for a in comparison.arms}) > 1
        for arm in comparison.arms:
            offline = {**arm.training.settings, "model.init_from": ""}
            assert arm.sampler in experiment(None, offline).task.process.samplers


def test_the_interval_is_that_of_a_paired_t_test():
    values, control = np.array([90.0, 210, 285]), np.array([100.0, 200, 300])
    low, high = scipy.stats.ttest_1samp(values / control - 1, 0).confidence_interval()
    assert (
        report.paired_change(values, control)
        == f"{(low + high) / 2:+.1%} ± {50 * (high - low):.1f}"
    )


def test_the_command_reports_on_held_out_images_and_resumes(photos, tmp_path, monkeypatch, capsys):
    network = {"data.resolution": 8, "model.width": 4, "model.multipliers": (1,), "model.blocks": 1}
    monkeypatch.setitem(questions.SIZES, "cpu", questions.Size(network, 2, 1e-2, num=4))
    # A metric that needs no download stands in.
    gap = Metric("kurtosis", lambda a, b: float(abs(a.mean() - b.mean())), "reference", "low")
    monkeypatch.setitem(METRICS, "fd_dinov2", gap)
    monkeypatch.setitem(laboratory.METRICS, "report", ("fd_dinov2", "kurtosis_spread"))
    command = ["edge-flow-photos", "edge-flow-sdedit", f"--out={tmp_path}"]
    command += [f"--photos={photos}", f"--sketches={photos}"]
    study.main(command)
    first, folder = capsys.readouterr().out, tmp_path / "cpu"
    assert first.count("| edge-preserving |") == first.count("±") == 2
    assert len(list(folder.glob("runs/*/seed?"))) == 6
    assert "edge-preserving, seed 3" in (folder / "edge-flow-photos.html").read_text()
    splits = [folder / "data/photos" / name for name in ("train", "choose", "report")]
    assert sorted(x.name for split in splits for x in split.iterdir()) == sorted(
        x.name for x in photos.iterdir()
    )
    monkeypatch.setattr(session, "train", None)
    study.main(command)
    assert capsys.readouterr().out == first
