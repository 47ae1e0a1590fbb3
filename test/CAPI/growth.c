// Cycles of compiling and freeing, and calls, leave the process no larger. The sanitizers make each
// slow, and find a leak in the first. test/e2e/runtime/test_limits.py has the run of 1,000 cycles.
// RUN: test-growth %t.so %if sanitizers %{ 2 1000 %} %else %{ 50 100000 %}
#include "Check.h"

#include <dirent.h>
#include <malloc.h>

enum {
  WARMING_CYCLES = 10, // which fill MLIR's and LLVM's tables
  LENGTHS = 200,
  HEAP_SLACK = 24 << 10, // for malloc's caches; its smallest block, once in each cycle, is more
  RESIDENT_SLACK = 4 << 20,
};

typedef struct {
  int64_t heap, resident, mappings, descriptors;
} Usage;

static Usage measure(void) {
  struct mallinfo2 heap = mallinfo2();
  Usage usage = {(int64_t)(heap.uordblks + heap.hblkhd)};
  char line[512];
  FILE *file = fopen("/proc/self/status", "r");
  while (fgets(line, sizeof line, file))
    if (strncmp(line, "VmRSS:", strlen("VmRSS:")) == 0)
      usage.resident = 1024 * strtoll(line + strlen("VmRSS:"), NULL, 10);
  CHECK(usage.resident && freopen("/proc/self/maps", "r", file));
  while (fgets(line, sizeof line, file))
    usage.mappings += strchr(line, '/') != NULL;
  (void)fclose(file);
  DIR *descriptors = opendir("/proc/self/fd");
  while (readdir(descriptors))
    usage.descriptors++;
  closedir(descriptors);
  return usage;
}

static void check_no_growth(const char *what, Usage before) {
  Usage after = measure();
  (void)fprintf(stderr, "%s: the heap grew by %lld bytes, and resident memory by %lld\n", what,
                (long long)(after.heap - before.heap),
                (long long)(after.resident - before.resident));
  CHECK(after.mappings == before.mappings && after.descriptors == before.descriptors);
#ifndef __SANITIZE_ADDRESS__ // which holds on to freed memory
  CHECK(after.heap - before.heap <= HEAP_SLACK);
  CHECK(after.resident - before.resident <= RESIDENT_SLACK);
#endif
}

static void cycle(const char *path, long count) {
  for (long i = 0; i < count; i++) {
    TallowModule *module = compile_scaling(path, (float)i);
    call_scaling(module, (float)i, 5, 1);
    tallow_module_free(module);
  }
}

// Between them come calls that are refused.
static void call(TallowModule *module, long count) {
  for (long i = 0; i < count; i++) {
    DLManagedTensor *output = NULL;
    if (i % 10 == 0)
      CHECK(tallow_module_invoke(module, 0, &(DLTensor){.device = {kDLCPU}}, 1, &output, NULL));
    call_scaling(module, 2, 1 + i % LENGTHS, 2);
  }
}

int main(int argc, char **argv) {
  CHECK(argc == 4);
  long cycles = strtol(argv[2], NULL, 10), calls = strtol(argv[3], NULL, 10);
  cycle(argv[1], cycles < WARMING_CYCLES ? 1 : WARMING_CYCLES);
  Usage before = measure();
  cycle(argv[1], cycles);
  check_no_growth("cycles", before);

  TallowModule *module = compile_scaling(argv[1], 2);
  call(module, LENGTHS);
  before = measure();
  call(module, calls);
  check_no_growth("calls", before);
  tallow_module_free(module);
  return EXIT_SUCCESS;
}
