// Puts batches of commands on the caller's CUDA stream.
#include "gpu/cuda/graphs.h"

#include <stdlib.h>

typedef struct {
  const CudaContext *context;
  GraphCache graphs;
  // The next call reuses the memory of this one, and may come on another stream.
  CUevent done;
  bool is_busy; // nobody has waited for `done`
  bool was_captured;
} CudaQueue;

TallowStatus new_cuda_queue(GpuDevice *device, Queue **queue) {
  const CudaContext *c = device;
  CudaQueue *q = calloc(1, sizeof *q);
  TallowStatus status = q ? enter_cuda(c) : out_of_memory();
  if (!status) {
    q->context = c;
    CUresult result = c->driver.create_event(&q->done, CU_EVENT_WITHOUT_TIMING);
    status = leave_cuda(c, check_cuda(&c->driver, result, "create an event"));
  }
  if (status)
    free(q);
  else
    *queue = q;
  return status;
}

void free_cuda_queue(Queue *queue) {
  CudaQueue *q = queue;
  const CudaContext *c = q->context;
  if (!c->driver.push_context(c->context)) {
    if (q->is_busy)
      c->driver.wait_for_event(q->done);
    c->driver.destroy_event(q->done);
    free_graphs(c, &q->graphs);
    leave_cuda(c, TALLOW_OK);
  }
  free(q);
}

static CUresult copy(const Driver *cu, const Command *command, CUstream stream) {
  size_t bytes = (size_t)command->bytes;
  if (command->kind == UPLOAD)
    return cu->upload(command->to, command->host, bytes, stream);
  if (command->kind == DOWNLOAD)
    return cu->download(command->host, command->from, bytes, stream);
  return cu->copy(command->to, command->from, bytes, stream);
}

static CUresult issue(CudaQueue *q, const Batch *batch, CUstream stream, bool is_captured) {
  const CudaContext *c = q->context;
  CUresult result = 0;
  int64_t runs = 0;
  for (int64_t i = 0; i < batch->count && !result;) {
    Run run = {&batch->commands[i]};
    while (i + run.count < batch->count && run.launches[run.count].kind == LAUNCH)
      run.count++;
    if (!run.count)
      result = copy(&c->driver, &batch->commands[i], stream);
    else if (run.count == 1 || is_captured)
      result = launch_one_by_one(c, run, stream);
    else
      result = launch_cached(c, &q->graphs, run, runs++, stream);
    i += run.count ? run.count : 1;
  }
  return result;
}

static TallowStatus check_batch(const CudaContext *c, const Batch *batch,
                                const TallowCallOptions *options) {
  if (options->on_device && options->device_index != c->index)
    return report(TALLOW_INVALID_ARGUMENT, "the tensors are on GPU %d, but the module is on GPU %d",
                  options->device_index, c->index);
  for (int64_t i = 0; i < batch->count; i++)
    if (batch->commands[i].groups > c->max_workgroups)
      return report(TALLOW_DEVICE_ERROR, "a kernel needs %lld blocks, but a grid of %s has only %d",
                    (long long)batch->commands[i].groups, c->name, c->max_workgroups);
  return TALLOW_OK;
}

// The driver reads pinned memory, which a caller's may be, only when the copy runs.
static bool uploads_tensors(const Batch *batch, const TallowCallOptions *options) {
  for (int64_t i = 0; i < batch->count && !options->on_device; i++)
    if (batch->commands[i].kind == UPLOAD)
      return true;
  return false;
}

// The caller is recording a graph of its own, into which only plain launches and copies can go.
static TallowStatus submit_in_capture(CudaQueue *q, const Batch *batch, CUstream stream) {
  bool involves_host = batch->must_wait;
  for (int64_t i = 0; i < batch->count; i++)
    involves_host |= batch->commands[i].kind == UPLOAD;
  if (involves_host)
    return report(TALLOW_DEVICE_ERROR,
                  "this call cannot be captured in a CUDA graph, since it involves the host: it is "
                  "the first with these sizes, or it checks indices or reads a tensor's values");
  q->was_captured = true;
  return check_cuda(&q->context->driver, issue(q, batch, stream, true), "capture the kernels");
}

static TallowStatus submit(CudaQueue *q, const Batch *batch, const TallowCallOptions *options) {
  const Driver *cu = &q->context->driver;
  CUstream stream = options->stream;
  int is_capturing = 0;
  CUresult result = cu->is_capturing(stream, &is_capturing);
  if (!result && is_capturing)
    return submit_in_capture(q, batch, stream);
  if (!result && q->is_busy)
    result = cu->order_after(stream, q->done, 0);
  if (result)
    return check_cuda(cu, result, "use the stream");
  result = issue(q, batch, stream, false);
  TallowStatus status = check_cuda(cu, result, "run the kernels");
  q->is_busy = !result && !batch->must_wait && !uploads_tensors(batch, options);
  result = q->is_busy ? cu->record_event(q->done, stream) : cu->wait_for_stream(stream);
  return status ? status : check_cuda(cu, result, "run the kernels");
}

TallowStatus submit_to_cuda(Queue *queue, const Batch *batch, const TallowCallOptions *options) {
  CudaQueue *q = queue;
  q->was_captured = false;
  TallowStatus status = batch->count ? check_batch(q->context, batch, options) : TALLOW_OK;
  status = status ? status : enter_cuda(q->context);
  return status ? status : leave_cuda(q->context, submit(q, batch, options));
}

static CUresult time_between_events(const CudaContext *c, const Command *launch, CUstream stream,
                                    float *milliseconds) {
  const Driver *cu = &c->driver;
  CUevent start = NULL;
  CUevent end = NULL;
  CUresult result = cu->create_event(&start, 0);
  result = result ? result : cu->create_event(&end, 0);
  result = result ? result : cu->record_event(start, stream);
  result = result ? result : launch_one_by_one(c, (Run){launch, 1}, stream);
  result = result ? result : cu->record_event(end, stream);
  result = result ? result : cu->wait_for_event(end);
  result = result ? result : cu->time_between(milliseconds, start, end);
  if (start)
    cu->destroy_event(start);
  if (end)
    cu->destroy_event(end);
  return result;
}

TallowStatus time_on_cuda(Queue *queue, GpuDevice *owner, const Command *launch,
                          const TallowCallOptions *options, double *seconds) {
  const CudaContext *c = owner;
  if (c->context != ((const CudaQueue *)queue)->context->context)
    return report(TALLOW_INVALID_ARGUMENT, "a variant of a kernel is on another GPU");
  TallowStatus status = check_batch(c, &(Batch){launch, 1}, options);
  status = status ? status : enter_cuda(c);
  if (status)
    return status;
  float milliseconds = 0;
  CUresult result = time_between_events(c, launch, options->stream, &milliseconds);
  *seconds = 1e-3 * milliseconds;
  return leave_cuda(c, check_cuda(&c->driver, result, "run the kernels"));
}

bool was_captured_by_cuda(const Queue *queue) { return ((const CudaQueue *)queue)->was_captured; }
