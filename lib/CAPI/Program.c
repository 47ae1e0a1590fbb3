// The life of a program: parsed, transformed, printed and freed.
#include "CAPI/Program.h"
#include "Shim/Exhaustion.h"
#include "Shim/Registration.h"
#include "Support/Inspect.h"
#include "Support/Limits.h"

#include <mlir-c/Pass.h>
#include <stdarg.h>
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
  text->is_cut = false;
}

// glibc does not mark a memory stream that could not grow, so each write is checked.
static void add_chunk(MlirStringRef chunk, void *data) {
  Text *text = data;
  text->is_cut = text->is_cut || fwrite(chunk.data, 1, chunk.length, text->stream) < chunk.length;
}

// Null if memory ran out while the text was written.
static const char *read_text(Text *text) {
  if (fflush(text->stream) != 0 || text->is_cut)
    return NULL;
  text->bytes[text->size] = '\0';
  return text->bytes;
}

bool refuse(TallowProgram *program, const char *pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  (void)vfprintf(program->diagnostics.stream, pattern, arguments);
  va_end(arguments);
  (void)fputc('\n', program->diagnostics.stream);
  return false;
}

bool begin_call(TallowProgram *program) {
  clear_text(&program->diagnostics);
  return !program->is_abandoned || refuse(program, "error: " OUT_OF_MEMORY " earlier");
}

bool with_memory(TallowProgram *program, void (*step)(void *data), void *data) {
  program->is_abandoned = !survive_exhaustion(step, data);
  return !program->is_abandoned || refuse(program, "error: " OUT_OF_MEMORY);
}

static void create_context(void *data) {
  TallowProgram *program = data;
  MlirDialectRegistry registry = mlirDialectRegistryCreate();
  register_everything(registry);
  program->context = mlirContextCreateWithRegistry(registry, false);
  mlirDialectRegistryDestroy(registry);
  mlirContextAttachDiagnosticHandler(program->context, record_diagnostic, program, NULL);
}

TallowProgram *tallow_program_create(void) {
  TallowProgram *program = calloc(1, sizeof *program);
  if (program && open_text(&program->diagnostics) && open_text(&program->printed) &&
      has_room_for_ops(0) && with_memory(program, create_context, program))
    return program;
  tallow_program_free(program);
  return NULL;
}

void tallow_program_free(TallowProgram *program) {
  if (!program)
    return;
  if (program->module.ptr && !program->is_abandoned)
    mlirModuleDestroy(program->module);
  if (program->context.ptr && !program->is_abandoned)
    mlirContextDestroy(program->context);
  close_text(&program->diagnostics);
  close_text(&program->printed);
  free(program->source);
  free(program);
}

const char *tallow_program_diagnostics(TallowProgram *program) {
  const char *text = read_text(&program->diagnostics);
  return text ? text : "error: " OUT_OF_MEMORY "\n";
}

bool tallow_program_ran_out_of_memory(TallowProgram *program) {
  return strstr(tallow_program_diagnostics(program), "error: " OUT_OF_MEMORY) != NULL;
}

typedef struct {
  MlirOperation module;
  void (*step)(Builder *b, void *data);
  void *data;
  bool succeeded;
} Call;

static void run_call(void *data) {
  Call *call = data;
  call->succeeded = with_builder(call->module, call->step, call->data);
}

bool with_module(TallowProgram *program, void (*step)(Builder *b, void *data), void *data) {
  if (!begin_call(program))
    return false;
  if (!program->module.ptr)
    return refuse(program, "error: the program has not been parsed");
  Call call = {mlirModuleGetOperation(program->module), step, data};
  return with_memory(program, run_call, &call) && call.succeeded;
}

typedef struct {
  TallowProgram *program;
  const char *pipeline;
  bool with_locations, without_weights;
} Request;

static bool parse_pipeline(TallowProgram *program, MlirPassManager manager, const char *pipeline) {
  Text problem = {0};
  if (!open_text(&problem))
    return refuse(program, "error: " OUT_OF_MEMORY);
  bool parsed = mlirLogicalResultIsSuccess(mlirParsePassPipeline(
      mlirPassManagerGetAsOpPassManager(manager), string_ref(pipeline), add_chunk, &problem));
  if (!parsed)
    refuse(program, "error: invalid pipeline '%s':\n%s", pipeline,
           read_text(&problem) ? problem.bytes : OUT_OF_MEMORY);
  close_text(&problem);
  return parsed;
}

void run_pipeline(Builder *b, TallowProgram *program, MlirOperation module, const char *pipeline) {
  if (!has_room_to_transform(module))
    fail(b, OUT_OF_MEMORY);
  pipeline = remaining_pipeline(b, module, pipeline);
  MlirPassManager manager = mlirPassManagerCreate(b->context);
  bool succeeded = parse_pipeline(program, manager, pipeline) &&
                   mlirLogicalResultIsSuccess(mlirPassManagerRunOnOp(manager, module));
  mlirPassManagerDestroy(manager);
  if (!succeeded)
    give_up(b);
}

static void transform_module(Builder *b, void *data) {
  const Request *request = data;
  run_pipeline(b, request->program, mlirModuleGetOperation(request->program->module),
               request->pipeline);
}

bool tallow_program_run(TallowProgram *program, const char *pipeline) {
  return with_module(program, transform_module, &(Request){program, pipeline});
}

static void print_module(Builder *b, void *data) {
  const Request *request = data;
  Text *printed = &request->program->printed;
  clear_text(printed);
  MlirOpPrintingFlags flags = mlirOpPrintingFlagsCreate();
  mlirOpPrintingFlagsEnableDebugInfo(flags, request->with_locations, false);
  if (request->without_weights)
    mlirOpPrintingFlagsElideLargeResourceString(flags, 0);
  mlirOperationPrintWithFlags(mlirModuleGetOperation(request->program->module), flags, add_chunk,
                              printed);
  mlirOpPrintingFlagsDestroy(flags);
  if (!read_text(printed))
    fail(b, OUT_OF_MEMORY);
}

const char *tallow_program_print(TallowProgram *program, bool with_locations) {
  Request request = {program, .with_locations = with_locations};
  return with_module(program, print_module, &request) ? program->printed.bytes : NULL;
}

const char *tallow_program_print_without_weights(TallowProgram *program) {
  Request request = {program, .with_locations = true, .without_weights = true};
  return with_module(program, print_module, &request) ? program->printed.bytes : NULL;
}
