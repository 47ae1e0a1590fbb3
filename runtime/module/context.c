// Creates, copies and resets contexts, and reads and writes their state.
#include "module/context.h"
#include "base/memory.h"
#include "base/tensor.h"

#include <stdlib.h>

static int64_t count_variables(const TallowContext *c) { return c->module->interfaces.state_count; }

static const Variable *variable_at(const TallowContext *c, int64_t position) {
  return &c->module->interfaces.variables[position];
}

//===- One variable ---------------------------------------------------------------------------===//

// `data` is dense, or null for zeros.
static TallowStatus store(TallowContext *c, int64_t position, void *data) {
  Value *value = &c->values[position];
  int64_t bytes = count_bytes(&variable_at(c, position)->initial);
  if (c->is_on_gpu)
    return transfer_state(
        c, (Command){UPLOAD, .to = value->on_gpu, .host = data ? data : value->data, bytes});
  fill_sparsely((Mapping){value->data, bytes}, data);
  if (value->spare)
    fill_sparsely((Mapping){value->spare, bytes}, NULL);
  return TALLOW_OK;
}

// Gives the value on the host. The caller frees `*copy`, which holds one that is on a GPU.
static TallowStatus fetch(TallowContext *c, int64_t position, TallowTensor *tensor, void **copy) {
  *tensor = current_value(c, position);
  *copy = NULL;
  if (!c->is_on_gpu)
    return TALLOW_OK;
  tensor->data = *copy = allocate_aligned(count_bytes(tensor));
  Command download = {DOWNLOAD, .from = c->values[position].on_gpu, *copy, count_bytes(tensor)};
  return *copy ? transfer_state(c, download) : out_of_memory();
}

// Checks a caller's tensor, and gives it the order of dimensions that the context stores.
static TallowStatus view_of(const TallowContext *c, const char *name, const DLTensor *given,
                            int64_t *position, TallowView *view) {
  TallowStatus status = find_variable(&c->module->interfaces, name, position);
  if (status)
    return status;
  TallowTensor tensor;
  if (from_dlpack(given, &tensor))
    return report(TALLOW_INVALID_ARGUMENT, "the tensor for the state '%s' %s", name,
                  tallow_last_error());
  status = check_tensor(&c->module->interfaces.state[*position], &tensor, STATE);
  if (status)
    return status;
  if (!is_host_memory(given->device) || (count_bytes(&tensor) && !tensor.data))
    return report(TALLOW_INVALID_ARGUMENT, "the tensor for the state '%s' has no data on the CPU",
                  name);
  *view = strided_view(&tensor, given->strides);
  *view = permuted(view, variable_at(c, *position)->binding->order);
  return TALLOW_OK;
}

TallowStatus tallow_context_read(TallowContext *context, const char *name, const DLTensor *to) {
  int64_t position = 0;
  TallowView target;
  TallowStatus status = view_of(context, name, to, &position, &target);
  if (status)
    return status;
  TallowTensor value;
  void *copy = NULL;
  acquire_lock(&context->lock);
  status = fetch(context, position, &value, &copy);
  TallowView source = dense_view(&value);
  if (!status)
    copy_view(&target, &source);
  release_lock(&context->lock);
  free(copy);
  return status;
}

// A child that is forked meanwhile gets all of a change or none of it. It never gets a GPU's state.
static void begin_change(TallowContext *c) {
  acquire_lock(&c->lock);
  if (!c->is_on_gpu)
    delay_forks();
}

static TallowStatus end_change(TallowContext *c, TallowStatus status) {
  if (!c->is_on_gpu)
    allow_forks();
  release_lock(&c->lock);
  return status;
}

TallowStatus tallow_context_write(TallowContext *context, const char *name, const DLTensor *from) {
  int64_t position = 0;
  TallowView source;
  TallowTensor copy = {0};
  TallowStatus status = view_of(context, name, from, &position, &source);
  if (!status && !is_dense(&source))
    status = clone_view(&source, &copy);
  if (status)
    return status;
  begin_change(context);
  status =
      end_change(context, store(context, position, copy.data ? copy.data : source.tensor.data));
  free(copy.data);
  return status;
}

