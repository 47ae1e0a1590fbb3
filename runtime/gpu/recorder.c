// Turns the requests of a GPU module's host code into commands.
#include "gpu/recorder.h"
#include "base/memory.h"
#include "base/tensor.h"
#include "cpu/workspace.h"

#include <stdlib.h>
#include <string.h>

enum {
  MAX_COMMANDS = 8192, // in a batch, so that a long loop takes bounded memory
  CHUNK_BYTES = 64 << 10,
};

struct Session {
  TallowGpuCall call; // first, so that its callbacks can find the rest
  const LoadedCode *code;
  Queue *queue;
  Heap heap;
  TallowCallOptions options;
  TallowStatus failure;

  const TallowRoutine *routine;
  TallowTensor *results;
  Destination *destinations;
  double seconds; // of the kernels of the launch that is being observed

  int64_t count;
  Command commands[MAX_COMMANDS + 1]; // the last is for the status word
  bool has_launches, has_downloads;
  Pool pool; // for the copies of slots and of written values
  char *chunk;
  int64_t chunk_bytes;
};

bool proceed(Session *s, TallowStatus status) {
  s->failure = s->failure ? s->failure : status;
  return !s->failure;
}

static Address take_memory(Session *s, int64_t bytes) {
  Address piece = 0;
  return !s->failure && proceed(s, heap_take(&s->heap, bytes, &piece)) ? piece : 0;
}

//===- Batches --------------------------------------------------------------------------------===//

static TallowStatus submit(Session *s, bool must_wait) {
  const TallowGpuLibrary *library = s->code->code.library;
  uint32_t error = 0;
  if (s->has_launches && library->error_count) {
    s->commands[s->count++] = (Command){DOWNLOAD, .from = address_of(s->call.status),
                                        .host = &error, .bytes = sizeof error};
    must_wait = true;
  }
  Batch batch = {s->commands, s->count, must_wait || s->has_downloads};
  TallowStatus status =
      batch.count || must_wait ? s->code->device->submit(s->queue, &batch, &s->options) : TALLOW_OK;
  s->count = s->chunk_bytes = 0;
  s->has_launches = s->has_downloads = false;
  pool_return_all(&s->pool);
  if (status || !error)
    return status;
  return report(TALLOW_PROGRAM_ERROR, "%s",
                error <= library->error_count ? library->errors[error - 1] : "a kernel has failed");
}

void flush(Session *s) {
  if (!s->failure)
    proceed(s, submit(s, false));
}

void add_command(Session *s, Command command) {
  if (s->failure || (command.kind == LAUNCH ? command.groups : command.bytes) <= 0)
    return;
  s->commands[s->count++] = command;
  s->has_launches |= command.kind == LAUNCH;
  s->has_downloads |= command.kind == DOWNLOAD;
  if (s->count == MAX_COMMANDS)
    flush(s);
}

// The copy lasts until the batch is submitted.
static void *keep(Session *s, const void *data, int64_t bytes) {
  int64_t room = round_up(bytes ? bytes : 1, TALLOW_SLOT_BYTES);
  if (room > s->chunk_bytes) {
    s->chunk_bytes = room > CHUNK_BYTES ? room : CHUNK_BYTES;
    s->chunk = pool_take(&s->pool, s->chunk_bytes);
  }
  if (!s->chunk) {
    proceed(s, out_of_memory());
    return NULL;
  }
  s->chunk_bytes -= room;
  return memcpy(s->chunk + s->chunk_bytes, data, (size_t)bytes);
}

//===- Callbacks ------------------------------------------------------------------------------===//

static const char *outcome(const Session *s) { return s->failure ? tallow_last_error() : NULL; }

static void *allocate(TallowCall *call, int64_t bytes) {
  return as_pointer(take_memory((Session *)call, bytes));
}

static void release(TallowCall *call, void *block) {
  heap_return(&((Session *)call)->heap, address_of(block));
}

static bool is_usable_in_place(const Session *s, const void *data, int64_t bytes) {
  return s->options.on_device && bytes > 0 && address_of(data) % TALLOW_GPU_ALIGNMENT == 0;
}

static void *allocate_result(TallowCall *call, int64_t position, int64_t bytes) {
  Session *s = (Session *)call;
  TallowTensor *result = &s->results[position];
  Destination *destination = &s->destinations[position];
  if (!destination->is_kept && !result_memory(&s->options, position, result, bytes) && bytes)
    proceed(s, out_of_memory());
  if (s->routine->results[position].is_scalar)
    return result->data;
  if (!destination->address)
    destination->address = !destination->is_kept && is_usable_in_place(s, result->data, bytes)
                               ? address_of(result->data)
                               : take_memory(s, bytes);
  return s->failure ? NULL : as_pointer(destination->address);
}

static void observe(Session *s, const void *slots) {
  int64_t position = s->call.base.launch_position;
  const TallowLaunch *site = &s->routine->launches[position];
  TallowView *outputs = new_array(site->output_count, sizeof *outputs);
  proceed(s, outputs ? TALLOW_OK : out_of_memory());
  for (int64_t i = 0; outputs && i < site->output_count; i++) {
    outputs[i] = view_output(&site->outputs[i], slots);
    TallowTensor *tensor = &outputs[i].tensor;
    Command command = {DOWNLOAD, .from = address_of(tensor->data), .bytes = count_bytes(tensor)};
    tensor->data = command.host = allocate_aligned(command.bytes);
    proceed(s, tensor->data ? TALLOW_OK : out_of_memory());
    add_command(s, command);
  }
  flush(s);
  TallowEvent event = {position, site, s->seconds, outputs};
  if (!s->failure && !s->options.observe(s->options.user, &event))
    proceed(s, report(TALLOW_STOPPED, "the observer stopped the call"));
  for (int64_t i = 0; outputs && i < site->output_count; i++)
    free(outputs[i].tensor.data);
  free(outputs);
  s->seconds = 0;
}

