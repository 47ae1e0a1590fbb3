// The register tiles, cache blocks and task sizes of CPU kernels.
#include "Analysis/Masking.h"
#include "Dialect/Tallow/Attributes.h"
#include "Target/Description/Dots.h"
#include "Transforms/Configure/Configurer.h"
#include "Transforms/Sparse/Spmm.h"

enum {
  MAX_MR = 8, // each row needs a pointer in a register
  // A GEMV reads its panels once, straight from memory. A core reads several streams faster than it
  // does one, as long as that leaves enough tasks to share out.
  GEMV_PANELS = 4,
  MIN_GEMV_TASKS = 8,
  GEMV_PREFETCH = 4096,        // bytes, in all its panels together
  PANEL_PREFETCH_VECTORS = 32, // at least, for a row of floats
  MAX_PANEL_PREFETCH = 3072,
  // Short panels are read one after another, so that prefetching runs on from each into the next.
  SHORT_PANEL_QUADS = 512,
  MIN_GEMV_ELEMENTS = 1 << 16,
  L1_BYTES = 32 * 1024,
  K_BLOCK = 256, // rounding errors grow with the length of a sum, so K is summed in blocks
  MAX_INTEGER_K_BLOCK = 1 << 19,
  // The lhs block should stay in the second-level cache, but each block reads the whole rhs anew.
  LHS_BLOCK_BYTES = 256 * 1024,
  MIN_MC = 132,
  MAX_MC = 264,
  // With a short K a task takes several tiles along N, so that it writes whole runs of cache lines.
  RHS_BLOCK_BYTES = 64 * 1024,
  MAX_K_BY_LINES = 320,
  MIN_LINE = 48,
  MIN_TILES_TO_PREDECODE = 3,
  MIN_TILES_FOR_RHS_BLOCKS = 22, // with fewer, the first would wait too long for its weights

  // Winograd's transforms magnify rounding errors, and short K blocks make up for that. With few
  // channels, the plain sum's blocks are short too.
  WINOGRAD_K_BLOCK = 32,
  FEW_CHANNELS = 64,
  WINOGRAD_MC = 30, // patches
  // Each block of N transforms the inputs again, so blocks are as wide as leaves enough tasks.
  MIN_WINOGRAD_NC = 64,
  MAX_WINOGRAD_NC = 256,
  MIN_WINOGRAD_TASKS = 16,

  // Enough queries to pay for reading the keys again, and few enough to stay in the cache.
  MIN_QUERY_BLOCK = 16,
  QUERY_BLOCK = 24,
  MAX_QUERY_BLOCK = 36,
  // With an online softmax, the weights of so many queries and keys stay in the cache.
  ONLINE_QUERY_BLOCK = 48,
  ONLINE_KEY_BLOCK = 256,
  KEY_STEP = 16,   // a panel
  CACHE_SPLIT = 8, // the tasks that share a few queries of a KV cache

  MIN_SPARSE_MC = 64, // so one token's results fill a few cache lines
  TASK_ELEMENTS = 4096,
  REDUCTION_TASK_VECTORS = 4,
  TRANSPOSE_BLOCK = 32,
  // Packing so many at load, one by one, takes less time than compiling a transposition does.
  SCALAR_PACK_ELEMENTS = 1 << 21,
};

// The size of the fewest equal parts of `count` that are no larger than `most`.
static int64_t even_share(int64_t count, int64_t most) {
  return count > 0 ? ceil_div(count, ceil_div(count, most)) : most;
}

static int64_t tile_count(int64_t size, int tile) {
  return size == DYNAMIC ? DYNAMIC : ceil_div(size, tile);
}

static void expect_registers(const Configurer *c, int mr, int nr, int lanes) {
  expect(c, nr % lanes == 0, "NR must be a multiple of the vector's %d lanes", lanes);
  expect(c, mr * (nr / lanes) < c->cpu->registers,
         "a tile of %d x %d takes %d vector registers, and at most %d can be accumulators", mr, nr,
         mr * (nr / lanes), c->cpu->registers - 1);
}

