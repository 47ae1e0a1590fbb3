// Raw access to the bytes behind `dense_resource<NAME>` attributes, which the MLIR C API lacks.
#ifndef TALLOW_SHIM_RESOURCES_H
#define TALLOW_SHIM_RESOURCES_H

#include <mlir-c/IR.h>

#ifdef __cplusplus
extern "C" {
#endif

// Null unless `attr` is a dense resource. A context keeps names unique, so a second module that is
// parsed into it with the same NAME gets NAME_1. The text lives as long as the context.
const char *resource_name(MlirAttribute attr);

// The bytes of a dense resource. `data` is null if it has none, or if `attr` is something else.
MlirStringRef resource_bytes(MlirAttribute attr);

// Gives a dense resource its bytes, without a copy: they must outlive every use of the attribute.
void attach_resource(MlirAttribute attr, const void *data, size_t bytes);

// The same resource as `attr` under another shaped type, such as one with signless elements.
MlirAttribute retype_resource(MlirAttribute attr, MlirType type);

#ifdef __cplusplus
}
#endif

#endif
