"""Writes and reads the part of a function's interface that tells of the original model."""

import functools
import json
from typing import Any

from tallow._call.origin import Origin
from tallow._serialize.json_codec import decode, encode


def _public(value: Any) -> Any:
    """The private entries of a config include the folder that it was read from."""
    if not isinstance(value, dict):
        return value
    return {key: _public(x) for key, x in value.items() if not str(key).startswith("_")}


def describe_origin(origin: Origin) -> dict[str, Any]:
    """Only a config of Transformers is saved. It is text, since it may hold an infinity."""
    entries = {
        "dtype": encode(origin.dtype),
        "architecture": origin.architecture,
        "attributes": encode(origin.attributes),
    }
    config = origin.config() if origin.config else None
    if config is not None and hasattr(config, "to_diff_dict"):
        text = json.dumps(_public(config.to_dict()), default=str)
        entries["config"] = {"class": encode(type(config)), "entries": text}
    return entries


def read_origin(entries: dict[str, Any] | None) -> Origin:
    """Older modules have no entries."""
    if entries is None:
        return Origin()

    @functools.cache
    def config() -> Any:
        saved = entries["config"]
        return decode(saved["class"]).from_dict(json.loads(saved["entries"]))

    return Origin(
        decode(entries["dtype"]),
        config=config if "config" in entries else None,
        architecture=entries["architecture"],
        attributes=decode(entries["attributes"]),
    )
