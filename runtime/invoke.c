// Calls a function with DLPack tensors, by its signature rather than by the ports of its code.
#include "module.h"
#include "tensor.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
  const TallowRoutine *main;
  const Interface *interface;
  TallowView *arguments;
  TallowTensor *inputs, *results;
  void **copies; // for each input: the memory that this call made for it
  int64_t seed;
} Invocation;

// An output, in one allocation with the shape that it points to.
typedef struct {
  DLManagedTensor managed;
  TallowView view;
} Output;

static int64_t dtype_from_dlpack(DLDataType type) {
  for (int i = 0; i < DTYPE_COUNT; i++)
    if (type.code == dtypes[i].dlpack_code && type.bits == 8 * dtypes[i].bytes && type.lanes == 1)
      return i;
  return NO_DTYPE;
}

static TallowStatus read_argument(const DLTensor *given, const TallowPort *port, int64_t position,
                                  TallowView *view) {
  if (given->device.device_type != kDLCPU)
    return report(TALLOW_INVALID_ARGUMENT, "input %lld is not on the CPU", (long long)position);
  if (given->ndim > 0 && !given->shape)
    return report(TALLOW_INVALID_ARGUMENT, "input %lld has no shape", (long long)position);
  TallowTensor tensor = {given->data ? (char *)given->data + given->byte_offset : NULL,
                         dtype_from_dlpack(given->dtype), given->ndim};
  for (int dim = 0; dim < given->ndim && dim < port->rank; dim++)
    tensor.sizes[dim] = given->shape[dim];
  TallowStatus status = check_tensor(port, &tensor, position);
  if (status)
    return status;
  *view = dense_view(&tensor);
  if (given->strides)
    memcpy(view->strides, given->strides, (size_t)given->ndim * sizeof(int64_t));
  return TALLOW_OK;
}

// The address of a view's first byte for a `side` of -1, and of its last for 1.
static intptr_t edge_of(const TallowView *view, int side) {
  int64_t bytes = dtypes[view->tensor.dtype].bytes;
  intptr_t edge = (intptr_t)view->tensor.data + (side > 0 ? bytes - 1 : 0);
  for (int dim = 0; dim < view->tensor.rank; dim++)
    if (view->strides[dim] * side > 0)
      edge += (view->tensor.sizes[dim] - 1) * view->strides[dim] * bytes;
  return edge;
}

static bool may_overlap(const TallowView *x, const TallowView *y) {
  return count_elements(&x->tensor) && count_elements(&y->tensor) &&
         edge_of(x, -1) <= edge_of(y, 1) && edge_of(y, -1) <= edge_of(x, 1);
}

// The program was traced as if a write to one argument could not be seen in another.
static TallowStatus check_unshared(const Invocation *call) {
  const TallowSignature *signature = &call->interface->signature;
  for (long long i = 0; i < signature->input_count; i++)
    for (long long j = 0; signature->is_written[i] && j < signature->input_count; j++)
      if (i != j && may_overlap(&call->arguments[i], &call->arguments[j]))
        return report(TALLOW_INVALID_ARGUMENT,
                      "input %lld is written to, so it must not share memory with input %lld", i,
                      j);
  return TALLOW_OK;
}

static TallowStatus bind_input(Invocation *call, int64_t position) {
  const Binding *binding = &call->interface->bindings[position];
  TallowTensor *input = &call->inputs[position];
  if (binding->argument == NONE) { // the module puts its state in the place of this
    *input = (TallowTensor){&call->seed, TALLOW_I64};
    return TALLOW_OK;
  }
  TallowView view = permuted(&call->arguments[binding->argument], binding->order);
  *input = view.tensor;
  if (is_dense(&view))
    return TALLOW_OK;
  TallowStatus status = clone_view(&view, input);
  call->copies[position] = input->data;
  return status;
}

static void delete_output(DLManagedTensor *managed) {
  free(managed->dl_tensor.data);
  free(managed);
}

