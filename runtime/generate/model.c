// Reads a generator's description from its module, and calls its functions.
#include "generate/model.h"
#include "base/tensor.h"
#include "module/context.h"

#include <stdlib.h>
#include <string.h>

// Both functions take these. A source of tokens brings all of them, and another only the first.
enum { TOKENS, PAST, LENGTHS, SLOTS, SOURCE, SOURCE_MASK, SOURCE_LENGTHS, MOST_INPUTS };

enum { USUAL_TOP_K = 50 }; // Transformers' default

//===- The description ------------------------------------------------------------------------===//

// Takes an id, a list of them, or a list of lists, each of which gets a -1 after it.
static int64_t list_ids(json_t *json, int64_t *ids) {
  if (json_is_integer(json) && ids)
    *ids = json_integer_value(json);
  int64_t count = json_is_integer(json);
  for (size_t i = 0; i < json_array_size(json); i++) {
    json_t *item = json_array_get(json, i);
    count += list_ids(item, ids ? ids + count : NULL);
    if (json_is_array(item) && ids)
      ids[count] = -1;
    count += json_is_array(item);
  }
  return count;
}

static TallowTokens read_ids(json_t *config, const char *key) {
  json_t *json = json_object_get(config, key);
  int64_t *ids = new_array(list_ids(json, NULL), sizeof *ids);
  return (TallowTokens){ids, ids ? list_ids(json, ids) : 0};
}

static double read_number(json_t *config, const char *key, double otherwise) {
  json_t *json = json_object_get(config, key);
  return json_is_number(json) ? json_number_value(json) : otherwise;
}

static TallowStatus read_defaults(json_t *config, TallowGenerateOptions *o) {
  bool samples = json_is_true(json_object_get(config, "do_sample"));
  json_t *top_k = json_object_get(config, "top_k");
  *o = (TallowGenerateOptions){
      .end_tokens = read_ids(config, "eos_token_id"),
      .repetition_penalty = read_number(config, "repetition_penalty", 0),
      .no_repeat_ngram_size = json_integer_value(json_object_get(config, "no_repeat_ngram_size")),
      .bad_words = read_ids(config, "bad_words_ids"),
      .suppressed = read_ids(config, "suppress_tokens"),
      .suppressed_first = read_ids(config, "begin_suppress_tokens"),
      .temperature = samples ? read_number(config, "temperature", 1) : 0,
      .top_k = json_is_integer(top_k) ? json_integer_value(top_k) : USUAL_TOP_K,
      .top_p = read_number(config, "top_p", 0),
      .min_p = read_number(config, "min_p", 0),
  };
  bool has_all =
      o->end_tokens.ids && o->bad_words.ids && o->suppressed.ids && o->suppressed_first.ids;
  return has_all ? TALLOW_OK : out_of_memory();
}

static int64_t count_inputs(const Model *model) {
  if (model->source_ids)
    return MOST_INPUTS;
  return model->info.source ? SOURCE + 1 : SOURCE;
}

// Each call checks its arguments against the code, so this need only check what is read here.
static bool read_signatures(TallowModule *module, Model *model) {
  const TallowSignature *step = tallow_module_signature(module, model->step);
  if (step->output_count != 1 || step->outputs[0].dtype != TALLOW_F32 || step->outputs[0].rank != 2)
    return false;
  model->info.vocabulary_size = step->outputs[0].sizes[1];
  if (step->input_count > SOURCE) {
    if (tallow_module_find(module, "encode", &model->encode))
      return false;
    const TallowSignature *encode = tallow_module_signature(module, model->encode);
    if (encode->input_count != step->input_count || encode->output_count)
      return false;
    const TallowPort *source = model->info.source = &encode->inputs[SOURCE];
    if (source->rank < 1 || source->rank == TALLOW_MAX_RANK ||
        (model->source_ids && (source->rank != 2 || source->dtype != TALLOW_I64)))
      return false;
  }
  return step->input_count == count_inputs(model) && model->info.vocabulary_size > 0 &&
         model->info.vocabulary_size <= INT32_MAX;
}

