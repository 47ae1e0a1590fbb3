// The Vulkan driver: it opens the devices that modules share, and creates each module's pipelines.
#include "format/names.h"
#include "gpu/vulkan/context.h"

#include <stdlib.h>

static TallowStatus create_device(Vulkan *v, Features *features) {
  const char *extensions[MAX_EXTENSIONS];
  uint32_t extension_count = link_features(features, extensions);
  VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                   .queueFamilyIndex = v->gpu.queue_family, .queueCount = 1,
                                   .pQueuePriorities = &(float){1}};
  VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                             &features->base,
                             .queueCreateInfoCount = 1,
                             .pQueueCreateInfos = &queue,
                             .enabledExtensionCount = extension_count,
                             .ppEnabledExtensionNames = extensions};
  VkDevice device = VK_NULL_HANDLE;
  VkResult result = v->vk.CreateDevice(v->gpu.handle, &info, NULL, &device);
  if (result)
    return check_result(v, result, "create a device");
  v->device = device;
  v->vk.GetDeviceQueue(device, v->gpu.queue_family, 0, &v->queue);
  VkPushConstantRange range = {VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(TallowVulkanConstants)};
  VkPipelineLayoutCreateInfo layout = {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                       .pushConstantRangeCount = 1, .pPushConstantRanges = &range};
  return check_result(v, v->vk.CreatePipelineLayout(device, &layout, NULL, &v->layout),
                      "create a device");
}

// Reductions take SubgroupSize for the number of threads that a shuffle reaches. Unless it is asked
// for full subgroups, a driver may report 32 and run 8. They must divide the workgroup.
static void fill_subgroups(const Gpu *gpu, uint32_t threads, VkPipelineShaderStageCreateInfo *stage,
                           VkPipelineShaderStageRequiredSubgroupSizeCreateInfoEXT *size) {
  if (threads % gpu->v11.subgroupSize) {
    size->requiredSubgroupSize = threads & -threads;
    if (size->requiredSubgroupSize < gpu->subgroups.minSubgroupSize ||
        !(gpu->subgroups.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT))
      return; // the device has no subgroups so narrow
    stage->pNext = size;
  }
  stage->flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT;
}

static const VkSpecializationMapEntry matrix_constants[] = {
    {TALLOW_MATRIX_M, sizeof(uint32_t) * TALLOW_MATRIX_M, sizeof(uint32_t)},
    {TALLOW_MATRIX_N, sizeof(uint32_t) * TALLOW_MATRIX_N, sizeof(uint32_t)},
    {TALLOW_MATRIX_K, sizeof(uint32_t) * TALLOW_MATRIX_K, sizeof(uint32_t)},
};

// Null unless the kernel has a twin with cooperative matrices, which the device can run.
static const MatrixShape *twins_matrices(Vulkan *v, const GpuCode *code,
                                         const TallowGpuKernel *kernel) {
  if (kernel->code + 1 >= code->library->code_count)
    return NULL;
  return matrices_for(&v->gpu, code->binaries[kernel->code + 1], (uint32_t)kernel->threads);
}

static TallowStatus create_pipeline(Vulkan *v, const GpuCode *gpu_code, int64_t position,
                                    VkPipeline *pipeline) {
  const TallowGpuKernel *kernel = &gpu_code->library->kernels[position];
  const MatrixShape *shape = twins_matrices(v, gpu_code, kernel);
  Binary binary = gpu_code->binaries[kernel->code + (shape != NULL)];
  VkShaderModuleCreateInfo code = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                   .codeSize = (size_t)binary.bytes,
                                   .pCode = (const uint32_t *)binary.data};
  VkComputePipelineCreateInfo info = {VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                      .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                                .pName = kernel->name},
                                      .layout = v->layout};
  VkPipelineShaderStageRequiredSubgroupSizeCreateInfoEXT size = {
      VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO_EXT};
  VkSpecializationInfo constants = {COUNT(matrix_constants), matrix_constants, sizeof shape->sizes};
  if (shape) {
    constants.pData = shape->sizes;
    size.requiredSubgroupSize = shape->subgroup_size;
    info.stage.pSpecializationInfo = &constants;
    info.stage.pNext = shape->subgroup_size == v->gpu.v11.subgroupSize ? NULL : &size;
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT;
  } else if (uses_shuffles(binary)) {
    fill_subgroups(&v->gpu, (uint32_t)kernel->threads, &info.stage, &size);
  }
  TallowStatus status = check_result(
      v, v->vk.CreateShaderModule(v->device, &code, NULL, &info.stage.module), "load it");
  if (!status)
    status = check_result(
        v, v->vk.CreateComputePipelines(v->device, VK_NULL_HANDLE, 1, &info, NULL, pipeline),
        "compile it");
  v->vk.DestroyShaderModule(v->device, info.stage.module, NULL);
  return status ? report(status, "the kernel %s: %s", kernel->name, tallow_last_error()) : status;
}

