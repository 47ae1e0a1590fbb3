// Loads a module's kernels on a GPU, and computes its constants there.
#include "gpu/module.h"
#include "base/tensor.h"
#include "format/names.h"

#include <stdlib.h>

//===- Forks ----------------------------------------------------------------------------------===//

// The generation of the process that first used this kind of GPU, or 0.
static atomic_int *first_user(const GpuDriver *driver) {
  static atomic_int generations[2];
  return &generations[driver == &cuda_driver];
}

bool is_inherited(const GpuDriver *driver) {
  int generation = *first_user(driver);
  return generation && generation != process_generation();
}

static TallowStatus refuse_in_child(const GpuDriver *driver) {
  return report(TALLOW_DEVICE_ERROR,
                "this process was forked after its parent had used a %s GPU, which does not "
                "survive a fork: fork before the first call, or start a new process, as Python's "
                "'spawn' method does",
                driver->name);
}

//===- The code -------------------------------------------------------------------------------===//

static TallowStatus read_binary(const char *path, Binary *binary) {
  Mapping file;
  TallowStatus status = map_file(path, &file);
  if (status)
    return status;
  *binary = (Binary){new_array(file.bytes, 1), file.bytes};
  if (binary->data && file.bytes)
    memcpy(binary->data, file.data, (size_t)file.bytes);
  unmap(file);
  return binary->data ? TALLOW_OK : out_of_memory();
}

TallowStatus load_gpu_module(const TallowGpuLibrary *library, const char *path,
                             GpuModule **module) {
  const GpuDriver *driver = library->api == TALLOW_GPU_VULKAN ? &vulkan_driver : &cuda_driver;
  if (library->abi_version != TALLOW_GPU_ABI_VERSION)
    return report(TALLOW_INVALID_MODULE, "%s has GPU ABI version %lld, but this runtime has %d",
                  path, (long long)library->abi_version, TALLOW_GPU_ABI_VERSION);
  GpuModule *gpu = *module = calloc(1, sizeof *gpu);
  if (!gpu)
    return out_of_memory();
  gpu->loaded = (LoadedCode){driver, {library, new_array(library->code_count, sizeof(Binary))}};
  TallowStatus status = gpu->loaded.code.binaries ? TALLOW_OK : out_of_memory();
  for (int64_t i = 0; i < library->code_count && !status; i++)
    status = read_binary(beside_code(path, numbered_suffix(i, driver->code_suffix).text).text,
                         &gpu->loaded.code.binaries[i]);
  return status;
}

static void stop_gpu(GpuModule *gpu) {
  for (Recorder *r; (r = take_idle(&gpu->idle));)
    free_recorder(r);
  free_recorder(atomic_exchange(&gpu->retired, NULL));
  heap_free(&gpu->heap);
  if (gpu->loaded.device)
    gpu->loaded.driver->close(gpu->loaded.device);
  gpu->loaded.device = NULL;
  for (int64_t i = 0; i < gpu->table_count; i++) {
    ConstantTable *table = &gpu->tables[i];
    for (int64_t j = 0; table->on_gpu && j < table->prepare->result_count; j++)
      if (table->prepare->results[j].is_scalar)
        free(table->on_gpu[j].data);
    free(table->on_gpu);
    table->on_gpu = NULL;
  }
}

void free_gpu_module(GpuModule *gpu) {
  if (!gpu)
    return;
  if (!is_inherited(gpu->loaded.driver))
    stop_gpu(gpu);
  GpuCode code = gpu->loaded.code;
  for (int64_t i = 0; code.binaries && i < code.library->code_count; i++)
    free(code.binaries[i].data);
  free(code.binaries);
  free(gpu);
}

//===- Starting -------------------------------------------------------------------------------===//

Heap lasting_heap(const GpuModule *gpu) {
  const LoadedCode *loaded = &gpu->loaded;
  return (Heap){loaded->driver, loaded->device, loaded->info.largest_block, .is_exact = true};
}

// A weight that is a constant as it stands goes straight to that constant's place. Tied weights
// have one address on the host, and get one here.
static Address place_weight(GpuModule *gpu, Recorder *r, const ConstantTable *table,
                            const TallowTensor *placed, int64_t weight) {
  const TallowTensor *stored = &table->stored[weight];
  for (int64_t i = 0; i < table->count; i++)
    if (placed[i].data && table->stored[i].data == stored->data && same_shape(&placed[i], stored))
      return address_of(placed[i].data);
  return place_in_heap(r, &gpu->heap, stored->data, count_bytes(stored));
}

static void prepare_on_gpu(GpuModule *gpu, Recorder *r, ConstantTable *table) {
  const TallowRoutine *prepare = table->prepare;
  TallowTensor *constants = table->on_gpu = new_array(prepare->result_count, sizeof *constants);
  TallowTensor *weights = new_array(prepare->input_count, sizeof *weights);
  Destination *destinations = new_array(prepare->result_count, sizeof *destinations);
  if (proceed(r, constants && weights && destinations
                     ? check_call(prepare, table->stored, constants)
                     : out_of_memory()) &&
      prepare->run) {
    for (int64_t i = 0; i < prepare->result_count; i++) {
      int64_t weight = prepare->results[i].overwrites;
      bool is_weight = weight >= 0 && !weights[weight].data;
      if (prepare->results[i].is_scalar)
        continue;
      Address address = is_weight ? place_weight(gpu, r, table, weights, weight)
                                  : place_in_heap(r, &gpu->heap, NULL, count_bytes(&constants[i]));
      destinations[i] = (Destination){address, true};
      constants[i].data = as_pointer(address);
      if (is_weight)
        weights[weight] = constants[i];
    }
    for (int64_t i = 0; i < prepare->input_count; i++)
      if (!weights[i].data) {
        weights[i] = table->stored[i];
        place_input(r, &prepare->inputs[i], &weights[i]);
      }
    run_on_gpu(r, prepare, NULL, weights, constants, destinations);
  }
  flush(r);
  free(destinations);
  free(weights);
}

// Its recorder is not kept, since that holds the weights as they were before `prepare`.
static TallowStatus upload_module(GpuModule *gpu, const TallowCallOptions *options) {
  gpu->heap = lasting_heap(gpu);
  Recorder *r = NULL;
  TallowStatus status = new_recorder(&gpu->loaded, &r);
  if (status)
    return status;
  begin_work(r, &(TallowCallOptions){.device_index = options->device_index, options->stream});
  const TallowGpuLibrary *library = gpu->loaded.code.library;
  gpu->loaded.literals = place_in_heap(r, &gpu->heap, library->literals, library->literal_bytes);
  for (int64_t i = 0; i < gpu->table_count; i++)
    prepare_on_gpu(gpu, r, &gpu->tables[i]);
  status = end_work(r);
  free_recorder(r);
  return status;
}

TallowStatus start_gpu(GpuModule *gpu, const TallowCallOptions *options) {
  LoadedCode *loaded = &gpu->loaded;
  if (is_inherited(loaded->driver))
    return refuse_in_child(loaded->driver);
  if (gpu->is_started)
    return TALLOW_OK;
  *first_user(loaded->driver) = process_generation();
  acquire_lock(&gpu->start_lock);
  TallowStatus status = TALLOW_OK;
  if (!gpu->is_started) {
    status = loaded->driver->open(&loaded->code, options, &loaded->device, &loaded->info);
    if (!status)
      status = upload_module(gpu, options);
    if (status)
      stop_gpu(gpu);
    gpu->is_started = !status;
  }
  release_lock(&gpu->start_lock);
  return status;
}
