// Runs batches of commands: it stages their data, and records command buffers or replays old ones.
//
// Kernels see only the device's own memory. Data passes to and from it through a staging buffer,
// and a batch that has more than that holds is run in parts.
#include "gpu/vulkan/context.h"

#include <stdlib.h>
#include <string.h>

enum {
  MAX_STAGING_BYTES = 64 << 20,
  KEPT_RECORDINGS = 8, // for calls with a few different sizes, or with several batches each
  TIMESTAMP_BITS = 36, // the fewest that a device may count in
};

typedef struct {
  VkBuffer buffer;
  int64_t serial, offset;
} Place;

// A copy, or a launch if it has groups. Equal steps make equal command buffers.
typedef struct {
  Place to, from;
  int64_t bytes;
  int64_t kernel, groups;
  Address arguments;
} Step;

typedef struct {
  VkCommandBuffer commands;
  Step *steps;
  int64_t count;
} Recording;

typedef struct {
  Vulkan *v;
  const VkPipeline *pipelines;
  VkCommandPool pool;
  VkFence fence;
  VkQueryPool timestamps; // of the start and the end of a timed launch; null until there is one
  Buffer staging, staged_arguments, arguments;
  Recording recordings[KEPT_RECORDINGS];
  int oldest;
} VulkanQueue;

// What one command buffer does. Its first step copies the launches' arguments to the device.
typedef struct {
  Step *steps;
  char **targets; // for each step: where the host wants its bytes, or null
  int64_t count, staged_bytes, argument_bytes;
  const VulkanModule *timed; // if its one launch is timed: the kernel's module
} Part;

static int64_t lesser(int64_t x, int64_t y) { return x < y ? x : y; }

//===- Recording ------------------------------------------------------------------------------===//

// Kernels reach memory by address, so a barrier cannot name buffers, and covers them all.
static void record_barrier(const Functions *vk, VkCommandBuffer commands, bool is_for_host) {
  VkPipelineStageFlags stages =
      VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
  VkAccessFlags writes = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
  VkAccessFlags reads = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;
  VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, writes,
                             is_for_host ? VK_ACCESS_HOST_READ_BIT : reads | writes};
  vk->CmdPipelineBarrier(commands, stages, is_for_host ? VK_PIPELINE_STAGE_HOST_BIT : stages, 0, 1,
                         &barrier, 0, NULL, 0, NULL);
}

// The groups of a kernel are independent, so the slices of a split grid need no barriers.
static void record_launch(const Vulkan *v, VkCommandBuffer commands, const VkPipeline *pipelines,
                          const Step *step) {
  int64_t most = v->gpu.properties.limits.maxComputeWorkGroupCount[0];
  v->vk.CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipelines[step->kernel]);
  for (int64_t first = 0; first < step->groups; first += most) {
    TallowVulkanConstants constants = {step->arguments, first};
    v->vk.CmdPushConstants(commands, v->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof constants,
                           &constants);
    v->vk.CmdDispatch(commands, (uint32_t)lesser(most, step->groups - first), 1, 1);
  }
}

static void record_timed_launch(const VulkanQueue *q, VkCommandBuffer commands,
                                const VulkanModule *owner, const Step *step) {
  const Functions *vk = &q->v->vk;
  if (q->timestamps) {
    vk->CmdResetQueryPool(commands, q->timestamps, 0, 2);
    vk->CmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, q->timestamps, 0);
  }
  record_launch(q->v, commands, owner->pipelines, step);
  if (q->timestamps)
    vk->CmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, q->timestamps, 1);
}

static VkResult record(const VulkanQueue *q, VkCommandBuffer commands, const Part *part) {
  const Vulkan *v = q->v;
  VkCommandBufferBeginInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  VkResult result = v->vk.BeginCommandBuffer(commands, &info);
  if (result)
    return result;
  for (const Step *step = part->steps; step != part->steps + part->count; step++) {
    record_barrier(&v->vk, commands, false); // the first is for earlier submissions
    VkBufferCopy region = {step->from.offset, step->to.offset, step->bytes};
    if (step->groups && part->timed)
      record_timed_launch(q, commands, part->timed, step);
    else if (step->groups)
      record_launch(v, commands, q->pipelines, step);
    else if (step->bytes)
      v->vk.CmdCopyBuffer(commands, step->from.buffer, step->to.buffer, 1, &region);
  }
  record_barrier(&v->vk, commands, true);
  return v->vk.EndCommandBuffer(commands);
}

static TallowStatus find_recording(VulkanQueue *q, const Part *part, VkCommandBuffer *commands) {
  size_t bytes = (size_t)part->count * sizeof(Step);
  for (const Recording *old = q->recordings; old != q->recordings + KEPT_RECORDINGS; old++)
    if (!part->timed && old->count == part->count && memcmp(old->steps, part->steps, bytes) == 0) {
      *commands = old->commands;
      return TALLOW_OK;
    }
  Recording *fresh = &q->recordings[q->oldest];
  q->oldest = (q->oldest + 1) % KEPT_RECORDINGS;
  free(fresh->steps);
  *fresh = (Recording){fresh->commands, malloc(bytes)};
  if (!fresh->steps)
    return out_of_memory();
  memcpy(fresh->steps, part->steps, bytes);
  *commands = fresh->commands;
  TallowStatus status = check_result(q->v, record(q, *commands, part), "record commands");
  fresh->count = status || part->timed ? 0 : part->count;
  return status;
}

