"""`tracksense segment`: prints the segments of recordings."""

import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tracksense.cli.options import Channel, SurfaceModelPath, resolve_surface_model
from tracksense.errors import UserError

if TYPE_CHECKING:
    from tracksense.surfaces.file_segmenter import FileOutput

app = typer.Typer(add_completion=False)

type OutputFormat = Literal["table", "json", "csv", "audacity"]


@app.command()
def segment(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE", readable=False, help="Recordings, or directories of them.")
    ],
    model: SurfaceModelPath = None,
    output_format: Annotated[
        OutputFormat, typer.Option("--format", help="The output format. json is one message per line.")
    ] = "table",
    split: Annotated[bool, typer.Option("--split", help="Detect the runs in a long recording.")] = False,
    channel: Channel = 1,
    plot: Annotated[bool, typer.Option("--plot", help="Write NAME.segments.png beside each file.")] = False,
    plot_dir: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the plots to DIR.")] = None,
    cut: Annotated[Path | None, typer.Option(metavar="DIR", help="Write one WAV per segment to DIR.")] = None,
    draft: Annotated[bool, typer.Option("--draft", help="Write NAME.draft.txt, labels to correct.")] = False,
    report: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write one HTML page per run to DIR, with the noise events."),
    ] = None,
) -> None:
    """Find the start and end of each surface in recordings, and score its squeaks and rattles."""
    from tracksense.audio.discovery import expand_directories
    from tracksense.surfaces.file_segmenter import SegmentOptions, segment_files

    recordings = expand_directories(files)
    if output_format == "audacity" and len(recordings) > 1:
        raise UserError(
            f"--format audacity takes one recording, but {len(recordings)} were given; "
            "use --draft to write labels for each"
        )
    if draft and split:
        raise UserError("--draft needs files with one run each; with --split, use --format audacity")
    options = SegmentOptions(resolve_surface_model(model), channel, split, plot, plot_dir, cut, draft, report)
    if _print_outputs(segment_files(recordings, options), output_format, include_offset=split):
        raise typer.Exit(1)


def _print_outputs(outputs: Iterable[FileOutput], output_format: OutputFormat, include_offset: bool) -> int:
    """Print runs to standard output and diagnostics to standard error. Return the number of errors."""
    from tracksense.cli.segment_tables import format_segment_table, format_verdict
    from tracksense.surfaces import export
    from tracksense.surfaces.file_segmenter import DiagnosticMessage, format_title

    stream_id, sequence, error_count = str(uuid.uuid4()), 0, 0
    if output_format == "csv":
        typer.echo(export.format_csv_header(), nl=False)
    for output in outputs:
        if isinstance(output, DiagnosticMessage):
            typer.echo(f"tracksense: {output.text}" if output.is_error else output.text, err=True)
            error_count += output.is_error
            continue
        sequence += 1
        title = format_title(output, include_offset=include_offset)
        match output_format:
            case "table":
                text = ("\n" if sequence > 1 else "") + format_segment_table(title, output.result)
            case "json":
                text = export.format_json(output, stream_id, sequence, include_offset=include_offset)
            case "csv":
                text = export.format_csv(output)
            case "audacity":
                text = export.format_labels(output)
                # Labels have no field for verdicts or scores, and their names must stay usable for training.
                if output.result.noise.verdict != "unknown":
                    typer.echo(format_segment_table(title, output.result), nl=False, err=True)
                else:
                    typer.echo(format_verdict(title, output.result), nl=False, err=True)
        typer.echo(text, nl=False)
    return error_count
