"""How a model's arguments and outputs correspond to its function's parameters and results."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from tallow._bindings import abi
from tallow._call.constraints import Constraints
from tallow._call.origin import Origin
from tallow._call.places import State, Variable
from tallow._call.sparse import SparseInput
from tallow._call.views import View
from tallow._torch import dispatches_to_python, pytree
from tallow.errors import ArgumentError

SCALAR_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}


@dataclass(frozen=True)
class Storage:
    """Where a tensor must lie in its memory, for a program whose meaning depends on that."""

    strides: tuple[int, ...] | None  # None for any tensor that is dense in the function's order
    offset: int | None = None  # None for any
    # If set, the function takes this many elements of the memory itself in place of the tensor.
    extent: int | None = None


@dataclass
class TensorInput:
    """A tensor that the function takes. A size is `abi.DYNAMIC` where it may vary."""

    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    order: tuple[int, ...] | None = None  # the function takes the tensor's dims in this order
    storage: Storage | None = None
    takes_cuda = False  # follows from the module's target, so it is not a field to be saved

    @property
    def taken_shape(self) -> tuple[int, ...]:
        """That of the function's parameter."""
        if self.storage and self.storage.extent is not None:
            return (self.storage.extent,)
        return tuple(self.shape[dim] for dim in self.order) if self.order else self.shape

    def prepare(self, value: Any) -> torch.Tensor:
        """Checks an argument, and gives it as the function takes it: without a copy if it can."""
        if not (
            isinstance(value, torch.Tensor)
            and value.dtype is self.dtype
            and (value.is_cpu or (self.takes_cuda and value.is_cuda))
            and value.layout is torch.strided
            and (value.shape == self.shape or self._fits(value.shape))
        ):
            raise self._mismatch(value)
        tensor: torch.Tensor = value
        # Such a subclass gives its ops its own meaning, and may have no memory at all.
        if type(tensor) is not torch.Tensor and dispatches_to_python(tensor):
            kind = type(tensor).__name__
            raise ArgumentError(f"argument '{self.name}' is a {kind}, but plain data was expected")
        if self.storage:
            self._check_storage(tensor, self.storage)
            tensor = self.target(tensor)
        if self.order:
            tensor = tensor.permute(self.order)
        if tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg():
            return tensor
        return abi.dense(tensor)

    def target(self, value: torch.Tensor) -> torch.Tensor:
        """The memory to which a write to this argument goes."""
        if self.storage and self.storage.extent is not None:
            return value.detach().as_strided((self.storage.extent,), (1,), 0)
        return value.detach()

    def _fits(self, shape: torch.Size) -> bool:
        return len(shape) == len(self.shape) and all(
            expected in (size, abi.DYNAMIC)
            for expected, size in zip(self.shape, shape, strict=True)
        )

    def _mismatch(self, value: Any) -> ArgumentError:
        sizes = ", ".join("?" if size == abi.DYNAMIC else str(size) for size in self.shape)
        if not isinstance(value, torch.Tensor):
            fault = f"is {type(value).__name__}"
        elif not (value.is_cpu or (self.takes_cuda and value.is_cuda)):
            fault = f"is on device {value.device}"
        elif value.layout is not torch.strided:
            fault = f"has layout {value.layout}"
        elif value.dtype is not self.dtype:
            fault = f"has dtype {value.dtype}"
        else:
            fault = f"has shape {list(value.shape)}"
        devices = "CPU or CUDA" if self.takes_cuda else "CPU"
        expected = f"a dense {devices} tensor of dtype {self.dtype} and shape [{sizes}]"
        return ArgumentError(f"argument '{self.name}' {fault}, but {expected} was expected")

    def _check_storage(self, value: torch.Tensor, storage: Storage) -> None:
        if storage.strides is None:
            matches = value.permute(self.order or tuple(range(value.dim()))).is_contiguous()
        else:
            dims = zip(value.shape, value.stride(), storage.strides, strict=True)
            matches = all(step == wanted for size, step, wanted in dims if size > 1)
        matches &= storage.offset in (None, value.storage_offset())
        held = value.untyped_storage().nbytes() // value.element_size()
        if not matches or held < (storage.extent or 0):
            raise ArgumentError(
                f"argument '{self.name}' has strides {value.stride()} and offset "
                f"{value.storage_offset()} in a storage of {held} elements, but the program "
                "depends on its layout in memory, so that of the example was expected: pass it "
                "laid out like that, or compile again for this one"
            )


