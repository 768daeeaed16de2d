import numpy as np
import pytest

from tracksense.audio.pcm import from_pcm16, to_pcm16
from tracksense.surfaces.frontend.log_mel import (
    LOW_BAND_SPEC,
    MEL_SPEC,
    to_db,
)
from tracksense.surfaces.frontend.spectrogram import compute_frames
from tracksense_model.surfaces.augmentation.frame_reader import FrameReader, compute_frame_power

NOISE = np.random.default_rng(0).normal(0, 0.1, 30_000).astype(np.float32)


def compute_decibels(samples, spec):
    return compute_frames(samples, spec).decibels


@pytest.mark.parametrize("spec", [LOW_BAND_SPEC, MEL_SPEC])
def test_training_features_match_recorder_features(spec):
    pcm = to_pcm16(NOISE)
    recorder_db = compute_decibels(from_pcm16(pcm), spec)
    raw_frames = FrameReader(pcm, spec).read_frames((np.arange(len(recorder_db)) + 0.5) * spec.hop_s)
    np.testing.assert_allclose(to_db(compute_frame_power(raw_frames, spec))[1:], recorder_db[1:], atol=0.01)
