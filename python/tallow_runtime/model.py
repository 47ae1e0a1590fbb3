"""What `load` gives for a module: a callable, with a method for each function, and its state."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from tallow_runtime._bindings import abi, dlpack, runtime
from tallow_runtime._bindings.dlpack import Array
from tallow_runtime._call import arrays
from tallow_runtime._call.function import Function
from tallow_runtime.errors import ArgumentError


class State(Mapping[str, Array]):
    """The arrays that calls carry over, such as a KV cache, by their names in the model."""

    def __init__(self, context: runtime.Context) -> None:
        self._context, self._ports = context, context.module.state

    def __getitem__(self, name: str) -> Array:
        """A copy of the values."""
        port = self._port(name)
        values = np.empty(port.shape, dlpack.numpy_dtype(port.dtype))
        self._context.read(name, dlpack.describe(values, port.dtype))
        return values

    def __setitem__(self, name: str, values: Any) -> None:
        """Copies the values in. They must have the state's dtype and shape."""
        port = self._port(name)
        self._context.write(name, dlpack.describe(arrays.checked(values, port), port.dtype))

    def reset(self) -> None:
        """Goes back to the values that were saved."""
        self._context.reset()

    def _port(self, name: str) -> runtime.Port:
        if name not in self._ports:
            raise KeyError(f"there is no state named {name!r}, but only {list(self._ports)}")
        return self._ports[name]

    def __contains__(self, name: object) -> bool:
        return name in self._ports

    def __iter__(self) -> Iterator[str]:
        return iter(self._ports)

    def __len__(self) -> int:
        return len(self._ports)

    def __repr__(self) -> str:
        items = (f"{name!r}: {arrays.spell(port)}" for name, port in self._ports.items())
        return f"State({{{', '.join(items)}}})"


class Model:
    """A saved module with one copy of its state. It has a method for each of its functions.

    Iterating gives their names, and `repr` their signatures. Several threads may call it at once.
    """

    def __init__(
        self, context: runtime.Context, functions: Mapping[str, Function], threads: int
    ) -> None:
        self._context, self._functions, self._threads = context, functions, threads
        names = list(functions) if len(functions) == 1 else ["__call__", "forward"]
        self._default = next((functions[name] for name in names if name in functions), None)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Calls the only function, or else `__call__` or `forward`."""
        if not self._default:
            raise ArgumentError(f"call one of the methods {list(self)}")
        return self._default.call(self._context, self._threads, args, kwargs)

    def __getitem__(self, name: str) -> Self:
        """The method with any name, such as "state". It shares this one's state."""
        if name not in self._functions:
            raise KeyError(f"there is no method {name!r}, but only {list(self)}")
        return type(self)(self._context, {name: self._functions[name]}, self._threads)

    def __getattr__(self, name: str) -> Self:
        names = list(vars(self).get("_functions", ()))
        if name not in names:
            raise AttributeError(f"there is no method {name!r}, but only {names}")
        return self[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __repr__(self) -> str:
        return "\n".join(map(str, self._functions.values()))

    @property
    def state(self) -> State:
        """What calls carry over."""
        return State(self._context)

    @property
    def device_name(self) -> str:
        """What it runs on. Asking chooses a GPU and uploads the weights, as a first call would."""
        return self._context.module.device_name()

    @property
    def instruction_set(self) -> str:
        """That of the code that runs here, such as "avx2"."""
        return self._context.module.instruction_set()

    def new_context(self) -> Self:
        """The same code and weights, with state of its own that starts as it was saved."""
        return type(self)(self._context.create(), self._functions, self._threads)

    def clone_context(self) -> Self:
        """As `new_context`, but its state starts as this one's is now."""
        return type(self)(self._context.clone(), self._functions, self._threads)

    def __deepcopy__(self, _memo: object = None) -> Self:
        return self.clone_context()

    __copy__ = __deepcopy__

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the whole module, with the state as it is now."""
        self._context.save(abi.encode_path(folder, "folder"))
