// The mock driver's graphs, which are chains of kernels.
#include "Driver.h"

#include <stdlib.h>

struct CUgraphNode_st {
  Launch launch;
  CUgraphNode next;
  CUgraphNode original; // in an executable graph: the node that this is a copy of
};

struct CUgraph_st {
  CUgraphNode first, last;
};

struct CUgraphExec_st {
  struct CUgraph_st copy;
};

void add_node(CUgraph graph, const Launch *launch) {
  CUgraphNode node = calloc(1, sizeof *node);
  node->launch = *launch;
  *(graph->first ? &graph->last->next : &graph->first) = node;
  graph->last = node;
}

CUresult cuGraphCreate(CUgraph *phGraph, unsigned flags) {
  CUresult result = enter();
  if (!result && flags)
    result = refuse(CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
  *phGraph = result ? NULL : calloc(1, sizeof **phGraph);
  return leave(result);
}

CUresult cuGraphAddKernelNode(CUgraphNode *phGraphNode, CUgraph hGraph,
                              const CUgraphNode *dependencies, size_t numDependencies,
                              const CUDA_KERNEL_NODE_PARAMS *nodeParams) {
  Launch launch;
  CUresult result = enter();
  if (!result && (numDependencies ? dependencies[0] : NULL) != hGraph->last)
    result = refuse(CUDA_ERROR_INVALID_VALUE, "a kernel would run beside the one before it");
  result = result ? result : read_launch(nodeParams, &launch);
  if (!result) {
    add_node(hGraph, &launch);
    *phGraphNode = hGraph->last;
  }
  return leave(result);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *phGraphExec, CUgraph hGraph,
                                     unsigned long long flags) {
  CUresult result = enter();
  if (result || flags)
    return leave(result ? result : refuse(CUDA_ERROR_NOT_SUPPORTED, "no flag is mocked"));
  CUgraphExec executable = *phGraphExec = calloc(1, sizeof *executable);
  for (CUgraphNode node = hGraph->first; node; node = node->next) {
    add_node(&executable->copy, &node->launch);
    executable->copy.last->original = node;
  }
  mock_counters.graphs_built++;
  return leave(CUDA_SUCCESS);
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode,
                                        const CUDA_KERNEL_NODE_PARAMS *nodeParams) {
  CUresult result = enter();
  CUgraphNode node = hGraphExec->copy.first;
  while (node && node->original != hNode)
    node = node->next;
  if (!result && !node)
    result = refuse(CUDA_ERROR_INVALID_VALUE, "the node is not one of this graph's");
  mock_counters.graph_updates++;
  return leave(result ? result : read_launch(nodeParams, &node->launch));
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream) {
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  if (!cuStreamIsCapturing(hStream, &capture) && capture)
    return refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a graph's launch cannot be captured");
  CUresult result = enter();
  for (CUgraphNode node = hGraphExec->copy.first; node && !result; node = node->next)
    result = queue_launch(hStream, &node->launch);
  mock_counters.graph_launches++;
  return leave(result);
}

CUresult cuGraphDestroy(CUgraph hGraph) {
  CUresult result = enter();
  for (CUgraphNode node = hGraph->first, next = NULL; node; node = next) {
    next = node->next;
    free(node);
  }
  free(hGraph);
  return leave(result);
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec) { return cuGraphDestroy(&hGraphExec->copy); }
