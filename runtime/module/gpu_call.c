// Calls a function on a GPU, and keeps a context's state there.
#include "base/memory.h"
#include "base/tensor.h"
#include "module/context.h"

#include <stdlib.h>

// `own` is where a context keeps its recorder, or null for work that touches no state.
static TallowStatus begin(GpuModule *gpu, Recorder **own, const TallowCallOptions *options,
                          Recorder **r) {
  TallowStatus status = start_gpu(gpu, options);
  if (status)
    return status;
  *r = own && *own ? *own : take_idle(&gpu->idle);
  status = *r ? TALLOW_OK : new_recorder(&gpu->loaded, r);
  if (status)
    return status;
  if (own && options->on_device)
    *own = *r;
  begin_work(*r, options);
  return TALLOW_OK;
}

static TallowStatus end(GpuModule *gpu, Recorder **own, Recorder *r) {
  TallowStatus status = end_work(r);
  if (!own || *own != r)
    retire_recorder(keep_idle(&gpu->idle, r), &gpu->retired);
  return status;
}

TallowStatus transfer_state(TallowContext *c, Command command) {
  Recorder *r = NULL;
  TallowStatus status = begin(c->module->gpu, &c->recorder, &(TallowCallOptions){0}, &r);
  if (status)
    return status;
  add_command(r, command);
  return end(c->module->gpu, &c->recorder, r);
}

// It may hold the memory of a graph that was captured before this context took it.
void release_recorder(TallowContext *c) {
  if (!c->recorder)
    return;
  begin_work(c->recorder, &(TallowCallOptions){0});
  end_work(c->recorder);
  retire_recorder(c->recorder, &c->module->gpu->retired);
}

// All of the state shares one block, if the device allows one so large.
static TallowStatus move_to_gpu(TallowContext *c, const TallowCallOptions *options) {
  const Interfaces *all = &c->module->interfaces;
  TallowCallOptions waiting = {.device_index = options->device_index, options->stream};
  Recorder *r = NULL;
  TallowStatus status = begin(c->module->gpu, NULL, &waiting, &r);
  if (status)
    return status;
  c->heap = lasting_heap(c->module->gpu);
  for (int64_t i = 0; i < all->state_count; i++)
    add_room(&c->heap.shared_bytes, &all->variables[i].initial);
  for (int64_t i = 0; i < all->state_count; i++)
    c->values[i].on_gpu =
        place_in_heap(r, &c->heap, c->values[i].data, count_bytes(&all->variables[i].initial));
  status = end(c->module->gpu, NULL, r);
  c->is_on_gpu = !status;
  if (status)
    heap_free(&c->heap);
  else
    fill_sparsely(c->memory, NULL);
  return status;
}

// State whose dimensions lie in another order than its update's is rearranged on the host.
static void update_state(Recorder *r, Address to, Address update, TallowView view) {
  int64_t bytes = count_bytes(&view.tensor);
  if (is_dense(&view)) {
    add_command(r, (Command){COPY, .to = to, update, .bytes = to == update ? 0 : bytes});
    return;
  }
  TallowTensor rearranged = {0};
  view.tensor.data = allocate_aligned(bytes);
  proceed(r, view.tensor.data ? TALLOW_OK : out_of_memory());
  add_command(r, (Command){DOWNLOAD, .from = update, view.tensor.data, bytes});
  flush(r);
  if (proceed(r, TALLOW_OK))
    proceed(r, clone_view(&view, &rearranged));
  add_command(r, (Command){UPLOAD, .to = to, .host = rearranged.data, bytes});
  flush(r);
  free(rearranged.data);
  free(view.tensor.data);
}

static void bind_state(const TallowContext *c, int64_t function, TallowTensor *inputs,
                       Destination *destinations) {
  const Interface *interface = &c->module->interfaces.functions[function];
  const Binding *bindings = interface->bindings;
  for (int64_t i = 0; i < c->module->library->functions[function].main.input_count; i++) {
    if (bindings[i].is_state)
      inputs[i].data = as_pointer(c->values[bindings[i].variable].on_gpu);
    if (bindings[i].method != NEVER)
      destinations[bindings[i].update] =
          (Destination){bindings[i].method == IN_PLACE ? address_of(inputs[i].data) : 0,
                        interface->readers[bindings[i].update] == 1};
  }
}