//===- Running --------------------------------------------------------------------------------===//

static Place place_in(const Buffer *buffer, int64_t offset) {
  return (Place){buffer->handle, buffer->serial, offset};
}

static TallowStatus execute(VulkanQueue *q, VkCommandBuffer commands) {
  Vulkan *v = q->v;
  VkSubmitInfo info = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1,
                       .pCommandBuffers = &commands};
  pthread_mutex_lock(&v->lock);
  VkResult result = v->vk.QueueSubmit(v->queue, 1, &info, q->fence);
  pthread_mutex_unlock(&v->lock);
  if (!result)
    result = v->vk.WaitForFences(v->device, 1, &q->fence, VK_TRUE, UINT64_MAX);
  if (!result)
    result = v->vk.ResetFences(v->device, 1, &q->fence);
  return check_result(v, result, "run commands");
}

// Leaves the part empty.
static TallowStatus run_part(VulkanQueue *q, Part *part) {
  part->steps[0] =
      (Step){place_in(&q->arguments, 0), place_in(&q->staged_arguments, 0), part->argument_bytes};
  VkCommandBuffer commands = VK_NULL_HANDLE;
  TallowStatus status = find_recording(q, part, &commands);
  if (!status)
    status = execute(q, commands);
  for (int64_t i = 0; i < part->count && !status; i++)
    if (part->targets[i])
      memcpy(part->targets[i], q->staging.mapped + part->steps[i].to.offset,
             (size_t)part->steps[i].bytes);
  *part = (Part){part->steps, part->targets, 1};
  return status;
}

static void add_step(Part *part, Step step, char *target) {
  part->targets[part->count] = target;
  part->steps[part->count++] = step;
}

static TallowStatus add_launch(VulkanQueue *q, Part *part, const Command *command) {
  bool fits = part->argument_bytes + command->bytes <= q->arguments.bytes;
  TallowStatus status = fits ? TALLOW_OK : run_part(q, part);
  if (status)
    return status;
  memcpy(q->staged_arguments.mapped + part->argument_bytes, command->host, (size_t)command->bytes);
  Address arguments = q->arguments.address + part->argument_bytes;
  add_step(part, (Step){.kernel = command->kernel, command->groups, arguments}, NULL);
  part->argument_bytes += round_up(command->bytes, TALLOW_SLOT_BYTES);
  return TALLOW_OK;
}

// An address of 0 stands for the host, and has no place yet.
static TallowStatus locate(Vulkan *v, Address address, int64_t bytes, Place *place) {
  Buffer block = address ? find_block(v, address, bytes) : (Buffer){0};
  *place = place_in(&block, (int64_t)(address - block.address));
  if (block.handle || !address)
    return TALLOW_OK;
  return report(TALLOW_PROGRAM_ERROR, "the program copies from or to memory that is not its own");
}

static TallowStatus add_transfer(VulkanQueue *q, Part *part, const Command *command) {
  Step step = {.bytes = command->bytes};
  TallowStatus status = locate(q->v, command->to, command->bytes, &step.to);
  if (!status)
    status = locate(q->v, command->from, command->bytes, &step.from);
  if (command->kind == COPY) {
    add_step(part, step, NULL);
    return status;
  }
  bool is_upload = command->kind == UPLOAD;
  for (int64_t done = 0; done < command->bytes && !status; done += step.bytes) {
    char *host = (char *)command->host + done;
    step.bytes = lesser(command->bytes - done, q->staging.bytes - part->staged_bytes);
    *(is_upload ? &step.from : &step.to) = place_in(&q->staging, part->staged_bytes);
    if (is_upload)
      memcpy(q->staging.mapped + part->staged_bytes, host, (size_t)step.bytes);
    add_step(part, step, is_upload ? NULL : host);
    (is_upload ? &step.to : &step.from)->offset += step.bytes;
    part->staged_bytes += step.bytes;
    if (done + step.bytes < command->bytes)
      status = run_part(q, part);
  }
  return status;
}

// Gives a buffer room for all that is `wanted` if the limits allow it, and for `needed` in any
// case.
static TallowStatus reserve(Vulkan *v, Buffer *buffer, Placement placement, int64_t wanted,
                            int64_t needed) {
  int64_t most = lesser(MAX_STAGING_BYTES, largest_buffer(v));
  most = most > needed ? most : needed;
  if (buffer->bytes >= lesser(wanted, most))
    return TALLOW_OK;
  free_buffer(v, buffer);
  return new_buffer(v, placement, lesser(wanted + wanted / 2, most), buffer);
}

