// Proves that each row of one kernel's result is read only for the same row of the next one's.
// Here a tensor's rows are all its dimensions but the last, in row-major order.
#include "Transforms/Fusion/Attention.h"
#include "Analysis/Contraction.h"
#include "Analysis/Dataflow.h"
#include "Analysis/Kernels.h"
#include "Analysis/Sizes.h"
#include "Analysis/Softmax.h"
#include "Dialect/Tallow/Attributes.h"
#include "Transforms/Fusion/Reads.h"

enum { MAX_CPU_HEAD_SIZE = 512 };

typedef struct {
  Builder *b;
  const Map *constant_ops;
  Map *sizes;
} Matcher;

// A matmul whose lhs and result are both [batch..., rows..., last].
typedef struct {
  Generic g;
  Values rows; // their sizes
} RowMatmul;

static MlirValue root_of(const Kernel *kernel) { return result(kernel->ops.at[0], 0); }

static MlirValue last_size(Matcher *c, MlirValue tensor) {
  Values sizes = sizes_of(c->b, c->sizes, tensor);
  return sizes.at[sizes.count - 1];
}

static bool match_matmul(Matcher *c, const Kernel *kernel, RowMatmul *p) {
  Ops tiled = contractions_in(c->b, kernel->ops);
  MlirOperation op =
      tiled.count && vector_loop(c->b, tiled.at[0]) >= 0 ? tiled.at[0] : (MlirOperation){0};
  if (!op.ptr || kernel->previous || kernel->has_next_phase || decodes_rhs(op) ||
      is_constant(c->constant_ops, operand(op, 1)))
    return false;
  *p = (RowMatmul){read_generic(c->b, op)};
  int last = rank_of(result(op, 0)) - 1;
  if (p->g.reductions != 1 || rank_of(operand(op, 0)) != last + 1 || reads_window(&p->g, 0) ||
      loop_at(&p->g, 2, last) != vector_loop(c->b, op))
    return false;
  for (int dim = 0; dim < last; dim++) {
    int loop = loop_at(&p->g, 2, dim);
    if (shape_of(c->b, result(op, 0)).at[dim] == 1 && shape_of(c->b, operand(op, 0)).at[dim] == 1)
      continue;
    if (loop < 0 || loop != loop_at(&p->g, 0, dim) || (uses_loop(&p->g, 1, loop) && p->rows.count))
      return false;
    if (!uses_loop(&p->g, 1, loop))
      PUSH(c->b, p->rows, sizes_of(c->b, c->sizes, result(op, 0)).at[dim]);
  }
  return true;
}

typedef enum { UNRELATED, WHOLE_ROWS, ONE_PER_ROW, MIXES_ROWS } RowUse;

static RowUse use_by_generic(Matcher *c, MlirOperation op, int position, RowUse use,
                             MlirValue length) {
  Generic g = read_generic(c->b, op);
  bool keeps_shape = spans_loops(c->b, &g, position, g.loops);
  if (!g.reductions && keeps_shape && spans_loops(c->b, &g, g.inputs, g.loops))
    return use;
  if (use == WHOLE_ROWS)
    return keeps_shape && are_equal_sizes(last_size(c, operand(op, position)), length) &&
                   g.reductions == 1 && spans_loops(c->b, &g, g.inputs, g.loops - 1) &&
                   loop_at(&g, position, rank_of(operand(op, position)) - 1) == g.loops - 1
               ? ONE_PER_ROW
               : MIXES_ROWS;
  return !g.reductions && spans_loops(c->b, &g, position, g.loops - 1) &&
                 spans_loops(c->b, &g, g.inputs, g.loops) &&
                 are_equal_sizes(last_size(c, result(op, 0)), length) &&
                 loop_at(&g, g.inputs, rank_of(result(op, 0)) - 1) == g.loops - 1
             ? WHOLE_ROWS
             : MIXES_ROWS;
}

