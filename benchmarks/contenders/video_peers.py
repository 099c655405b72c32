"""PyTorch's DataLoader with PyAV or torchcodec. Both seek, and convert only the frames that they keep."""

import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchvision.transforms import v2

from benchmarks.contenders.torch_data import BIAS, GAIN, _feed, _files
from benchmarks.workloads import Feed

FRAMES = 16
WARM_UP_SAMPLES = 2048  # that AAC needs before the first that is wanted


def pyav(data: Path, folder: str, stride: int, crops: bool) -> Feed:
    import av

    converter = av.video.reformatter.VideoReformatter()

    def load(path: str) -> tuple[Any, Any]:
        with av.open(path) as container:
            video, audio = container.streams.video[0], container.streams.audio[0]
            video.codec_context.thread_count, fps, rate = 1, video.average_rate, audio.codec_context.rate
            first, tick = random.randint(0, video.frames - FRAMES * stride), int(1 / (fps * video.time_base))
            pictures = []
            container.seek(first * tick, stream=video)
            for frame in container.decode(video):
                if frame.pts >= (first + len(pictures) * stride) * tick:
                    pictures.append(converter.reformat(frame, format="rgb24", threads=1).to_ndarray())
                    if len(pictures) == FRAMES:
                        break
            start, count = int(first / fps * rate), int(FRAMES * stride / fps * rate)
            container.seek(max(0, start - WARM_UP_SAMPLES), stream=audio)
            sounds = []
            for frame in container.decode(audio):
                sounds.append(frame)
                if frame.pts + frame.samples >= start + count:
                    break
            samples = np.concatenate([frame.to_ndarray() for frame in sounds], 1)[:, start - sounds[0].pts :]
        return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2), torch.from_numpy(samples[:, :count])

    return _clips(data / folder, load, crops)


def torchcodec(data: Path, folder: str, stride: int, crops: bool) -> Feed:
    """With approximate seeks, which trust the header and spare a scan of each file."""
    from torchcodec.decoders import AudioDecoder, VideoDecoder

    def load(path: str) -> tuple[Any, Any]:
        video = VideoDecoder(path, seek_mode="approximate")
        first, fps = random.randint(0, len(video) - FRAMES * stride), video.metadata.average_fps
        frames = video.get_frames_in_range(first, first + FRAMES * stride, stride).data
        return frames, AudioDecoder(path).get_samples_played_in_range(first / fps, (first + FRAMES * stride) / fps).data

    return _clips(data / folder, load, crops)


def _clips(folder: Path, load: Callable[[str], tuple[Any, Any]], crops: bool) -> Feed:
    """Frames stay uint8 until they are written, normalised, straight into the batch's shared memory."""
    transform = v2.Compose([*[v2.RandomResizedCrop(224)] * crops, v2.RandomHorizontalFlip()])

    def sample(path: str) -> tuple[Any, Any]:
        frames, samples = load(path)
        return transform(frames).contiguous(), samples.T

    def collate(rows: list[Any]) -> tuple[Any, Any]:
        videos, sounds = zip(*(pair for pair, _ in rows), strict=True)
        memory = torch.UntypedStorage._new_shared(4 * len(videos) * videos[0].numel())  # as default_collate does
        batch = torch.empty(0).set_(memory).view(len(videos), *videos[0].shape)
        for slot, frames in zip(batch, videos, strict=True):
            slot.copy_(frames).mul_(GAIN).add_(BIAS)
        return batch, torch.nn.utils.rnn.pad_sequence(sounds, batch_first=True)

    return _feed(_files(folder, sample), 8, collate_fn=collate)
