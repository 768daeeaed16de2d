import base64
import io
import os
import re
import subprocess
from urllib.parse import unquote

import pytest
import soundfile

from support.surface_results import ABNORMAL_RESULT, REJECTED_RESULT, create_run
from tracksense.surfaces.run_report import render_run_report

TITLE = '<img src=x onerror="document.title=1">.wav'
INSPECTION_SCRIPT = """<script>onload = () => document.body.textContent = [
    document.title, document.scripts.length, [...document.images].map(image => image.naturalWidth > 0),
    document.querySelector("td").textContent, document.querySelector("audio").duration.toFixed(1),
].map(encodeURIComponent).join("|")</script>"""


def test_clip_is_the_event_with_its_margins_in_file_time(tmp_path):
    run = create_run(tmp_path, ABNORMAL_RESULT)
    samples, rate_hz = soundfile.read(run.path)
    samples[round(4.5 * rate_hz)] = 0.99  # the run starts at 2 s, and the event at 2.2 s of the run
    soundfile.write(run.path, samples, rate_hz)
    [data] = re.findall(r'audio/wav;base64,([^"]+)', render_run_report(run, "run"))
    clip, clip_rate_hz = soundfile.read(io.BytesIO(base64.b64decode(data)))
    assert (len(clip) / clip_rate_hz, clip.argmax() / clip_rate_hz) == pytest.approx((2.6, 1.3), abs=0.01)


def test_unknown_run_shows_the_reason_and_no_scores(tmp_path):
    page = render_run_report(create_run(tmp_path, REJECTED_RESULT), "run")
    assert REJECTED_RESULT.noise.reason in page and "<table>" not in page


def test_chromium_loads_the_image_and_the_audio_and_shows_markup_as_text(tmp_path):
    page = tmp_path / "run.html"
    page.write_text(render_run_report(create_run(tmp_path, ABNORMAL_RESULT), TITLE) + INSPECTION_SCRIPT)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom"
    command = ["chromium", *(f"--{flag}" for flag in flags.split())]
    command += [
        f"--user-data-dir={tmp_path / 'profile'}",
        *["--no-sandbox"] * (os.geteuid() == 0),
        page.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    fields = [unquote(field) for field in re.search("<body>(.*)</body>", dom)[1].split("|")]
    assert fields == [TITLE, "1", "true", ABNORMAL_RESULT.noise.events[0].surface, "2.6"]
