// A mock of libcuda.so.1. It is compiled against NVIDIA's own cuda.h, so it has the real names and
// prototypes, and it refuses what the real driver's manual forbids.
#ifndef TALLOW_TEST_DRIVER_H
#define TALLOW_TEST_DRIVER_H

#include "Machine.h"

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

// Every entry point runs between `enter` and `leave`, which hold the driver's one lock.
CUresult enter(void); // an error unless the thread has a context
CUresult leave(CUresult result);
// Gives `code`, and keeps the reason for cuGetErrorString.
CUresult refuse(CUresult code, const char *format, ...) __attribute__((format(printf, 2, 3)));

// Checks the parameters of a launch or of a graph's node, and takes a copy of its arguments.
CUresult read_launch(const CUDA_KERNEL_NODE_PARAMS *parameters, Launch *launch);

// Nothing that is queued runs until someone waits for it, so a missing wait gives wrong results.
CUresult queue_launch(CUstream stream, const Launch *launch);
CUresult finish_all_streams(void); // is refused while a stream captures

void add_node(CUgraph graph, const Launch *launch);

#endif
