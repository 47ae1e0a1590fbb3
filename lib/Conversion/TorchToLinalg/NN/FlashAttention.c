// Attention as autograd has it: with the logsumexp of each row of scores, and its gradients.
//
// Long sequences go by blocks, of queries in the forward pass and of keys in the backward one. So
// memory is linear in the length, and the weights are narrow enough to be read transposed.
#include "Conversion/Builders/Nest.h"
#include "Conversion/TorchToLinalg/NN/Attention.h"

enum { ROWS_DIM = 2, COLUMNS_DIM = 3, RANK = 4 };

enum {
  BLOCK = 128,
  FEWEST_BLOCKS = 3,
  CAUSAL_RUNS = 4, // of blocks; each has code of its own, without the scores that are hidden
};

static Size rows_in(Tensor x) { return x.shape.at[ROWS_DIM]; }

static Attention read_operands(Builder *b, const Args *a) {
  Attention p = read_attention(b, a, true);
  const Tensor all[] = {p.query, p.key, p.value};
  for (int i = 0; i < COUNT(all); i++)
    require_rank(b, all[i], "each of the query, the key and the value", RANK, RANK);
  return p;
}

//===- Blocks -------------------------------------------------------------------------------===//

// The mask's own dim for one of the scores'; or -1 if it is broadcast along that.
static int mask_dim(Tensor mask, int dim) {
  dim -= RANK - mask.shape.rank;
  return is_given(mask) && dim >= 0 && !size_is(mask.shape.at[dim], 1) ? dim : -1;
}

// Sizes that are not known to agree are checked only by the whole ops.
static bool goes_by_blocks(const Attention *p, Size length) {
  const Size sizes[RANK] = {[ROWS_DIM] = rows_in(p->query), [COLUMNS_DIM] = rows_in(p->key)};
  for (int dim = ROWS_DIM; dim < RANK; dim++)
    if (mask_dim(p->mask, dim) >= 0 &&
        !same_size(p->mask.shape.at[mask_dim(p->mask, dim)], sizes[dim]))
      return false;
  return is_fixed(length) && length.constant >= (int64_t)FEWEST_BLOCKS * BLOCK &&
         same_size(rows_in(p->key), rows_in(p->value));
}

static Tensor slice_mask(Builder *b, Tensor mask, int dim, Size first, Size count) {
  return mask_dim(mask, dim) < 0 ? mask : t_slice(b, mask, mask_dim(mask, dim), first, count);
}

static Attention with_queries(Builder *b, Attention p, Size first, Size count) {
  p.query = t_slice(b, p.query, ROWS_DIM, first, count);
  p.mask = slice_mask(b, p.mask, ROWS_DIM, first, count);
  p.diagonal = size_add(b, p.diagonal, first);
  return p;
}

static Attention with_keys(Builder *b, Attention p, Size first, Size count) {
  p.key = t_slice(b, p.key, ROWS_DIM, first, count);
  p.value = t_slice(b, p.value, ROWS_DIM, first, count);
  p.mask = slice_mask(b, p.mask, COLUMNS_DIM, first, count);
  p.diagonal = size_sub(b, p.diagonal, first);
  return p;
}

static MlirValue with_rows(Builder *b, Tensor all, MlirValue carried, Size first, Tensor rows) {
  Box box = whole_box(rows.shape);
  box.start.at[ROWS_DIM] = first;
  return t_insert_box(b, t_carried(all, carried), box, rows).value;
}

// So many blocks of one width, which one loop takes.
typedef struct {
  int64_t start, count, width;
} Run;

typedef LIST(Run) Runs;

static Runs list_runs(Builder *b, int64_t length, bool is_causal) {
  Runs runs = {0};
  int64_t blocks = length / BLOCK;
  for (int64_t parts = is_causal ? CAUSAL_RUNS : 1, i = 0; i < parts; i++) {
    int64_t first = blocks * i / parts;
    int64_t end = blocks * (i + 1) / parts;
    if (end > first)
      PUSH(b, runs, ((Run){first * BLOCK, end - first, BLOCK}));
  }
  if (length % BLOCK)
    PUSH(b, runs, ((Run){blocks * BLOCK, 1, length % BLOCK}));
  return runs;
}

static Size block_start(Builder *b, Run run, const Nest *nest) {
  Size number = run.count == 1 ? fixed(0) : size_of(b, nest->at.at[0]);
  return size_plus(b, size_times(b, number, run.width), run.start);
}

