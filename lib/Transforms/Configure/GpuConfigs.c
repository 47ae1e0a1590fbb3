// The tiles, reduction groups and splits of GPU kernels. They follow from the shapes, and have not
// been tuned on a GPU.
#include "Analysis/Combiner.h"
#include "Analysis/Contiguity.h"
#include "Dialect/Tallow/Attributes.h"
#include "Target/Description/Matrices.h"
#include "Transforms/Configure/Configurer.h"

#include <mlir-c/BuiltinTypes.h>

enum {
  FEW_TERMS = 32,     // one thread takes them quicker than a group can combine them
  WINDOW_TERMS = 256, // neighbouring windows overlap, so threads that take one each share loads
  MANY_TERMS = 4096,  // for one thread
  NEIGHBOURS = 32,    // results whose threads fill a line of the cache
  MAX_SPLIT_K = 1024,
  TRANSPOSE_BLOCK = 32,
  MAX_THREAD_ELEMENTS = 32,

  FMA_KC_BYTES = 64,
  MAX_FMA_ACC_WORDS = 64, // in one thread's registers
  MIN_MMA_SIDE = 8,       // with less, the matmul is bound by memory and a fragment mostly wasted
  MAX_MMA_ACCS = 128 * WARP,
  NARROW_HEAD = 64,
};

static void expect_threads(const Configurer *c, int threads) {
  expect(c, is_power_of_two(threads) && threads >= MIN_THREADS && threads <= MAX_THREADS,
         "a workgroup has a power of two of threads from %d to %d, but this makes %d", MIN_THREADS,
         MAX_THREADS, threads);
}

//===- Elementwise ops and reductions ---------------------------------------------------------===//

static int64_t term_count(Builder *b, const Generic *g) {
  return known_or(static_iterations(b, g, loops_of_kind(b, g, true)), INT64_MAX);
}

// The reduction with the most terms that may be taken in any order; or one with a null op.
static Generic longest_reduction(const Configurer *c) {
  Generic longest = {0};
  for (int i = 0; i < c->ops.count; i++) {
    Generic g = is_reduction(c->b, c->ops.at[i]) ? read_generic(c->b, c->ops.at[i]) : (Generic){0};
    if (g.op.ptr && find_combiner(c->b, &g, &(MlirOperation){0}) &&
        term_count(c->b, &g) > (longest.op.ptr ? term_count(c->b, &longest) : 0))
      longest = g;
  }
  return longest;
}

static void choose_group_size(Configurer *c, int size) {
  expect(c, is_power_of_two(CHOOSE(c, group_size, size)), "'group_size' must be a power of two");
}

// Interleaved groups add in another order if one of them is alone in its workgroup.
static void choose_group_threads(Configurer *c) {
  CHOOSE(c, threads, 0);
  if (!c->config.threads)
    return;
  expect_threads(c, c->config.threads);
  int least = c->config.group_size * (c->config.group_order == INTERLEAVED ? 2 : 1);
  expect(c, c->config.threads >= smaller(least, MAX_THREADS), "'threads' must be at least %d",
         (int)smaller(least, MAX_THREADS));
}

static void choose_widths(Configurer *c) {
  int lanes = CHOOSE(c, lanes, 0);
  int vectors = CHOOSE(c, task_vectors, 0);
  expect(c, !lanes || is_power_of_two(lanes), "'lanes' must be a power of two");
  expect(c, (lanes ? lanes : 1) * (vectors ? vectors : 1) <= MAX_THREAD_ELEMENTS,
         "'lanes' times 'task_vectors' must be at most %d", MAX_THREAD_ELEMENTS);
}

static void configure_elementwise(Configurer *c) {
  Ints shape = shape_of(c->b, c->stored);
  int along = contiguous_dim(c->b, c->stored);
  bool can_transpose = kernel_results(c->b, c->kernel).count == 1 && along >= 0 &&
                       along < shape.count - 1 && bit_width(type_of(c->stored)) <= 64;
  bool transposes = can_transpose && known_or(shape.at[along], INT64_MAX) >= TRANSPOSE_BLOCK / 2 &&
                    known_or(shape.at[shape.count - 1], INT64_MAX) >= TRANSPOSE_BLOCK / 2;
  expect_threads(c, CHOOSE(c, threads, MAX_THREADS));
  int side = can_transpose ? CHOOSE(c, transpose_block, transposes ? TRANSPOSE_BLOCK : 1) : 1;
  if (side == 1)
    choose_widths(c);
  expect(c, side == 1 || side * side % c->config.threads == 0,
         "'transpose_block' must be 1, or have a square that is a multiple of 'threads'");
}

