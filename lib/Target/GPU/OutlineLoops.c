// tallow-gpu-outline-loops: the host cannot reach a GPU's elements cheaply, so all loops over them
// become kernels.
#include "Analysis/InPlace.h"
#include "Support/Pass.h"
#include "Transforms/Fusion/Outlining.h"

// A loop that carries a scalar runs in one thread. With two more loops inside it, that thread could
// outlast a driver's watchdog, so the host takes the steps.
static LoopChoice choose(Builder *b, MlirOperation loop) {
  bool carries_scalar = !carries_only_tensors(loop);
  Ops ops = ops_under(b, loop);
  for (int i = 0; carries_scalar && i < ops.count; i++) {
    int depth = 0;
    for (MlirOperation op = ops.at[i]; op.ptr != loop.ptr; op = mlirOperationGetParentOperation(op))
      depth += is_loop(op);
    if (depth >= 2)
      return LOOK_INSIDE;
  }
  return OUTLINE;
}

static void run(Builder *b, MlirOperation module) { outline_loops(b, module, choose); }

const PassInfo outline_loops_pass = {"tallow-gpu-outline-loops",
                                     .summary = "Move loops over single elements into kernels",
                                     .apply = run, .needs_module = true};
