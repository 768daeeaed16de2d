"""Replaces the card in a model file, without the `onnx` package, which only the `train` extra installs.

An ONNX file is a protobuf message. Each metadata entry is a top-level field with no enclosing length, so its
bytes can be replaced by an entry of another size.
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from tracksense.analysis.model_file import BLANK_CHECKSUM, CARD_KEY, CHECKSUM_KEY, ModelCard, OnnxSession
from tracksense.errors import UserError

METADATA_FIELD, KEY_FIELD, VALUE_FIELD = 14, 1, 2  # from onnx.proto
LENGTH_DELIMITED = 2  # a protobuf wire type


def replace_card(source_path: Path, card: ModelCard, output_path: Path) -> None:
    """Copy a model with another card. The paths may be equal; a reader never sees a partial file."""
    graph, metadata = source_path.read_bytes(), OnnxSession(source_path).metadata
    for key in (CARD_KEY, CHECKSUM_KEY):
        if (entry := _encode_entries({key: metadata[key]})) not in graph:
            raise UserError(f"{source_path}: another program has rewritten this model; train it again")
        graph = graph.replace(entry, b"")
    write_with_card(graph, card, output_path)


def write_with_card(graph: bytes, card: ModelCard, path: Path) -> None:
    """Write an ONNX graph that has no card, with `card` and the checksum."""
    blank = graph + _encode_entries({CARD_KEY: card.model_dump_json(), CHECKSUM_KEY: BLANK_CHECKSUM})
    partial_path = path.with_name(f"{path.name}.partial")
    partial_path.write_bytes(
        blank.removesuffix(BLANK_CHECKSUM.encode()) + hashlib.sha256(blank).hexdigest().encode()
    )
    partial_path.replace(path)


def _encode_entries(entries: Mapping[str, str]) -> bytes:
    return b"".join(
        _encode_field(
            METADATA_FIELD,
            _encode_field(KEY_FIELD, key.encode()) + _encode_field(VALUE_FIELD, value.encode()),
        )
        for key, value in entries.items()
    )


def _encode_field(number: int, payload: bytes) -> bytes:
    """Encode the tag, the length as a base-128 varint, and the payload."""
    header, length = bytearray([number << 3 | LENGTH_DELIMITED]), len(payload)
    while length >= 0x80:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length]) + payload
