import numpy as np
import pytest
from scipy import signal

from tracksense.surfaces.frontend import low_band

RATE_HZ = 22050
NOISE = np.random.default_rng(0).normal(0, 0.1, 30_000).astype(np.float32)


def test_decimator_matches_scipy_for_any_block_size():
    frames = NOISE[: 29 * 1024].reshape(29, 1024)
    whole = low_band.Decimator().push(frames)
    taps = signal.firwin(256, low_band.CUTOFF_HZ, window=("kaiser", 5), fs=RATE_HZ)
    np.testing.assert_allclose(whole, signal.lfilter(taps, 1, frames.ravel())[31::32], atol=1e-7)
    streamed = map(low_band.Decimator().push, np.split(frames, [0, 1, 1, 3, 20]))
    np.testing.assert_array_equal(np.concatenate(list(streamed)), whole)


@pytest.mark.parametrize("hz", [520, 650, 1000, 5000])
def test_decimator_attenuates_stopband_by_50_db(hz):
    tone = np.sin(2 * np.pi * hz * np.arange(RATE_HZ) / RATE_HZ).astype(np.float32)
    assert low_band.extract_low_band(tone, 1024)[8:].std() < tone.std() * 10 ** (-50 / 20)
