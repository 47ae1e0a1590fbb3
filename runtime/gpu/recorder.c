// Turns the requests of a GPU module's host code into commands.
#include "gpu/recorder.h"
#include "base/entry_point.h"
#include "base/memory.h"
#include "base/tensor.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
  MAX_COMMANDS = 8192, // in a batch, so that a long loop takes bounded memory
  CHUNK_BYTES = 64 << 10,
};

struct Recorder {
  TallowGpuCall call; // first, so that its callbacks can find the rest
  const LoadedCode *code;
  Queue *queue;
  Heap heap;
  Recorder *next_retired;
  TallowCallOptions options;
  TallowStatus failure;

  const TallowRoutine *entry_point;
  TallowTensor *results;
  Destination *destinations;
  double seconds; // of the kernels of the launch that is being observed
  const LoadedCode *const *variants;
  const LoadedCode *variant; // whose launcher is running

  int64_t count;
  Command commands[MAX_COMMANDS + 1]; // the last is for the status word
  bool has_launches, has_downloads;
  MemoryPool pool; // for the copies of argument buffers and of written values
  char *chunk;
  int64_t chunk_bytes;
};

bool proceed(Recorder *r, TallowStatus status) {
  r->failure = r->failure ? r->failure : status;
  return !r->failure;
}

static Address take_memory(Recorder *r, int64_t bytes) {
  return place_in_heap(r, &r->heap, NULL, bytes);
}

//===- Batches --------------------------------------------------------------------------------===//

static TallowStatus submit(Recorder *r, bool must_wait) {
  const TallowGpuLibrary *library = r->code->code.library;
  uint32_t error = 0;
  if (r->has_launches && library->error_count) {
    r->commands[r->count++] = (Command){DOWNLOAD, .from = address_of(r->call.status),
                                        .host = &error, .bytes = sizeof error};
    must_wait = true;
  }
  Batch batch = {r->commands, r->count, must_wait || r->has_downloads};
  const GpuDriver *driver = r->code->driver;
  TallowStatus status = TALLOW_OK;
  if (batch.count || must_wait) {
    status = driver->submit(r->queue, &batch, &r->options);
    if (driver->was_captured && driver->was_captured(r->queue))
      heap_pin(&r->heap);
  }
  r->count = r->chunk_bytes = 0;
  r->has_launches = r->has_downloads = false;
  memory_pool_return_all(&r->pool);
  if (status || !error)
    return status;
  return report(TALLOW_PROGRAM_ERROR, "%s",
                error <= library->error_count ? library->errors[error - 1] : "a kernel has failed");
}

void flush(Recorder *r) {
  if (!r->failure)
    proceed(r, submit(r, false));
}

void add_command(Recorder *r, Command command) {
  if (r->failure || (command.kind == LAUNCH ? command.groups : command.bytes) <= 0)
    return;
  r->commands[r->count++] = command;
  r->has_launches |= command.kind == LAUNCH;
  r->has_downloads |= command.kind == DOWNLOAD;
  if (r->count == MAX_COMMANDS)
    flush(r);
}

// The copy lasts until the batch is submitted.
static void *keep(Recorder *r, const void *data, int64_t bytes) {
  int64_t room = round_up(bytes ? bytes : 1, TALLOW_SLOT_BYTES);
  if (room > r->chunk_bytes) {
    r->chunk_bytes = room > CHUNK_BYTES ? room : CHUNK_BYTES;
    r->chunk = memory_pool_take(&r->pool, r->chunk_bytes);
  }
  if (!r->chunk) {
    proceed(r, out_of_memory());
    return NULL;
  }
  r->chunk_bytes -= room;
  return memcpy(r->chunk + r->chunk_bytes, data, (size_t)bytes);
}

//===- Callbacks ------------------------------------------------------------------------------===//

static const char *outcome(const Recorder *r) { return r->failure ? tallow_last_error() : NULL; }

static void *allocate(TallowCall *call, int64_t bytes) {
  return as_pointer(take_memory((Recorder *)call, bytes));
}

static void release(TallowCall *call, void *block) {
  heap_return(&((Recorder *)call)->heap, address_of(block));
}

static bool is_usable_in_place(const Recorder *r, const void *data, int64_t bytes) {
  return r->options.on_device && bytes > 0 && address_of(data) % TALLOW_GPU_ALIGNMENT == 0;
}

