import re
import tomllib
from pathlib import Path

import pytest

from tracksense import resources
from tracksense.config import DEMO_MODEL_PATH, Config, MqttSettings, derive_hardware_id, read_config
from tracksense.errors import UserError

EXAMPLE = (resources.DATA_DIRECTORY / "tracksense.toml").read_text()


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        (tmp_path / "t.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_config(tmp_path / "t.toml")

    return read_text


def collect_errors(read, text):
    with pytest.raises(UserError) as caught:
        read(text)
    return [line.partition("t.toml")[2] for line in str(caught.value).splitlines()]


def test_the_example_is_valid_and_explains_every_setting(read):
    assert read(EXAMPLE).audio.device == "USB Audio"
    explained = tomllib.loads(re.sub(r"^#(?=[\[a-z])", "", EXAMPLE, flags=re.MULTILINE))
    definitions = Config.model_json_schema()["$defs"]
    assert {section: set(keys) for section, keys in explained.items()} == {
        name.removesuffix("Settings").lower(): set(schema["properties"])
        for name, schema in definitions.items()
    }


def test_all_errors_are_reported_at_once_with_line_number_and_hint(read):
    text = '[recorder]\ntriger = "auto"\njob = "Lock"\n\n[mqtt]\nport = 99999\ndevice = "x"\n[stroage]\n'
    assert collect_errors(read, text) == [
        ":2: recorder.triger: unknown setting; did you mean trigger?",
        ":3: recorder.job: should be 'surfaces' or 'locks'; did you mean locks?",
        ":6: mqtt.port: should be less than or equal to 65535",
        ":7: mqtt.device: unknown setting here; it belongs under [audio]",
        ":8: stroage: unknown setting; did you mean storage?",
    ]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("audio.device = 1", "card numbers change"),
        ('audio.device = "hw:1,0"', "card numbers change"),
        ('audio = { device = "USB", file = "a.wav" }', "keep one"),
        ('recorder.id = "a/b"', "letters, digits"),
        ("recorder.max_run_s = 3601", "3600"),
        ("storage.quota_mb = nan", "finite"),
        ('storage.directory = ""', "is empty; give a value"),
        ("mqtt.port = true", "true or false"),
        ('mqtt.host = "mqtt://broker:1883"', "no port"),
        ('mqtt.host = "a..invalid"', "host name"),
        ('mqtt.topic_prefix = "a/#"', "without + or #"),
        ('mqtt.ca_file = "absent.pem"', "no such file"),
        ('mqtt = { tls = false, ca_file = "t.toml" }', "no effect"),
        ('mqtt.password_file = "t.toml"', "needs mqtt.username"),
        ('mqtt.password = "hunter2"', "did you mean password_file?"),
        ('upload.url = "http://files.example.com"', "https://"),
        ('upload.url = "https://me:hunter2@files.example.com"', "no login"),
        ('model.url = "http://files.example.com/m.onnx"', "https://"),
        ('model = { path = "m.onnx", url = "https://files.example.com/m.onnx" }', "keep one of the two"),
        ('model.ca_file = "t.toml"', "needs model.url"),
        ("gpio = { button_pin = 4, led_pin = 4 }", "already in use"),
        ('camera = { source = "a.mp4", crops = {} }', "locks"),
        ('mqtt = "broker"', "write [mqtt]"),
    ],
)
def test_error_has_its_line_number_and_contains_no_secret(read, line, expected):
    (error,) = collect_errors(read, f"# first\n{line}\n")
    assert error.startswith(":2: ") and expected in error and "hunter2" not in error


@pytest.mark.parametrize(
    "path", [r"C:\Users\ana\run.wav", r"D:\data\run.wav", r"C:\temp\new.wav", r"\\server\x.wav", "C:\\temp\\"]
)
def test_windows_path_error_explains_backslashes(read, path):
    (error,) = collect_errors(read, f'[audio]\nfile = "{path}"\n')
    assert error.startswith(":2: ") and "forward slashes" in error


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[mqtt]\nhost = broker\n", ":2: Invalid value at column 8"),
        ("[mqtt]\nport\xa0= 1\n", "NO-BREAK SPACE"),
        ("[mqtt]\n".encode("utf-16"), "save it again as UTF-8"),
        ("", "no settings"),
        ("#\n" * 40000, "64 KiB"),
        ("a" + ".a" * 9000 + " = 1", "1000 characters"),
        ("a = " + "[\n" * 9000, "nested too deeply"),
    ],
    ids=["syntax", "no-break space", "utf-16", "empty", "size", "line", "nesting"],
)
def test_unreadable_and_oversized_files_are_refused(read, text, expected):
    assert expected in collect_errors(read, text)[0]


def test_bom_crlf_quoted_numbers_and_relative_paths_are_accepted(read, tmp_path):
    config = read('\ufeff[mqtt]\r\nport = "1884"\r\nprotocol = 5\r\ntopic_prefix = " a/b/ "\r\n')
    assert config.mqtt == MqttSettings(port=1884, topic_prefix="a/b")
    assert read('model.path = "m.onnx"').model.path == tmp_path / "m.onnx"
    assert read('model.path = "demo"').model.path == DEMO_MODEL_PATH


@pytest.mark.parametrize(
    ("settings", "tls", "port"),
    [
        ({}, False, 1883),
        ({"host": "localhost"}, False, 1883),
        ({"host": "::1"}, False, 1883),
        ({"host": "broker.example.com"}, True, 8883),
        ({"host": "127.0.0.1.example.com"}, True, 8883),
        ({"host": "192.0.2.7", "tls": False}, False, 1883),
        ({"ca_file": Path("ca.pem")}, True, 8883),
    ],
)
def test_tls_is_the_default_off_loopback(settings, tls, port):
    mqtt = MqttSettings(**settings)
    assert (mqtt.uses_tls, mqtt.address[1]) == (tls, port)


def test_default_id_depends_on_the_hardware_alone(tmp_path):
    def derive_id(name, files):
        for path, text in files.items():
            (tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / path).write_text(text)
        return derive_hardware_id(tmp_path / name)

    serial, wlan = "firmware/devicetree/base/serial-number", "class/net/wlan0/"
    assert derive_id("a", {serial: "1001"}) != derive_id("b", {serial: "1002"})
    assert derive_id("a", {}) == derive_id("a", {wlan + "address": "02:00:00:00:00:01"})
    physical = derive_id("c", {wlan + "address": "02:00:00:00:00:01", wlan + "device": ""})
    assert physical == derive_id("c", {"class/net/docker0/address": "02:00:00:00:00:02"})
    with pytest.raises(UserError, match=r"set recorder\.id"):
        derive_id("d", {"class/net/lo/address": "00:00:00:00:00:00"})
