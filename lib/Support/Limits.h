// The limits on what is compiled, which docs/limits.md states, and the checks of some.
#ifndef TALLOW_SUPPORT_LIMITS_H
#define TALLOW_SUPPORT_LIMITS_H

#include <mlir-c/IR.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
  MAX_TEXT_NESTING = 1000, // of brackets, with aliases written out
  MAX_ALIAS_EXPANSION = 1000000,
  MAX_REGION_NESTING = 64, // with calls inlined
  MAX_INLINED_OPS = 1000000,
};

#define MAX_STATIC_BYTES (INT64_C(1) << 40) // of one tensor, and of a function's arena
// Bounds the product of a tensor's nonzero static sizes, even in a view that is never stored, so
// that the back ends can multiply sizes and round them up without overflow.
#define MAX_STATIC_EXTENT (INT64_C(1) << 48)

struct Builder;
void check_shape(struct Builder *b, MlirValue value); // of a builtin tensor

// MLIR's parser and printer recurse without a bound, so text is measured before they see it.
typedef struct {
  int64_t ops; // roughly
  int line;    // where it breaks a limit, or 0
  char message[96];
} Measurement;
Measurement measure_text(MlirStringRef text);
// The length of the mark that some editors put ahead of UTF-8, and that MLIR refuses; or 0.
size_t byte_order_mark(MlirStringRef text);

// MLIR crashes when `malloc` fails as it makes an op. So work is begun only if the memory that it
// may take can be had, which a cap on the process's memory can rule out.
#define OUT_OF_MEMORY "the compiler ran out of memory"
bool has_room_for_ops(int64_t count);
bool has_room_to_transform(MlirOperation root);

#ifdef __cplusplus
}
#endif

#endif
