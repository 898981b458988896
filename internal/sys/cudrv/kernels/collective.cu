// The kernels that make the collective calls of the host and of streams. Each block is one stripe.
//
// The host's call may be launched twice, in two contexts, since the program can hold up its own. Of
// the two blocks for a stripe, the first to claim it runs it. That block says that it is running
// before it looks whether the call is cancelled, and the host cancels before it looks which stripes
// are running. So once those have ended, nothing of a cancelled call touches its operands.
#include <warprail/collective/library.cuh>

namespace {

using namespace warprail;
using namespace warprail::detail;

#ifdef __CUDACC__
// These kernels' blocks are rows of whole warps, so their ranks take less code than any block's.
struct Group : Block {
  static WARPRAIL_INLINE unsigned size() { return blockDim.x; }
  static WARPRAIL_INLINE unsigned rank() { return threadIdx.x; }
};

struct FirstWarp : Warp {
  static WARPRAIL_INLINE unsigned size() { return 32; }
  static WARPRAIL_INLINE unsigned rank() { return threadIdx.x; }
  static WARPRAIL_INLINE bool any(bool mine) {
    __syncwarp();
    return __any_sync(~0u, mine);
  }
};
#else
using Group = Thread;
using FirstWarp = Thread;
#endif

/// Gives whether this block is to run its stripe of the host's call.
WARPRAIL_INLINE bool claim(const TeamView& view, u64 ticket) {
  u64 *claimed = &view.state()->claims[blockIdx.x], old = load(claimed);
  while (old < ticket && !compare_and_swap(claimed, old, ticket)) old = load(claimed);
  if (old >= ticket) return false;
  warprail_team_host_state* host = view.host_state();
  store(&host->stripes[blockIdx.x], ticket << 8 | WARPRAIL_STRIPE_RUNNING);
  fence_in_order();
  if (load(host->cancelled[blockIdx.x % WARPRAIL_CANCELLED_COPIES]) < ticket) return true;
  store(&host->stripes[blockIdx.x], ticket << 8 | WARPRAIL_TIMEOUT);
  return false;
}

/// `body` must await the earlier kernels.
template <class Body>
WARPRAIL_INLINE void run_stripe(const Launch& launch, Body body) {
  const TeamView view{launch.context, launch.team};
  const bool leads = Group::rank() == 0;
  if (launch.ticket != 0) {
    await_earlier_kernels();
    if (!Group::any(leads && claim(view, launch.ticket))) return;
  }
  const auto byte = [](unsigned n) { return static_cast<unsigned char>(n); };
  const Status status = body(Caller{byte(blockIdx.x), byte(gridDim.x),
                                    byte(launch.by | WARPRAIL_BY_LIBRARY), launch.ticket});
  // The host may start the next call once it hears of this one's end, so the counts must be stored.
  if (launch.ticket != 0 || (launch.by & WARPRAIL_BY_QUEUE)) Group::any(false);
  if (!leads) return;
  if (call_of(launch.call.signature) == WARPRAIL_CALL_COUNTS) {
    store(&view.state()->counts_status, static_cast<u64>(status));
  }
  if (launch.ticket != 0) {
    fence();
    store(&view.host_state()->stripes[blockIdx.x], launch.ticket << 8 | static_cast<u64>(status));
  } else if (launch.by & WARPRAIL_BY_QUEUE) {
    add_to(&view.state()->queued, 1);
  }
  if (WARPRAIL_RARELY(status != WARPRAIL_OK) && launch.failed_call != 0) {
    hold_stream(view.ring(), launch.failed_call, launch.call_number);
  }
}

}  // namespace

extern "C" __global__ void __launch_bounds__(32)
    warprail_team_barrier(const __grid_constant__ Launch launch) {
  run_stripe(launch, [&](Caller caller) { return run_barrier<FirstWarp>(launch, caller); });
}

// This takes any eager call.
extern "C" __global__ void __launch_bounds__(288, 2)
    warprail_team_short(const __grid_constant__ Launch launch) {
  run_stripe(launch, [&](Caller caller) { return run_short<Group>(launch, caller); });
}

// These two take only long calls of simple teams.
extern "C" __global__ void __launch_bounds__(512, 2)
    warprail_team_mapped_move(const __grid_constant__ Launch launch) {
  __shared__ Places places;
  __shared__ u64 round;
  run_stripe(launch, [&](Caller caller) {
    return run_mapped<Group, FirstWarp, kMoves>(launch, caller, places, round);
  });
}

extern "C" __global__ void __launch_bounds__(512, 2)
    warprail_team_mapped_reduce(const __grid_constant__ Launch launch) {
  __shared__ Places places;
  __shared__ u64 round;
  run_stripe(launch, [&](Caller caller) {
    return run_mapped<Group, FirstWarp, kReduces>(launch, caller, places, round);
  });
}

// These two take any call.
extern "C" __global__ void __launch_bounds__(512, 2)
    warprail_team_move(const __grid_constant__ Launch launch) {
  const TeamView view{launch.context, launch.team};
  run_stripe(launch, [&](Caller caller) {
    await_earlier_kernels();
    Call call = launch.call;
    if (call_of(call.signature) == WARPRAIL_CALL_ALLTOALLV) {
      // The other members have not gone on either.
      if (const u64 status = load(&view.state()->counts_status)) return status_of(status);
      apply_counts(view, call);
    }
    return run_shared<Group, kMoves>(view, call, caller);
  });
}

extern "C" __global__ void __launch_bounds__(512, 2)
    warprail_team_reduce(const __grid_constant__ Launch launch) {
  const TeamView view{launch.context, launch.team};
  run_stripe(launch, [&](Caller caller) {
    await_earlier_kernels();
    return run_shared<Group, kReduces>(view, launch.call, caller);
  });
}

extern "C" __global__ void warprail_store_words(const __grid_constant__ warprail_words_launch l) {
  await_earlier_kernels();
  for (unsigned i = threadIdx.x; i < l.count; i += blockDim.x) {
    reinterpret_cast<u64*>(l.address)[i] = l.words[i];
  }
}
