// Prints a line for each submission: whether its command buffer is new or replayed, its dispatches,
// and the bytes that it copies after the first of them. It serves one device and one thread.
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <vulkan/vk_layer.h>

enum { MAX_BUFFERS = 256 };

typedef struct {
  VkCommandBuffer handle;
  bool is_new;
  long long dispatches, bytes;
} Tally;

static Tally tallies[MAX_BUFFERS];
static PFN_vkGetInstanceProcAddr next_of_instance;
static PFN_vkGetDeviceProcAddr next_of_device;
static VkDevice the_device;

#define NEXT(name) ((PFN_##name)next_of_device(the_device, #name))

static Tally *tally_of(VkCommandBuffer handle) {
  Tally *tally = tallies;
  while (tally->handle && tally->handle != handle && tally != tallies + MAX_BUFFERS - 1)
    tally++;
  return tally;
}

static VkResult begin(VkCommandBuffer commands, const VkCommandBufferBeginInfo *info) {
  *tally_of(commands) = (Tally){commands, true};
  return NEXT(vkBeginCommandBuffer)(commands, info);
}

static void dispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
  tally_of(commands)->dispatches++;
  NEXT(vkCmdDispatch)(commands, x, y, z);
}

static void copy(VkCommandBuffer commands, VkBuffer from, VkBuffer to, uint32_t count,
                 const VkBufferCopy *regions) {
  for (uint32_t i = 0; i < count && tally_of(commands)->dispatches; i++)
    tally_of(commands)->bytes += (long long)regions[i].size;
  NEXT(vkCmdCopyBuffer)(commands, from, to, count, regions);
}

static VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo *infos, VkFence fence) {
  Tally *tally = tally_of(infos->pCommandBuffers[0]);
  printf("%s %lld %lld\n", tally->is_new ? "new" : "replayed", tally->dispatches, tally->bytes);
  (void)fflush(stdout);
  tally->is_new = false;
  return NEXT(vkQueueSubmit)(queue, count, infos, fence);
}

// The loader's part of a chain of structures. Those for an instance and for a device start alike.
static void *find_link(const void *chain, VkStructureType type) {
  const VkLayerInstanceCreateInfo *link = chain;
  while (link->sType != type || link->function != VK_LAYER_LINK_INFO)
    link = link->pNext;
  return (void *)link;
}

static VkResult create_instance(const VkInstanceCreateInfo *info,
                                const VkAllocationCallbacks *allocator, VkInstance *instance) {
  VkLayerInstanceCreateInfo *link =
      find_link(info->pNext, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO);
  next_of_instance = link->u.pLayerInfo->pfnNextGetInstanceProcAddr;
  link->u.pLayerInfo = link->u.pLayerInfo->pNext;
  return ((PFN_vkCreateInstance)next_of_instance(NULL, "vkCreateInstance"))(info, allocator,
                                                                            instance);
}

static VkResult create_device(VkPhysicalDevice gpu, const VkDeviceCreateInfo *info,
                              const VkAllocationCallbacks *allocator, VkDevice *device) {
  VkLayerDeviceCreateInfo *link =
      find_link(info->pNext, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO);
  next_of_device = link->u.pLayerInfo->pfnNextGetDeviceProcAddr;
  PFN_vkVoidFunction create =
      link->u.pLayerInfo->pfnNextGetInstanceProcAddr(NULL, "vkCreateDevice");
  link->u.pLayerInfo = link->u.pLayerInfo->pNext;
  VkResult result = ((PFN_vkCreateDevice)create)(gpu, info, allocator, device);
  the_device = *device;
  return result;
}

static PFN_vkVoidFunction own_function(const char *name) {
  const struct {
    const char *name;
    PFN_vkVoidFunction function;
  } functions[] = {
      {"vkBeginCommandBuffer", (PFN_vkVoidFunction)begin},
      {"vkCmdCopyBuffer", (PFN_vkVoidFunction)copy},
      {"vkCmdDispatch", (PFN_vkVoidFunction)dispatch},
      {"vkCreateDevice", (PFN_vkVoidFunction)create_device},
      {"vkCreateInstance", (PFN_vkVoidFunction)create_instance},
      {"vkQueueSubmit", (PFN_vkVoidFunction)submit},
  };
  for (size_t i = 0; i < sizeof functions / sizeof *functions; i++)
    if (strcmp(name, functions[i].name) == 0)
      return functions[i].function;
  return NULL;
}

#pragma GCC visibility push(default)

PFN_vkVoidFunction vkGetDeviceProcAddr(VkDevice device, const char *pName) {
  return own_function(pName) ? own_function(pName) : next_of_device(device, pName);
}

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *pName) {
  return own_function(pName) ? own_function(pName) : next_of_instance(instance, pName);
}

#pragma GCC visibility pop