//===- Whole contexts -------------------------------------------------------------------------===//

// A cache that starts as zeros and is updated in place may stay mostly untouched.
static bool is_sparse(const Variable *variable) {
  return !variable->needs_spare && !variable->initial.data;
}

// Gives places from `*bytes` on to the variables of one kind, and to their spares. Until the
// context has memory, it only counts the bytes. False if they are too many.
static bool place_values(TallowContext *c, bool are_sparse, int64_t *bytes) {
  for (int64_t i = 0; i < count_variables(c); i++) {
    const Variable *variable = variable_at(c, i);
    for (int copy = 0; is_sparse(variable) == are_sparse && copy <= variable->needs_spare; copy++) {
      if (c->memory.data)
        *(copy ? &c->values[i].spare : &c->values[i].data) = c->memory.data + *bytes;
      if (!add_room(bytes, &variable->initial))
        return false;
    }
  }
  return true;
}

// One mapping holds all of the values, which start as zeros. The sparse ones come last, and are not
// given huge pages.
static TallowStatus new_blank_context(TallowModule *module, TallowContext **context) {
  TallowContext *c = *context = calloc(1, sizeof *c);
  if (!c)
    return out_of_memory();
  c->module = module;
  c->lock = new_lock();
  c->values = new_array(count_variables(c), sizeof *c->values);
  int64_t bytes = 0;
  if (!c->values || !place_values(c, false, &bytes) || !place_values(c, true, &bytes) ||
      map_zeros(bytes, &c->memory))
    return out_of_memory();
  int64_t dense_bytes = 0;
  place_values(c, false, &dense_bytes);
  prefer_huge_pages(
      (Mapping){c->memory.data, dense_bytes == bytes ? c->memory.bytes : dense_bytes});
  place_values(c, true, &dense_bytes);
  return TALLOW_OK;
}

static TallowStatus store_initial_state(TallowContext *c) {
  TallowStatus status = TALLOW_OK;
  for (int64_t i = 0; i < count_variables(c) && !status; i++)
    status = store(c, i, variable_at(c, i)->initial.data);
  return status;
}

void destroy_context(TallowContext *context) {
  if (!context)
    return;
  GpuModule *gpu = context->module->gpu;
  if (gpu && !is_inherited(gpu->loaded.driver)) {
    release_recorder(context);
    heap_free(&context->heap);
  }
  unmap(context->memory);
  free(context->values);
  free(context);
}

static TallowStatus hand_out(TallowContext **context, TallowStatus status) {
  if (!status) {
    (*context)->module->users++;
    return TALLOW_OK;
  }
  destroy_context(*context);
  *context = NULL;
  return status;
}

TallowStatus tallow_context_create(TallowModule *module, TallowContext **context) {
  TallowStatus status = new_blank_context(module, context);
  return hand_out(context, status ? status : store_initial_state(*context));
}

TallowStatus tallow_context_clone(TallowContext *original, TallowContext **context) {
  TallowStatus status = new_blank_context(original->module, context);
  acquire_lock(&original->lock);
  for (int64_t i = 0; i < count_variables(original) && !status; i++) {
    TallowTensor value;
    void *copy = NULL;
    status = fetch(original, i, &value, &copy);
    if (!status)
      status = store(*context, i, value.data);
    free(copy);
  }
  release_lock(&original->lock);
  return hand_out(context, status);
}

TallowStatus tallow_context_reset(TallowContext *context) {
  begin_change(context);
  return end_change(context, store_initial_state(context));
}

void tallow_context_free(TallowContext *context) {
  if (!context || context == context->module->default_context)
    return;
  TallowModule *module = context->module;
  destroy_context(context);
  tallow_module_free(module);
}

TallowContext *tallow_module_context(TallowModule *module) { return module->default_context; }

const TallowPort *tallow_module_state(const TallowModule *module, int64_t *count) {
  *count = module->interfaces.state_count;
  return module->interfaces.state;
}
