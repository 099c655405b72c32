import hashlib
import io
import struct
import subprocess
import sys
import wave

import numpy as np
import pytest
import soundfile

import batchline as bl
from batchline.codecs.audio import EncodedAudio, audio_suffix, encode_wav
from batchline.codecs.audio.clips import read_clips
from batchline.core.collate import pad
from batchline.core.field import Padding
from batchline.core.rows import fixed_keys
from batchline.storage.blobs import Blobs

UNCOMPRESSED = [
    *[("WAV", subtype, "LITTLE") for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")],
    *[("WAV", subtype, "BIG") for subtype in ("PCM_16", "PCM_24", "FLOAT")],
    *[("WAV", subtype, "FILE") for subtype in ("ULAW", "ALAW", "IMA_ADPCM")],
    ("WAVEX", "PCM_16", "FILE"),
    ("RF64", "PCM_24", "FILE"),
    *[("AIFF", subtype, "FILE") for subtype in ("PCM_S8", "PCM_U8", "PCM_16", "PCM_24", "FLOAT", "ULAW", "IMA_ADPCM")],
    ("AIFF", "PCM_16", "LITTLE"),
    *[("NIST", subtype, "FILE") for subtype in ("PCM_S8", "PCM_16", "PCM_24", "ULAW", "ALAW")],
    ("NIST", "PCM_16", "BIG"),
]
COMPRESSED = [
    ("FLAC", "PCM_16", "FILE"),
    ("OGG", "VORBIS", "FILE"),
    ("OGG", "OPUS", "FILE"),
    ("MP3", "MPEG_LAYER_III", "FILE"),
]
every_encoding = pytest.mark.parametrize("encoding", UNCOMPRESSED + COMPRESSED, ids="-".join)


class Held(Blobs):
    def __init__(self, files):
        self.files, self.fetched, self.peeked = files, 0, 0

    def __len__(self):
        return len(self.files)

    def fetch(self, rows, most=None):
        if most is None:
            self.fetched += len(rows)
        else:
            self.peeked += len(rows)
        return [self.files[row][:most] for row in rows]

    def where(self, row):
        return f"clip-{row}"

    @property
    def identity(self):
        return hashlib.sha256(b"".join(self.files)).hexdigest()


def encoded(encoding=UNCOMPRESSED[1], frames=3000, channels=1, rate=16000):
    kind, subtype, endian = encoding
    samples = np.random.default_rng(frames).uniform(-0.4, 0.4, (frames, channels))
    out = io.BytesIO()
    soundfile.write(out, samples, rate, subtype, endian, kind)
    return out.getvalue()


def sphere(entry, body):
    """A file with the entries of TIMIT's headers, and one more."""
    lines = ["NIST_1A", "   1024", entry, "channel_count -i 1", "sample_count -i 100", "sample_rate -i 16000"]
    lines += ["sample_n_bytes -i 2", "sample_byte_format -s2 01", "sample_sig_bits -i 16", "end_head", ""]
    return "\n".join(lines).encode().ljust(1024) + body


def column_of(*files):
    return EncodedAudio(Held(files))


def everything(column):
    return np.arange(len(column)), fixed_keys(len(column))


@every_encoding
@pytest.mark.parametrize("channels", [1, 2])
def test_files_decode_as_libsndfile_does(encoding, channels):
    data = encoded(encoding, channels=channels)
    wanted, _ = soundfile.read(io.BytesIO(data), dtype="float32")
    column = column_of(data)
    assert (column.field.rate, column.field.shape) == (16000, (None, 2)[:channels])
    assert column[0].dtype == np.float32 and column[0].flags.writeable
    np.testing.assert_allclose(column[0], wanted, atol=1e-6 if encoding[0] == "MP3" else 0)
    assert (column.rates(*everything(column)), column.lengths(*everything(column))) == (16000, len(wanted))


def test_the_sample_files(samples, expected):
    entries = {name: entry for name, entry in expected.items() if name.startswith("audio/") and "shape" in entry}
    column = column_of(*((samples / name).read_bytes() for name in entries))
    for entry, clip in zip(entries.values(), read_clips(column, *everything(column)), strict=True):
        frames, channels = entry["shape"]
        assert (clip.rate, clip.samples.shape) == (entry["sample_rate"], (frames, channels)[: min(channels, 2)])
        if "sha256" in entry:
            assert hashlib.sha256(clip.samples).hexdigest() == entry["sha256"]
        else:
            assert np.sqrt(np.mean(clip.samples**2)) == pytest.approx(entry["rms"], abs=1e-4)


def test_the_spoken_digits(samples, expected):
    column = column_of(*(path.read_bytes() for path in sorted((samples / "audio/fsdd").glob("*.wav"))))
    entry = expected["audio/fsdd/"]
    assert column.lengths(*everything(column))[:10].tolist() == entry["first_lengths"]
    pcm = (np.concatenate(column[:]) * 32768).astype(np.int16)
    assert hashlib.sha256(pcm).hexdigest() == entry["concatenated"]["sha256"]


@pytest.mark.parametrize("channels", [1, 2])
def test_padded_batches_hold_the_same_values(channels):
    column = column_of(
        *(encoded(encoding, 900 + 7 * k, channels) for k, encoding in enumerate(UNCOMPRESSED + COMPRESSED))
    )
    batch, lengths = pad(column.read(*everything(column)), column.field, Padding(None, -2))
    for row, length, clip in zip(batch, lengths, column[:], strict=True):
        np.testing.assert_array_equal(row[:length], clip)
        assert (row[length:] == -2).all()


@every_encoding
def test_a_cut_file_is_always_an_error(encoding):
    data = encoded(encoding, frames=2000)
    cuts = {*range(100), *range(0, len(data), 61), *range(len(data) - 30, len(data))}
    column = column_of(data, *(data[:cut] for cut in cuts))
    for row in range(1, len(column)):
        with pytest.raises(bl.RecordError, match=f"clip-{row} "):
            column[row]


@every_encoding
def test_a_changed_byte_gives_an_error_or_audio(encoding):
    data, rng = encoded(encoding, frames=600), np.random.default_rng(0)
    for place in [*range(90), *range(90), *rng.integers(len(data), size=40)]:
        changed = bytearray(data)
        changed[place] = rng.choice([0, 255, rng.integers(256)])
        try:
            clip = column_of(bytes(changed))[0]
        except bl.RecordError:
            continue
        assert clip.dtype == np.float32 and np.abs(clip).max(initial=0) <= (
            16 if encoding[1] in ("FLOAT", "DOUBLE") else 1
        )


@pytest.mark.parametrize("encoding", UNCOMPRESSED[:3], ids="-".join)
@pytest.mark.parametrize("sizes", [(0xFFFFFFFF, 0xFFFFFFFF), (0x7FFFF024, 0x7FFFF000), (36, 0), (0, 0)])
def test_a_wav_written_to_a_pipe_reads_to_its_end(encoding, sizes):
    data = encoded(encoding)
    streamed = bytearray(data)
    struct.pack_into("<I", streamed, 4, sizes[0])
    struct.pack_into("<I", streamed, 40, sizes[1])
    column = column_of(data, bytes(streamed))
    np.testing.assert_array_equal(column[1], column[0])
    assert column.lengths(*everything(column)).tolist() == [3000, 3000]


def test_a_flac_written_to_a_pipe_reads_to_its_end():
    data = encoded(COMPRESSED[0])
    column = column_of(data, data[:22] + bytes(4) + data[26:])
    np.testing.assert_array_equal(column[1], column[0])
    assert column.lengths(*everything(column)).tolist() == [3000, 3000]


def test_tags_around_the_samples_are_not_audio():
    data, tag = encoded(), b"LIST" + struct.pack("<I", 5001) + b"x" * 5002
    empty = encoded(frames=0)
    empty = empty[:4] + struct.pack("<I", 36 + len(tag)) + empty[8:] + tag
    column = column_of(data, data[:36] + tag + data[36:] + tag, empty)
    np.testing.assert_array_equal(column[1], column[0])
    assert column.lengths(*everything(column)).tolist() == [len(clip) for clip in column] == [3000, 3000, 0]


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_an_mp3_without_a_frame_count_reads_to_its_end(rate, channels):
    data = encoded(COMPRESSED[3], 40_000, channels, rate)
    bare = data[data.index(data[:2], 4) :]
    column = column_of(bare, b"ID3\3\0\0\0\0\x10\0" + bytes(2048) + bare)
    assert column.lengths(*everything(column)).tolist() == [len(clip) for clip in column]
    assert all(40_000 <= len(clip) < 43_000 for clip in column)


def test_floats_past_full_scale_are_kept_and_refused_when_on_another_scale():
    start = encode_wav(np.float32([0.3, 0]), 8000)[:-4]
    column = column_of(*(start + np.float32(peak).tobytes() for peak in (-1.5, 20000, np.nan)))
    np.testing.assert_array_equal(column[0], np.float32([0.3, -1.5]))
    for row in 1, 2:
        with pytest.raises(bl.RecordError, match="full scale"):
            column[row]


def test_bad_files_do_not_stop_opening():
    column = column_of(b"", encoded(), b"<html>", b"RIFF", encoded()[:20], b"", b"", b"")
    assert column.field.rate == 16000
    assert column.lengths(*everything(column)).tolist() == [0, 3000, 0, 0, 0, 0, 0, 0]
    with pytest.raises(bl.RecordError, match=r"clip-0 .* empty"):
        column[0]
    assert list(column_of().read(*everything([]))) == []


@pytest.mark.parametrize("odd_row", [0, 5])
def test_mixed_rates_and_channels_name_the_remedy(odd_row):
    for odd, message in [
        (encoded(rate=8000), r"8000, 16000 Hz.*Resample"),
        (encoded(channels=2), r"1, 2\..*Mono"),
    ]:
        column = column_of(*(odd if row == odd_row else encoded() for row in range(40)))
        with pytest.raises(bl.Error, match=message):
            list(bl.Loader(bl.Dataset({"audio": column})[[odd_row]], 1))
        with pytest.raises(bl.Error, match=message):
            column[:]


def test_one_clip_reads_alone_only_where_the_field_claims_no_other_rate():
    column = column_of(encoded(rate=8000), encoded(channels=2))
    assert (column.field.rate, column[0].shape, column[1].shape) == (None, (3000,), (3000, 2))
    column = column_of(*(encoded(rate=8000 if row == 5 else 16000) for row in range(40)))
    with pytest.raises(bl.Error, match="clip-5 is at 8000 Hz"):
        column[5]


def test_lengths_come_from_headers_once_and_follow_the_source():
    files = [encoded(COMPRESSED[0] if k % 9 else UNCOMPRESSED[1], frames=10 + k) for k in range(300)]
    for peeks in 304, 4:
        column = column_of(*files)
        assert column.lengths(*everything(column)).tolist() == list(range(10, 310))
        assert (column.blobs.peeked, column.blobs.fetched) == (peeks, 0)
    changed = column_of(encoded(frames=7), *files[1:])
    assert changed.lengths(*everything(changed))[0] == 7


def test_types_are_told_by_content():
    suffixes = [
        audio_suffix(encoded(encoding))
        for encoding in [UNCOMPRESSED[6], UNCOMPRESSED[14], UNCOMPRESSED[-1], *COMPRESSED]
    ]
    assert suffixes == [".wav", ".aiff", ".sph", ".flac", ".ogg", ".opus", ".mp3"]
    others = [b"", b"\xff" * 2000, b"\xff\xfb\x90" + bytes(2000), b"RIFF\0\0\0\0WEBPVP8 ", b"ID3,name\n1,a\n"]
    assert not any(map(audio_suffix, [*others, "text".encode("utf-16")]))


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (b"ID3\3\0\0\0\0\0\x10" + bytes(16) + b"\xff\xf1\x50\x80" + bytes(99), "aac"),
        (b"#!AMR\n" + bytes(99), "amr"),
        (encoded(("AU", "PCM_16", "FILE")), "au"),
        (encoded(("CAF", "PCM_16", "FILE")), "caf"),
        (encoded(("W64", "PCM_16", "FILE")), "w64"),
        (encoded()[:20] + b"\x61\1" + encoded()[22:], "0x0161"),
        (encoded(COMPRESSED[1]) + encoded(COMPRESSED[1]), "chain"),
        (sphere("sample_coding -s26 pcm,embedded-shorten-v2.00", b"ajkg"), "shorten"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unread_format_is_named_and_not_called_damaged(data, name):
    with pytest.raises(bl.RecordError, match=rf"clip-0 .*\b{name}\b.*Convert") as caught:
        column_of(data)[0]
    assert not {"damaged", "incomplete", "remove"} & set(str(caught.value).split())


def test_sphere_is_told_by_content_as_timit_needs(tmp_path):
    pcm = np.arange(-50, 50, dtype="<i2") * 300
    for name in "SA1.WAV", "SA2.sph":
        (tmp_path / name).write_bytes(sphere("database_id -s5 TIMIT", pcm.tobytes()))
    ds = bl.open(tmp_path)
    assert ds.fields["audio"].rate == 16000
    np.testing.assert_array_equal(np.asarray(ds["audio"]), [pcm / 32768] * 2)


def test_the_sphere_sample(samples):
    path = samples / "sphere/stereo.sph"
    np.testing.assert_array_equal(column_of(path.read_bytes())[0], soundfile.read(path, dtype="float32")[0])


def test_written_wavs_are_exact_and_16_bit_where_that_is_enough():
    floats = np.random.default_rng(0).uniform(-1, 1, (50, 2)).astype(np.float32)
    pcm = np.floor(floats * 32768) / 32768
    for samples in floats, pcm, pcm[:, 0], np.float32([1, -1]):
        read, rate = soundfile.read(io.BytesIO(encode_wav(samples, 22050)), dtype="float32")
        assert rate == 22050
        np.testing.assert_array_equal(read, samples)
    with wave.open(io.BytesIO(encode_wav(pcm, 22050))) as file:
        assert file.getparams()[:4] == (2, 2, 22050, 50)


def test_importing_loads_no_heavy_library():
    code = "import sys, batchline.codecs.audio, batchline as bl; bl.Fbank, bl.Speed\n"
    code += "print({'numba', 'soundfile'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
