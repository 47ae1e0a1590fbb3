// Lists the op families, and indexes their rows by op name.
#include "Conversion/Registry.h"
#include "Conversion/Lowering.h"

#include <stdio.h>
#include <string.h>

extern const Family arithmetic_family;
extern const Family elementary_family;
extern const Family activation_family;
extern const Family logic_family;
extern const Family reduction_family;
extern const Family statistics_family;
extern const Family control_flow_family;
extern const Family constant_family;
extern const Family number_family;
extern const Family decimal_family;
extern const Family query_family;
extern const Family structure_family;
extern const Family view_family;
extern const Family reinterpret_family;
extern const Family slicing_family;
extern const Family creation_family;
extern const Family indexing_family;
extern const Family matmul_family;
extern const Family convolution_family;
extern const Family normalization_family;
extern const Family attention_family;
extern const Family pooling_family;
extern const Family scan_family;
extern const Family scatter_family;
extern const Family sort_family;
extern const Family search_family;
extern const Family selection_family;
extern const Family patch_family;
extern const Family interpolation_family;
extern const Family grid_sampler_family;
extern const Family strided_family;
extern const Family random_family;
extern const Family fourier_family;
extern const Family embedding_bag_family;
extern const Family gradient_family;
extern const Family householder_family;
extern const Family spectral_family;
extern const Family linear_algebra_family;
extern const Family gamma_family;
extern const Family polygamma_family;
extern const Family bessel_family;
extern const Family orthogonal_family;
extern const Family float_bits_family;
extern const Family composite_family;
extern const Family einsum_family;
extern const Family sparse_family;

static const Family *const families[] = {
    &arithmetic_family,  &elementary_family,    &activation_family,    &logic_family,
    &reduction_family,   &statistics_family,    &control_flow_family,  &constant_family,
    &number_family,      &query_family,         &structure_family,     &view_family,
    &slicing_family,     &creation_family,      &indexing_family,      &matmul_family,
    &convolution_family, &normalization_family, &attention_family,     &pooling_family,
    &scan_family,        &scatter_family,       &sort_family,          &search_family,
    &selection_family,   &patch_family,         &interpolation_family, &grid_sampler_family,
    &strided_family,     &random_family,        &fourier_family,       &embedding_bag_family,
    &gradient_family,    &householder_family,   &spectral_family,      &linear_algebra_family,
    &gamma_family,       &polygamma_family,     &bessel_family,        &orthogonal_family,
    &float_bits_family,  &composite_family,     &einsum_family,        &sparse_family,
    &decimal_family,     &reinterpret_family,
};

// A name in a row's `ops`, where a space may end it.
typedef struct {
  const char *text;
  int length;
} Name;

typedef bool NameVisitor(Name op, const Family *family, const void *data);

// Stops at the first name for which `visit` returns true, and gives its rule.
static Rule search_rows(const Family *family, NameVisitor *visit, const void *data) {
  for (int r = 0; r < family->row_count; r++) {
    const void *row = (const char *)family->rows + (r * family->row_bytes);
    for (const char *names = *(const char *const *)row; *names;) {
      Name op = {names, (int)strcspn(names, " ")};
      if (visit(op, family, data))
        return (Rule){family, row};
      names += op.length + (names[op.length] == ' ');
    }
  }
  return (Rule){0};
}

static Rule search_rules(NameVisitor *visit, const void *data) {
  Rule rule = {0};
  for (int f = 0; f < COUNT(families) && !rule.family; f++)
    rule = search_rows(families[f], visit, data);
  return rule;
}

typedef struct {
  void (*visit)(const char *op, const char *family, void *data);
  void *data;
} Listing;

static bool list_op(Name op, const Family *family, const void *data) {
  enum { MAX_NAME_BYTES = 96 };
  const Listing *listing = data;
  char text[MAX_NAME_BYTES];
  (void)snprintf(text, sizeof text, "%.*s", op.length, op.text);
  listing->visit(text, family->name, listing->data);
  return false;
}

void for_each_lowered_op(void (*visit)(const char *op, const char *family, void *data),
                         void *data) {
  search_rules(list_op, &(Listing){visit, data});
}

static bool is_wanted(Name op, const Family *family, const void *data) {
  (void)family;
  const char *wanted = data;
  return strncmp(op.text, wanted, (size_t)op.length) == 0 && wanted[op.length] == 0;
}

Rule find_rule(const char *op) { return search_rules(is_wanted, op); }

Rule find_rule_in(const Family *family, const char *op) {
  return search_rows(family, is_wanted, op);
}

bool is_lowered(const char *op) { return find_rule(op).family != NULL; }
