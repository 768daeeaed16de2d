"""A locks model in onnxruntime: class logits for one candidate at a time."""

from pathlib import Path

import numpy as np

from tracksense.analysis.model_file import load_model
from tracksense.array_types import Float32Array
from tracksense.errors import UserError
from tracksense.locks.crops import CROP_PIXELS, Image
from tracksense.locks.features import compute_camera_input, compute_sound_inputs
from tracksense.locks.model_card import LockModelCard, list_class_names
from tracksense.locks.peaks import get_working_rate_hz


class Classifier:
    def __init__(self, path: Path) -> None:
        self._session, self.card, self.model_id = load_model(path, LockModelCard)
        self.class_names = list_class_names(self.card.click_counts)
        self._blank_view = np.zeros((CROP_PIXELS, CROP_PIXELS * len(self.card.connectors), 3), np.uint8)

    def require_rate(self, rate_hz: int, source: str) -> None:
        """Reject any rate but the model's: resampling cannot restore a band that was never recorded."""
        if rate_hz != self.card.rate_hz:
            raise UserError(
                f"{source}: the sample rate is {rate_hz} Hz, but the model was trained for "
                f"{self.card.rate_hz} Hz; record at {self.card.rate_hz} Hz, or train a model at {rate_hz} Hz"
            )

    def compute_logits(self, window: Float32Array, view: Image | None) -> tuple[Float32Array, Float32Array]:
        """Classify one candidate.

        Parameters
        ----------
        window : float32, shape (n_samples,)
            `Peak.window`.
        view : uint8, shape (height, width, 3), or None
            The connectors' crops at the time of the peak.

        Returns
        -------
        sound_logits, fused_logits : float32, shape (n_classes,)
            From sound alone, and from sound with the view. Without a view, they are equal.
        """
        card = self.card
        inputs = compute_sound_inputs(window[None], get_working_rate_hz(card.rate_hz), card.features)
        if card.camera_step_pixels:
            views = (self._blank_view if view is None else view)[None]
            inputs["view"] = compute_camera_input(views, card.camera_step_pixels)
        outputs = self._session.run({name: inputs[name] for name in self._session.input_shapes})
        return outputs[0][0], outputs[0 if view is None else -1][0]