static void *allocate_result(TallowCall *call, int64_t position, int64_t bytes) {
  Recorder *r = (Recorder *)call;
  TallowTensor *result = &r->results[position];
  Destination *destination = &r->destinations[position];
  if (!destination->is_kept && !result_memory(&r->options, position, result, bytes) && bytes)
    proceed(r, out_of_memory());
  if (r->entry_point->results[position].is_scalar)
    return result->data;
  if (!destination->address)
    destination->address = !destination->is_kept && is_usable_in_place(r, result->data, bytes)
                               ? address_of(result->data)
                               : take_memory(r, bytes);
  return r->failure ? NULL : as_pointer(destination->address);
}

static void observe(Recorder *r, const void *arguments, int64_t workgroups) {
  int64_t position = r->call.base.launch_position;
  const TallowLaunch *site = &r->entry_point->launches[position];
  TallowView *outputs = new_array(site->output_count, sizeof *outputs);
  proceed(r, outputs ? TALLOW_OK : out_of_memory());
  for (int64_t i = 0; outputs && i < site->output_count; i++) {
    outputs[i] = view_output(&site->outputs[i], arguments);
    TallowTensor *tensor = &outputs[i].tensor;
    Command command = {DOWNLOAD, .from = address_of(tensor->data), .bytes = count_bytes(tensor)};
    tensor->data = NULL;
    if (r->options.downloads && !r->options.downloads[position])
      continue;
    tensor->data = command.host = allocate_aligned(command.bytes);
    proceed(r, tensor->data ? TALLOW_OK : out_of_memory());
    add_command(r, command);
  }
  flush(r);
  TallowEvent event = {position, site, r->seconds, outputs, workgroups, .arguments = arguments};
  if (!r->failure && !r->options.observe(r->options.user, &event))
    proceed(r, report(TALLOW_STOPPED, "the observer stopped the call"));
  for (int64_t i = 0; outputs && i < site->output_count; i++)
    free(outputs[i].tensor.data);
  free(outputs);
  r->seconds = 0;
}

static void launch_observed(Recorder *r, const LoadedCode *owner, Command command) {
  double seconds = 0;
  if (!r->failure && proceed(r, submit(r, true)) && command.groups > 0) {
    proceed(r,
            owner->driver->time_launch(r->queue, owner->device, &command, &r->options, &seconds));
    r->has_launches = true;
  }
  r->seconds += seconds;
  if (!r->failure && !owner->code.library->kernels[command.kernel].is_partial)
    observe(r, command.host, command.groups);
}

// The variant's launcher writes to the argument buffer, and comes back to `launch`.
static void launch_variant(Recorder *r, const void *arguments, int64_t bytes) {
  int64_t position = r->call.base.launch_position;
  void *own = new_array(bytes, 1);
  if (proceed(r, own ? TALLOW_OK : out_of_memory())) {
    r->variant = r->variants[position];
    memcpy(own, arguments, (size_t)bytes);
    const char *error = r->options.launchers[position](&r->call.base, own);
    r->variant = NULL;
    if (error && !r->failure)
      proceed(r, report(TALLOW_PROGRAM_ERROR, "%s", error));
  }
  free(own);
}

static const char *launch(TallowGpuCall *call, int64_t position, const void *arguments,
                          int64_t workgroups) {
  Recorder *r = (Recorder *)call;
  const LoadedCode *owner = r->variant ? r->variant : r->code;
  const TallowGpuKernel *kernel = &owner->code.library->kernels[position];
  int64_t bytes = kernel->slot_count * TALLOW_SLOT_BYTES;
  Command command = {LAUNCH, position, workgroups, .host = (void *)arguments, bytes};
  if (!r->options.observe || !r->entry_point->launch_count) {
    command.host = keep(r, arguments, bytes);
    add_command(r, command);
  } else if (r->variant || !r->variants || !r->variants[call->base.launch_position]) {
    launch_observed(r, owner, command);
  } else if (!kernel->is_partial) { // a variant stands in for all the phases
    launch_variant(r, arguments, bytes);
  }
  return outcome(r);
}

static const char *copy(TallowGpuCall *call, void *device, const void *from, int64_t bytes) {
  Recorder *r = (Recorder *)call;
  if (device != from)
    add_command(r, (Command){COPY, .to = address_of(device), address_of(from), .bytes = bytes});
  return outcome(r);
}

static const char *read_back(TallowGpuCall *call, void *host, const void *device, int64_t bytes) {
  Recorder *r = (Recorder *)call;
  add_command(r, (Command){DOWNLOAD, .from = address_of(device), host, bytes});
  flush(r);
  return outcome(r);
}

