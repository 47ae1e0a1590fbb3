// The operands and attributes of NVVM's ops, and inline PTX where NVVM has no op.
#include "Target/NVVM/Instructions.h"
#include "Support/Half.h"

#include <math.h>
#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <mlir-c/Dialect/LLVM.h>
#include <string.h>

static const char SHARED_SYMBOL[] = "tallow_shared";

static void build_bare(Builder *b, const char *name, Attrs attrs) {
  build_op(b, (OpSpec){name, .attrs = attrs});
}

// An op that gives `count` values of one type, in a structure.
static Values build_several(Builder *b, OpSpec spec, MlirType type, int count) {
  Types fields = {0};
  for (int i = 0; i < count; i++)
    PUSH(b, fields, type);
  MlirType all = mlirLLVMStructTypeLiteralGet(b->context, count, fields.at, false);
  spec.results = (Types){&all, 1};
  MlirValue structure = result(build_op(b, spec), 0);
  Values values = {0};
  for (int i = 0; i < count; i++)
    PUSH(b, values,
         build_value_with(b, "llvm.extractvalue", type, VALUES(structure),
                          ATTRS({"position", dense_i64_attr(b, INTS(i))})));
  return values;
}

static MlirValue call_intrinsic(Builder *b, const char *name, MlirType type, Values operands) {
  Attrs attrs =
      ATTRS({"intrin", string_attr(b, name)}, {"op_bundle_sizes", dense_i32_attr(b, (Ints){0})});
  OpSpec call = {"llvm.call_intrinsic", operands, TYPES(type), attrs, INTS(operands.count, 0)};
  return result(build_op(b, call), 0);
}

static MlirValue bitcast(Builder *b, MlirValue value, MlirType type) {
  return build_value(b, "llvm.bitcast", type, VALUES(value));
}

MlirValue shared_memory(DeviceFunction *f) {
  Builder *b = f->b;
  // An array with no size is the launch's own memory, which alone can pass 48 KiB.
  if (!op_is(mlirBlockGetFirstOperation(body_of(f->module)), "llvm.mlir.global")) {
    Cursor saved = move_to_start(b, body_of(f->module));
    MlirType bytes = mlirLLVMArrayTypeGet(int_type(b, 8), 0);
    Attrs attrs =
        ATTRS({"sym_name", string_attr(b, SHARED_SYMBOL)}, {"global_type", mlirTypeAttrGet(bytes)},
              {"linkage", mlirLLVMLinkageAttrGet(b->context, MlirLLVMLinkageExternal)},
              {"addr_space", int_attr(b, 32, SHARED_SPACE)},
              {"alignment", int_attr(b, 64, SHARED_ALIGNMENT)});
    build_op(b, (OpSpec){"llvm.mlir.global", .attrs = attrs, .regions = 1});
    b->cursor = saved;
  }
  return build_value_with(b, "llvm.mlir.addressof",
                          mlirLLVMPointerTypeGet(b->context, SHARED_SPACE), (Values){0},
                          ATTRS({"global_name", symbol_attr(b, SHARED_SYMBOL)}));
}

void emit_barrier(DeviceFunction *f) { build_bare(f->b, "nvvm.barrier0", (Attrs){0}); }

//===- cp.async -------------------------------------------------------------------------------===//

void copy_async(Builder *b, MlirValue to, MlirValue from, MlirValue reads) {
  MlirValue all = s_int(b, int_type(b, 32), 16);
  MlirValue bytes = s_select(b, reads, all, s_int(b, int_type(b, 32), 0));
  build_op(b, (OpSpec){"nvvm.cp.async.shared.global", VALUES(to, from, bytes),
                       .attrs = ATTRS({"modifier", parse_attr(b, "#nvvm<load_cache_modifier cg>")},
                                      {"size", int_attr(b, 32, 16)})});
}

void commit_copies(Builder *b) { build_bare(b, "nvvm.cp.async.commit.group", (Attrs){0}); }

void wait_for_copies(Builder *b, int groups_left) {
  build_bare(b, "nvvm.cp.async.wait.group", ATTRS({"n", int_attr(b, 32, groups_left)}));
}

//===- The matmuls of a warp -----------------------------------------------------------------===//

static MlirAttribute layout_attr(Builder *b, bool by_columns) {
  return parse_attr(b, by_columns ? "#nvvm.mma_layout<col>" : "#nvvm.mma_layout<row>");
}

Values ldmatrix(Builder *b, MlirValue row, bool transposes) {
  Attrs attrs = ATTRS({"num", int_attr(b, 32, 4)}, {"layout", layout_attr(b, transposes)},
                      {"shape", parse_attr(b, "#nvvm.ld_st_matrix_shape<m = 8, n = 8>")},
                      {"eltType", parse_attr(b, "#nvvm.ld_st_matrix_elt_type<b16>")});
  return build_several(b, (OpSpec){"nvvm.ldmatrix", VALUES(row), .attrs = attrs}, int_type(b, 32),
                       4);
}

