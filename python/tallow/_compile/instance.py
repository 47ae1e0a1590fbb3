"""A compiled module together with one copy of its state, which is a context's or a model's."""

import os
from collections.abc import Mapping

import torch

from tallow._bindings import abi, runtime
from tallow._call.signature import Signature, named_state
from tallow._call.watch import Watch
from tallow._serialize import saving, signature_json
from tallow._serialize.saving import Builds
from tallow.errors import Error

StateTypes = Mapping[str, tuple[torch.dtype, tuple[int, ...]]]


class Instance:
    """Its state is in a context of the runtime. A function without a signature came from IR.

    `builds` gives the code to save, unless the module was loaded and has it all.
    """

    watch: Watch | None = None

    def __init__(
        self, context: runtime.Context, signatures: Mapping[str, Signature], builds: Builds
    ) -> None:
        self.context, self.module = context, context.module
        self.signatures, self.builds = signatures, builds

    @staticmethod
    def of_module(module: runtime.Module, builds: Builds = list) -> "Instance":
        """With the module's default context, and the signatures that its interfaces hold."""
        signatures = {
            name: signature_json.read_signature(call, runtime.Function(module, name))
            for name in module.names
            if (call := module.interfaces.get(name, {}).get("python")) is not None
        }
        return Instance(runtime.Context(module), signatures, builds)

    def function(self, name: str) -> runtime.Function:
        return runtime.Function(self.module, name, self.context)

    def create(self) -> "Instance":
        return Instance(self.context.create(), self.signatures, self.builds)

    def clone(self) -> "Instance":
        return Instance(self.context.clone(), self.signatures, self.builds)

    def save(self, folder: str | os.PathLike[str]) -> None:
        saving.save_context(self.context, {}, self.builds, abi.encode_path(folder, "folder"))

    def state_types(self) -> StateTypes:
        state = map(runtime.TensorInfo.of, self.module.state.values())
        return {x.name: (x.dtype, x.shape) for x in state}

    def read(self, name: str) -> torch.Tensor:
        return self.context.read_tensor(name)

    def write(self, name: str, values: torch.Tensor) -> None:
        self.context.write_tensor(name, values)

    def reset(self) -> None:
        self.context.reset()


class ModelInstance(Instance):
    """Its state is a Python model's. The module has none, and each call passes it in."""

    watch: Watch

    def __init__(
        self,
        module: runtime.Module,
        signatures: Mapping[str, Signature],
        builds: Builds,
        watch: Watch,
    ) -> None:
        super().__init__(runtime.Context(module), signatures, builds)
        self.watch, self._state = watch, named_state(signatures)

    def create(self) -> Instance:
        self.watch.check()
        module = self.module.share(**saving.model_options(self.signatures))
        return Instance.of_module(module, self.builds)

    def clone(self) -> Instance:
        return self.create()

    def save(self, folder: str | os.PathLike[str]) -> None:
        path = abi.encode_path(folder, "folder")
        self.watch.check()
        saving.save_context(self.context, saving.model_options(self.signatures), self.builds, path)

    def state_types(self) -> StateTypes:
        return {name: (spec.dtype, spec.shape) for name, (spec, _) in self._state.items()}

    def read(self, name: str) -> torch.Tensor:
        spec, state = self._state[name]
        spec.prepare(tensor := state.get())
        return abi.dense_weight(tensor).clone()

    def write(self, name: str, values: torch.Tensor) -> None:
        spec, state = self._state[name]
        spec.prepare(state.get())
        state.set(values.detach())

    def reset(self) -> None:
        raise Error(
            "this state is the model's own, and no copy of its first values is kept: reset the "
            "model, or call new_context() and reset that"
        )
