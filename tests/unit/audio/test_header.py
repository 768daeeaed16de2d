import os
import shutil
import struct
from types import SimpleNamespace

import av
import numpy as np
import pytest
import soundfile

from tracksense.audio.files import read_info, read_samples
from tracksense.errors import UserError

RATE_HZ = 48000
DURATION_S = 4
PCM = np.random.default_rng(0).normal(0, 3000, DURATION_S * RATE_HZ).astype("<i2")
# Without a length in its header, the size of a variable-bitrate MP3 is estimated from its first frame.
SILENT_START = np.concatenate([0 * PCM[:RATE_HZ], PCM[RATE_HZ:]])
SILENT_END = np.concatenate([PCM[:RATE_HZ], 0 * PCM[RATE_HZ:]])
VARIABLE_BITRATE = {"flags": "+qscale", "global_quality": "472"}


def encode_to_pipe(path, container, codec, pcm=PCM, container_options=None, codec_options=None):
    """Encode with FFmpeg to an output that cannot seek, so that the header is never updated."""
    with (
        path.open("wb") as file,
        av.open(SimpleNamespace(write=file.write), "w", container, options=container_options) as output,
    ):
        stream = output.add_stream(codec, RATE_HZ, options=codec_options, layout="mono")
        output.start_encoding()  # writes the header
        frame = av.AudioFrame.from_ndarray(pcm[None], format="s16", layout="mono")
        frame.sample_rate = RATE_HZ
        output.mux([*stream.encode(frame), *stream.encode(None)])


def write_wav_with_sizes(path, riff_size, data_size, pcm=PCM):
    soundfile.write(path, pcm, RATE_HZ, format="WAV")
    with path.open("r+b") as file:
        for offset, size in ((4, riff_size), (40, data_size)):
            file.seek(offset)
            file.write(struct.pack("<I", size))


def assert_complete(path):
    info = read_info(path)
    assert not info.truncated
    assert info.duration_s == pytest.approx(DURATION_S, abs=0.06)  # MP3 adds up to two frames
    assert len(read_samples(path, RATE_HZ)) == round(info.duration_s * RATE_HZ)


def assert_header_error(path):
    for read in (read_info, lambda path: read_samples(path, RATE_HZ)):
        with pytest.raises(UserError, match=r"(the|its) header .*; .*(ffmpeg|Audacity)"):
            read(path)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "audio"


@pytest.mark.parametrize(
    ("container", "codec", "options"),
    [
        ("wav", "pcm_s16le", {}),
        ("w64", "pcm_s16le", {}),
        ("aiff", "pcm_s16be", {}),
        ("ogg", "libopus", {}),
        ("mp3", "libmp3lame", {}),
        ("mp3", "libmp3lame", {"pcm": SILENT_START, "codec_options": VARIABLE_BITRATE}),
    ],
)
def test_pipe_output_is_read_completely(path, container, codec, options):
    encode_to_pipe(path, container, codec, **options)
    assert_complete(path)


@pytest.mark.parametrize(
    ("container", "codec", "options"),
    [
        ("wav", "pcm_s16le", {"container_options": {"rf64": "always"}}),
        ("caf", "pcm_s16be", {}),
        ("flac", "flac", {}),
        ("mp3", "libmp3lame", {"pcm": SILENT_END, "codec_options": VARIABLE_BITRATE}),
    ],
)
def test_pipe_output_that_libsndfile_cannot_read_completely_is_refused(path, container, codec, options):
    encode_to_pipe(path, container, codec, **options)
    assert_header_error(path)


@pytest.mark.parametrize(
    "data_size",
    [0x7FFFF000, 0x7FFFEFFC, 0x7FFF0000, 0x7FFFFFFF, 0x80000000],
    ids=["sox", "sox with 6-byte frames", "gstreamer", "lame", "arecord"],
)
def test_placeholder_size_in_a_wav_is_not_truncation(path, data_size):
    write_wav_with_sizes(path, data_size + 36, data_size)
    assert_complete(path)


def test_placeholder_size_of_sox_in_an_aiff_is_not_truncation(path):
    soundfile.write(path, PCM, RATE_HZ, format="AIFF")
    chunk_header = b"SSND" + struct.pack(">I", PCM.nbytes + 8)
    assert chunk_header in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(chunk_header, b"SSND" + struct.pack(">I", 0x7F000008)))
    assert_complete(path)


