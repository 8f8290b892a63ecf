"""Evaluating runs: their samples against their data, one by one or side by side."""

import dataclasses
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

from diffnat_jax import config, files, parallel
from diffnat_jax.build import Experiment
from diffnat_jax.data import images, sources
from diffnat_jax.data.cache import load_dataset
from diffnat_jax.errors import UserError, require
from diffnat_jax.evaluation import comparison, image_sets, plots, prompts, scoring
from diffnat_jax.evaluation.extractors import Options
from diffnat_jax.evaluation.features import Features
from diffnat_jax.runs import Run
from diffnat_jax.tasks.sampling import Sampling
from diffnat_jax.training.logs import read_metrics

_GENERATION_METRICS = ("fd_dinov2", "fid", "musiq", "kurtosis_spread")
_UPSCALING_METRICS = ("psnr", "ssim", "lpips", *_GENERATION_METRICS)
_SUBJECT_METRICS = ("dino", "clip_i", "clip_t", "fid", "musiq", "detector", "kurtosis_spread")
_LEAST_REFERENCE = 1024
_SHEET_ROWS, _MOST_ROWS = 8, 59  # of super-resolution, and of prompts


@dataclasses.dataclass(frozen=True)
class Request:
    """None leaves a choice to the run."""

    num: int | None = None
    metrics: Sequence[str] | None = None
    reference: str | None = None
    sampler: str | None = None
    steps: int | None = None
    seed: int | None = None
    batch_size: int | None = None
    luma: bool | None = None
    border: int | None = None
    guidance: float | None = None
    negative_prompt: str | None = None
    prompts: str | None = None  # a file
    prompt_list: str | None = None


@dataclasses.dataclass(frozen=True)
class Evaluation:
    step: int
    scores: scoring.Scores
    bicubic: scoring.Scores | None  # the baseline of super-resolution
    samples: Features
    reference: Features
    folder: str  # that has its pictures

    def as_json(self) -> dict[str, Any]:
        baseline = {"bicubic": self.bicubic.values} if self.bicubic else {}
        return {"step": self.step, **self.scores.as_json(), **baseline, "folder": self.folder}


def _metric_names(experiment: Experiment, request: Request) -> list[str]:
    upscaling, subject = experiment.task.upscaling, experiment.subject
    usual = (
        _UPSCALING_METRICS if upscaling else _SUBJECT_METRICS if subject else _GENERATION_METRICS
    )
    names = scoring.metric_names(usual if request.metrics is None else request.metrics)
    unsuitable = scoring.needing(names, *["prompt"] * (not subject), *["pairs"] * (not upscaling))
    lacking = "original" if subject else "prompt or original"
    require(
        not unsuitable,
        f"{', '.join(unsuitable)}: this run's samples have no {lacking} to compare with.",
    )
    return names


def _sampling(experiment: Experiment, request: Request) -> Sampling:
    keys = ("sampler", "steps", "seed", "batch_size", "guidance", "negative_prompt")
    changes = {key: getattr(request, key) for key in keys}
    if experiment.subject:
        changes["prompt"] = prompts.read(request.prompts, request.prompt_list, experiment.subject)
    else:
        require(not (request.prompts or request.prompt_list), "This run reads no prompts.")
    return experiment.sampling.changed(experiment.task.process, **changes)


