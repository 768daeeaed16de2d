"""Runs the default method's fully convolutional network over a stream of features."""

import numpy as np

from tracksense.analysis.model_file import OnnxSession
from tracksense.array_types import Float32Array
from tracksense.surfaces.model_card import INPUT_NAME, ReceptiveField


class StreamingScorer:
    """Scores `chunk_frames` frames at a time, each chunk with its left and right context.

    With the network's full receptive field, the logits equal those of one pass over the whole
    recording. A smaller `right_frames` gives approximate logits with less delay.
    """

    def __init__(self, network: OnnxSession, field: ReceptiveField, chunk_frames: int) -> None:
        self._network, self._stride_frames = network, field.stride_frames
        self._left_frames = self._round_up(field.left_frames)
        self._right_frames = self._round_up(field.right_frames)
        self.chunk_frames = chunk_frames  # may be changed between calls
        self._blocks: list[Float32Array] = []
        self._buffered_frames = 0
        self._context_frames = 0  # the leading buffered frames, which are already scored

    def push(self, features: Float32Array) -> list[Float32Array]:
        """Take shape (frames, features); return each completed chunk's logits, shape (outputs, frames)."""
        if not len(features):
            return []
        self._blocks.append(features)
        self._buffered_frames += len(features)
        chunks, chunk_frames = [], self._round_up(self.chunk_frames)
        while self._buffered_frames >= (end := self._context_frames + chunk_frames) + self._right_frames:
            buffer = np.concatenate(self._blocks)
            logits = self._run_network(buffer[: end + self._right_frames])
            chunks.append(logits[:, self._context_frames : end].copy())  # a view would keep the context
            self._context_frames = min(self._left_frames, end)
            self._blocks = [buffer[end - self._context_frames :]]
            self._buffered_frames = len(self._blocks[0])
        return chunks

    def finish(self, features: Float32Array) -> list[Float32Array]:
        """Like `push`, for the stream's last `features`: score all remaining frames in one chunk."""
        blocks = [block for block in (*self._blocks, features) if len(block)]
        frame_count = self._buffered_frames + len(features)
        if frame_count == self._context_frames:
            return []
        padding = blocks[-1][-1:].repeat(self._round_up(frame_count) - frame_count, axis=0)
        return [self._run_network(np.concatenate([*blocks, padding]))[:, self._context_frames : frame_count]]

    def _round_up(self, frame_count: int) -> int:
        """Round up to a multiple of the stride."""
        return frame_count + -frame_count % self._stride_frames

    def _run_network(self, features: Float32Array) -> Float32Array:
        return self._network.run({INPUT_NAME: features[None, None]})[0][0, :, :, 0]
