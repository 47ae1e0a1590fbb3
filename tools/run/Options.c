// The command line of tallow-run.
#include "Run.h"

#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

typedef enum { FLAG, TEXT, TEXTS, INTEGER, COUNTER, REAL, DEVICE, SEARCH, HELP } Kind;

typedef struct {
  const char *name, *placeholder;
  Kind kind;
  size_t field;
  const char *help;
  const char *implied; // the value that it has if none is given
} Row;

#define FIELD(name) offsetof(Options, name)
static const Row rows[] = {
    {"module", "FOLDER", TEXT, FIELD(module), "the saved module"},
    {"skip_weights_checksum", NULL, FLAG, FIELD(skip_weights_checksum),
     "start sooner, but miss damage to the weights"},
    {"function", "NAME", TEXT, FIELD(function), "needed if the module has several"},
    {"input", "@FILE", TEXTS, FIELD(inputs), "a .npy file, or a number; once for each input"},
    {"example_layouts", NULL, FLAG, FIELD(example_layouts),
     "give the inputs the examples' strides, where the program depends on them"},
    {"output", "@FILE", TEXTS, FIELD(outputs),
     "write the next output there, instead of printing it"},
    {"expected_output", "@FILE", TEXTS, FIELD(expected_outputs),
     "compare the next output, and exit with 1 if it differs"},
    {"atol", "X", REAL, FIELD(atol), "the absolute tolerance of that comparison"},
    {"rtol", "X", REAL, FIELD(rtol), "its relative tolerance"},
    {"device", "NAME", DEVICE, FIELD(device),
     "local-task (several threads), local-sync, vulkan or cuda; by default the module's"},
    {"threads", "N", COUNTER, FIELD(threads), "use this many threads"},
    {"seed", "N", INTEGER, FIELD(seed), "for random ops; 0 by default"},
    {"calls", "N", COUNTER, FIELD(calls), "call N times, with the same inputs or a set for each"},
    {"save", "FOLDER", TEXT, FIELD(save), "then save the module, with its state as it is"},
    {"benchmark", "SECONDS", REAL, FIELD(benchmark_seconds), "time further calls", "1"},
    {"list_functions", NULL, FLAG, FIELD(list_functions), "print the signatures, and call nothing"},
    {"list_kernels", NULL, FLAG, FIELD(list_kernels), "print the kernels, and call nothing"},
    {"stop_after", "KERNEL", TEXT, FIELD(stop_after), "stop there; its outputs become the outputs"},
    {"find_nonfinite", "nan", SEARCH, FIELD(search),
     "stop at the first kernel that gives NaN or infinity", "any"},
    {"time_kernels", NULL, FLAG, FIELD(time_kernels), "print the time spent in each kernel"},
    {"help", NULL, HELP, 0, "print this"},
};

static const DeviceName devices[] = {{"local-task", "cpu"},
                                     {"local-sync", "cpu", .threads = 1},
                                     {"vulkan", "vulkan"},
                                     {"cuda", "cuda"}};

static _Noreturn void print_help(void) {
  puts("usage: tallow-run --module=FOLDER --input=@FILE... [OPTION]...\n"
       "Calls a function of a saved module.\n");
  for (const Row *row = rows; row != rows + COUNT(rows); row++) {
    int width = printf("  --%s", row->name);
    if (row->placeholder)
      width += printf(row->implied ? "[=%s]" : "=%s", row->placeholder);
    printf("%*s%s\n", 27 - width, "", row->help);
  }
  exit(EXIT_SUCCESS);
}

static _Noreturn void die_of_usage(void) {
  (void)fputs("tallow-run: --help lists the options\n", stderr);
  exit(EXIT_USAGE);
}

static void expect(bool holds, const Row *row, const char *value, const char *wanted) {
  if (holds)
    return;
  (void)fprintf(stderr, "tallow-run: --%s must be %s, not '%s'\n", row->name, wanted, value);
  die_of_usage();
}

// Says which of the two it is.
static bool is_first(const Row *row, const char *value, const char *first, const char *second) {
  char both[64];
  (void)snprintf(both, sizeof both, "%s or %s", first, second);
  expect(strcasecmp(value, first) == 0 || strcasecmp(value, second) == 0, row, value, both);
  return strcasecmp(value, first) == 0;
}

static DeviceName find_device(const Row *row, const char *value) {
  int i = 0;
  while (i < COUNT(devices) && strcasecmp(devices[i].name, value) != 0)
    i++;
  expect(i < COUNT(devices), row, value, "local-sync, local-task, vulkan or cuda");
  return devices[i];
}

static void set_option(const Row *row, const char *value, void *field) {
  char *end = NULL;
  errno = 0;
  switch (row->kind) {
  case FLAG:
    *(bool *)field = true;
    break;
  case TEXT:
    *(const char **)field = value;
    break;
  case TEXTS:
    ((Texts *)field)->at[((Texts *)field)->count++] = value;
    break;
  case INTEGER:
  case COUNTER:
    *(int64_t *)field = strtoll(value, &end, 10);
    expect(*value && !*end && !errno, row, value, "an integer");
    expect(row->kind == INTEGER || (*(int64_t *)field > 0 && *(int64_t *)field <= INT_MAX), row,
           value, "a positive 32-bit integer");
    break;
  case REAL:
    *(double *)field = strtod(value, &end);
    expect(*value && !*end && *(double *)field >= 0 && isfinite(*(double *)field), row, value,
           "a number of 0 or more");
    break;
  case DEVICE:
    *(DeviceName *)field = find_device(row, value);
    break;
  case SEARCH:
    *(Search *)field = is_first(row, value, "nan", "any") ? FIND_NAN : FIND_NONFINITE;
    break;
  case HELP:
    print_help();
  }
}

static Texts room_for(int count) {
  return (Texts){(const char **)must_allocate(count, sizeof(char *))};
}

Options read_options(int argc, char **argv) {
  struct option known[COUNT(rows) + 1] = {0};
  for (int i = 0; i < COUNT(rows); i++) {
    int argument = rows[i].implied ? optional_argument : required_argument;
    known[i] = (struct option){rows[i].name, rows[i].placeholder ? argument : no_argument, NULL, i};
  }
  Options options = {.inputs = room_for(argc),
                     .outputs = room_for(argc),
                     .expected_outputs = room_for(argc),
                     .calls = 1,
                     .atol = -1,
                     .rtol = -1};
  for (int i = 0; (i = getopt_long(argc, argv, "", known, NULL)) != -1;) {
    if (i >= COUNT(rows))
      die_of_usage();
    set_option(&rows[i], optarg ? optarg : rows[i].implied, (char *)&options + rows[i].field);
  }
  if (optind < argc)
    (void)fprintf(stderr, "tallow-run: '%s' belongs to no option\n", argv[optind]);
  else if (!options.module)
    (void)fputs("tallow-run: --module is required\n", stderr);
  else if (options.benchmark_seconds > 0 && (options.stop_after || options.search))
    (void)fputs("tallow-run: --benchmark cannot time calls that may stop early\n", stderr);
  else
    return options;
  die_of_usage();
}
