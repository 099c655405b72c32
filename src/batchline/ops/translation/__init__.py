"""torchvision's and timm's transforms as ops. Nothing here imports them: a program that has one has done so."""

from collections.abc import Sequence
from typing import Any

from batchline.ops.base import Op
from batchline.ops.functions.apply import as_op
from batchline.ops.translation.wrappers import is_translated

__all__ = ["as_ops", "is_translated"]


def as_ops(transforms: Any) -> list[Op]:
    """The ops for one op, function or transform, or for a list of them."""
    given = list(transforms) if isinstance(transforms, Sequence) else [transforms]
    if not any(map(is_translated, given)):
        return transforms if hasattr(transforms, "notes") else list(map(as_op, given))
    from batchline.ops.translation.compose import Translation

    return Translation.of_list(given)
