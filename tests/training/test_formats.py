"""Runs that a released version wrote draw the same pictures, and train on to the same losses."""

import json
import shutil

import numpy as np
import pytest

import diffnat_jax
from tests import helpers
from tests.fixtures import record

FORMAT_1 = helpers.ROOT / "tests/fixtures/format_1"


def copied(name, folder):
    run = shutil.copytree(FORMAT_1 / name / "run", folder / "run")
    description = run / "run.json"
    description.write_text(description.read_text().replace(record.ROOT, str(FORMAT_1)))
    return run


def assert_same_pictures(pictures, name):
    expected = helpers.read_images(FORMAT_1 / name / "samples")
    assert np.abs(pictures.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("name", record.CASES)
def test_the_command_that_started_a_run_continues_it(name, tmp_path):
    run, expected = (
        copied(name, tmp_path),
        json.loads((FORMAT_1 / name / "expected.json").read_text()),
    )
    assert_same_pictures(record.draw(name, run, FORMAT_1, tmp_path / "samples"), name)
    before = helpers.logged(run)
    command = record.command(
        expected["recipe"], expected["settings"], FORMAT_1, run, record.RESUMED
    )
    helpers.diffnat(*command)
    assert helpers.logged(run)[: record.STEPS] == before
    for line, then in zip(helpers.logged(run)[record.STEPS :], expected["resumed"], strict=True):
        assert {key: line[key] for key in then} == pytest.approx(then, rel=1e-3)


def test_a_run_of_the_users_own_recipe_with_adamw(tmp_path):
    run = copied("adamw", tmp_path)
    assert_same_pictures(diffnat_jax.load(run).sample(8, sampler="ddim", steps=4), "adamw")
    before = helpers.logged(run)
    settings = {"train.steps": 25, "model.multipliers": 1, "model.width": 4}
    helpers.train(run, FORMAT_1 / "photos", settings)
    assert helpers.logged(run)[:-1] == before
    expected = json.loads((FORMAT_1 / "adamw/step_25.json").read_text())
    assert helpers.logged(run)[-1]["loss"] == pytest.approx(expected["loss"], rel=1e-3)
