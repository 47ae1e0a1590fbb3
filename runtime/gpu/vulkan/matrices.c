// Chooses, from a device's list, the cooperative matrices that kernels run with.
#include "gpu/vulkan/context.h"

#include <stdlib.h>

static bool has_subgroups_of(const Gpu *gpu, uint32_t size) {
  const VkPhysicalDeviceSubgroupSizeControlPropertiesEXT *range = &gpu->subgroups;
  return size == gpu->v11.subgroupSize ||
         (range->requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT &&
          size >= range->minSubgroupSize && size <= range->maxSubgroupSize);
}

// Its subgroup size is 0 if kernels cannot use such matrices.
static MatrixShape shape_of(const Gpu *gpu, const MatrixProperties *p, uint32_t component) {
  MatrixShape shape = {
      {[TALLOW_MATRIX_M] = p->MSize, [TALLOW_MATRIX_N] = p->NSize, [TALLOW_MATRIX_K] = p->KSize},
      p->MSize * p->NSize / TALLOW_MATRIX_LANE_ACCS};
  bool suits = p->AType == component && p->BType == component && p->CType == COMPONENT_F32 &&
               p->ResultType == COMPONENT_F32 && !p->saturatingAccumulation &&
               p->scope == SCOPE_SUBGROUP && has_subgroups_of(gpu, shape.subgroup_size);
  for (int i = 0; i < COUNT(shape.sizes); i++)
    suits &= shape.sizes[i] == 8 || shape.sizes[i] == 16;
  return suits ? shape : (MatrixShape){0};
}

static uint32_t volume_of(MatrixShape shape) {
  return shape.subgroup_size * shape.sizes[TALLOW_MATRIX_K];
}

static void keep_larger(MatrixShape *best, MatrixShape other) {
  if (volume_of(other) > volume_of(*best))
    *best = other;
}

void find_matrices(Vulkan *v, Gpu *gpu) {
  ListMatrices list = (ListMatrices)v->vk.GetInstanceProcAddr(
      v->instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
  uint32_t count = 0;
  if (!gpu->features.matrices.cooperativeMatrix || !list || list(gpu->handle, &count, NULL))
    return;
  MatrixProperties *all = new_array(count, sizeof *all);
  for (uint32_t i = 0; all && i < count; i++)
    all[i].sType = STRUCTURE_MATRIX_PROPERTIES;
  if (all && list(gpu->handle, &count, all) >= VK_SUCCESS)
    for (uint32_t i = 0; i < count; i++) {
      keep_larger(&gpu->f16_matrices, shape_of(gpu, &all[i], COMPONENT_F16));
      keep_larger(&gpu->bf16_matrices, shape_of(gpu, &all[i], COMPONENT_BF16));
    }
  free(all);
}

const MatrixShape *matrices_for(Gpu *gpu, Binary binary, uint32_t threads) {
  Gpu needs = {.properties.limits.maxComputeSharedMemorySize = TALLOW_MATRIX_SHARED_BYTES,
               .features.subgroups = {.subgroupSizeControl = true, .computeFullSubgroups = true}};
  note_capabilities(binary, &needs);
  const MatrixShape *shape =
      needs.features.bf16.shaderBFloat16Type ? &gpu->bf16_matrices : &gpu->f16_matrices;
  bool runs = needs.features.matrices.cooperativeMatrix && shape->subgroup_size &&
              threads <= shape->subgroup_size * gpu->subgroups.maxComputeWorkgroupSubgroups &&
              has_all(gpu, &needs);
  return runs ? shape : NULL;
}
