// The life of a program: parsed, transformed, printed and freed.
#include "CAPI/Program.h"
#include "Shim/Registration.h"
#include "Support/Inspect.h"

#include <mlir-c/Pass.h>
#include <stdlib.h>
#include <string.h>

static bool open_text(Text *text) {
  text->stream = open_memstream(&text->bytes, &text->size);
  return text->stream != NULL;
}

static void close_text(Text *text) {
  if (text->stream)
    (void)fclose(text->stream);
  free(text->bytes);
}

static void clear_text(Text *text) {
  (void)fseek(text->stream, 0, SEEK_SET);
  clearerr(text->stream);
}

// Null if memory ran out while the text was written.
static const char *read_text(Text *text) {
  if (fflush(text->stream) != 0 || ferror(text->stream))
    return NULL;
  text->bytes[text->size] = '\0';
  return text->bytes;
}

static bool refuse(TallowProgram *program, const char *message) {
  mlirEmitError(mlirLocationUnknownGet(program->context), message);
  return false;
}

TallowProgram *tallow_program_create(void) {
  TallowProgram *program = calloc(1, sizeof *program);
  if (!program || !open_text(&program->diagnostics) || !open_text(&program->printed)) {
    tallow_program_free(program);
    return NULL;
  }
  MlirDialectRegistry registry = mlirDialectRegistryCreate();
  register_everything(registry);
  program->context = mlirContextCreateWithRegistry(registry, false);
  mlirDialectRegistryDestroy(registry);
  mlirContextAttachDiagnosticHandler(program->context, record_diagnostic, program, NULL);
  return program;
}

void tallow_program_free(TallowProgram *program) {
  if (!program)
    return;
  if (!mlirModuleIsNull(program->module))
    mlirModuleDestroy(program->module);
  if (!mlirContextIsNull(program->context))
    mlirContextDestroy(program->context);
  close_text(&program->diagnostics);
  close_text(&program->printed);
  free(program->source);
  free(program);
}

const char *tallow_program_diagnostics(TallowProgram *program) {
  const char *text = read_text(&program->diagnostics);
  return text ? text : "error: the compiler ran out of memory\n";
}

static bool begin_parse(TallowProgram *program) {
  clear_text(&program->diagnostics);
  return (!program->source && mlirModuleIsNull(program->module)) ||
         refuse(program, "a program is parsed only once");
}

bool tallow_program_parse_file(TallowProgram *program, const char *path) {
  if (!begin_parse(program))
    return false;
  program->module = mlirModuleCreateParseFromFile(program->context, string_ref(path));
  return !mlirModuleIsNull(program->module);
}

bool tallow_program_parse(TallowProgram *program, const void *source, size_t bytes) {
  if (!begin_parse(program))
    return false;
  // The lexer stops at a null after the text.
  program->source = calloc(bytes + 1, 1);
  if (!program->source)
    return refuse(program, "the compiler ran out of memory");
  memcpy(program->source, source, bytes);
  program->source_bytes = bytes;
  program->module =
      mlirModuleCreateParse(program->context, mlirStringRefCreate(program->source, bytes));
  return !mlirModuleIsNull(program->module);
}

static bool begin_call(TallowProgram *program) {
  clear_text(&program->diagnostics);
  return !mlirModuleIsNull(program->module) || refuse(program, "the program has not been parsed");
}

bool with_module(TallowProgram *program, void (*step)(Builder *b, void *data), void *data) {
  return begin_call(program) && with_builder(mlirModuleGetOperation(program->module), step, data);
}

bool tallow_program_run(TallowProgram *program, const char *pipeline) {
  if (!begin_call(program))
    return false;
  MlirPassManager manager = mlirPassManagerCreate(program->context);
  bool succeeded = mlirLogicalResultIsSuccess(mlirParsePassPipeline(
                       mlirPassManagerGetAsOpPassManager(manager), string_ref(pipeline),
                       write_chunk, program->diagnostics.stream)) &&
                   mlirLogicalResultIsSuccess(
                       mlirPassManagerRunOnOp(manager, mlirModuleGetOperation(program->module)));
  mlirPassManagerDestroy(manager);
  return succeeded;
}

const char *tallow_program_print(TallowProgram *program, bool with_locations) {
  if (!begin_call(program))
    return NULL;
  clear_text(&program->printed);
  MlirOpPrintingFlags flags = mlirOpPrintingFlagsCreate();
  mlirOpPrintingFlagsEnableDebugInfo(flags, with_locations, false);
  mlirOperationPrintWithFlags(mlirModuleGetOperation(program->module), flags, write_chunk,
                              program->printed.stream);
  mlirOpPrintingFlagsDestroy(flags);
  const char *text = read_text(&program->printed);
  if (!text)
    refuse(program, "the compiler ran out of memory");
  return text;
}
