import numpy as np
import pytest
from PIL import Image

import diffnat_jax
from diffnat_jax import UserError
from diffnat_jax.personalisation import prompts
from diffnat_jax.personalisation.subject import Subject
from tests import helpers

DOG, VASE = Subject("sks", "dog", "a {}"), Subject("<new1>", "clay vase", "a {}")
# In the form of the benchmark's file.
LISTS = """Classes

subject_name,class
rex,dog

Object Prompts

prompt_list = [
'a {0} {1} on a café table'.format(unique_token, class_token),
'a {1}, chipped'.format(unique_token, exit(1))
]

Live Subject Prompts

prompt_list = [
'a {0} {1} in a child\\'s hat'.format(unique_token, class_token)
]
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_benchmarks_form_however_it_was_saved(tmp_path, encoding):
    (path := tmp_path / "prompts.txt").write_text(LISTS, encoding, newline="\r\n")
    assert prompts.read(path, None, DOG) == ["a sks dog in a child's hat"]
    expected = ["a <new1> clay vase on a café table", "a clay vase, chipped"]
    assert prompts.read(path, None, VASE) == expected
    assert prompts.read(path, "object", DOG)[0] == "a sks dog on a café table"


def test_plain_lines_and_what_clip_is_told(tmp_path):
    (path := tmp_path / "p.txt").write_text("a {} doing tasks {x}\n\n  SKS dog,  {0.__class__}\n")
    read = prompts.read(path, None, DOG)
    assert read == ["a sks dog doing tasks {x}", "SKS dog, {0.__class__}"]
    told = [prompts.without_identifier(text, DOG) for text in read]
    assert told == ["a dog doing tasks {x}", "dog, {0.__class__}"]
    assert prompts.without_identifier("a <new1> clay vase", VASE) == "a clay vase"


@pytest.mark.parametrize(
    "text",
    [
        "# indoors\na {} in a café\n  #a {} skipped\n",
        "{\\rtf1\\ansi\\ansicpg1252{\\fonttbl\\f0 Helvetica;}\n"
        "\\f0\\fs24 # indoors\\\na \\{\\} in a caf\\'e9}",
    ],
    ids=["comments", "rich text"],
)
def test_comments_and_markup_are_not_prompts(text, tmp_path):
    (path := tmp_path / "prompts.txt").write_text(text, "utf-8")
    assert prompts.read(path, None, DOG) == ["a sks dog in a café"]


def test_files_without_prompts_are_refused(tmp_path, photos):
    (tmp_path / "empty").write_text("\n")
    (tmp_path / "objects").write_text(LISTS.partition("Live")[0])
    for path, message in {
        tmp_path / "absent": "Cannot read",
        tmp_path / "empty": "no prompts",
        tmp_path / "objects": "no live subject prompts",
        photos / "000000.png": "not a text file",
        None: "prompts_and_classes.txt.*--prompts",
    }.items():
        with pytest.raises(UserError, match=message):
            prompts.read(path, None, DOG)


@helpers.needs_real_data("dreambooth")
def test_the_published_file():
    path = helpers.REAL_DATA / "dreambooth/prompts_and_classes.txt"
    live, objects = (prompts.read(path, None, subject) for subject in (DOG, VASE))
    assert len(set(live)) == len(set(objects)) == 25
    assert live[10] == "a sks dog wearing a red hat"
    assert objects[24] == "a cube shaped <new1> clay vase"


def test_eval_draws_the_prompts_in_turn(lora_run, run, tmp_path):
    (path := tmp_path / "p.txt").write_text("a {} for $5 and $6\nthe {}\n")
    flags = ["--workdir", lora_run, "--prompts", path, "--num=4", "--metrics=kurtosis"]
    result = helpers.diffnat_json("eval", *flags, "--guidance=3")
    texts = ["a sks dog for $5 and $6", "the sks dog"]
    assert (
        result["protocol"]["kurtosis_spread"].items() >= {"prompts": texts, "guidance": 3}.items()
    )
    drawn = diffnat_jax.load(lora_run).sample(4, prompt=texts, guidance=3)
    expected = np.mean(diffnat_jax.kurtosis_spread(drawn))
    assert result["kurtosis_spread"] == helpers.near(expected, rel=1e-3)
    assert Image.open(f"{result['folder']}/samples.png").width > 1000
    helpers.diffnat("compare", lora_run, "--out", tmp_path / "report.html")
    assert f"{result['kurtosis_spread']:.4g}" in (tmp_path / "report.html").read_text()
    assert "reads no prompts" in helpers.refusal("eval", "--workdir", run, "--prompts", path)
