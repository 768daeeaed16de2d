"""Seeded fault injection: `PYTHONPATH=tests python tests/benchmarks/faults.py [--seed N] [TRIAL...]`.

Each trial raises AssertionError if the recorder loses or changes anything, and otherwise returns
what it counted. The test suite runs a short form of each. All use the real daemon, mosquitto and
PortAudio; all but `endurance` use the fake job.
"""

import argparse
import json
import os
import random
import re
import signal
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, nullcontext, suppress
from itertools import cycle, islice

import numpy as np
import soundfile

from support import faulty_sound_card, power_loss
from support.broker import get_problem_codes
from support.broker_proxy import FORWARD, RESET, BrokerProxy
from support.daemon_process import DaemonProcess
from support.environment import create_environment
from support.fake_model import PARTIAL, UNEXPLAINED
from support.processes import wait_until
from support.pulseaudio import RATE_HZ, generate_noise, generate_silence, write_audio, write_laps
from tracksense import resources
from tracksense.audio.files import compute_pcm_sha256, write_wav


def verify_results(recorder, subscriber):
    """Wait until the subscriber has every result that the recorder numbered, and verify them."""
    status = recorder.wait_for_local_status(
        lambda local: not local["broker_error"] and not local["status"]["backlog"]["waiting"]
    )
    count = status["status"]["last_sequence"].get("segments", 0)
    results = subscriber.wait_for_results(count)
    assert [result["sequence"] for result in results] == list(range(1, count + 1)), "a gap, or out of order"
    assert len({result["run_id"] for result in results}) == count, "a run has two results"
    for result in results:
        if "analysis_failed" not in get_problem_codes(result):
            stored = recorder.data / "recordings" / result["recording"]["name"]
            assert compute_pcm_sha256(stored, RATE_HZ) == result["recording"]["pcm_sha256"], (
                f"{stored} differs"
            )
    assert not recorder.list_recordings("unfinished")
    return results


def run_kills(count=200, seed=0):
    """SIGKILL at random moments, while the broker is at times restarted or frozen."""
    rng, faults = random.Random(seed), defaultdict(int)
    with create_environment() as (recorder, broker, subscriber, _):
        start_s = time.monotonic()
        recorder.configure(mqtt={"keepalive_s": 1}).start()
        start_up_s = time.monotonic() - start_s
        recorder.kill()
        for index in range(count):
            fault = (
                ["frozen", "restarted"][index]
                if index < 2
                else rng.choice(["frozen", "restarted", *[None] * 6])
            )
            faults[fault] += 1
            with broker.freeze() if fault == "frozen" else nullcontext():
                if index >= 2 and rng.random() < 0.2:
                    recorder.launch()
                    time.sleep(rng.uniform(0.6, 1.1) * start_up_s)  # around the opening and the recovery
                else:
                    recorder.start()
                    _send_random_signals(recorder, rng, broker if fault == "restarted" else None)
                recorder.kill()
        results = verify_results(recorder.start(), subscriber)

        published = {result["run_id"]: result for result in results}
        started = set(re.findall(r"run (\S+) started", recorder.log))
        finished = set(re.findall(r"run (\S+) ended after \S+ s; .*problems: none", recorder.log))
        assert started <= set(published), f"lost: {started - set(published)}"
        assert finished and not any(get_problem_codes(published[run_id]) for run_id in finished)
        return {
            "kills": count,
            "broker restarts": faults["restarted"],
            "frozen brokers": faults["frozen"],
            "runs": len(results),
            "interrupted": sum("interrupted" in get_problem_codes(result) for result in results),
            "set aside": len(recorder.list_recordings("set-aside")),
            "identical repeats": len(subscriber.get_payloads("segments")) - len(results),
        }


def _send_random_signals(recorder, rng, broker_to_restart):
    """Make a few runs. Half of the time, return within milliseconds of a signal, where the commits are."""
    for step in range(rng.randint(3, 8)):
        time.sleep(rng.uniform(0.02, 0.25))
        recorder.send_signal(signal.SIGUSR2 if step % 2 else signal.SIGUSR1)
        if broker_to_restart and step == 1:
            broker_to_restart.restart(*broker_to_restart.get_persistence_settings())
    time.sleep(rng.uniform(0, rng.choice([0.005, 0.3])))


