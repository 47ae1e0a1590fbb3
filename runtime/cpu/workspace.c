// The runtime's side of TallowCall.
#include "cpu/workspace.h"
#include "base/memory.h"
#include "base/system.h"
#include "base/tensor.h"
#include "cpu/thread_pool.h"

#include <stdlib.h>
#include <string.h>

struct Workspace {
  TallowCall call; // first, so that its callbacks can find the rest
  const TallowRoutine *routine;
  TallowTensor *results;
  TallowCallOptions options;
  TallowStatus failure; // what an error from the routine means
  Pool pool;
  Team team;
};

static void *granted(Workspace *workspace, void *memory) {
  if (!memory)
    workspace->failure = TALLOW_OUT_OF_MEMORY;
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

void *result_memory(const TallowCallOptions *options, int64_t position, TallowTensor *result,
                    int64_t bytes) {
  if (!result->data && bytes >= 0)
    result->data = options->allocate_result
                       ? options->allocate_result(options->user, position, result)
                       : allocate_aligned(bytes);
  return result->data;
}

static void *allocate_result(TallowCall *call, int64_t position, int64_t bytes) {
  Workspace *workspace = (Workspace *)call;
  void *data = result_memory(&workspace->options, position, &workspace->results[position], bytes);
  // An empty result may have no address, but null would mean failure.
  return granted(workspace, bytes == 0 ? call : data);
}

static const char *run_job(Workspace *workspace, Job job) {
  Team *team = &workspace->team;
  if (!job.scratch_bytes)
    return team_run(team, job);
  job.scratch = allocate(&workspace->call, job.scratch_bytes * team->threads);
  if (!job.scratch)
    return "out of memory";
  const char *error = team_run(team, job);
  pool_return(job.scratch);
  return error;
}

TallowView view_output(const TallowKernelOutput *output, const char *slots) {
  TallowView view = {{NULL, output->is_wide ? TALLOW_F32 : output->dtype, output->rank}};
  int64_t *sizes = view.tensor.sizes;
  memcpy((void *)&view.tensor.data, slots + output->slot * TALLOW_SLOT_BYTES, sizeof(void *));
  for (int dim = 0; dim < output->rank; dim++) {
    sizes[dim] = output->sizes[dim];
    if (sizes[dim] < 0)
      memcpy(&sizes[dim], slots + (-1 - sizes[dim]) * TALLOW_SLOT_BYTES, sizeof(int64_t));
  }
  int64_t stride = output->minor_dim < 0 ? 1 : sizes[output->minor_dim];
  for (int64_t dim = output->rank - 1; dim >= 0; dim--) {
    view.strides[dim] = dim == output->minor_dim ? 1 : stride;
    stride *= dim == output->minor_dim ? 1 : sizes[dim];
  }
  return view;
}

static const char *run_observed_job(Workspace *workspace, Job job) {
  int64_t position = workspace->call.launch_position;
  const TallowLaunch *site = &workspace->routine->launches[position];
  double start = seconds_now();
  const char *error = run_job(workspace, job);
  double seconds = seconds_now() - start;
  if (error)
    return error;
  TallowView *outputs = allocate(&workspace->call, site->output_count * (int64_t)sizeof *outputs);
  if (!outputs)
    return "out of memory";
  for (int64_t i = 0; i < site->output_count; i++)
    outputs[i] = view_output(&site->outputs[i], job.arguments);
  TallowEvent event = {position, site, seconds, outputs};
  bool goes_on = workspace->options.observe(workspace->options.user, &event);
  pool_return(outputs);
  if (goes_on)
    return NULL;
  workspace->failure = TALLOW_STOPPED;
  return "the observer stopped the call";
}

static const char *launch(TallowCall *call, TallowKernel kernel, const void *arguments,
                          int64_t tasks, int64_t cost, int64_t scratch_bytes) {
  Workspace *workspace = (Workspace *)call;
  Job job = {kernel, arguments, tasks, cost, (char *)call, scratch_bytes};
  return workspace->options.observe ? run_observed_job(workspace, job) : run_job(workspace, job);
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

TallowStatus check_ports(const TallowRoutine *routine, const TallowTensor *inputs,
                         TallowTensor *results) {
  TallowStatus status = TALLOW_OK;
  for (int64_t i = 0; i < routine->input_count && !status; i++)
    status = check_tensor(&routine->inputs[i], &inputs[i], i);
  for (int64_t i = 0; i < routine->result_count && !status; i++)
    status = describe_result(&routine->results[i], &results[i], i);
  return status;
}

void free_results(const TallowRoutine *routine, const bool *is_ours, TallowTensor *results) {
  for (int64_t i = 0; i < routine->result_count; i++)
    if (is_ours[i]) {
      free(results[i].data);
      results[i].data = NULL;
    }
}

TallowStatus run_routine(Workspace *workspace, const TallowRoutine *routine,
                         const TallowTensor *constants, const TallowTensor *inputs,
                         TallowTensor *results, const TallowCallOptions *options) {
  TallowStatus status = check_ports(routine, inputs, results);
  if (status)
    return status;

  workspace->routine = routine;
  workspace->results = results;
  workspace->options = options ? *options : (TallowCallOptions){0};
  workspace->failure = TALLOW_PROGRAM_ERROR;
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
    if (error)
      free_results(routine, is_ours, results);
  }
  pool_return_all(&workspace->pool);
  return error ? report(workspace->failure, "%s", error) : TALLOW_OK;
}
