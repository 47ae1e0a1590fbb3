// The table of chips. PTX for one of them runs on every later one too, except that of sm_90a.
#include "Target/Description/Chips.h"
#include "Support/Inspect.h"

#include <mlir-c/BuiltinAttributes.h>
#include <strings.h>

static const char DEFAULT_CHIP[] = "sm_80";

static const Chip chips[] = {
    {"sm_75", NO_TENSOR_CORES}, {"sm_80", MMA_SYNC}, {"sm_86", MMA_SYNC}, {"sm_87", MMA_SYNC},
    {"sm_89", MMA_SYNC},        {"sm_90", MMA_SYNC}, {"sm_90a", WGMMA},
};

const Chip *find_chip(Builder *b, MlirOperation module, const char *name) {
  MlirAttribute own = get_attr(module, ATTR_CHIP);
  if (!*name)
    name = own.ptr && mlirAttributeIsAString(own) ? attr_string(own) : DEFAULT_CHIP;
  const char *names = "";
  for (int i = 0; i < COUNT(chips); i++) {
    if (strcasecmp(name, chips[i].name) == 0)
      return &chips[i];
    names = format(b, "%s%s%s", names, i ? ", " : "", chips[i].name);
  }
  fail(b, "there is no chip '%s': the chips are %s, and later GPUs run the code of sm_90", name,
       names);
}