def test_miscounted_file_size_is_not_truncation(path):
    write_wav_with_sizes(path, PCM.nbytes + 44, PCM.nbytes)
    assert_complete(path)


@pytest.mark.parametrize("pcm", [PCM, 0 * PCM], ids=["noise", "zeros"])
@pytest.mark.parametrize(
    ("riff_size", "data_size"),
    [(0, 0), (36, 0), (PCM.nbytes + 36, 0), (96_036, 96_000), (PCM.nbytes + 36, 96_000)],
)
def test_wav_with_more_audio_than_declared_is_refused(path, riff_size, data_size, pcm):
    write_wav_with_sizes(path, riff_size, data_size, pcm)
    assert_header_error(path)


def test_flac_with_more_audio_than_declared_is_refused(path):
    soundfile.write(path, PCM, RATE_HZ, format="FLAC")
    with path.open("r+b") as file:
        file.seek(22)  # the low 32 bits of the sample count in STREAMINFO
        file.write(struct.pack(">I", RATE_HZ))
    assert_header_error(path)


def test_caf_with_a_repeated_header_as_sox_writes_it_to_a_pipe_is_refused(path, tmp_path):
    soundfile.write(tmp_path / "empty", PCM[:0], RATE_HZ, format="CAF")
    path.write_bytes(2 * (tmp_path / "empty").read_bytes() + PCM.tobytes())
    assert_header_error(path)


@pytest.mark.parametrize(
    ("container", "assert_outcome"),
    [
        *((container, assert_complete) for container in ("WAV", "WAVEX", "W64")),
        *((container, assert_header_error) for container in ("RF64", "AIFF", "CAF", "FLAC")),
    ],
)
def test_file_of_a_killed_writer_is_read_completely_or_refused(path, tmp_path, container, assert_outcome):
    with soundfile.SoundFile(tmp_path / "open", "w", RATE_HZ, 1, format=container) as file:
        file.write(PCM)
        shutil.copy(tmp_path / "open", path)
    assert_outcome(path)


@pytest.mark.parametrize("container", ["WAV", "WAVEX", "RF64", "W64", "AIFF", "CAF", "FLAC", "OGG", "MP3"])
def test_truncation_is_detected_in_every_format(path, container):
    soundfile.write(path, PCM, RATE_HZ, format=container)
    assert_complete(path)
    os.truncate(path, path.stat().st_size - 3000)
    assert read_info(path).truncated


def test_truncation_is_detected_after_metadata_that_fills_the_log(path):
    with soundfile.SoundFile(path, "w", RATE_HZ, 1, format="WAV") as file:
        file.title, file.comment = "t" * 1500, "c" * 1500
        file.write(PCM)
    assert_complete(path)
    os.truncate(path, 100_000)
    assert read_info(path).truncated


@pytest.mark.parametrize("container", ["FLAC", "OGG", "MP3"])
def test_appended_id3v1_tag_is_not_truncation(path, container):
    soundfile.write(path, PCM, RATE_HZ, format=container)
    path.write_bytes(path.read_bytes() + b"TAG" + bytes(125))
    assert_complete(path)


def test_decoding_error_in_a_truncated_flac_names_the_header(path):
    soundfile.write(path, PCM, RATE_HZ, format="FLAC")
    os.truncate(path, 100_000)
    with pytest.raises(UserError, match=r"the header gives a length of 4\.0 s, but decoding failed"):
        read_samples(path, RATE_HZ)


@pytest.mark.parametrize(
    "suffix",
    [b"id3 " + struct.pack("<I", 50_000) + bytes(50_000), b"TAG" + bytes(125)],
    ids=["chunk", "ID3v1"],
)
def test_metadata_after_the_audio_is_not_undeclared_audio(path, suffix):
    write_wav_with_sizes(path, PCM.nbytes + 36 + len(suffix), PCM.nbytes)
    path.write_bytes(path.read_bytes() + suffix)
    assert_complete(path)


@pytest.mark.parametrize(
    ("container", "subtype"), [("WAV", "IMA_ADPCM"), ("WAV", "GSM610"), ("CAF", "ALAC_16")]
)
def test_block_codecs_are_read_completely(path, container, subtype):
    soundfile.write(path, PCM, RATE_HZ, subtype, format=container)
    assert_complete(path)