// Whether each query is hidden from the keys after its own place, and there are as many of both.
static bool is_triangular(Builder *b, const Args *a, const Attention *p) {
  return arg_flag(b, a, "is_causal") && same_size(rows_in(p->query), rows_in(p->key));
}

//===- The forward pass ---------------------------------------------------------------------===//

typedef struct {
  Tensor output, logsumexp;
} Attended;

static Attended attend_whole(Builder *b, const Args *a, const Attention *p) {
  Softmax s;
  Attended result = {attend(b, a, p, &s)};
  Tensor logsumexp = t_add(b, s.max, t_apply(b, "aten.log", TENSORS(s.sum)));
  result.logsumexp = t_reshape(b, logsumexp, shape_without(logsumexp.shape, one_dim(COLUMNS_DIM)));
  return result;
}

static Attended attend_by_blocks(Builder *b, const Args *a, const Attention *p) {
  Shape rows = shape_without(p->query.shape, one_dim(COLUMNS_DIM));
  Shape shape = shape_join(b, rows, shape_tail(p->value.shape, COLUMNS_DIM));
  Attended all = {t_empty(b, shape, p->query.dtype)};
  all.logsumexp = t_empty(b, rows, compute_dtype(p->query.dtype));
  bool skips = is_triangular(b, a, p);
  Runs runs = list_runs(b, rows_in(p->query).constant, skips);
  for (int i = 0; i < runs.count; i++) {
    Run run = runs.at[i];
    Size end = fixed(run.start + run.count * run.width);
    Attention shown = skips ? with_keys(b, *p, fixed(0), end) : *p;
    Nest nest =
        begin_nest(b, SHAPE(fixed(run.count)), VALUES(all.output.value, all.logsumexp.value));
    Size first = block_start(b, run, &nest);
    Attention block = with_queries(b, shown, first, fixed(run.width));
    Attended part = attend_whole(b, a, &block);
    MlirValue output = with_rows(b, all.output, nest.carried.at[0], first, part.output);
    MlirValue logsumexp = with_rows(b, all.logsumexp, nest.carried.at[1], first, part.logsumexp);
    Values last = end_nest(b, &nest, VALUES(output, logsumexp));
    all.output.value = last.at[0];
    all.logsumexp.value = last.at[1];
  }
  return all;
}

// Without a logsumexp, fusion makes one kernel of the whole.
static void flash_attention(Builder *b, Args *a) {
  Attention p = read_operands(b, a);
  bool is_training = result_count(a->op) > 1 && is_used(result(a->op, 1));
  bool is_long = is_training && goes_by_blocks(&p, rows_in(p.query));
  Attended all = (is_long ? attend_by_blocks : attend_whole)(b, a, &p);
  give(b, a, all.output);
  give(b, a, all.logsumexp);
}

//===- The backward pass --------------------------------------------------------------------===//

// Each has a row for each query. The mean is that of the weights' gradients, under the weights.
typedef struct {
  Tensor gradient, logsumexp, mean;
} Rows;

// That of the queries has the compute dtype.
typedef struct {
  Tensor query, key, value;
} Gradients;

// The gradient of a key or a value, `like`, sums over the rows of all the heads that it serves.
static Tensor sum_over_rows(Builder *b, Tensor weights, Tensor rows, Tensor like) {
  weights = t_transpose_matrices(b, join_heads(b, weights, like));
  Tensor sum = t_matmul(b, weights, rows);
  return t_narrow(b, t_reshape(b, sum, like.shape), like.dtype);
}

// The rhs of those sums, which all blocks of keys share.
static Tensors summed_rows(Builder *b, const Attention *p, Rows rows) {
  Tensor queries = join_heads(b, t_widen(b, p->query), p->key);
  return COPY(b, TENSORS(queries, join_heads(b, t_widen(b, rows.gradient), p->value)));
}

