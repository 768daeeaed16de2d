"""A V4L2 camera as PyAV presents it, with the behavior of FFmpeg's libavdevice/v4l2.c.

The driver captures at a fixed rate into `BUFFER_COUNT` buffers, stamps each with the monotonic clock in
microseconds, and drops frames while no buffer is free. FFmpeg uses the device's current size unless
`video_size` is given, accepts any size that the driver substitutes, and returns a corrupt buffer as an
empty packet. The packets and the decoder are PyAV's own. Time is virtual, so no test depends on the load.
"""

import errno
import threading
from collections import deque
from contextlib import contextmanager
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np

from support.processes import wait_until

BUFFER_COUNT = 32
TIME_BASE = Fraction(1, 1_000_000)
BOOT_OFFSET_S = 1000


def decode_capture_time_s(view):
    """Return the capture time that a view shows, on the clock of `FakeV4l2Device.monotonic`."""
    high, low, _ = view[0, 0].tolist()
    return BOOT_OFFSET_S + (256 * high + low) / 100


class FakeV4l2Device:
    """Replaces `av.open` and the `time` module. Capture runs until the time given to `advance`."""

    def __init__(self, *, frames_per_s=30, decode_s=0.001, sizes=((320, 240), (640, 480))):
        self.sizes, self.size = sizes, sizes[0]
        self.is_connected = True
        self.clock_offset_s = 0
        self.corrupt_indices = ()
        self.open_count = 0
        self._period_s, self._decode_s = 1 / frames_per_s, decode_s
        self._now_s = self._stop_s = BOOT_OFFSET_S
        self._changed = threading.Condition()

    def monotonic(self):
        return self._now_s

    def advance(self, duration_s, *, wait=True):
        with self._changed:
            self._stop_s = self._now_s + duration_s
            self._changed.notify()
        if wait:
            wait_until(lambda: self._now_s >= self._stop_s)

    def disconnect(self):
        with self._changed:
            self.is_connected = False
            self._changed.notify()

    @contextmanager
    def open(self, path, format, container_options):
        assert format == "v4l2"
        if not self.is_connected:
            raise av.error.FileNotFoundError(errno.ENOENT, "No such file or directory", path)
        if container_options:
            requested = tuple(map(int, container_options["video_size"].split("x")))
            self.size = min(self.sizes, key=lambda size: abs(size[0] - requested[0]))
        decoder = av.CodecContext.create("rawvideo", "r")
        decoder.width, decoder.height = self.size
        decoder.pix_fmt = "rgb24"
        self.open_count += 1
        streams = SimpleNamespace(video=[SimpleNamespace(codec_context=decoder)])
        yield SimpleNamespace(streams=streams, demux=lambda video: self._read_packets(decoder))

    def _read_packets(self, decoder):
        queue, start_s, index = deque(), self._now_s, 0
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._now_s < self._stop_s or not self.is_connected)
            if not self.is_connected:
                raise av.error.OSError(errno.ENODEV, "No such device")
            if not queue:
                self._now_s = max(self._now_s, start_s + index * self._period_s)
            while (capture_time_s := start_s + index * self._period_s) <= self._now_s:
                if len(queue) < BUFFER_COUNT:
                    queue.append((capture_time_s, index in self.corrupt_indices))
                index += 1
            yield self._create_packet(decoder, *queue.popleft())

    def _create_packet(self, decoder, capture_time_s, is_corrupt):
        color = (*divmod(round(100 * (capture_time_s - BOOT_OFFSET_S)), 256), 0)
        data = b"" if is_corrupt else np.array(color, np.uint8).tobytes() * (decoder.width * decoder.height)
        packet = av.Packet(data) if data else av.Packet()
        packet.pts, packet.time_base = round((capture_time_s + self.clock_offset_s) / TIME_BASE), TIME_BASE

        def decode():
            self._now_s += self._decode_s
            return decoder.decode(packet)

        return SimpleNamespace(size=packet.size, pts=packet.pts, time_base=TIME_BASE, decode=decode)
