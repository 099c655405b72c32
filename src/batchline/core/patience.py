"""Whether a kernel is worth importing Numba for, where plain Python can do the same work."""

import sys

PATIENCE_SECONDS = 0.25  # about what the import takes

_seconds_lost = 0.0


def kernel_pays(seconds_saved: float) -> bool:
    """True once Numba is loaded, or once the savings forgone show that the job is long enough to repay it."""
    global _seconds_lost
    _seconds_lost += seconds_saved
    return "numba" in sys.modules or _seconds_lost > PATIENCE_SECONDS
