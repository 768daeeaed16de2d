import numpy as np
import pytest

from tracksense.surfaces.frontend.log_mel import LOW_BAND_SPEC
from tracksense_model.surfaces.augmentation import sampler
from tracksense_model.surfaces.corpus import TrainingRun

FRAMES = 96


@pytest.mark.parametrize("durations_s", [[0.2, 4, 4, 2], [2, 9, 0.25, 2], [1.5, 9, 7, 1.5]])
def test_example_has_the_requested_length_for_short_surfaces(monkeypatch, durations_s):
    monkeypatch.setattr(
        sampler, "KIND_PROBABILITIES", dict.fromkeys(sampler.KIND_PROBABILITIES, 0.1) | {"substituted": 0.6}
    )
    rng, edges_s = np.random.default_rng(0), np.cumsum([0, *durations_s])
    run = TrainingRun(None, rng.normal(0, 3000, int(edges_s[-1] * 22050)).astype(np.int16), edges_s)
    excerpt_sampler = sampler.ExcerptSampler([run], range(4), [], LOW_BAND_SPEC)
    for _ in range(400):
        example = excerpt_sampler.draw(rng, FRAMES)
        assert {len(part) for part in example} == {FRAMES}
        assert np.isfinite(example.decibels).all() and example.target_mask.any(axis=1).all()
