"""Models of many kinds, at real sizes and with seeded random weights. Nothing is downloaded.

`MODELS[name].build()` gives `(module, inputs)`. The held-out ones show how Tallow does on models
that nobody tuned for, so they are timed, but never profiled.
"""

from bench.models import audio, convolutional, irregular, transformers  # noqa: F401
from bench.models.registry import MODELS

__all__ = ["MODELS"]