//===- Matmuls --------------------------------------------------------------------------------===//

// The vectors in each row of a tile: the target's usual number, unless another leaves clearly fewer
// lanes idle. A dynamic N is most often a multiple of a power of two.
static int64_t usual_vectors(const CpuTarget *cpu, int64_t lanes, int64_t n) {
  static const int costs[] = {[1] = 140, [2] = 105, [3] = 106, [4] = 107}; // the usual one's is 100
  if (n == DYNAMIC)
    return cpu->tile_vectors & ~1;
  int64_t needed = ceil_div(n, lanes);
  int64_t best = cpu->tile_vectors;
  int64_t least = 100 * round_up(needed, best);
  for (int vectors = 1; vectors <= cpu->tile_vectors + 1 && vectors < COUNT(costs); vectors++)
    if (costs[vectors] * round_up(needed, vectors) < least) {
      best = vectors;
      least = costs[vectors] * round_up(needed, vectors);
    }
  return best;
}

// With one tile along M, each weight is read once. The registers that it has to spare go to N.
static int64_t default_nr(const CpuTarget *cpu, const MatmulShape *s, int lanes, int panel) {
  if (s->m == 1 && get_attr(s->g.op, ATTR_DOT).ptr)
    return s->k > SHORT_PANEL_QUADS ? 2 * panel : panel;
  int64_t nr = usual_vectors(cpu, lanes, s->n) * lanes;
  int64_t registers_per_vector = s->m > 1 ? s->m + 1 : 1; // one row multiplies from memory
  int64_t panels =
      s->n >= (int64_t)MIN_GEMV_TASKS * GEMV_PANELS * panel ? GEMV_PANELS : GEMV_PANELS / 2;
  bool is_gemv = s->m > 0 && s->m <= cpu->accumulators * lanes / nr && s->m <= MAX_MR;
  for (int64_t wide = panels * panel; is_gemv && wide > panel; wide /= 2)
    if (wide / lanes * registers_per_vector < cpu->registers && wide <= known_or(s->n, wide))
      return wide;
  return nr;
}

// As many inner loops of K as fit, where a second block that would be short is not worth its
// stores.
static int64_t default_kc(Builder *b, const MatmulShape *s, Ints k, int64_t block) {
  for (; k.count; k = (Ints){k.at + 1, k.count - 1}) {
    int64_t terms = static_iterations(b, &s->g, k);
    if (terms > 0 && terms <= block + block * 9 / 16)
      return terms;
  }
  return block;
}

static RegisterTile choose_tile(Configurer *c, RegisterTile *given, const MatmulShape *s, Ints k,
                                int64_t k_block) {
  int panel = panel_width(c->b, s->g.op);
  int lanes = (int)smaller(c->cpu->vector_bytes / s->acc_bytes, panel);
  RegisterTile tile = {.nr = take_key(&given->nr, default_nr(c->cpu, s, lanes, panel))};
  int64_t mr = clamp(c->cpu->accumulators / ceil_div(tile.nr, lanes), 1, MAX_MR);
  tile.mr = take_key(&given->mr, s->m > 0 ? smaller(s->m, mr) : mr);
  tile.kc = take_key(&given->kc, default_kc(c->b, s, k, k_block));
  expect_registers(c, tile.mr, tile.nr, lanes);
  int64_t innermost = known_or(static_extent(c->b, &s->g, (int)k.at[k.count - 1]), INT64_MAX);
  expect(c, tile.kc % K_UNROLL == 0 || tile.kc >= innermost,
         "KC must be a multiple of %d, unless it covers the innermost loop of K", K_UNROLL);
  return tile;
}

static int64_t gemv_prefetch(Configurer *c, const MatmulShape *s, int nr) {
  int64_t bytes = GEMV_PREFETCH / ceil_div(nr, panel_width(c->b, s->g.op));
  if (get_attr(s->g.op, ATTR_DOT).ptr)
    return smaller(bytes, MAX_PANEL_PREFETCH);
  return s->m == 1
             ? clamp(bytes, (int64_t)PANEL_PREFETCH_VECTORS * c->cpu->vector_bytes, GEMV_PREFETCH)
             : bytes;
}

