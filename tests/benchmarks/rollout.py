"""Rolls a model out to a fleet and back while runs are open, on one broker and one nginx.

usage: PYTHONPATH=tests python tests/benchmarks/rollout.py [RECORDER_COUNT]

The daemons, mosquitto, nginx and PulseAudio are real. The models are the tests' fake ones, so that twelve
daemons fit on a small computer. It raises an error if a run is lost or names another model than expected.
"""

import json
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from support.broker import Broker, MqttTestClient
from support.daemon_process import DaemonProcess
from support.fake_model import FakeModel
from support.nginx import FileServer
from support.processes import wait_until
from support.pulseaudio import PulseAudioServer, generate_noise, write_audio

MODELS = [b"fake, january", b"fake, march", b"fake, january"]
START_TIMEOUT_S = 300


def drive_runs(recorders, client, server, model, next_model, expected_models):
    """Open a run on each recorder, replace the model if there is a `next_model`, and close the runs."""
    model_id = FakeModel(model).model_id

    def are_all_ready():
        time.sleep(0.5)  # parsing every status takes CPU time from the daemons
        latest = {status["recorder"]: status for status in client.get_messages("status")}
        ready = [s for s in latest.values() if s.get("model") == model_id and s["microphone"]["ok"]]
        return len(ready) == len(recorders)

    def send_command(name, **command):
        assert (reply := client.send_payload(json.dumps(command), recorder=name))["done"], reply

    wait_until(are_all_ready, f"model {model_id}", START_TIMEOUT_S)
    for name in recorders:
        send_command(name, action="start", vin=(vin := f"CAR{len(expected_models)}"))
        expected_models[vin] = model_id
    if next_model:
        start_s = time.monotonic()
        server.replace_model(next_model)
        copies = [recorder.data / "model/current.onnx" for recorder in recorders.values()]
        wait_until(lambda: all(path.read_bytes() == next_model for path in copies), "the downloads")
        print(
            f"all accepted {next_model.decode()!r} in {time.monotonic() - start_s:.1f} s, during their runs"
        )
    for name, recorder in recorders.items():
        recorder.wait_for_audio(1)
        send_command(name, action="stop")


def run_benchmark(recorder_count):
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = stack.enter_context(Broker(directory / "broker")).start()
        server = stack.enter_context(FileServer(directory / "nginx")).start()
        sound_server = stack.enter_context(PulseAudioServer(directory / "sound")).start()
        client = stack.enter_context(MqttTestClient(broker.port))
        server.replace_model(MODELS[0])
        settings, recorders, expected_models = server.create_model_settings() | {"poll_interval_s": 5}, {}, {}
        for name in (f"rec-{index + 1}" for index in range(recorder_count)):
            recorder = DaemonProcess(directory / name, broker.port, sound_server, name=name)
            recorders[name] = stack.enter_context(recorder).configure(model=settings).launch()
        noise_path = write_audio(directory / "noise.wav", generate_noise(300))
        stack.enter_context(sound_server.play_in_background(noise_path))
        for model, next_model in zip(MODELS, [*MODELS[1:], None], strict=True):
            drive_runs(recorders, client, server, model, next_model, expected_models)

        results = client.wait_for_results(len(expected_models))
        assert {result["vin"]: result["model"] for result in results} == expected_models
        assert not client.get_messages("missed")
        codes = [problem["code"] for result in results for problem in result["problems"]]
        ok_count = sum(result["verdict"] == "ok" for result in results)
        print(f"{len(results)} of {len(expected_models)} runs name the expected model; {ok_count} ok {codes}")
        status_codes = server.list_status_codes()
        print(f"nginx: {status_codes.count(200)} transfers, {status_codes.count(304)} times Not Modified")


if __name__ == "__main__":
    run_benchmark(int(sys.argv[1]) if sys.argv[1:] else 12)
