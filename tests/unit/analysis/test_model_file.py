import os

import pytest

from tracksense.analysis.model_file import ModelCard, load_model
from tracksense.errors import UserError


def test_oversized_model_is_refused_without_being_read(tmp_path):
    (path := tmp_path / "model.onnx").touch()
    os.truncate(path, 3 * 10**12)  # sparse, and more than any memory
    with pytest.raises(UserError, match="has 3000000 MB, and the limit for a model is 100 MB"):
        load_model(path, ModelCard)


def test_pipe_is_refused_without_blocking(tmp_path):
    os.mkfifo(path := tmp_path / "model.onnx")
    with pytest.raises(UserError, match="not a regular file"):
        load_model(path, ModelCard)
