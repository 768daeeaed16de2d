"""From a torch network to a model file: ONNX export, int8 quantization and the card."""

import ast
import copy
import logging
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import cast

import onnx
import onnxscript  # noqa: F401  (torch imports it only on export, which is after the training)
import torch
from onnxruntime import quantization
from torch import nn

from tracksense.analysis.card_writer import write_with_card
from tracksense.analysis.model_file import ModelCard
from tracksense.array_types import Float32Array

OPSET_VERSION = 18  # the lowest that the exporter supports without conversion


@contextmanager
def _suppress_warnings() -> Iterator[None]:
    """The exporter and the quantizer warn about their own internals, on which a user cannot act."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def to_onnx(
    network: nn.Module,
    example: dict[str, Float32Array],
    outputs: Sequence[str],
    dynamic_axes: dict[str, dict[int, str]],
) -> bytes:
    """Export `network` in float32. Each node's name starts with the path of its torch module.

    Parameters
    ----------
    example
        An array for each argument of `forward`, in order. The keys name the graph's inputs.
    outputs
        The names of the graph's outputs.
    dynamic_axes
        For each input with variable axes, their indices and names. In `example`, they must be longer than 1.
    """
    with _suppress_warnings():
        program = torch.onnx.export(
            copy.deepcopy(network).cpu().eval(),
            tuple(map(torch.from_numpy, example.values())),
            input_names=list(example),
            output_names=list(outputs),
            dynamic_shapes=tuple(dynamic_axes.get(name) for name in example),
            opset_version=OPSET_VERSION,
            verbose=False,
        )
    model = cast(torch.onnx.ONNXProgram, program).model_proto
    for node in model.graph.node:
        metadata = {entry.key: entry.value for entry in node.metadata_props}
        # The scopes are the root module, its submodules down to the layer, and the operation.
        scopes = ast.literal_eval(metadata.get("pkg.torch.onnx.name_scopes", "[]"))
        node.name = "/".join([*scopes[-2:-1], node.name])
        del node.metadata_props[:]  # it includes stack traces, with the training computer's paths
    graph: bytes = model.SerializeToString()
    return graph


class _CalibrationReader:
    """Calibration inputs, in the form that onnxruntime reads."""

    def __init__(self, batches: Iterable[dict[str, Float32Array]]) -> None:
        self._batches = iter(batches)

    def get_next(self) -> dict[str, Float32Array] | None:
        return next(self._batches, None)


def to_int8(
    graph: bytes, calibration: Iterable[dict[str, Float32Array]], *, keep_float: str | None = None
) -> bytes:
    """Quantize statically, except the nodes of the torch module named `keep_float`.

    Weights are limited to 7 bits: x86 without VNNI saturates on 8, and would disagree with ARM.
    """
    model = onnx.load_from_string(graph)
    float_nodes = [node.name for node in model.graph.node if keep_float and node.name.startswith(keep_float)]
    if keep_float and not float_nodes:
        raise ValueError(f"keep_float is {keep_float!r}, but the graph has no node of that module")
    with _suppress_warnings(), tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "int8.onnx"
        quantization.quantize_static(
            model,
            path,
            _CalibrationReader(calibration),
            quant_format=quantization.QuantFormat.QDQ,
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            nodes_to_exclude=float_nodes,
        )
        return path.read_bytes()


def write_model(path: Path, graph: bytes, card: ModelCard) -> None:
    """Write the graph with its card. A reader sees the old file or the new one, never a part."""
    card = card.model_copy(update={"training_date": datetime.now(UTC).date()})
    model = onnx.load_from_string(graph)
    del model.metadata_props[:]
    write_with_card(model.SerializeToString(), card, path)