static const char *launch(TallowGpuCall *call, int64_t position, const void *slots,
                          int64_t workgroups) {
  Session *s = (Session *)call;
  const TallowGpuKernel *kernel = &s->code->code.library->kernels[position];
  bool is_observed = s->options.observe && s->routine->launch_count;
  if (is_observed && !s->failure)
    proceed(s, submit(s, true));
  int64_t bytes = kernel->slot_count * TALLOW_SLOT_BYTES;
  add_command(s, (Command){LAUNCH, position, workgroups, .host = keep(s, slots, bytes), bytes});
  if (is_observed && !s->failure) {
    double start = seconds_now();
    proceed(s, submit(s, true));
    s->seconds += seconds_now() - start;
    if (!kernel->is_partial)
      observe(s, slots);
  }
  return outcome(s);
}

static const char *copy(TallowGpuCall *call, void *device, const void *from, int64_t bytes) {
  Session *s = (Session *)call;
  if (device != from)
    add_command(s, (Command){COPY, .to = address_of(device), address_of(from), .bytes = bytes});
  return outcome(s);
}

static const char *read_back(TallowGpuCall *call, void *host, const void *device, int64_t bytes) {
  Session *s = (Session *)call;
  add_command(s, (Command){DOWNLOAD, .from = address_of(device), host, bytes});
  flush(s);
  return outcome(s);
}

static const char *write_out(TallowGpuCall *call, void *device, const void *host, int64_t bytes) {
  Session *s = (Session *)call;
  add_command(s, (Command){UPLOAD, .to = address_of(device), .host = keep(s, host, bytes), bytes});
  return outcome(s);
}

//===- Routines -------------------------------------------------------------------------------===//

void place_input(Session *s, const TallowPort *port, TallowTensor *input) {
  int64_t bytes = count_bytes(input);
  if (port->is_scalar || is_usable_in_place(s, input->data, bytes))
    return;
  Address to = take_memory(s, bytes);
  add_command(s, s->options.on_device
                     ? (Command){COPY, .to = to, address_of(input->data), .bytes = bytes}
                     : (Command){UPLOAD, .to = to, .host = input->data, bytes});
  input->data = as_pointer(to);
}

static void deliver(Session *s, const TallowTensor *result, Address from) {
  int64_t bytes = count_bytes(result);
  if (s->options.on_device)
    copy(&s->call, result->data, as_pointer(from), bytes);
  else
    add_command(s, (Command){DOWNLOAD, .from = from, result->data, bytes});
}

void run_on_gpu(Session *s, const TallowRoutine *routine, const TallowTensor *constants,
                const TallowTensor *inputs, TallowTensor *results, Destination *destinations) {
  s->routine = routine;
  s->results = results;
  s->destinations = destinations;
  s->call.base.constants = constants;
  s->call.base.arena = as_pointer(take_memory(s, routine->arena_bytes));
  s->call.literals = as_pointer(s->code->literals);
  s->call.status = as_pointer(take_memory(s, sizeof(uint32_t)));
  if (s->code->code.library->error_count)
    write_out(&s->call, s->call.status, &(uint32_t){0}, sizeof(uint32_t));
  const char *error = s->failure ? NULL : routine->run(&s->call.base, inputs, results);
  // A kernel's failure came first in the program, and may be the cause of the host's.
  if (error)
    flush(s);
  if (error && !s->failure)
    proceed(s, report(TALLOW_PROGRAM_ERROR, "%s", error));
  for (int64_t i = 0; i < routine->result_count && !s->failure; i++)
    if (!destinations[i].is_kept && !routine->results[i].is_scalar)
      deliver(s, &results[i], destinations[i].address);
}

void begin_work(Session *s, const TallowCallOptions *options) {
  s->options = *options;
  s->failure = TALLOW_OK;
  s->seconds = 0;
}

TallowStatus end_work(Session *s) {
  if (s->failure) {
    s->count = 0;
    s->has_launches = false;
  }
  proceed(s, submit(s, s->failure || s->heap.has_grown || !s->options.on_device));
  heap_return_all(&s->heap);
  return s->failure;
}

TallowStatus new_session(const LoadedCode *code, Session **session) {
  Session *s = calloc(1, sizeof *s);
  if (!s)
    return out_of_memory();
  s->call = (TallowGpuCall){{.allocate = allocate, release, allocate_result},
                            .launch = launch,
                            copy,
                            read_back,
                            write_out};
  s->code = code;
  s->heap = (Heap){code->device, code->context, code->info.largest_block};
  TallowStatus status = code->device->new_queue(code->context, &s->queue);
  if (status)
    free(s);
  else
    *session = s;
  return status;
}

void free_session(Session *s) {
  if (!s)
    return;
  s->code->device->free_queue(s->queue);
  heap_free(&s->heap);
  pool_free(&s->pool);
  free(s);
}