static void record_updates(Recorder *r, const TallowContext *c, int64_t function,
                           const TallowTensor *inputs, const TallowTensor *results,
                           const Destination *destinations) {
  const Binding *bindings = c->module->interfaces.functions[function].bindings;
  for (int64_t i = 0; i < c->module->library->functions[function].main.input_count; i++)
    if (bindings[i].method != NEVER && proceed(r, TALLOW_OK))
      update_state(r, address_of(inputs[i].data), destinations[bindings[i].update].address,
                   view_update(&bindings[i], results));
}

static void record_call(Recorder *r, const TallowContext *c, int64_t function, TallowTensor *inputs,
                        TallowTensor *results, Destination *destinations) {
  const TallowRoutine *main = &c->module->library->functions[function].main;
  const Interface *interface = &c->module->interfaces.functions[function];
  for (int64_t i = 0; i < main->input_count; i++)
    if (!interface->bindings[i].is_state)
      place_input(r, &main->inputs[i], &inputs[i]);
  bind_state(c, function, inputs, destinations);
  run_on_gpu(r, main, table_of(c->module, function)->on_gpu, inputs, results, destinations);
  if (interface->has_state)
    flush(r); // so that a kernel's failure is known before the state is replaced
  record_updates(r, c, function, inputs, results, destinations);
}

// The caller frees the result, which is null if the options have no variants.
static const LoadedCode **find_variants(Recorder *r, const GpuModule *gpu,
                                        const TallowRoutine *main,
                                        const TallowCallOptions *options) {
  if (!options->launchers || !options->variants)
    return NULL;
  const LoadedCode **variants =
      (const LoadedCode **)new_array(main->launch_count, sizeof *variants);
  proceed(r, variants ? TALLOW_OK : out_of_memory());
  for (int64_t i = 0; variants && i < main->launch_count; i++) {
    const GpuModule *owner = options->variants[i] ? options->variants[i]->gpu : NULL;
    if (options->launchers[i] && owner && owner->is_started &&
        owner->loaded.driver == gpu->loaded.driver)
      variants[i] = &owner->loaded;
    else if (options->launchers[i])
      proceed(r, report(TALLOW_INVALID_ARGUMENT, "a variant must be a started %s module",
                        gpu->loaded.driver->name));
  }
  return variants;
}

TallowStatus call_on_gpu(TallowContext *c, int64_t function, TallowTensor *inputs,
                         TallowTensor *results, const TallowCallOptions *options) {
  const TallowRoutine *main = &c->module->library->functions[function].main;
  Recorder **own = c->module->interfaces.functions[function].has_state ? &c->recorder : NULL;
  Destination *destinations = new_array(main->result_count, sizeof *destinations);
  bool *is_ours = new_array(main->result_count, sizeof *is_ours);
  TallowStatus status =
      destinations && is_ours ? check_call(main, inputs, results) : out_of_memory();
  for (int64_t i = 0; i < main->result_count && !status; i++)
    is_ours[i] = !results[i].data && !options->allocate_result;
  if (!status && own && !c->is_on_gpu)
    status = move_to_gpu(c, options);
  Recorder *r = NULL;
  if (!status)
    status = begin(c->module->gpu, own, options, &r);
  if (!status) {
    const LoadedCode **variants = find_variants(r, c->module->gpu, main, options);
    use_variants(r, variants);
    record_call(r, c, function, inputs, results, destinations);
    status = end(c->module->gpu, own, r);
    free((void *)variants);
  }
  if (status && is_ours)
    free_results(main, is_ours, results);
  free(is_ours);
  free(destinations);
  return status;
}

//===- Chains ---------------------------------------------------------------------------------===//

