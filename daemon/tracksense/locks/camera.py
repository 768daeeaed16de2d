"""Video frames through PyAV, from a file or a V4L2 device."""

import threading
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from tracksense.locks.crops import (
    CameraError,
    Crops,
    FrameSize,
    Image,
    check_crops,
    check_frame_size,
    extract_view,
    format_frame_size,
)

MAX_FRAME_OFFSET_S = 0.25  # between a peak and its frame
MIN_VIEW_INTERVAL_S = 0.03
MAX_BUFFERED_VIEWS = 200  # at least 6 s; `PeakFinder` returns a peak up to 3.3 s after it
MAX_TIMESTAMP_ERROR_S = 60  # more than any queue holds, so the timestamp is on another clock
REOPEN_INTERVAL_S = 1.0
FRAME_TIMEOUT_S = 5.0


@contextmanager
def _open_video(
    source: str, container_format: str | None = None, options: dict[str, str] | None = None
) -> Iterator[InputContainer]:
    try:
        with av.open(source, format=container_format, container_options=options) as container:
            if not container.streams.video:
                raise CameraError(f"{source}: has no video stream; choose a video file or a camera")
            if not (decoder := container.streams.video[0].codec_context):
                raise CameraError(f"{source}: the video codec is not supported; use H.264 or MJPEG")
            decoder.thread_count = 1
            yield container
    except av.FFmpegError as error:
        raise CameraError(
            f"{source}: cannot read video ({error.strerror}); check the path, and the file or the camera"
        ) from error


def _convert_frame(frame: av.VideoFrame, crops: Crops, source: str) -> Image:
    image = frame.to_ndarray(format="rgb24", threads=1).astype(np.uint8, copy=False)
    return extract_view(image, crops, source)


def _find_nearest[T](timed_items: Iterable[tuple[float, T]], time_s: float) -> T | None:
    """Return the item whose time is nearest to `time_s`, or None if none is within `MAX_FRAME_OFFSET_S`."""
    nearest = min(timed_items, key=lambda pair: abs(pair[0] - time_s), default=None)
    return nearest[1] if nearest and abs(nearest[0] - time_s) <= MAX_FRAME_OFFSET_S else None


class VideoFile:
    """A video whose first frame is simultaneous with the recording's first sample."""

    def __init__(self, path: Path, crops: Crops, expected_size: FrameSize | None = None) -> None:
        self._source, self._crops = str(path.absolute()), crops
        with _open_video(self._source) as container:
            stream = container.streams.video[0]
            self.frame_size = (stream.codec_context.width, stream.codec_context.height)
            check_frame_size(self.frame_size, expected_size, self._source)
            check_crops(crops, *self.frame_size, self._source)
            # The header of a truncated file overstates its duration, so measure it from the packets.
            times_s = [float(p.pts * p.time_base) for p in container.demux(stream) if p.pts is not None]
        if not times_s:
            raise CameraError(f"{self._source}: the frames have no timestamps; save it as MP4 or Matroska")
        self._duration_s = max(times_s) - min(times_s)

    def require_duration(self, duration_s: float) -> None:
        """Raise `CameraError` if the video ends before a recording of `duration_s` does."""
        if self._duration_s + MAX_FRAME_OFFSET_S < duration_s:
            raise CameraError(
                f"{self._source}: the video ends at {self._duration_s:.2f} s but the audio at "
                f"{duration_s:.2f} s; give the video of the whole cycle, or no video"
            )

    def check_frames(self) -> str:
        """Return a one-line status. The constructor has already validated the file."""
        return f"{self._source}: {self._duration_s:.1f} s of video"

    def create_frame_source(self) -> _FileFrameSource:
        return _FileFrameSource(self._source, self._crops)


class _FileFrameSource:
    """Decodes a file sequentially, up to the first frame after each requested time."""

    def __init__(self, source: str, crops: Crops) -> None:
        self._source, self._crops = source, crops
        self._frames = self._decode_frames()
        self._recent_frames: deque[tuple[float, av.VideoFrame]] = deque(maxlen=2)

    def update_audio_position(self, position_s: float) -> None:
        """Do nothing: a file's timestamps are already on the audio's time axis."""

    def get_view(self, time_s: float) -> Image:
        recent = self._recent_frames
        while (not recent or recent[-1][0] < time_s) and (timed_frame := next(self._frames, None)):
            recent.append(timed_frame)
        if (frame := _find_nearest(recent, time_s)) is None:
            raise CameraError(
                f"{self._source}: no frame at {time_s:.2f} s; give the video of the whole cycle"
            )
        return _convert_frame(frame, self._crops, self._source)

    def finish(self) -> None:
        self._frames.close()

    def _decode_frames(self) -> Generator[tuple[float, av.VideoFrame]]:
        with _open_video(self._source) as container:
            start_s = None
            for frame in container.decode(video=0):
                if frame.time is not None:  # a frame without a timestamp cannot be matched to a peak
                    start_s = frame.time if start_s is None else start_s
                    yield frame.time - start_s, frame


