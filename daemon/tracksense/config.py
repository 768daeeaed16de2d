"""The recorder's settings. config/tracksense.toml explains each one."""

import hashlib
import ipaddress
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    ValidationInfo,
    field_validator,
)

from tracksense.errors import UserError
from tracksense.limits import MAX_RUN_S
from tracksense.toml_loader import BACKSLASH_HINT, read_toml

DEMO_MODEL_PATH = Path("demo")


def _resolve_path(path: Path, info: ValidationInfo) -> Path:
    if path == Path():
        raise ValueError("should be a path")
    if re.search(r"[\0-\x1f]", str(path)):  # "C:\temp\new.wav" is valid TOML, with a tab and a newline
        raise ValueError(f"contains a control character; {BACKSLASH_HINT}")
    return Path(info.context["directory"], path) if info.context else path


def _require_readable(path: Path, info: ValidationInfo) -> Path:
    # The last good settings have no context: they must load even if a file was deleted since.
    if info.context and not os.access(path, os.R_OK):
        raise ValueError(
            "there is no such file, or this user may not read it; check the path and permissions"
        )
    return path


def _validate_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme != "https" or not parts.hostname or not re.fullmatch(r"[!-~]+", url):
        raise ValueError("should be an https:// address without spaces")
    if re.search(r"[@?#]", url):
        raise ValueError("subscribers see this address, so it may hold no login or query; use token_file")
    return url.rstrip("/")


LocalPath = Annotated[Path, AfterValidator(_resolve_path)]
ExistingFile = Annotated[LocalPath, AfterValidator(_require_readable)]
HttpsUrl = Annotated[str, AfterValidator(_validate_url)]
Pin = Annotated[int, Field(ge=0, le=53)]


