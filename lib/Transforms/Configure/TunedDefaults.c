// Sorts a GPU's kernels into classes, and gives a kernel the config that was tuned for its class.
#include "Dialect/Tallow/Attributes.h"
#include "Target/Description/Tuned.h"
#include "Transforms/Configure/Configurer.h"

#include <string.h>

enum { LARGEST_CLASS = 1 << 30 };

// Sizes that round up to the same power of two are alike.
static const char *size_class(Builder *b, int64_t size) {
  return size == DYNAMIC ? "?" : format(b, "%d", power_of_two(size, 1, LARGEST_CLASS));
}

// The size of a head decides how much shared memory attention needs, so it is kept as it is.
static const char *describe_matmuls(Builder *b, Ops contractions) {
  MatmulShape s = matmul_shape(b, contractions.at[0]);
  const char *k = size_class(b, s.k);
  if (contractions.count > 1)
    k = format(b, "%ld value=%ld", s.k, matmul_shape(b, contractions.at[1]).n);
  const char *lhs = type_text(b, loaded_type(b, s.g.operands.at[0]));
  const char *rhs = type_text(b, loaded_type(b, s.g.operands.at[1]));
  return format(b, "%s %s batch=%s m=%s n=%s k=%s", lhs, rhs, size_class(b, s.batch),
                size_class(b, s.m), size_class(b, s.n), k);
}

static const char *describe_loops(Builder *b, MlirOperation kernel) {
  MlirValue stored = kernel_results(b, kernel).at[0];
  Ints shape = shape_of(b, stored);
  Values arguments = arguments_of(b, body_of(kernel));
  int64_t read = 0;
  for (int i = 0; i < arguments.count && read != DYNAMIC; i++) {
    int64_t count = is_tensor(arguments.at[i]) ? element_count(b, arguments.at[i]) : 0;
    read = count == DYNAMIC || count > read ? count : read;
  }
  return format(b, "%s results=%s row=%s read=%s ops=%s", type_text(b, element_of(stored)),
                size_class(b, element_count(b, stored)),
                size_class(b, shape.count ? shape.at[shape.count - 1] : 1), size_class(b, read),
                size_class(b, ops_under(b, kernel).count));
}

const char *kernel_class(Builder *b, MlirOperation kernel, const Chip *chip) {
  Config plain = {0};
  if (!try_config((Configurer){b, .chip = chip, kernel}, &plain) || plain.kind == LOOPS_KERNEL)
    return NULL;
  Ops contractions = contractions_in(b, ops_in(b, body_of(kernel)));
  return format(b, "%s %s%s%s%s%s", kernel_kinds[plain.kind],
                plain.instruction > FMA ? "tensor-cores " : "",
                plain.group_order == INTERLEAVED ? "interleaved " : "",
                plain.split_k ? "split " : "", plain.transpose_block > 1 ? "transposed " : "",
                contractions.count ? describe_matmuls(b, contractions) : describe_loops(b, kernel));
}

typedef struct {
  MlirOperation kernel;
  const TunedConfig *row;
  Config config;
} Reading;

static void read_row(Builder *b, void *data) {
  Reading *reading = data;
  set_attr(reading->kernel, ATTR_CONFIG, parse_attr(b, reading->row->config));
  reading->config = read_config(b, reading->kernel);
}

// A row that the rules no longer accept is passed over.
static void use_tuned_config(Builder *b, MlirOperation kernel, const Chip *chip) {
  const char *class = NULL;
  for (const TunedConfig *row = tuned_configs; row->chip; row++) {
    if (strcmp(row->chip, chip->name) != 0)
      continue;
    class = class ? class : kernel_class(b, kernel, chip);
    if (!class || strcmp(row->kernels, class) != 0)
      continue;
    Reading reading = {kernel, row};
    bool is_read = attempt_quietly(b, read_row, &reading);
    mlirOperationRemoveAttributeByName(kernel, string_ref(ATTR_CONFIG));
    if (is_read && try_config((Configurer){b, .chip = chip, kernel}, &reading.config))
      write_config(b, kernel, &reading.config);
    return;
  }
}

void use_tuned_configs(Builder *b, MlirOperation module, const Chip *chip) {
  Ops kernels = kernels_in(b, module);
  for (int i = 0; i < kernels.count; i++)
    if (!get_attr(kernels.at[i], ATTR_CONFIG).ptr)
      use_tuned_config(b, kernels.at[i], chip);
}
