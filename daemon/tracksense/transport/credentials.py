"""TLS contexts and secrets for the MQTT broker and the HTTPS servers."""

import os
import ssl
from datetime import UTC, datetime
from pathlib import Path

from tracksense import clock
from tracksense.config import Config, ModelSettings, MqttSettings, UploadSettings
from tracksense.errors import UserError

CREDENTIAL_STORE = "/etc/credstore"  # systemd's source; `sudo tracksense check` reads it directly
PASSWORD_CREDENTIAL = "tracksense-mqtt-password"
MAX_SECRET_CHARACTERS = 4096
_CERT_NOT_YET_VALID, _CERT_HAS_EXPIRED = 9, 10  # OpenSSL's X509_V_ERR_ codes


def create_tls_context(
    ca_file: Path | None, cert_file: Path | None = None, key_file: Path | None = None
) -> ssl.SSLContext:
    """Create a context that verifies the server against `ca_file`, or the system's CAs if it is None."""
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise UserError(
            f"{ca_file}: cannot load the CA certificate; ca_file must be a certificate in PEM format"
        ) from error
    # Python's strict mode rejects a CA without the keyUsage extension, which other MQTT clients accept.
    # The chain, the validity period and the host name are still verified.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if cert_file:
        try:
            context.load_cert_chain(cert_file, key_file, password="")  # None makes OpenSSL prompt for one
        except OSError as error:
            raise UserError(
                f"{cert_file}: cannot load the client certificate; cert_file and key_file must be "
                "a matching pair in PEM format, with no passphrase"
            ) from error
    return context


def read_secret(path: Path | None, credential_name: str) -> str | None:
    """Read the first line of `path`, or of the systemd credential `credential_name` if `path` is None."""
    if path is None:
        path = Path(os.environ.get("CREDENTIALS_DIRECTORY", CREDENTIAL_STORE), credential_name)
        if not os.access(path, os.F_OK):
            return None
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.readline(MAX_SECRET_CHARACTERS).rstrip("\n")
    except OSError as error:
        raise UserError(
            f"{path}: cannot read the secret ({error.strerror}); check the path and its permissions"
        ) from error
    except UnicodeDecodeError:
        raise UserError(f"{path}: this is not UTF-8 text; save it again as UTF-8") from None


def load_mqtt_credentials(settings: MqttSettings) -> tuple[ssl.SSLContext | None, str | None]:
    """Return the TLS context and the password; each is None if `settings` does not use it."""
    context = None
    if settings.uses_tls:
        context = create_tls_context(settings.ca_file, settings.cert_file, settings.key_file)
    password = read_secret(settings.password_file, PASSWORD_CREDENTIAL) if settings.username else None
    return context, password


def read_token(settings: UploadSettings | ModelSettings) -> str | None:
    section = "upload" if isinstance(settings, UploadSettings) else "model"
    credential_name = f"tracksense-{section}-token"
    token = read_secret(settings.token_file, credential_name)
    if token and not (token.isascii() and token.isprintable()):  # http.client's own error would quote it
        raise UserError(
            f"{settings.token_file or credential_name}: the {section} token contains a character "
            "that is not printable ASCII; copy the token into the file again"
        )
    return token


def validate_credentials(config: Config) -> None:
    """Raise `UserError` unless every certificate, key and secret that `config` names can be loaded."""
    load_mqtt_credentials(config.mqtt)
    for server in (config.upload, config.model):
        if server and server.url:
            create_tls_context(server.ca_file)
            read_token(server)


def describe_connection_error(error: BaseException) -> str:
    """Describe a failed connection. A certificate outside its validity period names the local date."""
    if not isinstance(error, ssl.SSLCertVerificationError):
        return getattr(error, "strerror", None) or str(error) or type(error).__name__
    if error.verify_code not in (_CERT_NOT_YET_VALID, _CERT_HAS_EXPIRED):
        return f"{error.verify_message}; check ca_file, and that the certificate names this host"
    state = "synchronized" if clock.is_synced() else "not synchronized"
    return (
        f"{error.verify_message}; this recorder's clock says {datetime.now(UTC):%Y-%m-%d} and is {state}; "
        "set the clock if that date is wrong, otherwise renew the server's certificate"
    )
