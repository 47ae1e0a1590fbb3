// Builds graphs from runs of launches, and keeps their arguments up to date.
//
// They are built node by node rather than captured, since PyTorch's default stream cannot capture.
#include "gpu/cuda/graphs.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
  CUgraphNode handle;
  Command launch; // as the executable graph has it, with its own argument buffer
} Node;

typedef struct Graph {
  uint64_t last_use;
  int64_t place, count;
  CUgraph source;         // its nodes name those of the executable one
  CUgraphExec executable; // null until the run is seen again
  Node nodes[];
} Graph;

// The result points into `launch`.
static KernelNode describe(const CudaContext *c, const Command *launch) {
  const TallowGpuKernel *kernel = &c->library->kernels[launch->kernel];
  return (KernelNode){c->functions[launch->kernel],
                      {(unsigned)launch->groups, 1, 1},
                      {(unsigned)kernel->threads, 1, 1},
                      (unsigned)kernel->shared_bytes,
                      .parameters = (void **)&launch->host};
}

CUresult launch_one_by_one(const CudaContext *c, Run run, CUstream stream) {
  CUresult result = 0;
  for (int64_t i = 0; i < run.count && !result; i++) {
    KernelNode k = describe(c, &run.launches[i]);
    result = c->driver.launch(k.function, k.grid[0], 1, 1, k.block[0], 1, 1, k.shared_bytes, stream,
                              k.parameters, NULL);
  }
  return result;
}

static Graph *new_graph(Run run, int64_t place) {
  size_t bytes = sizeof(Graph) + (size_t)run.count * sizeof(Node);
  size_t argument_bytes = 0;
  for (int64_t i = 0; i < run.count; i++)
    argument_bytes += (size_t)run.launches[i].bytes;
  Graph *graph = calloc(1, bytes + argument_bytes);
  if (!graph)
    return NULL;
  *graph = (Graph){.place = place, run.count};
  for (int64_t i = 0; i < run.count; i++) {
    graph->nodes[i].launch = run.launches[i];
    graph->nodes[i].launch.host = (char *)graph + bytes;
    bytes += (size_t)run.launches[i].bytes;
  }
  return graph;
}

// The driver keeps what it needs for launches that are still running.
static void free_graph(const CudaContext *c, Graph **graph) {
  if (*graph && (*graph)->executable)
    c->driver.destroy_executable((*graph)->executable);
  if (*graph && (*graph)->source)
    c->driver.destroy_graph((*graph)->source);
  free(*graph);
  *graph = NULL;
}

void free_graphs(const CudaContext *c, GraphCache *cache) {
  for (int i = 0; i < KEPT_GRAPHS; i++)
    free_graph(c, &cache->graphs[i]);
}

static bool has_kernels_of(const Graph *graph, Run run, int64_t place) {
  bool is_same = graph && graph->place == place && graph->count == run.count;
  for (int64_t i = 0; i < run.count && is_same; i++)
    is_same = graph->nodes[i].launch.kernel == run.launches[i].kernel;
  return is_same;
}

// Says whether the launch differs from the node's.
static bool adopt_arguments(Node *node, const Command *launch) {
  bool differs = node->launch.groups != launch->groups ||
                 memcmp(node->launch.host, launch->host, (size_t)launch->bytes) != 0;
  node->launch.groups = launch->groups;
  memcpy(node->launch.host, launch->host, (size_t)launch->bytes);
  return differs;
}

static CUresult build(const CudaContext *c, Graph *graph, Run run) {
  CUresult result = c->driver.create_graph(&graph->source, 0);
  for (int64_t i = 0; i < run.count && !result; i++) {
    Node *node = &graph->nodes[i];
    adopt_arguments(node, &run.launches[i]);
    KernelNode kernel = describe(c, &node->launch);
    result = c->driver.add_node(&node->handle, graph->source, i ? &node[-1].handle : NULL, i > 0,
                                &kernel);
  }
  return result ? result : c->driver.instantiate(&graph->executable, graph->source, 0);
}

static CUresult update(const CudaContext *c, Graph *graph, Run run) {
  CUresult result = 0;
  for (int64_t i = 0; i < run.count && !result; i++) {
    Node *node = &graph->nodes[i];
    if (!adopt_arguments(node, &run.launches[i]))
      continue;
    KernelNode kernel = describe(c, &node->launch);
    result = c->driver.update_node(graph->executable, node->handle, &kernel);
  }
  return result;
}

static uint64_t last_use(const Graph *graph) { return graph ? graph->last_use : 0; }

CUresult launch_cached(const CudaContext *c, GraphCache *cache, Run run, int64_t place,
                       CUstream stream) {
  Graph **oldest = cache->graphs;
  for (Graph **entry = cache->graphs; entry != cache->graphs + KEPT_GRAPHS; entry++) {
    Graph *graph = *entry;
    oldest = last_use(graph) < last_use(*oldest) ? entry : oldest;
    if (!has_kernels_of(graph, run, place))
      continue;
    graph->last_use = ++cache->clock;
    CUresult result = (graph->executable ? update : build)(c, graph, run);
    result = result ? result : c->driver.launch_graph(graph->executable, stream);
    if (result)
      free_graph(c, entry);
    return result;
  }
  // Building a graph costs as much as many launches, so a run that comes only once gets none.
  free_graph(c, oldest);
  *oldest = new_graph(run, place);
  if (*oldest)
    (*oldest)->last_use = ++cache->clock;
  return launch_one_by_one(c, run, stream);
}
