"""A question for ALSA that PortAudio cannot ask."""

import ctypes
import os

# From alsa/pcm.h
SND_PCM_STREAM_CAPTURE = 1
SND_PCM_NONBLOCK = 0x1
SND_PCM_NO_AUTO_RESAMPLE = 0x10000


def is_native_rate(pcm_name: str, rate_hz: int) -> bool:
    """Return whether a capture PCM offers `rate_hz` without the resampler of ALSA's `plug` plugin.

    `plug` accepts any rate, and its default resampler interpolates linearly, which aliases.
    """
    alsa, pcm = ctypes.CDLL("libasound.so.2"), ctypes.c_void_p()
    mode = SND_PCM_NONBLOCK | SND_PCM_NO_AUTO_RESAMPLE
    if alsa.snd_pcm_open(ctypes.byref(pcm), os.fsencode(pcm_name), SND_PCM_STREAM_CAPTURE, mode) < 0:
        return False
    try:
        parameters = ctypes.create_string_buffer(alsa.snd_pcm_hw_params_sizeof())
        alsa.snd_pcm_hw_params_any(pcm, parameters)
        return bool(alsa.snd_pcm_hw_params_test_rate(pcm, parameters, rate_hz, 0) == 0)
    finally:
        alsa.snd_pcm_close(pcm)
