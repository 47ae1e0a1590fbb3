"""What compiling and loading give: callables that can be saved, and that each have their state."""

import math
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, Self

import torch

from tallow._bindings import runtime
from tallow._bindings.profile import ProfiledFunction
from tallow._call.callers import FunctionCaller, ModelCaller
from tallow._call.conversions import as_tensor
from tallow._call.description import bytes_text, describe_function, describe_module
from tallow._call.origin import CPU, Origin
from tallow._call.signature import TensorInput
from tallow._compile.instance import Instance
from tallow._pretrained import Pretrained, named_as
from tallow._serialize import saving
from tallow._torch import FixedModule
from tallow.errors import ArgumentError
from tallow.profiling import Profile
from tallow.profiling.timing import take_profile


class State(Mapping[str, torch.Tensor]):
    """The tensors that calls carry over, such as a KV cache, by their names in the model."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._types = instance.state_types()

    def __getitem__(self, name: str) -> torch.Tensor:
        """A copy of the values, on the CPU."""
        return self._instance.read(self._known(name))

    def __setitem__(self, name: str, values: torch.Tensor) -> None:
        """Copies the values in. They must have the state's dtype and shape."""
        spec = TensorInput(name, *self._types[self._known(name)])
        spec.takes_cuda = True
        self._instance.write(name, spec.prepare(as_tensor(values)))

    def reset(self) -> None:
        """Goes back to the values that were saved, or that the model had at `new_context`."""
        self._instance.reset()

    def _known(self, name: str) -> str:
        if name not in self._types:
            raise KeyError(f"there is no state named {name!r}, but only {list(self._types)}")
        return name

    def __contains__(self, name: object) -> bool:
        return name in self._types

    def __iter__(self) -> Iterator[str]:
        return iter(self._types)

    def __len__(self) -> int:
        return len(self._types)

    def __repr__(self) -> str:
        items = (f"{name!r}: {dtype}{list(shape)}" for name, (dtype, shape) in self._types.items())
        return f"State({{{', '.join(items)}}})"


class _Compiled:
    """A module with one copy of its state, and the function that a call runs, if there is one."""

    def __init__(self, instance: Instance, name: str | None = None) -> None:
        self.__instance, self.__name = instance, name

    @property
    def state(self) -> State:
        """What calls carry over. After compiling it is the model's own, and else a context's."""
        return State(self.__instance)

    @property
    def config(self) -> Any:
        """The model's own. A saved module keeps it only if it is one of Transformers'."""
        if not (read := self.__origin().config):
            raise AttributeError("the model has no config", name="config", obj=self)
        return read()

    @property
    def device(self) -> torch.device:
        """Where its arguments belong. That is the CPU, unless the model and its code are CUDA's."""
        return self.__origin().device if self.__function().takes_cuda else CPU

    @property
    def dtype(self) -> torch.dtype:
        """That of the model's floating-point weights, or else of such arguments."""
        if dtype := self.__origin().dtype:
            return dtype
        dtypes = (x.dtype for x in self.__function().inputs if x.dtype.is_floating_point)
        return next(dtypes, torch.float32)

    def __function(self) -> runtime.Function:
        return self.__instance.function(self.__name or self.__instance.module.names[0])

    def __origin(self) -> Origin:
        return next((x.origin for x in self.__instance.signatures.values()), Origin())

    @property
    def device_name(self) -> str:
        """What it runs on. Asking chooses a GPU and uploads the weights, as a first call would."""
        return self.__instance.module.device_name()

    @property
    def instruction_set(self) -> str:
        """That of the code that runs here, such as "avx2"."""
        return self.__instance.module.instruction_set()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the whole module for `tallow.load` and `tallow-run`, with the state as it is now.

        The first save compiles the code for the CPUs other than this one.
        """
        self.__instance.save(folder)

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Makes a call, and times it by the model's modules. The `str` of the result is a table.

        A call that changes no state, writes to no argument and draws no random numbers is repeated
        for a moment, and the times are medians.
        """
        instance = self.__instance
        name = self.__name or _default_method(instance.module.names)
        function = ProfiledFunction(instance.module, name, instance.context)
        own = instance.signatures.get(name)
        caller = ModelCaller(function, own, instance.watch) if own else FunctionCaller(function)
        repeats = function.is_pure and not (own and (own.writes or own.assignments))
        return take_profile(function, lambda: caller(*args, **kwargs), repeats=repeats)

    def new_context(self) -> Self:
        """The same code and weights, with state of its own, so that both can be called at once.

        That starts as it was saved or, after compiling, as the model has it now.
        """
        return type(self)(self.__instance.create(), self.__name)

    def clone_context(self) -> Self:
        """As `new_context`, but its state starts as this one's is now."""
        return type(self)(self.__instance.clone(), self.__name)

    def __repr__(self) -> str:
        """The target, the weights' size, and what each function takes and gives."""
        instance = self.__instance
        lines = [f"{type(self).__name__} {describe_module(instance.module)}"]
        if types := instance.state_types().values():
            count = sum(math.prod(shape) * dtype.itemsize for dtype, shape in types)
            lines[0] += f" and {bytes_text(count)} of state"
        for name in [self.__name] if self.__name else instance.module.names:
            body = describe_function(instance.function(name), instance.signatures.get(name))
            own = body if self.__name else [name, *(f"  {line}" for line in body)]
            lines += [f"  {line}" for line in own]
        return "\n".join(lines)

    def __deepcopy__(self, _memo: object = None) -> Self:
        return _Compiled.clone_context(self)

    __copy__ = __deepcopy__

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (saving.saved_files(self.__instance.save), self.__name)