// Drivers grant a process only a few devices. A forked child never comes here if its parent has.
static pthread_mutex_t open_lock = PTHREAD_MUTEX_INITIALIZER;
static Vulkan *open_devices;

static void destroy_device(Vulkan *v) {
  if (v->device) {
    v->vk.DestroyPipelineLayout(v->device, v->layout, NULL);
    v->vk.DestroyDevice(v->device, NULL);
  }
  close_instance(v);
  free(v->blocks);
  free(v);
}

static Vulkan *find_open(Vulkan *chosen) {
  for (Vulkan *v = open_devices; v; v = v->next)
    if (!v->is_lost && !v->messenger == !chosen->messenger && is_same_gpu(&v->gpu, &chosen->gpu))
      return v;
  return NULL;
}

// The choice is made in a new instance, which follows the environment as it is now. That is kept
// only if its device is not open already.
static TallowStatus acquire_device(const GpuCode *code, Vulkan **device) {
  Vulkan *v = calloc(1, sizeof *v);
  if (!v)
    return out_of_memory();
  pthread_mutex_init(&v->lock, NULL);
  pthread_mutex_lock(&open_lock);
  TallowStatus status = open_instance(v);
  status = status ? status : choose_gpu(v, code);
  Vulkan *shared = status ? NULL : find_open(v);
  if (!status && !shared) {
    Features features = usable_features(&v->gpu);
    status = create_device(v, &features);
  }
  if (status || shared) {
    destroy_device(v);
  } else {
    v->next = open_devices;
    shared = open_devices = v;
  }
  if (shared)
    shared->users++;
  pthread_mutex_unlock(&open_lock);
  *device = shared;
  return status;
}

static void release_device(Vulkan *v) {
  pthread_mutex_lock(&open_lock);
  if (--v->users == 0) {
    Vulkan **link = &open_devices;
    while (*link != v)
      link = &(*link)->next;
    *link = v->next;
    destroy_device(v);
  }
  pthread_mutex_unlock(&open_lock);
}

static void close_vulkan(GpuDevice *device) {
  VulkanModule *m = device;
  if (m->v) {
    for (int64_t i = 0; i < m->pipeline_count; i++)
      m->v->vk.DestroyPipeline(m->v->device, m->pipelines[i], NULL);
    release_device(m->v);
  }
  free((void *)m->pipelines);
  free(m);
}

static TallowStatus open_vulkan(const GpuCode *code, const TallowCallOptions *options,
                                GpuDevice **device, GpuInfo *info) {
  (void)options;
  VulkanModule *m = calloc(1, sizeof *m);
  if (!m)
    return out_of_memory();
  m->pipelines = (VkPipeline *)new_array(code->library->kernel_count, sizeof(VkPipeline));
  TallowStatus status = m->pipelines ? acquire_device(code, &m->v) : out_of_memory();
  for (; !status && m->pipeline_count < code->library->kernel_count; m->pipeline_count++)
    status = create_pipeline(m->v, code, m->pipeline_count, &m->pipelines[m->pipeline_count]);
  if (status) {
    close_vulkan(m);
    return status;
  }
  *info = (GpuInfo){m->v->gpu.properties.deviceName, largest_buffer(m->v)};
  *device = m;
  return TALLOW_OK;
}

const GpuDriver vulkan_driver = {
    .name = "vulkan",
    .code_suffix = SPIRV_SUFFIX,
    .open = open_vulkan,
    .close = close_vulkan,
    .allocate = allocate_block,
    .release = release_block,
    .new_queue = new_vulkan_queue,
    .free_queue = free_vulkan_queue,
    .submit = submit_to_vulkan,
    .time_launch = time_on_vulkan,
};
