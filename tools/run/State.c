// Lists the state of the module's default context, and copies it from and to .npy files.
#include "Run.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void list_state(const TallowModule *module) {
  int64_t count = 0;
  const TallowPort *state = tallow_module_state(module, &count);
  for (int64_t i = 0; i < count; i++) {
    TallowTensor type = tensor_for(&state[i]);
    printf("%s: %s\n", state[i].name, type_text(&type).text);
  }
}

// Gives the state that "NAME" or "NAME=@FILE" names, and the file or null.
static const TallowPort *find_state(const TallowModule *module, const char *text,
                                    const char **file) {
  int64_t count = 0;
  const TallowPort *state = tallow_module_state(module, &count);
  for (int64_t i = 0; i < count; i++) {
    size_t length = strlen(state[i].name);
    if (strncmp(text, state[i].name, length) != 0 ||
        (text[length] && strncmp(text + length, "=@", 2) != 0))
      continue;
    *file = text[length] ? text + length + 2 : NULL;
    return &state[i];
  }
  die("'%s' is not NAME=@FILE for any of the module's state: --list_state names it", text);
}

void check_states(const TallowModule *module, Texts texts) {
  for (int i = 0; i < texts.count; i++)
    find_state(module, texts.at[i], &(const char *){NULL});
}

void read_states(TallowModule *module, Texts texts) {
  for (int i = 0; i < texts.count; i++) {
    const char *file = NULL;
    const TallowPort *state = find_state(module, texts.at[i], &file);
    if (!file)
      die("--state=%s needs a file: --state=%s=@FILE", state->name, state->name);
    TallowView view;
    require(read_npy(file, state->dtype, &view));
    DLTensor tensor = to_dlpack(&view);
    if (tallow_context_write(tallow_module_context(module), state->name, &tensor))
      die("%s: %s", file, tallow_last_error());
    free(view.tensor.data);
  }
}

void write_states(TallowModule *module, Texts texts) {
  for (int i = 0; i < texts.count; i++) {
    const char *file = NULL;
    const TallowPort *state = find_state(module, texts.at[i], &file);
    TallowTensor value = tensor_for(state);
    value.data = must_allocate(count_bytes(&value), 1);
    TallowView view = dense_view(&value);
    DLTensor tensor = to_dlpack(&view);
    require(tallow_context_read(tallow_module_context(module), state->name, &tensor));
    if (file) {
      require(write_npy(file, &value));
    } else {
      printf("state %s: ", state->name);
      print_elements(&value);
    }
    free(value.data);
  }
}
