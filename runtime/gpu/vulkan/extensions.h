// What the driver uses of the extensions that are newer than Debian 12's Vulkan headers. The names
// are its own, so that newer headers do not clash with them.
#ifndef TALLOW_RUNTIME_GPU_VULKAN_EXTENSIONS_H
#define TALLOW_RUNTIME_GPU_VULKAN_EXTENSIONS_H

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#define MATRIX_EXTENSION "VK_KHR_cooperative_matrix"
#define BF16_EXTENSION "VK_KHR_shader_bfloat16"

enum {
  STRUCTURE_BF16_FEATURES = 1000141000,
  STRUCTURE_MATRIX_FEATURES = 1000506000,
  STRUCTURE_MATRIX_PROPERTIES = 1000506001,
};
enum { COMPONENT_F16 = 0, COMPONENT_F32 = 1, COMPONENT_BF16 = 1000141000 }; // VkComponentTypeKHR
enum { SCOPE_SUBGROUP = 3 };                                                // VkScopeKHR

typedef struct { // VkPhysicalDeviceCooperativeMatrixFeaturesKHR
  uint32_t sType;
  void *pNext;
  VkBool32 cooperativeMatrix, cooperativeMatrixRobustBufferAccess;
} MatrixFeatures;

typedef struct { // VkPhysicalDeviceShaderBfloat16FeaturesKHR
  uint32_t sType;
  void *pNext;
  VkBool32 shaderBFloat16Type, shaderBFloat16DotProduct, shaderBFloat16CooperativeMatrix;
} Bf16Features;

typedef struct { // VkCooperativeMatrixPropertiesKHR
  uint32_t sType;
  void *pNext;
  uint32_t MSize, NSize, KSize;
  uint32_t AType, BType, CType, ResultType;
  VkBool32 saturatingAccumulation;
  uint32_t scope;
} MatrixProperties;

// vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR
typedef VkResult(VKAPI_PTR *ListMatrices)(VkPhysicalDevice device, uint32_t *count,
                                          MatrixProperties *properties);

#endif
