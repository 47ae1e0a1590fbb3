// Holds tensors against an entry point's parameters and results, and keeps what calls reuse.
#include "base/entry_point.h"
#include "base/memory.h"
#include "base/tensor.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

void *take_idle(Idle *idle) {
  void *item = NULL;
  for (int i = 0; i < COUNT(idle->at) && !item; i++)
    item = atomic_exchange(&idle->at[i], NULL);
  return item;
}

void *keep_idle(Idle *idle, void *item) {
  for (int i = 0; i < COUNT(idle->at) && item; i++)
    item = atomic_exchange(&idle->at[i], item);
  return item;
}

TallowStatus bind_by_name(const TallowPort *parameters, int64_t count, const TallowWeight *given,
                          int64_t given_count, int role, TallowTensor *tensors) {
  TallowStatus status = TALLOW_OK;
  int64_t next = 0; // they tend to come in order
  for (int64_t i = 0; i < count && !status; i++) {
    int64_t tried = 0;
    for (; tried < given_count && strcmp(given[next].name, parameters[i].name) != 0; tried++)
      next = (next + 1) % given_count;
    if (tried == given_count)
      return report(TALLOW_INVALID_ARGUMENT, "the %s '%s' is missing", role_name(role),
                    parameters[i].name);
    tensors[i] = given[next].tensor;
    if (builtin_dtype(tensors[i].dtype) == parameters[i].dtype)
      tensors[i].dtype = parameters[i].dtype;
    status = check_tensor(&parameters[i], &tensors[i], role);
  }
  return status;
}

static TallowStatus describe_result(const TallowPort *declared, TallowTensor *result,
                                    long long position) {
  result->dtype = declared->dtype;
  result->rank = declared->rank;
  for (int dim = 0; dim < declared->rank; dim++) {
    result->sizes[dim] = declared->sizes[dim];
    if (declared->sizes[dim] == TALLOW_DYNAMIC && result->data)
      return report(TALLOW_INVALID_ARGUMENT,
                    "result %lld has a dynamic shape, so its data should be null", position);
  }
  return TALLOW_OK;
}

TallowStatus check_call(const TallowRoutine *entry_point, const TallowTensor *inputs,
                        TallowTensor *results) {
  TallowStatus status = TALLOW_OK;
  for (int64_t i = 0; i < entry_point->input_count && !status; i++)
    status = check_tensor(&entry_point->inputs[i], &inputs[i], i);
  for (int64_t i = 0; i < entry_point->result_count && !status; i++)
    status = describe_result(&entry_point->results[i], &results[i], i);
  return status;
}

void free_results(const TallowRoutine *entry_point, const bool *is_ours, TallowTensor *results) {
  for (int64_t i = 0; i < entry_point->result_count; i++)
    if (is_ours[i]) {
      free(results[i].data);
      results[i].data = NULL;
    }
}

void *result_memory(const TallowCallOptions *options, int64_t position, TallowTensor *result,
                    int64_t bytes) {
  if (!result->data && bytes >= 0)
    result->data = options->allocate_result
                       ? options->allocate_result(options->user, position, result)
                       : allocate_aligned(bytes);
  return result->data;
}

TallowView view_output(const TallowKernelOutput *output, const char *arguments) {
  TallowView view = {{NULL, output->is_wide ? TALLOW_F32 : output->dtype, output->rank}};
  int64_t *sizes = view.tensor.sizes;
  memcpy((void *)&view.tensor.data, arguments + output->slot * TALLOW_SLOT_BYTES, sizeof(void *));
  for (int dim = 0; dim < output->rank; dim++) {
    sizes[dim] = output->sizes[dim];
    if (sizes[dim] < 0)
      memcpy(&sizes[dim], arguments + (-1 - sizes[dim]) * TALLOW_SLOT_BYTES, sizeof(int64_t));
  }
  int64_t stride = output->minor_dim < 0 ? 1 : sizes[output->minor_dim];
  for (int64_t dim = output->rank - 1; dim >= 0; dim--) {
    view.strides[dim] = dim == output->minor_dim ? 1 : stride;
    stride *= dim == output->minor_dim ? 1 : sizes[dim];
  }
  return view;
}
