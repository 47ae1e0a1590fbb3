// What formulas have besides ops: functions of dims, dtypes and lists, constants, and attributes.
#include "Conversion/Decompose/Terms.h"
#include "Conversion/TorchToLinalg/LinearAlgebra/Einsum.h"

#include <math.h>
#include <string.h>

//===- Lists and numbers --------------------------------------------------------------------===//

static Term ints_term(Expansion *e, Ints numbers) {
  Terms elements = {0};
  for (int i = 0; i < numbers.count; i++)
    PUSH(e->b, elements, int_term(numbers.at[i]));
  return list_term(e, elements);
}

static Term length(Expansion *e, Terms x) { return int_term(term_elements(e, x.at[0]).count); }

static Term range(Expansion *e, Terms x) {
  enum { MAX_LENGTH = 1 << 16 };
  int64_t start = x.count > 1 ? term_int(e, x.at[0]) : 0;
  int64_t end = term_int(e, x.at[x.count - 1]);
  if (end > start + MAX_LENGTH)
    fail(e->b, "it may have at most %d parts", MAX_LENGTH);
  Ints numbers = {0};
  for (int64_t i = start; i < end; i++)
    PUSH(e->b, numbers, i);
  return ints_term(e, numbers);
}

static Term fold_list(Expansion *e, const char *symbol, Term list, int64_t identity) {
  Terms elements = term_elements(e, list);
  Term all = elements.count ? elements.at[0] : int_term(identity);
  for (int i = 1; i < elements.count; i++)
    all = apply_binary(e, symbol, all, elements.at[i]);
  return all;
}

static Term total(Expansion *e, Terms x) { return fold_list(e, "+", x.at[0], 0); }
static Term product(Expansion *e, Terms x) { return fold_list(e, "*", x.at[0], 1); }
static Term least(Expansion *e, Terms x) { return fold_list(e, "min", list_term(e, x), 0); }
static Term greatest(Expansion *e, Terms x) { return fold_list(e, "max", list_term(e, x), 0); }

// The sum of the entries ahead of each one.
static Term offsets(Expansion *e, Terms x) {
  Terms sizes = term_elements(e, x.at[0]);
  Terms starts = {0};
  for (int i = 0; i < sizes.count; i++)
    PUSH(e->b, starts, i ? apply_binary(e, "+", starts.at[i - 1], sizes.at[i - 1]) : int_term(0));
  return list_term(e, starts);
}

static Term to_int(Expansion *e, Terms x) {
  double number = 0;
  if (x.at[0].item.kind == ITEM_INT)
    return x.at[0];
  if (match_number(x.at[0], &number) && fabs(number) < 0x1p63)
    return int_term((int64_t)number);
  return call_op(e, is_bool_term(x.at[0]) ? "Int.bool" : "Int.Scalar", x);
}

static Term known(Expansion *e, Terms x) {
  double truth = 0;
  return bool_term(e, match_number(x.at[0], &truth) && truth != 0);
}

//===- Dims and dtypes ----------------------------------------------------------------------===//

static Term wrap(Expansion *e, Terms x) {
  return int_term(wrap_dim(e->b, term_int(e, x.at[0]), (int)term_int(e, x.at[1])));
}

// Takes a tensor and the `dim` of a reduction: an int, a list, or None.
static Term reduced_dims(Expansion *e, Terms x) {
  int rank = term_tensor(e, x.at[0]).shape.rank;
  Terms given = x.at[1].item.kind == ITEM_INT ? TERMS(x.at[1]) : x.at[1].elements;
  Ints dims = {0};
  for (int i = 0; i < given.count; i++)
    PUSH(e->b, dims, term_int(e, given.at[i]));
  return ints_term(e, dims_list(e->b, dims.count ? wrap_dims(e->b, dims, rank) : all_dims(rank)));
}

static Tensors as_operands(Expansion *e, Terms x) {
  Tensors operands = {0};
  for (int i = 0; i < x.count; i++)
    PUSH(e->b, operands, item_operand(e->b, x.at[i].item));
  return operands;
}

