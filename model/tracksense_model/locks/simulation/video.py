"""The video of a cycle: two connectors on an engine, and the worker's hands."""

from pathlib import Path

import numpy as np

from tracksense.array_types import Float64Array
from tracksense.locks.crops import CROP_PIXELS, Image
from tracksense_model.locks.simulation.timeline import InsertionEvent

WIDTH, HEIGHT = 256, 128
FRAMES_PER_S = 15
CROPS = {"sensor": (14, 14), "injector": (142, 14)}
PLUG_COLORS = {"sensor": (40, 40, 45), "injector": (50, 70, 130)}
LATCH_COLOR = (170, 60, 50)
GLOVE_COLORS = ((215, 170, 140), (150, 105, 80), (225, 225, 220), (70, 100, 190))

HAND_TRAVEL_S = 0.35
PUSH_S = 0.25  # the plug and the latch slide for this long before they click


class CycleRenderer:
    """Renders the frames of one cycle, with random lighting, engine position and glove color."""

    def __init__(self, rng: np.random.Generator, insertions: list[InsertionEvent], duration_s: float) -> None:
        self._rng = rng
        self._insertions = insertions
        self._brightness = rng.uniform(0.65, 1.1)
        self._glove_color = GLOVE_COLORS[rng.integers(len(GLOVE_COLORS))]
        shift = rng.normal(0, 3, 2)
        self._centers = {name: np.array(corner) + CROP_PIXELS / 2 + shift for name, corner in CROPS.items()}
        blocks = np.random.default_rng(0).uniform(70, 150, (HEIGHT // 16, WIDTH // 16, 1))  # one engine type
        engine = np.roll(blocks.repeat(16, 0).repeat(16, 1), shift[::-1].astype(int).tolist(), (0, 1))
        self._engine = (self._brightness * (engine + rng.normal(0, 5, (HEIGHT, WIDTH, 3)))).astype(np.uint8)

        self._hand_positions: list[tuple[float, float, Float64Array]] = []
        for insertion in insertions:
            grip = rng.normal((0, -2) if insertion.is_occluded else (0, -44), 5)
            start_s, end_s = (
                insertion.start_s - rng.uniform(0.1, 0.4),
                insertion.end_s + rng.uniform(0.1, 0.4),
            )
            self._hand_positions.append((start_s, end_s, self._centers[insertion.name] + grip))
        for start_s in rng.uniform(0, duration_s, rng.poisson(0.25 * duration_s)):  # the other hand
            self._hand_positions.append(
                (start_s, start_s + rng.uniform(0.1, 0.6), rng.uniform(0, (WIDTH, 70)))
            )

    def render_frame(self, time_s: float) -> Image:
        image = self._engine.copy()
        for insertion in self._insertions:
            center = self._centers[insertion.name]
            plug_y = -16 + 10 * _compute_travel_fraction(time_s, insertion.start_s) * (
                1 if insertion.primary_s else 0.7
            )
            latch_y = -10 + (
                6 * _compute_travel_fraction(time_s, insertion.secondary_s) if insertion.secondary_s else 0
            )
            self._draw_box(image, center + np.array([0, 14]), (22, 12), (185, 185, 175))
            self._draw_box(image, center + np.array([0, plug_y]), (18, 14), PLUG_COLORS[insertion.name])
            self._draw_box(image, center + np.array([0, plug_y + latch_y]), (7, 4), LATCH_COLOR)
        for start_s, end_s, grip in self._hand_positions:
            retraction = max(start_s - time_s, time_s - end_s, 0) / HAND_TRAVEL_S
            if retraction < 1:
                self._draw_hand(image, grip - np.array([0, 130 * retraction]) + self._rng.normal(0, 1, 2))
        return image

    def _draw_box(
        self, image: Image, center: Float64Array, half_size: tuple[int, int], color: tuple[int, ...]
    ) -> None:
        (left, top), (right, bottom) = np.rint([center - half_size, center + half_size]).clip(0).astype(int)
        image[top:bottom, left:right] = self._brightness * np.array(color)

    def _draw_hand(self, image: Image, palm: Float64Array) -> None:
        self._draw_box(image, palm - np.array([0, 70]), (18, 60), self._glove_color)
        self._draw_box(image, palm - np.array([0, 6]), (30, 20), self._glove_color)
        for x, length in ((-23, 8), (-8, 12), (8, 13), (23, 9)):
            self._draw_box(image, palm + np.array([x, 14]), (6, length), self._glove_color)


def _compute_travel_fraction(time_s: float, click_s: float) -> float:
    """Return 0 until `PUSH_S` before the click, rising linearly to 1 at `click_s`."""
    return min(max(1 + (time_s - click_s) / PUSH_S, 0), 1)


def write_video(path: Path, renderer: CycleRenderer, duration_s: float) -> None:
    import av  # needs the optional `camera` extra

    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", FRAMES_PER_S, {"preset": "ultrafast", "threads": "1"})
        stream.codec_context.width, stream.codec_context.height = WIDTH, HEIGHT
        for index in range(int(np.ceil(duration_s * FRAMES_PER_S))):
            image = renderer.render_frame(index / FRAMES_PER_S)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
        container.mux(stream.encode())
