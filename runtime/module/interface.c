// Reads a function's interface from a manifest, and checks it against the code.
#include "module/interface.h"
#include "base/system.h"
#include "base/tensor.h"

#include <stdlib.h>
#include <string.h>

static bool read_order(json_t *order, const TallowPort *parameter, Binding *binding) {
  if (order && (!json_is_array(order) || (int64_t)json_array_size(order) != parameter->rank))
    return false;
  bool is_taken[TALLOW_MAX_RANK] = {0};
  for (int i = 0; i < parameter->rank; i++) {
    json_int_t dim = i;
    if (order && json_unpack(json_array_get(order, (size_t)i), "I", &dim))
      return false;
    if (dim < 0 || dim >= parameter->rank || is_taken[dim])
      return false;
    is_taken[dim] = true;
    binding->order[i] = (int)dim;
    binding->sizes[dim] = parameter->sizes[i];
  }
  return true;
}

static bool read_layout(json_t *entry, const TallowPort *parameter, Layout *layout) {
  json_t *strides = NULL;
  json_int_t offset = NONE;
  int is_whole = false;
  if (json_unpack(entry, "{s?o, s?I, s?b!}", "strides", &strides, "offset", &offset,
                  "whole_storage", &is_whole))
    return false;
  *layout = (Layout){is_whole ? WHOLE_STORAGE : DENSE_IN_ORDER, .offset = offset};
  if (!strides)
    return true;
  layout->kind = EXACT_STRIDES;
  for (int dim = 0; dim < parameter->rank; dim++) {
    json_int_t stride = 0;
    if (json_unpack(json_array_get(strides, (size_t)dim), "I", &stride) || stride < 0)
      return false;
    layout->strides[dim] = stride;
  }
  return (int64_t)json_array_size(strides) == parameter->rank;
}

// State keeps one shape for good. An argument's dynamic sizes are compared after each call.
static bool can_update(const TallowPort *result, const TallowPort *parameter,
                       const Binding *binding) {
  if (result->dtype != parameter->dtype || result->rank != parameter->rank)
    return false;
  for (int dim = 0; dim < parameter->rank; dim++) {
    bool is_dynamic = result->sizes[dim] == TALLOW_DYNAMIC || binding->sizes[dim] == TALLOW_DYNAMIC;
    if (is_dynamic ? binding->is_state : result->sizes[dim] != binding->sizes[dim])
      return false;
  }
  return true;
}

static bool read_binding(const TallowRoutine *main, int64_t position, json_t *entry,
                         Binding *binding) {
  const TallowPort *parameter = &main->inputs[position];
  json_t *state = NULL;
  json_int_t update = NONE;
  json_t *order = NULL;
  json_t *layout = NULL;
  if (entry && json_unpack(entry, "{s?o, s?I, s?o, s?o!}", "state", &state, "update", &update,
                           "order", &order, "layout", &layout))
    return false;
  const char *name = json_string_value(state);
  if (state && !json_is_boolean(state) &&
      !(name && *name && strlen(name) == json_string_length(state)))
    return false;
  *binding = (Binding){.argument = NONE,
                       .is_state = name || json_is_true(state),
                       .state_name = name,
                       .variable = NONE,
                       .update = update};
  if (!read_order(order, parameter, binding) ||
      (layout && !read_layout(layout, parameter, &binding->layout)))
    return false;
  TallowTensor type = tensor_for(parameter);
  if (binding->is_state && (parameter->is_scalar || count_bytes(&type) < 0))
    return false;
  if (update == NONE)
    return !json_is_true(state); // no other function could update it
  return update >= 0 && update < main->result_count &&
         can_update(&main->results[update], parameter, binding);
}

#define MISMATCH "the interface of '%s' does not match its code: "

static TallowStatus refuse_entry(const Interface *interface, const char *list, int64_t position,
                                 const json_t *entry, const char *rule) {
  char *text = json_dumps(entry, JSON_ENCODE_ANY);
  TallowStatus status =
      report(TALLOW_INVALID_MODULE, MISMATCH "%s[%lld] is %.200s, but %s",
             interface->signature.name, list, (long long)position, text ? text : "wrong", rule);
  free(text);
  return status;
}

static TallowStatus read_inputs(const TallowRoutine *main, json_t *entries, Interface *interface,
                                TallowPort *types, bool *is_written) {
  int64_t count = main->input_count;
  bool is_seeded = count && strcmp(main->inputs[count - 1].name, TALLOW_SEED_NAME) == 0;
  if (entries && (int64_t)json_array_size(entries) != count - is_seeded)
    return report(TALLOW_INVALID_MODULE, MISMATCH "it has %zu inputs, and the code has %lld",
                  interface->signature.name, json_array_size(entries),
                  (long long)(count - is_seeded));
  for (int64_t i = 0; i < count; i++) {
    Binding *binding = &interface->bindings[i];
    if (!read_binding(main, i, json_array_get(entries, (size_t)i), binding))
      return refuse_entry(interface, "inputs", i, json_array_get(entries, (size_t)i),
                          "its keys can only be \"state\", a name for a tensor of static shape; "
                          "\"update\", the integer position of a result of the parameter's type; "
                          "and an \"order\" and a \"layout\" of the parameter's rank");
    if (binding->update != NONE)
      interface->readers[binding->update]++;
    interface->has_state |= binding->is_state;
    if (binding->is_state || i == count - is_seeded)
      continue;
    binding->argument = interface->signature.input_count++;
    types[binding->argument] = main->inputs[i];
    types[binding->argument].sizes = binding->sizes;
    is_written[binding->argument] = binding->update != NONE;
  }
  return TALLOW_OK;
}