static Term subscripts(Expansion *e, Terms x) {
  Subscripts terms = read_equation(e->b, x.at[0].item.text, as_operands(e, x.at[1].elements));
  Terms lists = {0};
  for (int i = 0; i < terms.count; i++)
    PUSH(e->b, lists, ints_term(e, terms.at[i]));
  return list_term(e, lists);
}

static Term result_type(Expansion *e, Terms x) {
  return int_term(result_dtype(e->b, as_operands(e, x)));
}

static Term widen(Expansion *e, Terms x) { return widen_term(e, x.at[0]); }

static Term is_tensor_operand(Expansion *e, Terms x) {
  return bool_term(e, is_tensor_term(x.at[0]));
}

//===- Ops ----------------------------------------------------------------------------------===//

// Calls the ATen op that has this op's name, but for its namespace and its overload. For a function
// of `torch.special` with no overload, that is the op without the prefix.
static Term namesake(Expansion *e, Terms x) {
  const char *name = strchr(e->args->schema->name, '.') + 1;
  int length = (int)strcspn(name, ".");
  const char *stem = format(e->b, "%.*s", length, name);
  bool is_synonym = !name[length] && strncmp(stem, "special_", strlen("special_")) == 0;
  return call_op(e, is_synonym ? stem + strlen("special_") : stem, x);
}

//===- Leaving an op whole ------------------------------------------------------------------===//

// What follows calls ops that torch-mlir lacks, so it is only for Tallow's own conversion.
static Term keep_whole(Expansion *e, Terms x) {
  (void)x;
  if (e->output.ptr)
    give_up(e->b);
  return (Term){0};
}

BuiltinFunction find_builtin(const char *name) {
  static const struct {
    const char *name;
    BuiltinFunction call;
  } builtins[] = {
      {"len", length},
      {"range", range},
      {"total", total},
      {"offsets", offsets},
      {"product", product},
      {"sym_min", least},
      {"sym_max", greatest},
      {"int", to_int},
      {"known", known},
      {"wrap", wrap},
      {"reduced_dims", reduced_dims},
      {"result_type", result_type},
      {"widen", widen},
      {"is_tensor", is_tensor_operand},
      {"namesake", namesake},
      {"subscripts", subscripts},
      {"keep_whole", keep_whole},
  };
  for (int i = 0; i < COUNT(builtins); i++)
    if (strcmp(builtins[i].name, name) == 0)
      return builtins[i].call;
  return NULL;
}

//===- Constants and attributes -------------------------------------------------------------===//

bool find_named_constant(Expansion *e, const char *name, Term *constant) {
  static const double floats[] = {INFINITY, NAN, M_PI, M_LN2};
  int truth = find_word("False True", name);
  int number = find_word("inf nan pi ln2", name);
  if (truth >= 0 || number >= 0) {
    *constant = truth >= 0 ? bool_term(e, truth) : float_term(e, floats[number]);
    return true;
  }
  for (Dtype dtype = DTYPE_U8; dtype <= DTYPE_BF16; dtype++)
    if (strcmp(dtype_name(dtype), name) == 0) {
      *constant = int_term(dtype);
      return true;
    }
  *constant = (Term){0};
  return strcmp(name, "None") == 0;
}

Term read_attribute(Expansion *e, Term tensor, const char *name) {
  Tensor x = term_tensor(e, tensor);
  if (strcmp(name, "shape") != 0)
    return int_term(strcmp(name, "ndim") == 0 ? x.shape.rank : x.dtype);
  Terms sizes = {0};
  for (int d = 0; d < x.shape.rank; d++) {
    Term size = {{ITEM_INT, .size = x.shape.at[d]}};
    bool needs_op = e->output.ptr && !is_fixed(x.shape.at[d]);
    PUSH(e->b, sizes,
         needs_op ? build_torch_op(e, "aten.size.int", TERMS(tensor, int_term(d))) : size);
  }
  return list_term(e, sizes);
}