// Takes over a result's memory if nothing else reads it, and copies otherwise.
static TallowStatus make_output(Invocation *call, Source source, DLManagedTensor **managed) {
  Output *output = malloc(sizeof *output);
  if (!output)
    return out_of_memory();
  TallowView view = source.result == NONE ? call->arguments[source.argument]
                                          : dense_view(&call->results[source.result]);
  TallowTensor tensor = view.tensor;
  TallowStatus status = TALLOW_OK;
  if (source.result != NONE && call->interface->readers[source.result] == 1)
    call->results[source.result].data = NULL;
  else
    status = clone_view(&view, &tensor);
  output->view = dense_view(&tensor);
  output->managed = (DLManagedTensor){to_dlpack(&output->view), output, delete_output};
  *managed = &output->managed;
  return status;
}

static TallowStatus finish(Invocation *call, DLManagedTensor **outputs) {
  const Interface *interface = call->interface;
  TallowStatus status = TALLOW_OK;
  for (int64_t i = 0; i < interface->signature.output_count && !status; i++)
    status = make_output(call, interface->sources[i], &outputs[i]);
  for (int64_t i = 0; i < call->main->input_count && !status; i++) {
    const Binding *binding = &interface->bindings[i];
    if (binding->argument == NONE || binding->update == NONE)
      continue;
    const TallowView *argument = &call->arguments[binding->argument];
    if (!same_shape(&argument->tensor, &call->results[binding->update]))
      return report(TALLOW_PROGRAM_ERROR, "the program resizes input %lld",
                    (long long)binding->argument);
    TallowView target = permuted(argument, binding->order);
    write_update(binding, &target, &call->results[binding->update]);
  }
  return status;
}

static TallowStatus bind_inputs(Invocation *call, const DLTensor *inputs) {
  if (!call->arguments || !call->inputs || !call->results || !call->copies)
    return out_of_memory();
  const TallowSignature *signature = &call->interface->signature;
  TallowStatus status = TALLOW_OK;
  for (int64_t i = 0; i < signature->input_count && !status; i++)
    status = read_argument(&inputs[i], &signature->inputs[i], i, &call->arguments[i]);
  if (!status)
    status = check_unshared(call);
  for (int64_t i = 0; i < call->main->input_count && !status; i++)
    status = bind_input(call, i);
  return status;
}

static void free_invocation(Invocation *call) {
  for (int64_t i = 0; call->copies && i < call->main->input_count; i++)
    free(call->copies[i]);
  for (int64_t i = 0; call->results && i < call->main->result_count; i++)
    free(call->results[i].data);
  free((void *)call->copies);
  free(call->results);
  free(call->inputs);
  free(call->arguments);
}

TallowStatus tallow_module_invoke(TallowModule *module, int64_t function, const DLTensor *inputs,
                                  int64_t input_count, DLManagedTensor **outputs,
                                  const TallowCallOptions *options) {
  const TallowSignature *signature = tallow_module_signature(module, function);
  if (!signature)
    return TALLOW_INVALID_ARGUMENT;
  for (int64_t i = 0; i < signature->output_count; i++)
    outputs[i] = NULL;
  if (input_count != signature->input_count)
    return report(TALLOW_INVALID_ARGUMENT, "%s takes %lld input(s), but was given %lld",
                  signature->name, (long long)signature->input_count, (long long)input_count);

  TallowCallOptions own = options ? *options : (TallowCallOptions){0};
  own.allocate_result = NULL;
  const TallowRoutine *main = &module->functions[function].code->main;
  Invocation call = {main,
                     &module->functions[function].interface,
                     .arguments = new_array(input_count, sizeof(TallowView)),
                     .inputs = new_array(main->input_count, sizeof(TallowTensor)),
                     .results = new_array(main->result_count, sizeof(TallowTensor)),
                     .copies = (void **)new_array(main->input_count, sizeof(void *)),
                     .seed = own.seed};
  TallowStatus status = bind_inputs(&call, inputs);
  if (!status)
    status =
        tallow_module_call(module, function, call.inputs, main->input_count, call.results, &own);
  if (!status)
    status = finish(&call, outputs);
  for (int64_t i = 0; status && i < signature->output_count && outputs[i]; i++) {
    delete_output(outputs[i]);
    outputs[i] = NULL;
  }
  free_invocation(&call);
  return status;
}
