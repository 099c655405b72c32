import json
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

MODEL = "openai/whisper-tiny"
SENTENCES = ["The weather is very nice today.", "Please open the window.", "I would like a cup of coffee."]


def spoken_manifest(folder):
    """One recording of all the sentences, and the samples of each at 16 kHz."""
    parts, lines = [], []
    for text in SENTENCES:
        subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", folder / "part.wav", text], check=True)
        part, rate = soundfile.read(folder / "part.wav", dtype="float32")
        offset = sum(map(len, parts)) / rate
        lines.append(
            json.dumps({"audio_filepath": "talk.flac", "offset": offset, "duration": len(part) / rate, "text": text})
        )
        parts.append(part)
    soundfile.write(folder / "talk.flac", np.concatenate(parts), rate)
    (folder / "manifest.json").write_text("\n".join(lines))
    return folder / "manifest.json", [soxr.resample(part, rate, 16000) for part in parts]


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")
def test_whisper_hears_the_same_as_through_its_own_extractor(tmp_path):
    pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    try:
        processor = transformers.WhisperProcessor.from_pretrained(MODEL)
        model = transformers.WhisperForConditionalGeneration.from_pretrained(MODEL)
    except OSError as error:
        pytest.skip(f"needs the model {MODEL}: {error}")
    manifest, clips = spoken_manifest(tmp_path)
    features = processor(clips, sampling_rate=16000, return_tensors="pt").input_features
    wanted = processor.batch_decode(model.generate(features, language="en"), skip_special_tokens=True)

    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/transcribe.py"))
    assert list(example["transcripts"](str(manifest), MODEL)) == list(zip(SENTENCES, wanted, strict=True))
    said, heard = (set(re.findall(r"\w+", " ".join(texts).lower())) for texts in (SENTENCES, wanted))
    assert len(said & heard) > 0.7 * len(said)
