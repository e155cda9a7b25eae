"""The entry points through which Lightning adds ndload's callback to each `Trainer`.

Every `Trainer` loads this, in any program. It stands outside the package so that one which does not
use ndload imports none of it, and gets no callback.
"""

import sys


def callbacks(package: str = "lightning.pytorch") -> list[object]:
    """Return the callbacks for a `Trainer` of `package`, which may be "pytorch_lightning"."""
    if "ndload" not in sys.modules:
        return []
    try:
        from ndload.torch.lightning import make_callback
    except ImportError:  # Another copy of ndload may come first on the path.
        return []
    return [make_callback(package)]


def pytorch_lightning_callbacks() -> list[object]:
    """Return the callbacks for a `Trainer` that was imported under Lightning's older name."""
    return callbacks("pytorch_lightning")
