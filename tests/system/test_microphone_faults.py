"""Faults that the driver does not report, through real PortAudio: in the run, the status and `check`."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile

from support.broker import get_problem_codes
from support.daemon_process import DaemonProcess, run_cli
from support.faulty_sound_card import drop_blocks, fail_initialization, inject_fault, scale_clock
from support.processes import TIMEOUT_S
from support.pulseaudio import RATE_HZ, generate_noise, write_audio


def run_microphone_check(recorder):
    arguments = "check", "--config", recorder.config, "--only", "microphone"
    return run_cli(*arguments, environment=recorder.get_cli_environment())


@pytest.fixture
def idle_recorder(tmp_path, broker, sound_server):
    """A second config that no daemon runs on, so that `check` opens the microphone itself."""
    with DaemonProcess(tmp_path / "idle", broker.port, sound_server) as recorder:
        yield recorder.configure(model={"path": None})


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("wrong_sample_rate", "fewer than the 22050 samples per second"),
        ("repeated_audio", "the same samples repeatedly"),
        ("low_level", "too low to analyze"),
    ],
)
def test_fault_flags_the_run_and_shows_in_status_and_check(
    start_daemon, recorder, idle_recorder, subscriber, sound_server, tmp_path, code, expected
):
    samples = generate_noise(90)
    if code == "wrong_sample_rate":
        inject_fault(recorder, scale_clock, 0.92)
        inject_fault(idle_recorder, scale_clock, 0.92)
    elif code == "repeated_audio":
        for start in range(RATE_HZ, len(samples) - 5 * RATE_HZ, 5 * RATE_HZ):
            samples[start : start + 4 * RATE_HZ] = np.resize(samples[start : start + 1024], 4 * RATE_HZ)
    else:
        samples = samples // 10 // 256  # an ordinary road, shifted by 8 bits
    with (
        sound_server.play_in_background(write_audio(tmp_path / "cabin.wav", samples)),
        ThreadPoolExecutor() as pool,
    ):
        direct_check = pool.submit(run_microphone_check, idle_recorder)
        start_daemon()
        subscriber.send_command("start")
        status = subscriber.wait_for_status(lambda status: status["microphone"]["error"])["microphone"]
        recorder.wait_for_audio(3)
        subscriber.send_command("stop")
        (result,) = subscriber.wait_for_results(1)
        checks = run_microphone_check(recorder), direct_check.result()
    assert expected in status["error"] and not status["ok"]
    assert (result["verdict"], set(get_problem_codes(result))) == ("suspect", {code})
    for check in checks:
        assert check.returncode == 1 and expected in check.stdout


def test_unreported_loss_is_flagged_and_later_times_stay_right(
    start_daemon, recorder, subscriber, sound_server, tmp_path
):
    trigger, samples = tmp_path / "drop", generate_noise(60)
    inject_fault(recorder, drop_blocks, str(trigger), 3)
    with sound_server.play_in_background(write_audio(tmp_path / "cabin.wav", samples)):
        start_daemon()
        recorder.wait_for_local_status(
            lambda local: (local["status"]["microphone"]["level_dbfs"] or -99) > -17
        )
        subscriber.send_command("start")
        recorder.wait_for_audio(0.5)
        trigger.touch()
        recorder.wait_for_audio(4)
        subscriber.send_command("stop")
        (result,) = subscriber.wait_for_results(1)
    (gap,) = result["problems"]
    assert gap["code"] == "dropped_audio" and gap["end_s"] - gap["start_s"] == pytest.approx(1.5, abs=0.05)
    stored = soundfile.read(recorder.wait_for_recording(result), dtype="int16")[0]
    first, last = (samples.tobytes().index(part.tobytes()) // 2 for part in (stored[:8], stored[-8:]))
    assert (last + 8 - first) / RATE_HZ == pytest.approx(len(stored) / RATE_HZ, abs=0.05)


def test_stall_that_the_sound_server_buffers_is_no_fault(
    start_daemon, recorder, subscriber, sound_server, tmp_path
):
    with sound_server.play_in_background(write_audio(tmp_path / "cabin.wav", generate_noise(60))):
        start_daemon()
        subscriber.send_command("start")
        recorder.wait_for_audio(0.5)
        with recorder.freeze():
            time.sleep(1.5)
        recorder.wait_for_audio(4)
        subscriber.send_command("stop")
        assert subscriber.wait_for_results(1)[0]["problems"] == []


PRINT_FIRST_BLOCK = """
import queue, sys
from tracksense.audio.microphone import Microphone
blocks = queue.SimpleQueue()
microphone = Microphone("headrest", 1, 22050, 0.5, lambda block: blocks.empty() and not blocks.put(block))
microphone.start()
sys.stdout.buffer.write(blocks.get(timeout=30).samples.tobytes())
microphone.close()
"""


@pytest.mark.parametrize("native_rate_hz", [48000, 22050])
def test_alsa_plug_neither_resamples_nor_mixes_channels(sound_server, tmp_path, native_rate_hz):
    """The real `plug`, over a stereo file: it delivers nothing over PulseAudio."""
    stereo = np.stack([generate_noise(5, seed) for seed in (1, 2)], axis=1)
    stereo.tofile(tmp_path / "raw")
    card = f'type file; slave.pcm {{ type null }}; file "/dev/null"; infile "{tmp_path}/raw"'
    card_format = f"rate {native_rate_hz}; channels 2; format S16_LE"
    (sound_server.directory / ".asoundrc").write_text(
        f"pcm.headrest {{ type plug; slave {{ pcm {{ {card} }} {card_format} }} }}"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", PRINT_FIRST_BLOCK],
        env=os.environ | sound_server.environment,
        timeout=TIMEOUT_S,
    )
    np.testing.assert_array_equal(np.frombuffer(output, np.float32) * 32768, stereo[: native_rate_hz // 2, 0])


def test_silent_channel_names_the_channel_with_sound(recorder, subscriber, sound_server, tmp_path):
    sound_server.kill()
    sound_server.start(channels=2)
    recorder.environment["FAKE_SILENT_AFTER_S"] = "2"
    with sound_server.play_in_background(
        write_audio(tmp_path / "right.wav", np.outer(generate_noise(60), np.int16([0, 1])))
    ):
        recorder.start()
        subscriber.wait_for_status(
            lambda status: "set audio.channel = 2" in (status["microphone"]["error"] or "")
        )


def test_portaudio_without_its_server_delivers_the_backlog_and_recovers(recorder, subscriber, tmp_path):
    (flag := tmp_path / "no-server").touch()
    inject_fault(recorder, fail_initialization, str(flag))
    recorder.queue_results(1).start()
    subscriber.wait_for_results(1)
    subscriber.wait_for_status(
        lambda status: "cannot start PortAudio" in (status["microphone"]["error"] or "")
    )
    check = run_microphone_check(recorder)
    assert "FAULT cannot start PortAudio" in check.stdout and "Traceback" not in check.stderr + recorder.log

    flag.unlink()
    subscriber.wait_for_status(lambda status: status["microphone"]["ok"])
