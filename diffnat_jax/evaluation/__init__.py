"""Image sets, their features, the metrics, and scoring a run."""