// With a dynamic M there may be just one tile along it, as when a batch is decoded. The pixels
// of a convolution fill many.
static void choose_prefetch(Configurer *c, const MatmulShape *s, RegisterTile tile) {
  bool outgrows_l1 = known_or(s->k, L1_BYTES) * tile.nr * s->acc_bytes > L1_BYTES;
  int64_t bytes = outgrows_l1 ? c->cpu->prefetch : 0;
  bool may_be_low =
      s->m == DYNAMIC && c->config.kind == CONTRACTION_KERNEL && !reads_window(&s->g, 0);
  if (tile_count(s->m, tile.mr) == 1 || may_be_low)
    bytes = gemv_prefetch(c, s, tile.nr);
  CHOOSE(c, prefetch, bytes);
}

static void choose_blocks(Configurer *c, const MatmulShape *s, int64_t m_tiles, int64_t n_tiles) {
  RegisterTile tile = c->config.tile;
  CHOOSE(c, mc, m_tiles * tile.mr);
  CHOOSE(c, nc, even_share(tile_count(s->n, tile.nr), n_tiles > 1 ? n_tiles : 1) * tile.nr);
  expect(c, c->config.mc % tile.mr == 0 && c->config.nc % tile.nr == 0,
         "'mc' must be a multiple of 'mr', and 'nc' of 'nr'");
  choose_prefetch(c, s, tile);
}

// Only a large rhs is bound by memory, and worth the code.
static void choose_gemv(Configurer *c, MatmulShape s) {
  int panel = panel_width(c->b, s.g.op);
  int lanes = (int)smaller(c->cpu->vector_bytes / s.acc_bytes, panel);
  bool has_quads = get_attr(s.g.op, ATTR_DOT).ptr;
  bool is_large =
      s.batch > 0 && s.k > 0 && s.n > 0 && s.n >= MIN_GEMV_ELEMENTS / s.k / (has_quads ? 4 : 1);
  bool has_window = s.c.k.count > 1 && !block_sum_of(s.g.op).ptr;
  s.m = 1;
  int nr = CHOOSE(c, gemv_nr, is_large && !has_window ? default_nr(c->cpu, &s, lanes, panel) : 0);
  if (!nr)
    return;
  expect_registers(c, 1, nr, lanes);
  CHOOSE(c, gemv_prefetch, gemv_prefetch(c, &s, nr));
}

// Gives the K block: integers need none but those that have scales of their own.
static int64_t choose_dot(Configurer *c, const MatmulShape *s, CpuTarget *cpu) {
  int64_t greatest = attr_ints(c->b, get_attr(s->g.op, ATTR_DOT)).at[2];
  const Dot *dot = find_dot(c->b, cpu, c->given.instruction, greatest);
  expect(c, dot, "that has no such 'instruction' that is exact for pairs of products up to %ld",
         greatest);
  expect(c, panel_width(c->b, s->g.op) * s->acc_bytes >= cpu->vector_bytes,
         "its panels are narrower than a vector");
  CHOOSE(c, instruction, dot->instruction);
  cpu->accumulators -= dot->spare_registers;
  if (!block_sum_of(s->g.op).ptr)
    return MAX_INTEGER_K_BLOCK;
  int64_t block = static_iterations(c->b, &s->g, (Ints){s->c.k.at + 1, s->c.k.count - 1});
  expect(c, block > 0 && (!c->given.tile.kc || c->given.tile.kc == block),
         "'kc' must be the %ld quads that share a scale", block);
  return c->given.tile.kc = (int)smaller(block, MAX_INTEGER_K_BLOCK);
}

