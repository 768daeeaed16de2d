"""Single upload attempts against a real nginx."""

import errno
import os
import resource
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from support.nginx import FileServer
from support.pulseaudio import generate_noise, write_audio
from tracksense.audio.files import compute_pcm_sha256
from tracksense.config import UploadSettings
from tracksense.messages.results import Recording
from tracksense.transport import uploader

SAMPLES = generate_noise(1)


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with FileServer(tmp_path / "nginx") as server:
        yield server


def prepare_upload(server, directory, samples=SAMPLES, rate_hz=22050):
    """Write run.wav, and return a function that makes one attempt to upload it."""
    path = write_audio(directory / "run.wav", samples, rate_hz=rate_hz)
    recording = Recording(name=path.name, pcm_sha256=compute_pcm_sha256(path, rate_hz))
    settings, request = UploadSettings(**server.create_settings()), SimpleNamespace(recording=recording)
    return lambda: uploader.upload_recording(request, directory, settings, "rec-1")


@pytest.mark.parametrize(
    ("rate_hz", "suffix"),
    [(65535, ".flac"), (65537, ".wav"), (655350, ".flac"), (705600, ".wav"), (4_000_000, ".wav")],
)
def test_rate_that_flac_cannot_store_is_uploaded_as_wav(server, tmp_path, rate_hz, suffix):
    path = server.get_file_path(prepare_upload(server.start(), tmp_path, rate_hz=rate_hz)().url)
    samples, stored_rate_hz = soundfile.read(path, dtype="int16")
    assert (path.suffix, soundfile.info(path).format, stored_rate_hz) == (suffix, suffix[1:].upper(), rate_hz)
    np.testing.assert_array_equal(samples, SAMPLES)


def test_response_before_the_body_is_complete_is_reported(server, tmp_path):
    upload = prepare_upload(server.start("100m", "lingering_time 0;"), tmp_path, generate_noise(400))
    (server.directory / "token").write_text("wrong")
    assert "was refused: 401 Unauthorized; check the upload token" in upload().error


def test_missing_directory_on_the_server_names_the_nginx_setting(server, tmp_path):
    upload = prepare_upload(server.start("100m", "create_full_put_path off;"), tmp_path)
    assert "create_full_put_path on" in upload().error


def test_too_many_open_files_is_retried(server, tmp_path):
    upload, limits = prepare_upload(server.start(), tmp_path), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        result = upload()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert result.lost is None and os.strerror(errno.EMFILE) in result.error
    assert upload().url


def test_read_error_is_retried(server, tmp_path):
    upload, path = prepare_upload(server, tmp_path), tmp_path / "run.wav"
    path.unlink()
    path.symlink_to(Path("/proc/self/mem"))  # opens, and gives EIO at the unmapped offset 0
    result = upload()
    assert result.lost is None and os.strerror(errno.EIO) in result.error


@pytest.mark.parametrize("kept_bytes", [0, 20, 10_000])
def test_truncated_recording_is_lost(server, tmp_path, kept_bytes):
    upload = prepare_upload(server, tmp_path)
    os.truncate(tmp_path / "run.wav", kept_bytes)
    assert upload().lost == uploader.DAMAGED_REASON
