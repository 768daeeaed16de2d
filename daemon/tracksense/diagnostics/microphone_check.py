"""Records briefly and applies the daemon's `MicrophoneMonitor`, or reads the running daemon's verdict."""

import queue
from collections.abc import Iterator
from contextlib import closing

import numpy as np

from tracksense import clock
from tracksense.analysis.recorder_setup import RecorderSetup
from tracksense.audio.microphone_monitor import (
    SILENCE_DBFS,
    AudioBlock,
    MicrophoneMonitor,
    compute_level_dbfs,
)
from tracksense.diagnostics.check_result import CheckWarning
from tracksense.errors import UserError
from tracksense.messages.status import MicrophoneStatus
from tracksense.recorder.audio_sources import MICROPHONE_TIMEOUT_S, open_microphone

RECORDING_S = 8.0  # enough for the monitor's shortest clock measurement
CLIPPING_LEVEL, MAX_CLIPPED_FRACTION = 0.999, 0.001


def check_held_microphone(status: MicrophoneStatus) -> str:
    name = f"{status.name} (held by the running recorder)"
    if status.error:
        raise UserError(status.error)
    if status.level_dbfs is None:
        raise CheckWarning(f"{name} has only just been opened; check again")
    if status.level_dbfs <= SILENCE_DBFS:  # the daemon reports it only after a timeout
        raise UserError(f"{name} delivers only silence; unmute it with alsamixer, or replace it")
    return f"{name} has a level of {status.level_dbfs:.0f} dBFS"


def check_microphone(setup: RecorderSetup) -> str:
    blocks: queue.SimpleQueue[AudioBlock] = queue.SimpleQueue()
    max_block_count = 4 * RECORDING_S / setup.block_s  # a device without a clock delivers without limit

    def accept_block(block: AudioBlock) -> bool:
        if has_space := blocks.qsize() < max_block_count:
            blocks.put(block)
        return has_space

    with closing(open_microphone(setup, accept_block)) as microphone:
        name, rate_hz = microphone.name, microphone.rate_hz
        monitor, checked = MicrophoneMonitor(name, rate_hz), []
        for block in _receive_blocks(blocks, name):
            checked += monitor.push(block)
            if len(checked) > max_block_count:
                raise UserError(f"{name} delivers audio faster than real time; choose a real microphone")
    if monitor.error:
        raise UserError(monitor.error)
    if missed_s := sum(block.missed_samples for block in checked) / rate_hz:
        raise UserError(
            f"{name} lost {missed_s:.1f} s of audio in {RECORDING_S:.0f} s; "
            "stop other programs, and try another USB port or cable"
        )
    samples = np.concatenate([block.samples for block in checked])
    if (level_dbfs := compute_level_dbfs(samples)) <= SILENCE_DBFS:
        raise UserError(monitor.describe_silence())
    if np.mean(np.abs(samples) > CLIPPING_LEVEL) > MAX_CLIPPED_FRACTION:
        raise UserError(f"{name} is clipping; lower its gain with alsamixer")
    return f"{name} at {rate_hz} Hz has a level of {level_dbfs:.0f} dBFS"


def _receive_blocks(blocks: queue.SimpleQueue[AudioBlock], name: str) -> Iterator[AudioBlock]:
    deadline_s = clock.get_uptime_s() + RECORDING_S
    while True:
        try:
            block = blocks.get(timeout=MICROPHONE_TIMEOUT_S)
        except queue.Empty:
            raise UserError(f"{name} opens but delivers no audio; plug it in again") from None
        yield block
        if block.end_uptime_s > deadline_s:
            return
