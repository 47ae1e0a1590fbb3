// Opens the Vulkan loader at run time, creates an instance, and puts its errors into words.
#include "gpu/vulkan/context.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LOADER "libvulkan.so.1"

static const struct {
  const char *name;
  size_t offset;
} symbols[] = {
#define ROW(name) {"vk" #name, offsetof(Functions, name)},
    VULKAN_FUNCTIONS(ROW)
#undef ROW
};

static const struct {
  VkResult result;
  TallowStatus status;
  const char *text;
} failures[] = {
    {VK_ERROR_OUT_OF_HOST_MEMORY, TALLOW_OUT_OF_MEMORY, "the host is out of memory"},
    {VK_ERROR_OUT_OF_DEVICE_MEMORY, TALLOW_OUT_OF_MEMORY, "the device is out of memory"},
    {VK_ERROR_DEVICE_LOST, TALLOW_DEVICE_ERROR,
     "the device was lost, as it is when a kernel faults or outlasts the driver's watchdog"},
    {VK_ERROR_INCOMPATIBLE_DRIVER, TALLOW_DEVICE_ERROR,
     "no Vulkan driver is installed (Debian's mesa-vulkan-drivers has one that needs no GPU)"},
    {VK_ERROR_INITIALIZATION_FAILED, TALLOW_DEVICE_ERROR, "no driver could start a device"},
    {VK_ERROR_LAYER_NOT_PRESENT, TALLOW_DEVICE_ERROR,
     "a layer is not installed (TALLOW_VULKAN_VALIDATE needs Debian's vulkan-validationlayers)"},
};

TallowStatus check_result(Vulkan *v, VkResult result, const char *action) {
  if (result == VK_ERROR_DEVICE_LOST)
    v->is_lost = true;
  char *complaint = atomic_exchange(&v->complaint, NULL);
  if (complaint) {
    report(TALLOW_DEVICE_ERROR, "Vulkan's validation layer objects: %s", complaint);
    free(complaint);
    return TALLOW_DEVICE_ERROR;
  }
  if (result >= VK_SUCCESS)
    return TALLOW_OK;
  for (int i = 0; i < COUNT(failures); i++)
    if (failures[i].result == result)
      return report(failures[i].status, "Vulkan cannot %s: %s", action, failures[i].text);
  return report(TALLOW_DEVICE_ERROR, "Vulkan cannot %s: VkResult %d", action, result);
}

// The message is printed too, since one that comes while a module is freed can fail no call.
static VkBool32 note_complaint(VkDebugUtilsMessageSeverityFlagBitsEXT severity,
                               VkDebugUtilsMessageTypeFlagsEXT types,
                               const VkDebugUtilsMessengerCallbackDataEXT *data, void *user) {
  (void)severity;
  (void)types;
  (void)fprintf(stderr, "%s\n", data->pMessage);
  char *none = NULL;
  char *copy = strdup(data->pMessage);
  if (!atomic_compare_exchange_strong(&((Vulkan *)user)->complaint, &none, copy))
    free(copy);
  return VK_FALSE;
}

static TallowStatus open_loader(Vulkan *v) {
  v->library = dlopen(LOADER, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (!v->library)
    return report(TALLOW_DEVICE_ERROR, "the Vulkan loader is missing (Debian's libvulkan1): %s",
                  dlerror());
  for (int i = 0; i < COUNT(symbols); i++) {
    void *function = dlsym(v->library, symbols[i].name);
    if (!function)
      return report(TALLOW_DEVICE_ERROR, LOADER " is older than Vulkan 1.2: it lacks %s",
                    symbols[i].name);
    memcpy((char *)&v->vk + symbols[i].offset, (const void *)&function, sizeof function);
  }
  return TALLOW_OK;
}

static TallowStatus watch_validation(Vulkan *v) {
  VkDebugUtilsMessengerCreateInfoEXT info = {
      VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                         VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT |
                     VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT,
      .pfnUserCallback = note_complaint, .pUserData = v};
  PFN_vkCreateDebugUtilsMessengerEXT create =
      (PFN_vkCreateDebugUtilsMessengerEXT)v->vk.GetInstanceProcAddr(
          v->instance, "vkCreateDebugUtilsMessengerEXT");
  return check_result(v, create(v->instance, &info, NULL, &v->messenger), "watch its validation");
}

TallowStatus open_instance(Vulkan *v) {
  TallowStatus status = open_loader(v);
  if (status)
    return status;
  const char *setting = getenv("TALLOW_VULKAN_VALIDATE");
  bool validates = setting && *setting && strcmp(setting, "0") != 0;
  const char *layer = "VK_LAYER_KHRONOS_validation";
  const char *extensions[] = {VK_EXT_DEBUG_UTILS_EXTENSION_NAME,
                              VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME};
  VkValidationFeatureEnableEXT hazards =
      VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT;
  VkValidationFeaturesEXT checks = {VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT,
                                    .enabledValidationFeatureCount = 1,
                                    .pEnabledValidationFeatures = &hazards};
  VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "Tallow",
                                   .apiVersion = VK_API_VERSION_1_2};
  VkInstanceCreateInfo info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                               validates ? &checks : NULL,
                               .pApplicationInfo = &application,
                               .enabledLayerCount = validates,
                               .ppEnabledLayerNames = &layer,
                               .enabledExtensionCount = validates ? COUNT(extensions) : 0,
                               .ppEnabledExtensionNames = extensions};
  VkInstance instance = VK_NULL_HANDLE;
  status = check_result(v, v->vk.CreateInstance(&info, NULL, &instance), "start");
  if (status)
    return status;
  v->instance = instance;
  return validates ? watch_validation(v) : TALLOW_OK;
}

void close_instance(Vulkan *v) {
  if (v->messenger)
    ((PFN_vkDestroyDebugUtilsMessengerEXT)v->vk.GetInstanceProcAddr(
        v->instance, "vkDestroyDebugUtilsMessengerEXT"))(v->instance, v->messenger, NULL);
  if (v->instance)
    v->vk.DestroyInstance(v->instance, NULL);
  if (v->library)
    dlclose(v->library);
  free(v->complaint);
}
