"""PyTorch's DataLoader with two lasting workers, and torchvision, torchaudio or librosa inside them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import workloads
from benchmarks.measures import seconds_of
from benchmarks.workloads import MEL, MEL_RATE, Feed, Figures

GAIN, BIAS = torch.from_numpy(workloads.GAIN), torch.from_numpy(workloads.BIAS)
torch.set_num_threads(1)


class Samples(torch.utils.data.Dataset):
    def __init__(self, sources: Sequence[Any], labels: Sequence[int], load: Callable[[Any], Any]) -> None:
        self.sources, self.labels, self.load = sources, labels, load

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, row: int) -> tuple[Any, int]:
        return self.load(self.sources[row]), self.labels[row]


def cifar(data: Path, workers: int = 2) -> Feed:
    from torchvision.transforms import v2

    images, labels = workloads.cifar_arrays(data)
    load = v2.Compose([v2.RandomCrop(32, padding=4), v2.RandomHorizontalFlip(), _normalised])
    return _feed(Samples(torch.from_numpy(images), labels, load), 256, workers)


def augmented_cifar(data: Path) -> Feed:
    """Through Pillow images, on which torchvision's affine and colour ops are faster than on small tensors."""
    from PIL import Image
    from torchvision.transforms import v2

    images, labels = workloads.cifar_arrays(data)
    pictures = [Image.fromarray(image.transpose(1, 2, 0)) for image in images[: workloads.AUGMENTED_ROWS]]
    ops = v2.RandomAffine(**workloads.AFFINE), v2.ColorJitter(**workloads.JITTER), v2.functional.pil_to_tensor
    load = v2.Compose([v2.RandomCrop(32, padding=4), v2.RandomHorizontalFlip(), *ops, _normalised, v2.RandomErasing()])
    return _feed(Samples(pictures, labels, load), 256)


def photos(data: Path) -> Feed:
    from torchvision.transforms import v2

    return _feed(_jpegs(data / "photos", v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()), 64)


def evaluation(data: Path, folder: str, batch_size: int) -> Feed:
    from torchvision.transforms import v2

    return _feed(_jpegs(data / folder, v2.Resize(256), v2.CenterCrop(224)), batch_size, shuffle=False)


def list_folder(data: Path) -> Figures:
    from torchvision.datasets import ImageFolder

    return {"s": seconds_of(lambda: ImageFolder(data / "many_files"))}


def torchaudio_log_mel(data: Path) -> Feed:
    from torchaudio import transforms

    torch.backends.mkldnn.enabled = False  # oneDNN plans anew for each length, which makes resampling six times slower
    resample, mels = transforms.Resample(44_100, MEL_RATE), transforms.MelSpectrogram(MEL_RATE, **MEL)
    return _spectrograms(data, lambda samples: mels(resample(torch.from_numpy(samples))))


def librosa_log_mel(data: Path) -> Feed:
    """Builds the filters once, not for each clip as `melspectrogram` does, and keeps BLAS to one thread."""
    import librosa
    import threadpoolctl

    filters = librosa.filters.mel(sr=MEL_RATE, n_fft=MEL["n_fft"], n_mels=MEL["n_mels"], htk=True, norm=None)
    window = librosa.filters.get_window("hann", MEL["n_fft"]).astype(np.float32)

    def mels(samples: Any) -> Any:
        samples = librosa.resample(samples, orig_sr=44_100, target_sr=MEL_RATE)
        spectra = librosa.stft(
            samples, n_fft=len(window), hop_length=MEL["hop_length"], window=window, pad_mode="reflect"
        )
        return torch.from_numpy(filters @ np.abs(spectra) ** 2)

    mels(np.zeros(44_100, np.float32))  # librosa imports lazily, and the workers should inherit that
    threadpoolctl.threadpool_limits(1)
    return _spectrograms(data, mels)


def _spectrograms(data: Path, mels: Callable[[Any], Any]) -> Feed:
    import soundfile

    def load(path: str) -> Any:
        return mels(soundfile.read(path, dtype="float32")[0]).clamp_(min=1e-10).log_().T

    def padded(samples: list[tuple[Any, int]]) -> tuple[Any, Any]:
        values, labels = zip(*samples, strict=True)
        return torch.nn.utils.rnn.pad_sequence(values, batch_first=True), torch.tensor(labels)

    return _feed(_files(data / "recordings", load), 64, collate_fn=padded)


def _jpegs(folder: Path, *ops: Any) -> Samples:
    """Stays with uint8 tensors until the end, which is torchvision's fastest route."""
    from torchvision import io
    from torchvision.transforms import v2

    transform = v2.Compose([*ops, _normalised])
    return _files(folder, lambda path: transform(io.decode_jpeg(io.read_file(path), "RGB")))


def _files(folder: Path, load: Callable[[str], Any]) -> Samples:
    paths = workloads.paths_in(folder)
    return Samples(paths, np.unique([Path(path).parent.name for path in paths], return_inverse=True)[1], load)


def _normalised(image: Any) -> Any:
    return image.float().mul_(GAIN).add_(BIAS)


def _feed(samples: Samples, batch_size: int, workers: int = 2, shuffle: bool = True, **options: Any) -> Feed:
    options.update(num_workers=workers, persistent_workers=workers > 0)
    return torch.utils.data.DataLoader(samples, batch_size, shuffle, **options).__iter__
