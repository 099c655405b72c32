"""Transcribe the segments of a NeMo manifest with Whisper.

    python examples/transcribe.py manifest.json

Each line of the manifest is like {"audio_filepath": "talk.wav", "offset": 3.2, "duration": 2.5, "text": "..."}.
Only those spans of the recordings are read.
"""

import argparse
from collections.abc import Iterator

from transformers import AutoTokenizer, WhisperForConditionalGeneration

import batchline as bl


def transcripts(manifest: str, model_name: str = "openai/whisper-tiny") -> Iterator[tuple[str, str]]:
    """Each segment's text in the manifest, and what the model hears."""
    model = WhisperForConditionalGeneration.from_pretrained(model_name)
    tokenizer = AutoTokenizer.from_pretrained(model_name)

    ds = bl.open(manifest).map(audio=[bl.Mono(), bl.Resample(16000), bl.WhisperMel(model.config.num_mel_bins)])
    for batch in bl.Loader(ds, 8, to="torch"):
        tokens = model.generate(batch["audio"], language="en")
        yield from zip(batch["text"], tokenizer.batch_decode(tokens, skip_special_tokens=True), strict=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest")
    parser.add_argument("--model", default="openai/whisper-tiny")
    arguments = parser.parse_args()
    for text, heard in transcripts(arguments.manifest, arguments.model):
        print(f"said:  {text!r}\nheard: {heard.strip()!r}")
