from collections import OrderedDict
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from tracksense.analysis.model_file import ModelCard, OnnxSession, load_model
from tracksense_model.training.export import to_int8, to_onnx, write_model

EXAMPLE = {"features": np.random.default_rng(0).standard_normal((2, 1, 8, 4), np.float32)}


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    return nn.Sequential(OrderedDict(trunk=nn.Conv2d(1, 4, 3, padding=1), head=nn.Conv2d(4, 2, 1)))


@pytest.fixture(scope="module")
def graph(network):
    return to_onnx(network, EXAMPLE, ["logits"], {"features": {0: "batch", 2: "frames"}})


def test_graph_matches_the_network_at_other_sizes_of_the_dynamic_axes(network, graph):
    features = np.random.default_rng(1).standard_normal((1, 1, 21, 4), np.float32)
    [logits] = OnnxSession(graph).run({"features": features})
    np.testing.assert_allclose(logits, network(torch.from_numpy(features)).detach(), atol=1e-5)


def test_graph_contains_no_source_paths(graph):
    assert bytes(Path(torch.__file__).parent) not in graph


def test_only_the_named_module_keeps_float_weights(graph):
    weights = onnx.load_from_string(to_int8(graph, [EXAMPLE], keep_float="head")).graph.initializer
    types = {tuple(tensor.dims): tensor.data_type for tensor in weights if len(tensor.dims) == 4}
    assert types == {(4, 1, 3, 3): onnx.TensorProto.INT8, (2, 4, 1, 1): onnx.TensorProto.FLOAT}


def test_unknown_float_module_raises_value_error(graph):
    with pytest.raises(ValueError, match="keep_float is 'output'"):
        to_int8(graph, [EXAMPLE], keep_float="output")


def test_written_card_has_the_training_date(graph, tmp_path):
    class Card(ModelCard):
        job: str = "locks"

    start_date = datetime.now(UTC).date()
    write_model(tmp_path / "model.onnx", graph, Card())
    _, card, _ = load_model(tmp_path / "model.onnx", Card)
    assert start_date <= card.training_date <= datetime.now(UTC).date()
