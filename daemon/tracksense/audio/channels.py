"""Detects that the selected channel of a file is silent while another channel has sound."""

from pathlib import Path

import numpy as np

from tracksense.audio.files import read_blocks, read_info

MAX_SILENT_DBFS = -60.0  # above the noise of an unused input, and far below the level in a moving car
MIN_LEVEL_DIFFERENCE_DB = 20.0


def describe_wrong_channel(path: Path, channel: int) -> str | None:
    """Return a message that names the channels with sound if `channel` is silent; otherwise None."""
    channel_count = read_info(path).channels
    if (
        channel_count == 1
        or (level_dbfs := _measure_level_dbfs(path, channel, MAX_SILENT_DBFS)) > MAX_SILENT_DBFS
    ):
        return None
    threshold_dbfs = max(MAX_SILENT_DBFS, level_dbfs + MIN_LEVEL_DIFFERENCE_DB)
    active_channels = [
        other
        for other in range(1, channel_count + 1)
        if other != channel and _measure_level_dbfs(path, other, threshold_dbfs) > threshold_dbfs
    ]
    if not active_channels:
        return None
    names = " and ".join(f"channel {other}" for other in active_channels)
    options = " or ".join(f"--channel {other}" for other in active_channels)
    return f"channel {channel} is silent, but there is sound on {names}; use {options}"


def _measure_level_dbfs(path: Path, channel: int, limit_dbfs: float) -> float:
    """Return the RMS level without DC, or a lower bound of it as soon as that exceeds `limit_dbfs`."""
    info = read_info(path)
    frame_count, power = info.duration_s * info.rate_hz, 1e-20
    for block in read_blocks(path, info.rate_hz, channel=channel):
        if len(block):
            power += float(np.nan_to_num(block).clip(-1, 1).var()) * len(block) / frame_count
        if power > 10 ** (limit_dbfs / 10):
            break
    return float(10 * np.log10(power))
