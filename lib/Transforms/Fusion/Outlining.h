// What the passes that move ops into kernel functions share.
#ifndef TALLOW_TRANSFORMS_FUSION_OUTLINING_H
#define TALLOW_TRANSFORMS_FUSION_OUTLINING_H

#include "Support/Inspect.h"
#include "Support/Map.h"

typedef struct {
  MlirSymbolTable symbols;
  Map names; // by the attribute that holds a kernel's text
  int count;
} KernelTable;

// Runs `step` while `table` is open.
void with_kernel_table(Builder *b, MlirOperation module, KernelTable *table,
                       void (*step)(Builder *b, void *data), void *data);
// Two kernels have the same if they print alike, and their assertions name the same source lines.
MlirAttribute kernel_fingerprint(Builder *b, MlirOperation function);
// Returns the name of `function` or, after erasing it, of its earlier twin.
const char *share_or_name(Builder *b, KernelTable *table, MlirOperation function);

int position_in(Builder *b, Values *list, MlirValue value); // which adds it if need be
bool is_scalar_constant(MlirValue value);                   // these are copied, not passed
// Moves the cursor into the function. Maps `passed` to its arguments, and `copied` to new copies.
Map begin_kernel_body(Builder *b, MlirOperation function, Values passed, Values copied);

//===- OutlineLoops.c -------------------------------------------------------------------------===//

typedef enum { OUTLINE, KEEP_WHOLE, LOOK_INSIDE } LoopChoice;
// It is asked about the outermost loops that touch single elements, and need no new memory.
typedef LoopChoice LoopChooser(Builder *b, MlirOperation loop);

// Each new kernel has its loop in an scf.execute_region.
void outline_loops(Builder *b, MlirOperation module, LoopChooser *choose);

#endif
