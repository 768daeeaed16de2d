"""A local copy of the file at `model.url`, kept current with conditional requests (RFC 9110, 13.1.2)."""

import hashlib
import http.client
import urllib.error
import urllib.request
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from pydantic import BaseModel, ValidationError

from tracksense.analysis.model_file import MAX_MODEL_MB
from tracksense.config import ModelSettings
from tracksense.errors import UserError
from tracksense.transport.credentials import read_token
from tracksense.transport.https_client import describe_failure, send_request

READ_BYTES = 1 << 16
REMEDIES = {
    **dict.fromkeys((301, 302, 303, 307, 308), "redirects are not followed; set model.url to the target"),
    **dict.fromkeys((401, 403), "check model.token_file and the file's permissions on the server"),
    404: "put the model there, or correct model.url",
}


class DownloadRecord(BaseModel):
    """The origin of the local copy. Its hash ties it to that copy, so neither file needs a sync."""

    url: str
    etag: str
    sha256: str


def download_model(settings: ModelSettings, path: Path) -> str:
    """Make `path` a copy of the server's file, and return its SHA-256. An unchanged file is not transferred.

    Raises
    ------
    UserError
        If the transfer fails or is incomplete. `path` is then unchanged.
    """
    url, record_path, partial_path = str(settings.url), path.with_suffix(".json"), path.with_suffix(".part")
    record = _load_record(record_path, url, path)
    # Not If-Modified-Since: a model that is rolled back may be older than the one that it replaces.
    request = urllib.request.Request(url, headers={"If-None-Match": record.etag} if record else {})
    try:
        with send_request(request, settings.ca_file, read_token(settings)) as response:
            path.parent.mkdir(mode=0o750, exist_ok=True)
            _save_body(response, partial_path)
        sha256 = _compute_sha256(partial_path.replace(path))
        if etag := response.headers["ETag"]:
            record_path.write_text(DownloadRecord(url=url, etag=etag, sha256=sha256).model_dump_json())
        return sha256
    except (OSError, http.client.HTTPException, ValueError) as error:
        if record and isinstance(error, urllib.error.HTTPError) and error.code == HTTPStatus.NOT_MODIFIED:
            error.close()
            return record.sha256
        failure = describe_failure(error, REMEDIES, "check model.url and the server's log")
        raise UserError(f"the download of {url} {failure}") from error
    finally:
        with suppress(OSError):
            partial_path.unlink()


def _load_record(record_path: Path, url: str, path: Path) -> DownloadRecord | None:
    with suppress(OSError, ValidationError):
        record = DownloadRecord.model_validate_json(record_path.read_bytes())
        if record.url == url and record.sha256 == _compute_sha256(path):
            return record
    return None


def _save_body(response: http.client.HTTPResponse, path: Path) -> None:
    """Raise `ValueError` if the body exceeds `MAX_MODEL_MB` or is shorter than its Content-Length."""
    expected_bytes = response.length or 0  # None for a chunked body, whose truncation http.client detects
    with path.open("wb") as file:
        while block := response.read(READ_BYTES):
            file.write(block)
            if max(expected_bytes, file.tell()) > MAX_MODEL_MB * 1e6:
                raise ValueError(f"the file exceeds the limit of {MAX_MODEL_MB} MB; check model.url")
        if file.tell() < expected_bytes:
            raise ValueError(f"it ended after {file.tell()} of {expected_bytes} bytes; check the network")


def _compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
