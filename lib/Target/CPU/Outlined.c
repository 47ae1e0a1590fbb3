// tallow-cpu-outline-loops, and the code for its kernels. A loop over single elements becomes a
// kernel if its iterations keep to their own slices, as the rows of a sort or a scan do. Each
// iteration is then a task.
#include "Analysis/InPlace.h"
#include "Support/Pass.h"
#include "Target/CPU/Kernel.h"
#include "Transforms/Fusion/Outlining.h"

static bool is_parallel(Builder *b, MlirOperation loop) {
  return counts_from_zero(loop) && carries_only_tensors(loop) &&
         keeps_to_own_slices(b, loop, accesses_to_updated(b, loop), loop);
}

// A launch for each iteration of a serial loop would cost more than its inner loops could gain.
static LoopChoice choose(Builder *b, MlirOperation loop) {
  return is_parallel(b, loop) ? OUTLINE : KEEP_WHOLE;
}

static void run(Builder *b, MlirOperation module) { outline_loops(b, module, choose); }

const PassInfo outline_parallel_loops_pass = {
    "tallow-cpu-outline-loops",
    .summary = "Move loops over independent slices into kernels, for threads to share",
    .apply = run, .needs_module = true};

static bool emit_loop_op(Emitter *e, MlirOperation op) {
  if (op_is(op, "tensor.insert"))
    store_element(e, buffer_of(e, operand(op, 1)), indices_of(e, operands_from(e->b, op, 2)),
                  look_up(e, e->scope, operand(op, 0)));
  else if (op_is(op, "tensor.dim"))
    emit_size_of_buffer(e, op);
  else
    return false;
  return true;
}

void emit_parallel_loop(KernelCode *k) {
  Emitter *e = k->e;
  MlirOperation region = loop_region(e->b, k->source);
  Ops ops = ops_in(e->b, body_of(region));
  if (ops.count != 2 || !stays_in_place(e->b, region) || !is_parallel(e->b, ops.at[0]))
    fail(e->b, "this kernel is not one that tallow-cpu-outline-loops makes");
  alias_tensors(e, region);
  e->emit_host_op = emit_loop_op;
  Loop tasks = open_tasks(k, index_of(e, operand(ops.at[0], 1)));
  Val counter = integer_val(tasks.counter);
  emit_block(e, body_of(ops.at[0]), (Vals){&counter, 1}, (Indices){0});
  close_tasks(k, &tasks);
}
