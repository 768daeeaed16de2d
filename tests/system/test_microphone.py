"""Missing, unplugged, hung, overflowing and wrongly formatted microphones, through real PortAudio."""

import os
import signal

import numpy as np
import pytest
import soundfile

from support.daemon_process import run_cli
from support.processes import wait_until
from support.pulseaudio import generate_noise, write_audio


def test_a_missing_microphone_is_waited_for_and_no_other_is_used(
    start_daemon, record_run, recorder, subscriber, sound_server
):
    asoundrc = sound_server.directory / ".asoundrc"
    original = asoundrc.read_text()
    asoundrc.write_text(original.replace("headrest", "webcam"))
    recorder.start()
    error = subscriber.wait_for_status(lambda status: status["microphone"]["error"])["microphone"]["error"]
    assert 'audio.device = "headrest"' in error and "webcam" in error
    assert subscriber.send_command("start")["reason"] == "there is no microphone"

    asoundrc.write_text(original.replace("headrest", "another_card") + original)
    assert (
        subscriber.wait_for_status(lambda status: status["microphone"]["ok"])["microphone"]["name"]
        == "headrest"
    )
    assert record_run() == subscriber.wait_for_results(1)[0]["run_id"]


def test_an_unplugged_microphone_ends_its_run_and_is_reopened(
    start_daemon, record_run, recorder, subscriber, sound_server
):
    recorder.environment["WATCHDOG_USEC"] = "8000000"
    start_daemon()
    subscriber.send_command("start")
    recorder.wait_for_audio(0.2)
    sound_server.kill()
    assert [problem["code"] for problem in subscriber.wait_for_results(1)[0]["problems"]] == [
        "microphone_lost"
    ]
    subscriber.wait_for_status(lambda status: not status["microphone"]["ok"])
    fed = recorder.notifications.count("WATCHDOG=1")
    wait_until(lambda: recorder.notifications.count("WATCHDOG=1") > fed, "the watchdog to be fed")

    sound_server.start()
    subscriber.wait_for_status(lambda status: status["microphone"]["ok"])
    record_run()
    assert subscriber.wait_for_results(2)[1]["problems"] == []


def test_pending_vin_expires_when_the_microphone_is_lost(start_daemon, record_run, subscriber, sound_server):
    start_daemon()
    subscriber.send_command("vehicle", vin="CAR1")
    sound_server.kill()
    subscriber.wait_for_status(lambda status: not status["microphone"]["ok"])
    refused = subscriber.send_command("vehicle", vin="CAR2")

    sound_server.start()
    status = subscriber.wait_for_status(lambda status: status["microphone"]["ok"])
    record_run()
    assert subscriber.wait_for_results(1)[0]["vin"] is None
    assert (status["expired_vin"], refused["reason"]) == ("CAR1", "there is no microphone")


def test_a_hung_sound_driver_blocks_neither_the_result_nor_the_shutdown(
    start_daemon, recorder, subscriber, sound_server
):
    start_daemon()
    subscriber.send_command("start")
    recorder.wait_for_audio(0.2)
    with sound_server.freeze():
        assert subscriber.wait_for_results(1)[0]["problems"][0]["code"] == "microphone_lost"
        assert recorder.stop() == 0


def test_a_48_khz_stereo_microphone_gives_the_chosen_channel(
    start_daemon, recorder, subscriber, sound_server, tmp_path
):
    sound_server.kill()
    sound_server.start(rate_hz=48000, channels=2)
    recorder.environment["FAKE_ONLY_RATE_HZ"] = "48000"
    start_daemon(audio={"channel": 2})
    tones = 0.3 * np.sin(2 * np.pi * np.outer(np.arange(48000), [500, 3000]) / 48000)
    subscriber.send_command("start")
    recorder.wait_for_audio(0.1)
    sound_server.play(write_audio(tmp_path / "tones.wav", tones, np.zeros((30000, 2)), rate_hz=48000))
    subscriber.send_command("stop")

    stored, rate_hz = soundfile.read(recorder.wait_for_recording(subscriber.wait_for_results(1)[0]))
    assert "at 48000 Hz" in recorder.log and rate_hz == 22050
    assert np.abs(np.fft.rfft(stored)).argmax() * rate_hz / len(stored) == pytest.approx(3000, abs=2)
    assert np.ptp(np.flatnonzero(np.abs(stored) > 0.1)) / rate_hz == pytest.approx(1, abs=0.005)


def test_queue_overrun_is_reported_as_dropped_audio(recorder, subscriber, sound_server, tmp_path):
    """ALSA's file plugin is not paced, so it overruns the recorder's queue."""
    (tmp_path / "raw").write_bytes((generate_noise(1).repeat(2) / 32768).astype("<f4").tobytes())
    (sound_server.directory / ".asoundrc").write_text(
        f'pcm.headrest {{ type file; slave.pcm {{ type null }}; file "/dev/null"; infile "{tmp_path}/raw" }}'
    )
    recorder.configure(recorder={"max_run_s": 200}).start().send_signal(signal.SIGUSR1)

    (result,) = subscriber.wait_for_results(1)
    stored = soundfile.read(recorder.wait_for_recording(result), dtype="int16")[0]
    recorder.kill()
    gaps = [problem for problem in result["problems"] if problem["code"] == "dropped_audio"]
    assert gaps and len(stored) == 200 * 22050
    for gap in gaps:  # its times are rounded to a millisecond, which is 22 samples
        assert not stored[round(gap["start_s"] * 22050) + 12 : round(gap["end_s"] * 22050) - 12].any()


def test_a_dead_microphone_shows_in_the_status(start_daemon, subscriber, recorder, sound_server, tmp_path):
    recorder.environment["FAKE_SILENT_AFTER_S"] = "2"  # several blocks
    recorder.start()
    assert (
        "silence"
        in subscriber.wait_for_status(lambda status: status["microphone"]["error"])["microphone"]["error"]
    )
    with sound_server.play_in_background(write_audio(tmp_path / "noise.wav", generate_noise(60))):
        subscriber.wait_for_status(lambda status: status["microphone"]["ok"])


def test_missing_portaudio_gives_a_one_line_error(recorder, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import ctypes.util as util\nfind = util.find_library\n"
        "util.find_library = lambda name: None if 'portaudio' in name else find(name)\n"
    )
    recorder.configure(model={"path": None})
    done = run_cli("run", "--config", recorder.config, environment={"PYTHONPATH": os.fspath(tmp_path)})
    assert done.returncode == 1
    assert done.stderr == "tracksense: live capture needs PortAudio: sudo apt install libportaudio2\n"