def evaluate(
    run: Run, steps: Sequence[int], request: Request, margins: bool = False
) -> Iterator[Evaluation]:
    """Scores each of these checkpoints, and writes its scores and pictures into the run."""
    experiment = run.experiment
    upscaling, subject = experiment.task.upscaling, experiment.subject
    names, sampling = _metric_names(experiment, request), _sampling(experiment, request)
    model = run.model(run.params(steps[0]))
    try:
        source = sources.open_source(request.reference or experiment.eval_source)
    except UserError as error:
        raise UserError(f"{error}\nName the real images to compare with by --reference.") from error

    texts = [prompts.without_identifier(text, subject) for text in sampling.prompts if subject]
    options = Options(bool(request.luma), request.border or 0, tuple(texts))
    also = ["kurtosis", *["thumbnail"] * bool(subject)]
    scorer = scoring.Scorer(names, options, optional=request.metrics is None, also=also)
    num, dataset = request.num or experiment.eval_num, load_dataset(source, experiment.task.size[0])
    real = image_sets.Selection(dataset, num if upscaling else max(num, _LEAST_REFERENCE))
    reference = scorer.reference_features(real.as_set("Reference"), show=True)
    bicubic = None
    if upscaling:
        baseline = real.restored("Bicubic", repr(upscaling), lambda _, x: upscaling.bicubic(x))
        bicubic = scorer.score(scorer.features(baseline), reference)

    for step in steps:
        model = model if step == steps[0] else model.with_params(run.params(step))
        generated = image_sets.from_model(f"Step {step}", model, sampling, num, real)
        samples = scorer.features(generated, show=True)
        scores = scorer.score(samples, reference, margins)
        variant = files.digest(samples.protocol, samples.count, reference.protocol, vars(options))[
            :6
        ]
        folder = run.directory.path / "eval" / f"{step:07d}-{variant}"
        evaluation = Evaluation(step, scores, bicubic, samples, reference, os.fspath(folder))
        if parallel.is_main_host():
            _write(run, evaluation, request)
        yield evaluation


def _sheet(experiment: Experiment, samples: Features, reference: Features) -> bytes:
    assert samples.shown is not None and reference.shown is not None
    if experiment.subject:
        texts, drawn = samples.protocol["prompts"], samples.arrays["thumbnail"]
        rows = [(text, drawn[i :: len(texts)]) for i, text in enumerate(texts[: len(drawn)])]
        return plots.contact_sheet([("Photos", reference.arrays["thumbnail"]), *rows[:_MOST_ROWS]])
    if upscaling := experiment.task.upscaling:
        sheet = upscaling.sheet(samples.shown[:_SHEET_ROWS], reference.shown[:_SHEET_ROWS])
        return images.encode_png(sheet)
    return images.encode_png(images.grid(samples.shown))


def _write(run: Run, evaluation: Evaluation, request: Request) -> None:
    folder, samples, reference = (
        files.locate(evaluation.folder),
        evaluation.samples,
        evaluation.reference,
    )
    files.write_bytes(folder / "samples.png", _sheet(run.experiment, samples, reference))
    kurtosis = {"real images": reference.arrays["kurtosis"], "samples": samples.arrays["kurtosis"]}
    files.write_bytes(folder / "kurtosis.png", plots.kurtosis(kurtosis))

    # The folder is one protocol's, so its scores add up over evaluations of different metrics.
    result, path = evaluation.as_json(), folder / "scores.json"
    del result["folder"]
    if path.exists():
        earlier = json.loads(path.read_text())
        merged = {
            key: earlier[key] | result[key] for key in ("protocol", "bicubic") if key in result
        }
        result = earlier | result | merged
    files.write_json(path, result)
    remembered = dataclasses.replace(
        request,
        batch_size=None,
        reference=request.reference and sources.absolute(request.reference),
        prompts=request.prompts and os.fspath(files.locate(request.prompts)),
    )
    files.write_json(folder.parent / "request.json", vars(remembered))


def _continued(run: Run, request: Request) -> Request:
    """Whatever `request` leaves open is as in the run's last evaluation."""
    path = run.directory.path / "eval" / "request.json"
    last = json.loads(path.read_text()) if path.exists() else {}
    return Request(
        **last | {key: value for key, value in vars(request).items() if value is not None}
    )


def compare(paths: Sequence[str], request: Request, names: Sequence[str] = ()) -> str:
    """The report on these runs' last checkpoints, as HTML."""
    runs = [Run.open(path) for path in paths]
    entrants = []
    for name, run in zip(names or files.short_names(paths), runs, strict=True):
        [evaluation] = evaluate(run, run.steps()[-1:], _continued(run, request), margins=True)
        settings = run.experiment.meaning() | {"seed": None}
        entrants.append(
            comparison.Entrant(
                name=name,
                step=evaluation.step,
                config=config.flatten(run.experiment.values),
                family=files.digest(settings, run.directory.description()["data"]),
                log=read_metrics(run.directory),
                scores=evaluation.scores,
                samples=evaluation.samples,
                reference=evaluation.reference,
                paired=bool(run.experiment.task.upscaling),
            )
        )
    return comparison.page(entrants)
