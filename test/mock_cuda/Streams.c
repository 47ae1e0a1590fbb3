// The mock driver's streams and events. No stream is ordered against another, except by an event.
// A stream's clock counts a microsecond for each block of a launch, so times are the same each run.
#include "Driver.h"

#include <stdlib.h>
#include <string.h>

// A point in a stream's work.
struct CUevent_st {
  CUstream stream;
  int64_t position, microseconds;
  bool keeps_time;
};

typedef struct Work {
  enum { LAUNCH, COPY, UPLOAD, WAIT } kind;
  struct Work *next;
  struct CUevent_st awaited;
  CUdeviceptr to, from;
  size_t bytes;
  _Alignas(Launch) char data[]; // a Launch, or what is uploaded
} Work;

struct CUstream_st {
  Work *first, *last;
  int64_t queued, done, microseconds;
  CUgraph capture;
  CUstream next; // streams are never freed, so that events can point into them
};

static struct CUstream_st default_stream;

static CUstream stream_of(CUstream handle) {
  return !handle || handle == CU_STREAM_LEGACY ? &default_stream : handle;
}

static CUresult refuse_in_capture(CUstream stream, const char *what) {
  return stream->capture ? refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                  "%s is not permitted while the stream is capturing", what)
                         : CUDA_SUCCESS;
}

static void queue_work(CUstream stream, Work work, const void *data, size_t bytes) {
  Work *queued = malloc(sizeof work + bytes);
  *queued = work;
  if (bytes)
    memcpy(queued->data, data, bytes);
  *(stream->first ? &stream->last->next : &stream->first) = queued;
  stream->last = queued;
  stream->queued++;
  stream->microseconds += work.kind == LAUNCH ? ((const Launch *)data)->blocks : 0;
}

static CUresult run_until(struct CUevent_st point);

static CUresult run_work(const Work *work) {
  char error[MESSAGE_BYTES];
  if (work->kind == WAIT)
    return run_until(work->awaited);
  if (work->kind == LAUNCH)
    return run_launch((const Launch *)work->data, error)
               ? CUDA_SUCCESS
               : refuse(CUDA_ERROR_ILLEGAL_ADDRESS, "%s", error);
  char *to = device_bytes(work->to, work->bytes);
  const char *from = work->kind == UPLOAD ? work->data : device_bytes(work->from, work->bytes);
  if (!to || !from || (from < to + work->bytes && to < from + work->bytes))
    return refuse(CUDA_ERROR_ILLEGAL_ADDRESS, "a copy is out of bounds, or overlaps itself");
  memcpy(to, from, work->bytes);
  return CUDA_SUCCESS;
}

// A real fault spoils the context for good. This one drops the work that was behind it, so that
// later tests can run.
static CUresult run_until(struct CUevent_st point) {
  CUresult result = CUDA_SUCCESS;
  while (point.stream && point.stream->done < point.position) {
    Work *work = point.stream->first;
    point.stream->first = work->next;
    point.stream->done++;
    result = result ? result : run_work(work);
    free(work);
  }
  return result;
}

static CUresult finish(CUstream stream) {
  mock_counters.waits++;
  CUresult result = refuse_in_capture(stream, "waiting");
  return result ? result : run_until((struct CUevent_st){stream, stream->queued});
}

CUresult finish_all_streams(void) {
  CUresult result = CUDA_SUCCESS;
  for (CUstream stream = &default_stream; stream && !result; stream = stream->next)
    result = finish(stream);
  return result;
}

CUresult queue_launch(CUstream stream, const Launch *launch) {
  stream = stream_of(stream);
  if (stream->capture)
    add_node(stream->capture, launch);
  else
    queue_work(stream, (Work){LAUNCH}, launch, sizeof *launch);
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream, void **kernelParams,
                        void **extra) {
  CUDA_KERNEL_NODE_PARAMS parameters = {
      f,         gridDimX,  gridDimY,       gridDimZ,     blockDimX,
      blockDimY, blockDimZ, sharedMemBytes, kernelParams, extra};
  Launch launch;
  CUresult result = enter();
  result = result ? result : read_launch(&parameters, &launch);
  mock_counters.launches++;
  return leave(result ? result : queue_launch(hStream, &launch));
}

//===- Copies ---------------------------------------------------------------------------------===//

