"""Evaluating a run: its checkpoints' samples, against its data."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import Any

from diffnat_jax import files, parallel
from diffnat_jax.diffusion.sampling import require_count
from diffnat_jax.errors import UserError, require
from diffnat_jax.evaluation import benchmarks, image_sets, scoring
from diffnat_jax.evaluation.extractors import Options
from diffnat_jax.evaluation.features import Features
from diffnat_jax.training.experiment import Run

_OF_SAMPLING = ("sampler", "steps", "seed", "batch_size", "guidance", "negative_prompt")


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
    sheet: benchmarks.Sheet
    key: str  # of all that decides the samples
    folder: str  # in the run, for its scores and pictures

    def as_json(self) -> dict[str, Any]:
        baseline = {"bicubic": self.bicubic.values} if self.bicubic else {}
        return {"step": self.step, **self.scores.as_json(), **baseline, "folder": self.folder}


def evaluate(
    run: Run, steps: Sequence[int], request: Request, margins: bool = False
) -> Iterator[Evaluation]:
    experiment, model = run.experiment, run.model(steps[0])
    benchmark = benchmarks.suited_to(model, experiment.subject)
    names = scoring.metric_names(benchmark.metrics if request.metrics is None else request.metrics)
    unsuitable, lacking = (
        scoring.needing(names, *benchmark.lacks),
        " or ".join(benchmark.lacks.values()),
    )
    require(
        not unsuitable,
        f"{', '.join(unsuitable)}: this run's samples have no {lacking} to compare with.",
    )
    sampling = model.sampling(
        prompt=benchmark.prompts(request.prompts, request.prompt_list),
        **{key: getattr(request, key) for key in _OF_SAMPLING},
    )
    require_count(num := request.num or experiment.eval_num)
    images = experiment.eval_images
    images = dataclasses.replace(images, source=request.reference or images.source)
    try:
        images.require_present()
    except UserError as error:
        raise UserError(f"{error}\nName the real images to compare with by --reference.") from error

    options = Options(bool(request.luma), request.border or 0, benchmark.captions(sampling))
    scorer = scoring.Scorer(names, options, request.metrics is None, benchmark.extractors)
    real = image_sets.Selection(images.load(), benchmark.reference_size(num))
    reference = scorer.reference_features(real.as_set("Reference"), show=True)
    baseline = benchmark.baseline(real)
    bicubic = scorer.score(scorer.features(baseline), reference) if baseline else None
    constant = image_sets.model_key(model, sampling)

    for step in steps:
        if step != steps[0]:
            if not parallel.on_all_hosts(step in run.steps()):
                continue  # a trainer has replaced it by a later one
            model = model.with_params(run.params(step))
        key = files.digest(constant, image_sets.digest_arrays(model.weights.params))
        generated = benchmark.samples(f"Step {step}", key, model, sampling, num, real)
        samples = scorer.features(generated, show=True)
        variant = files.digest(samples.protocol, samples.count, reference.protocol, vars(options))
        folder = run.directory.path / "eval" / f"{step:07d}-{variant[:6]}"
        scores, sheet = (
            scorer.score(samples, reference, margins),
            benchmark.sheet(samples, reference),
        )
        yield Evaluation(step, scores, bicubic, samples, reference, sheet, key, os.fspath(folder))
