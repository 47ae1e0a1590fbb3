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
extern const Family query_family;
extern const Family structure_family;
extern const Family view_family;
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

static const Family *const families[] = {
    // In the order in which the documentation lists them.
    &arithmetic_family,  &elementary_family,    &activation_family,    &logic_family,
    &reduction_family,   &statistics_family,    &control_flow_family,  &constant_family,
    &number_family,      &query_family,         &structure_family,     &view_family,
    &slicing_family,     &creation_family,      &indexing_family,      &matmul_family,
    &convolution_family, &normalization_family, &attention_family,     &pooling_family,
    &scan_family,        &scatter_family,       &sort_family,          &search_family,
    &selection_family,   &patch_family,         &interpolation_family, &grid_sampler_family,
    &strided_family,     &random_family,        &fourier_family,       &embedding_bag_family,
    &gradient_family,
};

enum { MAX_NAME_BYTES = 96 };

typedef void (*RuleVisitor)(const char *op, Rule rule, void *data);

static void for_each_rule(RuleVisitor visit, void *data) {
  for (int f = 0; f < COUNT(families); f++)
    for (int r = 0; r < families[f]->row_count; r++) {
      const void *row = (const char *)families[f]->rows + r * families[f]->row_bytes;
      for (const char *names = *(const char *const *)row; *names;) {
        int length = (int)strcspn(names, " ");
        char op[MAX_NAME_BYTES];
        (void)snprintf(op, sizeof op, "%.*s", length, names);
        visit(op, (Rule){families[f], row}, data);
        names += length + (names[length] == ' ');
      }
    }
}

typedef struct {
  void (*visit)(const char *op, const char *family, void *data);
  void *data;
} Listing;

static void list_rule(const char *op, Rule rule, void *data) {
  const Listing *listing = data;
  listing->visit(op, rule.family->name, listing->data);
}

void for_each_lowered_op(void (*visit)(const char *op, const char *family, void *data),
                         void *data) {
  for_each_rule(list_rule, &(Listing){visit, data});
}

typedef struct {
  const char *op;
  Rule found;
} Search;

static void match_rule(const char *op, Rule rule, void *data) {
  Search *search = data;
  if (strcmp(op, search->op) == 0)
    search->found = rule;
}

Rule find_rule(const char *op) {
  Search search = {op};
  for_each_rule(match_rule, &search);
  return search.found;
}

bool is_lowered(const char *op) { return find_rule(op).family != NULL; }