static const char *write_out(TallowGpuCall *call, void *device, const void *host, int64_t bytes) {
  Recorder *r = (Recorder *)call;
  add_command(r, (Command){UPLOAD, .to = address_of(device), .host = keep(r, host, bytes), bytes});
  return outcome(r);
}

//===- Entry points ---------------------------------------------------------------------------===//

Address place_in_heap(Recorder *r, Heap *heap, const void *data, int64_t bytes) {
  Address address = 0;
  if (!r->failure && proceed(r, heap_take(heap, bytes, &address)) && data)
    add_command(r, (Command){UPLOAD, .to = address, .host = (void *)data, bytes});
  return address;
}

void place_input(Recorder *r, const TallowPort *parameter, TallowTensor *input) {
  int64_t bytes = count_bytes(input);
  if (parameter->is_scalar || is_usable_in_place(r, input->data, bytes))
    return;
  Address to = take_memory(r, bytes);
  if (input->data)
    add_command(r, r->options.on_device
                       ? (Command){COPY, .to = to, address_of(input->data), .bytes = bytes}
                       : (Command){UPLOAD, .to = to, .host = input->data, bytes});
  input->data = as_pointer(to);
}

static void deliver(Recorder *r, const TallowTensor *result, Address from) {
  int64_t bytes = count_bytes(result);
  if (r->options.on_device)
    copy(&r->call, result->data, as_pointer(from), bytes);
  else
    add_command(r, (Command){DOWNLOAD, .from = from, result->data, bytes});
}

void run_on_gpu(Recorder *r, const TallowRoutine *entry_point, const TallowTensor *constants,
                const TallowTensor *inputs, TallowTensor *results, Destination *destinations) {
  r->entry_point = entry_point;
  r->results = results;
  r->destinations = destinations;
  r->call.base.constants = constants;
  r->call.base.arena = as_pointer(take_memory(r, entry_point->arena_bytes));
  r->call.literals = as_pointer(r->code->literals);
  // Entry points of one piece of work share the word, so that no upload parts their launches.
  if (!r->call.status) {
    r->call.status = as_pointer(take_memory(r, sizeof(uint32_t)));
    if (r->code->code.library->error_count)
      write_out(&r->call, r->call.status, &(uint32_t){0}, sizeof(uint32_t));
  }
  const char *error = r->failure ? NULL : entry_point->run(&r->call.base, inputs, results);
  // A kernel's failure came first in the program, and may be the cause of the host's.
  if (error)
    flush(r);
  if (error && !r->failure)
    proceed(r, report(TALLOW_PROGRAM_ERROR, "%s", error));
  for (int64_t i = 0; i < entry_point->result_count && !r->failure; i++)
    if (!destinations[i].is_kept && !entry_point->results[i].is_scalar)
      deliver(r, &results[i], destinations[i].address);
}

void begin_work(Recorder *r, const TallowCallOptions *options) {
  r->options = *options;
  r->failure = TALLOW_OK;
  r->call.status = NULL;
  r->seconds = 0;
  r->variants = NULL;
}

void use_variants(Recorder *r, const LoadedCode *const *variants) { r->variants = variants; }

TallowStatus end_work(Recorder *r) {
  if (r->failure) {
    r->count = 0;
    r->has_launches = false;
  }
  proceed(r, submit(r, r->failure || r->heap.has_grown || !r->options.on_device));
  heap_return_all(&r->heap);
  return r->failure;
}

TallowStatus new_recorder(const LoadedCode *code, Recorder **recorder) {
  Recorder *r = calloc(1, sizeof *r);
  if (!r)
    return out_of_memory();
  r->call = (TallowGpuCall){{.allocate = allocate, release, allocate_result},
                            .launch = launch,
                            copy,
                            read_back,
                            write_out};
  r->code = code;
  r->heap = (Heap){code->driver, code->device, code->info.largest_block};
  TallowStatus status = code->driver->new_queue(code->device, &r->queue);
  if (status)
    free(r);
  else
    *recorder = r;
  return status;
}

void free_recorder(Recorder *r) {
  for (Recorder *next = NULL; r; r = next) {
    next = r->next_retired;
    r->code->driver->free_queue(r->queue);
    heap_free(&r->heap);
    memory_pool_free(&r->pool);
    free(r);
  }
}

void retire_recorder(Recorder *r, _Atomic(Recorder *) *retired) {
  if (r && r->heap.has_pinned)
    r->next_retired = atomic_exchange(retired, r);
  else
    free_recorder(r);
}