// Finding each row's pixel costs as much as a short K does. A dynamic line is taken to be long if
// there are few channels, or if it is the only spatial dimension.
static void choose_m_tiling(Configurer *c, const MatmulShape *s) {
  if (s->c.m.count < 2 || !reads_window(&s->g, 0) || decodes_rhs(s->g.op))
    return;
  int64_t line = static_extent(c->b, &s->g, (int)s->c.m.at[s->c.m.count - 1]);
  bool is_1d = s->c.m.count == 2 && s->m == DYNAMIC;
  bool pays = (is_1d || known_or(s->k, INT64_MAX) <= MAX_K_BY_LINES) &&
              known_or(line, INT64_MAX) >= MIN_LINE;
  CHOOSE(c, m_tiling, pays ? BY_LINES : 0);
}

// Threads take neighbouring blocks of rows. If the lhs and the result outweigh the rhs, an even
// number of blocks lets them keep the rows that they have in their caches, from kernel to kernel.
static int64_t block_tiles(const MatmulShape *s, int mr, int64_t most) {
  if (s->batch != 1 || s->m <= 0 || s->k <= 0 || s->n <= 0 ||
      (double)s->m * ((double)s->k + (double)s->n) < (double)s->k * (double)s->n)
    return most;
  int64_t tiles = ceil_div(s->m, mr);
  return ceil_div(tiles, round_up(tiles / (most + 1) + 1, 2));
}

static void configure_contraction(Configurer *c) {
  MatmulShape s = matmul_shape(c->b, c->contractions.at[0]);
  CpuTarget *cpu = NEW(c->b, CpuTarget, 1);
  *cpu = *c->cpu;
  c->cpu = cpu;
  int64_t k_block = get_attr(s.g.op, ATTR_DOT).ptr ? choose_dot(c, &s, cpu) : K_BLOCK;
  RegisterTile tile = c->config.tile = choose_tile(c, &c->given.tile, &s, s.c.k, k_block);
  int64_t row_bytes = s.k > 0 ? s.k * s.acc_bytes : 0;
  int64_t mc = clamp(row_bytes ? LHS_BLOCK_BYTES / row_bytes : MAX_MC, MIN_MC, MAX_MC);
  bool is_tall = known_or(tile_count(s.m, tile.mr), INT64_MAX) > MIN_TILES_FOR_RHS_BLOCKS;
  choose_blocks(c, &s, block_tiles(&s, tile.mr, ceil_div(mc, tile.mr)),
                row_bytes && is_tall ? RHS_BLOCK_BYTES / row_bytes / tile.nr : 1);
  choose_m_tiling(c, &s);
  int64_t least_m = (int64_t)MIN_TILES_TO_PREDECODE * tile.mr;
  if (decodes_rhs(s.g.op) && !get_attr(s.g.op, ATTR_DOT).ptr && s.k > 0)
    CHOOSE(c, predecode_m,
           !op_is(definer(operand(s.g.op, 1)), "linalg.unpack") && known_or(s.m, least_m) >= least_m
               ? least_m
               : 0);
  if (s.m == DYNAMIC)
    choose_gemv(c, s);
}

// Its matmuls have a row for each patch of 2×2 results, and their K is the input's channels.
static void configure_winograd(Configurer *c) {
  MatmulShape s = matmul_shape(c->b, c->contractions.at[0]);
  expect(c, has_winograd_form(c->b, &s.g, &s.c), "Winograd's method needs a plain 3x3 convolution");
  for (int i = s.c.m.count - 2; i < s.c.m.count && s.m > 0; i++) {
    int64_t side = static_extent(c->b, &s.g, (int)s.c.m.at[i]);
    s.m = s.m / side * ceil_div(side, 2);
  }
  Ints channels = loops_beside_window(c->b, &s.c);
  s.k = static_iterations(c->b, &s.g, channels);
  int64_t block = WINOGRAD_K_BLOCK / (s.k <= FEW_CHANNELS ? 2 : 1);
  c->given.tile.kc = take_key(&c->given.tile.kc, block);
  expect(c, c->given.tile.kc % K_UNROLL == 0, "KC must be a multiple of %d", K_UNROLL);
  RegisterTile tile = c->config.tile = choose_tile(c, &c->given.tile, &s, channels, block);
  int64_t m_tiles = even_share(tile_count(s.m, tile.mr), ceil_div(WINOGRAD_MC, tile.mr));
  int64_t m_blocks = known_or(tile_count(s.m, (int)m_tiles * tile.mr), MIN_WINOGRAD_TASKS);
  int64_t nc = MAX_WINOGRAD_NC;
  while (nc > MIN_WINOGRAD_NC && m_blocks * ceil_div(s.n, nc) < MIN_WINOGRAD_TASKS)
    nc /= 2;
  choose_blocks(c, &s, m_tiles, ceil_div(nc, tile.nr));
}

