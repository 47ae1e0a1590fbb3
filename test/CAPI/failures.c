// Each step of the C API reports its failure, and the sanitizers see that it leaks nothing.
// RUN: rm -rf %t && mkdir %t && cd %t && test-failures
#include "Check.h"
#include "tallow/saving.h"

static void misuse_a_program(void) {
  TallowProgram *program = tallow_program_create();
  CHECK(!tallow_program_run(program, CPU_PIPELINE) && reports(program, "has not been parsed"));
  CHECK(!tallow_program_print(program, false) && reports(program, "has not been parsed"));
  CHECK(!tallow_program_parse_file(program, "absent") && reports(program, "cannot read absent"));
  CHECK(parse(program, SCALING_PROGRAM) && !*tallow_program_diagnostics(program));
  CHECK(!parse(program, SCALING_PROGRAM) && reports(program, "only once"));
  CHECK(!tallow_program_run(program, "builtin.module(absent)") && reports(program, "absent"));
  CHECK(!tallow_program_attach_weight(program, "v", "1234", 4) && reports(program, "'v'"));
  CHECK(!tallow_program_attach_weight(program, "w", "123", 3) && reports(program, "3 bytes"));
  CHECK(!tallow_program_write_shared_object(program, "host", "a.so"));
  CHECK(reports(program, "not in the LLVM dialect"));
  CHECK(tallow_program_run(program, CPU_PIPELINE));
  CHECK(!tallow_program_write_shared_object(program, "z80", "a.so") && reports(program, "z80"));
  CHECK(!tallow_program_write_shared_object(program, "host", "absent/a.so"));
  CHECK(reports(program, "cannot write"));
  CHECK(tallow_program_write_shared_object(program, "host", "a.so"));
  tallow_program_free(program);
}

static void misuse_a_module(void) {
  TallowModule *module = NULL;
  CHECK(tallow_module_load("a.so", NULL, 0, 1, &module) == TALLOW_INVALID_ARGUMENT && !module);
  CHECK(tallow_save_code("a.so", NULL, 0, "saved", NULL) == TALLOW_INVALID_ARGUMENT);
  CHECK(tallow_module_open("saved", &module) == TALLOW_FILE_ERROR && !module);
  TallowWeight weight = {"w", {&(float){3}, TALLOW_F32}};
  CHECK(!tallow_save_code("a.so", &weight, 1, "saved", NULL));
  CHECK(!tallow_module_open("saved", &module));

  // One element stands for more than any machine can hold.
  int64_t length = INT64_C(1) << 55;
  DLTensor vast = {&(float){1}, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &length, &(int64_t){0}};
  DLManagedTensor *output = NULL;
  CHECK(tallow_module_invoke(module, 0, &vast, 1, &output, NULL) == TALLOW_OUT_OF_MEMORY);
  CHECK(tallow_module_invoke(module, 1, &vast, 1, &output, NULL) == TALLOW_INVALID_ARGUMENT);
  CHECK(!output);
  call_scaling(module, 3, 7, 1);
  tallow_module_free(module);
}

// Both inputs are to become the first one doubled, which the second is too long for.
static void resize_an_input(void) {
  TallowModule *code =
      compile_text("func.func @f(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {\n"
                   "  %twice = arith.addf %x, %x : tensor<?xf32>\n"
                   "  return %twice : tensor<?xf32>\n"
                   "}\n",
                   "b.so", 0);
  TallowLoadOptions options = {
      .interfaces = "{\"f\": {\"inputs\": [{\"update\": 0}, {\"update\": 0}], \"outputs\": []}}"};
  TallowModule *module = NULL;
  CHECK(!tallow_module_share(code, &options, &module));
  float x[] = {1};
  float y[] = {5, 6};
  DLTensor inputs[] = {{x, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, (int64_t[]){1}},
                       {y, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, (int64_t[]){2}}};
  CHECK(tallow_module_invoke(module, 0, inputs, 2, NULL, NULL) == TALLOW_PROGRAM_ERROR);
  CHECK(strstr(tallow_last_error(), "resizes input 1") && x[0] == 1 && y[0] == 5);
  inputs[1].shape[0] = 1;
  CHECK(!tallow_module_invoke(module, 0, inputs, 2, NULL, NULL) && x[0] == 2 && y[0] == 2);
  tallow_module_free(module);
  tallow_module_free(code);
}

static void compile_in_vain(const char *text, const char *message) {
  TallowProgram *program = tallow_program_create();
  CHECK(!parse(program, text) || !tallow_program_run(program, CPU_PIPELINE));
  CHECK(reports(program, message));
  tallow_program_free(program);
}

// MLIR's lexer runs past the end of text that stops among its resources.
static void parse_cut_resources(void) {
  static const char text[] = "{-# dialect_resources: {builtin: {w: \"0x040000000000803F\"}} #-}";
  for (size_t length = strlen("{-#"); length <= strlen(text); length++) {
    TallowProgram *program = tallow_program_create();
    bool is_whole = length == strlen(text);
    CHECK(tallow_program_parse(program, text, length) == is_whole);
    CHECK(is_whole || reports(program, "cut off"));
    tallow_program_free(program);
  }
}

int main(void) {
  parse_cut_resources();
  misuse_a_program();
  misuse_a_module();
  resize_an_input();
  compile_in_vain("func.func private @f(!torch.vtensor<[-1],f32>)", "-:1:");
  compile_in_vain("func.func @f(%x: memref<4xf32>) { return }", "memref<4xf32>");
  compile_in_vain("func.func @f() { call @f() : () -> () return }", "recursive");
  compile_in_vain("func.func @\"a\\00b\"() { return }", "null character");
  return EXIT_SUCCESS;
}
