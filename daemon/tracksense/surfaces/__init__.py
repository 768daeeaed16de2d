"""The surfaces job: segments a run by road surface. `model.py` shows the pipeline."""
