"""Takes gradients the same way from a compiled program and from eager."""

import torch
from torch._dynamo.exc import BackendCompilerFailed
from torch.utils._pytree import tree_leaves

import tallow
from tallow.dynamo import tallow_backend


def step(model, args, kwargs):
    """What a call returns and writes, with the gradients of a fixed mixture of its results."""
    state = list(model.state_dict(keep_vars=True).values()) if hasattr(model, "state_dict") else []
    returned = model(*args, **kwargs)
    results, sources = (
        [x for x in tree_leaves(tree) if getattr(x, "requires_grad", False)]
        for tree in (returned, (args, kwargs, state))
    )
    # Every dtype holds these exactly, so a run in float64 differentiates the same mixture.
    mixture = [torch.arange(x.numel()).view(x.shape).cos().bfloat16().to(x.dtype) for x in results]
    gradients = results and torch.autograd.grad(results, sources, mixture, allow_unused=True)
    return {"returned": returned, "written": (args, kwargs, state), "gradients": gradients}


def compiled_step(function, args, target):
    """Raises Tallow's own errors, and ExportError for what PyTorch itself cannot trace."""

    def attempt(**options):
        torch.compiler.reset()
        return step(torch.compile(function, fullgraph=True, **options), args(), {})

    try:
        return attempt(backend=tallow_backend, options={"target": target})
    except Exception as error:
        cause = error.inner_exception if isinstance(error, BackendCompilerFailed) else error
    if not isinstance(cause, tallow.CompileError):
        try:
            attempt(backend="aot_eager")
        except Exception as error:
            raise tallow.ExportError(f"{type(error).__name__}: {error}") from None
    raise cause
