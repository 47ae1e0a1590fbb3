// A context: the current value of each of a module's variables, on the host or on its GPU.
#ifndef TALLOW_RUNTIME_MODULE_CONTEXT_H
#define TALLOW_RUNTIME_MODULE_CONTEXT_H

#include "module/module.h"

typedef struct {
  void *data, *spare; // in the context's `memory`
  Address on_gpu;
} Value;

struct TallowContext {
  TallowModule *module;
  Lock lock; // for the rest
  Value *values;
  Mapping memory;

  // The state moves to the GPU at the first call that uses it. `memory` is all zeros from then on.
  bool is_on_gpu;
  Heap heap;
  // Is kept once a call has returned ahead of the GPU, since only its queue knows what to wait for.
  Recorder *recorder;
};

// Does not drop the context's hold on its module. It may be given null.
void destroy_context(TallowContext *context);

static inline TallowTensor current_value(const TallowContext *c, int64_t variable) {
  TallowTensor tensor = c->module->interfaces.variables[variable].initial;
  tensor.data = c->values[variable].data;
  return tensor;
}

//===- gpu_call.c -----------------------------------------------------------------------------===//

// The caller holds the context's lock for both, unless the function has no state.
TallowStatus call_on_gpu(TallowContext *c, int64_t function, TallowTensor *inputs,
                         TallowTensor *results, const TallowCallOptions *options);
// A call by a function's signature. Its tensors are dense, and on the host. An argument without
// data is left as the GPU's memory is, and an output without data stays on the GPU.
typedef struct ChainedCall {
  int64_t function;
  const TallowTensor *arguments, *outputs;
} ChainedCall;

// Sends several calls to the GPU as one batch, whose launches are all in a row. The first argument
// of each but the first is the first output of the one before. After a failure, the state may have
// been updated in part. It takes the context's lock.
TallowStatus call_chain_on_gpu(TallowContext *c, const ChainedCall *calls, int64_t count);

// Runs an UPLOAD or a DOWNLOAD after the context's earlier calls, and waits for it.
TallowStatus transfer_state(TallowContext *c, Command command);
// Waits for the work on a context's state, and gives up its recorder.
void release_recorder(TallowContext *c);

#endif