// The threads of a group are adjacent if its terms are. Otherwise its results have to be.
static void configure_reduction(Configurer *c) {
  Builder *b = c->b;
  bool is_split = strategy_of(definer(c->stored)) == SPLIT_K;
  Generic g = is_split ? read_generic(b, definer(c->stored)) : longest_reduction(c);
  expect(c, !is_split || (g.reductions && find_combiner(b, &g, &(MlirOperation){0})),
         "split-K needs a reduction whose terms may be taken in any order");
  int64_t terms = g.op.ptr ? term_count(b, &g) : 0;
  int64_t results = element_count(b, c->stored);
  bool has_windows = false;
  for (int i = 0; i < g.inputs; i++)
    has_windows |= reads_window(&g, i);
  int loop = g.op.ptr ? contiguous_loop(b, &g, largest_input(b, &g)) : -1;
  bool interleaves = loop >= 0 && !g.is_reduction[loop] && results != 1;
  int size = group_size_for(terms);
  if (terms <= (has_windows ? WINDOW_TERMS : FEW_TERMS) ||
      (interleaves && results >= THREADS_TO_FILL_DEVICE && terms <= MANY_TERMS))
    size = 1, interleaves = false;
  else if (interleaves)
    size = power_of_two(terms / 4, 1,
                        MAX_THREADS / power_of_two(known_or(results, INT64_MAX), 1, NEIGHBOURS));
  choose_group_size(c, size);
  expect(c, g.op.ptr || c->config.group_size == 1,
         "its terms must be taken in order, so 'group_size' must be 1");
  CHOOSE(c, group_order, interleaves ? INTERLEAVED : ADJACENT);
  choose_group_threads(c);
  if (is_split)
    CHOOSE(c, split_k, MAX_SPLIT_K);
}

// A count of elements, in which every dynamic size stands for the same large prime.
static double nominal_count(Ints shape) {
  double count = 1;
  for (int dim = 0; dim < shape.count; dim++)
    count *= (double)known_or(shape.at[dim], 8191);
  return count;
}

// A stage with many elements is computed again in each pass, unless that would repeat reductions,
// of which a row then has more than one element.
static bool needs_shared_stages(const Configurer *c, double rows) {
  bool has_long_stage = false;
  bool has_long_reduction = false;
  for (int i = 0; i < c->ops.count; i++) {
    MlirOperation op = c->ops.at[i];
    bool is_long = op_is(op, "linalg.generic") || get_attr(op, ATTR_STAGE).ptr
                       ? nominal_count(shape_of(c->b, result(op, 0))) != rows
                       : false;
    has_long_stage |= is_long && get_attr(op, ATTR_STAGE).ptr;
    has_long_reduction |= is_long && is_reduction(c->b, op);
  }
  return has_long_stage && has_long_reduction;
}

static void configure_rows(Configurer *c) {
  Ints shape = shape_of(c->b, c->stored);
  int row_rank = row_rank_of(definer(c->stored));
  bool shares = needs_shared_stages(c, nominal_count((Ints){shape.at, row_rank}));
  shares = CHOOSE(c, stage_storage, shares ? SHARED_MEMORY : RECOMPUTED) == SHARED_MEMORY;
  int64_t length = 1;
  for (int dim = row_rank; dim < shape.count && length != INT64_MAX; dim++)
    length = shape.at[dim] == DYNAMIC ? INT64_MAX : length * shape.at[dim];
  Generic g = longest_reduction(c);
  length = g.op.ptr && term_count(c->b, &g) > length ? term_count(c->b, &g) : length;
  choose_group_size(c, shares ? MAX_THREADS : group_size_for(length));
  expect(c, !shares || c->config.group_size == MAX_THREADS,
         "stages in shared memory need the whole workgroup: 'group_size' must be %d", MAX_THREADS);
  choose_group_threads(c);
}

//===- Matmuls --------------------------------------------------------------------------------===//

typedef struct {
  int mc, nc, mr, nr, pipeline_depth;
} BlockShape;

