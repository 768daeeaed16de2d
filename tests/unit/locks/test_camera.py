from contextlib import ExitStack, closing
from types import SimpleNamespace

import numpy as np
import pytest

from support.processes import wait_until
from support.v4l2 import FakeV4l2Device, decode_capture_time_s
from tracksense.errors import UserError
from tracksense.locks import camera
from tracksense.locks.camera import LiveCamera, VideoFile
from tracksense.locks.crops import CameraError, reorder_crops
from tracksense_model.locks.simulation.video import FRAMES_PER_S, HEIGHT, WIDTH, write_video

CROPS = {"left": (0, 0), "right": (156, 28)}


@pytest.fixture
def video(tmp_path):
    """A 2 s video. The left half's gray level is 8 times the frame index, and the right half is white."""

    def render_frame(time_s):
        image = np.full((HEIGHT, WIDTH, 3), 255, np.uint8)
        image[:, : WIDTH // 2] = 8 * round(time_s * FRAMES_PER_S)
        return image

    write_video(tmp_path / "cycle.mp4", SimpleNamespace(render_frame=render_frame), 2)
    return tmp_path / "cycle.mp4"


def test_view_is_the_concatenated_crops_of_the_nearest_frame(video):
    frame_source = VideoFile(video, CROPS).create_frame_source()
    for time_s, frame_index in ((0, 0), (0.03, 0), (0.04, 1), (1.01, 15), (1.02, 15), (1.99, 29)):
        view = frame_source.get_view(time_s)
        assert view.shape == (100, 200, 3)
        assert round(view[:, :100].mean() / 8) == frame_index
        assert view[:, 100:].min() > 240
    with pytest.raises(CameraError, match=r"no frame at 2\.50 s"):
        frame_source.get_view(2.5)


def test_video_shorter_than_the_audio_is_rejected(video):
    VideoFile(video, CROPS).require_duration(2)
    with pytest.raises(CameraError, match=r"video ends at 1\.93 s but the audio at 3\.00 s"):
        VideoFile(video, CROPS).require_duration(3)


@pytest.mark.parametrize("corner", [(157, 0), (0, 29), (-1, 0)])
def test_crop_outside_the_frame_is_rejected(video, corner):
    with pytest.raises(CameraError, match=r"crop of left .* outside the 256x128 frame"):
        VideoFile(video, {"left": corner})


def test_corrupt_or_missing_video_error_names_the_file(video):
    video.write_bytes(video.read_bytes()[:500])
    for path in (video, video.with_name("missing.mp4")):
        with pytest.raises(CameraError, match=f"{path.name}: cannot read video"):
            VideoFile(path, CROPS)


def test_unsupported_codec_is_reported(video):
    video.write_bytes(video.read_bytes().replace(b"avc1", b"none").replace(b"avcC", b"none"))
    with pytest.raises(CameraError, match=f"{video.name}: the video codec is not supported"):
        VideoFile(video, CROPS)


def test_crops_are_reordered_and_must_match_the_connectors():
    assert list(reorder_crops({"B": (1, 1), "a": (2, 2)}, ["a", "b"]).items()) == [
        ("a", (2, 2)),
        ("b", (1, 1)),
    ]
    with pytest.raises(UserError, match="crops are for a, c; give exactly one crop for each of a, b"):
        reorder_crops({"a": (1, 1), "c": (2, 2)}, ["a", "b"])


def test_video_of_another_size_than_the_models_is_rejected(video):
    assert VideoFile(video, CROPS, (WIDTH, HEIGHT)).frame_size == (256, 128)
    with pytest.raises(CameraError, match="frame size is 256x128, but the crops are for 640x480"):
        VideoFile(video, CROPS, (640, 480))


@pytest.fixture
def open_camera(monkeypatch):
    """Return a function that starts a `LiveCamera` on a `FakeV4l2Device`."""
    monkeypatch.setattr(camera, "REOPEN_INTERVAL_S", 0.01)
    with ExitStack() as stack:

        def start_camera(device, frame_size=None):
            monkeypatch.setattr(camera.av, "open", device.open)
            monkeypatch.setattr(camera, "time", device)
            stack.callback(device.disconnect)
            return stack.enter_context(closing(LiveCamera("mock-camera", CROPS, frame_size)))

        yield start_camera


def get_error_message(live):
    try:
        live.check_frames()
    except CameraError as error:
        return str(error)
    return ""


@pytest.mark.parametrize(
    ("frames_per_s", "decode_s", "max_offset_s"), [(30, 0.001, 0.025), (120, 0.001, 0.025), (30, 0.1, 0.15)]
)
def test_live_view_shows_the_requested_time_on_a_fast_or_slow_board(
    open_camera, frames_per_s, decode_s, max_offset_s
):
    device = FakeV4l2Device(frames_per_s=frames_per_s, decode_s=decode_s)
    live = open_camera(device)
    device.advance(10)
    for age_s in np.arange(0.5, 4, 0.07):  # up to the peak finder's maximum delay
        time_s = device.monotonic() - age_s
        assert abs(decode_capture_time_s(live.get_nearest_view(time_s)) - time_s) <= max_offset_s


def test_corrupt_buffer_is_skipped_without_reopening_the_device(open_camera):
    device = FakeV4l2Device()
    device.corrupt_indices = {0, 5}
    live = open_camera(device)
    device.advance(1)
    assert (get_error_message(live), device.open_count) == ("", 1)


def test_timestamps_on_the_wall_clock_are_reported(open_camera):
    device = FakeV4l2Device()
    device.clock_offset_s = 1_800_000_000
    live = open_camera(device)
    device.advance(1, wait=False)
    assert "differ from the monotonic clock by 1800000000 s" in get_error_message(live)


def test_live_camera_requests_the_models_frame_size(open_camera):
    device = FakeV4l2Device()
    live = open_camera(device, (640, 480))
    device.advance(0.2)
    assert (get_error_message(live), device.size) == ("", (640, 480))


def test_frame_size_substituted_by_the_driver_is_reported(open_camera):
    device = FakeV4l2Device()
    live = open_camera(device, (1280, 720))
    device.advance(1, wait=False)
    assert "frame size is 640x480, but the crops are for 1280x720" in get_error_message(live)


def test_live_camera_is_reopened_in_the_same_size_after_a_disconnection(open_camera):
    device = FakeV4l2Device()
    live = open_camera(device)
    device.advance(0.2)
    device.disconnect()
    wait_until(lambda: "No such file" in get_error_message(live))
    device.size, device.is_connected = (640, 480), True
    device.advance(0.2)
    assert (get_error_message(live), device.size) == ("", (320, 240))


def test_path_that_is_no_camera_is_reported_by_the_real_v4l2_demuxer(video):
    with closing(LiveCamera(str(video), CROPS, (640, 480))) as live:
        assert f"{video.name}: cannot read video" in get_error_message(live)


def test_live_sync_uses_minimum_latency_and_rejects_audio_faster_than_real_time(monkeypatch):
    clock = SimpleNamespace(now_s=0)
    monkeypatch.setattr(camera, "time", SimpleNamespace(monotonic=lambda: clock.now_s))
    frame_source = LiveCamera.create_frame_source(
        SimpleNamespace(get_nearest_view=lambda monotonic_s: monotonic_s)
    )
    for clock.now_s, position_s in ((100.6, 0.5), (101.02, 1.0), (102.4, 1.5)):  # the last block is late
        frame_source.update_audio_position(position_s)
    assert frame_source.get_view(1.2) == pytest.approx(101.22)
    frame_source.finish()
    frame_source.update_audio_position(10)
    with pytest.raises(CameraError, match="out of sync"):
        frame_source.finish()
