"""The optimization loop: AdamW on a one-cycle schedule, with a progress bar and checkpoints."""

import io
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from tracksense.errors import UserError
from tracksense_model.training.progress import TrainingProgress

CHECKPOINT_INTERVAL_S = 30
WARM_UP_FRACTION = 0.1
MAX_GRADIENT_NORM = 5.0


def select_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def enable_mixed_precision() -> torch.autocast:
    """Compute in bfloat16 where the hardware has it; emulated, it is slower than float32."""
    device_type = select_device().type
    is_supported = (
        torch.cuda.is_bf16_supported(including_emulation=False)
        if device_type == "cuda"
        else bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    )
    return torch.autocast(device_type, torch.bfloat16, enabled=is_supported)


def fit(
    network: nn.Module,
    compute_loss: Callable[[np.random.Generator], Tensor],
    *,
    steps: int,
    learning_rate: float,
    weight_decay: float,
    seed: int = 0,
    checkpoint: Path | None = None,
    title: str = "Training",
    progress: TrainingProgress | None = None,
) -> None:
    """Train `network` in place, on the device where it is, and leave it in evaluation mode.

    Parameters
    ----------
    compute_loss
        Draws one batch with the generator that it is given, and returns the loss. Each step has
        its own generator, so a resumed run sees the batches that an uninterrupted one would.
    checkpoint
        Resumed from if it exists. The caller names it after everything that training depends on,
        and deletes it once the model is written.
    progress
        The display of a longer task that these steps are part of. By default they have their own.
    """
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=weight_decay, fused=True)
    completed_steps = 0
    if checkpoint and checkpoint.exists():
        try:
            state = torch.load(checkpoint, map_location="cpu")
        except Exception as error:  # torch's errors share no other base class
            raise UserError(
                f"{checkpoint}: cannot resume from this damaged checkpoint; delete it to restart the training"
            ) from error
        network.load_state_dict(state["network"])
        optimizer.load_state_dict(state["optimiser"])
        completed_steps = state["done"]
        title = f"{title} (resumed at step {completed_steps})"

    network.train()
    saved_at_s = time.monotonic()
    with nullcontext(progress) if progress else TrainingProgress(steps) as display:
        display.skip(completed_steps)
        for step in display.track(range(completed_steps, steps), title):
            fraction = (step + 0.5) / steps
            for group in optimizer.param_groups:
                group["lr"] = learning_rate * min(
                    fraction / WARM_UP_FRACTION, (1 - fraction) / (1 - WARM_UP_FRACTION)
                )
            rng = np.random.default_rng([seed, step])
            torch.manual_seed(int(rng.integers(2**63)))
            optimizer.zero_grad()
            torch.autograd.backward(compute_loss(rng))
            nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM, foreach=True)
            optimizer.step()
            if checkpoint and (step + 1 == steps or time.monotonic() - saved_at_s > CHECKPOINT_INTERVAL_S):
                partial_path = checkpoint.with_suffix(".partial")
                state = {
                    "network": network.state_dict(),
                    "optimiser": optimizer.state_dict(),
                    "done": step + 1,
                }
                # Given a path, torch.save hides the cause of a failed write, such as a full disk.
                torch.save(state, buffer := io.BytesIO())
                partial_path.write_bytes(buffer.getbuffer())
                partial_path.replace(checkpoint)
                saved_at_s = time.monotonic()
    network.eval()
