// Looks up PyTorch's schemas in the generated table, and parses their notation.
#include "Dialect/Torch/Ops.h"
#include "Support/Inspect.h"

#include <stdlib.h>
#include <string.h>

static const SchemaRow schema_rows[] = {
#include "Dialect/Torch/Schemas.inc"
    // Tallow's own ops, whose names sort after PyTorch's.
    {"torch.tallow.cache_read",
     "Tensor cache, Tensor slots, SymInt length, SymInt width, int tiled_dim", "Tensor"},
    {"torch.tallow.cache_write",
     "Tensor cache, Tensor added, Tensor slots, Tensor lengths, int tiled_dim", "Tensor"},
    {"torch.tallow.cached_attention",
     "Tensor query, Tensor keys, Tensor values, Tensor slots, Tensor lengths, Tensor[] masks, "
     "SymInt length, SymInt width, bool pads_left, float scale, float? softcap=None",
     "Tensor"},
    {"torch.tallow.dequantize",
     "Tensor codes, Tensor scale, Tensor? zero_point, Tensor? offset, int[] block_size, "
     "int quant_min, int quant_max, ScalarType dtype",
     "Tensor"},
    {"torch.tallow.dequantize_paired",
     "Tensor codes, Tensor scale, Tensor? zero_point, Tensor? offset, int[] block_size, "
     "int quant_min, int quant_max, ScalarType dtype, int dim",
     "Tensor"},
    {"torch.tallow.routed_mm", "Tensor self, Tensor mat2, Tensor offs", "Tensor"},
    // torchao's and torchvision's, and one of torch-mlir's, which sort last.
    {"torch.torchao.choose_qparams_affine",
     "Tensor? input, str mapping_type, SymInt[] block_size, ScalarType target_dtype, "
     "Scalar? quant_min=None, Scalar? quant_max=None, float? eps=None, "
     "ScalarType? scale_dtype=None, ScalarType? zero_point_dtype=None, bool keepdim=False",
     "Tensor, Tensor"},
    {"torch.torchao.dequantize_affine",
     "Tensor input, SymInt[] block_size, Tensor scale, Tensor? zero_point, ScalarType input_dtype, "
     "Scalar? quant_min=None, Scalar? quant_max=None, ScalarType output_dtype=6",
     "Tensor"},
    {"torch.torchao.dequantize_affine_float8_non_decomposed",
     "Tensor tensor, Tensor scale, ScalarType output_dtype=6", "Tensor"},
    {"torch.torchao.quantize_affine",
     "Tensor input, SymInt[] block_size, Tensor scale, Tensor? zero_point, "
     "ScalarType output_dtype, Scalar? quant_min=None, Scalar? quant_max=None",
     "Tensor"},
    {"torch.torchao.quantize_affine_float8_non_decomposed",
     "Tensor tensor, Tensor scale, ScalarType float8_dtype=24", "Tensor"},
    {"torch.torchvision.deform_conv2d",
     "Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor bias, SymInt stride_h, "
     "SymInt stride_w, SymInt pad_h, SymInt pad_w, SymInt dilation_h, SymInt dilation_w, "
     "SymInt groups, SymInt offset_groups, bool use_mask",
     "Tensor"},
    {"torch.torchvision.nms", "Tensor dets, Tensor scores, float iou_threshold", "Tensor"},
    {"torch.torchvision.roi_align",
     "Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, SymInt pooled_width, "
     "int sampling_ratio, bool aligned",
     "Tensor"},
    {"torch.torchvision.roi_pool",
     "Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, SymInt pooled_width",
     "Tensor, Tensor"},
    {"torch.valsem.aten.bernoulli.float", "Tensor self, float p=0.5, Generator? generator=None",
     "Tensor", .flags = RANDOM},
};

static const struct {
  const char *names;
  TorchKind kind;
} type_names[] = {
    {"Tensor", .kind = TORCH_VTENSOR},
    {"int SymInt ScalarType Layout MemoryFormat", .kind = TORCH_INT},
    {"float", .kind = TORCH_FLOAT},
    {"bool", .kind = TORCH_BOOL},
    {"Scalar", .kind = TORCH_NUMBER},
    {"str", .kind = TORCH_STR},
    {"Device", .kind = TORCH_DEVICE},
    {"Generator", .kind = TORCH_GENERATOR},
    {"NoneType", .kind = TORCH_NONE},
    {"Any t ...", .kind = TORCH_ANY},
    {"Builtin", .kind = NOT_TORCH},
};

const SchemaRow *schema_row_at(int index) {
  return index < COUNT(schema_rows) ? &schema_rows[index] : NULL;
}

static const char *short_name(const SchemaRow *row) { return row->name + strlen("torch."); }

int first_schema_row_from(const char *name) {
  int low = 0;
  for (int high = COUNT(schema_rows); low < high;) {
    int middle = (low + high) / 2;
    if (strcmp(short_name(&schema_rows[middle]), name) < 0)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

const SchemaRow *find_schema_row(const char *name) {
  const SchemaRow *row = schema_row_at(first_schema_row_from(name));
  return row && strcmp(short_name(row), name) == 0 ? row : NULL;
}

static bool has_flag(const char *name, unsigned flag) {
  const SchemaRow *row = name ? find_schema_row(name) : NULL;
  return row && (row->flags & flag);
}

bool is_mutating(const char *name) { return has_flag(name, MUTATING); }
bool may_give_alias(const char *name) { return has_flag(name, ALIASING); }

// Copies the text up to the first of `stops` outside brackets, and moves `*text` there.
static const char *take_until(Builder *b, const char **text, const char *stops) {
  size_t length = 0;
  for (int depth = 0; (*text)[length] && (depth || !strchr(stops, (*text)[length])); length++)
    depth += ((*text)[length] == '[') - ((*text)[length] == ']');
  char *taken = memcpy(allocate(b, length + 1), *text, length);
  *text += length;
  return taken;
}

static Parameter parse_type(Builder *b, const char *type) {
  Parameter parameter = {.name = "", .type = type};
  const char *rest = type, *bracket = strchr(type, '[');
  const char *word = take_until(b, &rest, "?[");
  for (int i = 0; i < COUNT(type_names); i++)
    if (find_word(type_names[i].names, word) >= 0)
      parameter.kind = type_names[i].kind;
  parameter.is_optional = type[strlen(type) - 1] == '?';
  if (bracket) {
    parameter.is_list = true;
    parameter.has_optional_elements = *rest == '?';
    parameter.length = (int)strtol(bracket + 1, NULL, 10);
  }
  return parameter;
}

Parameters parse_parameters(Builder *b, const char *list) {
  Parameters parameters = {0};
  while (list && *list) {
    Parameter parameter = parse_type(b, take_until(b, &list, " ,"));
    if (*list == ' ') {
      list++;
      parameter.name = take_until(b, &list, "=,");
    }
    if (*list == '=')
      parameter.default_value = take_until(b, &list, ",") + 1;
    list += strspn(list, ", ");
    PUSH(b, parameters, parameter);
  }
  return parameters;
}

const Schema *find_schema(Builder *b, const char *name) {
  const SchemaRow *row = name ? find_schema_row(name) : NULL;
  if (!row)
    return NULL;
  Schema *schema = NEW(b, Schema, 1);
  schema->name = short_name(row);
  schema->arguments = parse_parameters(b, row->arguments);
  schema->results = parse_parameters(b, row->results);
  return schema;
}

int argument_position(const Schema *schema, const char *names) {
  for (int i = 0; i < schema->arguments.count; i++)
    if (find_word(names, schema->arguments.at[i].name) >= 0)
      return i;
  return -1;
}