static CUresult enter_copy(CUstream stream, CUdeviceptr address, size_t bytes) {
  CUresult result = enter();
  if (!result && !device_bytes(address, bytes))
    return refuse(CUDA_ERROR_INVALID_VALUE, "%zu bytes at %#llx are not the device's", bytes,
                  address);
  return result ? result : refuse_in_capture(stream_of(stream), "a copy, in this mock,");
}

// Host memory counts as pageable: an upload takes its bytes at once, and a download waits.
CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount,
                           CUstream hStream) {
  CUresult result = enter_copy(hStream, dstDevice, ByteCount);
  Work upload = {UPLOAD, .to = dstDevice, .bytes = ByteCount};
  if (!result)
    queue_work(stream_of(hStream), upload, srcHost, ByteCount);
  mock_counters.host_copy_bytes += (int64_t)ByteCount;
  return leave(result);
}

CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount,
                           CUstream hStream) {
  CUresult result = enter_copy(hStream, srcDevice, ByteCount);
  result = result ? result : finish(stream_of(hStream));
  if (!result)
    memcpy(dstHost, device_bytes(srcDevice, ByteCount), ByteCount);
  mock_counters.host_copy_bytes += (int64_t)ByteCount;
  return leave(result);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount,
                           CUstream hStream) {
  CUresult result = enter_copy(hStream, dstDevice, ByteCount);
  Work copy = {COPY, .to = dstDevice, .from = srcDevice, .bytes = ByteCount};
  if (!result)
    queue_work(stream_of(hStream), copy, NULL, 0);
  return leave(result);
}

//===- Streams --------------------------------------------------------------------------------===//

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags) {
  CUresult result = enter();
  if (result || Flags != CU_STREAM_NON_BLOCKING)
    return leave(result ? result : refuse(CUDA_ERROR_NOT_SUPPORTED, "streams do not block here"));
  *phStream = calloc(1, sizeof **phStream);
  (*phStream)->next = default_stream.next;
  default_stream.next = *phStream;
  return leave(CUDA_SUCCESS);
}

CUresult cuStreamSynchronize(CUstream hStream) {
  CUresult result = enter();
  return leave(result ? result : finish(stream_of(hStream)));
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode) {
  (void)mode;
  if (stream_of(hStream) == &default_stream || hStream->capture)
    return refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "this stream cannot capture");
  return cuGraphCreate(&hStream->capture, 0);
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph) {
  CUresult result = enter();
  *phGraph = stream_of(hStream)->capture;
  stream_of(hStream)->capture = NULL;
  return leave(result);
}

CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus *captureStatus) {
  CUresult result = enter();
  *captureStatus =
      stream_of(hStream)->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return leave(result);
}

//===- Events ---------------------------------------------------------------------------------===//

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags) {
  CUresult result = enter();
  *phEvent = result ? NULL : calloc(1, sizeof **phEvent);
  if (*phEvent)
    (*phEvent)->keeps_time = !(Flags & CU_EVENT_DISABLE_TIMING);
  return leave(result);
}

CUresult cuEventDestroy(CUevent hEvent) {
  CUresult result = enter();
  free(hEvent);
  return leave(result);
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream) {
  CUstream stream = stream_of(hStream);
  CUresult result = enter();
  result = result ? result : refuse_in_capture(stream, "an event that is used outside");
  if (!result)
    *hEvent = (struct CUevent_st){stream, stream->queued, stream->microseconds, hEvent->keeps_time};
  return leave(result);
}

CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd) {
  CUresult result = enter();
  if (!result && !(hStart->keeps_time && hEnd->keeps_time && hStart->stream && hEnd->stream))
    result = refuse(CUDA_ERROR_INVALID_HANDLE, "an event keeps no time, or was not recorded");
  if (!result && hEnd->stream->done < hEnd->position)
    result = refuse(CUDA_ERROR_NOT_READY, "the event has not happened yet");
  *pMilliseconds = 1e-3F * (float)(hEnd->microseconds - hStart->microseconds);
  return leave(result);
}

CUresult cuEventSynchronize(CUevent hEvent) {
  CUresult result = enter();
  mock_counters.waits++;
  return leave(result ? result : run_until(*hEvent));
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags) {
  (void)Flags;
  CUresult result = enter();
  result = result ? result : refuse_in_capture(stream_of(hStream), "an event from outside");
  if (!result)
    queue_work(stream_of(hStream), (Work){WAIT, .awaited = *hEvent}, NULL, 0);
  return leave(result);
}
