"""Unfinished and fatal recordings, a full disk and a damaged outbox."""

import os
import shutil
import subprocess
import time
import uuid
import wave
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from support.broker import get_problem_codes
from support.daemon_process import DaemonProcess
from support.fake_model import HANGS, KILLS
from support.processes import wait_until
from support.pulseaudio import generate_noise, write_audio, write_laps
from tracksense.demo import find_free_port


def write_unfinished(recorder, *parts):
    (recorder.data / "unfinished").mkdir(parents=True, exist_ok=True)
    second = len(recorder.list_recordings("unfinished"))
    return write_audio(recorder.data / "unfinished" / f"20270102T08150{second}Z_{uuid.uuid4()}.wav", *parts)


def test_killed_run_keeps_its_id_vin_and_audio(start_daemon, recorder, subscriber):
    start_daemon()
    run_id = subscriber.send_command("start", vin="CAR1")["run_id"]
    recorder.wait_for_audio(0.5)
    recorder.kill()
    recorder.start()

    (result,) = subscriber.wait_for_results(1)
    assert (result["run_id"], result["vin"], get_problem_codes(result)) == (run_id, "CAR1", ["interrupted"])
    with wave.open(str(recorder.list_recordings("recordings")[0])) as repaired:
        assert repaired.getnframes() / 22050 == pytest.approx(result["duration_s"], abs=0.001)
    assert result["duration_s"] >= 0.4


def test_truncated_or_fatal_recording_is_set_aside_and_blocks_no_other(recorder, subscriber):
    truncated = write_unfinished(recorder, generate_noise(1))
    truncated.write_bytes(truncated.read_bytes()[:20])
    fatal = write_unfinished(recorder, generate_noise(1), np.int16([KILLS]))
    write_unfinished(recorder, generate_noise(1))
    assert [recorder.launch().wait() for _ in range(3)] == [-9] * 3
    recorder.start()

    assert [result["verdict"] for result in subscriber.wait_for_results(3)] == [
        "rejected",
        "rejected",
        "suspect",
    ]
    assert {path.name for path in recorder.list_recordings("set-aside")} == {truncated.name, fatal.name}
    assert subscriber.wait_for_status(lambda status: status["disk"]["set_aside"])["disk"]["set_aside"] == 2


def test_watchdog_is_fed_until_the_analysis_hangs(start_daemon, recorder, subscriber, sound_server, tmp_path):
    def count_feeds_during(duration_s):
        initial_count, deadline_s = recorder.notifications.count("WATCHDOG=1"), time.monotonic() + duration_s
        while time.monotonic() < deadline_s:
            subscriber.send_command("resend", from_sequence=1)  # the reply proves that the main loop runs
            time.sleep(0.05)
        return recorder.notifications.count("WATCHDOG=1") - initial_count

    recorder.environment["WATCHDOG_USEC"] = "3000000"  # fed every 0.375 s, unless stalled for 1.5 s
    start_daemon()
    subscriber.send_command("start")
    wait_until(lambda: count_feeds_during(1) >= 2, "the watchdog to be fed during a run")
    sound_server.play(write_audio(tmp_path / "drive.wav", np.full(11025, HANGS, np.int16)))
    wait_until(lambda: count_feeds_during(1) == 0, "the feeding to stop")
    assert count_feeds_during(1) == 0


def test_quota_removes_oldest_recordings_and_no_result(recorder, subscriber, tmp_path):
    shift = write_laps(tmp_path / "shift.wav", 6)
    assert recorder.play_file(shift, recorder={"trigger": "auto"}, storage={"quota_mb": 0.15}) == 0
    assert len(subscriber.wait_for_results(6)) == 6
    assert sum(path.stat().st_size for path in recorder.list_recordings("recordings")) == 2 * 70604


def test_damaged_outbox_is_set_aside_and_a_new_stream_begins(recorder, subscriber, tmp_path):
    drive = write_audio(tmp_path / "drive.wav", generate_noise(1))
    assert recorder.play_file(drive) == 0
    with (recorder.data / "outbox.sqlite3").open("r+b") as database:
        database.seek(4096 * 3)
        database.write(b"\xff" * 20000)
    assert recorder.play_file(drive) == 0

    first, second = subscriber.wait_for_results(2)
    assert first["stream_id"] != second["stream_id"] and second["sequence"] == 1
    assert len(list(recorder.data.glob("damaged-*"))) == 1
    assert "damaged" in subscriber.wait_for_status(connection="stopped")["disk"]["error"]


def test_damaged_result_without_a_copy_is_rebuilt_from_its_recording(recorder, broker, subscriber, tmp_path):
    recorder.configure(audio={"device": None, "file": write_laps(tmp_path / "shift.wav", 2)})
    recorder.configure(recorder={"trigger": "auto"}, mqtt={"port": find_free_port()}).start()
    recorder.wait_for_local_status(lambda local: local["status"]["backlog"]["waiting"] == 2)
    recorder.stop()
    shutil.rmtree(recorder.data / "undelivered")
    database = recorder.data / "outbox.sqlite3"
    database.write_bytes(database.read_bytes().replace(b'"sequence":1,', b'"sequence":3,'))
    recorder.configure(audio={"device": "headrest", "file": None}, mqtt={"port": broker.port}).start()

    intact, rebuilt = subscriber.wait_for_results(2)
    assert (rebuilt["sequence"], rebuilt["stream_id"], intact["sequence"]) == (1, intact["stream_id"], 2)
    assert (get_problem_codes(rebuilt), rebuilt["segments"]) == (["rebuilt"], intact["segments"])
    subscriber.wait_for_status(lambda status: "segments message 1" in (status["disk"]["error"] or ""))


