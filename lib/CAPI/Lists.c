// Lists the ops that Tallow knows, and the functions that a program offers.
#include "CAPI/Program.h"
#include "Conversion/Registry.h"
#include "Dialect/Torch/Ops.h"
#include "Support/Inspect.h"

#include <mlir-c/BuiltinAttributes.h>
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

static const char *name_of(MlirOperation function) {
  return attr_string(get_attr(function, "sym_name"));
}

static void list_functions(Builder *b, void *data) {
  const Listing *listing = data;
  Ops functions = functions_in(b, mlirModuleGetOperation(listing->module));
  for (int i = 0; i < functions.count; i++) {
    MlirAttribute visibility = get_attr(functions.at[i], "sym_visibility");
    if (mlirAttributeIsNull(visibility) || strcmp(attr_string(visibility), "public") == 0)
      listing->visit(name_of(functions.at[i]), listing->user);
  }
}

bool tallow_program_for_each_function(TallowProgram *program, TallowTextVisitor visit, void *user) {
  return with_module(program, list_functions, &(Listing){visit, user, program->module});
}
