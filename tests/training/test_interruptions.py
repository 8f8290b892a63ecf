"""Real signals, sent to real processes."""

import shutil
import signal

import pytest

import diffnat_jax
from tests import helpers
from tests.helpers import (
    finish,
    logged,
    process,
    saved_steps,
    state,
    train,
    train_command,
    wait_for,
)

ENDLESS = {"train.steps": 1_000_000, "train.checkpoint_every": 1_000_000}


def assert_continues_exactly(workdir, photos, tmp_path):
    settings = ENDLESS | {"train.steps": saved_steps(workdir)[-1] + 6}
    unbroken = train(tmp_path / "unbroken", photos, settings)
    helpers.assert_same_bits(state(train(workdir, photos, settings)), state(unbroken))
    assert [row["step"] for row in logged(workdir)] == [row["step"] for row in logged(unbroken)]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_exits(number, run, photos, tmp_path):
    workdir = shutil.copytree(run, tmp_path / "run")
    with process(train_command(workdir, photos, ENDLESS)) as child:
        wait_for(lambda: len(logged(workdir)) > 5, child)
        child.send_signal(number)
        _, stderr = finish(child, code=128 + number)
    assert f"saved at step {saved_steps(workdir)[-1]}" in stderr
    assert saved_steps(workdir)[-1] >= logged(workdir)[-1]["step"] > 20
    assert_continues_exactly(workdir, photos, tmp_path)


def test_sigkill_in_the_middle_of_a_save(run, photos, tmp_path):
    workdir = shutil.copytree(run, tmp_path / "run")

    def frozen_mid_save():
        child.send_signal(signal.SIGSTOP)
        if len(saved_steps(workdir)) > 2 and list(workdir.glob("checkpoints/*tmp*/*")):
            return True
        child.send_signal(signal.SIGCONT)
        return False

    with process(train_command(workdir, photos, ENDLESS | {"train.checkpoint_every": 3})) as child:
        wait_for(lambda: len(saved_steps(workdir)) > 2, child)
        wait_for(frozen_mid_save, child)
    assert_continues_exactly(workdir, photos, tmp_path)
    assert not list(workdir.glob("checkpoints/*tmp*"))


def test_a_second_trainer_is_refused_while_readers_are_not(run, photos, tmp_path):
    workdir = shutil.copytree(run, tmp_path / "run")
    command = train_command(workdir, photos, ENDLESS | {"train.checkpoint_every": 200})
    with process(command) as child:
        wait_for(lambda: len(logged(workdir)) > 5, child)
        assert "Another process is training" in helpers.refusal(*command)
        assert (
            helpers.diffnat_json("eval", "--workdir", workdir, "--metrics=kurtosis")["step"] >= 20
        )
        assert child.poll() is None


def test_a_disk_with_no_room_for_a_checkpoint_loses_only_the_new_steps(run, photos, tmp_path):
    workdir = shutil.copytree(run, tmp_path / "run")
    with process(
        train_command(workdir, photos, {"train.steps": 40}), prefix=["prlimit", "--fsize=8000"]
    ) as child:
        _, stderr = finish(child, code=1)
    assert "Could not write a checkpoint" in stderr and "step 20 is intact" in stderr
    assert diffnat_jax.load(workdir).sample(8).std() > 0
    assert_continues_exactly(workdir, photos, tmp_path)
