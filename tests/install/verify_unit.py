"""Runs the installer and verifies the unit under a real systemd. Needs root; changes nothing outside /tmp.

    PYTHONPATH=tests python tests/install/verify_unit.py [BUNDLE]

Without BUNDLE it runs `install.sh --collect` first. The recorder's only network is its own loopback.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from support.processes import wait_until

TEST_DIRECTORY = Path(__file__).parent
CONFIG = "/etc/tracksense/tracksense.toml"
PASSWORD = "not-for-the-journal"
LOGIN = f"-u rec-1 -P {PASSWORD}"
EMPTY_UNIT = "[Unit]\nDefaultDependencies=no\n"
UNITS = {
    "multi-user.target": EMPTY_UNIT + "Wants=systemd-journald.service\n",
    "sysinit.target": EMPTY_UNIT,
    "basic.target": EMPTY_UNIT,
    "broker.service": "[Service]\nExecStart=/usr/sbin/mosquitto -c /srv/mosquitto.conf\n",
    "sound.service": (
        "[Service]\nEnvironment=HOME=/tmp\nExecStart=/usr/bin/pulseaudio -n --exit-idle-time=-1"
        " --disable-shm -L 'module-null-sink sink_name=cabin rate=22050 channels=1 norewinds=1'"
        " -L 'module-native-protocol-unix socket=/run/pulse.socket auth-anonymous=1'\n"
    ),
}
FILES = {
    "mosquitto.conf": "listener 1883 127.0.0.1\nuser root\npassword_file /srv/passwords\n",
    "asound.conf": 'pcm.headrest { type pulse; server "unix:/run/pulse.socket"; device "cabin.monitor" }\n',
    "good.toml": (
        'recorder.id = "rec-1"\naudio.device = "headrest"\nmodel.path = "track.onnx"\n'
        'mqtt.username = "rec-1"\n'
    ),
}


class SystemdNamespace:
    def __init__(self, pid):
        self._nsenter_command = [
            "nsenter",
            "--target",
            str(pid),
            "--all",
            "env",
            "-i",
            "PATH=/usr/local/bin:/usr/sbin:/usr/bin",
        ]

    def try_run(self, script):
        return subprocess.run(
            [*self._nsenter_command, "sh", "-ec", script], capture_output=True, text=True, timeout=900
        )

    def run(self, script):
        process = self.try_run(script)
        if process.returncode:
            sys.exit(f"FAILED: {script}\n{process.stdout}{process.stderr}")
        return process.stdout.strip()

    def get_unit_property(self, name):
        return self.run(f"systemctl show tracksense --value -p {name}")

    def wait_for_status(self, condition=lambda status: True):
        def get_matching_status():
            status = json.loads(self.try_run("tracksense status --json").stdout or "null")
            return status and condition(status) and status

        return wait_until(get_matching_status, "the status")

    def start_run(self):
        self.wait_for_status(lambda status: status["microphone"]["name"])
        wait_until(lambda: "broker" not in self.get_unit_property("StatusText"), "the broker")
        self.run(f"mosquitto_pub {LOGIN} -t tracksense/rec-1/command -m '{json.dumps({'action': 'start'})}'")
        return self.wait_for_status(lambda status: status["run_id"])["run_id"]

    def receive_result(self):
        subscribe_command = f"mosquitto_sub {LOGIN} -c -i plant -q 1 -t tracksense/rec-1/segments"
        return json.loads(self.run(f"{subscribe_command} -C 1 -W 60"))


@contextmanager
def boot_namespace(shared_directory):
    cgroup_root = subprocess.check_output(
        ["findmnt", "-n", "-t", "cgroup2", "-o", "TARGET"], text=True
    ).split()[0]
    cgroup = Path(cgroup_root, f"tracksense-trial-{os.getpid()}")
    cgroup.mkdir()
    unshare = "unshare --pid --fork --kill-child --mount-proc --cgroup --net --uts --ipc"
    script = f'echo $$ > "$0/cgroup.procs" && exec {unshare} sh -e "$@"'
    boot = [TEST_DIRECTORY / "boot.sh", shared_directory, sys.base_prefix]
    unshare_process = subprocess.Popen(["sh", "-c", script, cgroup, *boot], stdin=subprocess.DEVNULL)
    try:
        pid = int(
            wait_until(
                Path(f"/proc/{unshare_process.pid}/task/{unshare_process.pid}/children").read_text,
                "the namespace",
            )
        )
        wait_until(lambda: Path(f"/proc/{pid}/comm").read_text() == "systemd\n", "systemd")
        namespace = SystemdNamespace(pid)
        wait_until(
            lambda: namespace.try_run("systemctl is-active systemd-journald").returncode == 0, "the journal"
        )
        try:
            yield namespace
        except BaseException:
            print(namespace.try_run("journalctl --no-pager -n 30").stdout)
            raise
    finally:
        unshare_process.send_signal(signal.SIGKILL)
        unshare_process.wait()
        wait_until(lambda: "populated 0" in (cgroup / "cgroup.events").read_text(), "the namespace to empty")
        for directory, _, _ in os.walk(cgroup, topdown=False):
            with suppress(OSError):
                Path(directory).rmdir()


def verify(description, condition=True):
    print(f"{'ok    ' if condition else 'FAILED'} {description}", flush=True)
    if not condition:
        sys.exit(1)


def normalize_pin(line):
    return line.split()[0].lower().replace("_", "-")


def verify_installation(namespace):
    process = namespace.try_run("PYTHON=python2.6 /srv/wheels/install.sh --wheels /srv/wheels")
    verify("a missing Python is reported", "install Python" in process.stderr)
    namespace.run("/srv/wheels/install.sh --wheels /srv/wheels")
    namespace.run("systemctl is-enabled tracksense")
    namespace.run("systemd-analyze verify --recursive-errors=yes /etc/systemd/system/tracksense.service")
    verify("installed offline; the unit is enabled and valid")
    installed = namespace.run("/opt/tracksense/current/bin/pip freeze --exclude tracksense").splitlines()
    constraints = (TEST_DIRECTORY.parents[1] / "constraints.txt").read_text().splitlines()
    unpinned = set(map(normalize_pin, installed)) - set(map(normalize_pin, constraints))
    verify(f"all {len(installed)} libraries have their pinned version {unpinned or ''}", not unpinned)
    verify(namespace.run("systemd-analyze security --threshold=25 tracksense").splitlines()[-1].strip("→ "))
    namespace.wait_for_status(lambda status: status["microphone"]["error"])
    status_text = namespace.get_unit_property("StatusText")
    verify(
        "a missing microphone and broker are reported while it keeps running",
        "microphone" in status_text and "broker" in status_text,
    )


def verify_operation(namespace):
    namespace.run(
        f"mosquitto_passwd -c -b /srv/passwords rec-1 {PASSWORD}; cp /srv/asound.conf /etc; "
        "systemctl start broker sound; mkdir -p -m 700 /etc/credstore; "
        f"echo {PASSWORD} > /etc/credstore/tracksense-mqtt-password; systemctl restart tracksense; "
        "cp /opt/*/current/lib/*/site-packages/tracksense/data/demo.onnx /etc/tracksense/track.onnx;"
        f"cp /srv/good.toml {CONFIG}; systemctl reload tracksense; "
        f"mosquitto_sub {LOGIN} -c -i plant -q 1 -t tracksense/rec-1/segments -E"
    )
    namespace.wait_for_status(lambda status: status["model"])
    run_id = namespace.start_run()
    namespace.run("systemctl kill --kill-whom=main -s USR2 tracksense")
    verify(
        "after a reload it logs in with the credential and publishes a run",
        namespace.receive_result()["run_id"] == run_id,
    )
    verify("the journal has RUN_ID", run_id in namespace.run(f"journalctl RUN_ID={run_id} -o export"))
    verify(
        "the sandbox may read the clock's state",
        "clock_adjtime" in namespace.get_unit_property("SystemCallFilter").split(),
    )
    entries = namespace.run(f"journalctl --directory /var/log/journal RUN_ID={run_id} -o export")
    verify("the journal is persistent despite Raspberry Pi OS's drop-in", run_id in entries)
    verify(
        "the journal is limited to 200 MB", "max 200.0M" in namespace.run("journalctl -u systemd-journald")
    )
    namespace.run("tracksense check --only model --only speed --only broker --only disk")
    public_paths = namespace.run(
        "find /var/lib/tracksense -perm /o+rwx ! -type l"
    )  # a link has no mode of its own
    verify(f"the data is private {public_paths}", not public_paths)
    verify(
        "it runs as its own user",
        namespace.run(f"stat -c %U /proc/{namespace.get_unit_property('MainPID')}") == "tracksense",
    )


def verify_invalid_config(namespace):
    model = namespace.wait_for_status()["model"]
    namespace.run(f"echo 'mqtt.prot = 1' >> {CONFIG}; echo junk > /etc/tracksense/track.onnx")
    verify(
        "an invalid config fails the reload", namespace.try_run("systemctl reload tracksense").returncode != 0
    )
    namespace.run("systemctl restart tracksense")
    status = namespace.wait_for_status()
    verify(
        "a restart uses the last good settings",
        status["model"] == model and "port" in status["config_errors"][0],
    )


def verify_fault_recovery(namespace):
    run_id = namespace.start_run()
    namespace.run("systemctl kill --kill-whom=main -s KILL tracksense")
    result = namespace.receive_result()
    interrupted = "interrupted" in [problem["code"] for problem in result["problems"]]
    verify("SIGKILL: restarted, and the run is reported", result["run_id"] == run_id and interrupted)
    namespace.run(
        "mkdir /etc/systemd/system/tracksense.service.d; cd /etc/systemd/system/tracksense.service.d; "
        r"printf '[Service]\nWatchdogSec=8\n' > quick.conf; systemctl daemon-reload; "
        "systemctl restart tracksense; systemctl stop broker sound; sleep 20"
    )
    verify(
        "a lost broker and microphone do not trigger the watchdog",
        namespace.get_unit_property("NRestarts") == "0",
    )
    namespace.run("systemctl start broker sound; systemctl kill --kill-whom=main -s STOP tracksense")
    wait_until(lambda: namespace.get_unit_property("NRestarts") == "1", "the watchdog")
    verify(
        "a suspended daemon triggers the watchdog", "Watchdog timeout" in namespace.run("journalctl -o cat")
    )


def verify_upgrade(namespace):
    before, config = namespace.wait_for_status(), namespace.run(f"cat {CONFIG}")
    namespace.run("/srv/wheels/install.sh --wheels /srv/wheels")
    after = namespace.wait_for_status()
    same_data = all(after[key] == before[key] for key in ("stream_id", "last_sequence"))
    verify("an upgrade keeps the config and the data", same_data and namespace.run(f"cat {CONFIG}") == config)
    namespace.run("systemctl stop tracksense")
    verify("it stops cleanly", namespace.get_unit_property("Result") == "success")
    verify(
        "the password is not in the journal",
        PASSWORD not in namespace.run("journalctl -u tracksense -o export"),
    )


def main():
    with tempfile.TemporaryDirectory() as directory:
        shared_directory = Path(directory)
        shared_directory.chmod(0o755)
        if len(sys.argv) > 1:
            shutil.copytree(sys.argv[1], shared_directory / "wheels")
        else:
            subprocess.run(
                [TEST_DIRECTORY.parents[1] / "systemd/install.sh", "--collect", shared_directory / "wheels"],
                check=True,
            )
        (shared_directory / "units").mkdir()
        for name in ("systemd-journald.service", "systemd-journald.socket"):
            shutil.copy(Path("/lib/systemd/system", name), shared_directory / "units")
        for name, text in ({f"units/{name}": text for name, text in UNITS.items()} | FILES).items():
            (shared_directory / name).write_text(text)
        with boot_namespace(shared_directory) as namespace:
            for step in (
                verify_installation,
                verify_operation,
                verify_invalid_config,
                verify_fault_recovery,
                verify_upgrade,
            ):
                step(namespace)


if __name__ == "__main__":
    main()
