// Chooses the device that runs a module, and says by name what each of the others lacks.
#include "gpu/vulkan/context.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_GPUS = 32, MAX_QUEUE_FAMILIES = 32 };
enum { SPIRV_HEADER_WORDS = 5, OP_CAPABILITY = 17, NO_CAPABILITY = -1 };

// A 32-bit field of a Gpu, and what it must hold for SPIR-V that declares a capability.
typedef struct {
  const char *name;
  size_t offset;
  int capability;
  uint32_t bits; // 0 for a VkBool32
} Ability;

#define BASE(name) #name, offsetof(Gpu, features.base.features.name)
#define V11(name) #name, offsetof(Gpu, features.v11.name)
#define V12(name) #name, offsetof(Gpu, features.v12.name)
#define EXTENSION(part, name) #name, offsetof(Gpu, features.part.name)
#define FLOATS(name) #name, offsetof(Gpu, v12.name)
#define SUBGROUPS(bit, capability)                                                                 \
  #bit, offsetof(Gpu, v11.subgroupSupportedOperations), capability, bit
#define LIMIT(name) #name, offsetof(Gpu, properties.limits.name), NO_CAPABILITY
static const Ability abilities[] = {
    {V12(shaderFloat16), 9},
    {BASE(shaderFloat64), 10},
    {BASE(shaderInt64), 11},
    {V12(shaderBufferInt64Atomics), 12},
    {BASE(shaderInt16), 22},
    {V12(shaderInt8), 39},
    {SUBGROUPS(VK_SUBGROUP_FEATURE_BASIC_BIT, 61)},
    {SUBGROUPS(VK_SUBGROUP_FEATURE_VOTE_BIT, 62)},
    {SUBGROUPS(VK_SUBGROUP_FEATURE_ARITHMETIC_BIT, 63)},
    {SUBGROUPS(VK_SUBGROUP_FEATURE_BALLOT_BIT, 64)},
    {SUBGROUPS(VK_SUBGROUP_FEATURE_SHUFFLE_BIT, 65)},
    {SUBGROUPS(VK_SUBGROUP_FEATURE_SHUFFLE_RELATIVE_BIT, 66)},
    {EXTENSION(subgroups, computeFullSubgroups), 65},
    {EXTENSION(subgroups, subgroupSizeControl), 65},
    {V11(storageBuffer16BitAccess), 4433},
    {V12(storageBuffer8BitAccess), 4448},
    {FLOATS(shaderSignedZeroInfNanPreserveFloat32), 4466},
    {FLOATS(shaderSignedZeroInfNanPreserveFloat64), 10}, // every kernel with f64 asks for it
    {FLOATS(shaderRoundingModeRTEFloat32), 4467},
    {EXTENSION(bf16, shaderBFloat16Type), 5116},
    {EXTENSION(bf16, shaderBFloat16CooperativeMatrix), 5118},
    {V12(vulkanMemoryModel), 5345},
    {V12(vulkanMemoryModelDeviceScope), 5346},
    {V12(bufferDeviceAddress), 5347},
    {EXTENSION(matrices, cooperativeMatrix), 6022},
    {LIMIT(maxComputeSharedMemorySize)},
    {LIMIT(maxComputeWorkGroupCount)},
    {LIMIT(maxComputeWorkGroupInvocations)},
    {LIMIT(maxComputeWorkGroupSize)},
    {LIMIT(maxMemoryAllocationCount)},
};

static uint32_t *field_of(Gpu *gpu, const Ability *ability) {
  return (uint32_t *)((char *)gpu + ability->offset);
}

// The first feature of each is one that the driver uses.
static const struct {
  const char *name;
  uint32_t type;
  size_t offset;
} extensions[MAX_EXTENSIONS] = {
    {VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME,
     VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT,
     offsetof(Features, subgroups)},
    {MATRIX_EXTENSION, STRUCTURE_MATRIX_FEATURES, offsetof(Features, matrices)},
    {BF16_EXTENSION, STRUCTURE_BF16_FEATURES, offsetof(Features, bf16)},
};

// How every structure of features starts.
typedef struct __attribute__((may_alias)) {
  uint32_t sType;
  void *pNext;
  VkBool32 first;
} FeatureHead;

static FeatureHead *head_of(Features *features, int extension) {
  return (FeatureHead *)((char *)features + extensions[extension].offset);
}

uint32_t link_features(Features *features, const char *names[MAX_EXTENSIONS]) {
  features->base.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2;
  features->base.pNext = &features->v11;
  features->v11.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES;
  features->v11.pNext = &features->v12;
  features->v12.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES;
  features->v12.pNext = NULL;
  uint32_t count = 0;
  for (int i = 0; i < MAX_EXTENSIONS; i++) {
    FeatureHead *head = head_of(features, i);
    if (!head->first)
      continue;
    head->sType = extensions[i].type;
    head->pNext = features->v12.pNext;
    features->v12.pNext = head;
    names[count++] = extensions[i].name;
  }
  return count;
}

//===- What the code needs --------------------------------------------------------------------===//