static TallowStatus read_outputs(const TallowRoutine *main, json_t *entries, Interface *interface,
                                 TallowPort *types) {
  static const char RULE[] = "it must have the integer position of either a \"result\", or an "
                             "\"input\" that is neither state nor updated";
  for (int64_t i = 0; i < interface->signature.output_count; i++) {
    json_t *entry = json_array_get(entries, (size_t)i);
    json_int_t at = i;
    if (!entry || json_unpack(entry, "{s:I!}", "result", &at) == 0) {
      if (at < 0 || at >= main->result_count)
        return refuse_entry(interface, "outputs", i, entry, RULE);
      interface->sources[i] = (Source){at, NONE};
      interface->readers[at]++;
      types[i] = main->results[at];
      continue;
    }
    if (json_unpack(entry, "{s:I!}", "input", &at) || at < 0 || at >= main->input_count ||
        interface->bindings[at].argument == NONE || interface->bindings[at].update != NONE)
      return refuse_entry(interface, "outputs", i, entry, RULE);
    interface->sources[i] = (Source){NONE, interface->bindings[at].argument};
    types[i] = interface->signature.inputs[interface->bindings[at].argument];
  }
  return TALLOW_OK;
}

static UpdateMethod choose_method(const TallowRoutine *main, const Interface *interface,
                                  int64_t position) {
  const Binding *binding = &interface->bindings[position];
  if (!binding->is_state || binding->update == NONE)
    return NEVER;
  for (int dim = 0; dim < main->inputs[position].rank; dim++)
    if (binding->order[dim] != dim)
      return BY_COPYING;
  if (interface->readers[binding->update] > 1)
    return BY_COPYING;
  return main->results[binding->update].overwrites == position ? IN_PLACE : BY_SWAPPING;
}

TallowStatus read_interface(const TallowFunction *code, json_t *description, Interface *interface) {
  const TallowRoutine *main = &code->main;
  json_t *inputs = json_object_get(description, "inputs");
  json_t *outputs = json_object_get(description, "outputs");
  int64_t output_count = description ? (int64_t)json_array_size(outputs) : main->result_count;
  TallowPort *parameters = new_array(main->input_count, sizeof(TallowPort));
  TallowPort *returned = new_array(output_count, sizeof(TallowPort));
  bool *is_written = new_array(main->input_count, sizeof(bool));
  *interface = (Interface){{code->name, 0, parameters, is_written, output_count, returned},
                           .bindings = new_array(main->input_count, sizeof(Binding)),
                           .sources = new_array(output_count, sizeof(Source)),
                           .readers = new_array(main->result_count, sizeof(int64_t))};
  if (!parameters || !returned || !is_written || !interface->bindings || !interface->sources ||
      !interface->readers)
    return out_of_memory();
  if (description && (!json_is_array(inputs) || !json_is_array(outputs)))
    return report(TALLOW_INVALID_MODULE, MISMATCH "it needs the lists \"inputs\" and \"outputs\"",
                  code->name);
  TallowStatus status = read_inputs(main, inputs, interface, parameters, is_written);
  status = status ? status : read_outputs(main, outputs, interface, returned);
  for (int64_t i = 0; i < main->input_count && !status; i++)
    interface->bindings[i].method = choose_method(main, interface, i);
  return status;
}

void free_interface(Interface *interface) {
  free((void *)interface->signature.inputs);
  free((void *)interface->signature.is_written);
  free((void *)interface->signature.outputs);
  free(interface->bindings);
  free(interface->sources);
  free(interface->readers);
}

const Binding *binding_of(const Interface *interface, int64_t argument) {
  const Binding *binding = &interface->bindings[argument]; // state may come before it
  while (binding->argument != argument)
    binding++;
  return binding;
}

TallowStatus check_argument(const Interface *interface, int64_t position,
                            const TallowTensor *tensor) {
  TallowStatus status = check_tensor(&interface->signature.inputs[position], tensor, position);
  if (!status || binding_of(interface, position)->layout.kind != WHOLE_STORAGE)
    return status;
  return report(status,
                "%s: the program depends on the memory that the example was a view of, so pass "
                "all of that memory, flat",
                tallow_last_error());
}

TallowView view_update(const Binding *binding, const TallowTensor *results) {
  TallowView whole = dense_view(&results[binding->update]);
  return permuted(&whole, binding->order);
}
