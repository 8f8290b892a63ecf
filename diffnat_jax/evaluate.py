"""Evaluating runs: their samples against their data, one by one or side by side."""

import dataclasses
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

from diffnat_jax import config, files, parallel
from diffnat_jax.data import images, sources
from diffnat_jax.data.cache import load_dataset
from diffnat_jax.errors import UserError, require
from diffnat_jax.evaluation import comparison, image_sets, plots, scoring
from diffnat_jax.evaluation.extractors import Options
from diffnat_jax.evaluation.features import Features
from diffnat_jax.runs import Run
from diffnat_jax.training.logs import read_metrics

_GENERATION_METRICS = ("fd_dinov2", "fid", "musiq", "kurtosis_spread")
_UPSCALING_METRICS = ("psnr", "ssim", "lpips", *_GENERATION_METRICS)
_LEAST_REFERENCE = 1024
_SHEET_ROWS = 8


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


def evaluate(
    run: Run, steps: Sequence[int], request: Request, margins: bool = False
) -> Iterator[Evaluation]:
    """Scores each of these checkpoints, and writes its scores and pictures into the run."""
    experiment, upscaling = run.experiment, run.experiment.task.upscaling
    defaults = _UPSCALING_METRICS if upscaling else _GENERATION_METRICS
    names = scoring.metric_names(defaults if request.metrics is None else request.metrics)
    unsuitable = scoring.needing(names, "prompt", *["pairs"] * (not upscaling))
    require(
        not unsuitable,
        f"{', '.join(unsuitable)}: this run's samples have no prompt or original to compare with.",
    )
    changes = {key: getattr(request, key) for key in ("sampler", "steps", "seed", "batch_size")}
    sampling = experiment.sampling.changed(experiment.task.process, **changes)
    model = run.model(run.params(steps[0]))
    try:
        source = sources.open_source(request.reference or experiment.eval_source)
    except UserError as error:
        raise UserError(f"{error}\nName the real images to compare with by --reference.") from error

    options = Options(bool(request.luma), request.border or 0)
    scorer = scoring.Scorer(names, options, optional=request.metrics is None, also=["kurtosis"])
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


def _write(run: Run, evaluation: Evaluation, request: Request) -> None:
    folder, samples, reference = (
        files.locate(evaluation.folder),
        evaluation.samples,
        evaluation.reference,
    )
    assert samples.shown is not None and reference.shown is not None
    if upscaling := run.experiment.task.upscaling:
        sheet = upscaling.sheet(samples.shown[:_SHEET_ROWS], reference.shown[:_SHEET_ROWS])
    else:
        sheet = images.grid(samples.shown)
    images.save_png(folder / "samples.png", sheet)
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
    )
    files.write_json(folder.parent / "request.json", vars(remembered))


def _continued(run: Run, request: Request) -> Request:
    """Whatever `request` leaves open is as in the run's last evaluation."""
    path = run.directory.path / "eval" / "request.json"
    last = json.loads(path.read_text()) if path.exists() else {}
    return Request(
        **last | {key: value for key, value in vars(request).items() if value is not None}
    )


def compare(paths: Sequence[str], request: Request) -> str:
    """The report on these runs' last checkpoints, as HTML."""
    runs = [Run.open(path) for path in paths]
    entrants = []
    for name, run in zip(files.short_names(paths), runs, strict=True):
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
