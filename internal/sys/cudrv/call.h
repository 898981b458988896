// How the C files call the driver.
#ifndef WARPRAIL_CUDRV_CALL_H_
#define WARPRAIL_CUDRV_CALL_H_

#include "shim.h"

#define WR_FIELD(name, abi, params) int(*name) params;
typedef struct {
  WR_CU_SYMBOLS(WR_FIELD)
} wr_driver;
#undef WR_FIELD

// The symbol table, which wr_cu_bind fills.
extern __attribute__((visibility("hidden"))) wr_driver wr_cu;
#define cu wr_cu

#define TRY(call)                     \
  do {                                \
    int failure = (call);             \
    if (failure != 0) return failure; \
  } while (0)

// Sets result to that of call, made in the relaxed capture mode. In the default mode many calls
// would invalidate a capture that another library has under way, on any thread.
#define BESIDE_CAPTURES(result, call)             \
  do {                                            \
    int mode = WR_CU_STREAM_CAPTURE_MODE_RELAXED; \
    cu.cuThreadExchangeStreamCaptureMode(&mode);  \
    (result) = (call);                            \
    cu.cuThreadExchangeStreamCaptureMode(&mode);  \
  } while (0)

// Returns the result of a call that needs no context.
#define RETURN_ANYWHERE(call)      \
  do {                             \
    int result = 0;                \
    BESIDE_CAPTURES(result, call); \
    return result;                 \
  } while (0)

// Returns the result of call, made with ctx current, and leaves the thread as it was found. The
// driver would crash on a stream or a module from before a reset.
#define RETURN_IN(ctx, call)                                  \
  do {                                                        \
    wr_handle current = 0;                                    \
    TRY(wr_cu_check_alive(ctx));                              \
    TRY(cu.cuCtxGetCurrent(&current));                        \
    const bool switches = current != (ctx).handle;            \
    if (switches) TRY(cu.cuCtxPushCurrent((ctx).handle));     \
    int result = 0;                                           \
    BESIDE_CAPTURES(result, call);                            \
    int popped = switches ? cu.cuCtxPopCurrent(&current) : 0; \
    return result != 0 ? result : popped;                     \
  } while (0)

#endif  // WARPRAIL_CUDRV_CALL_H_
