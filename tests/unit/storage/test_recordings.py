import random

import pytest

from tracksense.config import StorageSettings
from tracksense.storage.recordings import MB, RecordingFile, RecordingState, select_evictions

DAY_S = 86400
FILES = [  # each 1 MB, oldest first
    RecordingFile(name, state, name, MB, day * DAY_S)
    for day, (name, state) in enumerate(
        [
            ("open", RecordingState.UNFINISHED),
            ("to-upload", RecordingState.REPORTED),
            ("to-label", RecordingState.UNLABELED),
            ("undelivered", RecordingState.REPORTED),
            ("old", RecordingState.REPORTED),
            ("new", RecordingState.REPORTED),
        ]
    )
]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, []),
        ({"keep_days": 1.5}, ["old"]),
        ({"keep_days": 0}, ["old", "new"]),
        ({"quota_mb": 5}, ["old"]),
        ({"reserve_mb": 1002.5}, ["old", "new", "undelivered"]),
        ({"quota_mb": 0}, ["old", "new", "undelivered", "to-label", "to-upload"]),
    ],
)
def test_lowest_priority_recordings_are_evicted_first(settings, expected):
    files = random.Random(0).sample(FILES, len(FILES))
    evicted = select_evictions(
        files, StorageSettings(**settings), {"undelivered"}, {"to-upload"}, 1000 * MB, 6 * DAY_S
    )
    assert [file.name for file in evicted] == expected
