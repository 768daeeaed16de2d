"""Device selection and the callback, on a mock of a hardware card. System tests use real PortAudio."""

from types import SimpleNamespace

import numpy as np
import pytest
import sounddevice

from tracksense import clock
from tracksense.audio import microphone
from tracksense.config import AudioSettings

DEVICE_NAMES = ["USB Mic: Audio #1 (hw:3,1)", "USB Mic: Audio (hw:3,0)"]


@pytest.fixture
def streams(monkeypatch):
    """The options of each stream that was opened."""
    streams = []
    properties = {"hostapi": 0, "max_input_channels": 2, "default_samplerate": 48000.0}
    devices = [{"index": index, "name": name} | properties for index, name in enumerate(DEVICE_NAMES)]

    def open_stream(**options):
        streams.append(SimpleNamespace(**options))
        return streams[-1]

    monkeypatch.setattr(microphone, "_list_input_devices", lambda: devices)
    monkeypatch.setattr(sounddevice, "query_hostapis", lambda index: {"name": "ALSA"})
    monkeypatch.setattr(sounddevice, "InputStream", open_stream)
    return streams


def call_callback(stream, *, age_s=0.1, overflow=False):
    times = SimpleNamespace(currentTime=50.0, inputBufferAdcTime=age_s and 50.0 - age_s)
    stream.callback(np.ones((100, 2), np.float32), 100, times, SimpleNamespace(input_overflow=overflow))


def test_every_listed_name_is_a_valid_setting_and_selects_its_device(streams):
    for name in microphone.list_input_names():
        microphone.Microphone(AudioSettings(device=name).device, 1, 22050, 0.5, print)
    assert [(stream.device, stream.samplerate) for stream in streams] == [(0, 22050), (1, 22050)]


def test_full_name_still_matches_after_the_card_number_has_changed(streams):
    name = AudioSettings(device="USB Mic: Audio (hw:2,0)").device
    assert microphone.Microphone(name, 1, 22050, 0.5, print).name == "USB Mic: Audio"


def test_rejected_block_passes_its_samples_and_its_overflow_to_the_next(streams):
    blocks, has_space = [], iter([True, False, True, True])
    microphone.Microphone(
        "USB Mic: Audio", 1, 1000, 0.1, lambda block: next(has_space) and not blocks.append(block)
    )
    for overflow in (False, True, False, False):
        call_callback(streams[0], overflow=overflow)
    assert [(block.missed_samples, block.overflowed) for block in blocks] == [
        (0, False),
        (100, True),
        (0, False),
    ]


def test_timestamp_excludes_the_time_that_a_block_spent_in_buffers(streams, monkeypatch):
    monkeypatch.setattr(clock, "get_uptime_s", lambda: 10.0)
    blocks = []
    microphone.Microphone("USB Mic: Audio", 1, 1000, 0.1, lambda block: not blocks.append(block))
    for age_s in (0.1, 0.6, 0):
        call_callback(streams[0], age_s=age_s)
    assert [block.end_uptime_s for block in blocks] == pytest.approx([10, 9.5, 10])