// A generator for a CPU has no such functions, and one for a GPU may have been saved without them.
static bool find_sampler(TallowModule *module, Model *model) {
  enum { ARGUMENTS = 3, OUTPUTS = 2 };
  if (!module->gpu || !json_object_get(module->interfaces.json, "choose"))
    return true;
  model->samples_on_device = true;
  if (tallow_module_find(module, "choose", &model->choose) ||
      tallow_module_find(module, "draw", &model->draw))
    return false;
  const TallowSignature *choose = tallow_module_signature(module, model->choose);
  const TallowSignature *draw = tallow_module_signature(module, model->draw);
  return choose->input_count == ARGUMENTS && choose->output_count == OUTPUTS &&
         draw->input_count == ARGUMENTS && draw->output_count == OUTPUTS;
}

TallowStatus open_model(TallowModule *module, Model *model) {
  json_t *json = json_object_get(json_object_get(module->interfaces.json, "step"), "generator");
  if (!json || tallow_module_find(module, "step", &model->step))
    return report(TALLOW_INVALID_ARGUMENT,
                  "the module is no generator: make one with tallow.compile_generator");
  json_int_t numbers[4] = {0};
  int is_ragged = 0;
  json_t *config = NULL;
  bool is_whole = !json_unpack(json, "{s:I, s:I, s:I, s:I, s:b, s:o}", "max_length", &numbers[0],
                               "max_batch", &numbers[1], "input_ids", &numbers[2], "source_ids",
                               &numbers[3], "is_ragged", &is_ragged, "generation_config", &config);
  *model = (Model){.info = {numbers[0], numbers[1]},
                   .step = model->step,
                   .input_ids = numbers[2],
                   .source_ids = numbers[3],
                   .is_ragged = is_ragged};
  if (!is_whole || numbers[0] < 1 || numbers[0] > INT32_MAX || numbers[1] < 1 ||
      numbers[1] > INT32_MAX || !read_signatures(module, model) || !find_sampler(module, model))
    return report(TALLOW_INVALID_MODULE, "the generator's description does not match its code");
  TallowStatus status = read_defaults(config, &model->defaults);
  return status ? status : tallow_context_create(module, &model->context);
}

void close_model(Model *model) {
  const TallowGenerateOptions *o = &model->defaults;
  const TallowTokens lists[] = {o->end_tokens, o->bad_words, o->suppressed, o->suppressed_first};
  for (int i = 0; i < COUNT(lists); i++)
    free((void *)lists[i].ids);
  tallow_context_free(model->context);
}

//===- Calls ----------------------------------------------------------------------------------===//

static int64_t larger(int64_t x, int64_t y) { return x > y ? x : y; }

// Zeroed tensors of the right shapes. `step` only measures the source, and `encode` the tokens.
static TallowStatus make_inputs(const Model *model, Rows batch, int64_t length,
                                TallowTensor *inputs) {
  int64_t past = 0;
  int64_t longest_source = 0;
  for (int64_t i = 0; i < batch.count; i++) {
    past = larger(past, batch.all[batch.positions[i]].cached);
    longest_source = larger(longest_source, source_length(model, &batch.all[batch.positions[i]]));
  }
  inputs[TOKENS] = (TallowTensor){NULL, TALLOW_I64, 2, {batch.count, length}};
  inputs[PAST] = (TallowTensor){NULL, TALLOW_BOOL, 1, {past}};
  inputs[LENGTHS] = (TallowTensor){NULL, TALLOW_I64, 1, {batch.count}};
  inputs[SLOTS] = inputs[SOURCE_LENGTHS] = inputs[LENGTHS];
  inputs[SOURCE_MASK] = (TallowTensor){NULL, TALLOW_BOOL, 2, {batch.count, longest_source}};
  inputs[SOURCE] = (TallowTensor){NULL, TALLOW_I64, 2, {batch.count, longest_source}};
  if (model->info.source && !model->source_ids) {
    inputs[SOURCE] = tensor_for(model->info.source);
    inputs[SOURCE].sizes[0] = batch.count;
  }
  for (int64_t i = 0; i < count_inputs(model); i++) {
    inputs[i].data = i == SOURCE ? NULL : new_array(count_bytes(&inputs[i]), 1);
    if (i != SOURCE && !inputs[i].data)
      return out_of_memory();
  }
  return TALLOW_OK;
}

