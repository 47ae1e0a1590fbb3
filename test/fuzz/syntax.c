// Text with torch types and ops is refused with a diagnostic, or prints as text that parses.
#include "Modules.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  MlirModule module = parse_module(data, size);
  if (!module.ptr) {
    check(*reported_errors(), "a refusal has a diagnostic");
    return 0;
  }
  char *printed = print_module(module);
  mlirModuleDestroy(module);
  module = parse_module(printed, strlen(printed));
  check(module.ptr, reported_errors());
  mlirModuleDestroy(module);
  free(printed);
  return 0;
}