def run_power_cuts(count=20, seed=0):
    """Cut the power in mid-run with a result still unsent, and restart from only what was synced."""
    rng, losses_s = random.Random(seed), []
    for _ in range(count):
        with create_environment() as (recorder, broker, subscriber, _):
            trace = recorder.directory / "trace"
            recorder.start(*power_loss.build_strace_command(trace))
            pid = recorder.wait_for_local_status()["pid"]
            try:
                subscriber.wait_for_status(lambda status: status["microphone"]["ok"])
                finished = subscriber.send_command("start", vin="FINISHED")["run_id"]
                subscriber.send_command("vehicle", vin="CUT-OFF")
                broker.stop()
                recorder.wait_for_audio(0.2)
                os.kill(pid, signal.SIGUSR2)
                recorder.wait_for_local_status(lambda local: local["status"]["backlog"]["waiting"])
                os.kill(pid, signal.SIGUSR1)
                cut_off = recorder.wait_for_local_status(lambda local: local["status"]["run_id"])["status"][
                    "run_id"
                ]
                recorder.wait_for_audio(rng.uniform(2.1, 3.1))
            finally:
                os.kill(pid, signal.SIGKILL)
            recorder.wait()
            captured_s = soundfile.info(recorder.list_recordings("unfinished")[0]).duration
            power_loss.truncate_to_synced(recorder.data, trace)

            broker.start(*broker.get_persistence_settings())
            first, second = verify_results(recorder.start(), subscriber)
            assert (first["run_id"], first["vin"], get_problem_codes(first)) == (finished, "FINISHED", [])
            assert (second["run_id"], second["vin"], get_problem_codes(second)) == (
                cut_off,
                "CUT-OFF",
                ["interrupted"],
            )
            assert second["started_at"] > first["started_at"]
            losses_s.append(captured_s - second["duration_s"])
    assert max(losses_s) <= 1.5  # the sound card may hold another 0.5 s
    return {"power cuts": count, "max audio lost s": round(max(losses_s), 2)}


def run_vin_power_cuts(count=10, seed=0):
    """Cut the power as soon as a VIN is accepted, as in a lap that is not detected yet."""
    for _ in range(count):
        with create_environment() as (recorder, _, subscriber, _):
            trace = recorder.directory / "trace"
            recorder.configure(recorder={"trigger": "auto"}).start(*power_loss.build_strace_command(trace))
            pid = recorder.wait_for_local_status()["pid"]
            try:
                subscriber.wait_for_status(lambda status: status["microphone"]["ok"])
                assert subscriber.send_command("vehicle", vin="CUT-OFF")["done"]
            finally:
                os.kill(pid, signal.SIGKILL)
            recorder.wait()
            power_loss.truncate_to_synced(recorder.data, trace)
            assert verify_vins(recorder.start(), subscriber, {"CUT-OFF"}) == {"in a result": 0, "restart": 1}
    return {"power cuts": count}


def verify_vins(recorder, subscriber, accepted_vins):
    """Verify that each accepted VIN is in exactly one message, and return the count of each outcome."""
    results = verify_results(recorder, subscriber)
    count = recorder.wait_for_local_status()["status"]["last_sequence"].get("missed", 0)
    notices = subscriber.wait_for_results(count, "missed")
    assert [notice["sequence"] for notice in notices] == list(range(1, count + 1)), "a gap, or out of order"
    vins = [message["vin"] for message in results + notices if message["vin"]]
    assert len(vins) == len(set(vins)), "a VIN is in two messages"
    assert accepted_vins <= set(vins), f"lost: {accepted_vins - set(vins)}"
    return {"in a result": len(vins) - count, **Counter(notice["reason"] for notice in notices)}


def run_vins(count=40, seed=0):
    """Send random commands with VINs, and SIGKILL the daemon within milliseconds of the last."""
    rng = random.Random(seed)
    with create_environment() as (recorder, _, subscriber, _):
        for index in range(count):
            recorder.start()
            subscriber.wait_for_status(lambda status: status["microphone"]["ok"])
            for step in range(command_count := rng.randint(3, 8)):
                command = {"action": rng.choice(["vehicle", "vehicle", "start", "stop", "cancel"])}
                if command["action"] in ("vehicle", "start"):
                    command |= dict.fromkeys(("id", "vin"), f"CAR-{index}-{step}")
                send = subscriber.send_payload if step + 1 < command_count else subscriber.publish_command
                send(json.dumps(command))
            time.sleep(rng.uniform(0, 0.01))
            recorder.kill()
            subscriber.wait_for_status(connection="lost")
        recorder.start()
        subscriber.wait_for_status()
        accepted_vins = {reply["id"] for reply in subscriber.get_messages("reply") if reply["done"]} - {None}
        return {
            "kills": count,
            "VINs": len(accepted_vins),
            **verify_vins(recorder, subscriber, accepted_vins),
        }


