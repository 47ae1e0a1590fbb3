// Creates buffers within the device's limits, and finds the one that an address lies in.
#include "gpu/vulkan/context.h"

#include <stdlib.h>

static const struct {
  VkBufferUsageFlags usage;
  VkMemoryPropertyFlags required, preferred; // Vulkan guarantees a type with the first
} placements[] = {
    [ON_DEVICE] = {VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT,
                   .preferred = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT},
    [STAGING] = {0, VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
                 VK_MEMORY_PROPERTY_HOST_CACHED_BIT},
};

// Drivers list the faster of two types first. It is -1 if none has these properties.
static int find_memory_type(Vulkan *v, uint32_t allowed, VkMemoryPropertyFlags properties) {
  VkPhysicalDeviceMemoryProperties memory;
  v->vk.GetPhysicalDeviceMemoryProperties(v->gpu.handle, &memory);
  for (uint32_t i = 0; i < memory.memoryTypeCount; i++)
    if (allowed >> i & 1 && (memory.memoryTypes[i].propertyFlags & properties) == properties)
      return (int)i;
  return -1;
}

static TallowStatus bind_memory(Vulkan *v, Placement placement, Buffer *buffer) {
  VkMemoryRequirements needs;
  v->vk.GetBufferMemoryRequirements(v->device, buffer->handle, &needs);
  VkMemoryPropertyFlags required = placements[placement].required;
  int type = find_memory_type(v, needs.memoryTypeBits, required | placements[placement].preferred);
  if (type < 0)
    type = find_memory_type(v, needs.memoryTypeBits, required);
  VkMemoryAllocateFlagsInfo flags = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                     .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                               placement == ON_DEVICE ? &flags : NULL, needs.size, (uint32_t)type};
  VkResult result = v->vk.AllocateMemory(v->device, &info, NULL, &buffer->memory);
  if (!result)
    result = v->vk.BindBufferMemory(v->device, buffer->handle, buffer->memory, 0);
  if (!result && placement == STAGING)
    result =
        v->vk.MapMemory(v->device, buffer->memory, 0, VK_WHOLE_SIZE, 0, (void **)&buffer->mapped);
  if (!result && placement == ON_DEVICE)
    buffer->address = v->vk.GetBufferDeviceAddress(
        v->device, &(VkBufferDeviceAddressInfo){VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                                .buffer = buffer->handle});
  return check_result(v, result, "allocate memory");
}

int64_t largest_buffer(const Vulkan *v) {
  VkDeviceSize largest = v->gpu.v11.maxMemoryAllocationSize;
  return largest < INT64_MAX ? (int64_t)largest : INT64_MAX;
}

// Counts the buffer among the device's allocations, if it is within the limits.
static TallowStatus admit(Vulkan *v, Buffer *buffer) {
  const char *device = v->gpu.properties.deviceName;
  long long largest = largest_buffer(v);
  if (buffer->bytes > largest)
    return report(TALLOW_DEVICE_ERROR,
                  "the call needs a buffer of %lld bytes, but the maxMemoryAllocationSize of %s "
                  "is %lld",
                  (long long)buffer->bytes, device, largest);
  uint32_t most = v->gpu.properties.limits.maxMemoryAllocationCount;
  pthread_mutex_lock(&v->lock);
  if (v->allocation_count < most) {
    v->allocation_count++;
    buffer->serial = ++v->last_serial;
  }
  pthread_mutex_unlock(&v->lock);
  if (buffer->serial)
    return TALLOW_OK;
  return report(TALLOW_DEVICE_ERROR,
                "the call needs more buffers than the maxMemoryAllocationCount of %s, which is %u",
                device, most);
}

TallowStatus new_buffer(Vulkan *v, Placement placement, int64_t bytes, Buffer *buffer) {
  *buffer = (Buffer){.bytes = bytes};
  VkBufferCreateInfo info = {VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = (VkDeviceSize)bytes,
                             .usage = placements[placement].usage |
                                      VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                      VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  TallowStatus status = admit(v, buffer);
  if (!status)
    status = check_result(v, v->vk.CreateBuffer(v->device, &info, NULL, &buffer->handle),
                          "create a buffer");
  if (!status)
    status = bind_memory(v, placement, buffer);
  if (status)
    free_buffer(v, buffer);
  return status;
}

void free_buffer(Vulkan *v, Buffer *buffer) {
  v->vk.DestroyBuffer(v->device, buffer->handle, NULL);
  v->vk.FreeMemory(v->device, buffer->memory, NULL);
  pthread_mutex_lock(&v->lock);
  v->allocation_count -= buffer->serial != 0;
  pthread_mutex_unlock(&v->lock);
  *buffer = (Buffer){0};
}

//===- Blocks ---------------------------------------------------------------------------------===//

TallowStatus allocate_block(GpuDevice *device, int64_t bytes, Address *block) {
  Vulkan *v = ((VulkanModule *)device)->v;
  Buffer buffer;
  TallowStatus status = new_buffer(v, ON_DEVICE, bytes, &buffer);
  if (status)
    return status;
  pthread_mutex_lock(&v->lock);
  Buffer *blocks = realloc(v->blocks, ((size_t)v->block_count + 1) * sizeof *blocks);
  if (blocks) {
    v->blocks = blocks;
    v->blocks[v->block_count++] = buffer;
  }
  pthread_mutex_unlock(&v->lock);
  *block = buffer.address;
  if (blocks)
    return TALLOW_OK;
  free_buffer(v, &buffer);
  return out_of_memory();
}

// The caller holds the lock.
static Buffer *block_around(const Vulkan *v, Address address, int64_t bytes) {
  for (Buffer *block = v->blocks; block != v->blocks + v->block_count; block++)
    if (address >= block->address && address + bytes <= block->address + block->bytes)
      return block;
  return NULL;
}

void release_block(GpuDevice *device, Address block) {
  Vulkan *v = ((VulkanModule *)device)->v;
  pthread_mutex_lock(&v->lock);
  Buffer *entry = block_around(v, block, 1);
  Buffer buffer = *entry;
  *entry = v->blocks[--v->block_count];
  pthread_mutex_unlock(&v->lock);
  free_buffer(v, &buffer);
}

Buffer find_block(Vulkan *v, Address address, int64_t bytes) {
  pthread_mutex_lock(&v->lock);
  const Buffer *entry = block_around(v, address, bytes);
  Buffer buffer = entry ? *entry : (Buffer){0};
  pthread_mutex_unlock(&v->lock);
  return buffer;
}
