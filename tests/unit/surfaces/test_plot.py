import numpy as np
import pytest
import soundfile

from support.surface_results import REJECTED_RESULT
from tracksense.surfaces.plot import plot_run


@pytest.mark.parametrize(
    "samples", [[], [0] * 30_000, [np.nan, np.inf] * 15_000], ids=["empty", "silent", "non-finite"]
)
@pytest.mark.filterwarnings("error")
def test_degenerate_audio_is_plotted_without_warnings(tmp_path, samples):
    soundfile.write(tmp_path / "a.wav", np.array(samples, float), 22050, "FLOAT")
    plot_run(tmp_path / "a.wav", REJECTED_RESULT, "a").savefig(tmp_path / "a.png")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
