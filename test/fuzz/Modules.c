// One MLIR context for many inputs, since making one costs more than most of them do.
#include "Modules.h"
#include "Support/Limits.h"

#include "tallow/opt.h"

#include <mlir-c/Diagnostics.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MODULES_PER_CONTEXT = 5000 };

static char errors[4096];

static void add_to_errors(MlirStringRef chunk, void *user) {
  (void)user;
  size_t used = strlen(errors);
  (void)snprintf(errors + used, sizeof errors - used, "%.*s", (int)chunk.length, chunk.data);
}

static MlirLogicalResult record(MlirDiagnostic diagnostic, void *user) {
  if (mlirDiagnosticGetSeverity(diagnostic) == MlirDiagnosticError) {
    mlirDiagnosticPrint(diagnostic, add_to_errors, user);
    add_to_errors(mlirStringRefCreateFromCString("\n"), user);
  }
  return mlirLogicalResultSuccess();
}

static MlirContext current_context(void) {
  static MlirContext context;
  static int64_t uses;
  if (uses++ % MODULES_PER_CONTEXT)
    return context;
  if (context.ptr)
    mlirContextDestroy(context);
  MlirDialectRegistry registry = mlirDialectRegistryCreate();
  tallow_register(registry);
  context = mlirContextCreateWithRegistry(registry, false);
  mlirDialectRegistryDestroy(registry);
  mlirContextAttachDiagnosticHandler(context, record, NULL, NULL);
  return context;
}

MlirModule parse_module(const void *text, size_t size) {
  *errors = '\0';
  char *ended = memcpy(calloc(size + 1, 1), text, size); // the lexer stops at a null
  MlirStringRef source = {ended, size};
  Measurement found = measure_text(source);
  add_to_errors(mlirStringRefCreateFromCString(found.message), NULL);
  MlirModule module =
      found.line ? (MlirModule){0} : mlirModuleCreateParse(current_context(), source);
  free(ended);
  return module;
}

void print_chunk(MlirStringRef chunk, void *stream) {
  (void)fwrite(chunk.data, 1, chunk.length, stream);
}

char *print_module(MlirModule module) {
  char *text = NULL;
  size_t size = 0;
  FILE *stream = open_memstream(&text, &size);
  mlirOperationPrint(mlirModuleGetOperation(module), print_chunk, stream);
  check(!fclose(stream), "a module can be printed");
  return text;
}

const char *reported_errors(void) { return errors; }
