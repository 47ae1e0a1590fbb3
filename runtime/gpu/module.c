// Keeps a module's weights and state on a GPU, and calls its functions there.
#include "gpu/module.h"
#include "base/memory.h"
#include "base/tensor.h"
#include "format/names.h"

#include <stdlib.h>

//===- Forks ----------------------------------------------------------------------------------===//

// The generation of the process that first used this kind of GPU, or 0.
static atomic_int *first_user(const Device *device) {
  static atomic_int generations[2];
  return &generations[device == &cuda_device];
}

bool is_inherited(const Device *device) {
  int generation = *first_user(device);
  return generation && generation != process_generation();
}

static TallowStatus refuse_in_child(const Device *device) {
  return report(TALLOW_DEVICE_ERROR,
                "this process was forked after its parent had used a %s GPU, which does not "
                "survive a fork: fork before the first call, or start a new process, as Python's "
                "'spawn' method does",
                device->name);
}

//===- The code -------------------------------------------------------------------------------===//

static TallowStatus read_binary(const char *path, Binary *binary) {
  Mapping file;
  TallowStatus status = map_file(path, &file);
  if (status)
    return status;
  *binary = (Binary){new_array(file.bytes, 1), file.bytes};
  if (binary->data && file.bytes)
    memcpy(binary->data, file.data, (size_t)file.bytes);
  unmap(file);
  return binary->data ? TALLOW_OK : out_of_memory();
}

TallowStatus load_gpu_code(TallowModule *module, const TallowGpuLibrary *library,
                           const char *path) {
  const Device *device = library->api == TALLOW_GPU_VULKAN ? &vulkan_device : &cuda_device;
  if (library->abi_version != TALLOW_GPU_ABI_VERSION)
    return report(TALLOW_INVALID_MODULE, "%s has GPU ABI version %lld, but this runtime has %d",
                  path, (long long)library->abi_version, TALLOW_GPU_ABI_VERSION);
  Offload *gpu = module->offload = calloc(1, sizeof *gpu);
  if (!gpu)
    return out_of_memory();
  module->device = device;
  gpu->loaded = (LoadedCode){device, {library, new_array(library->code_count, sizeof(Binary))}};
  TallowStatus status = gpu->loaded.code.binaries ? TALLOW_OK : out_of_memory();
  for (int64_t i = 0; i < library->code_count && !status; i++)
    status = read_binary(beside_code(path, binary_suffix(i, device->code_suffix).text).text,
                         &gpu->loaded.code.binaries[i]);
  return status;
}

static void stop_gpu(TallowModule *module) {
  Offload *gpu = module->offload;
  for (int i = 0; i < KEPT_WORKSPACES; i++)
    free_session(atomic_exchange(&gpu->idle[i], NULL));
  heap_free(&gpu->heap);
  if (gpu->loaded.context)
    module->device->close(gpu->loaded.context);
  gpu->loaded.context = NULL;
  for (int64_t i = 0; gpu->functions && i < module->library->function_count; i++) {
    const TallowRoutine *prepare = &module->library->functions[i].prepare;
    for (int64_t j = 0; gpu->functions[i].constants && j < prepare->result_count; j++)
      if (prepare->results[j].is_scalar)
        free(gpu->functions[i].constants[j].data);
    free(gpu->functions[i].constants);
    free(gpu->functions[i].state);
  }
  free(gpu->functions);
  gpu->functions = NULL;
}

void free_gpu_code(TallowModule *module) {
  if (!module->offload)
    return;
  if (!is_inherited(module->device))
    stop_gpu(module);
  GpuCode code = module->offload->loaded.code;
  for (int64_t i = 0; code.binaries && i < code.library->code_count; i++)
    free(code.binaries[i].data);
  free(code.binaries);
  free(module->offload);
}

//===- Starting -------------------------------------------------------------------------------===//

// Gives memory that lasts as long as the module, with a copy of `data` if that is not null.
static Address settle(Offload *gpu, Session *s, const void *data, int64_t bytes) {
  Address address = 0;
  if (proceed(s, TALLOW_OK) && proceed(s, heap_take(&gpu->heap, bytes, &address)) && data)
    add_command(s, (Command){UPLOAD, .to = address, .host = (void *)data, bytes});
  return address;
}

