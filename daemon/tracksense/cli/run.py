"""`tracksense run`: the daemon."""

import faulthandler
import logging
import os
import queue
import signal
import sys
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tracksense.cli.options import DEFAULT_CONFIG, ConfigFile
from tracksense.errors import UserError

if TYPE_CHECKING:
    from tracksense.analysis.recorder_setup import SetupLoader
    from tracksense.recorder.events import ControlSignal, Event

log = logging.getLogger(__name__)
app = typer.Typer(add_completion=False)

RELOAD_TIMEOUT_S = 60
SIGNALS: dict[signal.Signals, ControlSignal] = {
    signal.SIGUSR1: "start",
    signal.SIGUSR2: "stop",
    signal.SIGHUP: "reload",
    signal.SIGINT: "quit",
    signal.SIGTERM: "quit",
}


@app.command()
def run(
    config: ConfigFile = DEFAULT_CONFIG,
    reload: Annotated[
        bool,
        typer.Option("--reload", help="Make the running recorder reload its config; fail if it is invalid."),
    ] = False,
) -> None:
    """Record runs and publish their results.

    SIGUSR1 starts a run, SIGUSR2 ends it, and SIGHUP reads the config again.
    """
    if reload:
        _reload(config)
    else:
        from tracksense.model_loader import load_setup

        serve(config, load_setup)


def _reload(config: Path) -> None:
    """Send SIGHUP and wait for the outcome, so that `systemctl reload` can fail."""
    from tracksense.system.status_file import find_daemon, require_daemon

    before = require_daemon(config)
    os.kill(before.pid, signal.SIGHUP)
    deadline_s = time.monotonic() + RELOAD_TIMEOUT_S
    while not ((after := find_daemon(config)) and after.reload_count > before.reload_count):
        if time.monotonic() > deadline_s:
            raise UserError(
                f"the recorder did not reload within {RELOAD_TIMEOUT_S} s; see `tracksense status`"
            )
        time.sleep(0.05)
    if after.reload_errors:
        raise UserError("\n".join(["the recorder keeps its last good settings:", *after.reload_errors]))
    typer.echo("Accepted. The new settings take effect as soon as no run is open.")


def serve(config: Path, load_setup: SetupLoader) -> None:
    events: queue.SimpleQueue[Event] = queue.SimpleQueue()  # its `put` is safe in a signal handler
    for number in SIGNALS:
        signal.signal(number, lambda number, _: events.put(SIGNALS[signal.Signals(number)]))

    from tracksense.recorder.config_manager import ConfigManager
    from tracksense.recorder.service import Service
    from tracksense.system.systemd import SystemdNotifier

    os.umask(0o027)  # recordings may contain speech
    notifier = SystemdNotifier()
    logging.basicConfig(level=logging.INFO, format="%(message)s", handlers=[notifier.create_log_handler()])
    _log_uncaught_errors()
    service = Service(ConfigManager(config.absolute(), load_setup), notifier, events)
    try:
        service.run()
    except UserError as error:
        log.critical("%s", error)
        os._exit(1)
    if service.is_capturing:
        os._exit(0)  # a normal exit would wait for the hung sound driver


def _log_uncaught_errors() -> None:
    """Python prints these to descriptor 2, which sounddevice redirects while it scans for devices."""

    def exit_with_error(_: object, error: BaseException, __: object) -> None:
        log.critical("the recorder stops because of an internal error; report it", exc_info=error)
        os._exit(1)  # a normal exit unloads libraries that other threads still use, and can crash or hang

    sys.excepthook = exit_with_error
    threading.excepthook = lambda failure: log.error("a thread failed", exc_info=failure.exc_value)
    faulthandler.enable(os.dup(2))  # for a crash in a library, and for the watchdog's SIGABRT
