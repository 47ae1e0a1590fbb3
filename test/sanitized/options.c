// The sanitizers' settings, which every program in build/sanitized carries.
#pragma GCC visibility push(default)

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*,misc-use-internal-linkage)
const char *__asan_default_options(void) { return ASAN_OPTIONS; }
const char *__ubsan_default_options(void) { return "print_stacktrace=1:exitcode=99"; }
// NOLINTEND(bugprone-reserved-identifier,cert-dcl*,misc-use-internal-linkage)

#pragma GCC visibility pop
