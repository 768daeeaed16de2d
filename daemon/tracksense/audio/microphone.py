"""Live capture: the only module that imports sounddevice.

Importing this module raises `UserError` if PortAudio is not installed. If PortAudio is installed but
cannot initialize, as without its sound server, the functions raise instead, so callers can retry.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from tracksense import clock
from tracksense.array_types import Float32Array
from tracksense.audio.alsa import is_native_rate
from tracksense.audio.microphone_monitor import AudioBlock
from tracksense.errors import UserError

BUFFER_S = 0.5  # how late the callback may be before the sound card overflows
CHANNEL_PROBE_FRAMES = 256
MIN_CHANNEL_RATIO = 100  # 40 dB: a channel that is this much weaker than another has no microphone
CARD_NUMBER = re.compile(r" \(hw:\d+,\d+\)$")  # PortAudio's suffix, which changes at reboot


class PortAudioInitializationError(UserError):
    def __init__(self, cause: Exception) -> None:
        super().__init__(f"cannot start PortAudio ({cause}); start the sound server that it was built for")


def _import_sounddevice() -> Any:
    try:
        import sounddevice
    except OSError as error:
        raise UserError("live capture needs PortAudio: sudo apt install libportaudio2") from error
    except Exception as error:  # PortAudioError, which the failed import leaves undefined
        raise PortAudioInitializationError(error) from error
    return sounddevice


with suppress(PortAudioInitializationError):
    _import_sounddevice()


def list_input_names() -> list[str]:
    """List the microphones that are plugged in now and that no other program holds."""
    return [_get_stable_name(device) for device in _list_input_devices()]


class Microphone:
    """An open stream, which offers each block of one channel to `accept` on PortAudio's thread.

    `accept` must not block. When it returns False, the block's samples count as missed.
    """

    def __init__(
        self,
        name: str | None,
        channel: int,
        rate_hz: int,
        block_s: float,
        accept: Callable[[AudioBlock], bool],
    ) -> None:
        self._sounddevice = _import_sounddevice()
        device = _find_device(name)
        self.name = _get_stable_name(device)
        if channel > device["max_input_channels"]:
            raise UserError(
                f"audio.channel is {channel}, but {self.name} has {device['max_input_channels']}; "
                f"choose a channel from 1 to {device['max_input_channels']}"
            )
        self._channel_index = channel - 1
        self._accept = accept
        self._missed_samples, self._overflowed = 0, False
        self._stream = self._open_stream(device, channel, rate_hz, block_s)
        self.rate_hz = round(self._stream.samplerate)

    def start(self) -> None:
        try:
            self._stream.start()
        except self._sounddevice.PortAudioError as error:
            raise UserError(f"cannot record from {self.name} ({error.args[0]}); plug it in again") from error

    def close(self) -> None:
        """Close the stream and discard buffered audio. This blocks if the driver hangs."""
        self._stream.close()

    def _open_stream(self, device: dict[str, Any], channel: int, rate_hz: int, block_s: float) -> Any:
        """Open the device in a format that it delivers without conversion, at `rate_hz` if possible."""
        max_channels, failure = device["max_input_channels"], None
        # PortAudio determines the default rate with ALSA's resampler disabled.
        rates_hz = [device["default_samplerate"]]
        if not self._is_alsa_plugin(device) or is_native_rate(device["name"], rate_hz):
            rates_hz.insert(0, rate_hz)
        for stream_rate_hz in rates_hz:
            # Asked for one channel, `plug` and sound servers deliver the average of all.
            for channel_count in (min(max(channel, 2), max_channels), max_channels):
                try:
                    return self._sounddevice.InputStream(
                        samplerate=stream_rate_hz,
                        blocksize=round(stream_rate_hz * block_s),
                        device=device["index"],
                        channels=channel_count,
                        dtype="float32",
                        latency=BUFFER_S,
                        callback=self._handle_block,
                    )
                except self._sounddevice.PortAudioError as error:
                    failure = error.args[0]
        raise UserError(f"cannot open {self.name} ({failure}); stop any other program that uses it")

    def _is_alsa_plugin(self, device: dict[str, Any]) -> bool:
        host_api_name = self._sounddevice.query_hostapis(device["hostapi"])["name"]
        return host_api_name == "ALSA" and not CARD_NUMBER.search(device["name"])

    def _handle_block(self, frames: Float32Array, frame_count: int, times: Any, flags: Any) -> None:
        end_uptime_s = clock.get_uptime_s()
        if times.inputBufferAdcTime:  # 0 if the driver does not report it
            # A sound server can buffer for a whole block, which would look like a loss or a slow clock.
            first_sample_age_s = times.currentTime - times.inputBufferAdcTime
            end_uptime_s -= max(first_sample_age_s - frame_count / self.rate_hz, 0)
        self._overflowed |= flags.input_overflow
        samples = frames[:, self._channel_index].copy()
        ranges = np.ptp(frames[:CHANNEL_PROBE_FRAMES], axis=0)
        has_louder_channel = ranges.max() > MIN_CHANNEL_RATIO * ranges[self._channel_index]
        louder_channel = int(ranges.argmax()) + 1 if has_louder_channel else None
        block = AudioBlock(samples, self._missed_samples, end_uptime_s, self._overflowed, louder_channel)
        if self._accept(block):
            self._missed_samples, self._overflowed = 0, False
        else:
            self._missed_samples += frame_count


def _list_input_devices() -> list[dict[str, Any]]:
    """No stream may be open: PortAudio enumerates devices only at initialization, so it is reinitialized."""
    sounddevice = _import_sounddevice()
    try:
        if sounddevice._initialized:
            sounddevice._terminate()
        sounddevice._initialize()
    except sounddevice.PortAudioError as error:
        raise PortAudioInitializationError(error) from error
    return [device for device in sounddevice.query_devices() if device["max_input_channels"]]


def _get_stable_name(device: dict[str, Any]) -> str:
    return CARD_NUMBER.sub("", device["name"])


def _find_device(name: str | None) -> dict[str, Any]:
    """Return the device with exactly this name, or else the only one whose name contains it."""
    sounddevice, devices = _import_sounddevice(), _list_input_devices()
    name = name and CARD_NUMBER.sub("", name)
    exact_matches = [device for device in devices if _get_stable_name(device) == name]
    if len(exact_matches) == 1:
        return exact_matches[0]
    try:
        device: dict[str, Any] = sounddevice.query_devices(name, "input")
    except (ValueError, sounddevice.PortAudioError) as error:
        condition = (
            f'matches audio.device = "{name}"' if name else "is the default, and audio.device is not set"
        )
        available = "; ".join(map(_get_stable_name, devices)) or "none"
        raise UserError(
            f"no single microphone {condition}; plug it in, or name one of: {available}"
        ) from error
    return device
