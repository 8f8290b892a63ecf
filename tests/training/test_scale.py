"""Many devices and hosts give what one device gives."""

import contextlib
import json
import re
import signal

import numpy as np
import portpicker
import pytest

import diffnat_jax
from tests import helpers
from tests.helpers import finish, logged, process, saved_steps, state, train, train_command


def assert_same_training(workdir, other, step):
    ours, theirs = state(workdir, step), state(other, step)
    # Adam's moments are linear in the gradients, which its update is not where they are near zero.
    assert helpers.relative_error(ours.optimizer[1][0].mu, theirs.optimizer[1][0].mu) < 1e-3
    assert helpers.relative_error(ours.ema["conv_in"], theirs.ema["conv_in"]) < 1e-3
    for a, b in zip(logged(workdir)[:2], logged(other), strict=False):
        assert (a["loss"], a["grad_norm"]) == pytest.approx((b["loss"], b["grad_norm"]), rel=1e-4)


@pytest.mark.parametrize(
    ("devices", "settings"), [(4, {"train.accumulate": 2, "train.remat": True}), (8, {})]
)
def test_device_count_accumulation_and_remat_change_nothing(
    devices, settings, run, photos, tmp_path
):
    command = train_command(tmp_path, photos, settings | {"train.steps": 10})
    with process(command, JAX_NUM_CPU_DEVICES=str(devices)) as child:
        assert f"{devices} × cpu" in finish(child)[1]
    assert_same_training(tmp_path, run, 10)
    assert_same_training(train(tmp_path, photos), run, 20)


def test_a_run_from_one_device_samples_the_same_on_three(run, tmp_path):
    with process(["sample", run, "--num=8", "--out", tmp_path], JAX_NUM_CPU_DEVICES="3") as child:
        finish(child)
    assert (
        np.abs(helpers.read_images(tmp_path).astype(int) - diffnat_jax.load(run).sample(8)).max()
        <= 1
    )


@contextlib.contextmanager
def two_hosts(command):
    cluster = [
        *command,
        f"--coordinator=127.0.0.1:{portpicker.pick_unused_port()}",
        "--num-hosts=2",
    ]
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(process([*cluster, f"--host-index={i}"], JAX_NUM_CPU_DEVICES="2"))
            for i in (0, 1)
        ]


def test_two_hosts_train_are_preempted_resume_and_evaluate(run, photos, tmp_path):
    workdir = tmp_path / "run"
    with two_hosts(train_command(workdir, photos, {"train.steps": 1_000_000})) as hosts:
        helpers.wait_for(lambda: saved_steps(workdir), hosts[0])
        hosts[1].send_signal(signal.SIGTERM)  # one host's notice stops both, at the same step
        messages = [finish(host, code=143)[1] for host in hosts]
    stopped = saved_steps(workdir)[-1]
    assert all(f"saved at step {stopped}." in message for message in messages)
    assert "4 × cpu on 2 hosts" in messages[0] and "images used" not in messages[1]
    assert_same_training(workdir, run, 10)

    last = stopped // 5 * 5 + 10
    with two_hosts(
        train_command(workdir, photos, {"train.steps": last, "train.preview_every": 100})
    ) as hosts:
        for host in hosts:
            finish(host)
    assert [row["step"] for row in logged(workdir)] == list(range(5, last + 1, 5))
    assert len(list(workdir.glob("tensorboard/*"))) == 2 and list(workdir.glob("samples/*.png"))

    command = ["eval", "--workdir", workdir, "--metrics=kurtosis", "--json"]
    with two_hosts(command) as hosts:
        outputs = [finish(host)[0] for host in hosts]
    expected = diffnat_jax.kurtosis_spread(diffnat_jax.load(workdir).sample(8)).mean()
    outputs = [re.sub(r"(?s)^[^{]*", "", text) for text in outputs]  # Gloo greets on stdout
    assert json.loads(outputs[0])["kurtosis_spread"] == helpers.near(expected, rel=1e-2)
    assert outputs[1] == ""
