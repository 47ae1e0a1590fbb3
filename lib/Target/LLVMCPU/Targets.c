// The table of CPU targets. Code for one row is right on any CPU, and quickest on its own kind.
#include "Target/LLVMCPU/Targets.h"
#include "Support/Inspect.h"

#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>
#include <mlir-c/BuiltinAttributes.h>
#include <string.h>
#include <strings.h>

// The best first. The registers beyond the accumulators hold a row of one operand, and an element
// of the other.
static const Target targets[] = {
    {"avx512", "+avx512bw,", 64, 24, 4},
    {"avx2", "+avx2,", 32, 12, 2},
    {"neon", "+neon,", 16, 24, 4},
    {"generic", "", 16, 12, 2},
};

const Target *find_target(Builder *b, const char *name) {
  char *listed = LLVMGetHostCPUFeatures();
  const char *features = format(b, "%s,", listed);
  LLVMDisposeMessage(listed);
  bool is_host = strcasecmp(name, "host") == 0;
  const char *names = "host";
  for (int i = 0; i < COUNT(targets); i++) {
    if (is_host ? strstr(features, targets[i].feature) != NULL
                : strcasecmp(name, targets[i].name) == 0)
      return &targets[i];
    names = format(b, "%s, %s", names, targets[i].name);
  }
  fail(b, "there is no CPU target '%s': the targets are %s", name, names);
}

const Target *target_of(Builder *b, MlirOperation module) {
  MlirAttribute name = get_attr(module, HINT_TARGET);
  return find_target(b, name.ptr && mlirAttributeIsAString(name) ? attr_string(name) : "host");
}
