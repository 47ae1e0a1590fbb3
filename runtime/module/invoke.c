// Calls a function with DLPack tensors, by its signature rather than by the parameters of its code.
#include "base/memory.h"
#include "base/tensor.h"
#include "gpu/cuda/tensors.h"
#include "module/context.h"
#include "module/layout.h"

#include "tallow/dlpack.h"

#include <stdlib.h>

typedef struct {
  const TallowRoutine *main;
  const Interface *interface;
  TallowView *arguments;
  TallowTensor *inputs, *results;
  void **copies;                    // for each input: the memory that this call made for it
  TallowCallOptions given, options; // the caller's, and those that are passed on
  GpuDevice *gpu;                   // if the tensors are on one
} Invocation;

enum { DLPACK_MAJOR = 1 };

// An output in both of DLPack's forms, in one allocation with the shape that they point to.
typedef struct {
  DLManagedTensor managed;
  DLManagedTensorVersioned versioned;
  TallowView view;
  GpuDevice *gpu; // if the data is on one
} Output;

//===- Memory, on the CPU or on a CUDA GPU ----------------------------------------------------===//

// Scalars are always on the CPU.
static GpuDevice *gpu_of(const Invocation *call, const TallowPort *declared) {
  return declared->is_scalar ? NULL : call->gpu;
}

static void *allocate_result(void *user, int64_t position, const TallowTensor *result) {
  const Invocation *call = user;
  GpuDevice *gpu = gpu_of(call, &call->main->results[position]);
  return gpu ? new_cuda_tensor(gpu, count_bytes(result)) : allocate_aligned(count_bytes(result));
}

static bool observe(void *user, const TallowEvent *event) {
  const Invocation *call = user;
  return call->given.observe(call->given.user, event);
}

static void free_data(GpuDevice *gpu, void *data) {
  if (!gpu)
    free(data);
  else if (!is_inherited(&cuda_driver))
    free_cuda_tensor(gpu, data);
}

static TallowStatus copy_on_gpu(const Invocation *call, const TallowView *to,
                                const TallowView *from) {
  if (!is_dense(to) || !is_dense(from))
    return report(TALLOW_INVALID_ARGUMENT,
                  "a CUDA input that is returned or written to must be contiguous");
  return copy_cuda_tensor(call->gpu, to->tensor.data, from->tensor.data, count_bytes(&to->tensor),
                          call->options.stream);
}

static TallowStatus clone_on_gpu(const Invocation *call, const TallowView *view,
                                 TallowTensor *copy) {
  *copy = view->tensor;
  copy->data = new_cuda_tensor(call->gpu, count_bytes(copy));
  TallowView target = dense_view(copy);
  return copy->data ? copy_on_gpu(call, &target, view) : TALLOW_OUT_OF_MEMORY;
}

// A CUDA input takes the whole call to its GPU. Managed memory names none, and leaves the choice to
// the other inputs or to the options.
static TallowStatus choose_device(Invocation *call, TallowModule *module, const DLTensor *inputs) {
  TallowCallOptions *options = &call->options;
  options->on_device = false;
  for (int64_t i = 0; i < call->interface->signature.input_count && takes_gpu_tensors(module);
       i++) {
    DLDevice device = inputs[i].device;
    options->on_device |=
        device.device_type == kDLCUDAManaged && !call->interface->signature.inputs[i].is_scalar;
    if (device.device_type == kDLCUDA) {
      options->on_device = true;
      options->device_index = device.device_id;
      break;
    }
  }
  TallowStatus status = options->on_device ? start_gpu(module->gpu, options) : TALLOW_OK;
  if (options->on_device && !status)
    call->gpu = module->gpu->loaded.device;
  return status;
}

//===- Inputs and outputs ---------------------------------------------------------------------===//

static DLDevice dlpack_device(const Invocation *call, const GpuDevice *gpu) {
  return gpu ? (DLDevice){kDLCUDA, call->options.device_index} : (DLDevice){kDLCPU, 0};
}

static bool is_readable_on(DLDevice reader, DLDevice memory) {
  if (reader.device_type == kDLCPU)
    return is_host_memory(memory);
  return memory.device_type == kDLCUDAManaged ||
         (memory.device_type == kDLCUDA && memory.device_id == reader.device_id);
}

