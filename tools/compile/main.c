// tallow-compile: turns torch or linalg IR into a saved module.
#include "tallow/compiler.h"
#include "tallow/saving.h"
#include "tallow/tuning.h"

#include <errno.h>
#include <ftw.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char USAGE[] =
    "usage: tallow-compile FILE -o FOLDER [OPTION]...\n"
    "Compiles the public functions of torch or linalg IR, as text or bytecode, to a module.\n"
    "A FILE of - is standard input.\n"
    "\n"
    "  -o, --output=FOLDER  where the module goes; one that is there already is replaced\n"
    "  --weights=PATH       the dense_resources by name: a safetensors file, the JSON index\n"
    "                       of its shards, or their folder; they override embedded ones\n"
    "  --interfaces=FILE    JSON that says which parameters are state, and which results\n"
    "                       update it, as a manifest's \"interfaces\" does\n"
    "  --state=PATH         the first values of that state, stored as the weights are;\n"
    "                       without it they are zeros\n"
    "  --target=NAME        cpu (the default), vulkan or cuda; compiling needs no GPU\n"
    "  --cpu=NAMES          host, a target such as avx2 or neon, or LLVM's name for a CPU, such\n"
    "                       as znver4; several, with commas, share one copy of the weights;\n"
    "                       by default the host and, on x86-64, both avx2 and avx512\n"
    "  --triple=TRIPLE      x86_64-linux-gnu or aarch64-linux-gnu; by default the CPU's\n"
    "  --tune[=SECONDS]     time other configs of the kernels here, for a minute or so long, and\n"
    "                       keep the faster ones for the GPU or the first CPU; no result changes\n"
    "  --reorder-sums       let --tune try a GPU's configs that add in another order, and so\n"
    "                       change the last bits of results\n"
    "  --example=PATH       inputs for --tune, stored as the weights are, and named as their\n"
    "                       parameters or 0, 1 ...; others are made up, if their shapes are "
    "static\n"
    "  --help               print this\n";

enum { EXIT_USAGE = 2 };
static const int64_t PROGRESS_STEP_BYTES = INT64_C(1) << 30;

typedef struct {
  const char *input, *output, *weights, *interfaces, *state, *target, *cpu, *triple, *example;
  double tuning_seconds; // 0 for no tuning
  bool reorders_sums;
} Options;

typedef struct {
  const TallowWeight *stored; // the checkpoint's
  int64_t stored_count;
  TallowWeight *at;
  int64_t count;
} Weights;

static bool complain(const char *subject, const char *message) {
  (void)fprintf(stderr, "tallow-compile: %s%s\n", subject, message);
  return false;
}

static bool read_budget(const char *text, double *seconds) {
  char *end = "";
  *seconds = text ? strtod(text, &end) : TALLOW_DEFAULT_TUNING_SECONDS;
  return (!*end && *seconds > 0) || complain("", "--tune takes a positive number of seconds");
}

static bool read_options(int argc, char **argv, Options *options) {
  static const struct option known[] = {{"output", required_argument, NULL, 'o'},
                                        {"weights", required_argument, NULL, 'w'},
                                        {"interfaces", required_argument, NULL, 'i'},
                                        {"state", required_argument, NULL, 's'},
                                        {"target", required_argument, NULL, 't'},
                                        {"cpu", required_argument, NULL, 'c'},
                                        {"triple", required_argument, NULL, 'r'},
                                        {"tune", optional_argument, NULL, 'u'},
                                        {"example", required_argument, NULL, 'e'},
                                        {"reorder-sums", no_argument, NULL, 'z'},
                                        {"help", no_argument, NULL, 'h'},
                                        {0}};
  const char **fields[UCHAR_MAX + 1] = {['o'] = &options->output,     ['w'] = &options->weights,
                                        ['i'] = &options->interfaces, ['s'] = &options->state,
                                        ['t'] = &options->target,     ['c'] = &options->cpu,
                                        ['r'] = &options->triple,     ['e'] = &options->example};
  *options = (Options){.target = "cpu"};
  for (int option = 0; (option = getopt_long(argc, argv, "o:h", known, NULL)) != -1;) {
    if (option == 'h')
      exit(fputs(USAGE, stdout) < 0);
    options->reorders_sums |= option == 'z';
    if (option == 'u' ? !read_budget(optarg, &options->tuning_seconds)
                      : !fields[option] && option != 'z')
      return false;
    if (fields[option])
      *fields[option] = optarg;
    if (!tallow_target_pipeline(options->target))
      return complain(optarg, " is not a supported target: it must be cpu, vulkan or cuda");
  }
  if (optind != argc - 1 || !options->output)
    return complain("", "one FILE and -o FOLDER are required");
  if (options->state && !options->interfaces)
    return complain("", "--state needs --interfaces");
  if (options->example && !options->tuning_seconds)
    return complain("", "--example needs --tune");
  if (options->reorders_sums && !options->tuning_seconds)
    return complain("", "--reorder-sums needs --tune");
  options->input = argv[optind];
  return true;
}

