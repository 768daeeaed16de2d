"""Fails unless two files of results have the same verdicts, and boundaries within one frame."""

import json
import sys
from pathlib import Path

from tracksense.surfaces.frontend.log_mel import FeatureSpec

native_results, emulated_results = (
    map(json.loads, Path(name).read_text().splitlines()) for name in sys.argv[1:]
)
differences_s = []
for native, emulated in zip(native_results, emulated_results, strict=True):
    assert native["verdict"] == emulated["verdict"]
    pairs = zip(native["segments"][1:], emulated["segments"][1:], strict=True)
    differences_s += [abs(first["start_s"] - second["start_s"]) for first, second in pairs]
print(f"{Path(sys.argv[2]).stem}: {len(differences_s)} boundaries, at most {max(differences_s):.3f} s apart")
assert max(differences_s) <= FeatureSpec().hop_s
