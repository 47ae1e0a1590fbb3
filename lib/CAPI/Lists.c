// Lists the ops that Tallow knows, and the functions that a program offers.
#include "CAPI/Program.h"
#include "Conversion/Registry.h"
#include "Dialect/Torch/Ops.h"
#include "Support/Inspect.h"

#include <string.h>

typedef struct {
  TallowTextVisitor visit;
  void *user;
  MlirModule module;
} Listing;

void tallow_for_each_registered_op(TallowTextVisitor visit, void *user) {
  OpInfo info;
  for (int i = 0; describe_torch_op(i, &info); i++)
    visit(info.name + strlen("torch."), user);
}

static void list_lowered_op(const char *op, const char *family, void *data) {
  (void)family;
  const Listing *listing = data;
  listing->visit(op, listing->user);
}

void tallow_for_each_lowered_op(TallowTextVisitor visit, void *user) {
  for_each_lowered_op(list_lowered_op, &(Listing){visit, user});
}

void tallow_for_each_composite_op(TallowTextVisitor visit, void *user) {
  for_each_composite_op(list_lowered_op, &(Listing){visit, user});
}

static void list_functions(Builder *b, void *data) {
  const Listing *listing = data;
  Ops functions = functions_in(b, mlirModuleGetOperation(listing->module));
  for (int i = 0; i < functions.count; i++)
    if (is_public(functions.at[i]))
      listing->visit(attr_string(get_attr(functions.at[i], "sym_name")), listing->user);
}

bool tallow_program_for_each_function(TallowProgram *program, TallowTextVisitor visit, void *user) {
  return with_module(program, list_functions, &(Listing){visit, user, program->module});
}