static TallowStatus read_argument(Invocation *call, const DLTensor *given, int64_t position) {
  const TallowPort *declared = &call->interface->signature.inputs[position];
  DLDevice device = dlpack_device(call, gpu_of(call, declared));
  bool is_cuda = device.device_type == kDLCUDA;
  if (!is_readable_on(device, given->device))
    return report(TALLOW_INVALID_ARGUMENT, "input %lld is not on %s", (long long)position,
                  is_cuda ? "the GPU of the other inputs" : "the CPU");
  TallowTensor tensor;
  if (from_dlpack(given, &tensor))
    return report(TALLOW_INVALID_ARGUMENT, "input %lld %s", (long long)position,
                  tallow_last_error());
  TallowStatus status = check_argument(call->interface, position, &tensor);
  if (status)
    return status;
  TallowView *view = &call->arguments[position];
  *view = strided_view(&tensor, given->strides);
  return check_layout(binding_of(call->interface, position), declared, view, given->byte_offset);
}

static TallowStatus bind_input(Invocation *call, int64_t position) {
  const Binding *binding = &call->interface->bindings[position];
  TallowTensor *input = &call->inputs[position];
  if (binding->argument == NONE) { // the context puts its state in the place of this
    *input = (TallowTensor){&call->options.seed, TALLOW_I64};
    return TALLOW_OK;
  }
  TallowView view = permuted(&call->arguments[binding->argument], binding->order);
  *input = view.tensor;
  if (is_dense(&view))
    return TALLOW_OK;
  if (call->gpu)
    return report(TALLOW_INVALID_ARGUMENT,
                  "input %lld is on a GPU, so it must have the strides that it was compiled for",
                  (long long)binding->argument);
  TallowStatus status = clone_view(&view, input);
  call->copies[position] = input->data;
  return status;
}

static void delete_output(DLManagedTensor *managed) {
  free_data(((Output *)managed)->gpu, managed->dl_tensor.data);
  free(managed);
}

static void delete_versioned_output(DLManagedTensorVersioned *versioned) {
  delete_output(versioned->manager_ctx);
}

// Takes over a result's memory if nothing else reads it, and copies otherwise.
static TallowStatus make_output(Invocation *call, Source source, DLManagedTensor **managed) {
  Output *output = malloc(sizeof *output);
  if (!output)
    return out_of_memory();
  TallowView view = source.result == NONE ? call->arguments[source.argument]
                                          : dense_view(&call->results[source.result]);
  output->gpu =
      gpu_of(call, source.result == NONE ? &call->interface->signature.inputs[source.argument]
                                         : &call->main->results[source.result]);
  TallowTensor tensor = view.tensor;
  TallowStatus status = TALLOW_OK;
  if (source.result != NONE && call->interface->readers[source.result] == 1)
    call->results[source.result].data = NULL;
  else
    status = output->gpu ? clone_on_gpu(call, &view, &tensor) : clone_view(&view, &tensor);
  output->view = dense_view(&tensor);
  output->managed = (DLManagedTensor){to_dlpack(&output->view), output, delete_output};
  output->managed.dl_tensor.device = dlpack_device(call, output->gpu);
  output->versioned = (DLManagedTensorVersioned){.version = {DLPACK_MAJOR, 0},
                                                 .manager_ctx = output,
                                                 .deleter = delete_versioned_output,
                                                 .dl_tensor = output->managed.dl_tensor};
  *managed = &output->managed;
  return status;
}

static bool updates_argument(const Binding *binding) {
  return binding->argument != NONE && binding->update != NONE;
}

// The inputs are written to last, so that a refusal leaves them all as they were.
static TallowStatus finish(Invocation *call, DLManagedTensor **outputs) {
  const Interface *interface = call->interface;
  const Binding *end = interface->bindings + call->main->input_count;
  for (const Binding *binding = interface->bindings; binding != end; binding++)
    if (updates_argument(binding) &&
        !same_shape(&call->arguments[binding->argument].tensor, &call->results[binding->update]))
      return report(TALLOW_PROGRAM_ERROR, "the program resizes input %lld",
                    (long long)binding->argument);
  TallowStatus status = TALLOW_OK;
  for (int64_t i = 0; i < interface->signature.output_count && !status; i++)
    status = make_output(call, interface->sources[i], &outputs[i]);
  for (const Binding *binding = interface->bindings; binding != end && !status; binding++) {
    if (!updates_argument(binding))
      continue;
    TallowView target = permuted(&call->arguments[binding->argument], binding->order);
    TallowView update = view_update(binding, call->results);
    if (call->gpu)
      status = copy_on_gpu(call, &target, &update);
    else
      copy_view(&target, &update);
  }
  return status;
}

static TallowStatus bind_inputs(Invocation *call, const DLTensor *inputs) {
  if (!call->arguments || !call->inputs || !call->results || !call->copies)
    return out_of_memory();
  const TallowSignature *signature = &call->interface->signature;
  TallowStatus status = TALLOW_OK;
  for (int64_t i = 0; i < signature->input_count && !status; i++)
    status = read_argument(call, &inputs[i], i);
  if (!status)
    status = check_unshared(signature, call->arguments);
  for (int64_t i = 0; i < call->main->input_count && !status; i++)
    status = bind_input(call, i);
  return status;
}

