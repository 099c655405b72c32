"""Coverage of a kernel's own logic, which runs as machine code where atheris cannot see it.

Before the kernel is compiled, every condition in its source is rewritten to count its outcomes. After each input,
a Python function with a branch for each count passes them on to atheris.
"""

import ast
import inspect
import sys
import textwrap
from collections.abc import Callable

import numpy as np

from batchline.core.jit import Kernel, routine
from batchline.core.vectors import load_64, store_64

_JPEG_STAGES = ("header", "window", "job", "stream", "tables", "huffman", "idct", "colour", "points", "decoder")
JPEG = ("image.pixels", *(f"image.jpeg.{stage}" for stage in _JPEG_STAGES))  # the first reads EXIF
FLAC = ("audio.flac",)
LEVELS = (1, 4, 32)  # of a count, that the fuzzer tells apart

counts = np.zeros(4096, np.int64)
totals = counts.copy()
conditions: list[str] = []
COUNTS_ADDRESS = counts.ctypes.data


@routine(forceinline=True)
def counted(number, condition):
    """Python runs the code that reads EXIF too, and there nothing is counted."""
    return condition


def _counted_in_kernel(number, condition):
    at = COUNTS_ADDRESS + 16 * number + (8 if condition else 0)
    store_64(at, load_64(at) + 1)
    return condition


counted.for_kernels = lambda: _counted_in_kernel


class _Counter(ast.NodeTransformer):
    def __init__(self, place: str) -> None:
        self.place = place

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.If | ast.While | ast.IfExp) and not isinstance(node.test, ast.Constant | ast.BoolOp):
            node.test = self._wrapped(node.test)
        elif isinstance(node, ast.BoolOp):
            node.values = [
                value if isinstance(value, ast.BoolOp | ast.Constant) else self._wrapped(value) for value in node.values
            ]
        return super().generic_visit(node)

    def _wrapped(self, condition: ast.expr) -> ast.expr:
        conditions.append(f"{self.place}: {ast.unparse(condition)}")
        return ast.Call(ast.Name("counted", ast.Load()), [ast.Constant(len(conditions) - 1), condition], [])


def count_branches(stages: tuple[str, ...]) -> None:
    """Rewrite the stages. The kernels then hold this process's addresses, so they need a cache of their own."""
    for stage in stages:
        module = sys.modules[f"batchline.codecs.{stage}"]
        module.counted = counted
        for definition in ast.parse(inspect.getsource(module)).body:
            marks = ast.unparse(definition.decorator_list) if isinstance(definition, ast.FunctionDef) else ""
            if marks.startswith(("routine", "kernel")):
                function = getattr(module, definition.name)
                function = function.function if isinstance(function, Kernel) else function
                tree = ast.Module([_Counter(f"{stage}.{definition.name}").visit(definition)], [])
                definition.decorator_list = []
                code = compile(ast.fix_missing_locations(tree), module.__file__, "exec")
                function.__code__ = next(filter(inspect.iscode, code.co_consts))


def reporter() -> Callable[[], None]:
    """A function to instrument, which takes its branches by the counts and then clears them."""
    tests = (f"if seen[{at}] >= {level}: level = {level}" for at in range(2 * len(conditions)) for level in LEVELS)
    body = ["seen = counts.tolist()", "totals[:] += counts", "counts[:] = 0", *tests]
    names = {"counts": counts, "totals": totals}
    exec("def report():\n" + textwrap.indent("\n".join(body), "    "), names)
    return names["report"]


def summary() -> str:
    """How many outcomes of conditions have been met, and which have not."""
    missed = [f"never {bool(at % 2)}: {conditions[at // 2]}" for at in range(2 * len(conditions)) if not totals[at]]
    return "\n".join([f"met {2 * len(conditions) - len(missed)} of {2 * len(conditions)} outcomes", *missed, ""])
