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
  bool is_of_step; // so the field is a Step's
  const char *help;
  const char *implied; // the value that it has if none is given
} Row;

#define OPTION(member, its_kind)                                                                   \
  .name = #member, .kind = (its_kind), .field = offsetof(Options, member)
#define STEP(member, its_kind)                                                                     \
  .name = #member, .kind = (its_kind), .field = offsetof(Step, member), .is_of_step = true
static const Row rows[] = {
    {OPTION(module, TEXT), .placeholder = "FOLDER", .help = "the saved module"},
    {OPTION(skip_weights_checksum, FLAG), .help = "start sooner, but miss damage to the weights"},
    {OPTION(cpu, TEXT), .placeholder = "NAME", .help = "run this build, and not the best one"},
    {STEP(function, TEXT), .placeholder = "NAME",
     .help = "needed if the module has several; repeat it to call them in turn"},
    {STEP(input, TEXTS), .placeholder = "@FILE",
     .help = "a .npy file, or a number; once for each input"},
    {OPTION(example_layouts, FLAG),
     .help = "give the inputs the examples' strides, where the program depends on them"},
    {STEP(output, TEXTS), .placeholder = "@FILE",
     .help = "write the next output there, instead of printing it"},
    {STEP(expected_output, TEXTS), .placeholder = "@FILE",
     .help = "compare the next output, and exit with 1 if it differs"},
    {OPTION(atol, REAL), .placeholder = "X", .help = "the absolute tolerance of that comparison"},
    {OPTION(rtol, REAL), .placeholder = "X", .help = "its relative tolerance"},
    {OPTION(device, DEVICE), .placeholder = "NAME",
     .help = "local-task (several threads), local-sync, vulkan or cuda; by default the module's"},
    {OPTION(threads, COUNTER), .placeholder = "N", .help = "use this many threads"},
    {OPTION(seed, INTEGER), .placeholder = "N", .help = "for random ops; 0 by default"},
    {STEP(calls, COUNTER), .placeholder = "N",
     .help = "call N times, with the same inputs or a set for each"},
    {OPTION(state, TEXTS), .placeholder = "NAME=@FILE", .help = "first give that state this value"},
    {OPTION(final_state, TEXTS), .placeholder = "NAME[=@FILE]",
     .help = "at the end, print that state or write it"},
    {OPTION(save, TEXT), .placeholder = "FOLDER",
     .help = "then save the module, with its state as it is"},
    {OPTION(benchmark, REAL), .placeholder = "SECONDS", .help = "time further calls",
     .implied = "1"},
    {OPTION(list_functions, FLAG), .help = "print the signatures, and call nothing"},
    {OPTION(list_state, FLAG), .help = "print the state's names and types, and call nothing"},
    {OPTION(list_cpus, FLAG), .help = "print the builds, and call nothing"},
    {STEP(stop_after, TEXT), .placeholder = "KERNEL",
     .help = "stop there; its outputs become the outputs"},
    {OPTION(list_kernels, FLAG), .help = "print the kernels, and call nothing"},
    {OPTION(find_nonfinite, SEARCH), .placeholder = "nan",
     .help = "stop at the first kernel that gives NaN or infinity", .implied = "any"},
    {OPTION(time_kernels, FLAG), .help = "print the time spent in each kernel"},
    {.name = "help", .kind = HELP, .help = "print this"},
};

static const DeviceName devices[] = {
    {.name = "local-task", .target = "cpu"},
    {.name = "local-sync", .target = "cpu", .threads = 1},
    {.name = "vulkan", .target = "vulkan"},
    {.name = "cuda", .target = "cuda"},
};

static _Noreturn void print_help(void) {
  puts("usage: tallow-run --module=FOLDER --input=@FILE... [OPTION]...\n"
       "Calls the functions of a saved module, one after another, with the state that they share.\n"
       "--input, --output, --expected_output, --calls and --stop_after go with the latest "
       "--function.\n");
  for (const Row *row = rows; row != rows + COUNT(rows); row++) {
    int width = printf("  --%s", row->name);
    if (row->placeholder)
      width += printf(row->implied ? "[=%s]" : "=%s", row->placeholder);
    printf("%*s%s\n", 29 - width, "", row->help);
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
    *(Search *)field = strcasecmp(value, "nan") == 0 ? FIND_NAN : FIND_NONFINITE;
    expect(*(Search *)field == FIND_NAN || strcasecmp(value, "any") == 0, row, value, "nan or any");
    break;
  case HELP:
    print_help();
  }
}

static Texts room_for(int count) {
  return (Texts){(const char **)must_allocate(count, sizeof(char *))};
}

static Step new_step(int argc) {
  return (Step){.input = room_for(argc),
                .output = room_for(argc),
                .expected_output = room_for(argc),
                .calls = 1};
}

Options read_options(int argc, char **argv) {
  struct option known[COUNT(rows) + 1] = {0};
  for (int i = 0; i < COUNT(rows); i++) {
    int argument = rows[i].implied ? optional_argument : required_argument;
    known[i] = (struct option){rows[i].name, rows[i].placeholder ? argument : no_argument, NULL, i};
  }
  Options options = {.steps = must_allocate(argc, sizeof(Step)),
                     .step_count = 1,
                     .state = room_for(argc),
                     .final_state = room_for(argc),
                     .atol = -1,
                     .rtol = -1};
  Step *step = options.steps;
  *step = new_step(argc);
  bool may_stop = false;
  for (int i = 0; (i = getopt_long(argc, argv, "", known, NULL)) != -1;) {
    if (i >= COUNT(rows))
      die_of_usage();
    const Row *row = &rows[i];
    if (row->is_of_step && row->field == offsetof(Step, function) && step->function)
      *(step = &options.steps[options.step_count++]) = new_step(argc);
    set_option(row, optarg ? optarg : row->implied,
               (row->is_of_step ? (char *)step : (char *)&options) + row->field);
    may_stop |= step->stop_after || options.find_nonfinite;
  }
  if (optind < argc)
    (void)fprintf(stderr, "tallow-run: '%s' belongs to no option\n", argv[optind]);
  else if (!options.module)
    (void)fputs("tallow-run: --module is required\n", stderr);
  else if (options.benchmark > 0 && may_stop)
    (void)fputs("tallow-run: --benchmark cannot time calls that may stop early\n", stderr);
  else
    return options;
  die_of_usage();
}
