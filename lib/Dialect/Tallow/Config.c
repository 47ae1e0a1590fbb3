// Converts between a Config and its attribute, by one table of keys.
#include "Dialect/Tallow/Config.h"
#include "Dialect/Tallow/Attributes.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <string.h>

const char *const kernel_kinds[] = {
    [ELEMENTWISE_KERNEL] = "elementwise",
    [PACK_KERNEL] = "pack",
    [REDUCTION_KERNEL] = "reduction",
    [ROWS_KERNEL] = "rows",
    [CONTRACTION_KERNEL] = "contraction",
    [WINOGRAD_KERNEL] = "winograd",
    [DEPTHWISE_KERNEL] = "depthwise",
    [SPARSE_KERNEL] = "sparse",
    [ATTENTION_KERNEL] = "attention",
    [GEMV_KERNEL] = "gemv",
    [DECODE_ATTENTION_KERNEL] = "decode_attention",
    [LOOPS_KERNEL] = "loops",
    NULL,
};

#define FIELD(field) .offset = offsetof(Config, field)
#define NAMES(...)                                                                                 \
  .names = (const char *const[]) { NULL, __VA_ARGS__, NULL }

// The bounds keep generated code, and the time to compile it, within reason.
static const struct {
  const char *name;
  size_t offset;
  int most;
  const char *const *names;
} keys[] = {
    {"kind", FIELD(kind), .names = kernel_kinds},
    {"instruction", FIELD(instruction),
     NAMES("fma", "mma", "wgmma", "portable", "vpmaddwd", "vpmaddubsw", "vpdpbusd", "sdot",
           "usdot")},
    {"cooperative_matrices", FIELD(cooperative_matrices), NAMES("preferred", "unused")},
    {"mr", FIELD(tile.mr), .most = 128},
    {"nr", FIELD(tile.nr), .most = 256},
    {"kc", FIELD(tile.kc), .most = 1 << 20},
    {"pv_mr", FIELD(pv_tile.mr), .most = 128},
    {"pv_nr", FIELD(pv_tile.nr), .most = 256},
    {"pv_kc", FIELD(pv_tile.kc), .most = 1 << 20},
    {"mc", FIELD(mc), .most = 1 << 20},
    {"nc", FIELD(nc), .most = 1 << 20},
    {"m_tiling", FIELD(m_tiling), NAMES("flat", "lines")},
    {"prefetch", FIELD(prefetch), .most = 1 << 16},
    {"gemv_nr", FIELD(gemv_nr), .most = 256},
    {"gemv_prefetch", FIELD(gemv_prefetch), .most = 1 << 16},
    {"gemv_m", FIELD(gemv_m), .most = 1 << 10},
    {"gemv_mr", FIELD(gemv_mr), .most = 16},
    {"gemv_kr", FIELD(gemv_kr), .most = 64},
    {"gemv_nc", FIELD(gemv_nc), .most = 256},
    {"gemv_group_size", FIELD(gemv_group_size), .most = 128},
    {"gemv_group_order", FIELD(gemv_group_order), NAMES("adjacent", "interleaved")},
    {"predecode_m", FIELD(predecode_m), .most = 1 << 20},
    {"pipeline_depth", FIELD(pipeline_depth), .most = 16},
    {"lanes", FIELD(lanes), .most = 128},
    {"task_vectors", FIELD(task_vectors), .most = 1 << 20},
    {"transpose_block", FIELD(transpose_block), .most = 256},
    {"threads", FIELD(threads), .most = 256},
    {"group_size", FIELD(group_size), .most = 256},
    {"group_order", FIELD(group_order), NAMES("adjacent", "interleaved")},
    {"split_k", FIELD(split_k), .most = 1 << 14},
    {"stage_storage", FIELD(stage_storage), NAMES("recomputed", "shared")},
};

static int *field(const Config *config, int key) {
  return (int *)((const char *)config + keys[key].offset);
}

int enum_value(const char *const *names, MlirAttribute value) {
  for (int i = 1; value.ptr && mlirAttributeIsAString(value) && names[i]; i++)
    if (strcmp(names[i], attr_string(value)) == 0)
      return i;
  return 0;
}

bool is_small_integer(MlirAttribute value) {
  MlirType type = mlirAttributeGetType(value);
  return mlirAttributeIsAInteger(value) && mlirTypeIsAInteger(type) &&
         mlirIntegerTypeIsSignless(type) && bit_width(type) <= 64;
}

static int read_value(Builder *b, int key, MlirAttribute value) {
  const char *const *names = keys[key].names;
  if (!names && is_small_integer(value) && attr_int(value) > 0 && attr_int(value) <= keys[key].most)
    return (int)attr_int(value);
  if (names && enum_value(names, value))
    return enum_value(names, value);
  const char *expected = names ? "one of" : format(b, "an integer from 1 to %d", keys[key].most);
  for (int i = 1; names && names[i]; i++)
    expected = format(b, "%s%s \"%s\"", expected, i > 1 ? "," : "", names[i]);
  fail(b, "'%s' in '%s' must be %s", keys[key].name, ATTR_CONFIG, expected);
}

Config read_config(Builder *b, MlirOperation kernel) {
  MlirAttribute dictionary = get_attr(kernel, ATTR_CONFIG);
  Config config = {0};
  for (int i = 0; dictionary.ptr && i < mlirDictionaryAttrGetNumElements(dictionary); i++) {
    MlirNamedAttribute entry = mlirDictionaryAttrGetElement(dictionary, i);
    const char *name = mlirIdentifierStr(entry.name).data;
    int key = 0;
    while (key < COUNT(keys) && strcmp(keys[key].name, name) != 0)
      key++;
    if (key == COUNT(keys))
      fail(b, "'%s' has no key '%s'", ATTR_CONFIG, name);
    *field(&config, key) = read_value(b, key, entry.attribute);
  }
  return config;
}

void write_config(Builder *b, MlirOperation kernel, const Config *config) {
  LIST(MlirNamedAttribute) entries = {0};
  for (int key = 0; key < COUNT(keys); key++) {
    int value = *field(config, key);
    if (value)
      PUSH(b, entries,
           (MlirNamedAttribute){mlirIdentifierGet(b->context, string_ref(keys[key].name)),
                                keys[key].names ? string_attr(b, keys[key].names[value])
                                                : int_attr(b, 64, value)});
  }
  set_attr(kernel, ATTR_CONFIG, mlirDictionaryAttrGet(b->context, entries.count, entries.at));
}

const char *first_key(const Config *config) {
  for (int key = 0; key < COUNT(keys); key++)
    if (*field(config, key))
      return keys[key].name;
  return NULL;
}