class LiveCamera:
    """Buffers the most recent views on a background thread, and reopens the device after each failure.

    Parameters
    ----------
    frame_size
        Requested from the device, and required of each frame. Without it FFmpeg takes the device's current
        size, which a reconnection or another program changes; so if it is None, the first usable frame
        sets it.
    """

    def __init__(self, device: str, crops: Crops, frame_size: FrameSize | None = None) -> None:
        self._device, self._crops, self._frame_size = device, crops, frame_size
        self._views: deque[tuple[float, Image]] = deque(maxlen=MAX_BUFFERED_VIEWS)
        self._error_message: str | None = None
        self._has_status = threading.Event()
        self._closed = threading.Event()
        threading.Thread(target=self._run_capture_loop, name="camera", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def require_duration(self, duration_s: float) -> None:
        raise CameraError(
            f"{self._device}: a live camera cannot be used with recorded audio; give the cycle's video file"
        )

    def check_frames(self) -> str:
        """Wait for the first frame and return a one-line status; raise `CameraError` if none arrives."""
        self._has_status.wait(FRAME_TIMEOUT_S)
        if self._error_message:
            raise CameraError(self._error_message)
        if not self._views or time.monotonic() - self._views[-1][0] > FRAME_TIMEOUT_S:
            raise CameraError(f"{self._device}: no frame for {FRAME_TIMEOUT_S:g} s; check the camera")
        return f"{self._device}: frames arrive, and every crop is inside them"

    def create_frame_source(self) -> _LiveFrameSource:
        return _LiveFrameSource(self)

    def get_nearest_view(self, monotonic_s: float) -> Image:
        """Return the view nearest to `monotonic_s`, a value of `time.monotonic`, or raise `CameraError`."""
        if (view := _find_nearest(self._views.copy(), monotonic_s)) is None:
            raise CameraError(
                self._error_message
                or f"{self._device}: no frame within {MAX_FRAME_OFFSET_S} s of the audio; check the camera"
            )
        return view

    def _run_capture_loop(self) -> None:
        while not self._closed.is_set():
            try:
                self._capture_frames()
            except CameraError as error:
                self._error_message = str(error)
            self._has_status.set()
            self._closed.wait(REOPEN_INTERVAL_S)

    def _capture_frames(self) -> None:
        options = {"video_size": format_frame_size(self._frame_size)} if self._frame_size else None
        with _open_video(self._device, "v4l2", options) as container:
            for packet in container.demux(video=0):
                if self._closed.is_set():
                    return
                # A corrupt buffer arrives as an empty packet, which would put the decoder into flush mode.
                if not packet.size or packet.pts is None:
                    continue
                is_intra_only = container.streams.video[0].codec_context.codec.intra_only
                if is_intra_only and not self._needs_frame(float(packet.pts * packet.time_base)):
                    continue
                for frame in packet.decode():
                    if frame.time is not None and self._needs_frame(frame.time):
                        self._store_frame(frame, frame.time)

    def _needs_frame(self, capture_time_s: float) -> bool:
        """Limit the frame rate, and lower it while frames are late, so that the driver's queue drains.

        V4L2 stamps each frame with `CLOCK_MONOTONIC` at capture. The time at which we read it is useless,
        since dozens of frames may be queued.
        """
        age_s = time.monotonic() - capture_time_s
        if abs(age_s) > MAX_TIMESTAMP_ERROR_S:
            raise CameraError(
                f"{self._device}: frame timestamps differ from the monotonic clock by {abs(age_s):.0f} s; "
                "use a camera whose driver gives monotonic timestamps, such as uvcvideo"
            )
        interval_s = MAX_FRAME_OFFSET_S if age_s > MAX_FRAME_OFFSET_S else MIN_VIEW_INTERVAL_S
        return not self._views or capture_time_s - self._views[-1][0] >= interval_s

    def _store_frame(self, frame: av.VideoFrame, capture_time_s: float) -> None:
        size = (frame.width, frame.height)
        check_frame_size(size, self._frame_size, self._device)  # a driver substitutes sizes without an error
        self._views.append((capture_time_s, _convert_frame(frame, self._crops, self._device)))
        self._frame_size, self._error_message = size, None
        self._has_status.set()


class _LiveFrameSource:
    """Maps the cycle's sample times to the monotonic clock.

    Audio latency is never negative, so the minimum of (arrival time - audio position) over all blocks is
    the best estimate of the cycle's start. An estimate that keeps decreasing means that the audio arrives
    faster than real time, so it is not live.
    """

    def __init__(self, camera: LiveCamera) -> None:
        self._camera = camera
        self._start_s = np.inf
        self._max_used_start_s = -np.inf

    def update_audio_position(self, position_s: float) -> None:
        self._start_s = min(self._start_s, time.monotonic() - position_s)

    def get_view(self, time_s: float) -> Image:
        self._max_used_start_s = max(self._max_used_start_s, self._start_s)
        return self._camera.get_nearest_view(self._start_s + time_s)

    def finish(self) -> None:
        if (offset_s := self._max_used_start_s - self._start_s) > MAX_FRAME_OFFSET_S:
            raise CameraError(
                f"audio and video are {offset_s:.2f} s out of sync (limit {MAX_FRAME_OFFSET_S} s); "
                "check the CPU load"
            )
