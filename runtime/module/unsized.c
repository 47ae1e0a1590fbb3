// The functions that are reached without their macros, and so without the size of their options.
// Each reads the fields that its options had when it got its macro.
#include "tallow/saving.h"

#define SIZE_THROUGH(Type, field) (offsetof(Type, field) + sizeof(((Type *)0)->field))

static const size_t OPEN_BYTES = SIZE_THROUGH(TallowOpenOptions, skip_weights_checksum);
static const size_t CALL_BYTES = SIZE_THROUGH(TallowCallOptions, stream);
static const size_t SAVE_BYTES = SIZE_THROUGH(TallowSaveOptions, stop);

TallowStatus(tallow_module_open_with)(const char *folder, const TallowOpenOptions *options,
                                      TallowModule **module) {
  return tallow_module_open_sized(folder, options, module, OPEN_BYTES);
}

TallowStatus(tallow_module_start)(TallowModule *module, const TallowCallOptions *options,
                                  const char **device_name) {
  return tallow_module_start_sized(module, options, device_name, CALL_BYTES);
}

TallowStatus(tallow_module_invoke)(TallowModule *module, int64_t function, const DLTensor *inputs,
                                   int64_t input_count, DLManagedTensor **outputs,
                                   const TallowCallOptions *options) {
  return tallow_context_invoke_sized(tallow_module_context(module), function, inputs, input_count,
                                     outputs, options, CALL_BYTES);
}

TallowStatus(tallow_module_call)(TallowModule *module, int64_t function, const TallowTensor *inputs,
                                 int64_t input_count, TallowTensor *results,
                                 const TallowCallOptions *options) {
  return tallow_context_call_sized(tallow_module_context(module), function, inputs, input_count,
                                   results, options, CALL_BYTES);
}

TallowStatus(tallow_module_save)(TallowModule *module, const char *folder,
                                 const TallowSaveOptions *options) {
  return tallow_context_save_sized(tallow_module_context(module), folder, options, SAVE_BYTES);
}

TallowStatus(tallow_save_code)(const char *path, const TallowWeight *weights, int64_t weight_count,
                               const char *folder, const TallowSaveOptions *options) {
  return tallow_save_code_sized(path, weights, weight_count, folder, options, SAVE_BYTES);
}
