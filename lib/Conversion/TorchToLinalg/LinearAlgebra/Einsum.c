// Einstein summation, as a chain of matmuls from left to right.
#include "Conversion/TorchToLinalg/LinearAlgebra/Einsum.h"

#include <ctype.h>
#include <string.h>

// Reads one term. Its ellipsis stands for the dims that its letters leave of `rank`, or for `spare`
// dims if `rank` is negative.
static Ints read_term(Builder *b, const char **text, int rank, int spare) {
  const char *end = *text + strcspn(*text, ",-");
  int letters = 0;
  for (const char *c = *text; c < end; c++)
    letters += isalpha((unsigned char)*c) != 0;
  Ints labels = {0};
  bool has_ellipsis = false;
  for (const char *c = *text; c < end; c++)
    if (isalpha((unsigned char)*c)) {
      PUSH(b, labels, (unsigned char)*c);
    } else if (!has_ellipsis && strncmp(c, "...", 3) == 0) {
      for (int dim = rank < 0 ? -spare : letters - rank; dim < 0; dim++)
        PUSH(b, labels, dim);
      has_ellipsis = true;
      c += 2;
    } else if (*c != ' ') {
      fail(b, "the equation may hold only letters, and one ellipsis in each term");
    }
  if (rank >= 0 && labels.count != rank)
    fail(b, "a term has %d subscripts, but its operand has %d dims", labels.count, rank);
  *text = end;
  return labels;
}

static int position_in(Ints labels, int64_t label) {
  for (int i = 0; i < labels.count; i++)
    if (labels.at[i] == label)
      return i;
  return -1;
}

static int occurrences(Subscripts terms, int64_t label) {
  int count = 0;
  for (int t = 0; t < terms.count; t++)
    for (int i = 0; i < terms.at[t].count; i++)
      count += terms.at[t].at[i] == label;
  return count;
}

// Without an arrow, the output is the ellipsis and then the letters that occur once, in order.
static Ints read_output(Builder *b, const char *text, Subscripts terms) {
  int spare = 0;
  while (occurrences(terms, -spare - 1))
    spare++;
  Ints output = {0};
  if (strncmp(text, "->", 2) == 0) {
    text += 2;
    output = read_term(b, &text, -1, spare);
  } else {
    for (int label = -spare; label <= 'z'; label++)
      if (label < 0 || occurrences(terms, label) == 1)
        PUSH(b, output, label);
  }
  if (*text)
    fail(b, "the equation must have one term for each operand");
  for (int i = 0; i < output.count; i++)
    if (position_in(output, output.at[i]) != i || !occurrences(terms, output.at[i]))
      fail(b, "each subscript of the output must occur once there, and in some operand");
  return output;
}

// A tensor with a dim for every label, of size 1 where it does not have the label.
typedef struct {
  Tensor tensor;
  Dims dims; // those that are not of size 1
} EinsumOperand;

// A label that is repeated takes the diagonal.
static EinsumOperand align(Builder *b, Tensor x, Ints term, Ints labels) {
  Shape shape = {0};
  Dims dims = 0;
  for (int i = 0; i < labels.count; i++) {
    int dim = position_in(term, labels.at[i]);
    shape_push(b, &shape, dim < 0 ? fixed(1) : x.shape.at[dim]);
    dims |= size_is(shape.at[i], 1) ? 0 : one_dim(i);
  }
  Ints loops = {0};
  Shape sizes = x.shape;
  for (int d = 0; d < term.count; d++) {
    PUSH(b, loops, position_in(labels, term.at[d]));
    sizes.at[d] = shape.at[loops.at[d]];
    require(b, x.shape.at[d], EQ, sizes.at[d], "the dims of a repeated subscript must be equal");
  }
  return (EinsumOperand){t_copy_along(b, access_along(b, t_with_shape(b, x, sizes), loops), shape),
                         dims};
}

static EinsumOperand sum_over(Builder *b, EinsumOperand f, Dims dims) {
  if (!(f.dims & dims))
    return f;
  Tensor terms = dtype_in(f.tensor.dtype, INTEGRAL) ? t_cast(b, f.tensor, DTYPE_I64) : f.tensor;
  return (EinsumOperand){t_sum(b, terms, f.dims & dims, KEEPDIM), f.dims & ~dims};
}

// Puts the dims in the order batch, rows, columns, and merges each of the last two groups.
static Tensor as_matrices(Builder *b, Tensor x, Dims batch, Dims rows, Dims columns) {
  Ints order = dims_list(b, batch);
  APPEND(b, order, dims_list(b, rows));
  APPEND(b, order, dims_list(b, columns));
  APPEND(b, order, dims_list(b, all_dims(x.shape.rank) & ~(batch | rows | columns)));
  Shape matrix = SHAPE(shape_count(b, shape_only(x.shape, rows)),
                       shape_count(b, shape_only(x.shape, columns)));
  return t_reshape(b, t_permute(b, x, order), shape_join(b, shape_only(x.shape, batch), matrix));
}

