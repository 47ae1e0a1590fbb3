// Lays the tasks of several jobs end to end.
#include "cpu/launch_group.h"

#include <string.h>

enum {
  // For each thread: with more of both, waiting for the last task costs little.
  FEW_TASKS = 4,
  FEW_CYCLES = 200000,
  MOST_WEIGHT = 1024,
};

bool gains_from_group(const Job *job, int threads) {
  return job->tasks < (int64_t)FEW_TASKS * threads ||
         job->tasks < (int64_t)FEW_CYCLES * threads / job->cost;
}

bool launch_group_add(LaunchGroup *group, Job job, int64_t argument_bytes) {
  if (job.tasks <= 0)
    return true;
  if (group->count == MAX_GROUP_JOBS ||
      argument_bytes > GROUP_ARGUMENT_BYTES - group->argument_bytes)
    return false;
  if (argument_bytes)
    job.arguments =
        memcpy(group->arguments + group->argument_bytes, job.arguments, (size_t)argument_bytes);
  group->argument_bytes += argument_bytes;
  group->jobs[group->count++] = job;
  return true;
}

// How many of a member's tasks start ahead of this one of the group's.
static int64_t tasks_before(const GroupMember *member, int64_t task) {
  task = task < member[1].first ? task : member[1].first;
  return task > member->first ? (task - member->first + member->weight - 1) / member->weight : 0;
}

static const char *run_members(const void *members, int64_t begin, int64_t end, void *scratch) {
  const GroupMember *member = members;
  while (member[1].first <= begin)
    member++;
  for (; member->first < end; member++) {
    int64_t from = tasks_before(member, begin);
    int64_t to = tasks_before(member, end);
    const char *error = from < to ? member->kernel(member->arguments, from, to, scratch) : NULL;
    if (error)
      return error;
  }
  return NULL;
}

// A dearer task counts as several of the cheapest, so that equal ranges are equal work.
Job launch_group_take(LaunchGroup *group) {
  int count = group->count;
  group->count = 0;
  group->argument_bytes = 0;
  if (count <= 1)
    return count ? group->jobs[0] : (Job){.cost = 1};
  Job all = group->jobs[0];
  for (int i = 1; i < count; i++) {
    const Job *job = &group->jobs[i];
    all.cost = job->cost < all.cost ? job->cost : all.cost;
    if (all.scratch_bytes < job->scratch_bytes)
      all.scratch_bytes = job->scratch_bytes;
  }
  all.tasks = 0;
  for (int i = 0; i < count; i++) {
    const Job *job = &group->jobs[i];
    int64_t weight = job->cost / all.cost < MOST_WEIGHT ? job->cost / all.cost : MOST_WEIGHT;
    group->members[i] = (GroupMember){job->kernel, job->arguments, all.tasks, weight};
    all.tasks += job->tasks * weight;
  }
  group->members[count].first = all.tasks;
  all.kernel = run_members;
  all.arguments = group->members;
  return all;
}