def run_missed_laps(count=20, seed=0):
    """Send a VIN for a lap that is drowned, muted or broken, and then drive a car that has no VIN."""
    rng, expected_vins = random.Random(seed), []
    faults = {"unexplained_audio": UNEXPLAINED, "ambiguous": PARTIAL, "microphone_fault": 0}
    with create_environment() as (recorder, _, subscriber, sound_server):

        def play(samples):
            sound_server.play(write_audio(recorder.directory / "lap.wav", samples, generate_silence(0.5)))

        recorder.configure(recorder={"trigger": "auto"}).start()
        subscriber.wait_for_status(lambda status: status["microphone"]["ok"])
        for index, (reason, peak) in enumerate(islice(cycle(faults.items()), count)):
            assert subscriber.send_command("vehicle", vin=f"MISSED-{index}")["done"]
            play(np.full(RATE_HZ // 2, peak, np.int16))
            notice = subscriber.wait_for_results(index + 1, "missed")[-1]
            assert (notice["vin"], notice["reason"]) == (f"MISSED-{index}", reason)
            expected_vins += [None] * (peak == PARTIAL)
            for vin in (None, f"CAR-{index}"):
                subscriber.wait_for_results(len(expected_vins))
                if vin:
                    subscriber.send_command("vehicle", vin=vin)
                play(generate_noise(0.3, rng.randrange(2**32)))
                expected_vins.append(vin)
            subscriber.wait_for_results(len(expected_vins))
        results = subscriber.wait_for_results(len(expected_vins))
        assert [result["vin"] for result in results] == expected_vins
        return {"missed laps": count, "later laps": 2 * count}


def run_damage(count=20, seed=0):
    """Flip a bit of a waiting result, or delete or empty the outbox, with the daemon stopped or running."""
    rng = random.Random(seed)

    def flip_bit(path):
        contents = bytearray(path.read_bytes())
        offset = rng.choice([match.start() for match in re.finditer(b'"recorder"', contents)])
        contents[offset + rng.randrange(100)] ^= 1 << rng.randrange(8)
        path.write_bytes(contents)

    def empty_file(path):
        os.truncate(path, 0)

    faults = [
        (flip_bit, False),
        (os.unlink, True),
        (empty_file, False),
        (os.unlink, False),
        (empty_file, True),
    ]
    for damage, is_running in islice(cycle(faults), count):
        with create_environment() as (recorder, broker, subscriber, _):
            broker.stop()
            recorder.queue_results(10, padding=200).start()
            if not is_running:
                recorder.stop()
            damage(recorder.data / "outbox.sqlite3")
            if not is_running:
                recorder.start()
            broker.start(*broker.get_persistence_settings())
            results = subscriber.wait_for_results(10)
            assert sorted(result["sequence"] for result in results) == list(range(1, 11))
            assert {(result["recorder"], result["padding"]) for result in results} == {("rec-1", "x" * 200)}
            subscriber.wait_for_status(lambda status: status["disk"]["error"])
    return {"damaged outboxes": count, "results": 10 * count}


def run_resets(count=200, seed=0):
    """Reset the connection instead of acknowledging a result: three times for the first, then at random."""
    rng = random.Random(seed)

    def choose_action(topic):
        is_reset = topic == "segments" and (proxy.topics.count(topic) <= 3 or rng.random() < 0.02)
        return RESET if is_reset else FORWARD

    with (
        create_environment() as (recorder, broker, subscriber, _),
        BrokerProxy(broker.port, choose_action) as proxy,
    ):
        recorder.queue_results(count).configure(mqtt={"port": proxy.port}).start()
        for expected in range(1, count + 1):
            assert subscriber.wait_for_results(expected)[expected - 1]["sequence"] == expected
        return {"results": count, "resets": proxy.topics.count("segments") - count}


def run_lost_blocks(count=5, seed=0):
    """Lose microphone blocks without an overflow flag. Each run must report the gap and its length."""
    with create_environment() as (recorder, _, subscriber, _):
        trigger = recorder.directory / "drop-blocks"
        faulty_sound_card.inject_fault(recorder, faulty_sound_card.drop_blocks, str(trigger), 3)
        recorder.start()
        subscriber.wait_for_status(lambda status: status["microphone"]["ok"])
        for index in range(count):
            subscriber.send_command("start")
            recorder.wait_for_audio(1)
            trigger.touch()
            recorder.wait_for_audio(5)
            subscriber.send_command("stop")
            result = subscriber.wait_for_results(index + 1)[-1]
            recorder.wait_for_recording(result)
            gaps = [problem for problem in result["problems"] if problem["code"] == "dropped_audio"]
            assert sum(gap["end_s"] - gap["start_s"] for gap in gaps) > 1.2, result["problems"]  # of 1.5 s
        return {"runs with a reported gap": count}


def run_backlog(count=5000, seed=0):
    """Drain results of a real size that accumulated during an outage."""
    with create_environment() as (recorder, broker, subscriber, _):
        broker.stop()
        recorder.queue_results(count, padding=2700).start()
        recorder.wait_for_local_status(lambda local: local["status"]["microphone"]["level_dbfs"])
        before_mb = peak_mb = recorder.measure_usage()["resident_mb"]
        broker.start(*broker.get_persistence_settings())
        while len(subscriber.get_payloads("segments")) < count:
            arrived = len(subscriber.received)
            subscriber.wait_until(lambda arrived=arrived: len(subscriber.received) > arrived)
            peak_mb = max(peak_mb, recorder.measure_usage()["resident_mb"])
            time.sleep(0.1)
        assert [result["sequence"] for result in subscriber.wait_for_results(count)] == list(
            range(1, count + 1)
        )
        assert peak_mb - before_mb < 3
        times_s = [time_s for topic, _, time_s in subscriber.received if topic.endswith("segments")]
        drain_s = round(times_s[-1] - times_s[0], 1)
        return {"results": count, "drained in s": drain_s, "MB before": before_mb, "peak MB": peak_mb}


def run_fleet(count=100, seed=0):
    """Many daemons deliver to usage broker at once: it is frozen until all have their backlog."""
    laps = 5
    with create_environment() as (first, broker, subscriber, _), ExitStack() as stack:
        shift = write_laps(first.directory / "shift.wav", laps)
        recorders = [
            stack.enter_context(DaemonProcess(first.directory / f"{n}", broker.port, name=f"rec-{n}"))
            for n in range(count)
        ]
        with broker.freeze():
            for recorder in recorders:
                recorder.configure(audio={"device": None, "file": shift}, recorder={"trigger": "auto"})
                recorder.configure(mqtt={"keepalive_s": 600}).start()
        assert [recorder.wait() for recorder in recorders] == [0] * count
        sequences = defaultdict(list)
        for result in subscriber.wait_for_results(count * laps):
            sequences[result["recorder"]].append(result["sequence"])
        assert sequences == {f"rec-{n}": list(range(1, laps + 1)) for n in range(count)}
        return {"recorders": count, "results": count * laps}


def run_endurance(count=500, seed=0, model=resources.DEMO_MODEL, lap=None):
    """One process finds `count` laps in a file, under a quota. With no `model`, the fake job does."""
    with create_environment(model=model) as (recorder, _, subscriber, _):
        shift = recorder.directory / "shift.wav"
        if model is None:
            write_laps(shift, count)
        else:
            from tracksense_model.surfaces.simulation.runs import simulate_run

            samples = (
                simulate_run("demo", seed).samples if lap is None else soundfile.read(lap, dtype="float32")[0]
            )
            write_wav(shift, [samples] * count, RATE_HZ)
        recorder.configure(audio={"device": None, "file": shift}, recorder={"trigger": "auto"})
        recorder.configure(storage={"quota_mb": 20}).start()
        early, late = [], []
        while recorder.process.poll() is None:
            with suppress(FileNotFoundError, ProcessLookupError):  # a thread ended meanwhile
                usage = recorder.measure_usage()
                done = len(subscriber.get_payloads("segments")) / count
                if 0.05 < done < 0.95:
                    (early if done < 0.4 else late).append(usage)
            time.sleep(0.01 if model is None else 0.1)
        assert recorder.wait() == 0
        wait_until(lambda: len(subscriber.get_payloads("segments")) >= count, "every lap")
        assert len(subscriber.wait_for_results(count)) == count
        spans = {
            key: (max(usage[key] for usage in early), max(usage[key] for usage in late))
            for key in ("resident_mb", "threads", "files")
        }
        # The files of an open run, a sync and a retention scan are open only briefly.
        for key, tolerance in (("resident_mb", 5), ("threads", 0), ("files", 4)):
            assert spans[key][1] <= spans[key][0] + tolerance, spans
        return {"runs": count, "audio s": round(soundfile.info(shift).duration), "early and late": spans}


TRIALS = {
    trial.__name__.removeprefix("run_"): trial
    for trial in (
        run_kills,
        run_power_cuts,
        run_vin_power_cuts,
        run_vins,
        run_missed_laps,
        run_damage,
        run_resets,
        run_lost_blocks,
        run_backlog,
        run_fleet,
        run_endurance,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Inject faults into the recorder.")
    parser.add_argument("trials", nargs="*", metavar="TRIAL", help=", ".join(TRIALS))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name in options.trials or TRIALS:
        print(name, json.dumps(TRIALS[name](seed=options.seed)), flush=True)
