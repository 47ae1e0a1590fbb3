// Finds tensors in a module's weights file, and lays out and fills a new one.
#include "format/weights.h"
#include "base/tensor.h"
#include "format/checksum.h"

#include <stdlib.h>

TallowStatus find_stored(const Manifest *m, const TallowCheckpoint *file, ShortText name,
                         bool is_state, TallowTensor *tensor) {
  const char *equal = json_string_value(json_object_get(m->omitted, name.text));
  if (is_state && equal && strcmp(equal, ALL_ZEROS) == 0)
    return TALLOW_OK;
  const TallowTensor *found = checkpoint_find(file, equal ? equal : name.text);
  TallowTensor expected = stored_form(tensor);
  if (!found || found->dtype != expected.dtype || !same_shape(found, &expected) ||
      (uintptr_t)found->data % TALLOW_ALIGNMENT)
    return report(TALLOW_INVALID_MODULE, "%s does not match the code, which needs '%s' as %s",
                  path_in(m->folder, m->id, WEIGHTS_SUFFIX).text, name.text,
                  type_text(&expected).text);
  tensor->data = found->data;
  return TALLOW_OK;
}

//===- Writing --------------------------------------------------------------------------------===//

enum { OMITTED = -1 };

typedef struct Entry {
  ShortText name;
  bool is_zero, is_placed;
  int64_t offset; // from the start of the data, or OMITTED
} Entry;

TallowStatus begin_weights(WeightsWriter *w, int64_t most_tensors) {
  w->tensors = new_array(most_tensors, sizeof *w->tensors);
  w->entries = new_array(most_tensors, sizeof *w->entries);
  w->omitted = json_object();
  return w->tensors && w->entries && w->omitted ? TALLOW_OK : out_of_memory();
}

void add_tensor(WeightsWriter *w, ShortText name, bool is_state, const TallowTensor *tensor) {
  bool has_only_zeros = is_state && (!tensor->data || is_zero(tensor->data, count_bytes(tensor)));
  w->entries[w->count] = (Entry){name, has_only_zeros};
  w->tensors[w->count] = *tensor;
  w->tensors[w->count++].data = has_only_zeros ? NULL : tensor->data;
}

static TallowStatus write_header(WeightsWriter *w, const Header *header) {
  char *encoded = header_encode(header, &w->header_bytes);
  TallowStatus status = encoded ? TALLOW_OK : out_of_memory();
  w->data_bytes = header->data_bytes;
  if (!status && !w->file.data) {
    w->bytes_in_all = w->data_bytes;
    status = create_file(w->folder, WEIGHTS_SUFFIX, w->header_bytes + w->data_bytes, &w->file);
  }
  if (!status)
    memcpy(w->file.data, encoded, (size_t)w->header_bytes);
  free(encoded);
  return status;
}

TallowStatus lay_out_weights(WeightsWriter *w) {
  release_pages(w->file);
  Header header = {json_pack("{s:{s:s}}", "__metadata__", "id", w->folder->id.text)};
  int64_t *firsts = find_first_equals(w->tensors, w->count);
  TallowStatus status = header.json && firsts ? TALLOW_OK : out_of_memory();
  json_object_clear(w->omitted);
  for (int64_t i = 0; i < w->count && !status; i++) {
    Entry *entry = &w->entries[i];
    const char *equal = entry->is_zero ? ALL_ZEROS : w->entries[firsts[i]].name.text;
    entry->offset = OMITTED;
    if (!entry->is_zero && firsts[i] == i)
      status = header_add(&header, entry->name.text, &w->tensors[i], &entry->offset);
    else if (json_object_set_new(w->omitted, entry->name.text, json_string(equal)))
      status = out_of_memory();
  }
  if (!status)
    status = write_header(w, &header);
  json_decref(header.json);
  free(firsts);
  return status;
}

static void report_progress(WeightsWriter *w, int64_t bytes_written) {
  if (w->is_stopped || !w->options->progress)
    return;
  w->options->progress(w->options->user, bytes_written, w->bytes_in_all);
  w->is_stopped = w->options->stop && *w->options->stop;
}

// What earlier tensors read and wrote leaves memory first.
static void *begin_entry(WeightsWriter *w, int64_t position) {
  Entry *entry = &w->entries[position];
  release_pages(w->file);
  tallow_checkpoint_release_pages(w->options->checkpoint);
  if (!entry->is_placed && w->bytes_written < w->bytes_in_all)
    report_progress(w, w->bytes_written);
  w->bytes_written += entry->is_placed ? 0 : count_bytes(&w->tensors[position]);
  entry->is_placed = true;
  return w->is_stopped ? NULL : w->file.data + w->header_bytes + entry->offset;
}

void *place_tensor(WeightsWriter *w, int64_t position) {
  return w->tensors[position].data = begin_entry(w, position);
}

TallowStatus finish_weights(WeightsWriter *w, json_t **description) {
  // Constants that were computed into the file can only now be seen to be equal. Omitting some
  // makes the header no longer, and moves tensors only towards the start.
  TallowStatus status = w->bytes_written ? lay_out_weights(w) : TALLOW_OK;
  for (int64_t i = 0; i < w->count && !status; i++) {
    const void *data = w->tensors[i].data;
    void *place = data && w->entries[i].offset != OMITTED ? begin_entry(w, i) : NULL;
    if (place && place != data)
      memmove(place, data, (size_t)count_bytes(&w->tensors[i]));
  }
  if (status || w->is_stopped)
    return status;
  json_int_t bytes = w->header_bytes + w->data_bytes;
  ShortText digits;
  if (bytes < w->file.bytes)
    status = shrink_file(w->folder, WEIGHTS_SUFFIX, bytes, &w->file);
  if (!status)
    status = checksum_large_file(w->file, &digits);
  if (!status)
    status = finish_file(w->folder, &w->file);
  if (status)
    return status;
  report_progress(w, w->bytes_in_all);
  *description =
      json_pack("{s:I, s:s, s:O}", "bytes", bytes, "checksum", digits.text, "omitted", w->omitted);
  return *description ? TALLOW_OK : out_of_memory();
}

void free_writer(WeightsWriter *w) {
  unmap(w->file);
  json_decref(w->omitted);
  free(w->entries);
  free(w->tensors);
}
