// Launches that need no barrier between them, which wait to be shared among the threads as one job.
#ifndef TALLOW_RUNTIME_CPU_LAUNCH_GROUP_H
#define TALLOW_RUNTIME_CPU_LAUNCH_GROUP_H

#include "cpu/thread_pool.h"

enum { MAX_GROUP_JOBS = 64, GROUP_ARGUMENT_BYTES = 16 << 10 };

typedef struct {
  TallowKernel kernel;
  const void *arguments;
  int64_t first, weight; // its tasks among the group's: where they start, and how many each is
} GroupMember;

typedef struct {
  int count;
  int64_t argument_bytes;
  Job jobs[MAX_GROUP_JOBS];
  GroupMember members[MAX_GROUP_JOBS + 1]; // the last has only `first`
  alignas(TALLOW_ALIGNMENT) char arguments[GROUP_ARGUMENT_BYTES];
} LaunchGroup;

// Whether the job alone would leave some of the threads idle for much of its time.
bool gains_from_group(const Job *job, int threads);
// Copies so many bytes of its arguments; with 0, they have to last. False if there is no room.
bool launch_group_add(LaunchGroup *group, Job job, int64_t argument_bytes);
// Empties the group. The job that it gives has to end before the next is added.
Job launch_group_take(LaunchGroup *group);

#endif
