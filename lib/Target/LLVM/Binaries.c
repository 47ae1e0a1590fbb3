// Writes the object of each gpu.binary to a file.
#include "Support/Inspect.h"
#include "Target/LLVM/SharedObject.h"

#include <errno.h>
#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/Dialect/GPU.h>
#include <stdio.h>
#include <string.h>

enum { ASSEMBLY = 2 }; // the format of an object that is PTX

void write_binaries(Builder *b, Ops binaries, const char *shared_object) {
  int stem = (int)strlen(shared_object);
  if (stem >= 3 && strcmp(shared_object + stem - 3, ".so") == 0)
    stem -= 3;
  for (int i = 0; i < binaries.count; i++) {
    MlirAttribute object = mlirArrayAttrGetElement(get_attr(binaries.at[i], "objects"), 0);
    MlirStringRef code = mlirGPUObjectAttrGetObject(object);
    const char *path = format(b, "%.*s.%d.%s", stem, shared_object, i,
                              mlirGPUObjectAttrGetFormat(object) == ASSEMBLY ? "ptx" : "spv");
    FILE *file = fopen(path, "wb");
    bool is_written = file && fwrite(code.data, 1, code.length, file) == code.length;
    if ((file && fclose(file) != 0) || !is_written)
      fail(b, "cannot write %s: %s", path, strerror(errno));
  }
}
