import numpy as np
import pytest

from tracksense.surfaces.alignment.crossfade import estimate_fade_shifts


def generate_crossfade(rng, center_frames):
    """Two random spectra, with a fade of six frames between them."""
    old, new = 10 ** rng.normal(-4, 0.6, (2, 64))
    fraction = np.sin(np.pi / 2 * ((np.arange(100) + 0.5 - center_frames) / 6 + 0.5).clip(0, 1))[:, None] ** 2
    power = ((1 - fraction) * old + fraction * new) * rng.gamma(16, 1 / 16, (100, 64))
    return 10 * np.log10(power, dtype=np.float32)


@pytest.mark.parametrize("seed", range(10))
def test_boundary_is_shifted_to_the_center_of_the_fade(seed):
    rng = np.random.default_rng(seed)
    center_frames, error_frames = rng.uniform(45, 55), rng.choice([-1.2, 1.2])
    boundary_frames = np.array([center_frames + error_frames])
    [shift] = estimate_fade_shifts(
        generate_crossfade(rng, center_frames), boundary_frames, np.array([1.0]), 6
    )
    assert shift == pytest.approx(-error_frames, abs=0.3)


def test_uncertain_boundary_and_constant_spectrum_give_no_shift():
    decibels = generate_crossfade(np.random.default_rng(0), 50)
    assert estimate_fade_shifts(decibels, np.array([51.0]), np.array([5.0]), 6) == [0]
    assert estimate_fade_shifts(0 * decibels, np.array([20.0]), np.array([1.0]), 6) == pytest.approx(
        [0], abs=1e-3
    )
