"""The table of media kinds: fields whose rows are stored as whole encoded files.

A codec is imported only when it is first called, so that listing a folder needs none.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from batchline.core.column import Column
    from batchline.core.field import Field, Kind
    from batchline.core.ragged import Values
    from batchline.storage.blobs import Blobs, Buffer


@dataclass(frozen=True)
class MediaKind:
    """How the files of one kind of field are recognised, decoded and written."""

    name: "Kind"  # which is also the usual name of such a field
    noun: str  # for one file, in messages
    suffixes: frozenset[str]  # in lower case, with their dots
    sniff: Callable[["Buffer"], str | None]  # the usual suffix of a file that begins so, or None for other kinds
    column: Callable[["Blobs"], "Column"]  # decodes stored files
    file_types: tuple[str, ...]  # that `encode` writes; the first is exact
    # Takes rows as `with_clips` gives them, their field, a file type and a quality.
    encode: Callable[["Values", "Field", str, int | None], list[bytes]]
    hugging_face_type: str


def _lazy(target: str) -> Callable[..., Any]:
    function = None

    def call(*arguments: Any) -> Any:
        nonlocal function
        function = function or resolve_name(f"batchline.codecs.{target}")
        return function(*arguments)

    return call


def _suffixes(words: str) -> frozenset[str]:
    return frozenset(f".{word}" for word in words.split())


_KINDS = (
    MediaKind(
        name="image",
        noun="picture",
        suffixes=_suffixes("jpg jpeg jpe jfif mpo png apng webp avif gif bmp tif tiff ppm pgm pbm pnm"),
        sniff=_lazy("image:image_suffix"),
        column=_lazy("image:EncodedImages"),
        file_types=("png", "jpg", "webp"),
        encode=_lazy("media:encode_pictures"),
        hugging_face_type="Image",
    ),
    MediaKind(
        name="audio",
        noun="sound",
        suffixes=_suffixes("wav wave flac ogg oga opus mp3 aif aiff aifc sph m4a m4b mka"),
        sniff=_lazy("audio:audio_suffix"),
        column=_lazy("audio:EncodedAudio"),
        file_types=("wav",),
        encode=_lazy("audio.uncompressed:encode_clips"),
        hugging_face_type="Audio",
    ),
    MediaKind(
        name="video",
        noun="video",
        suffixes=_suffixes("mp4 m4v mov 3gp webm mkv avi"),
        sniff=_lazy("video.containers:video_suffix"),
        column=_lazy("video.column:EncodedVideos"),
        file_types=("mp4",),
        encode=_lazy("video.encode:encode_videos"),
        hugging_face_type="Video",
    ),
)
MEDIA: dict[str, MediaKind] = {kind.name: kind for kind in _KINDS}  # `field.kind in MEDIA` tells a media field
KIND_OF_SUFFIX: dict[str, "Kind"] = {suffix: kind.name for kind in _KINDS for suffix in kind.suffixes}
KIND_OF_FILE_TYPE: dict[str, "Kind"] = {to: kind.name for kind in _KINDS for to in kind.file_types}
# Sound that no codec here reads.
UNREAD_SUFFIXES = _suffixes("aac wma amr ape wv caf au snd shn ac3")


def kind_by_name(path: str) -> "Kind | None":
    """The kind of media that a file's suffix tells, if any."""
    return KIND_OF_SUFFIX.get(path[path.rfind(".") :].lower())


def kind_by_head(head: "Buffer") -> "Kind | None":
    """The kind of media that a file's first bytes tell, if any. 64 bytes are enough."""
    return next((kind.name for kind in _KINDS if kind.sniff(head)), None)


def unread_format(path: str) -> str | None:
    """If the suffix is that of sound that cannot be read: what to say after the file's name."""
    suffix = path[path.rfind(".") :].lower()
    return conversion_advice(suffix[1:]) if suffix in UNREAD_SUFFIXES else None


def conversion_advice(extension: str) -> str:
    """What to say after the name of a file in a format that is not read."""
    return (
        f"is in the {extension} format, which batchline does not read. "
        f"Convert its sound first, as in: ffmpeg -i clip.{extension} clip.flac"
    )


def encode_pictures(images: Any, field: "Field", file_type: str, quality: int | None) -> list[bytes]:
    """The rows of an image field as files."""
    import numpy as np

    from batchline.codecs.image import encode_images

    if field.channels_first:
        is_batch = isinstance(images, np.ndarray)
        images = np.moveaxis(images, 1, -1) if is_batch else [np.moveaxis(image, 0, -1) for image in images]
    return encode_images(images, file_type, quality)
