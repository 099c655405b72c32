"""Image files to pixels and back."""

from batchline.codecs.image.column import MODES, EncodedImages, image_suffix, is_image
from batchline.codecs.image.encode import encode_image, encode_images

__all__ = ["MODES", "EncodedImages", "encode_image", "encode_images", "image_suffix", "is_image"]