static Gradients differentiate(Builder *b, const Args *a, const Attention *p, Rows rows,
                               Tensors summed) {
  Tensor scores = masked_scores(b, a, p);
  Tensor weights = t_apply(b, "aten.exp", TENSORS(t_sub(b, scores, rows.logsumexp)));
  Tensor of_weights = matmul_by_heads(b, rows.gradient, t_transpose_matrices(b, p->value), true);
  Tensor of_scores = t_mul(b, weights, t_sub(b, of_weights, rows.mean));
  Tensor of_unscaled = t_mul(b, of_scores, attention_scale(b, a, p));
  Gradients g = {matmul_by_heads(b, of_unscaled, t_widen(b, p->key), true)};
  g.key = sum_over_rows(b, of_unscaled, summed.at[0], p->key);
  g.value = sum_over_rows(b, weights, summed.at[1], p->value);
  return g;
}

// Adds the terms of a run of keys, with the queries from `first_query` on.
static void add_run(Builder *b, const Args *a, Attention p, Rows rows, Run run, Size first_query,
                    Gradients *all) {
  Size count = size_sub(b, rows_in(p.query), first_query);
  p = with_queries(b, p, first_query, count);
  Tensor *sliced[] = {&rows.gradient, &rows.logsumexp, &rows.mean};
  for (int i = 0; i < COUNT(sliced); i++)
    *sliced[i] = t_slice(b, *sliced[i], ROWS_DIM, first_query, count);
  Tensors summed = summed_rows(b, &p, rows);
  Tensor sum = t_full(b, p.query.shape, compute_dtype(p.query.dtype), 0);
  Nest nest =
      begin_nest(b, SHAPE(fixed(run.count)), VALUES(sum.value, all->key.value, all->value.value));
  Size first = block_start(b, run, &nest);
  Attention block = with_keys(b, p, first, fixed(run.width));
  Gradients g = differentiate(b, a, &block, rows, summed);
  Values next = COPY(b, VALUES(t_add(b, t_carried(sum, nest.carried.at[0]), g.query).value));
  PUSH(b, next, with_rows(b, all->key, nest.carried.at[1], first, g.key));
  PUSH(b, next, with_rows(b, all->value, nest.carried.at[2], first, g.value));
  Values last = end_nest(b, &nest, next);
  Shape before = {RANK, .at[ROWS_DIM] = first_query};
  sum = t_pad_zeros(b, t_carried(sum, last.at[0]), before, (Shape){RANK});
  all->query = is_given(all->query) ? t_add(b, all->query, sum) : sum;
  all->key.value = last.at[1];
  all->value.value = last.at[2];
}

static Gradients differentiate_by_blocks(Builder *b, const Args *a, const Attention *p, Rows rows) {
  Gradients all = {.key = t_empty(b, p->key.shape, p->key.dtype)};
  all.value = t_empty(b, p->value.shape, p->value.dtype);
  bool skips = is_triangular(b, a, p);
  Runs runs = list_runs(b, rows_in(p->key).constant, skips);
  for (int i = 0; i < runs.count; i++)
    add_run(b, a, *p, rows, runs.at[i], fixed(skips ? runs.at[i].start : 0), &all);
  return all;
}

static void flash_attention_backward(Builder *b, Args *a) {
  Attention p = read_operands(b, a);
  if (arg_float(b, a, "dropout_p") != 0)
    fail(b, "`dropout_p` must be 0");
  Dims last = one_dim(COLUMNS_DIM);
  Rows rows = {arg_ranked(b, a, "grad_out", RANK, RANK)};
  rows.logsumexp =
      t_reshape(b, arg_tensor(b, a, "logsumexp"), shape_with_ones(p.query.shape, last));
  Tensor output = t_widen(b, arg_ranked(b, a, "out", RANK, RANK));
  rows.mean = t_sum(b, t_mul(b, t_widen(b, rows.gradient), output), last, KEEPDIM);
  bool is_long = goes_by_blocks(&p, rows_in(p.key)) &&
                 same_size(rows_in(p.query), rows_in(rows.gradient)) &&
                 same_size(rows_in(p.query), rows_in(rows.mean));
  Gradients g = is_long ? differentiate_by_blocks(b, a, &p, rows)
                        : differentiate(b, a, &p, rows, summed_rows(b, &p, rows));
  give(b, a, t_narrow(b, g.query, p.query.dtype));
  give(b, a, g.key);
  give(b, a, g.value);
}

static const Lowering rows[] = {
    {"aten._scaled_dot_product_flash_attention_for_cpu", .general = flash_attention},
    {"aten._scaled_dot_product_flash_attention_for_cpu_backward",
     .general = flash_attention_backward},
};

const Family flash_family = {"attention for training", .stages = TO_LINALG, ROWS(rows)};
