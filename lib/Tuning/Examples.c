// Gives each function that is timed its inputs: the caller's, or else made-up ones.
#include "Support/Inspect.h"
#include "Tuning/Tuner.h"

#include <stdlib.h>
#include <string.h>

// A made-up float has a random sign and fraction, and lies between 1/4 and 1/2, so that neither
// infinities nor denormals, which are slow, arise soon.
static const struct {
  int bytes, parts;
  uint64_t fixed_bits, random_bits; // both are zero for integers
} dtypes[] = {
    [TALLOW_BOOL] = {1, 1},
    [TALLOW_I8] = {1, 1},
    [TALLOW_I16] = {2, 1},
    [TALLOW_I32] = {4, 1},
    [TALLOW_I64] = {8, 1},
    [TALLOW_F16] = {2, 1, 0x3400, 0x83ff},
    [TALLOW_BF16] = {2, 1, 0x3e80, 0x807f},
    [TALLOW_F32] = {4, 1, 0x3e800000, 0x807fffff},
    [TALLOW_F64] = {8, 1, 0x3fd0000000000000, 0x800fffffffffffff},
    [TALLOW_COMPLEX64] = {4, 2, 0x3e800000, 0x807fffff},
    [TALLOW_COMPLEX128] = {8, 2, 0x3fd0000000000000, 0x800fffffffffffff},
    [TALLOW_U8] = {1, 1},
    [TALLOW_U16] = {2, 1},
    [TALLOW_U32] = {4, 1},
    [TALLOW_U64] = {8, 1},
    [TALLOW_F8E4M3FN] = {1, 1, 0x30, 0x83},
    [TALLOW_F8E5M2] = {1, 1, 0x30, 0x83},
    [TALLOW_F8E4M3FNUZ] = {1, 1, 0x30, 0x83},
    [TALLOW_F8E5M2FNUZ] = {1, 1, 0x30, 0x83},
    [TALLOW_F8E8M0FNU] = {1, 1, 0x7c, 0x03},
};

int64_t bytes_of(const TallowTensor *tensor) {
  int64_t bytes = (int64_t)dtypes[tensor->dtype].bytes * dtypes[tensor->dtype].parts;
  for (int dim = 0; dim < tensor->rank; dim++)
    if (__builtin_mul_overflow(bytes, tensor->sizes[dim], &bytes))
      return INT64_MAX;
  return bytes;
}

static TallowTensor make_up(Tuner *t, const TallowPort *port, const char *name, int integer) {
  TallowTensor tensor = {NULL, port->dtype, port->rank};
  for (int dim = 0; dim < port->rank; dim++) {
    tensor.sizes[dim] = port->sizes[dim];
    if (port->sizes[dim] == TALLOW_DYNAMIC)
      fail(t->b, "cannot tune without an example of the input '%s', since its shape is dynamic",
           name);
  }
  int64_t bytes = bytes_of(&tensor);
  char *data = allocate(t->b, (size_t)bytes + TALLOW_ALIGNMENT);
  tensor.data = data += -(uintptr_t)data % TALLOW_ALIGNMENT;
  __typeof__(*dtypes) type = dtypes[port->dtype];
  unsigned short seed[3] = {1};
  for (int64_t at = 0; at < bytes; at += type.bytes) {
    uint64_t random = (uint32_t)jrand48(seed) * UINT64_C(0x100000001);
    uint64_t bits =
        type.fixed_bits ? type.fixed_bits | (random & type.random_bits) : (uint64_t)integer;
    memcpy(data + at, &bits, (size_t)type.bytes);
  }
  return tensor;
}

static bool is_state(const Tuner *t, const char *name) {
  int64_t count = 0;
  const TallowPort *state = tallow_module_state(t->module, &count);
  for (int64_t i = 0; i < count; i++)
    if (strcmp(state[i].name, name) == 0)
      return true;
  return false;
}

static const TallowWeight *find_input(const TallowExample *example, const char *name) {
  for (int64_t i = 0; i < example->input_count; i++)
    if (strcmp(example->inputs[i].name, name) == 0)
      return &example->inputs[i];
  return NULL;
}

// `is_taken` gets a flag for each of the example's inputs that the function has.
static void add_trial(Tuner *t, int64_t function, const TallowExample *example, int integer,
                      bool *is_taken) {
  Builder *b = t->b;
  const TallowRoutine *code = &tallow_module_library(t->module)->functions[function].main;
  Trial trial = {function,
                 code,
                 NEW(b, TallowTensor, code->input_count),
                 NEW(b, TallowTensor, code->result_count),
                 NEW(b, int, code->launch_count),
                 NEW(b, TallowLauncher, code->launch_count),
                 NEW(b, TallowModule *, code->launch_count),
                 NEW(b, bool, code->launch_count)};
  for (int i = 0; i < code->input_count; i++) {
    const TallowPort *port = &code->inputs[i];
    const char *position = format(b, "%d", i);
    const TallowWeight *given = find_input(example, position);
    given = given ? given : find_input(example, port->name);
    if (given) {
      trial.inputs[i] = given->tensor;
      is_taken[given - example->inputs] = true;
    } else if (!is_state(t, port->name)) {
      trial.inputs[i] = make_up(t, port, *port->name ? port->name : position, integer);
    }
  }
  for (int i = 0; i < code->launch_count; i++) {
    int *kernel = &trial.kernels[i];
    for (*kernel = t->kernels.count - 1; *kernel >= 0; --*kernel)
      if (strcmp(attr_string(get_attr(t->kernels.at[*kernel], "sym_name")),
                 code->launches[i].kernel) == 0)
        break;
  }
  PUSH(b, t->trials, trial);
}

static void bind_example(Tuner *t, const TallowExample *example, int integer) {
  int64_t first = 0;
  int64_t end = tallow_module_library(t->module)->function_count;
  if (example->function && tallow_module_find(t->module, example->function, &first))
    fail(t->b, "cannot tune: %s", tallow_last_error());
  bool *is_taken = NEW(t->b, bool, example->input_count);
  for (int64_t function = first; function < (example->function ? first + 1 : end); function++)
    add_trial(t, function, example, integer, is_taken);
  for (int64_t i = 0; i < example->input_count; i++)
    if (!is_taken[i])
      fail(t->b, "cannot tune: the example has '%s', but no input has that name or position",
           example->inputs[i].name);
}

void bind_examples(Tuner *t, int integer) {
  t->trials.count = 0;
  if (!t->options.example_count)
    bind_example(t, &(TallowExample){0}, integer);
  for (int64_t i = 0; i < t->options.example_count; i++)
    bind_example(t, &t->options.examples[i], integer);
}
