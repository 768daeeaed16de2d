"""`tracksense locks peaks`, with its default settings, on real key presses.

usage: locks_real_clicks.py DIRECTORY

DIRECTORY holds NAME.flac with one Audacity label a press in NAME.txt, from the keyboard data sets of Golski,
Kaszubski and Woroch (RoyalDonkey/put-kbd-thesis-datasets). There a press sounds 12 to 21 ms before its label.
Target: every press found, with at most 5 candidates a press, those of its unlabeled release included.
"""

import subprocess
import sys
from pathlib import Path

from tracksense_model.labels.files import read_labels

MAX_LEAD_S, MIN_LEAD_S = 0.025, 0.008  # of the sound before its label

for recording in sorted(Path(sys.argv[1]).glob("*.flac")):
    command = [sys.executable, "-m", "tracksense", "locks", "peaks", recording]
    peaks_s = [float(line) for line in subprocess.check_output(command, text=True).split()]
    presses_s = [label.start_s for label in read_labels(recording.with_suffix(".txt"))]
    found_count = sum(
        any(MIN_LEAD_S <= press_s - peak_s <= MAX_LEAD_S for peak_s in peaks_s) for press_s in presses_s
    )
    per_press = len(peaks_s) / len(presses_s)
    print(f"{recording.name}: {found_count} of {len(presses_s)} found, {per_press:.1f} candidates a press")
