// Reads a program's text or bytecode, once it is known to be within the limits.
#include "CAPI/Program.h"
#include "Support/Limits.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

typedef struct {
  TallowProgram *program;
  const char *path; // null for the program's own `source`
} Parse;

static void run_parser(void *data) {
  const Parse *parse = data;
  TallowProgram *program = parse->program;
  MlirStringRef source = {program->source, program->source_bytes};
  program->module = parse->path
                        ? mlirModuleCreateParseFromFile(program->context, string_ref(parse->path))
                        : mlirModuleCreateParse(program->context, source);
}

static bool can_parse(TallowProgram *program, const char *name, MlirStringRef text) {
  Measurement found = measure_text(text);
  if (found.line)
    return refuse(program, "%s:%d: error: %s", name, found.line, found.message);
  return has_room_for_ops(found.ops) || refuse(program, "error: " OUT_OF_MEMORY);
}

static bool parse_source(TallowProgram *program) {
  MlirStringRef text = {program->source, program->source_bytes};
  memset(program->source, ' ', byte_order_mark(text));
  return can_parse(program, "-", text) && with_memory(program, run_parser, &(Parse){program}) &&
         program->module.ptr;
}

static bool begin_parse(TallowProgram *program) {
  return begin_call(program) && ((!program->source && !program->module.ptr) ||
                                 refuse(program, "error: a program is parsed only once"));
}

bool tallow_program_parse(TallowProgram *program, const void *source, size_t bytes) {
  if (!begin_parse(program))
    return false;
  // The lexer stops at a null after the text.
  program->source = calloc(bytes + 1, 1);
  if (!program->source)
    return refuse(program, "error: " OUT_OF_MEMORY);
  if (bytes)
    memcpy(program->source, source, bytes);
  program->source_bytes = bytes;
  return parse_source(program);
}

static bool cannot_read(TallowProgram *program, const char *path) {
  return errno == ENOMEM ? refuse(program, "error: " OUT_OF_MEMORY)
                         : refuse(program, "error: cannot read %s: %s", path, strerror(errno));
}

// A pipe can be read only once, so its text is kept.
static bool parse_stream(TallowProgram *program, const char *path, FILE *file) {
  for (size_t capacity = BUFSIZ; !feof(file); capacity *= 2) {
    char *grown = realloc(program->source, capacity + 1);
    if (!grown)
      return cannot_read(program, path);
    program->source = grown;
    program->source_bytes +=
        fread(grown + program->source_bytes, 1, capacity - program->source_bytes, file);
    grown[program->source_bytes] = '\0';
    if (ferror(file))
      return cannot_read(program, path);
  }
  return parse_source(program);
}

static bool parse_regular_file(TallowProgram *program, const char *path, FILE *file, size_t bytes) {
  char *text = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, fileno(file), 0);
  if (text == MAP_FAILED)
    return cannot_read(program, path);
  bool is_within_limits = can_parse(program, path, (MlirStringRef){text, bytes});
  bool has_mark = byte_order_mark((MlirStringRef){text, bytes});
  munmap(text, bytes);
  if (is_within_limits && has_mark)
    return parse_stream(program, path, file);
  return is_within_limits && with_memory(program, run_parser, &(Parse){program, path}) &&
         program->module.ptr;
}

bool tallow_program_parse_file(TallowProgram *program, const char *path) {
  if (!begin_parse(program))
    return false;
  if (strcmp(path, "-") == 0)
    return parse_stream(program, "standard input", stdin);
  FILE *file = fopen(path, "rbe");
  if (!file)
    return cannot_read(program, path);
  struct stat about;
  bool is_mappable = !fstat(fileno(file), &about) && S_ISREG(about.st_mode) && about.st_size;
  bool parsed = is_mappable ? parse_regular_file(program, path, file, (size_t)about.st_size)
                            : parse_stream(program, path, file);
  (void)fclose(file);
  return parsed;
}
