import numpy as np
import pytest

from tracksense.resources import DEMO_MODEL
from tracksense.surfaces.acoustic.streaming_scorer import StreamingScorer
from tracksense.surfaces.frontend.spectrogram import compute_frames
from tracksense.surfaces.model import SurfaceModel
from tracksense.surfaces.model_card import INPUT_NAME
from tracksense_model.surfaces.simulation.runs import simulate_run


@pytest.fixture(scope="module")
def demo():
    return SurfaceModel(DEMO_MODEL)


@pytest.fixture(scope="module")
def lap():
    return simulate_run("demo", 77)


@pytest.mark.parametrize(("chunk_frames", "last_frames"), [(32, 0), (96, 200), (700, 5)])
def test_chunks_give_the_outputs_of_one_pass(demo, lap, chunk_frames, last_frames):
    features = compute_frames(lap.samples, demo.card.features).decibels[:1600]
    scorer = StreamingScorer(demo.network, demo.card.receptive_field, chunk_frames)
    earlier, last = np.split(features, [len(features) - last_frames])
    chunks = [chunk for block in np.array_split(earlier, 37) for chunk in scorer.push(block)]
    whole = demo.network.run({INPUT_NAME: features[None, None]})[0][0, :, :, 0]
    np.testing.assert_allclose(np.concatenate([*chunks, *scorer.finish(last)], axis=1), whole, atol=1e-4)


def test_scorer_chunks_do_not_retain_their_context(demo, lap):
    features = compute_frames(lap.samples, demo.card.features).decibels
    chunks = StreamingScorer(demo.network, demo.card.receptive_field, 64).push(features)
    kept_bytes = sum((chunk if chunk.base is None else chunk.base).nbytes for chunk in chunks)
    assert 0 < kept_bytes <= len(features) * chunks[0][:, 0].nbytes