void mma_sync(Builder *b, MlirType type, Values lhs, Values rhs, MlirValue *accs) {
  Values operands = COPY(b, lhs);
  APPEND(b, operands, rhs);
  for (int i = 0; mlirTypeIsAF16(type) && i < operands.count; i++)
    operands.at[i] = bitcast(b, operands.at[i], vector_type(2, type));
  APPEND(b, operands, ((Values){accs, 4}));
  const char *name = is_half(type) ? type_text(b, type) : "tf32";
  MlirAttribute kind = parse_attr(b, format(b, "#nvvm.mma_type<%s>", name));
  const char *shape = format(b, "#nvvm.shape<m = 16, n = 8, k = %d>", is_half(type) ? 16 : 8);
  Attrs attrs = ATTRS({"shape", parse_attr(b, shape)}, {"layoutA", layout_attr(b, false)},
                      {"layoutB", layout_attr(b, true)}, {"multiplicandAPtxType", kind},
                      {"multiplicandBPtxType", kind});
  OpSpec product = {"nvvm.mma.sync", operands, .attrs = attrs, .segments = INTS(4, 2, 4)};
  memcpy(accs, build_several(b, product, f32_type(b), 4).at, sizeof(MlirValue[4]));
}

MlirValue round_to_tf32(Builder *b, MlirValue bits) {
  MlirValue x = bitcast(b, bits, f32_type(b));
  return call_intrinsic(b, "llvm.nvvm.f2tf32.rna", int_type(b, 32), VALUES(x));
}

MlirValue pack_halves(Builder *b, MlirType half, MlirValue first, MlirValue second) {
  const char *name = mlirTypeIsAF16(half) ? "llvm.nvvm.ff2f16x2.rn" : "llvm.nvvm.ff2bf16x2.rn";
  return bitcast(b, call_intrinsic(b, name, vector_type(2, half), VALUES(second, first)),
                 int_type(b, 32));
}

MlirValue unpack_half(Builder *b, MlirType half, MlirValue pair, int position) {
  MlirValue lowered = s_with_int(b, "arith.shrui", pair, 16 * position);
  return half_from_bits(b, s_cast(b, "arith.trunci", lowered, int_type(b, 16)), half);
}

//===- The matmuls of a warpgroup ------------------------------------------------------------===//

void publish_to_warpgroups(Builder *b) {
  build_bare(b, "nvvm.fence.proxy",
             ATTRS({"kind", parse_attr(b, "#nvvm.proxy_kind<async.shared>")},
                   {"space", parse_attr(b, "#nvvm.shared_space<cta>")}));
}

void wgmma_fence(Builder *b) { build_bare(b, "nvvm.wgmma.fence.aligned", (Attrs){0}); }

void wgmma_commit(Builder *b) { build_bare(b, "nvvm.wgmma.commit.group.sync.aligned", (Attrs){0}); }

void wgmma_wait(Builder *b, int groups_left) {
  build_bare(b, "nvvm.wgmma.wait.group.sync.aligned",
             ATTRS({"group", int_attr(b, 64, groups_left)}));
}

// "{prefix}0,{prefix}1,...", with the numbers counting from `first`.
static const char *numbered(Builder *b, const char *prefix, int first, int count) {
  const char *text = "";
  for (int i = 0; i < count; i++)
    text = format(b, "%s%s%s%d", text, i ? "," : "", prefix, first + i);
  return text;
}

// PTX that updates the accumulators in place. They are $0 onwards, and the others follow twice as
// many.
static Values update_in_place(Builder *b, const char *ptx, Values accs, Values others,
                              const char *other_constraints) {
  const char *outputs = "";
  for (int i = 0; i < accs.count; i++)
    outputs = format(b, "%s=f,", outputs);
  const char *constraints =
      format(b, "%s%s%s,~{memory}", outputs, numbered(b, "", 0, accs.count), other_constraints);
  Values operands = COPY(b, accs);
  APPEND(b, operands, others);
  Attrs attrs = ATTRS({"asm_string", string_attr(b, ptx)}, {"has_side_effects", unit_attr(b)},
                      {"constraints", string_attr(b, constraints)});
  return build_several(b, (OpSpec){"llvm.inline_asm", operands, .attrs = attrs}, f32_type(b),
                       accs.count);
}

Values wgmma(Builder *b, MlirType half, SharedDescriptor lhs, SharedDescriptor rhs, Values accs) {
  const char *type = type_text(b, half);
  int others = 2 * accs.count;
  // The ones keep the old accumulators, and negate neither operand.
  const char *ptx = format(b, "wgmma.mma_async.sync.aligned.m64n%dk16.f32.%s.%s {%s},%s,1,1,1,%s;",
                           2 * accs.count, type, type, numbered(b, "$", 0, accs.count),
                           numbered(b, "$", others, 2), numbered(b, "$", others + 2, 2));
  MlirValue lhs_flag = s_int(b, int_type(b, 32), lhs.is_transposed);
  MlirValue rhs_flag = s_int(b, int_type(b, 32), rhs.is_transposed);
  return update_in_place(b, ptx, accs, VALUES(lhs.descriptor, rhs.descriptor, lhs_flag, rhs_flag),
                         ",l,l,n,n");
}

// LLVM takes the accumulators to be ready at once. The empty PTX keeps their uses behind the wait.
Values wgmma_finish(Builder *b, Values accs) {
  wgmma_wait(b, 0);
  return update_in_place(b, "", accs, (Values){0}, "");
}

//===- Arithmetic -----------------------------------------------------------------------------===//

MlirValue quick_exp(Builder *b, MlirValue x) {
  MlirValue power = s_mul(b, x, s_float(b, f32_type(b), M_LOG2E));
  return call_intrinsic(b, "llvm.nvvm.ex2.approx.ftz", f32_type(b), VALUES(power));
}