static TallowStatus reserve_for(VulkanQueue *q, const Batch *batch) {
  int64_t staged = 0;
  int64_t arguments = 0;
  int64_t longest = 1;
  for (const Command *c = batch->commands; c != batch->commands + batch->count; c++) {
    staged += c->kind == UPLOAD || c->kind == DOWNLOAD ? c->bytes : 0;
    arguments += c->kind == LAUNCH ? round_up(c->bytes, TALLOW_SLOT_BYTES) : 0;
    longest =
        c->kind == LAUNCH && c->bytes > longest ? round_up(c->bytes, TALLOW_SLOT_BYTES) : longest;
  }
  TallowStatus status = reserve(q->v, &q->staging, STAGING, staged, 1);
  if (!status)
    status = reserve(q->v, &q->staged_arguments, STAGING, arguments, longest);
  return status ? status : reserve(q->v, &q->arguments, ON_DEVICE, arguments, longest);
}

TallowStatus submit_to_vulkan(Queue *queue, const Batch *batch, const TallowCallOptions *options) {
  (void)options;
  VulkanQueue *q = queue;
  Part part = {new_array(batch->count + 1, sizeof(Step)),
               (char **)new_array(batch->count + 1, sizeof(char *)), 1};
  TallowStatus status = part.steps && part.targets ? reserve_for(q, batch) : out_of_memory();
  for (const Command *c = batch->commands; c != batch->commands + batch->count && !status; c++)
    status = c->kind == LAUNCH ? add_launch(q, &part, c) : add_transfer(q, &part, c);
  if (!status && part.count > 1)
    status = run_part(q, &part);
  free(part.steps);
  free((void *)part.targets);
  return status;
}

// The host's clock stands in on a device that has none.
TallowStatus time_on_vulkan(Queue *queue, GpuDevice *owner, const Command *launch,
                            const TallowCallOptions *options, double *seconds) {
  (void)options;
  VulkanQueue *q = queue;
  Vulkan *v = q->v;
  Part part = {(Step[2]){0}, (char *[2]){0}, 1, .timed = owner};
  if (part.timed->v != v)
    return report(TALLOW_INVALID_ARGUMENT, "a variant of a kernel is on another GPU");
  const VkPhysicalDeviceLimits *limits = &v->gpu.properties.limits;
  VkQueryPoolCreateInfo pool = {VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                .queryType = VK_QUERY_TYPE_TIMESTAMP, .queryCount = 2};
  TallowStatus status = reserve_for(q, &(Batch){launch, 1});
  if (!status && !q->timestamps && limits->timestampComputeAndGraphics)
    status = check_result(v, v->vk.CreateQueryPool(v->device, &pool, NULL, &q->timestamps),
                          "create timestamps");
  status = status ? status : add_launch(q, &part, launch);
  double start = seconds_now();
  status = status ? status : run_part(q, &part);
  *seconds = seconds_now() - start;
  if (status || !q->timestamps)
    return status;
  uint64_t ticks[2] = {0};
  VkResult result =
      v->vk.GetQueryPoolResults(v->device, q->timestamps, 0, 2, sizeof ticks, ticks, sizeof *ticks,
                                VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);
  uint64_t elapsed = (ticks[1] - ticks[0]) % (UINT64_C(1) << TIMESTAMP_BITS);
  *seconds = 1e-9 * limits->timestampPeriod * (double)elapsed;
  return check_result(v, result, "read timestamps");
}

//===- The queue ------------------------------------------------------------------------------===//

TallowStatus new_vulkan_queue(GpuDevice *device, Queue **queue) {
  const VulkanModule *module = device;
  Vulkan *v = module->v;
  VulkanQueue *q = calloc(1, sizeof *q);
  if (!q)
    return out_of_memory();
  q->v = v;
  q->pipelines = module->pipelines;
  VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, NULL,
                                  VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                  v->gpu.queue_family};
  VkResult result = v->vk.CreateCommandPool(v->device, &pool, NULL, &q->pool);
  VkCommandBufferAllocateInfo one = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, NULL, q->pool,
                                     VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  for (int i = 0; i < KEPT_RECORDINGS && !result; i++)
    result = v->vk.AllocateCommandBuffers(v->device, &one, &q->recordings[i].commands);
  VkFenceCreateInfo fence = {VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
  if (!result)
    result = v->vk.CreateFence(v->device, &fence, NULL, &q->fence);
  TallowStatus status = check_result(v, result, "create a queue");
  if (status)
    free_vulkan_queue(q);
  else
    *queue = q;
  return status;
}

void free_vulkan_queue(Queue *queue) {
  VulkanQueue *q = queue;
  Vulkan *v = q->v;
  v->vk.DestroyCommandPool(v->device, q->pool, NULL);
  v->vk.DestroyFence(v->device, q->fence, NULL);
  v->vk.DestroyQueryPool(v->device, q->timestamps, NULL);
  for (int i = 0; i < KEPT_RECORDINGS; i++)
    free(q->recordings[i].steps);
  free_buffer(v, &q->staging);
  free_buffer(v, &q->staged_arguments);
  free_buffer(v, &q->arguments);
  free(q);
}