static int by_name(const void *name, const void *weight) {
  return strcmp(name, ((const TallowWeight *)weight)->name);
}

// One that has no data is left out. The runtime names it, if the code needs it.
static void add_weight(const TallowWeight *embedded, void *data) {
  Weights *weights = data;
  const TallowWeight *stored = weights->stored_count
                                   ? bsearch(embedded->name, weights->stored,
                                             (size_t)weights->stored_count, sizeof *stored, by_name)
                                   : NULL;
  if (!stored && !embedded->tensor.data)
    return;
  TallowWeight *grown = realloc(weights->at, ((size_t)weights->count + 1) * sizeof *grown);
  if (!grown) {
    complain("", "out of memory");
    exit(EXIT_FAILURE);
  }
  weights->at = grown;
  weights->at[weights->count++] = stored ? *stored : *embedded;
}

static bool check(TallowProgram *program, bool succeeded) {
  (void)fputs(tallow_program_diagnostics(program), stderr);
  return succeeded;
}

static void note_function(const char *name, void *found) {
  (void)name;
  *(bool *)found = true;
}

static bool parse(TallowProgram *program, const Options *options, Weights *weights) {
  bool has_function = false;
  return check(program, tallow_program_parse_file(program, options->input)) &&
         check(program, tallow_program_for_each_function(program, note_function, &has_function)) &&
         (has_function || complain(options->input, " has no public function")) &&
         check(program, tallow_program_for_each_weight(program, add_weight, weights));
}

// The caller frees the text. Editors on Windows begin it with a byte order mark, which is blanked.
static bool read_interfaces(const char *path, char **text) {
  static const char MARK[] = "\xef\xbb\xbf";
  FILE *file = fopen(path, "re");
  ssize_t length = file ? getdelim(text, &(size_t){0}, '\0', file) : -1;
  const char *fault =
      file && !ferror(file) ? "it is empty, or is not text in UTF-8" : strerror(errno);
  if (file)
    (void)fclose(file);
  if (length <= 0 || !(*text)[length - 1]) {
    (void)fprintf(stderr, "tallow-compile: cannot read %s: %s\n", path, fault);
    return false;
  }
  if (strncmp(*text, MARK, strlen(MARK)) == 0)
    memset(*text, ' ', strlen(MARK));
  return true;
}

static bool open_checkpoint(const char *path, TallowCheckpoint **checkpoint) {
  return !path || !tallow_checkpoint_open(path, checkpoint) || complain("", tallow_last_error());
}

static void show_progress(void *user, int64_t written, int64_t bytes) {
  int64_t *shown = user;
  if (written < *shown + PROGRESS_STEP_BYTES)
    return;
  *shown = written;
  (void)fprintf(stderr, "tallow-compile: wrote %.1f of %.1f GB of weights\n",
                1e-9 * (double)written, 1e-9 * (double)bytes);
}

