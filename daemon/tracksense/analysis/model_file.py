"""A model is one ONNX file whose metadata contains a model card with all parameters of the network."""

import hashlib
import math
import stat
from datetime import date
from pathlib import Path
from typing import Literal

import onnxruntime
from pydantic import BaseModel, ConfigDict, ValidationError

from tracksense.array_types import Float32Array
from tracksense.errors import UserError

CARD_KEY = "tracksense"
CHECKSUM_KEY = "sha256"  # of the whole file, with BLANK_CHECKSUM in place of this value
BLANK_CHECKSUM = "-" * 64
FORMAT_VERSION = 4
MAX_MODEL_MB = 100  # loading needs three times the size in memory; a float32 ResNet-18 has 45 MB


class ModelCard(BaseModel):
    """The fields that all jobs share. Each job adds its own."""

    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    job: Literal["surfaces", "locks"]
    trained_on: list[str] = []  # the `pcm_sha256` of each recording used in training
    training_date: date | None = None  # in UTC; models of release 0.1.0 have none


class OnnxSession:
    """An onnxruntime session that runs on the calling thread."""

    def __init__(self, graph: bytes | Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_mem_pattern = False  # it would cache an allocation for each input length
        options.log_severity_level = 4  # fatal only; errors are raised as exceptions
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self.input_shapes = {node.name: node.shape for node in self._session.get_inputs()}

    def run(self, inputs: dict[str, Float32Array]) -> list[Float32Array]:
        outputs: list[Float32Array] = self._session.run(None, inputs)
        return outputs


def load_model[CardT: ModelCard](path: Path, card_type: type[CardT]) -> tuple[OnnxSession, CardT, str]:
    """Return the session, the card and the id (the first 12 digits of the SHA-256) of a model file."""
    graph = _read_model_bytes(path)
    damaged_error = UserError(f"{path}: damaged, or not a tracksense model; copy it again or train a new one")
    try:
        session = OnnxSession(path)  # given the bytes, onnxruntime would keep a copy in memory
    except Exception as error:  # onnxruntime's errors share no other base class
        raise damaged_error from error
    try:
        text = session.metadata[CARD_KEY]
        _require_compatible(path, ModelCard.model_validate_json(text), card_type.model_fields["job"].default)
        card, checksum = card_type.model_validate_json(text), session.metadata[CHECKSUM_KEY]
    except (KeyError, ValidationError) as error:
        raise damaged_error from error
    # Damaged weights would load, and give wrong results.
    if hashlib.sha256(graph.replace(checksum.encode(), BLANK_CHECKSUM.encode(), 1)).hexdigest() != checksum:
        raise damaged_error
    return session, card, hashlib.sha256(graph).hexdigest()[:12]


def _read_model_bytes(path: Path) -> bytes:
    try:
        file_status = path.stat()
        if not stat.S_ISREG(file_status.st_mode):  # a device or a pipe has no size and may never end
            raise UserError(f"{path}: not a regular file; give the .onnx file that `tracksense train` wrote")
        if (size_mb := file_status.st_size / 1e6) > MAX_MODEL_MB:
            raise UserError(
                f"{path}: the file has {math.ceil(size_mb)} MB, and the limit for a model is "
                f"{MAX_MODEL_MB} MB; give the .onnx file that `tracksense train` wrote"
            )
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"{path}: cannot read the model ({error.strerror}); check the path") from error


def _require_compatible(path: Path, card: ModelCard, job: str) -> None:
    if card.format_version > FORMAT_VERSION:
        raise UserError(
            f"{path}: model format {card.format_version} is too new "
            f"(this release reads up to {FORMAT_VERSION}); upgrade tracksense"
        )
    if card.job != job:
        raise UserError(f"{path}: this is a {card.job} model; choose a {job} model")
