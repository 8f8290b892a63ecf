import numpy as np
import torch

from tests.helpers import relative_error


def nchw(images):
    return torch.tensor(np.asarray(images, np.float32)).permute(0, 3, 1, 2)


def nhwc(tensor):
    return tensor.detach().permute(0, 2, 3, 1).numpy()


def assert_close(ours, theirs):
    assert relative_error(ours, theirs) < 1e-4


def perturbed(module):
    """Moves every bias, gain and running statistic off its default, so that each one counts."""
    with torch.no_grad():
        for tensor in module.state_dict().values():
            if tensor.ndim == 1:
                tensor += 0.1 * torch.randn_like(tensor)
    return module.eval()