// Multiplies, and sums over `finished`: the dims that nothing later needs.
static EinsumOperand multiply(Builder *b, EinsumOperand x, EinsumOperand y, Dims finished) {
  x = sum_over(b, x, finished & ~y.dims);
  y = sum_over(b, y, finished & ~x.dims);
  Dims k = x.dims & y.dims & finished;
  Dims dims = (x.dims | y.dims) & ~k;
  if (!k)
    return (EinsumOperand){t_mul(b, x.tensor, y.tensor), dims};
  require_same_shape(b, shape_only(x.tensor.shape, k), shape_only(y.tensor.shape, k),
                     "the dims of a summed subscript must be equal");
  Dims batch = x.dims & y.dims & ~k;
  Dims rows = x.dims & ~y.dims;
  Dims columns = y.dims & ~x.dims;
  Tensor lhs = as_matrices(b, x.tensor, batch, rows, k);
  Tensor product = t_matmul(b, lhs, as_matrices(b, y.tensor, batch, k, columns));

  Ints loops = dims_list(b, batch);
  Shape parts = shape_head(product.shape, loops.count);
  parts = shape_join(b, parts, shape_only(x.tensor.shape, rows));
  parts = shape_join(b, parts, shape_only(y.tensor.shape, columns));
  APPEND(b, loops, dims_list(b, rows));
  APPEND(b, loops, dims_list(b, columns));
  Shape shape = shape_with_ones(x.tensor.shape, ~dims);
  for (int d = 0; d < loops.count; d++)
    shape.at[loops.at[d]] = parts.at[d];
  product = t_narrow(b, t_reshape(b, product, parts), x.tensor.dtype);
  return (EinsumOperand){t_copy_along(b, access_along(b, product, loops), shape), dims};
}

// `labels` are those of the result.
static Tensor contract(Builder *b, Tensors operands, Subscripts terms, Ints labels) {
  Dims output = all_dims(labels.count < MAX_RANK ? labels.count : MAX_RANK);
  for (int t = 0; t < terms.count; t++)
    for (int i = 0; i < terms.at[t].count; i++)
      if (position_in(labels, terms.at[t].at[i]) < 0)
        PUSH(b, labels, terms.at[t].at[i]);

  EinsumOperand *factors = NEW(b, EinsumOperand, operands.count);
  for (int i = 0; i < operands.count; i++)
    factors[i] = align(b, operands.at[i], terms.at[i], labels);
  EinsumOperand so_far = factors[0];
  for (int i = 1; i < operands.count; i++) {
    Dims needed = output;
    for (int later = i + 1; later < operands.count; later++)
      needed |= factors[later].dims;
    so_far = multiply(b, so_far, factors[i], ~needed);
  }
  Tensor x = sum_over(b, so_far, ~output).tensor;
  return t_reshape(b, x, shape_only(x.shape, output));
}

Subscripts read_equation(Builder *b, const char *text, Tensors operands) {
  if (operands.count == 0)
    fail(b, "it needs at least one operand");
  Subscripts terms = {0};
  for (int i = 0; i < operands.count; i++) {
    if (i > 0 && *text++ != ',')
      fail(b, "the equation must have one term for each operand");
    PUSH(b, terms, read_term(b, &text, operands.at[i].shape.rank, 0));
  }
  PUSH(b, terms, read_output(b, text, terms));
  return terms;
}

static Tensor einsum(Builder *b, const Args *a) {
  Tensors operands = arg_tensors(b, a, "tensors");
  Subscripts terms = read_equation(b, arg_text(b, a, "equation"), operands);
  Ints output = terms.at[--terms.count];
  // A lone operand goes through `sum`, which widens integers.
  for (int i = 0; operands.count == 1 && i < terms.at[0].count; i++)
    if (position_in(output, terms.at[0].at[i]) < 0 && dtype_in(operands.at[0].dtype, INTEGRAL))
      operands.at[0] = t_cast(b, operands.at[0], DTYPE_I64);
  return contract(b, operands, terms, output);
}

// The numbers from 0 to `rank - 1` that are not in the list of that name.
static Ints labels_outside(Builder *b, const Args *a, const char *name, int rank) {
  return dims_list(b, all_dims(rank) & ~wrap_dims(b, arg_ints(b, a, name), rank));
}

// Autograd writes `bilinear` and its gradients this way. Each operand lists the dims that it lacks.
static Tensor trilinear(Builder *b, const Args *a) {
  int rank = arg_tensor(b, a, "i1").shape.rank + arg_ints(b, a, "expand1").count;
  if (rank > MAX_RANK)
    fail(b, "the product must have at most %d dims", MAX_RANK);
  Tensors operands = {0};
  Subscripts terms = {0};
  for (int i = 1; i <= 3; i++) {
    Tensor x = arg_tensor(b, a, format(b, "i%d", i));
    Ints term = labels_outside(b, a, format(b, "expand%d", i), rank);
    require_rank(b, x, "each operand, with its added dims left out,", term.count, term.count);
    PUSH(b, operands, t_widen(b, x));
    PUSH(b, terms, term);
  }
  Tensor product = contract(b, operands, terms, labels_outside(b, a, "sumdim", rank));
  return t_narrow(b, product, arg_tensor(b, a, "i1").dtype);
}

static const Lowering rows[] = {{"aten.einsum", .lower = einsum},
                                {"aten._trilinear", .lower = trilinear}};

const Family einsum_family = {"Einstein summation", .stages = TO_LINALG, ROWS(rows)};
