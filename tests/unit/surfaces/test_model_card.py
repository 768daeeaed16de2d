import json
from pathlib import Path

import pytest
from pydantic import ValidationError

from tracksense.analysis.model_file import CARD_KEY
from tracksense.surfaces.model import SurfaceModel
from tracksense.surfaces.model_card import SurfaceModelCard

RELEASED_MODEL = Path(__file__).parents[2] / "data/release-0.1.0/surfaces.onnx"
# Every key of model format 3 that is read, by section.
STORED_KEYS = {
    "features": {"kind", "n_fft", "hop_samples", "bands", "corner_hz", "bass"},
    "geometry": {"form", "stride_frames", "left_frames", "right_frames"},
    "durations": {"usual_s", "shortest_s", "spread", "pace_spread"},
    "lengths": {"share", "spread"},
    "decoder": {"frame_weight", "change_weight", "fade_frames", "tolerance_scale", "tolerance_power"},
    "thresholds": {"likeness", "least_fit", "least_change", "dead_dbfs", "least_brightness_db"},
}


@pytest.fixture
def stored_card():
    return json.loads(SurfaceModel(RELEASED_MODEL).network.metadata[CARD_KEY])


def test_card_is_written_with_the_keys_and_values_that_it_was_read_from(stored_card):
    written = json.loads(SurfaceModelCard.model_validate(stored_card).model_dump_json(exclude_unset=True))
    del stored_card["rumble"]  # statistics that the decoder does not use
    assert written == stored_card
    assert {section: set(written[section]) for section in STORED_KEYS} == STORED_KEYS


@pytest.mark.parametrize(
    ("section", "key", "field_name"),
    [
        ("durations", "usual_s", "expected_s"),
        ("lengths", "share", "fraction"),
        ("thresholds", "likeness", "similarity"),
    ],
)
def test_list_of_the_wrong_length_is_reported_with_its_field(stored_card, section, key, field_name):
    stored_card[section][key].pop()
    with pytest.raises(ValidationError, match=f"{field_name} has shape"):
        SurfaceModelCard.model_validate(stored_card)