static const BlockShape fma_shapes[] = {
    {.mc = 32, .nc = 32, .mr = 4, .nr = 4},  {.mc = 8, .nc = 64, .mr = 2, .nr = 4},
    {.mc = 64, .nc = 8, .mr = 4, .nr = 2},   {.mc = 32, .nc = 64, .mr = 4, .nr = 8},
    {.mc = 64, .nc = 32, .mr = 8, .nr = 4},  {.mc = 64, .nc = 64, .mr = 8, .nr = 8},
    {.mc = 128, .nc = 64, .mr = 8, .nr = 8},
};

// The largest first. MR and NR are a warp's.
static const BlockShape tensor_core_shapes[][3] = {
    [MMA_SYNC] = {{.mc = 128, .nc = 128, .mr = 64, .nr = 64, .pipeline_depth = 3},
                  {.mc = 64, .nc = 128, .mr = 32, .nr = 64, .pipeline_depth = 3},
                  {.mc = 64, .nc = 64, .mr = 32, .nr = 32, .pipeline_depth = 4}},
    [WGMMA] = {{.mc = 128, .nc = 256, .mr = 16, .nr = 256, .pipeline_depth = 4},
               {.mc = 128, .nc = 128, .mr = 16, .nr = 128, .pipeline_depth = 5},
               {.mc = 64, .nc = 64, .mr = 16, .nr = 64, .pipeline_depth = 5}},
};

// On a GPU, N is the side that is contiguous in the result.
static MatmulShape gpu_shape(Builder *b, MlirOperation op) {
  MatmulShape s = matmul_shape(b, op);
  int64_t m = s.m;
  if (!has_n_innermost(&s.g, &s.c))
    s.m = s.n, s.n = m;
  return s;
}

static double block_count(const MatmulShape *s, const BlockShape *shape, int64_t typical) {
  return (double)ceil_div(known_or(s->m, typical), shape->mc) *
         (double)ceil_div(known_or(s->n, typical), shape->nc);
}

// Counts the loads of one step along K, padding included. A copy costs a load and a store, and idle
// processors cost as much as busy ones.
static double fma_cost(const MatmulShape *s, const BlockShape *shape) {
  enum { TYPICAL_SIZE = 512, ENOUGH_BLOCKS = 32 };
  double blocks = (double)known_or(s->batch, TYPICAL_SIZE) * block_count(s, shape, TYPICAL_SIZE);
  int loads = shape->mc * (shape->nc / shape->nr + 2) + shape->nc * (shape->mc / shape->mr + 2);
  return loads * (blocks < ENOUGH_BLOCKS ? ENOUGH_BLOCKS : blocks);
}

static const BlockShape *default_shape(const MatmulShape *s, int instruction, int least_side) {
  enum { TYPICAL_SIZE = 1024, ENOUGH_BLOCKS = 96 }; // to occupy most processors of a large GPU
  const BlockShape *best = instruction == FMA ? fma_shapes : tensor_core_shapes[instruction];
  for (const BlockShape *x = best; instruction == FMA && x < fma_shapes + COUNT(fma_shapes); x++)
    if (x->mr * x->nr * s->acc_bytes <= 4 * MAX_FMA_ACC_WORDS &&
        smaller(x->mc, x->nc) >= least_side && fma_cost(s, x) < fma_cost(s, best))
      best = x;
  for (int i = 1; instruction != FMA && i < COUNT(tensor_core_shapes[0]); i++, best++)
    if (2 * known_or(s->m, TYPICAL_SIZE) > best->mc &&
        2 * known_or(s->n, TYPICAL_SIZE) > best->nc &&
        (double)known_or(s->batch, 1) * block_count(s, best, TYPICAL_SIZE) >= ENOUGH_BLOCKS)
      break;
  return best;
}

// The operands' type, if they all have it and the accumulators are f32; or else index.
static MlirType common_type(const Configurer *c, Values operands) {
  MlirType type = loaded_type(c->b, operands.at[0]);
  bool fits = bit_width(type_of(result(c->contractions.at[0], 0))) == 32;
  for (int i = 1; i < operands.count; i++)
    fits &= same_type(loaded_type(c->b, operands.at[i]), type);
  return fits ? type : index_type(c->b);
}

static bool may_use_matrices(const Configurer *c, Values operands) {
  return c->chip->may_have_matrices && is_half(common_type(c, operands));
}

static void choose_matrices(Configurer *c, Values operands, bool suit_block) {
  if (!may_use_matrices(c, operands))
    return;
  int choice = CHOOSE(c, cooperative_matrices, suit_block ? PREFERRED : 0);
  expect(c, suit_block || choice != PREFERRED, "cooperative matrices cannot cover this block");
}

