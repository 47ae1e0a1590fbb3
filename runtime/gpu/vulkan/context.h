// What the files of the Vulkan driver share.
#ifndef TALLOW_RUNTIME_GPU_VULKAN_CONTEXT_H
#define TALLOW_RUNTIME_GPU_VULKAN_CONTEXT_H

#include "base/system.h"
#include "gpu/driver.h"
#include "gpu/vulkan/extensions.h"

#include <pthread.h>
#include <stdatomic.h>

// The functions that are looked up in the loader, less their "vk".
// clang-format off
#define VULKAN_FUNCTIONS(X)                                                                        \
  X(AllocateCommandBuffers) X(AllocateMemory) X(BeginCommandBuffer) X(BindBufferMemory)            \
  X(CmdBindPipeline) X(CmdCopyBuffer) X(CmdDispatch) X(CmdPipelineBarrier) X(CmdPushConstants)     \
  X(CreateBuffer) X(CreateCommandPool) X(CreateComputePipelines) X(CreateDevice) X(CreateFence)    \
  X(CreateInstance) X(CreatePipelineLayout) X(CreateShaderModule) X(DestroyBuffer)                 \
  X(DestroyCommandPool) X(DestroyDevice) X(DestroyFence) X(DestroyInstance) X(DestroyPipeline)     \
  X(DestroyPipelineLayout) X(DestroyShaderModule) X(EndCommandBuffer) X(EnumeratePhysicalDevices)  \
  X(FreeMemory) X(GetBufferDeviceAddress) X(GetBufferMemoryRequirements) X(GetDeviceQueue)         \
  X(GetInstanceProcAddr) X(GetPhysicalDeviceFeatures2) X(GetPhysicalDeviceMemoryProperties)        \
  X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceProperties2)                                   \
  X(GetPhysicalDeviceQueueFamilyProperties) X(MapMemory) X(QueueSubmit) X(ResetFences)             \
  X(CmdResetQueryPool) X(CmdWriteTimestamp) X(CreateQueryPool) X(DestroyQueryPool)                 \
  X(GetQueryPoolResults)                                                                           \
  X(EnumerateDeviceExtensionProperties) X(WaitForFences)
// clang-format on

typedef struct {
#define FIELD(name) PFN_vk##name name;
  VULKAN_FUNCTIONS(FIELD)
#undef FIELD
} Functions;

// A chain of structures, which `link_features` joins.
typedef struct {
  VkPhysicalDeviceFeatures2 base;
  VkPhysicalDeviceVulkan11Features v11;
  VkPhysicalDeviceVulkan12Features v12;
  VkPhysicalDeviceSubgroupSizeControlFeaturesEXT subgroups;
  MatrixFeatures matrices;
  Bf16Features bf16;
} Features;

typedef struct {
  uint32_t sizes[TALLOW_MATRIX_CONSTANTS];
  uint32_t subgroup_size; // 0 if there are no such matrices
} MatrixShape;

// What a device can do, once TALLOW_VULKAN_LIMITS has had its say.
typedef struct {
  VkPhysicalDevice handle;
  VkPhysicalDeviceProperties properties;
  VkPhysicalDeviceVulkan11Properties v11;
  VkPhysicalDeviceVulkan12Properties v12;
  VkPhysicalDeviceSubgroupSizeControlPropertiesEXT subgroups;
  Features features;
  MatrixShape f16_matrices, bf16_matrices;
  uint32_t queue_family;
} Gpu;

// A buffer, and the memory that is bound to it.
typedef struct {
  VkBuffer handle;
  VkDeviceMemory memory;
  int64_t serial; // handles and addresses are used again, and this is not
  int64_t bytes;
  Address address; // of a device's buffer
  char *mapped;    // of a staging buffer
} Buffer;

// An instance and one of its devices, which modules share.
typedef struct Vulkan {
  struct Vulkan *next; // in the list of those that are open, whose lock guards `users` too
  int64_t users;
  atomic_bool is_lost;

  void *library;
  Functions vk;
  VkInstance instance;
  VkDebugUtilsMessengerEXT messenger;
  _Atomic(char *) complaint; // the validation layer's first, until it is reported

  Gpu gpu;
  VkDevice device;
  VkPipelineLayout layout;

  pthread_mutex_t lock; // for the rest
  VkQueue queue;
  int64_t allocation_count, last_serial;
  int64_t block_count;
  Buffer *blocks; // from `allocate_block`
} Vulkan;

// A module's GpuDevice.
typedef struct {
  Vulkan *v;
  int64_t pipeline_count;
  VkPipeline *pipelines; // for each kernel
} VulkanModule;

//===- loader.c -------------------------------------------------------------------------------===//

TallowStatus open_instance(Vulkan *v); // `close_instance` follows a failure too
void close_instance(Vulkan *v);
// Reports a call that failed, or else anything that the validation layer has said.
TallowStatus check_result(Vulkan *v, VkResult result, const char *action);

//===- choice.c -------------------------------------------------------------------------------===//

enum { MAX_EXTENSIONS = 3 };
// Joins the chain, with the extensions of which a feature is set. Lists those, and counts them.
uint32_t link_features(Features *features, const char *names[MAX_EXTENSIONS]);
void note_capabilities(Binary binary, Gpu *needs); // adds what they ask of a device
bool has_all(Gpu *gpu, Gpu *needs);
bool uses_shuffles(Binary binary);
// Sets `v->gpu` to the best device that can run the code.
TallowStatus choose_gpu(Vulkan *v, const GpuCode *code);
// All that the device has of what any module may need.
Features usable_features(Gpu *gpu);
bool is_same_gpu(Gpu *x, Gpu *y); // with the same limits

//===- matrices.c -----------------------------------------------------------------------------===//

void find_matrices(Vulkan *v, Gpu *gpu);
// The shape for a binary with cooperative matrices. Null if it has none, or the device cannot run
// it.
const MatrixShape *matrices_for(Gpu *gpu, Binary binary, uint32_t threads);

//===- memory.c -------------------------------------------------------------------------------===//

typedef enum { ON_DEVICE, STAGING } Placement;

int64_t largest_buffer(const Vulkan *v);
TallowStatus new_buffer(Vulkan *v, Placement placement, int64_t bytes, Buffer *buffer);
void free_buffer(Vulkan *v, Buffer *buffer); // which may be `{0}`, as it is afterwards
TallowStatus allocate_block(GpuDevice *device, int64_t bytes, Address *block);
void release_block(GpuDevice *device, Address block);
// The block that holds these bytes, or `{0}`.
Buffer find_block(Vulkan *v, Address address, int64_t bytes);

//===- queue.c --------------------------------------------------------------------------------===//

TallowStatus new_vulkan_queue(GpuDevice *device, Queue **queue);
void free_vulkan_queue(Queue *queue);
TallowStatus submit_to_vulkan(Queue *queue, const Batch *batch, const TallowCallOptions *options);
TallowStatus time_on_vulkan(Queue *queue, GpuDevice *owner, const Command *launch,
                            const TallowCallOptions *options, double *seconds);

#endif
