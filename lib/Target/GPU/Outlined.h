// A kernel from tallow-gpu-outline-loops, while it is being emitted.
#ifndef TALLOW_TARGET_GPU_OUTLINED_H
#define TALLOW_TARGET_GPU_OUTLINED_H

#include "Target/GPU/ReductionGroup.h"

typedef struct {
  MlirOperation op;
  const Index *extent;
  bool is_independent;  // each of its iterations has its own part of every updated tensor
  const Index *counter; // if its iterations are spread over the threads
} OuterLoop;

typedef struct Outlined {
  MlirOperation region;
  Ops updates; // every access to a tensor that the kernel writes
  // The counted loops that hold them all, and carry only tensors. Outermost first.
  LIST(OuterLoop) loops;
  ReductionGroup group;
  MlirOperation scan;   // which the group runs together; or null
  const Buffer *accs;   // of a scan whose rows are shared by several groups: one for each
  const Buffer *claims; // of a scatter that replaces: the last iteration to write each element
  bool is_scatter;
} Outlined;

const Index *trip_count(Emitter *e, MlirOperation loop); // of an scf.for from 0 in steps of 1

//===- Scan.c ---------------------------------------------------------------------------------===//

// Opens the grid, or says that the scan is too short for a reduction group.
bool open_scan(GpuKernel *k, const Index *rows);
void emit_scan(GpuKernel *k, MlirOperation loop);

//===- Scatter.c ------------------------------------------------------------------------------===//

// Whether every iteration of the outer loops writes one element, in a way that atomics can order.
bool is_scatter(GpuKernel *k);
void begin_scatter(GpuKernel *k);
void emit_scattered_insert(GpuKernel *k, MlirOperation insert, Indices at);

#endif