@dataclass
class ScalarInput:
    """A Python number that the function takes."""

    name: str
    kind: type

    def prepare(self, value: Any) -> torch.Tensor:
        if type(value) is not self.kind:
            expected = f"{self.kind.__name__} was expected"
            raise ArgumentError(f"argument '{self.name}' is {type(value).__name__}, but {expected}")
        if isinstance(value, int) and not -(2**63) <= value < 2**63:
            raise ArgumentError(f"argument '{self.name}' is {value}, which needs over 64 bits")
        return torch.tensor(value, dtype=SCALAR_DTYPES[self.kind], device="cpu")


def is_among(value: Any, constants: Iterable[Any]) -> bool:
    """Comparing the spellings tells 1 from True and 0.0 from -0.0, and matches NaN with NaN."""
    return any(type(value) is type(x) and repr(value) == repr(x) for x in constants)


@dataclass
class BakedInput:
    """An argument whose value is part of the compiled code."""

    name: str
    value: Any

    def check(self, value: Any, defaults: Mapping[str, list[Any]]) -> None:
        if value is self.value or is_among(value, [self.value]):
            return
        alike = defaults.get(self.name, ())
        if not (is_among(value, alike) and is_among(self.value, alike)):
            raise ArgumentError(
                f"argument '{self.name}' is {value!r}, but {self.value!r} was expected: "
                "the example's value is part of the compiled code"
            )


@dataclass(frozen=True)
class Output:
    """One leaf of what the model returns: a leaf of the call itself, a result, or a constant.

    A leaf that is state has a result too, for when the module keeps the state.
    """

    result: int | None = None
    is_scalar: bool = False
    leaf: int | None = None
    constant: Any = None
    view: View | None = None  # is given in place of the result, which then holds the same values


@dataclass(frozen=True)
class Assignment:
    """What the model leaves in a variable, or in the container that is the argument `target`."""

    target: Variable | int
    structure: pytree.TreeSpec
    outputs: list[Output]


@dataclass
class Signature:
    """The leaves of a call are those of its arguments, `state`, and the parts of those in `sparse`.

    The positions of those parts are negative: they count from the end.
    """

    names: list[str]  # of the arguments
    positional: int  # how many of them may be given by position
    structures: list[pytree.TreeSpec]  # of each argument
    output_structure: pytree.TreeSpec
    state: list[State] = field(default_factory=list)
    # Each of these maps the position of a leaf. `inputs` is in the order of the parameters.
    inputs: dict[int, TensorInput | ScalarInput] = field(default_factory=dict)
    sparse: dict[int, SparseInput] = field(default_factory=dict)
    baked: dict[int, BakedInput] = field(default_factory=dict)
    writes: dict[int, int] = field(default_factory=dict)  # to the result that it receives
    # State that an assignment replaces: to the result that then has its values, and to the value.
    replaced: dict[int, int] = field(default_factory=dict)
    assigned: dict[int, Output] = field(default_factory=dict)
    outputs: list[Output] = field(default_factory=list)
    assignments: list[Assignment] = field(default_factory=list)
    constraints: Constraints | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # those of `SETTINGS` that matter
    # If the order of keys matters, the keywords that the model takes as a dict.
    ordered_keywords: list[str] | None = None
    takes_conjugates: bool = True  # whether an argument may be a lazy conjugate or negation
    takes_gradients: bool = True  # whether an argument may require one
    is_method: bool = False  # whether it is called by its name, even in a module of one function
    # By keyword, the values that mean the same as leaving it out.
    defaults: dict[str, list[Any]] = field(default_factory=dict)
    parameters: list[str] = field(default_factory=list)  # if more than `positional` have positions
    origin: Origin = field(default_factory=Origin)

    @property
    def state_leaves(self) -> dict[int, State]:
        """The state, by the positions of its leaves."""
        first = sum(structure.num_leaves for structure in self.structures)
        return dict(enumerate(self.state, first))

    def tensor_input(self, leaf: int) -> TensorInput:
        spec = self.inputs[leaf]
        assert isinstance(spec, TensorInput)
        return spec


def named_state(signatures: Mapping[str, Signature]) -> dict[str, tuple[TensorInput, State]]:
    """The state that a module's functions share."""
    return {
        signature.inputs[leaf].name: (signature.tensor_input(leaf), state)
        for signature in signatures.values()
        for leaf, state in signature.state_leaves.items()
    }
