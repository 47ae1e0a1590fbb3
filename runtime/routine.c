// The runtime's side of TallowCall.
#include "routine.h"
#include "pool.h"
#include "team.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct Workspace {
  TallowCall call; // first, so that its callbacks can find the rest
  TallowTensor *results;
  TallowCallOptions options;
  bool is_out_of_memory;
  Pool pool;
  Team team;
};

static _Thread_local char last_error[1024];

const char *tallow_last_error(void) { return last_error; }

TallowStatus report(TallowStatus status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(last_error, sizeof last_error, format, arguments);
  va_end(arguments);
  return status;
}

static void *granted(Workspace *workspace, void *memory) {
  workspace->is_out_of_memory |= !memory;
  return memory;
}

static void *allocate(TallowCall *call, int64_t bytes) {
  Workspace *workspace = (Workspace *)call;
  return granted(workspace, pool_take(&workspace->pool, bytes));
}

static void release(TallowCall *call, void *block) {
  (void)call;
  pool_return(block);
}

static void *allocate_result(TallowCall *call, int64_t position, int64_t bytes) {
  Workspace *workspace = (Workspace *)call;
  TallowTensor *result = &workspace->results[position];
  const TallowCallOptions *options = &workspace->options;
  if (!result->data && bytes >= 0)
    result->data = options->allocate_result
                       ? options->allocate_result(options->user, position, result)
                       : allocate_aligned(bytes);
  // An empty result may have no address, but null would mean failure.
  return granted(workspace, bytes == 0 ? call : result->data);
}

static const char *launch(TallowCall *call, TallowKernel kernel, const void *arguments,
                          int64_t tasks, int64_t cost, int64_t scratch_bytes) {
  Team *team = &((Workspace *)call)->team;
  Job job = {kernel, arguments, tasks, cost, (char *)call, scratch_bytes};
  if (!scratch_bytes)
    return team_run(team, job);
  job.scratch = allocate(call, scratch_bytes * team->threads);
  if (!job.scratch)
    return "out of memory";
  const char *error = team_run(team, job);
  pool_return(job.scratch);
  return error;
}

Workspace *new_workspace(void) {
  Workspace *workspace = allocate_aligned(sizeof(Workspace));
  if (workspace)
    *workspace = (Workspace){{.launch = launch,
                              .allocate = allocate,
                              .release = release,
                              .allocate_result = allocate_result}};
  return workspace;
}

void free_workspace(Workspace *workspace) {
  if (workspace)
    pool_free(&workspace->pool);
  free(workspace);
}

static const char *dtype_name(int64_t dtype) {
  static const char *const names[] = {"bool", "i8",  "i16", "i32",       "i64",       "f16",
                                      "bf16", "f32", "f64", "complex64", "complex128"};
  return dtype >= TALLOW_BOOL && dtype <= TALLOW_COMPLEX128 ? names[dtype] : "no known type";
}

static TallowStatus check_input(const TallowPort *port, const TallowTensor *input,
                                long long position) {
  if (input->dtype != port->dtype)
    return report(TALLOW_INVALID_ARGUMENT, "input %lld '%s' should be of %s, but is of %s",
                  position, port->name, dtype_name(port->dtype), dtype_name(input->dtype));
  if (input->rank != port->rank)
    return report(TALLOW_INVALID_ARGUMENT, "input %lld '%s' should have rank %lld, but has %lld",
                  position, port->name, (long long)port->rank, (long long)input->rank);
  bool is_empty = false;
  for (int dim = 0; dim < port->rank; dim++) {
    long long size = input->sizes[dim];
    if (size < 0)
      return report(TALLOW_INVALID_ARGUMENT, "input %lld '%s' has a negative size", position,
                    port->name);
    if (port->sizes[dim] != TALLOW_DYNAMIC && size != port->sizes[dim])
      return report(TALLOW_INVALID_ARGUMENT,
                    "input %lld '%s' should have size %lld in dimension %d, but has %lld", position,
                    port->name, (long long)port->sizes[dim], dim, size);
    is_empty |= size == 0;
  }
  if (!input->data && !is_empty)
    return report(TALLOW_INVALID_ARGUMENT, "input %lld '%s' has no data", position, port->name);
  return TALLOW_OK;
}

static TallowStatus describe_result(const TallowPort *port, TallowTensor *result,
                                    long long position) {
  result->dtype = port->dtype;
  result->rank = port->rank;
  for (int dim = 0; dim < port->rank; dim++) {
    result->sizes[dim] = port->sizes[dim];
    if (port->sizes[dim] == TALLOW_DYNAMIC && result->data)
      return report(TALLOW_INVALID_ARGUMENT,
                    "result %lld has a dynamic shape, so its data should be null", position);
  }
  return TALLOW_OK;
}

TallowStatus run_routine(Workspace *workspace, const TallowRoutine *routine,
                         const TallowTensor *constants, const TallowTensor *inputs,
                         TallowTensor *results, const TallowCallOptions *options) {
  TallowStatus status = TALLOW_OK;
  for (int64_t i = 0; i < routine->input_count && !status; i++)
    status = check_input(&routine->inputs[i], &inputs[i], i);
  for (int64_t i = 0; i < routine->result_count && !status; i++)
    status = describe_result(&routine->results[i], &results[i], i);
  if (status)
    return status;

  workspace->results = results;
  workspace->options = options ? *options : (TallowCallOptions){0};
  workspace->is_out_of_memory = false;
  TallowCall *call = &workspace->call;
  call->constants = constants;
  call->arena = allocate(call, routine->arena_bytes);
  bool *is_ours = allocate(call, routine->result_count);
  const char *error = "out of memory";
  if (call->arena && is_ours) {
    for (int64_t i = 0; i < routine->result_count; i++)
      is_ours[i] = !results[i].data && !workspace->options.allocate_result;
    team_begin(&workspace->team, workspace->options.threads);
    error = routine->run(call, inputs, results);
    team_end(&workspace->team);
    for (int64_t i = 0; error && i < routine->result_count; i++)
      if (is_ours[i]) {
        free(results[i].data);
        results[i].data = NULL;
      }
  }
  pool_return_all(&workspace->pool);
  if (!error)
    return TALLOW_OK;
  return report(workspace->is_out_of_memory ? TALLOW_OUT_OF_MEMORY : TALLOW_PROGRAM_ERROR, "%s",
                error);
}
