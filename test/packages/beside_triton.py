"""Compiles by turns with Tallow and with Triton, which carries an MLIR and an LLVM of its own.

The argument says which of the two is loaded first. Triton needs no GPU to make PTX.
"""

import sys


def with_tallow(size):
    import torch

    import tallow

    x = torch.randn(size, size)
    compiled = tallow.compile_mlir(
        f"""!t = !torch.vtensor<[{size},{size}],f32>
        func.func @main(%x: !t) -> !t {{
          %y = torch.aten.mm %x, %x : !t, !t -> !t
          return %y : !t
        }}"""
    )
    torch.testing.assert_close(compiled(x), x @ x)


def with_triton(size):
    import triton
    import triton.language as tl
    from triton.backends.compiler import GPUTarget

    @triton.jit
    def double(data, size: tl.constexpr):
        places = data + tl.arange(0, size)
        tl.store(places, tl.load(places) * 2)

    source = triton.compiler.ASTSource(
        double, {"data": "*fp32", "size": "constexpr"}, {"size": size}
    )
    assert ".entry double" in triton.compile(source, GPUTarget("cuda", 80, 32)).asm["ptx"]


turns = [with_tallow, with_triton] if sys.argv[1] == "tallow" else [with_triton, with_tallow]
for size in (4, 8):
    for turn in turns:
        turn(size)
print(f"Tallow and Triton share a process, with {sys.argv[1]} first")
