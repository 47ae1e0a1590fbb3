"""Compiles an imported model, and on demand its variant in which dynamic sizes broadcast."""

import copy
import threading
from collections.abc import Callable
from typing import Any

from tallow._bindings.compiler import DEFAULT_CPUS, Cpus, is_gpu, pipeline_for
from tallow._bindings.tuning import Tuning
from tallow._compile import driver
from tallow._compile.instance import Instance
from tallow._onnx.importing import Assumptions, import_onnx
from tallow._onnx.model import Model
from tallow._onnx.trace.broadcasting import UNEQUAL_SIZES
from tallow._serialize import saving
from tallow.compiled import CompiledModel
from tallow.errors import ExecutionError
from tallow.importer import MAIN, Imported


class _Variant:
    """The model as `broadcast=True` compiles it, from the first call that needs it."""

    def __init__(self, model: Model, assumed: Assumptions, target: str, cpus: Cpus) -> None:
        constants = copy.deepcopy(dict(assumed.constants))  # The caller may change its own.
        assumed = Assumptions(
            dict(assumed.sizes), constants, assumed.examples, assumed.asks_for_settings, True
        )
        self._source = model.detached(), assumed, target, cpus
        self._compiled: CompiledModel | None = None
        self._lock = threading.Lock()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            if self._compiled is None:
                self._compiled = compile_model(*self._source)
                del self._source
        return self._compiled(*args, **kwargs)


class _InstanceWithVariant(Instance):
    """There is no state, so all contexts share the variant."""

    def __init__(self, instance: Instance, variant: _Variant) -> None:
        super().__init__(instance.context, instance.signatures, instance.builds)
        self.variant = variant

    def create(self) -> Instance:
        return _InstanceWithVariant(super().create(), self.variant)

    clone = create


class CompiledOnnxModel(CompiledModel):
    """A call in which a dynamic size broadcasts is made again, by the variant."""

    def __init__(self, instance: _InstanceWithVariant, name: str) -> None:
        super().__init__(instance, name)
        self._variant = instance.variant

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().__call__(*args, **kwargs)
        except ExecutionError as error:
            if UNEQUAL_SIZES not in str(error):
                raise
        return self._variant(*args, **kwargs)


def compile_model(
    model: Model,
    assumed: Assumptions,
    target: str,
    cpus: Cpus = DEFAULT_CPUS,
    plan_tuning: Callable[[Imported], Tuning | None] = lambda _: None,
) -> CompiledModel:
    """No Python model stands behind the result, so it is as one that was saved and loaded."""
    imported = import_onnx(model, assumed, for_gpu=is_gpu(target))
    text, pipeline, plan = imported.text.encode(), pipeline_for(target), plan_tuning(imported)
    module, builds = driver.load(text, imported.weights, pipeline, cpus, plan)
    module = module.share(**saving.model_options(imported.signatures))
    instance = Instance.of_module(module, builds)
    if UNEQUAL_SIZES not in imported.text:
        return CompiledModel(instance, MAIN)
    variant = _Variant(model, assumed, target, cpus)
    return CompiledOnnxModel(_InstanceWithVariant(instance, variant), MAIN)
