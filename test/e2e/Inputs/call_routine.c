// Calls the first function of a shared object through the runtime's workspace and threads. It needs
// no JSON library, so it can be built for another architecture from Debian's small cross packages.
//
// Standard input has the constants and then the inputs, and standard output gets the results.
// A constant is its bytes. The others are each a TallowTensor, followed by their bytes.
#include "base/memory.h"
#include "base/tensor.h"
#include "cpu/workspace.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

enum { THREADS = 3, MOST_TENSORS = 1024 };

static void require(bool holds, const char *message) {
  if (holds)
    return;
  (void)fprintf(stderr, "call_routine: %s\n", message);
  exit(EXIT_FAILURE);
}

static void read_bytes(void *data, size_t bytes) {
  require(data && fread(data, 1, bytes, stdin) == bytes, "the input is too short");
}

static void read_data(TallowTensor *tensor) {
  tensor->data = allocate_aligned(count_bytes(tensor));
  read_bytes(tensor->data, (size_t)count_bytes(tensor));
}

int main(int argc, char **argv) {
  require(argc == 2, "it takes the path of a shared object");
  void *code = dlopen(argv[1], RTLD_NOW);
  require(code, dlerror());
  const TallowLibrary *library = dlsym(code, TALLOW_LIBRARY_SYMBOL);
  const TallowRoutine *prepare = &library->functions->prepare, *routine = &library->functions->main;
  require(prepare->result_count + routine->input_count + routine->result_count <= MOST_TENSORS,
          "there are too many tensors");

  static TallowTensor constants[MOST_TENSORS];
  TallowTensor *inputs = constants + prepare->result_count;
  TallowTensor *results = inputs + routine->input_count;
  for (int64_t i = 0; i < prepare->result_count; i++) {
    constants[i] = tensor_for(&prepare->results[i]);
    read_data(&constants[i]);
  }
  for (int64_t i = 0; i < routine->input_count; i++) {
    read_bytes(&inputs[i], sizeof inputs[i]);
    read_data(&inputs[i]);
  }
  TallowStatus status = run_on_cpu(new_workspace(), routine, NULL, constants, inputs, results,
                                   &(TallowCallOptions){THREADS});
  require(!status, tallow_last_error());
  for (int64_t i = 0; i < routine->result_count; i++) {
    (void)fwrite(&results[i], sizeof results[i], 1, stdout);
    (void)fwrite(results[i].data, 1, (size_t)count_bytes(&results[i]), stdout);
  }
  return fflush(stdout) != 0;
}