class ConfigSection(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True)

    @field_validator("*", mode="before")
    @classmethod
    def _reject_boolean(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and info.field_name != "tls":
            raise ValueError("cannot be true or false; give a number or a text in quotes")
        return value


class RecorderSettings(ConfigSection):
    id: str | None = None
    job: Literal["surfaces", "locks"] = "surfaces"
    trigger: Literal["auto", "manual"] | None = None
    max_run_s: float = Field(default=1800, ge=1, le=MAX_RUN_S)
    vin_expiry_s: float = Field(default=600, gt=0, le=86400)

    @field_validator("id")
    @classmethod
    def _validate_id(cls, value: str | None) -> str | None:
        if value is not None and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", value):
            raise ValueError("should be 1 to 64 letters, digits, dots, dashes or underscores")
        return value


class AudioSettings(ConfigSection):
    device: str | None = Field(default=None, min_length=1)
    file: LocalPath | None = None
    channel: int = Field(default=1, ge=1, le=64)
    rate_hz: int | None = Field(default=None, ge=8000, le=4_000_000)

    @field_validator("device", mode="before")
    @classmethod
    def _reject_card_number(cls, value: Any) -> Any:
        # PortAudio's full name, "USB Mic: Audio (hw:2,0)", is accepted: its number is ignored.
        if re.search(r"^\d+$|(?<! \()hw:\d", str(value).strip()):
            raise ValueError("card numbers change at reboot; give the name that `tracksense check` lists")
        return value

    @field_validator("file")
    @classmethod
    def _reject_second_source(cls, value: Path | None, info: ValidationInfo) -> Path | None:
        if value and info.data.get("device"):
            raise ValueError("audio.device is set too; keep one of the two")
        return value


class ModelSettings(ConfigSection):
    path: Path | None = None
    url: HttpsUrl | None = None
    ca_file: ExistingFile | None = None
    token_file: ExistingFile | None = None
    poll_interval_s: float = Field(default=300, ge=1, le=86400)

    @field_validator("path")
    @classmethod
    def _resolve_model_path(cls, value: Path | None, info: ValidationInfo) -> Path | None:
        return value if value is None or value == DEMO_MODEL_PATH else _resolve_path(value, info)

    @field_validator("url")
    @classmethod
    def _reject_second_source(cls, value: str | None, info: ValidationInfo) -> str | None:
        if value and info.data.get("path"):
            raise ValueError("model.path is set too; keep one of the two")
        return value

    @field_validator("ca_file", "token_file")
    @classmethod
    def _require_url(cls, value: Path | None, info: ValidationInfo) -> Path | None:
        if value and "url" in info.data and not info.data["url"]:
            raise ValueError("needs model.url too")
        return value


class MqttSettings(ConfigSection):
    host: str = "127.0.0.1"
    port: int | None = Field(default=None, ge=1, le=65535)
    tls: bool | None = None
    ca_file: ExistingFile | None = None
    cert_file: ExistingFile | None = None
    key_file: ExistingFile | None = None
    username: str | None = None
    password_file: ExistingFile | None = None
    client_id: str | None = None
    protocol: Literal["5", "3.1.1"] = "5"
    topic_prefix: str = "tracksense"
    keepalive_s: int = Field(default=15, ge=1, le=3600)

    @property
    def uses_tls(self) -> bool:
        if self.tls is not None:
            return self.tls
        address = _parse_ip_address(self.host)
        loopback = address.is_loopback if address else self.host.lower() == "localhost"
        return not loopback or bool(self.ca_file or self.cert_file)

    @property
    def address(self) -> tuple[str, int]:
        return self.host, self.port or (8883 if self.uses_tls else 1883)

    @field_validator("host")
    @classmethod
    def _validate_host(cls, value: str) -> str:
        if not _parse_ip_address(value) and not re.fullmatch(
            r"([\w-]{1,63}\.)*[\w-]{1,63}\.?", value, re.ASCII
        ):
            raise ValueError("should be a host name or an address alone, with no mqtt:// and no port")
        return value

    @field_validator("ca_file", "cert_file")
    @classmethod
    def _require_tls(cls, value: Path | None, info: ValidationInfo) -> Path | None:
        if value and info.data.get("tls") is False:
            raise ValueError("has no effect with tls = false; remove one of the two")
        return value

    @field_validator("key_file", "password_file")
    @classmethod
    def _require_related_setting(cls, value: Path | None, info: ValidationInfo) -> Path | None:
        related = "cert_file" if info.field_name == "key_file" else "username"
        if value and related in info.data and not info.data[related]:
            raise ValueError(f"needs mqtt.{related} too")
        return value

    @field_validator("client_id")
    @classmethod
    def _validate_client_id(cls, value: str | None) -> str | None:
        if value is not None and not (1 <= len(value) <= 128 and value.isprintable()):
            raise ValueError("should be 1 to 128 printable characters")
        return value

    @field_validator("protocol", mode="before")
    @classmethod
    def _accept_numeric_protocol(cls, value: Any) -> Any:
        return "5" if value in (5, "5.0") else value

    @field_validator("topic_prefix")
    @classmethod
    def _validate_topic_prefix(cls, value: str) -> str:
        value = value.rstrip("/")
        if not (re.fullmatch(r"(?!\$)[^+#]{1,200}", value) and value.isprintable()):
            raise ValueError("should be 1 to 200 characters, without + or #, and not start with $")
        return value


class StorageSettings(ConfigSection):
    directory: LocalPath = Path("/var/lib/tracksense")
    quota_mb: float = Field(default=8000, ge=0, le=1e9)
    reserve_mb: float = Field(default=500, ge=0, le=1e9)
    keep_days: float = Field(default=14, ge=0, le=36500)

    @property
    def model_copy_path(self) -> Path:
        """The last good copy of the model at `model.url`."""
        return self.directory / "model" / "current.onnx"


class UploadSettings(ConfigSection):
    url: HttpsUrl
    ca_file: ExistingFile | None = None
    token_file: ExistingFile | None = None
    include: Literal["recognized", "all"] = "recognized"


class GpioSettings(ConfigSection):
    button_pin: Pin | None = None
    cycle_pin: Pin | None = None
    led_pin: Pin | None = None

    @field_validator("cycle_pin", "led_pin")
    @classmethod
    def _require_unused_pin(cls, value: int | None, info: ValidationInfo) -> int | None:
        if value is not None and value in info.data.values():
            raise ValueError("this pin is already in use by another gpio setting; choose another pin")
        return value


class CameraSettings(ConfigSection):
    source: LocalPath
    crops: dict[str, tuple[NonNegativeInt, NonNegativeInt]]


class Config(ConfigSection):
    recorder: RecorderSettings = RecorderSettings()
    audio: AudioSettings = AudioSettings()
    model: ModelSettings = ModelSettings()
    mqtt: MqttSettings = MqttSettings()
    storage: StorageSettings = StorageSettings()
    upload: UploadSettings | None = None
    gpio: GpioSettings = GpioSettings()
    camera: CameraSettings | None = None

    @field_validator("camera")
    @classmethod
    def _require_locks_job(cls, value: CameraSettings | None, info: ValidationInfo) -> CameraSettings | None:
        if value and "recorder" in info.data and info.data["recorder"].job != "locks":
            raise ValueError('only recorder.job = "locks" uses a camera; remove this section')
        return value

    def get_recorder_id(self) -> str:
        return self.recorder.id or derive_hardware_id()

    def get_model_path(self) -> Path | None:
        """Return `model.path`, or with `model.url` the last good copy if there is one."""
        copy_path = self.storage.model_copy_path
        return copy_path if self.model.url and copy_path.exists() else self.model.path


def read_config(path: Path) -> Config:
    config = read_toml(path, Config)
    if not config.model_fields_set:  # an editor that saves to a full disk leaves an empty file
        raise UserError(
            f"{path}: the file contains no settings; restore it, or start from the example config"
        )
    return config


def derive_hardware_id(sysfs: Path = Path("/sys")) -> str:
    """Derive an id from the board. The host name and /etc/machine-id are the same on cloned SD cards."""
    interfaces = [path for path in sysfs.glob("class/net/*") if path.name != "lo"]
    interfaces.sort(key=lambda path: (not (path / "device").exists(), path.name))  # physical ones first
    addresses = [path / "address" for path in interfaces]
    for source in (sysfs / "firmware/devicetree/base/serial-number", *addresses):
        if source.is_file() and (serial := source.read_bytes()).strip(b"0:\n\0"):
            return "recorder-" + hashlib.sha256(serial).hexdigest()[:8]
    raise UserError(
        "this board has no serial number or network address from which to derive an id; set recorder.id"
    )


def _parse_ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