static void fill_row(const Model *model, const Slot *slot, int64_t position, int64_t row,
                     TallowTensor *inputs) {
  int64_t length = inputs[TOKENS].sizes[1];
  memcpy((int64_t *)inputs[TOKENS].data + row * length, slot->tokens + slot->cached,
         (size_t)length * sizeof *slot->tokens);
  ((int64_t *)inputs[LENGTHS].data)[row] = slot->cached + length;
  ((int64_t *)inputs[SLOTS].data)[row] = position;
  if (!model->source_ids)
    return;
  memcpy((bool *)inputs[SOURCE_MASK].data + row * inputs[SOURCE_MASK].sizes[1], slot->source_mask,
         (size_t)source_length(model, slot));
  ((int64_t *)inputs[SOURCE_LENGTHS].data)[row] = source_length(model, slot);
}

// `free_inputs` follows a failure too.
static TallowStatus fill_inputs(const Model *model, int64_t function, Rows batch, int64_t length,
                                TallowTensor *inputs) {
  TallowStatus status = make_inputs(model, batch, length, inputs);
  for (int64_t i = 0; i < batch.count && !status; i++)
    fill_row(model, &batch.all[batch.positions[i]], batch.positions[i], i, inputs);
  // A step takes the source as a tensor without elements, whose other sizes are the real ones.
  if (function == model->step && inputs[SOURCE].rank)
    inputs[SOURCE].sizes[inputs[SOURCE].rank++] = 0;
  return status;
}

static void free_inputs(TallowTensor *inputs) {
  for (int i = 0; i < MOST_INPUTS; i++)
    free(inputs[i].data);
}

static TallowStatus call(const Model *model, int64_t function, Rows batch, int64_t length,
                         int threads, DLManagedTensor **output) {
  TallowTensor inputs[MOST_INPUTS] = {0};
  TallowStatus status = fill_inputs(model, function, batch, length, inputs);
  TallowView views[MOST_INPUTS];
  DLTensor given[MOST_INPUTS];
  for (int64_t i = 0; i < count_inputs(model) && !status; i++) {
    bool is_real_source = i == SOURCE && function != model->step;
    views[i] = dense_view(is_real_source ? &batch.all[batch.positions[0]].source : &inputs[i]);
    given[i] = to_dlpack(&views[i]);
  }
  if (!status)
    status = tallow_context_invoke(model->context, function, given, count_inputs(model), output,
                                   &(TallowCallOptions){.threads = threads});
  free_inputs(inputs);
  return status;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the call writes to `logits`.
TallowStatus run_step_into(const Model *model, Rows batch, int64_t length, float *logits,
                           const ChainedCall *next) {
  TallowTensor inputs[MOST_INPUTS] = {0};
  TallowStatus status = fill_inputs(model, model->step, batch, length, inputs);
  free(inputs[PAST].data); // only its size matters, so nothing is uploaded
  inputs[PAST].data = NULL;
  TallowTensor output = {logits, TALLOW_F32, 2, {batch.count, model->info.vocabulary_size}};
  const ChainedCall calls[] = {{model->step, inputs, &output}, *next};
  status = status ? status : call_chain_on_gpu(model->context, calls, COUNT(calls));
  free_inputs(inputs);
  return status;
}

TallowStatus run_encoder(const Model *model, Rows batch, int threads) {
  return call(model, model->encode, batch, 1, threads, NULL);
}

static bool has_nan(const float *logits, int64_t count) {
  int found = 0;
  for (int64_t i = 0; i < count; i++)
    found |= __builtin_isnan(logits[i]);
  return found;
}

TallowStatus report_nan_logits(void) {
  return report(TALLOW_PROGRAM_ERROR, "the model's logits are NaN: if it overflows in float16, "
                                      "compile it in bfloat16 or float32");
}

TallowStatus run_step(const Model *model, Rows batch, int64_t length, int threads) {
  DLManagedTensor *output = NULL;
  TallowStatus status = call(model, model->step, batch, length, threads, &output);
  if (status)
    return status;
  int64_t width = model->info.vocabulary_size;
  const float *logits = output->dl_tensor.data;
  if (output->dl_tensor.shape[0] != batch.count)
    status = report(TALLOW_INVALID_MODULE, "the generator's step gave logits for another batch");
  else if (has_nan(logits, batch.count * width))
    status = report_nan_logits();
  for (int64_t i = 0; i < batch.count && !status; i++) {
    Slot *slot = &batch.all[batch.positions[i]];
    memcpy(slot->logits, logits + i * width, (size_t)width * sizeof *logits);
    slot->cached += length;
  }
  output->deleter(output);
  return status;
}
