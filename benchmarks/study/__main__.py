"""Runs the quality study, and prints its tables. Run it again to resume.

Several copies of the command may share one --out, each on its own device or core.
"""

import argparse
import fnmatch
import logging
from pathlib import Path

from benchmarks.study import questions, report
from benchmarks.study.design import SEEDS
from benchmarks.study.laboratory import Laboratory
from diffnat_jax import parallel


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.study", description=__doc__)
    parser.add_argument("only", nargs="*", default=["*"], help="comparisons, such as 'kc-*'")
    parser.add_argument("--photos", required=True, help="any source of images")
    parser.add_argument("--sketches", required=True)
    parser.add_argument("--size", choices=list(questions.SIZES), default="cpu")
    parser.add_argument("--out", type=Path, default=Path("runs/study"))
    parser.add_argument("--tables", action="store_true", help="only print what is finished")
    arguments = parser.parse_args()
    logging.getLogger("diffnat_jax.evaluation").setLevel(logging.ERROR)  # of small counts
    parallel.keep_freed_memory()
    print(parallel.start())
    laboratory = Laboratory(arguments.out.resolve() / arguments.size)
    laboratory.split("photos", arguments.photos)
    laboratory.split("sketches", arguments.sketches)

    comparisons = questions.comparisons(questions.SIZES[arguments.size])
    for pattern in arguments.only:
        for comparison in (c for c in comparisons if fnmatch.fnmatch(c.name, pattern)):
            if not arguments.tables:
                for seed in SEEDS[comparison.split]:
                    for arm in comparison.arms:
                        laboratory.measure(arm, seed, comparison.split)
            report.print_table(laboratory, comparison)


if __name__ == "__main__":
    main()
