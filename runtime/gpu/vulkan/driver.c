// The Vulkan driver: it creates a module's device and its pipelines.
#include "format/names.h"
#include "gpu/vulkan/context.h"

#include <stdlib.h>

static TallowStatus create_device(Vulkan *v, Features *features) {
  bool has_size_control =
      features->subgroups.computeFullSubgroups || features->subgroups.subgroupSizeControl;
  const char *extension = VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME;
  link_features(features, has_size_control);
  VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                   .queueFamilyIndex = v->gpu.queue_family, .queueCount = 1,
                                   .pQueuePriorities = &(float){1}};
  VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                             &features->base,
                             .queueCreateInfoCount = 1,
                             .pQueueCreateInfos = &queue,
                             .enabledExtensionCount = has_size_control,
                             .ppEnabledExtensionNames = &extension};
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

static TallowStatus create_pipeline(Vulkan *v, const GpuCode *gpu_code, int64_t position) {
  const TallowGpuKernel *kernel = &gpu_code->library->kernels[position];
  Binary binary = gpu_code->binaries[kernel->code];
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
  if (uses_shuffles(binary))
    fill_subgroups(&v->gpu, (uint32_t)kernel->threads, &info.stage, &size);
  TallowStatus status = check_result(
      v, v->vk.CreateShaderModule(v->device, &code, NULL, &info.stage.module), "load it");
  if (!status)
    status = check_result(v,
                          v->vk.CreateComputePipelines(v->device, VK_NULL_HANDLE, 1, &info, NULL,
                                                       &v->pipelines[position]),
                          "compile it");
  v->vk.DestroyShaderModule(v->device, info.stage.module, NULL);
  return status ? report(status, "the kernel %s: %s", kernel->name, tallow_last_error()) : status;
}

static void close_vulkan(GpuDevice *device) {
  Vulkan *v = device;
  if (v->device) {
    for (int64_t i = 0; i < v->pipeline_count; i++)
      v->vk.DestroyPipeline(v->device, v->pipelines[i], NULL);
    v->vk.DestroyPipelineLayout(v->device, v->layout, NULL);
    v->vk.DestroyDevice(v->device, NULL);
  }
  close_instance(v);
  free((void *)v->pipelines);
  free(v->blocks);
  free(v);
}

static TallowStatus open_vulkan(const GpuCode *code, const TallowCallOptions *options,
                                GpuDevice **device, GpuInfo *info) {
  (void)options;
  Vulkan *v = calloc(1, sizeof *v);
  if (!v)
    return out_of_memory();
  pthread_mutex_init(&v->lock, NULL);
  v->pipelines = (VkPipeline *)new_array(code->library->kernel_count, sizeof(VkPipeline));
  Features features;
  TallowStatus status = v->pipelines ? open_instance(v) : out_of_memory();
  if (!status)
    status = choose_gpu(v, code, &features);
  if (!status)
    status = create_device(v, &features);
  for (; !status && v->pipeline_count < code->library->kernel_count; v->pipeline_count++)
    status = create_pipeline(v, code, v->pipeline_count);
  if (status) {
    close_vulkan(v);
    return status;
  }
  *info = (GpuInfo){v->gpu.properties.deviceName, largest_buffer(v)};
  *device = v;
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
};