// It is drawn only on a terminal, and only when it has grown.
static void show_bar(void *user, int64_t spent, int64_t budget) {
  static const char BAR[] = "########################################";
  int *shown = user;
  int width = (int)strlen(BAR);
  int filled = budget ? (int)(width * spent / budget) : width;
  if (filled != *shown && isatty(STDERR_FILENO))
    (void)fprintf(stderr, "\rtallow-compile: tuning [%-*.*s] %.0f of %.0f s", width, filled, BAR,
                  1e-3 * (double)spent, 1e-3 * (double)budget);
  *shown = filled;
}

static bool tune(TallowProgram *program, const Options *options, const Weights *weights) {
  TallowCheckpoint *stored = NULL;
  if (!open_checkpoint(options->example, &stored))
    return false;
  TallowExample example = {0};
  if (stored)
    example.inputs = tallow_checkpoint_weights(stored, &example.input_count);
  char first_cpu[128] = "";
  if (options->cpu)
    (void)sscanf(options->cpu, " %127[^, ]", first_cpu);
  int shown = -1;
  TallowTuningOptions how = {
      options->tuning_seconds, weights->at,     weights->count,       &example, 1,
      .cpu = first_cpu,        options->triple, .progress = show_bar, &shown};
  how.pipeline = tallow_target_pipeline(options->target);
  how.reorders_sums = options->reorders_sums;
  TallowTuningReport report;
  bool tuned = tallow_program_tune(program, &how, &report);
  tallow_checkpoint_free(stored);
  if (shown >= 0 && isatty(STDERR_FILENO))
    (void)fputc('\n', stderr);
  if (check(program, tuned))
    (void)fprintf(stderr,
                  "tallow-compile: tried %lld configs and changed %lld, for %.2f times the speed\n",
                  (long long)report.tried, (long long)report.changed, report.speedup);
  return tuned;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status;
  (void)kind;
  (void)place;
  return remove(path);
}

static bool compile_and_save(TallowProgram *program, const Options *options, const Weights *weights,
                             TallowSaveOptions saving) {
  const char *temporary = getenv("TMPDIR");
  char folder[PATH_MAX];
  (void)snprintf(folder, sizeof folder, "%s/tallow-XXXXXX", temporary ? temporary : P_tmpdir);
  if (!mkdtemp(folder))
    return complain("cannot make a temporary folder: ", strerror(errno));
  TallowBuilds builds;
  const char *pipeline = tallow_target_pipeline(options->target);
  bool saved = check(program, tallow_program_write_builds(program, pipeline, options->cpu,
                                                          options->triple, folder, &builds));
  int64_t shown = 0;
  saving.progress = show_progress;
  saving.user = &shown;
  saving.builds = builds.paths;
  saving.build_count = builds.count;
  if (saved && tallow_save_code(builds.host, weights->at, weights->count, options->output, &saving))
    saved = complain("", tallow_last_error());
  nftw(folder, remove_entry, 1, FTW_DEPTH | FTW_PHYS);
  return saved;
}

int main(int argc, char **argv) {
  Options options;
  if (!read_options(argc, argv, &options)) {
    complain("", "--help lists the options");
    return EXIT_USAGE;
  }
  TallowCheckpoint *checkpoint = NULL;
  TallowCheckpoint *state = NULL;
  char *interfaces = NULL;
  if (!open_checkpoint(options.weights, &checkpoint) || !open_checkpoint(options.state, &state) ||
      (options.interfaces && !read_interfaces(options.interfaces, &interfaces)))
    return EXIT_FAILURE;
  Weights weights = {0};
  TallowSaveOptions saving = {.interfaces = interfaces, .checkpoint = checkpoint};
  if (checkpoint)
    weights.stored = tallow_checkpoint_weights(checkpoint, &weights.stored_count);
  if (state)
    saving.state = tallow_checkpoint_weights(state, &saving.state_count);
  TallowProgram *program = tallow_program_create();
  bool succeeded = program ? parse(program, &options, &weights) &&
                                 (!options.tuning_seconds || tune(program, &options, &weights)) &&
                                 compile_and_save(program, &options, &weights, saving)
                           : complain("", "out of memory");
  free(weights.at);
  free(interfaces);
  tallow_program_free(program);
  tallow_checkpoint_free(state);
  tallow_checkpoint_free(checkpoint);
  return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}