class CompiledModel(_Compiled, ModelCaller):
    """Takes and returns what the model does, and writes to what it writes to."""

    def __init__(self, instance: Instance, name: str) -> None:
        _Compiled.__init__(self, instance, name)
        signature = instance.signatures[name]
        ModelCaller.__init__(self, instance.function(name), signature, instance.watch)


class _CompiledPretrained(CompiledModel, Pretrained, FixedModule):
    """A compiled model of Transformers. It is a module, so that it can replace the model in one."""

    forward = ModelCaller.__call__
    __call__ = torch.nn.Module.__call__

    def __init__(self, instance: Instance, name: str) -> None:
        FixedModule.__init__(self)
        CompiledModel.__init__(self, instance, name)
        self._adopt(instance.signatures[name].origin)

    def check_conversion(self, convert: Callable[[torch.Tensor], torch.Tensor]) -> None:
        self.to(convert(torch.empty(0, dtype=self.dtype, device=self.device)))

    def can_generate(self) -> bool:
        return False

    def train(self, mode: bool = True) -> Self:
        if mode != self.training:
            raise ArgumentError(
                f"the model was compiled in {'train' if self.training else 'eval'}() mode, which "
                'is part of its code: for training, use model.compile(backend="tallow")'
            )
        return self


class CompiledFunction(_Compiled, FunctionCaller):
    """A function of IR. It takes tensors, or numbers for scalars, and gives one or a tuple."""

    def __init__(self, instance: Instance, name: str) -> None:
        _Compiled.__init__(self, instance, name)
        FunctionCaller.__init__(self, instance.function(name))


class CompiledMethods(_Compiled):
    """Has a method for each function of a module. They share the weights and the state.

    A method hides an attribute of this class that has its name, but for `save`. Each method has
    those attributes too.
    """

    def __init__(self, instance: Instance, _name: None = None) -> None:
        super().__init__(instance)
        self.__methods = {name: _callable(instance, name) for name in instance.module.names}
        for name, method in self.__methods.items():
            if name != "save" and not (name.startswith("__") and hasattr(type(self), name)):
                vars(self)[name] = method

    def __getitem__(self, name: str) -> CompiledModel | CompiledFunction:
        """The method with any name, such as "save"."""
        if name not in self.__methods:
            raise KeyError(f"there is no method {name!r}, but only {list(self.__methods)}")
        return self.__methods[name]

    def __iter__(self) -> Iterator[str]:
        """The names of the methods."""
        return iter(self.__methods)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Calls the method `__call__` or else `forward`."""
        return self.__methods[_default_method(self.__methods)](*args, **kwargs)

    def __getattribute__(self, name: str) -> Any:
        """Python would let a property win over the method."""
        own = object.__getattribute__(self, "__dict__")
        return own[name] if name in own else object.__getattribute__(self, name)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        names = list(vars(self).get("_CompiledMethods__methods", ()))
        raise AttributeError(f"there is no method {name!r}, but only {names}", name=name, obj=self)


def _default_method(names: Collection[str]) -> str:
    for name in ("__call__", "forward"):
        if name in names:
            return name
    raise ArgumentError(f"call one of the methods {list(names)}")


def choose_function(instance: Instance, name: str | None) -> str:
    """That name, or else the only one."""
    names = instance.module.names
    if not names:
        raise ArgumentError("the IR is empty, or has no public function")
    if name is None and len(names) == 1:
        return names[0]
    if name is None or name not in names:
        raise ArgumentError(f"`function` must name one of the public functions {names}")
    return name


def as_model(instance: Instance, name: str) -> CompiledModel:
    signature = instance.signatures[name]
    if not signature.origin.architecture or signature.is_method:
        return CompiledModel(instance, name)
    return named_as(_CompiledPretrained, signature.origin.architecture)(instance, name)


def _callable(instance: Instance, name: str) -> CompiledModel | CompiledFunction:
    return (as_model if name in instance.signatures else CompiledFunction)(instance, name)


def from_module(
    module: runtime.Module, name: str | None
) -> CompiledModel | CompiledFunction | CompiledMethods:
    """For a module that was loaded from a folder."""
    instance = Instance.of_module(module)
    has_methods = len(module.names) > 1 or any(x.is_method for x in instance.signatures.values())
    if name is None and has_methods:
        return CompiledMethods(instance)
    return _callable(instance, choose_function(instance, name))


def _unpickle(files: dict[str, bytes], function: str | None) -> _Compiled:
    """Pickles name this function, so it must stay where it is."""
    return from_module(saving.open_files(files), function)