// Tensor cores take operands that are all f16 or all bf16, and accumulate in f32. A matmul's may be
// f32, if it allows TF32.
static int choose_instruction(Configurer *c, Values operands, int best, bool is_worth_it) {
  MlirType type = common_type(c, operands);
  bool is_tf32 = mlirTypeIsAF32(type) && c->config.kind == CONTRACTION_KERNEL &&
                 allows_tf32(c->b, c->contractions.at[0]);
  bool fits = is_half(type) || is_tf32;
  if (is_tf32)
    best = MMA_SYNC; // wgmma cannot transpose it
  best = (int)smaller(fits ? best : FMA, c->chip->instruction);
  int chosen = CHOOSE(c, instruction, is_worth_it ? best : FMA);
  expect(c, chosen <= best, "with these operands on this chip, 'instruction' can be \"fma\"%s",
         best == WGMMA      ? ", \"mma\" or \"wgmma\""
         : best == MMA_SYNC ? " or \"mma\""
                            : " only");
  return chosen;
}

static void expect_tensor_core_shape(const Configurer *c) {
  const Config *x = &c->config;
  expect(c,
         x->tile.mr % FRAGMENT == 0 && x->tile.nr % FRAGMENT == 0 && x->mc % 32 == 0 &&
             x->nc % 32 == 0,
         "'mr' and 'nr' must be multiples of %d, and 'mc' and 'nc' of 32", FRAGMENT);
  expect(c, x->tile.mr * x->tile.nr <= MAX_MMA_ACCS, "a warp has room for %d accumulators",
         MAX_MMA_ACCS);
  expect(c,
         x->instruction != WGMMA ||
             (x->tile.mr == FRAGMENT && x->tile.nr == x->nc && x->mc % 64 == 0 && x->nc % 64 == 0),
         "wgmma needs 'mr' = %d, 'nr' = 'nc', and multiples of 64 for 'mc' and 'nc'", FRAGMENT);
  int least = x->instruction == WGMMA ? 3 : 2;
  expect(c, x->pipeline_depth >= least, "'pipeline_depth' must be at least %d", least);
}

static void configure_contraction(Configurer *c) {
  MatmulShape s = gpu_shape(c->b, c->contractions.at[0]);
  bool is_wide =
      known_or(s.m, INT64_MAX) >= MIN_MMA_SIDE && known_or(s.n, INT64_MAX) >= MIN_MMA_SIDE;
  bool is_long = c->chip->max_serial_k && s.k > c->chip->max_serial_k;
  if (!c->given.kind && prefers_gemv(c)) {
    c->config.kind = GEMV_KERNEL;
    configure_gemv(c);
    return;
  }
  if (!c->given.kind && (is_long || strategy_of(s.g.op) == UNTILED_MATMUL)) {
    c->config.kind = REDUCTION_KERNEL; // where a group of threads shares K
    configure_reduction(c);
    return;
  }
  configure_gemv(c);
  Values operands = {s.g.operands.at, 2};
  int instruction = choose_instruction(c, operands, WGMMA, is_wide);
  bool wants_matrices = is_wide && may_use_matrices(c, operands);
  const BlockShape *shape = default_shape(&s, instruction, wants_matrices ? FRAGMENT : 1);
  const Config *x = &c->config;
  CHOOSE(c, mc, shape->mc), CHOOSE(c, tile.mr, shape->mr);
  CHOOSE(c, nc, shape->nc), CHOOSE(c, tile.nr, shape->nr);
  expect(c, x->mc % x->tile.mr == 0 && x->nc % x->tile.nr == 0 && x->mc <= 512 && x->nc <= 512,
         "'mc' must be a multiple of 'mr', and 'nc' of 'nr', and both at most 512");
  int threads = x->mc / x->tile.mr * (x->nc / x->tile.nr) * (instruction == FMA ? 1 : WARP);
  expect_threads(c, threads);
  if (instruction == FMA) {
    expect(c, CHOOSE(c, tile.kc, FMA_KC_BYTES / s.acc_bytes) <= 256, "'kc' must be at most 256");
    expect(c, x->tile.mr * x->tile.nr <= 256, "a thread has room for 256 accumulators");
    choose_matrices(c, operands, matrices_suit_matmul(x->mc, x->nc, threads));
    return;
  }
  CHOOSE(c, pipeline_depth, shape->pipeline_depth);
  expect_tensor_core_shape(c);
}

