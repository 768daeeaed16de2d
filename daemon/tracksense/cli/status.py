"""`tracksense status`: the state of the local recorder."""

from typing import TYPE_CHECKING, Annotated

import typer

from tracksense.cli.options import DEFAULT_CONFIG, ConfigFile

if TYPE_CHECKING:
    from tracksense.system.status_file import LocalStatus

app = typer.Typer(add_completion=False)


@app.command()
def status(
    config: ConfigFile = DEFAULT_CONFIG,
    as_json: Annotated[bool, typer.Option("--json", help="Print the status message as JSON.")] = False,
) -> None:
    """Show the state of the recorder on this machine.

    It needs no broker.
    """
    from tracksense.system.status_file import require_daemon

    local = require_daemon(config)
    typer.echo(local.status.model_dump_json() if as_json else _format_status(local))


def _format_status(local: LocalStatus) -> str:
    status = local.status
    microphone, backlog, disk = status.microphone, status.backlog, status.disk
    level = "" if microphone.level_dbfs is None else f" at {microphone.level_dbfs:.0f} dBFS"
    rows = [
        ("recorder", f"{status.recorder} ({status.job}, version {status.version})"),
        ("state", status.state),
        ("run", status.run_id),
        ("surface", status.surface),
        ("VIN", status.vin),
        ("next VIN", status.next_vin),
        ("expired VIN", status.expired_vin),
        ("model", status.describe_model() or "none: runs are recorded for labeling"),
        ("last run", status.last_run and status.last_run.describe()),
        ("verdicts", ", ".join(f"{count} {verdict}" for verdict, count in status.verdict_counts.items())),
        ("missed VINs", status.missed_count),
        ("microphone", f"{microphone.name}{level}" if microphone.name else "missing"),
        ("broker", "see the fault below" if local.broker_error else "connected"),
        ("backlog", f"{backlog.waiting} waiting, {backlog.parked} parked, {backlog.uploads} to upload"),
        ("disk", f"{disk.free_mb} MB free, {disk.set_aside} recordings set aside"),
        ("board", status.board.describe()),
        ("clock", "synchronized" if status.clock_synced else "not synchronized"),
        *(("fault", typer.style(fault, fg="red")) for fault in local.list_faults()),
    ]
    return "\n".join(f"{name:<12} {value}" for name, value in rows if value)
