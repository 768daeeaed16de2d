"""HTTPS requests to the plant's server, with errors that name the remedy."""

import http.client
import os
import ssl
import urllib.error
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, Literal

from tracksense.config import UploadSettings
from tracksense.errors import UserError
from tracksense.transport.credentials import create_tls_context, describe_connection_error, read_token

TIMEOUT_S = 30  # of a stall: a file-like body is sent in chunks
UPLOAD_REMEDIES = {
    **dict.fromkeys((401, 403), "check the upload token and the server's permissions"),
    405: "allow PUT on the server (in nginx, `dav_methods PUT`)",
    413: "raise the server's size limit (in nginx, `client_max_body_size`)",
    **dict.fromkeys(
        (404, 409, 500),
        "check upload.url, and let the server create directories (in nginx, `create_full_put_path on`)",
    ),
}

type AudioFormat = Literal["flac", "wav"]


def put_audio(
    settings: UploadSettings, recorder: str, stem: str, audio_format: AudioFormat, body: BinaryIO
) -> str:
    """Store all of `body` on the server and return its URL, or raise `UserError`."""
    url = f"{settings.url}/{recorder}/{stem}.{audio_format}"
    headers = {"Content-Type": f"audio/{audio_format}", "Content-Length": str(body.seek(0, os.SEEK_END))}
    body.seek(0)
    request = urllib.request.Request(url, body, headers, method="PUT")
    try:
        send_request(request, settings.ca_file, read_token(settings)).close()
    except (OSError, http.client.HTTPException, ValueError) as error:
        failure = describe_failure(error, UPLOAD_REMEDIES, "check upload.url and the server's log")
        raise UserError(f"upload to {settings.url} {failure}") from error
    return url


def send_request(
    request: urllib.request.Request, ca_file: Path | None, token: str | None
) -> http.client.HTTPResponse:
    """Return a 2xx response, and raise `urllib.error.HTTPError` for any other."""
    if token:
        request.add_header("Authorization", f"Bearer {token}")
    opener = urllib.request.build_opener(_HttpsHandler(create_tls_context(ca_file)), _NoRedirectHandler)
    response: http.client.HTTPResponse = opener.open(request, timeout=TIMEOUT_S)
    return response


def describe_failure(error: BaseException, remedies: Mapping[int, str], default_remedy: str) -> str:
    """Return the predicate of an error message. The keys of `remedies` are HTTP status codes."""
    if isinstance(error, urllib.error.HTTPError):
        error.close()
        return f"was refused: {error.code} {error.reason}; {remedies.get(error.code, default_remedy)}"
    if isinstance(error, urllib.error.URLError) and isinstance(error.reason, BaseException):
        return describe_failure(error.reason, remedies, default_remedy)
    return f"failed: {describe_connection_error(error)}"


class _NoRedirectHandler(urllib.request.HTTPRedirectHandler):
    """A redirect would send the token to another server, possibly without TLS."""

    def redirect_request(self, *arguments: Any, **options: Any) -> None:
        return None


class _HttpsConnection(http.client.HTTPSConnection):
    """Reads the error response of a server that answers and closes before it has the whole body."""

    def request(self, *arguments: Any, **options: Any) -> None:
        self.connect()
        try:
            super().request(*arguments, **options)
        except ConnectionError, ssl.SSLEOFError:
            with self.getresponse() as response:
                if response.status >= 300:
                    raise urllib.error.HTTPError(
                        "", response.status, response.reason, response.msg, None
                    ) from None
            raise  # a success cannot apply to an incomplete body


class _HttpsHandler(urllib.request.HTTPSHandler):
    def __init__(self, context: ssl.SSLContext) -> None:
        super().__init__(context=context)
        self._tls_context = context

    def https_open(self, request: urllib.request.Request) -> http.client.HTTPResponse:
        return self.do_open(_HttpsConnection, request, context=self._tls_context)