// Whether `to` is computed in this kernel row by row from `from`, and has rows of the same length.
// The only other reader of `from` may be `last_reader`, through `to`.
static bool keeps_rows(Matcher *c, const Kernel *kernel, MlirValue from, MlirValue to,
                       MlirOperation last_reader) {
  static const RowUse uses[] = {UNRELATED, WHOLE_ROWS, ONE_PER_ROW};
  MlirValue length = last_size(c, from);
  Map found = {0};
  map_put(c->b, &found, from.ptr, &uses[WHOLE_ROWS]);
  for (int i = kernel->ops.count - 1; i >= 0; i--) {
    MlirOperation op = kernel->ops.at[i];
    Values inputs = values_used_by(c->b, op);
    for (int j = op.ptr == last_reader.ptr; j < inputs.count; j++) {
      const RowUse *input = map_get(&found, inputs.at[j].ptr);
      if (!input)
        continue;
      RowUse use = is_reshape(op) ? *input : MIXES_ROWS;
      if (!last_reader.ptr && op_is(op, "linalg.generic") && j < operand_count(op))
        use = use_by_generic(c, op, j, *input, length);
      if (use == MIXES_ROWS)
        return false;
      map_put(c->b, &found, result(op, 0).ptr, &uses[use]);
    }
  }
  return map_get(&found, to.ptr) == &uses[WHOLE_ROWS] && rank_of(to) &&
         are_equal_sizes(last_size(c, to), length);
}

// A GPU keeps a head in registers, and a CPU in its cache.
static bool is_narrow(Builder *b, const RowMatmul *p, MlirValue tensor) {
  int64_t size = shape_of(b, tensor).at[rank_of(tensor) - 1];
  return size != DYNAMIC &&
         size <= (strategy_of(p->g.op) == TILED_MATMUL ? MAX_HEAD_SIZE : MAX_CPU_HEAD_SIZE);
}

// A GPU runs an online softmax, so it needs the middle to be a softmax and nothing more.
static bool suits_target(Matcher *c, const RowMatmul *scores, const Kernel *middle,
                         const RowMatmul *output) {
  if (strategy_of(output->g.op) != TILED_MATMUL)
    return true;
  int reductions = 0;
  for (int i = 0; i < middle->ops.count; i++)
    reductions += kind_of(c->b, middle->ops.at[i]) == REDUCTION;
  return reductions == 2 && multiplies_and_adds(&scores->g) &&
         bit_width(type_of(result(scores->g.op, 0))) == 32 &&
         bit_width(type_of(result(output->g.op, 0))) == 32 &&
         match_softmax(c->b, output->g.operands.at[0]).input.ptr;
}

static bool is_attention(Matcher *c, const Kernel *first, const Kernel *middle,
                         const Kernel *last) {
  RowMatmul scores;
  RowMatmul output;
  if (result_count(middle->ops.at[0]) != 1 || middle->row_rank < 1 || middle->stored_stages.count ||
      !match_matmul(c, first, &scores) || !match_matmul(c, last, &output) ||
      !suits_target(c, &scores, middle, &output) || scores.rows.count != output.rows.count ||
      !is_narrow(c->b, &scores, scores.g.operands.at[0]) ||
      !is_narrow(c->b, &output, result(output.g.op, 0)))
    return false;
  for (int i = 0; i < scores.rows.count; i++)
    if (!are_equal_sizes(scores.rows.at[i], output.rows.at[i]))
      return false;
  Ints shape = shape_of(c->b, root_of(middle));
  for (int dim = middle->row_rank; dim < shape.count; dim++)
    if ((shape.at[dim] == 1) == (dim == shape.count - 1))
      return false;
  return middle->row_rank < shape.count &&
         keeps_rows(c, first, result(scores.g.op, 0), root_of(first), (MlirOperation){0}) &&
         keeps_rows(c, middle, root_of(first), root_of(middle), (MlirOperation){0}) &&
         keeps_rows(c, last, root_of(middle), output.g.operands.at[0], output.g.op);
}

void fuse_attention(Builder *b, Kernels kernels, const Map *constant_ops, Map *sizes) {
  Matcher c = {b, constant_ops, sizes};
  for (int i = 0; i < kernels.count; i++) {
    Kernel *first = kernels.at[i];
    Kernel *middle = first->only_reader;
    Kernel *last = middle ? middle->only_reader : NULL;
    if (!last || !is_attention(&c, first, middle, last))
      continue;
    first->has_next_phase = middle->has_next_phase = true;
    middle->previous = first;
    last->previous = middle;
  }
}
