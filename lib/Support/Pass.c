// Gives a pass its builder.
#include "Support/Pass.h"
#include "Support/Inspect.h"
#include "Support/Limits.h"

#include <strings.h>

typedef struct {
  const PassInfo *pass;
  MlirOperation root;
  const char *const *options;
} PassRun;

static void run_step(Builder *b, void *data) {
  PassRun *run = data;
  if (run->pass->needs_module && !op_is(run->root, "builtin.module"))
    fail(b, "%s runs on a builtin.module, not on %s", run->pass->name, op_name(run->root));
  b->state = run->pass->state;
  Ops ops = run->pass->for_each ? run->pass->for_each(b, run->root) : (Ops){&run->root, 1};
  for (int i = 0; i < ops.count; i++) {
    b->loc = mlirOperationGetLocation(ops.at[i]);
    if (run->pass->apply)
      run->pass->apply(b, ops.at[i]);
    else
      run->pass->run(b, ops.at[i], run->options);
  }
  b->loc = mlirOperationGetLocation(run->root);
  b->subject = NULL;
  if (!has_room_to_transform(run->root)) // the next pass may be MLIR's, which would not ask
    fail(b, OUT_OF_MEMORY);
}

bool run_pass(const PassInfo *pass, MlirOperation root, const char *const *options) {
  return with_builder(root, run_step, &(PassRun){pass, root, options});
}

bool option_is(Builder *b, const char *name, const char *value, const char *first,
               const char *second) {
  if (strcasecmp(value, first) != 0 && strcasecmp(value, second) != 0)
    fail(b, "%s must be %s or %s, not '%s'", name, first, second, value);
  return strcasecmp(value, first) == 0;
}