def test_fatal_exception_is_logged_and_exits_with_status_1(start_daemon, recorder, subscriber):
    recorder.environment["FAKE_BREAK_RUN_WRITER"] = "1"
    start_daemon()
    recorder.send("start")
    assert recorder.wait() == 1
    assert "CRITICAL the recorder stops" in recorder.log and "ZeroDivisionError" in recorder.log


def test_second_daemon_on_the_same_directory_is_rejected(recorder, broker, sound_server, tmp_path):
    recorder.start()
    with DaemonProcess(tmp_path / "duplicate", broker.port, sound_server) as duplicate:
        assert duplicate.configure(storage={"directory": recorder.data}).launch().wait() == 1
        assert "another tracksense is using" in duplicate.log


@pytest.fixture
def start_with_mount(recorder):
    """Start the daemon with a private mount on its storage directory, and return the path to that."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "mount", "-t", "tmpfs", "disk", recorder.directory], check=False).returncode:
        pytest.skip("this machine allows no mount namespace")
    recorder.data.mkdir()

    def start(options):
        recorder.start(*unshare, "sh", "-c", f'mount {options} {recorder.data} && exec "$@"', "sh")
        return Path(f"/proc/{recorder.process.pid}/root{recorder.data}")

    return start


SMALL_DISK = "-t tmpfs -o size=4m disk"


def fill_disk(disk):
    with suppress(OSError), (disk / "logs").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def fill_disk_and_log(disk, subscriber):
    """Storing command ids uses the space that is left within SQLite's log."""
    fill_disk(disk)
    for _ in range(60):
        subscriber.send_command("resend", id=str(uuid.uuid4()), from_sequence=1000)
        time.sleep(0.011)  # stay below the rate limit


def test_full_disk_still_commits_results_and_updates_the_status(start_with_mount, subscriber):
    disk = start_with_mount(SMALL_DISK)
    stream_id = subscriber.wait_for_status(lambda status: status["microphone"]["ok"])["stream_id"]
    for count in (1, 2):
        fill_disk_and_log(disk, subscriber)
        subscriber.send_command("start", vin=f"CAR{count}")
        subscriber.send_command("stop")
        assert subscriber.wait_for_results(count)[-1]["stream_id"] == stream_id  # not that of the fallback

    fill_disk(disk)
    subscriber.send_command("vehicle", vin="NEXT")
    wait_until(lambda: '"next_vin":"NEXT"' in (disk / "status.json").read_text(), "the status file")


def test_without_a_reserve_results_are_sent_from_memory_until_space_is_freed(start_with_mount, subscriber):
    def record(vin):
        subscriber.send_command("start", vin=vin)
        subscriber.send_command("stop")

    disk = start_with_mount(SMALL_DISK)
    subscriber.wait_for_status(lambda status: status["microphone"]["ok"])
    os.truncate(disk / "outbox-reserve", 0)
    fill_disk_and_log(disk, subscriber)
    subscriber.wait_for_status(lambda status: "memory only" in (status["disk"]["error"] or ""))
    record("FULL")
    subscriber.wait_for_results(1)
    (disk / "logs").unlink()
    record("FREED")

    full, freed = subscriber.wait_for_results(2)
    assert (full["vin"], freed["vin"]) == ("FULL", "FREED") and full["stream_id"] != freed["stream_id"]
    subscriber.wait_for_status(lambda status: not status["disk"]["error"])


@pytest.mark.parametrize("ending", ["stop", "kill"])  # the latter leaves a write-ahead log
def test_read_only_storage_delivers_the_backlog_and_continues_from_memory(
    start_with_mount, recorder, broker, subscriber, ending
):
    recorder.queue_results(2).configure(mqtt={"port": find_free_port()}).start()
    getattr(recorder, ending)()
    recorder.configure(mqtt={"port": broker.port})
    start_with_mount(f"--bind -o ro {recorder.data}")
    status = subscriber.wait_for_status(lambda status: status["microphone"]["ok"])
    subscriber.send_command("start", vin="CAR1")
    subscriber.send_command("stop")

    first, second, new = subscriber.wait_for_results(3)
    assert (first["sequence"], second["sequence"], new["vin"]) == (1, 2, "CAR1")
    assert new["stream_id"] != first["stream_id"] and "read-only storage" in status["disk"]["error"]

    subscriber.send_command("start", vin="LOST")
    broker.stop()
    assert recorder.stop() == 1
    assert '"vin":"LOST"' in recorder.log and "were neither stored nor delivered" in recorder.log


def test_reserve_is_kept_free(start_with_mount, recorder, subscriber, tmp_path):
    recorder.configure(storage={"reserve_mb": 10})
    disk = start_with_mount(SMALL_DISK)
    subscriber.wait_for_status(lambda status: status["microphone"]["ok"])
    subscriber.send_command("start")
    subscriber.send_command("stop")

    subscriber.wait_for_results(1)
    assert "reserve_mb" in subscriber.wait_for_status(lambda status: status["disk"]["error"])["disk"]["error"]
    assert list(disk.rglob("*.wav")) == []