typedef struct {
  ChainedCall call;
  const TallowRoutine *main;
  const Interface *interface;
  TallowTensor *inputs, *results;
  Destination *destinations;
  uint64_t seed;
} Link;

static void open_link(Recorder *r, const TallowContext *c, ChainedCall call, Link *link) {
  const TallowRoutine *main = &c->module->library->functions[call.function].main;
  *link = (Link){call,
                 main,
                 &c->module->interfaces.functions[call.function],
                 new_array(main->input_count, sizeof(TallowTensor)),
                 new_array(main->result_count, sizeof(TallowTensor)),
                 new_array(main->result_count, sizeof(Destination))};
  if (!link->inputs || !link->results || !link->destinations) {
    proceed(r, out_of_memory());
    return;
  }
  for (int64_t i = 0; i < main->input_count; i++) {
    const Binding *binding = &link->interface->bindings[i];
    link->inputs[i] = binding->is_state           ? current_value(c, binding->variable)
                      : binding->argument == NONE ? (TallowTensor){&link->seed, TALLOW_I64}
                                                  : call.arguments[binding->argument];
    if (!binding->is_state)
      place_input(r, &main->inputs[i], &link->inputs[i]);
  }
  bind_state(c, call.function, link->inputs, link->destinations);
  for (int64_t i = 0; i < main->result_count; i++)
    link->destinations[i].is_kept = true;
}

// Gives an output's place on the GPU, once it is known to be what the caller expects.
static Address find_output(Recorder *r, const Link *link, int64_t position) {
  const TallowTensor *expected = &link->call.outputs[position];
  int64_t result = link->interface->sources[position].result;
  if (result != NONE && !link->main->results[result].is_scalar &&
      link->results[result].dtype == expected->dtype &&
      same_shape(&link->results[result], expected))
    return link->destinations[result].address;
  proceed(r, report(TALLOW_INVALID_MODULE, "output %lld of '%s' should be %s", (long long)position,
                    link->interface->signature.name, type_text(expected).text));
  return 0;
}

static void record_chain(Recorder *r, const TallowContext *c, const Link *links, int64_t count) {
  for (const Link *link = links; link != links + count && proceed(r, TALLOW_OK); link++) {
    if (link != links)
      link->inputs[binding_of(link->interface, 0) - link->interface->bindings].data =
          as_pointer(find_output(r, link - 1, 0));
    if (proceed(r, TALLOW_OK) && proceed(r, check_call(link->main, link->inputs, link->results)))
      run_on_gpu(r, link->main, table_of(c->module, link->call.function)->on_gpu, link->inputs,
                 link->results, link->destinations);
    record_updates(r, c, link->call.function, link->inputs, link->results, link->destinations);
  }
  for (const Link *link = links; link != links + count; link++)
    for (int64_t i = 0; i < link->interface->signature.output_count && proceed(r, TALLOW_OK); i++) {
      const TallowTensor *output = &link->call.outputs[i];
      if (output->data)
        add_command(r, (Command){DOWNLOAD, .from = find_output(r, link, i), output->data,
                                 count_bytes(output)});
    }
}

TallowStatus call_chain_on_gpu(TallowContext *c, const ChainedCall *calls, int64_t count) {
  Link *links = new_array(count, sizeof *links);
  if (!links)
    return out_of_memory();
  const TallowCallOptions options = {0};
  acquire_lock(&c->lock);
  Recorder *r = NULL;
  TallowStatus status = c->is_on_gpu ? TALLOW_OK : move_to_gpu(c, &options);
  status = status ? status : begin(c->module->gpu, &c->recorder, &options, &r);
  if (!status) {
    for (int64_t i = 0; i < count; i++)
      open_link(r, c, calls[i], &links[i]);
    record_chain(r, c, links, count);
    status = end(c->module->gpu, &c->recorder, r);
  }
  release_lock(&c->lock);
  for (int64_t i = 0; i < count; i++) {
    free(links[i].inputs);
    free(links[i].results);
    free(links[i].destinations);
  }
  free(links);
  return status;
}