// A binary's capabilities come first, right after its header.
void note_capabilities(Binary binary, Gpu *needs) {
  uint32_t op[2];
  for (int64_t at = 4 * SPIRV_HEADER_WORDS; at + 8 <= binary.bytes; at += 8) {
    memcpy(op, binary.data + at, sizeof op);
    if ((uint16_t)op[0] != OP_CAPABILITY)
      return;
    for (const Ability *row = abilities; row != abilities + COUNT(abilities); row++)
      if (row->capability == (int)op[1])
        *field_of(needs, row) |= row->bits ? row->bits : VK_TRUE;
  }
}

bool uses_shuffles(Binary binary) {
  Gpu needs = {0};
  note_capabilities(binary, &needs);
  return needs.v11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
}

static void raise_to(uint32_t *limit, int64_t needed) {
  *limit = needed > *limit ? (uint32_t)needed : *limit;
}

// The least device that could run the code.
static Gpu needs_of(const GpuCode *code) {
  Gpu needs = {.features.v12.bufferDeviceAddress = VK_TRUE};
  VkPhysicalDeviceLimits *limits = &needs.properties.limits;
  limits->maxComputeWorkGroupCount[0] = 1;
  for (int64_t i = 0; i < code->library->kernel_count; i++) {
    const TallowGpuKernel *k = &code->library->kernels[i];
    note_capabilities(code->binaries[k->code], &needs);
    raise_to(&limits->maxComputeSharedMemorySize, k->shared_bytes);
    raise_to(&limits->maxComputeWorkGroupInvocations, k->threads);
    raise_to(&limits->maxComputeWorkGroupSize[0], k->threads);
  }
  return needs;
}

//===- What a device has ----------------------------------------------------------------------===//

static bool lower_limit(Gpu *gpu, const char *name, unsigned long long value) {
  VkDeviceSize *largest = &gpu->v11.maxMemoryAllocationSize;
  if (strcasecmp(name, "maxMemoryAllocationSize") == 0) {
    *largest = value < *largest ? value : *largest;
    return true;
  }
  for (const Ability *row = abilities; row != abilities + COUNT(abilities); row++) {
    if (strcasecmp(name, row->name) != 0)
      continue;
    uint32_t *field = field_of(gpu, row);
    if (row->bits)
      *field &= value ? ~0U : ~row->bits;
    else if (value < *field)
      *field = (uint32_t)value;
    return true;
  }
  return false;
}

static TallowStatus lower_limits(Gpu *gpu) {
  const char *text = getenv("TALLOW_VULKAN_LIMITS");
  for (int length = 0; text && *text; text += length + (text[length] == ',')) {
    length = (int)strcspn(text, ",");
    char name[64];
    char digits[20];
    int end = 0;
    if (sscanf(text, " %63[^=, ] = %19[0-9] %n", name, digits, &end) != 2 || end != length ||
        !lower_limit(gpu, name, strtoull(digits, NULL, 10)))
      return report(TALLOW_DEVICE_ERROR,
                    "TALLOW_VULKAN_LIMITS has '%.*s', which is not LIMIT=NUMBER for a known limit",
                    length, text);
  }
  return TALLOW_OK;
}

static bool has_extension(Vulkan *v, VkPhysicalDevice handle, const char *name) {
  uint32_t count = 0;
  v->vk.EnumerateDeviceExtensionProperties(handle, NULL, &count, NULL);
  VkExtensionProperties *all = new_array(count, sizeof *all);
  bool is_found = false;
  if (all && v->vk.EnumerateDeviceExtensionProperties(handle, NULL, &count, all) >= VK_SUCCESS)
    for (uint32_t i = 0; i < count; i++)
      is_found |= strcmp(all[i].extensionName, name) == 0;
  free(all);
  return is_found;
}

