// Lists the op families, and finds an op's row in them.
#include "Conversion/Registry.h"
#include "Conversion/Decompose/Decomposition.h"
#include "Conversion/Driver/Driver.h"

#include <stdio.h>
#include <string.h>

extern const Family arithmetic_family, elementary_family, activation_family, logic_family,
    gamma_family, polygamma_family, bessel_family, orthogonal_family, float_bits_family;
extern const Family view_family, reinterpret_family, slicing_family, creation_family,
    strided_family;
extern const Family indexing_family, scan_family, scatter_family, sort_family, search_family,
    selection_family;
extern const Family reduction_family, statistics_family;
extern const Family matmul_family, einsum_family, sparse_family, sparse_overload_family,
    solve_family, ldl_family, qr_family, spectral_family, fourier_family, grouped_matmul_family;
extern const Family convolution_family, normalization_family, attention_family, pooling_family,
    padding_family, im2col_family, interpolation_family, grid_sampler_family, embedding_bag_family,
    gradient_family, kv_cache_family, recurrent_family, detection_family, flash_family;
extern const Family quantized_weight_family, torchao_family, scaled_family, packed_int4_family,
    quantized_decomposed_family, fake_quantize_family;
extern const Family quantized_tensor_family, quantized_overload_family;
extern const Family random_family, resize_mode_family, constant_family, number_family,
    decimal_family, structure_family, control_flow_family, query_family, list_family, onnx_family;

static const Family *const families[] = {
    &arithmetic_family,    &elementary_family,     &activation_family,
    &logic_family,         &gamma_family,          &polygamma_family,
    &bessel_family,        &orthogonal_family,     &float_bits_family,
    &view_family,          &reinterpret_family,    &slicing_family,
    &creation_family,      &strided_family,        &indexing_family,
    &scan_family,          &scatter_family,        &sort_family,
    &search_family,        &selection_family,      &reduction_family,
    &statistics_family,    &matmul_family,         &einsum_family,
    &sparse_family,        &solve_family,          &qr_family,
    &spectral_family,      &fourier_family,        &convolution_family,
    &normalization_family, &attention_family,      &recurrent_family,
    &pooling_family,       &padding_family,        &im2col_family,
    &interpolation_family, &grid_sampler_family,   &embedding_bag_family,
    &gradient_family,      &random_family,         &resize_mode_family,
    &constant_family,      &number_family,         &decimal_family,
    &structure_family,     &control_flow_family,   &query_family,
    &kv_cache_family,      &grouped_matmul_family, &quantized_weight_family,
    &torchao_family,       &packed_int4_family,    &quantized_decomposed_family,
    &fake_quantize_family, &scaled_family,         &quantized_tensor_family,
    &detection_family,     &flash_family,          &list_family,
    &ldl_family,
};

extern const DecompositionTable activation_decompositions, arithmetic_decompositions,
    convolution_decompositions, creation_decompositions, indexing_decompositions,
    linear_algebra_decompositions, loss_decompositions, normalization_decompositions,
    quantization_decompositions, reduction_decompositions, shape_decompositions;

static const Family *const decompositions[] = {
    &activation_decompositions.family,   &arithmetic_decompositions.family,
    &convolution_decompositions.family,  &creation_decompositions.family,
    &indexing_decompositions.family,     &linear_algebra_decompositions.family,
    &loss_decompositions.family,         &normalization_decompositions.family,
    &quantization_decompositions.family, &reduction_decompositions.family,
    &shape_decompositions.family,
};

// PyTorch can decompose these too, so a front end that has it need not hand them over.
extern const DecompositionTable synonym_composites, primitive_composites, elementwise_composites,
    layer_composites, array_composites, algebra_composites;

static const Family *const composites[] = {
    &synonym_composites.family, &primitive_composites.family, &elementwise_composites.family,
    &layer_composites.family,   &array_composites.family,     &algebra_composites.family,
};

static const void *row_at(const Family *family, int index) {
  return (const char *)family->rows + (index * family->row_bytes);
}

static const char *ops_at(const Family *family, int index) {
  return *(const char *const *)row_at(family, index);
}

Rule find_rule_in(const Family *family, const char *op) {
  for (int i = 0; i < family->row_count; i++)
    if (find_word(ops_at(family, i), op) >= 0)
      return (Rule){family, row_at(family, i)};
  return (Rule){0};
}

static Rule find_rule_among(const Family *const *list, int count, const char *op) {
  Rule rule = {0};
  for (int f = 0; f < count && !rule.family; f++)
    rule = find_rule_in(list[f], op);
  return rule;
}

Rule find_decomposition(const char *op) {
  Rule rule = find_rule_among(decompositions, COUNT(decompositions), op);
  return rule.family ? rule : find_rule_among(composites, COUNT(composites), op);
}

Rule find_rule(const char *op) {
  Rule rule = find_rule_among(families, COUNT(families), op);
  return rule.family ? rule : find_decomposition(op);
}

Rule find_sparse_rule(const char *op) { return find_rule_in(&sparse_overload_family, op); }

Rule find_quantized_rule(const char *op) {
  Rule rule = find_rule_in(&quantized_tensor_family, op);
  return rule.family ? rule : find_rule_in(&quantized_overload_family, op);
}

Rule find_onnx_rule(const char *op) {
  Rule rule = find_rule_in(&onnx_family, op);
  return rule.family ? rule : find_rule_in(&onnx_family, "*");
}

// An op that has a lowering and a decomposition counts for the first.
static void visit_family(const Family *family, OpVisitor visit, void *data) {
  enum { MAX_NAME_BYTES = 96 };
  for (int i = 0; i < family->row_count; i++)
    for (const char *ops = ops_at(family, i); *ops; ops += *ops == ' ') {
      char op[MAX_NAME_BYTES];
      int length = (int)strcspn(ops, " ");
      (void)snprintf(op, sizeof op, "%.*s", length, ops);
      if (family->drive != drive_decomposition || find_rule(op).family == family)
        visit(op, family->name, data);
      ops += length;
    }
}

void for_each_lowered_op(OpVisitor visit, void *data) {
  for (int f = 0; f < COUNT(families); f++)
    visit_family(families[f], visit, data);
  for (int f = 0; f < COUNT(decompositions); f++)
    visit_family(decompositions[f], visit, data);
}

void for_each_composite_op(OpVisitor visit, void *data) {
  for (int f = 0; f < COUNT(composites); f++)
    visit_family(composites[f], visit, data);
}
