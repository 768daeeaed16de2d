import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from support.broker import Broker, MqttTestClient
from support.daemon_process import DaemonProcess
from support.pulseaudio import PulseAudioServer


class SystemEnvironment(NamedTuple):
    recorder: DaemonProcess  # configured, but not started
    broker: Broker
    subscriber: MqttTestClient
    sound_server: PulseAudioServer


@contextmanager
def create_environment(model=None):
    """Start the servers that a daemon needs. The broker and the subscriber's session are persistent."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = stack.enter_context(Broker(directory / "broker"))
        broker.start(*broker.get_persistence_settings())
        sound_server = stack.enter_context(PulseAudioServer(directory / "sound")).start()
        recorder = stack.enter_context(
            DaemonProcess(directory / "recorder", broker.port, sound_server, model=model)
        )
        subscriber = stack.enter_context(MqttTestClient(broker.port, persistent=True))
        yield SystemEnvironment(recorder, broker, subscriber, sound_server)