static void configure_depthwise(Configurer *c) {
  Generic g = read_generic(c->b, c->contractions.at[0]);
  Contraction loops = read_depthwise(c->b, &g);
  int64_t length = static_extent(c->b, &g, (int)loops.m.at[loops.m.count - 1]);
  int mr = CHOOSE(c, tile.mr, length ? even_share(length, MAX_MR) : 1);
  expect(c, mr == 1 || mr <= known_or(length, mr), "'mr' must be at most the %ld pixels of a line",
         length);
}

// Blocks of equal height, if there are such, need no tiles of other heights.
static int64_t query_block(int64_t queries) {
  for (int64_t mc = smaller(queries, MAX_QUERY_BLOCK); mc > 0; mc--)
    if (queries % mc == 0 && (mc >= MIN_QUERY_BLOCK || mc == queries))
      return mc;
  return QUERY_BLOCK;
}

// Its rows are padded to whole tiles, and its keys come in steps, so neither size picks a tile.
static void configure_online_attention(Configurer *c, MatmulShape scores, MatmulShape output) {
  int64_t keys = known_or(scores.n, ONLINE_KEY_BLOCK);
  int nc = CHOOSE(c, nc, clamp(round_up(keys, KEY_STEP), KEY_STEP, ONLINE_KEY_BLOCK));
  expect(c, nc % KEY_STEP == 0, "'nc' must be a multiple of %d", KEY_STEP);
  int64_t queries = scores.m;
  scores.m = output.m = scores.n = output.k = DYNAMIC;
  RegisterTile given = c->given.tile;
  RegisterTile given_pv = c->given.pv_tile;
  RegisterTile *tile = &c->config.tile;
  RegisterTile *pv_tile = &c->config.pv_tile;
  *tile = choose_tile(c, &c->given.tile, &scores, scores.c.k, K_BLOCK);
  c->given.pv_tile.kc = given_pv.kc ? given_pv.kc : nc;
  *pv_tile = choose_tile(c, &c->given.pv_tile, &output, output.c.k, nc);
  tile->mr = given.mr ? given.mr : (int)even_share(queries, tile->mr);
  pv_tile->mr = given_pv.mr ? given_pv.mr : (int)even_share(queries, pv_tile->mr);
  int64_t tiles = even_share(tile_count(queries, tile->mr), ceil_div(ONLINE_QUERY_BLOCK, tile->mr));
  CHOOSE(c, mc, tiles * tile->mr);
  CHOOSE(c, prefetch, 0);
}

static void configure_attention(Configurer *c) {
  MatmulShape scores = matmul_shape(c->b, c->contractions.at[0]);
  MatmulShape output = matmul_shape(c->b, c->contractions.at[1]);
  if (!c->given.split_k && match_plain_attention(c->b, c->ops).input.ptr) {
    configure_online_attention(c, scores, output);
    return;
  }
  c->config.tile = choose_tile(c, &c->given.tile, &scores, scores.c.k, K_BLOCK);
  bool reads_cache = picked_from(c->b, definer(output.g.operands.at[1])).ptr;
  int parts = CHOOSE(c, split_k, reads_cache ? CACHE_SPLIT : 0);
  // Threads share the values by columns, so a narrow tile makes for more tasks.
  if (parts > 1 && !c->given.pv_tile.nr)
    c->given.pv_tile.nr =
        2 * (int)smaller(c->cpu->vector_bytes / output.acc_bytes, panel_width(c->b, output.g.op));
  c->config.pv_tile = choose_tile(c, &c->given.pv_tile, &output, output.c.k, K_BLOCK);
  CHOOSE(c, mc, query_block(scores.m));
  choose_prefetch(c, &output, c->config.pv_tile);
}