// A weight that a constant overwrites is uploaded straight to that constant's place.
static void prepare_on_gpu(Offload *gpu, Session *s, const Function *f, TallowTensor *constants) {
  const TallowRoutine *prepare = &f->code->prepare;
  TallowTensor *weights = new_array(prepare->input_count, sizeof *weights);
  Destination *destinations = new_array(prepare->result_count, sizeof *destinations);
  if (proceed(s, weights && destinations ? check_ports(prepare, f->constants, constants)
                                         : out_of_memory())) {
    for (int64_t i = 0; i < prepare->result_count; i++) {
      int64_t weight = prepare->results[i].overwrites;
      bool is_in_place = weight >= 0 && !weights[weight].data;
      if (prepare->results[i].is_scalar)
        continue;
      Address address = settle(gpu, s, is_in_place ? f->constants[weight].data : NULL,
                               count_bytes(&constants[i]));
      destinations[i] = (Destination){address, true};
      constants[i].data = as_pointer(address);
      if (is_in_place)
        weights[weight] = constants[i];
    }
    for (int64_t i = 0; i < prepare->input_count; i++)
      if (!weights[i].data) {
        weights[i] = f->constants[i];
        place_input(s, &prepare->inputs[i], &weights[i]);
      }
    run_on_gpu(s, prepare, NULL, weights, constants, destinations);
  }
  flush(s);
  free(destinations);
  free(weights);
}

static void start_function(Offload *gpu, Session *s, const Function *f, Resident *resident) {
  const TallowRoutine *main = &f->code->main;
  *resident = (Resident){new_array(f->code->prepare.result_count, sizeof(TallowTensor)),
                         new_array(main->input_count, sizeof(Address))};
  if (!proceed(s, resident->constants && resident->state ? TALLOW_OK : out_of_memory()))
    return;
  for (int64_t i = 0; i < main->input_count; i++) {
    const TallowTensor *state = &f->state[i].tensor;
    if (f->interface.bindings[i].is_state)
      resident->state[i] = settle(gpu, s, state->data, count_bytes(state));
  }
  if (f->code->prepare.run)
    prepare_on_gpu(gpu, s, f, resident->constants);
}

// Its session is not kept, since that holds the weights as they were before `prepare`.
static TallowStatus upload_module(TallowModule *module, const TallowCallOptions *options) {
  Offload *gpu = module->offload;
  LoadedCode *loaded = &gpu->loaded;
  gpu->heap = (Heap){module->device, loaded->context, loaded->info.largest_block, .is_exact = true};
  gpu->functions = new_array(module->library->function_count, sizeof(Resident));
  Session *s = NULL;
  TallowStatus status = gpu->functions ? new_session(loaded, &s) : out_of_memory();
  if (status)
    return status;
  begin_work(s, &(TallowCallOptions){.device_index = options->device_index, options->stream});
  const TallowGpuLibrary *library = loaded->code.library;
  loaded->literals = settle(gpu, s, library->literals, library->literal_bytes);
  for (int64_t i = 0; i < module->library->function_count; i++)
    start_function(gpu, s, &module->functions[i], &gpu->functions[i]);
  status = end_work(s);
  free_session(s);
  return status;
}

TallowStatus start_gpu(TallowModule *module, const TallowCallOptions *options) {
  Offload *gpu = module->offload;
  if (is_inherited(module->device))
    return refuse_in_child(module->device);
  if (gpu->is_started)
    return TALLOW_OK;
  *first_user(module->device) = process_generation();
  acquire_lock(&gpu->start_lock);
  TallowStatus status = TALLOW_OK;
  if (!gpu->is_started) {
    LoadedCode *loaded = &gpu->loaded;
    status = module->device->open(&loaded->code, options, &loaded->context, &loaded->info);
    if (!status)
      status = upload_module(module, options);
    if (status)
      stop_gpu(module);
    gpu->is_started = !status;
  }
  release_lock(&gpu->start_lock);
  return status;
}

//===- Calls ----------------------------------------------------------------------------------===//

static TallowStatus borrow_session(Offload *gpu, const TallowCallOptions *options, Session **s) {
  *s = NULL;
  for (int i = 0; i < KEPT_WORKSPACES && !*s; i++)
    *s = atomic_exchange(&gpu->idle[i], NULL);
  TallowStatus status = *s ? TALLOW_OK : new_session(&gpu->loaded, s);
  if (!status)
    begin_work(*s, options);
  return status;
}

static TallowStatus return_session(Offload *gpu, Session *s) {
  TallowStatus status = end_work(s);
  for (int i = 0; i < KEPT_WORKSPACES && s; i++)
    s = atomic_exchange(&gpu->idle[i], s);
  free_session(s);
  return status;
}

