// The runtime's side of TallowCall.
#include "cpu/workspace.h"
#include "base/entry_point.h"
#include "base/memory.h"
#include "base/tensor.h"
#include "cpu/launch_group.h"

#include <stdlib.h>

struct Workspace {
  TallowCpuCall call; // first, so that its callbacks can find the rest
  const TallowRoutine *entry_point;
  const int64_t *deferrals; // null if each launch runs alone
  TallowTensor *results;
  TallowCallOptions options;
  TallowStatus failure;                 // what an error from the entry point means
  int64_t last_launch, furthest_launch; // their positions
  bool is_odd_trip;
  MemoryPool memory;
  ThreadPool threads;
  LaunchGroup group;
};

static void *granted(Workspace *workspace, void *memory) {
  if (!memory)
    workspace->failure = TALLOW_OUT_OF_MEMORY;
  return memory;
}

static void *allocate(TallowCall *call, int64_t bytes) {
  Workspace *workspace = (Workspace *)call;
  return granted(workspace, memory_pool_take(&workspace->memory, bytes));
}

static void release(TallowCall *call, void *block) {
  (void)call;
  memory_pool_return(block);
}

static void *allocate_result(TallowCall *call, int64_t position, int64_t bytes) {
  Workspace *workspace = (Workspace *)call;
  void *data = result_memory(&workspace->options, position, &workspace->results[position], bytes);
  // An empty result may have no address, but null would mean failure.
  return granted(workspace, bytes == 0 ? call : data);
}

static const char *run_job(Workspace *workspace, Job job) {
  ThreadPool *pool = &workspace->threads;
  if (!job.scratch_bytes)
    return thread_pool_run(pool, job);
  job.scratch = allocate(&workspace->call.base, job.scratch_bytes * pool->threads);
  if (!job.scratch)
    return "out of memory";
  const char *error = thread_pool_run(pool, job);
  memory_pool_return(job.scratch);
  return error;
}

static const char *run_group(Workspace *workspace) {
  return run_job(workspace, launch_group_take(&workspace->group));
}

static const char *run_or_defer(Workspace *workspace, Job job) {
  LaunchGroup *group = &workspace->group;
  int64_t bytes = workspace->deferrals[workspace->call.base.launch_position];
  if (!bytes && !group->count)
    return run_job(workspace, job);
  if (gains_from_group(&job, workspace->threads.threads) && launch_group_add(group, job, bytes))
    return bytes ? NULL : run_group(workspace);
  const char *error = run_group(workspace);
  return error ? error : run_job(workspace, job);
}

static const char *run_observed_job(Workspace *workspace, Job job) {
  int64_t position = workspace->call.base.launch_position;
  const TallowLaunch *site = &workspace->entry_point->launches[position];
  double start = seconds_now();
  const char *error = run_job(workspace, job);
  double seconds = seconds_now() - start;
  if (error)
    return error;
  TallowView *outputs =
      allocate(&workspace->call.base, site->output_count * (int64_t)sizeof *outputs);
  if (!outputs)
    return "out of memory";
  for (int64_t i = 0; i < site->output_count; i++)
    outputs[i] = view_output(&site->outputs[i], job.arguments);
  TallowEvent event = {position,     site, seconds, outputs, job.tasks, !is_worth_sharing(&job),
                       job.arguments};
  bool goes_on = workspace->options.observe(workspace->options.user, &event);
  memory_pool_return(outputs);
  if (goes_on)
    return NULL;
  workspace->failure = TALLOW_STOPPED;
  return "the observer stopped the call";
}

// Every other trip of a loop takes its tasks backwards, and so starts with the weights that the
// last one has left in the cache.
static bool is_in_odd_trip(Workspace *workspace) {
  int64_t position = workspace->call.base.launch_position;
  if (position > workspace->furthest_launch) {
    workspace->furthest_launch = position;
    workspace->is_odd_trip = false;
  } else if (position < workspace->last_launch) {
    workspace->is_odd_trip = !workspace->is_odd_trip;
  }
  workspace->last_launch = position;
  return workspace->is_odd_trip;
}

static const char *launch(TallowCall *call, TallowKernel kernel, const void *arguments,
                          int64_t tasks, int64_t cost, int64_t scratch_bytes) {
  Workspace *workspace = (Workspace *)call;
  const TallowLauncher *launchers = workspace->options.launchers;
  if (launchers && launchers[call->launch_position]) {
    workspace->options.launchers = NULL; // the other launcher comes back here
    const char *error = launchers[call->launch_position](call, arguments);
    workspace->options.launchers = launchers;
    return error;
  }
  Job job = {
      kernel, arguments, tasks, cost, (char *)call, scratch_bytes, is_in_odd_trip(workspace)};
  if (workspace->deferrals)
    return run_or_defer(workspace, job);
  return workspace->options.observe ? run_observed_job(workspace, job) : run_job(workspace, job);
}

Workspace *new_workspace(void) {
  Workspace *workspace = allocate_aligned(sizeof(Workspace));
  if (workspace)
    *workspace = (Workspace){{{.launch = launch,
                               .allocate = allocate,
                               .release = release,
                               .allocate_result = allocate_result}}};
  return workspace;
}

void free_workspace(Workspace *workspace) {
  if (workspace)
    memory_pool_free(&workspace->memory);
  free(workspace);
}

TallowStatus run_on_cpu(Workspace *workspace, const TallowRoutine *entry_point,
                        const int64_t *deferrals, const TallowTensor *constants,
                        const TallowTensor *inputs, TallowTensor *results,
                        const TallowCallOptions *options) {
  TallowStatus status = check_call(entry_point, inputs, results);
  if (status)
    return status;

  workspace->entry_point = entry_point;
  workspace->results = results;
  workspace->options = *options;
  workspace->furthest_launch = -1;
  workspace->failure = TALLOW_PROGRAM_ERROR;
  TallowCall *call = &workspace->call.base;
  call->constants = constants;
  call->arena = allocate(call, entry_point->arena_bytes);
  bool *is_ours = allocate(call, entry_point->result_count);
  const char *error = "out of memory";
  if (call->arena && is_ours) {
    for (int64_t i = 0; i < entry_point->result_count; i++)
      is_ours[i] = !results[i].data && !workspace->options.allocate_result;
    thread_pool_begin(&workspace->threads, workspace->options.threads);
    workspace->call.threads = (uint64_t)workspace->threads.threads;
    bool defers = workspace->threads.threads > 1 && !options->observe && !options->launchers;
    workspace->deferrals = defers ? deferrals : NULL;
    error = entry_point->run(call, inputs, results);
    launch_group_take(&workspace->group); // a call that failed may have left some
    thread_pool_end(&workspace->threads);
    if (error)
      free_results(entry_point, is_ours, results);
  }
  memory_pool_return_all(&workspace->memory);
  return error ? report(workspace->failure, "%s", error) : TALLOW_OK;
}
