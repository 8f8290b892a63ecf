"""A finished comparison's table, pictures and page."""

import numpy as np
import scipy.stats

from benchmarks.common import print_header, print_row
from benchmarks.study.design import SEEDS, Comparison
from benchmarks.study.laboratory import Laboratory
from diffnat_jax import files
from diffnat_jax.data import images
from diffnat_jax.reports import comparison as pages

_SHOWN = 12
_COLUMNS = {
    "kid_dinov2": ("KID", ".2f"),
    "precision": ("Precision", ".2f"),
    "recall": ("Recall", ".2f"),
    "detector": ("Detector", ".3f"),
    "psnr": ("PSNR", ".2f"),
    "kurtosis_spread": ("Spread", ".1f"),
}


def paired_change(values: np.ndarray, control: np.ndarray) -> str:
    """The mean relative change over the seeds, with its 95% interval by Student's t."""
    change = values / control - 1
    if len(change) < 2:
        return f"{change.mean():+.1%}"
    margin = scipy.stats.t.ppf(0.975, len(change) - 1) * scipy.stats.sem(change)
    return f"{change.mean():+.1%} ± {100 * margin:.1f}"


def _print_table(comparison: Comparison, found: dict[str, dict[str, np.ndarray]]) -> None:
    control = found[comparison.arms[0].name]
    keys = [key for key in _COLUMNS if key in control]
    print_header(comparison.name, "FD", "Change", *(_COLUMNS[key][0] for key in keys))
    for name, values in found.items():
        distances = values["fd_dinov2"]
        change = "" if values is control else paired_change(distances, control["fd_dinov2"])
        cells = (format(values[key].mean(), _COLUMNS[key][1]) for key in keys)
        print_row(name, f"{distances.mean():.0f}", change, *cells)
    print(f"\nThe real images' spread is {control['kurtosis_spread_reference'][0]:.1f}.")


def _write_pictures(laboratory: Laboratory, comparison: Comparison) -> None:
    """A row for each arm, from the same noise."""
    seed, split = SEEDS[comparison.split][0], comparison.split
    records = (laboratory.record_path(arm, seed, split) for arm in comparison.arms)
    rows = [np.load(path.with_suffix(".npy"))[:_SHOWN] for path in records]
    sheet = images.grid(np.concatenate(rows), len(rows[0]))
    images.save_png(laboratory.folder / f"{comparison.name}.png", sheet)


def _write_page(laboratory: Laboratory, comparison: Comparison) -> None:
    """What `diffnat compare` makes of the runs."""
    page, entrants = laboratory.folder / f"{comparison.name}.html", []
    if page.exists() or comparison.split != "report" or comparison.arms[0].sdedit:
        return
    for arm in comparison.arms:
        for seed in SEEDS["report"]:
            run, request = laboratory.trained(arm.training, seed), laboratory.request(arm, "report")
            entrants.append(pages.entrant(f"{arm.name}, seed {seed}", run, request))
    files.write_bytes(page, pages.page(entrants).encode())


def publish(laboratory: Laboratory, comparison: Comparison, page: bool) -> None:
    found = {}
    for arm in comparison.arms:
        records = [laboratory.record(arm, s, comparison.split) for s in SEEDS[comparison.split]]
        if len(done := list(filter(None, records))) < len(records):
            print(f"\n{comparison.name} is not finished.")
            return
        found[arm.name] = {key: np.array([each[key] for each in done]) for key in done[0]}
    _print_table(comparison, found)
    _write_pictures(laboratory, comparison)
    if page:
        _write_page(laboratory, comparison)
