import os
import subprocess

import numpy as np
import soundfile

from support.processes import ManagedProcess, wait_until

RATE_HZ = 22050
SPEED = 16  # of support.accelerated_clock; PulseAudio's maximum rate is 384 kHz


class PulseAudioServer(ManagedProcess):
    """A PulseAudio null sink, which PortAudio sees as the microphone "headrest": real time, sample exact."""

    def __init__(self, directory):
        directory.mkdir(exist_ok=True)
        super().__init__(directory / "pulseaudio.log")
        self.directory = directory
        self.environment = {
            "HOME": str(directory),
            "XDG_RUNTIME_DIR": str(directory),
            "PULSE_SERVER": f"unix:{directory}/socket",
            "JACK_NO_START_SERVER": "1",
            "DBUS_SESSION_BUS_ADDRESS": f"unix:path={directory}/none",
            "DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={directory}/none",
        }
        (directory / ".asoundrc").write_text('pcm.headrest { type pulse; device "cabin.monitor" }\n')

    def start(self, rate_hz=RATE_HZ, channels=1):
        socket = self.directory / "socket"
        socket.unlink(missing_ok=True)
        sink = f"sink_name=cabin rate={rate_hz} channels={channels} format=s16le norewinds=1"
        self.spawn(
            [
                *("pulseaudio", "-n", "--daemonize=no", "--exit-idle-time=-1", "--use-pid-file=no"),
                *("--disable-shm", "-L", f"module-null-sink {sink}"),
                *("-L", f"module-native-protocol-unix socket={socket} auth-anonymous=1"),
            ],
            env=os.environ | self.environment,
        )
        wait_until(socket.exists, "PulseAudio")
        return self

    def play(self, path):
        """Return when the file has been played."""
        subprocess.run(["paplay", "-d", "cabin", path], env=os.environ | self.environment, check=True)

    def play_in_background(self, path):
        player = ManagedProcess(self.directory / "paplay.log")
        player.spawn(["paplay", "-d", "cabin", path], env=os.environ | self.environment)
        return player


def generate_noise(duration_s, seed=0, rate_hz=RATE_HZ):
    """Return int16 noise without zeros, so that its position in a recording is unambiguous."""
    rng, count = np.random.default_rng(seed), round(duration_s * rate_hz)
    return (rng.integers(1000, 8000, count) * rng.choice([-1, 1], count)).astype(np.int16)


def generate_silence(duration_s):
    return np.zeros(round(duration_s * RATE_HZ), np.int16)


def write_audio(path, *parts, rate_hz=RATE_HZ):
    soundfile.write(path, np.concatenate(parts), rate_hz)
    return path


def write_laps(path, count):
    """Write `count` laps for `FakeRunDetector`: 1 s of noise each, between 1 s silences."""
    return write_audio(
        path,
        *(part for lap in range(count) for part in (generate_silence(1), generate_noise(1, lap))),
        generate_silence(1),
    )