static void free_invocation(Invocation *call) {
  for (int64_t i = 0; call->copies && i < call->main->input_count; i++)
    free(call->copies[i]);
  for (int64_t i = 0; call->results && i < call->main->result_count; i++)
    free_data(gpu_of(call, &call->main->results[i]), call->results[i].data);
  free((void *)call->copies);
  free(call->results);
  free(call->inputs);
  free(call->arguments);
}

static TallowStatus check_count(const TallowSignature *signature, int64_t input_count) {
  if (input_count == signature->input_count)
    return TALLOW_OK;
  return report(TALLOW_INVALID_ARGUMENT, "%s takes %lld input(s), but was given %lld",
                signature->name, (long long)signature->input_count, (long long)input_count);
}

TallowStatus tallow_context_invoke_sized(TallowContext *context, int64_t function,
                                         const DLTensor *inputs, int64_t input_count,
                                         DLManagedTensor **outputs,
                                         const TallowCallOptions *options, size_t options_bytes) {
  TallowModule *module = context->module;
  const TallowSignature *signature = tallow_module_signature(module, function);
  if (!signature)
    return TALLOW_INVALID_ARGUMENT;
  for (int64_t i = 0; i < signature->output_count; i++)
    outputs[i] = NULL;
  TallowCallOptions given;
  if (check_count(signature, input_count) ||
      copy_options(&given, sizeof given, options, options_bytes))
    return TALLOW_INVALID_ARGUMENT;

  const TallowRoutine *main = &module->library->functions[function].main;
  Invocation call = {.main = main,
                     .interface = &module->interfaces.functions[function],
                     .arguments = new_array(input_count, sizeof(TallowView)),
                     .inputs = new_array(main->input_count, sizeof(TallowTensor)),
                     .results = new_array(main->result_count, sizeof(TallowTensor)),
                     .copies = (void **)new_array(main->input_count, sizeof(void *)),
                     .given = given};
  call.options = call.given;
  call.options.user = &call;
  call.options.allocate_result = allocate_result;
  call.options.observe = call.given.observe ? observe : NULL;
  TallowStatus status = choose_device(&call, module, inputs);
  if (!status)
    status = bind_inputs(&call, inputs);
  if (!status)
    status = tallow_context_call(context, function, call.inputs, main->input_count, call.results,
                                 &call.options);
  if (!status)
    status = finish(&call, outputs);
  for (int64_t i = 0; status && i < signature->output_count && outputs[i]; i++) {
    delete_output(outputs[i]);
    outputs[i] = NULL;
  }
  free_invocation(&call);
  return status;
}

//===- Versioned tensors ----------------------------------------------------------------------===//

static TallowStatus unwrap(const DLManagedTensorVersioned *given, bool is_written,
                           long long position, DLTensor *tensor) {
  if (!given)
    return report(TALLOW_INVALID_ARGUMENT, "input %lld is null", position);
  if (given->version.major != DLPACK_MAJOR)
    return report(TALLOW_INVALID_ARGUMENT,
                  "input %lld is of DLPack %u.%u, but version %d is needed", position,
                  given->version.major, given->version.minor, DLPACK_MAJOR);
  if (is_written && given->flags & DLPACK_FLAG_BITMASK_READ_ONLY)
    return report(TALLOW_INVALID_ARGUMENT,
                  "input %lld is written to, but it is read-only: pass a copy", position);
  *tensor = given->dl_tensor;
  return TALLOW_OK;
}

TallowStatus tallow_context_invoke_versioned_sized(TallowContext *context, int64_t function,
                                                   DLManagedTensorVersioned *const *inputs,
                                                   int64_t input_count,
                                                   DLManagedTensorVersioned **outputs,
                                                   const TallowCallOptions *options,
                                                   size_t options_bytes) {
  const TallowSignature *signature = tallow_module_signature(context->module, function);
  if (!signature)
    return TALLOW_INVALID_ARGUMENT;
  DLTensor *tensors = new_array(signature->input_count, sizeof *tensors);
  DLManagedTensor **made = (DLManagedTensor **)new_array(signature->output_count, sizeof(void *));
  TallowStatus status = tensors && made ? check_count(signature, input_count) : out_of_memory();
  for (int64_t i = 0; i < input_count && !status; i++)
    status = unwrap(inputs[i], signature->is_written[i], i, &tensors[i]);
  if (!status)
    status = tallow_context_invoke_sized(context, function, tensors, input_count, made, options,
                                         options_bytes);
  for (int64_t i = 0; i < signature->output_count; i++)
    outputs[i] = status ? NULL : &((Output *)made[i])->versioned;
  free((void *)made);
  free(tensors);
  return status;
}
