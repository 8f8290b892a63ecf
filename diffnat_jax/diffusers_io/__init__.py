"""Reading and writing diffusers' pipelines, schedulers and configs."""
