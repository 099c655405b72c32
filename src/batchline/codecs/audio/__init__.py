"""Audio files and their clips: WAV, AIFF, SPHERE, FLAC, Ogg Vorbis, Opus, MP3, M4A and the sound of videos."""

from batchline.codecs.audio.clips import Clip, MixedClips, seen_rates, states_rates, with_clips
from batchline.codecs.audio.column import EncodedAudio
from batchline.codecs.audio.files import audio_suffix, is_audio
from batchline.codecs.audio.spans import audio_spans
from batchline.codecs.audio.uncompressed import encode_wav

__all__ = [
    "Clip",
    "EncodedAudio",
    "MixedClips",
    "audio_spans",
    "audio_suffix",
    "encode_wav",
    "is_audio",
    "seen_rates",
    "states_rates",
    "with_clips",
]
