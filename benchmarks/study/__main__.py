"""Runs the quality study, prints its tables, and writes its pictures and pages.

Run it again to resume. Several copies may share one --out, each on its own device or core.
"""

import argparse
import fnmatch
import logging
from collections.abc import Sequence
from pathlib import Path

from benchmarks.study import questions, report
from benchmarks.study.design import SEEDS
from benchmarks.study.laboratory import Laboratory
from diffnat_jax import parallel


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.study", description=__doc__)
    parser.add_argument("only", nargs="*", default=["*"], help="comparisons, such as 'kc-*'")
    parser.add_argument("--photos", required=True, help="any source of images")
    parser.add_argument("--sketches", required=True)
    parser.add_argument("--size", choices=list(questions.SIZES), default="cpu")
    parser.add_argument("--out", type=Path, default=Path("runs/study"))
    parser.add_argument("--tables", action="store_true", help="only print what is finished")
    arguments = parser.parse_args(argv)
    logging.getLogger("diffnat_jax.evaluation").setLevel(logging.ERROR)  # of small counts
    parallel.keep_freed_memory()
    print(parallel.start())
    laboratory = Laboratory(arguments.out.resolve() / arguments.size)
    laboratory.split("photos", arguments.photos)
    laboratory.split("sketches", arguments.sketches)

    comparisons = questions.comparisons(questions.SIZES[arguments.size])
    by_name = {comparison.name: comparison for comparison in comparisons}
    names = [name for pattern in arguments.only for name in fnmatch.filter(by_name, pattern)]
    if not names:
        parser.error(f"no comparison matches; they are {', '.join(by_name)}")
    for comparison in map(by_name.__getitem__, dict.fromkeys(names)):
        for seed in () if arguments.tables else SEEDS[comparison.split]:
            for arm in comparison.arms:
                laboratory.measure(arm, seed, comparison.split)
        report.publish(laboratory, comparison, page=not arguments.tables)
    print(f"\nThe pictures and pages are in {laboratory.folder}.")


if __name__ == "__main__":
    main()
