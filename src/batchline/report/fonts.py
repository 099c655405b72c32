"""Fonts for captions. Pillow's own has only Latin letters, so other scripts need one from the system."""

import functools

from PIL import ImageFont

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

SYSTEM_FONTS = (
    *("DejaVuSans.ttf", "NotoSans-Regular.ttf", "NotoSansCJK-Regular.ttc", "DroidSansFallbackFull.ttf"),
    *("wqy-microhei.ttc", "NotoSansDevanagari-Regular.ttf", "NotoSansThai-Regular.ttf", "Arial Unicode.ttf"),
)
NO_SUCH_CHARACTER = "\U0010ffff"


def font_for(text: str, size: int) -> Font | None:
    """A font that has every character of `text`, if the machine has one."""
    fonts = (_load(name, size) for name in (None, *SYSTEM_FONTS))
    return next((font for font in fonts if font and all(_has(font, character) for character in text)), None)


@functools.cache
def plain_font(size: int) -> Font:
    return ImageFont.load_default(size)


@functools.cache
def _load(name: str | None, size: int) -> Font | None:
    try:
        return ImageFont.truetype(name, size) if name else plain_font(size)
    except OSError:
        return None


def _has(font: Font, character: str) -> bool:
    return character.isascii() or bytes(font.getmask(character)) != bytes(font.getmask(NO_SUCH_CHARACTER))
