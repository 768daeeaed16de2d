"""Files that ship inside the package."""

from pathlib import Path

DATA_DIRECTORY = Path(__file__).parent / "data"
DEMO_MODEL = DATA_DIRECTORY / "demo.onnx"
DEMO_LOCKS_MODEL = DATA_DIRECTORY / "demo-locks.onnx"
