"""A comparison's table."""

import numpy as np
import scipy.stats

from benchmarks.common import print_header, print_row
from benchmarks.study.design import SEEDS, Comparison
from benchmarks.study.laboratory import Laboratory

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


def print_table(laboratory: Laboratory, comparison: Comparison) -> None:
    """Arms that lack a seed are left out."""
    found = {}
    for arm in comparison.arms:
        records = [laboratory.record(arm, s, comparison.split) for s in SEEDS[comparison.split]]
        if len(done := list(filter(None, records))) == len(records):
            found[arm.name] = {key: np.array([each[key] for each in done]) for key in done[0]}
    if not (control := found.get(comparison.arms[0].name)):
        print(f"\n{comparison.name}: not finished")
        return
    keys = [key for key in _COLUMNS if key in control]
    print_header(comparison.name, "FD", "Change", *(_COLUMNS[key][0] for key in keys))
    for name, values in found.items():
        change = paired_change(values["fd_dinov2"], control["fd_dinov2"])
        cells = (format(values[key].mean(), _COLUMNS[key][1]) for key in keys)
        print_row(
            name, f"{values['fd_dinov2'].mean():.0f}", change * (values is not control), *cells
        )
    print(f"\nThe real images' spread is {control['kurtosis_spread_reference'][0]:.1f}.")
