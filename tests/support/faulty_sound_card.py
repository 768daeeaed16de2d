"""Driver faults that PulseAudio cannot produce. `inject_fault` makes a child process call one at startup."""

import os
from pathlib import Path


def inject_fault(recorder, function, *arguments):
    """Apply to the daemon and to every command that runs in `recorder.get_cli_environment()`."""
    source = f"from {__name__} import {function.__name__}\n{function.__name__}(*{arguments!r})\n"
    (recorder.directory / "sitecustomize.py").write_text(source)
    recorder.environment["PYTHONPATH"] += f"{os.pathsep}{recorder.directory}"


def scale_clock(ratio):
    """Deliver `ratio` times the sample rate that the stream states."""
    import sounddevice

    class ScaledInputStream(sounddevice.InputStream):
        def __init__(self, samplerate, **options):
            super().__init__(samplerate=samplerate * ratio, **options)

        @property
        def samplerate(self):
            return super().samplerate / ratio

    sounddevice.InputStream = ScaledInputStream


def drop_blocks(trigger_path, block_count):
    """Each time `trigger_path` appears, lose blocks without an overflow flag, as after an ALSA overrun."""
    import sounddevice

    open_stream, trigger, remaining_count = sounddevice.InputStream, Path(trigger_path), 0

    def open_lossy_stream(callback, **options):
        def handle_block(*arguments):
            nonlocal remaining_count
            if trigger.exists():
                trigger.unlink()
                remaining_count = block_count
            if remaining_count:
                remaining_count -= 1
            else:
                callback(*arguments)

        return open_stream(callback=handle_block, **options)

    sounddevice.InputStream = open_lossy_stream


def fail_initialization(flag_path):
    """While `flag_path` exists, Pa_Initialize fails as in a PortAudio built for an absent sound server."""
    import _sounddevice

    class Proxy:
        def __init__(self, target, **overrides):
            self.__dict__.update(overrides, _target=target)

        def __getattr__(self, name):
            return getattr(self._target, name)

    def load_library(name):
        library = ffi.dlopen(name)
        return Proxy(
            library,
            Pa_Initialize=lambda: (
                library.paInternalError if Path(flag_path).exists() else library.Pa_Initialize()
            ),
        )

    ffi = _sounddevice.ffi
    _sounddevice.ffi = Proxy(ffi, dlopen=load_library)
