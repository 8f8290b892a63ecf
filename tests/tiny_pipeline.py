"""Fitting a personalisation recipe to the tiny random pipeline."""


def settings(base, **changes):
    """Overrides that fit a personalisation recipe to this pipeline. `__` in a key is a dot."""
    return {
        "subject.base": base,
        "subject.class_word": "dog",
        "subject.class_images": 3,
        "data.resolution": 16,
        "train.batch_size": 1,
        "train.steps": 4,
        "train.log_every": 2,
        "train.checkpoint_every": 2,
        "train.preview_every": 0,
        "optimizer.learning_rate": 1e-2,
        "sample.steps": 2,
    } | {key.replace("__", "."): value for key, value in changes.items()}