// State whose dimensions lie in another order than its update's is rearranged on the host.
static void update_state(Session *s, const Binding *binding, const TallowTensor *host_copy,
                         Address state, const TallowTensor *result, Address update) {
  int64_t bytes = count_bytes(host_copy);
  TallowView view = dense_view(result);
  view = permuted(&view, binding->order);
  if (is_dense(&view)) {
    add_command(s, (Command){COPY, .to = state, update, .bytes = state == update ? 0 : bytes});
    return;
  }
  TallowTensor fetched = *result;
  fetched.data = allocate_aligned(bytes);
  proceed(s, fetched.data ? TALLOW_OK : out_of_memory());
  add_command(s, (Command){DOWNLOAD, .from = update, fetched.data, bytes});
  flush(s);
  view = dense_view(host_copy);
  if (proceed(s, TALLOW_OK))
    write_update(binding, &view, &fetched);
  add_command(s, (Command){UPLOAD, .to = state, .host = host_copy->data, bytes});
  free(fetched.data);
}

static void run_function(Session *s, const Function *f, const Resident *resident,
                         TallowTensor *inputs, TallowTensor *results, Destination *destinations) {
  const TallowRoutine *main = &f->code->main;
  const Binding *bindings = f->interface.bindings;
  for (int64_t i = 0; i < main->input_count; i++) {
    const State *state = &f->state[i];
    if (!bindings[i].is_state) {
      place_input(s, &main->inputs[i], &inputs[i]);
      continue;
    }
    inputs[i].data = as_pointer(resident->state[i]);
    destinations[bindings[i].update] =
        (Destination){state->spare == state->tensor.data ? resident->state[i] : 0,
                      f->interface.readers[bindings[i].update] == 1};
  }
  run_on_gpu(s, main, resident->constants, inputs, results, destinations);
  if (f->interface.has_state)
    flush(s); // so that a kernel's failure is known before the state is replaced
  for (int64_t i = 0; i < main->input_count; i++)
    if (bindings[i].is_state && proceed(s, TALLOW_OK))
      update_state(s, &bindings[i], &f->state[i].tensor, resident->state[i],
                   &results[bindings[i].update], destinations[bindings[i].update].address);
}

static TallowStatus call_in_session(TallowModule *module, Function *f, TallowTensor *inputs,
                                    TallowTensor *results, const TallowCallOptions *options) {
  Offload *gpu = module->offload;
  Destination *destinations = new_array(f->code->main.result_count, sizeof *destinations);
  Session *s = NULL;
  TallowStatus status = destinations ? borrow_session(gpu, options, &s) : out_of_memory();
  if (!status) {
    if (f->interface.has_state)
      acquire_lock(&f->state_lock);
    run_function(s, f, &gpu->functions[f - module->functions], inputs, results, destinations);
    status = return_session(gpu, s);
    if (f->interface.has_state)
      release_lock(&f->state_lock);
  }
  free(destinations);
  return status;
}

TallowStatus call_on_gpu(TallowModule *module, Function *f, const TallowTensor *given,
                         TallowTensor *results, const TallowCallOptions *options) {
  const TallowRoutine *main = &f->code->main;
  TallowTensor *inputs = new_array(main->input_count, sizeof *inputs);
  bool *is_ours = new_array(main->result_count, sizeof *is_ours);
  TallowStatus status = inputs && is_ours ? TALLOW_OK : out_of_memory();
  for (int64_t i = 0; i < main->input_count && !status; i++)
    inputs[i] = f->interface.bindings[i].is_state ? f->state[i].tensor : given[i];
  for (int64_t i = 0; i < main->result_count && !status; i++)
    is_ours[i] = !results[i].data && !options->allocate_result;
  if (!status)
    status = check_ports(main, inputs, results);
  if (!status)
    status = start_gpu(module, options);
  if (!status)
    status = call_in_session(module, f, inputs, results, options);
  if (status && is_ours)
    free_results(main, is_ours, results);
  free(is_ours);
  free(inputs);
  return status;
}

TallowStatus fetch_state(TallowModule *module) {
  Offload *gpu = module->offload;
  Session *s = NULL;
  bool has_state = false;
  for (int64_t i = 0; i < module->library->function_count; i++)
    has_state |= module->functions[i].interface.has_state;
  if (!gpu || !gpu->is_started || !has_state)
    return TALLOW_OK;
  if (is_inherited(module->device))
    return refuse_in_child(module->device);
  TallowStatus status = borrow_session(gpu, &(TallowCallOptions){0}, &s);
  if (status)
    return status;
  for (int64_t i = 0; i < module->library->function_count; i++) {
    const Function *f = &module->functions[i];
    for (int64_t j = 0; j < f->code->main.input_count; j++)
      if (f->interface.bindings[j].is_state)
        add_command(s, (Command){DOWNLOAD, .from = gpu->functions[i].state[j],
                                 f->state[j].tensor.data, count_bytes(&f->state[j].tensor)});
  }
  return return_session(gpu, s);
}