// A warp with two rows of fragments loads half as many keys and values for each, if it has the
// registers, and if blocks of that many queries still fill a large GPU.
static void configure_mma_attention(Configurer *c, const MatmulShape *scores, int64_t width) {
  enum { WARPS = 4, ENOUGH_BLOCKS = 256 };
  const Config *x = &c->config;
  int64_t blocks = ceil_div(known_or(scores->m, 0), 2 * FRAGMENT * WARPS);
  bool doubles = width <= NARROW_HEAD && scores->k <= NARROW_HEAD && !c->given.mc &&
                 (double)known_or(scores->batch, 1) * (double)blocks >= ENOUGH_BLOCKS;
  CHOOSE(c, tile.mr, doubles ? 2 * FRAGMENT : FRAGMENT);
  CHOOSE(c, mc, (int64_t)WARPS * x->tile.mr);
  CHOOSE(c, nc, x->tile.mr > FRAGMENT && width > NARROW_HEAD ? 32 : 64);
  expect(c, x->tile.mr == FRAGMENT || x->tile.mr == 2 * FRAGMENT, "'mr' must be %d or %d", FRAGMENT,
         2 * FRAGMENT);
  expect(c, x->mc == 2 * x->tile.mr || x->mc == WARPS * x->tile.mr,
         "'mc' must be 2 or %d times 'mr'", WARPS);
  expect(c, x->nc % FRAGMENT == 0 && x->nc <= 128, "'nc' must be a multiple of %d up to 128",
         FRAGMENT);
}

// M is the queries, and N the keys.
static void configure_attention(Configurer *c) {
  if (!c->given.kind && prefers_decode_attention(c))
    c->config.kind = DECODE_ATTENTION_KERNEL;
  configure_decode_attention(c);
  if (c->config.kind != ATTENTION_KERNEL)
    return;
  MatmulShape scores = matmul_shape(c->b, c->contractions.at[0]);
  MatmulShape output = matmul_shape(c->b, c->contractions.at[1]);
  expect(c,
         scores.k >= 0 && scores.k <= MAX_HEAD_SIZE && output.n >= 0 && output.n <= MAX_HEAD_SIZE,
         "attention's heads must have a static size of at most %d", MAX_HEAD_SIZE);
  Values operands =
      VALUES(scores.g.operands.at[0], scores.g.operands.at[1], output.g.operands.at[1]);
  const Config *x = &c->config;
  if (choose_instruction(c, operands, scores.k && output.n ? MMA_SYNC : FMA, true) == MMA_SYNC) {
    configure_mma_attention(c, &scores, output.n);
    return;
  }
  CHOOSE(c, mc, 32), CHOOSE(c, nc, 32), CHOOSE(c, tile.mr, 4), CHOOSE(c, tile.kc, 16);
  choose_group_size(c, output.n > NARROW_HEAD ? 16 : 8);
  expect(c, x->mc % x->tile.mr == 0 && x->tile.mr <= 8 && x->tile.kc <= 256,
         "'mr' must divide 'mc' and be at most 8, and 'kc' must be at most 256");
  expect(c, x->nc % 32 == 0 && x->nc % x->group_size == 0 && x->nc <= 16 * x->group_size,
         "'nc' must be a multiple of 32 and of 'group_size', and at most 16 times that");
  int threads = x->mc / x->tile.mr * x->group_size;
  expect_threads(c, threads);
  choose_matrices(c, operands,
                  matrices_suit_attention(x->mc, x->nc, threads, (int)scores.k, (int)output.n));
}

static ConfigRule *const rules[KERNEL_KINDS] = {
    [ELEMENTWISE_KERNEL] = configure_elementwise,
    [PACK_KERNEL] = configure_elementwise,
    [REDUCTION_KERNEL] = configure_reduction,
    [ROWS_KERNEL] = configure_rows,
    [CONTRACTION_KERNEL] = configure_contraction,
    [ATTENTION_KERNEL] = configure_attention,
    [GEMV_KERNEL] = configure_gemv,
    [DECODE_ATTENTION_KERNEL] = configure_decode_attention,
};

void configure_gpu_kernel(Builder *b, MlirOperation kernel, const Chip *chip) {
  configure_kernel(&(Configurer){b, .chip = chip, kernel}, rules);
}

void configure_for_gpu(Builder *b, MlirOperation module, const Chip *chip) {
  use_tuned_configs(b, module, chip);
  configure_kernels((Configurer){b, .chip = chip}, module, rules);
}
