"""Finds the other ways to write a call that the model cannot tell from the example."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from tallow._call.origin import is_pretrained
from tallow._torch import FORWARD_HOOKS

_POSITIONAL = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
# Their decorators treat an argument's default as they treat its absence.
_TRUSTED_PACKAGES = "torch", "transformers"
# The keywords that Transformers takes from the config when they are left out, and the value that
# None stands for where that is not the config's.
_CONFIG_FLAGS = {
    "return_dict": True,
    "output_attentions": False,
    "output_hidden_states": False,
    "use_cache": None,
}


def _parameters(model: Callable[..., Any]) -> list[inspect.Parameter]:
    """None at all if a hook or a decorator could see how the call was written."""
    function: Any = model
    if isinstance(model, nn.Module):
        has_hooks = any(getattr(model, name) for name in FORWARD_HOOKS)
        if has_hooks or type(model).__call__ is not nn.Module.__call__:
            return []
        function = model.forward

    def is_untrusted(wrapper: Any) -> bool:
        home = getattr(wrapper, "__globals__", {}).get("__name__", "")
        return home.partition(".")[0] not in _TRUSTED_PACKAGES

    try:
        is_hidden = hasattr(inspect.unwrap(function, stop=is_untrusted), "__wrapped__")
        return [] if is_hidden else list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # It is a builtin.
        return []


def positional_parameters(model: Callable[..., Any], names: list[str]) -> list[str]:
    """All that may be given by position, if they are more than the example's `names`."""
    found = [x.name for x in _parameters(model) if x.kind in _POSITIONAL]
    return found if len(found) > len(names) else []


def _can_save(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_can_save, value))
    return value is None or type(value) in (bool, int, float, str, torch.dtype)


def find_defaults(model: Callable[..., Any]) -> dict[str, list[Any]]:
    """For each keyword, the values that mean the same as leaving it out."""
    parameters = _parameters(model)
    defaults = {x.name: [x.default] for x in parameters if _can_save(x.default)}
    owner: Any = getattr(model, "__self__", model)
    if parameters and is_pretrained(owner) and (model is owner or model == owner.forward):
        takes_any = any(x.kind is x.VAR_KEYWORD for x in parameters)
        declared = {x.name for x in parameters}
        for name in _CONFIG_FLAGS:
            if defaults.get(name) == [None] or (takes_any and name not in declared):
                defaults |= _config_default(owner, name)
    return defaults


def _config_default(model: Any, name: str) -> dict[str, list[Any]]:
    """A keyword reaches every part of a model, so their configs must agree."""
    if name == "use_cache":  # Encoders turn it off, whatever they are told.
        configs = [model.config.get_text_config(decoder=True)]
    else:
        configs = [part.config for part in model.modules() if is_pretrained(part)]
    value, *others = (getattr(config, name, False) for config in configs)
    if type(value) is not bool or any(x is not value for x in others):
        return {}
    return {name: [value, None] if _CONFIG_FLAGS[name] in (None, value) else [value]}
