// A reduction group is the threads that work together on one row or one reduction. This says how
// they share its elements, and how they combine what each has found.
#ifndef TALLOW_TARGET_GPU_REDUCTIONGROUP_H
#define TALLOW_TARGET_GPU_REDUCTIONGROUP_H

#include "Analysis/Combiner.h"
#include "Target/GPU/Kernel.h"

// The positions that a thread takes at once. Those beyond the end are clamped, and not valid.
typedef struct {
  Indices positions;
  Values are_valid; // one for each run of neighbouring positions
  int run;
} ElementBatch;

typedef struct ReductionGroup {
  int size;          // a power of two
  int spacing;       // between the numbers of its threads
  const Index *unit; // what the group works on. A spare group repeats the last unit
  MlirValue is_needed;
  // Its threads are numbered from 0 in `rank`. Several groups may share a unit, each as one `part`,
  // and then `member` counts through all `members` of them.
  const Index *rank, *part, *member, *members;
  // Passes over one row that use the same batch find its elements in registers.
  const Index *kept_length;
  ElementBatch kept;
} ReductionGroup;

// Opens a grid with a reduction group for each of `units`. The threads of an interleaved group lie
// apart, so that neighbouring threads have neighbouring units.
ReductionGroup open_groups(GpuKernel *k, const Index *units, int size, bool is_interleaved);
// As that, but `parts` groups share each unit.
ReductionGroup open_shared_groups(GpuKernel *k, const Index *units, const Index *parts, int size,
                                  bool is_interleaved);
// How many groups should share a unit of this length, if there are too few units to fill a device.
const Index *part_count(GpuKernel *k, const Index *length, int most);
// The groups that the threads of an open grid form, with no unit.
ReductionGroup group_in_workgroup(GpuKernel *k, int size, int spacing);
// Whether this is the first thread of a group that is needed.
MlirValue is_leader(GpuKernel *k, const ReductionGroup *group);

// How a number of threads go through `length` positions: `runs` runs of `run` in each trip.
typedef struct {
  const Index *length, *trips;
  int run, runs;
} Distribution;

// With null `members`, the grid will have as many threads as one trip needs.
Distribution plan_distribution(GpuKernel *k, const Index *members, const Index *length,
                               bool has_runs);
ElementBatch batch_at(GpuKernel *k, const Distribution *distribution, const Index *member,
                      const Index *members, const Index *trip);
ElementBatch group_batch(GpuKernel *k, ReductionGroup *group, const Distribution *distribution,
                         const Index *trip);

// Gives every thread of each group the combination of their values. The whole workgroup takes part.
MlirValue group_reduce(GpuKernel *k, const ReductionGroup *group, const Combiner *combiner,
                       MlirValue value);

//===- Reduce.c -------------------------------------------------------------------------------===//

const Index *term_count(GpuKernel *k, const Generic *g);
// What the group's share of the terms come to, without the initial value.
MlirValue combine_terms(GpuKernel *k, ReductionGroup *group, const Generic *g, Indices loops);
// The Emitter's `reduce`. It uses `k->group` where the whole workgroup can, and else one thread.
Vals reduce_on_device(Emitter *e, const Generic *g, Indices loops, Vals initial);

#endif
