"""The makers' scores for five TID2013 images, as kept in chaofengc/IQA-PyTorch.

They run once the weights are in place, with that repository's ResultsCalibra folder in
DIFFNAT_TEST_DATA.
"""

import pytest

from diffnat_jax.weights.published import FILES
from tests.helpers import REAL_DATA, diffnat_json, needs_real_data

PUBLISHED = {
    "I03": {"musiq": 12.494, "lpips": 0.7237},
    "I04": {"musiq": 75.332, "lpips": 0.2572},
    "I06": {"musiq": 73.429, "lpips": 0.0508},
    "I08": {"musiq": 75.188, "lpips": 0.0520},
    "I19": {"musiq": 36.938, "lpips": 0.4253},
}


@needs_real_data("ResultsCalibra")
@pytest.mark.parametrize(
    ("metric", "files"), [("musiq", ["musiq"]), ("lpips", ["alex", "lpips_alex"])]
)
@pytest.mark.parametrize("name", PUBLISHED)
def test_published_values(name, metric, files):
    if not all(FILES[file].local_path.exists() for file in files):
        pytest.skip(f"no {metric} weights in DIFFNAT_WEIGHTS")
    image, truth = (
        next((REAL_DATA / "ResultsCalibra" / part).glob(f"{name}.*"))
        for part in ("dist_dir", "ref_dir")
    )
    result = diffnat_json("score", image, "--reference", truth, "--metrics", metric)
    assert result[metric] == pytest.approx(PUBLISHED[name][metric], rel=2e-3)
