import hashlib

import numpy as np

from tracksense.audio.pcm import PcmHash, from_pcm16, to_pcm16


def test_hash_is_independent_of_block_sizes():
    pcm, pcm_hash = np.arange(-32768, 32768).astype("<i2"), PcmHash()
    for block in np.split(from_pcm16(pcm), [0, 1, 1000, 44_444]):
        pcm_hash.push(block)
    assert pcm_hash.hexdigest() == hashlib.sha256(pcm.tobytes()).hexdigest()


def test_conversion_clips_and_zeroes_non_finite_samples():
    samples = np.array([2, -2, np.nan, np.inf, 0.5], np.float32)
    assert to_pcm16(samples).tolist() == [32767, -32768, 0, 0, 16384]