static TallowStatus describe(Vulkan *v, VkPhysicalDevice handle, Gpu *gpu) {
  *gpu = (Gpu){handle, .queue_family = VK_QUEUE_FAMILY_IGNORED};
  v->vk.GetPhysicalDeviceProperties(handle, &gpu->properties);
  if (gpu->properties.apiVersion < VK_API_VERSION_1_2)
    return TALLOW_OK;
  gpu->v11.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES;
  gpu->v11.pNext = &gpu->v12;
  gpu->v12.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES;
  bool has_size_control = has_extension(v, handle, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
  gpu->v12.pNext = has_size_control ? &gpu->subgroups : NULL;
  gpu->subgroups.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES_EXT;
  v->vk.GetPhysicalDeviceProperties2(
      handle,
      &(VkPhysicalDeviceProperties2){VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &gpu->v11});
  for (int i = 0; i < MAX_EXTENSIONS; i++)
    head_of(&gpu->features, i)->first = has_extension(v, handle, extensions[i].name);
  link_features(&gpu->features, (const char *[MAX_EXTENSIONS]){0});
  v->vk.GetPhysicalDeviceFeatures2(handle, &gpu->features.base);
  find_matrices(v, gpu);
  VkQueueFamilyProperties families[MAX_QUEUE_FAMILIES];
  uint32_t count = MAX_QUEUE_FAMILIES;
  v->vk.GetPhysicalDeviceQueueFamilyProperties(handle, &count, families);
  while (count--)
    if (families[count].queueFlags & VK_QUEUE_COMPUTE_BIT)
      gpu->queue_family = count;
  return lower_limits(gpu);
}

static bool lacks(Gpu *gpu, Gpu *needs, const Ability *row) {
  uint32_t mask = row->bits ? row->bits : ~0U;
  return (*field_of(gpu, row) & mask) < (*field_of(needs, row) & mask);
}

bool has_all(Gpu *gpu, Gpu *needs) {
  for (const Ability *row = abilities; row != abilities + COUNT(abilities); row++)
    if (lacks(gpu, needs, row))
      return false;
  return true;
}

// Adds to the latest error each thing that the device lacks.
static bool can_run(Gpu *gpu, Gpu *needs) {
  if (gpu->queue_family == VK_QUEUE_FAMILY_IGNORED) {
    report(TALLOW_DEVICE_ERROR, "%s it lacks Vulkan 1.2 or a compute queue;", tallow_last_error());
    return false;
  }
  TallowStatus status = TALLOW_OK;
  for (const Ability *row = abilities; row != abilities + COUNT(abilities); row++) {
    if (lacks(gpu, needs, row) && row->capability == NO_CAPABILITY)
      status = report(TALLOW_DEVICE_ERROR, "%s its %s is %u, but the module needs %u;",
                      tallow_last_error(), row->name, *field_of(gpu, row), *field_of(needs, row));
    else if (lacks(gpu, needs, row))
      status = report(TALLOW_DEVICE_ERROR, "%s it lacks %s;", tallow_last_error(), row->name);
  }
  return !status;
}

Features usable_features(Gpu *gpu) {
  Gpu usable = {0};
  for (const Ability *row = abilities; row != abilities + COUNT(abilities); row++)
    *field_of(&usable, row) = *field_of(gpu, row);
  // Alone, this one would forbid the atomics of every kernel.
  usable.features.v12.vulkanMemoryModel &= usable.features.v12.vulkanMemoryModelDeviceScope;
  return usable.features;
}

bool is_same_gpu(Gpu *x, Gpu *y) {
  bool is_same = memcmp(x->v11.deviceUUID, y->v11.deviceUUID, VK_UUID_SIZE) == 0 &&
                 memcmp(x->v11.driverUUID, y->v11.driverUUID, VK_UUID_SIZE) == 0 &&
                 x->v11.maxMemoryAllocationSize == y->v11.maxMemoryAllocationSize;
  for (const Ability *row = abilities; row != abilities + COUNT(abilities); row++)
    is_same &= *field_of(x, row) == *field_of(y, row);
  return is_same;
}

//===- The choice -----------------------------------------------------------------------------===//

static int rank_of(const Gpu *gpu) {
  static const VkPhysicalDeviceType rising[] = {
      VK_PHYSICAL_DEVICE_TYPE_CPU, VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU,
      VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU, VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU};
  int rank = COUNT(rising);
  while (rank && rising[rank - 1] != gpu->properties.deviceType)
    rank--;
  return rank;
}

static bool is_wanted(const Gpu *gpu, uint32_t position) {
  const char *wanted = getenv("TALLOW_VULKAN_DEVICE");
  if (!wanted || !*wanted)
    return true;
  bool is_position = strlen(wanted) <= 2 && !wanted[strspn(wanted, "0123456789")];
  if (is_position ? strtoul(wanted, NULL, 10) == position
                  : strcasestr(gpu->properties.deviceName, wanted) != NULL)
    return true;
  report(TALLOW_DEVICE_ERROR, "%s TALLOW_VULKAN_DEVICE asks for '%s';", tallow_last_error(),
         wanted);
  return false;
}

TallowStatus choose_gpu(Vulkan *v, const GpuCode *code) {
  VkPhysicalDevice handles[MAX_GPUS];
  uint32_t count = MAX_GPUS;
  TallowStatus status = check_result(
      v, v->vk.EnumeratePhysicalDevices(v->instance, &count, handles), "list its devices");
  if (status)
    return status;
  Gpu needs = needs_of(code);
  report(TALLOW_DEVICE_ERROR, "no Vulkan device can run the module:%s",
         count ? "" : " the installed drivers find none");
  for (uint32_t i = 0; i < count; i++) {
    Gpu gpu;
    status = describe(v, handles[i], &gpu);
    if (status)
      return status;
    report(TALLOW_DEVICE_ERROR, "%s\n  %u, %s:", tallow_last_error(), i, gpu.properties.deviceName);
    if (is_wanted(&gpu, i) && can_run(&gpu, &needs) &&
        (!v->gpu.handle || rank_of(&gpu) > rank_of(&v->gpu)))
      v->gpu = gpu;
  }
  return v->gpu.handle ? TALLOW_OK : TALLOW_DEVICE_ERROR;
}
