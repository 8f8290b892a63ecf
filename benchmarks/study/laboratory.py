"""Trains and scores a study's arms in one folder. What is there already is not done again."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from PIL import Image

import diffnat_jax
from benchmarks.study.design import Arm, Training
from diffnat_jax import files
from diffnat_jax.build import recipes, runs
from diffnat_jax.data import images
from diffnat_jax.data.cache import load_dataset
from diffnat_jax.data.sources import open_source
from diffnat_jax.data.strokes import stroke_painting
from diffnat_jax.evaluation import image_sets, scoring
from diffnat_jax.evaluation.extractors import Options
from diffnat_jax.evaluation.runs import Request
from diffnat_jax.reports import scorecards
from diffnat_jax.training.experiment import Run

METRICS = {
    "choose": ("fd_dinov2", "kid_dinov2", "kurtosis_spread"),
    "report": ("fd_dinov2", "kid_dinov2", "precision", "recall", "kurtosis_spread", "detector"),
}
_FEW, _SIDE, _STROKE_COLOURS, _STRENGTH = 20, 64, 8, 0.55


@dataclasses.dataclass(frozen=True)
class Laboratory:
    folder: Path

    def split(self, data: str, source: str) -> None:
        """Deals a source out: a fifth to choose on, a fifth to report on, the rest to train on."""
        done = self.folder / "data" / f"{data}.json"
        with filelock.FileLock(done.with_suffix(".lock")):
            if done.exists():
                return
            dataset = load_dataset(open_source(source), (_SIDE, _SIDE, 3))
            order = np.random.RandomState(0).permutation(len(dataset))
            choose, report, train = np.split(order, [len(order) // 5, 2 * (len(order) // 5)])
            parts = {"choose": choose, "report": report, "train": train, "few": train[:_FEW]}
            for name, rows in parts.items():
                paths = [self._images(data, name) / f"{row:06d}.png" for row in rows]
                images.save_all(paths, dataset.fields.pixels[rows])
            files.write_json(done, {"content": dataset.digest})

    def _images(self, data: str, split: str) -> Path:
        few = data.startswith("few_") and split == "train"
        return self.folder / "data" / data.removeprefix("few_") / ("few" if few else split)

    def run_path(self, training: Training, seed: int) -> Path:
        return self.folder / "runs" / training.key / f"seed{seed}"

    def trained(self, training: Training, seed: int) -> Run:
        path = self.run_path(training, seed)
        settings = {**training.settings, "seed": seed, "train.preview_every": 0}
        settings["data.source"] = self._images(training.data, "train")
        if training.start:
            settings["model.init_from"] = self.trained(training.start, seed).directory
        with filelock.FileLock(path.with_suffix(".lock")):
            if not (path / "checkpoints" / str(settings["train.steps"])).exists():
                diffnat_jax.train(recipes.overridden({}, settings), path)
        return runs.open_run(path)

    def request(self, arm: Arm, split: str) -> Request:
        reference = str(self._images(arm.training.data, split))
        return Request(arm.num, METRICS[split], reference, arm.sampler, arm.steps)

    def record_path(self, arm: Arm, seed: int, split: str) -> Path:
        how = f"{split}-{arm.sampler}-{arm.steps}-{arm.num}{'-sdedit' * arm.sdedit}"
        return self.folder / "scores" / f"{arm.training.key}-seed{seed}-{how}.json"

    def record(self, arm: Arm, seed: int, split: str) -> dict[str, Any] | None:
        path = self.record_path(arm, seed, split)
        return json.loads(path.read_text()) if path.exists() else None

    def measure(self, arm: Arm, seed: int, split: str) -> None:
        """Writes the arm's record and its first pictures, unless another process is at it."""
        path = self.record_path(arm, seed, split)
        try:
            lock = filelock.FileLock(path.with_suffix(".lock")).acquire(blocking=False)
        except filelock.Timeout:
            return
        with lock:
            if path.exists():
                return
            run, request = self.trained(arm.training, seed), self.request(arm, split)
            values, shown = (_edited if arm.sdedit else sampled)(run, request)
            files.write_array(path.with_suffix(".npy"), shown)
            files.write_json(path, values)


def sampled(run: Run, request: Request) -> tuple[dict[str, float], Any]:
    [result] = scorecards.recorded(run, run.steps()[-1:], request)
    return result.scores.values, result.samples.shown


def _edited(run: Run, request: Request) -> tuple[dict[str, float], Any]:
    assert request.reference and request.num and request.metrics
    model = run.model()
    dataset = load_dataset(open_source(request.reference), model.task.image_shape)
    # The guides' own photos are kept out of the reference.
    photos, others = np.split(
        np.asarray(dataset.fields.pixels), [min(request.num, len(dataset) // 2)]
    )
    guides = np.stack(
        [np.asarray(stroke_painting(Image.fromarray(x), _STROKE_COLOURS)) for x in photos]
    )
    sampling = model.sampling(sampler=request.sampler, steps=request.steps)
    made = np.stack(
        list(model.generate(sampling, np.arange(len(guides)), start=guides, strength=_STRENGTH))
    )
    scorer = scoring.Scorer([*request.metrics, "psnr"], Options())
    features = scorer.features(image_sets.from_pixels("Edits", made, guides), show=True)
    reference = scorer.reference_features(image_sets.from_pixels("Reference", others))
    return scorer.score(features, reference).values, features.shown
