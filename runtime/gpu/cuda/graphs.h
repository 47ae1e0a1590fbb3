// Launches kernels. A run of them that comes again is replayed as a CUDA graph, which costs the
// host one call, and one more for each launch whose addresses or sizes have changed.
#ifndef TALLOW_RUNTIME_GPU_CUDA_GRAPHS_H
#define TALLOW_RUNTIME_GPU_CUDA_GRAPHS_H

#include "gpu/cuda/context.h"

enum { KEPT_GRAPHS = 64 };

// Consecutive commands that are all launches.
typedef struct {
  const Command *launches;
  int64_t count;
} Run;

// `{0}` is an empty one.
typedef struct {
  struct Graph *graphs[KEPT_GRAPHS];
  uint64_t clock;
} GraphCache;

// All three are for a thread that has entered the context.
CUresult launch_one_by_one(const CudaContext *c, Run run, CUstream stream);
// `place` tells apart the runs of one batch.
CUresult launch_cached(const CudaContext *c, GraphCache *cache, Run run, int64_t place,
                       CUstream stream);
void free_graphs(const CudaContext *c, GraphCache *cache);

#endif
