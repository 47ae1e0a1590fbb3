// Runs the linker. Code may call libm and, for f16 on CPUs without it, libgcc.
#include "Target/LLVM/SharedObject.h"

#include <elf.h>
#include <errno.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

typedef LIST(const char *) Words;
#define WORDS(...) LITERAL(Words, const char *, __VA_ARGS__)

static const struct {
  const char *name, *host_path;
} libraries[] = {{"libm.so.6", .host_path = TALLOW_LIBM},
                 {"libgcc_s.so.1", .host_path = TALLOW_LIBGCC}};

typedef struct {
  const Architecture *architecture;
  const char *object, *path;
  Words temporaries;
} LinkJob;

// The linker writes its file in order, and the table of sections comes last.
static bool is_whole(const char *path) {
  FILE *file = fopen(path, "rbe");
  if (!file)
    return false;
  Elf64_Ehdr header;
  bool has_end = fread(&header, sizeof header, 1, file) && !fseek(file, 0, SEEK_END) &&
                 (uint64_t)ftell(file) == header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr);
  (void)fclose(file);
  return has_end;
}

// The linker's status is lost if the host ignores SIGCHLD or reaps every child. Its output then
// tells.
static void run_linker(Builder *b, const LinkJob *job, const char *output, Words inputs) {
  Words command = WORDS(TALLOW_LINKER, "-shared", "--threads=1", "-m", job->architecture->emulation,
                        "-o", output);
  APPEND(b, command, inputs);
  PUSH(b, command, NULL);
  if (unlink(output) && errno != ENOENT)
    fail(b, "cannot replace %s: %s", output, strerror(errno));
  pid_t linker = 0;
  int error = posix_spawn(&linker, command.at[0], NULL, NULL, (char *const *)command.at, environ);
  if (error)
    fail(b, "cannot run the linker %s, of the package lld-22: %s", command.at[0], strerror(error));
  int status = 0;
  pid_t ended = 0;
  while ((ended = waitpid(linker, &status, 0)) < 0 && errno == EINTR) {
  }
  if (ended < 0 ? !is_whole(output) : status)
    fail(b, "the linker could not write %s", output);
}

// An empty library of the right name is enough to make the target's loader look in the real one.
static const char *make_stand_in(Builder *b, LinkJob *job, const char *name) {
  const char *path = format(b, "%s.%s", job->path, name);
  PUSH(b, job->temporaries, path);
  run_linker(b, job, path, WORDS("-soname", name, "/dev/null"));
  return path;
}

static void link_with_libraries(Builder *b, void *data) {
  LinkJob *job = data;
  bool is_host = is_host_architecture(b, job->architecture);
  Words inputs = WORDS(job->object, is_host ? "--as-needed" : "--no-as-needed");
  for (int i = 0; i < COUNT(libraries); i++)
    PUSH(b, inputs, is_host ? libraries[i].host_path : make_stand_in(b, job, libraries[i].name));
  run_linker(b, job, job->path, inputs);
}

void link_object(Builder *b, const Architecture *architecture, const char *object,
                 const char *path) {
  LinkJob job = {architecture, object, path, WORDS(object)};
  bool linked = attempt(b, link_with_libraries, &job);
  for (int i = 0; i < job.temporaries.count; i++)
    unlink(job.temporaries.at[i]);
  if (!linked)
    give_up(b);
}
