// A pass from outside runs by its name, with its options, and reads and makes torch types.
// RUN: test-passes
#include "Check.h"
#include "tallow/opt.h"

#include <mlir-c/BuiltinTypes.h>
#include <mlir-c/Diagnostics.h>

static MlirType parse_type(MlirContext context, const char *text) {
  return mlirTypeParseGet(context, mlirStringRefCreateFromCString(text));
}

static void check_types(MlirContext context) {
  static const char *const spellings[] = {"!torch.vtensor", "!torch.vtensor<[],unk>",
                                          "!torch.vtensor<*,ui8>", "!torch.vtensor<[2,?],si64>"};
  TallowTensorType parts;
  for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++) {
    MlirType type = parse_type(context, spellings[i]);
    CHECK(tallow_tensor_type_read(type, &parts));
    CHECK(mlirTypeEqual(tallow_tensor_type_get(context, &parts), type));
  }
  CHECK(parts.rank == 2 && parts.sizes[0] == 2 && mlirShapedTypeIsDynamicSize(parts.sizes[1]));
  CHECK(mlirTypeEqual(parts.element, parse_type(context, "si64")));
  CHECK(!tallow_tensor_type_read(parse_type(context, "!torch.int"), &parts));
  CHECK(!tallow_tensor_type_get(context, &(TallowTensorType){1, &(int64_t){-1}}).ptr);
  parts.element = mlirIndexTypeGet(context);
  CHECK(!tallow_tensor_type_get(context, &parts).ptr);
}

static bool run(MlirOperation root, const char *const *options, void *runs) {
  ++*(int *)runs;
  check_types(mlirOperationGetContext(root));
  CHECK(strcmp(options[0], "default") == 0);
  if (*options[1])
    mlirEmitError(mlirOperationGetLocation(root), options[1]);
  return !*options[1];
}

static void refuse_its_name(const TallowPass *pass, void *user) {
  (void)user;
  CHECK(!tallow_register_pass(&(TallowPass){pass->name, .run = run}));
}

int main(void) {
  static int runs;
  static const TallowPass pass = {"mine", "A test", run, &runs,
                                  .options = {{"first", "", "default"}, {"error"}}};
  CHECK(!tallow_register_pass(&(TallowPass){"canonicalize", .run = run}));
  CHECK(!tallow_register_pass(&(TallowPass){"tallow-cpu-pipeline", .run = run}));
  CHECK(!tallow_register_pass(&(TallowPass){"idle"}));
  tallow_for_each_pass(refuse_its_name, NULL);
  CHECK(tallow_register_pass(&pass) && !tallow_register_pass(&pass));

  TallowProgram *program = tallow_program_create();
  CHECK(parse(program, "func.func @f() { return } func.func @g() { return }"));
  CHECK(tallow_program_run(program, "builtin.module(mine,func.func(mine))") && runs == 3);
  CHECK(!tallow_program_run(program, "builtin.module(mine{error=objection},mine)") && runs == 4);
  CHECK(reports(program, "error: objection"));
  tallow_program_free(program);
  return EXIT_SUCCESS;
}
