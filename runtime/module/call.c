// Calls a function's entry point with a context's state, and updates that state on the CPU.
#include "base/tensor.h"
#include "module/context.h"

#include <stdlib.h>

static TallowStatus call_on_cpu(TallowModule *module, int64_t function, const TallowTensor *inputs,
                                TallowTensor *results, const TallowCallOptions *options) {
  Workspace *workspace = take_idle(&module->idle);
  workspace = workspace ? workspace : new_workspace();
  if (!workspace)
    return out_of_memory();
  TallowStatus status = run_on_cpu(workspace, &module->library->functions[function].main,
                                   module->deferrals ? module->deferrals[function] : NULL,
                                   table_of(module, function)->stored, inputs, results, options);
  free_workspace(keep_idle(&module->idle, workspace));
  return status;
}

static void update_state(TallowContext *c, const Binding *binding, const TallowTensor *results) {
  Value *value = &c->values[binding->variable];
  if (binding->method == BY_SWAPPING)
    *value = (Value){.data = value->spare, .spare = value->data};
  if (binding->method == BY_COPYING) {
    TallowTensor current = current_value(c, binding->variable);
    TallowView target = dense_view(&current);
    TallowView update = view_update(binding, results);
    copy_view(&target, &update);
  }
}

static TallowStatus call_with_state(TallowContext *c, int64_t function, const TallowTensor *inputs,
                                    TallowTensor *results, const TallowCallOptions *options) {
  const Binding *first = c->module->interfaces.functions[function].bindings;
  const Binding *end = first + c->module->library->functions[function].main.input_count;
  for (const Binding *binding = first; binding != end; binding++) {
    if (binding->method == IN_PLACE)
      results[binding->update].data = c->values[binding->variable].data;
    if (binding->method == BY_SWAPPING)
      results[binding->update].data = c->values[binding->variable].spare;
  }
  TallowStatus status = call_on_cpu(c->module, function, inputs, results, options);
  delay_forks(); // so that a child has all of the new values, or none
  for (const Binding *binding = first; binding != end; binding++) {
    if (!status && binding->method != NEVER)
      update_state(c, binding, results);
    if (binding->method == IN_PLACE || binding->method == BY_SWAPPING)
      results[binding->update].data = NULL;
  }
  allow_forks();
  return status;
}

static TallowStatus call_function(TallowContext *c, int64_t function, const TallowTensor *given,
                                  TallowTensor *results, const TallowCallOptions *options) {
  TallowModule *module = c->module;
  const Interface *interface = &module->interfaces.functions[function];
  if (!interface->has_state && !module->gpu)
    return call_on_cpu(module, function, given, results, options);
  int64_t count = module->library->functions[function].main.input_count;
  TallowTensor *inputs = new_array(count, sizeof *inputs);
  if (!inputs)
    return out_of_memory();
  if (interface->has_state)
    acquire_lock(&c->lock);
  for (int64_t i = 0; i < count; i++) {
    const Binding *binding = &interface->bindings[i];
    inputs[i] = binding->is_state ? current_value(c, binding->variable) : given[i];
  }
  TallowStatus status = module->gpu ? call_on_gpu(c, function, inputs, results, options)
                                    : call_with_state(c, function, inputs, results, options);
  if (interface->has_state)
    release_lock(&c->lock);
  free(inputs);
  return status;
}

TallowStatus tallow_context_call_sized(TallowContext *context, int64_t function,
                                       const TallowTensor *inputs, int64_t input_count,
                                       TallowTensor *results, const TallowCallOptions *options,
                                       size_t options_bytes) {
  const TallowModule *module = context->module;
  TallowCallOptions own;
  if (copy_options(&own, sizeof own, options, options_bytes) ||
      !tallow_module_signature(module, function))
    return TALLOW_INVALID_ARGUMENT;
  const TallowFunction *code = &module->library->functions[function];
  if (input_count != code->main.input_count)
    return report(TALLOW_INVALID_ARGUMENT, "%s takes %lld inputs, but was given %lld", code->name,
                  (long long)code->main.input_count, (long long)input_count);
  if (own.on_device && !takes_gpu_tensors(module))
    return report(TALLOW_INVALID_ARGUMENT, "a %s module takes only tensors on the CPU",
                  tallow_module_target(module));
  if (own.on_device && !own.allocate_result)
    return report(TALLOW_INVALID_ARGUMENT, "`on_device` needs `allocate_result`");
  return call_function(context, function, inputs, results, &own);
}

TallowStatus tallow_module_start_sized(TallowModule *module, const TallowCallOptions *options,
                                       const char **device_name, size_t options_bytes) {
  TallowCallOptions own;
  TallowStatus status = copy_options(&own, sizeof own, options, options_bytes);
  if (!status && module->gpu)
    status = start_gpu(module->gpu, &own);
  if (!status && device_name)
    *device_name = module->gpu ? module->gpu->loaded.info.name : "the CPU";
  return status;
}