//===- The other kinds ------------------------------------------------------------------------===//

// The rows of a block and the vectors of a panel that need the fewest loads for each multiply-add.
static void configure_sparse(Configurer *c) {
  Spmm spmm = read_spmm(c->b, c->contractions.at[0]);
  MlirType acc_type = element_of(result(c->contractions.at[0], 0));
  expect(c, spmm.dense_layout == TOKENS_IN_PANELS && spmm.padding == 1 && !is_half(acc_type),
         "its SpMM has not been laid out for a CPU");
  int64_t height = block_height(c->b, spmm.matrix);
  int64_t panel = shape_of(c->b, spmm.dense).at[2];
  int lanes = spmm_lanes(panel, 8 * c->cpu->vector_bytes / bit_width(acc_type));
  int64_t rows = 1;
  int64_t vectors = 1;
  for (int64_t i = c->cpu->accumulators; i > 0; i--)
    for (int64_t j = 1; i * j <= c->cpu->accumulators; j++)
      if (height % i == 0 && panel / lanes % j == 0 &&
          (i + j) * rows * vectors < (rows + vectors) * i * j)
        rows = i, vectors = j;
  int64_t mc = height;
  while (mc < MIN_SPARSE_MC || mc % SPMM_ROW_MULTIPLE)
    mc += height;
  expect(c, height % CHOOSE(c, tile.mr, rows) == 0, "'mr' must divide the %ld rows of a block",
         height);
  expect(c, panel % CHOOSE(c, tile.nr, vectors * lanes) == 0,
         "'nr' must divide the %ld tokens of a panel", panel);
  expect_registers(c, c->config.tile.mr, c->config.tile.nr, lanes);
  mc = CHOOSE(c, mc, mc);
  expect(c, mc % height == 0 && mc % SPMM_ROW_MULTIPLE == 0,
         "'mc' must be a multiple of %ld and of %d", height, SPMM_ROW_MULTIPLE);
}

static void configure_lanes(Configurer *c) {
  bool is_brief = c->config.kind == PACK_KERNEL && c->calls_at_load &&
                  element_count(c->b, c->stored) <= SCALAR_PACK_ELEMENTS / c->calls_at_load;
  int lanes = CHOOSE(c, lanes, is_brief && has_static_shape(c->stored));
  expect(c, !lanes || is_power_of_two(lanes), "'lanes' must be a power of two");
}

static void configure_loop_nest(Configurer *c) {
  configure_lanes(c);
  int lanes = c->cpu->vector_bytes / 4;
  // Most elementwise kernels work on pairs of vectors.
  CHOOSE(c, task_vectors,
         c->config.kind == REDUCTION_KERNEL ? REDUCTION_TASK_VECTORS : TASK_ELEMENTS / 2 / lanes);
  expect(c, CHOOSE(c, transpose_block, TRANSPOSE_BLOCK) % lanes == 0,
         "'transpose_block' must be a multiple of the vector's %d lanes", lanes);
}

static ConfigRule *const rules[KERNEL_KINDS] = {
    [ELEMENTWISE_KERNEL] = configure_loop_nest,   [PACK_KERNEL] = configure_loop_nest,
    [REDUCTION_KERNEL] = configure_loop_nest,     [ROWS_KERNEL] = configure_lanes,
    [CONTRACTION_KERNEL] = configure_contraction, [WINOGRAD_KERNEL] = configure_winograd,
    [DEPTHWISE_KERNEL] = configure_depthwise,     [SPARSE_KERNEL] = configure_sparse,
    [ATTENTION_KERNEL] = configure_attention,
};

void configure_cpu_kernel(Builder *b, MlirOperation kernel, const CpuTarget *cpu) {
  configure_kernel(&(Configurer){b, cpu, .kernel = kernel}, rules);
}

void configure_for_cpu(Builder *b, MlirOperation module, const CpuTarget *cpu) {
  configure_kernels((Configurer){b, .cpu = cpu}, module, rules);
}
