// The kernels that make the collective calls of the host and of streams. Each block is one stripe.
//
// The host's call may be launched twice, in two contexts, since the program can hold up its own. Of
// the two blocks for a stripe, the first to claim it runs it. That block says that it is running
// before it looks whether the call is cancelled, and the host cancels before it looks which stripes
// are running. So once those have ended, nothing of a cancelled call touches its operands.
#include <warprail/collective/calls.cuh>

namespace {

using namespace warprail;
using namespace warprail::detail;
using Launch = warprail_collective_launch;

#ifdef __CUDACC__
using Group = Block;
using Lone = Warp;  // a block of one warp
#else
using Group = Thread;
using Lone = Thread;
#endif

/// Gives whether this block is to run its stripe of the host's call.
WARPRAIL_INLINE bool claim(const TeamView& view, u64 ticket) {
  u64 *claimed = &view.state()->claims[blockIdx.x], old = load(claimed);
  while (old < ticket && !compare_and_swap(claimed, old, ticket)) old = load(claimed);
  if (old >= ticket) return false;
  warprail_team_host_state* host = view.host_state();
  store(&host->stripes[blockIdx.x], ticket << 8 | WARPRAIL_STRIPE_RUNNING);
  fence_in_order();
  if (load(&host->cancelled) < ticket) return true;
  store(&host->stripes[blockIdx.x], ticket << 8 | WARPRAIL_TIMEOUT);
  return false;
}

template <class Body>
WARPRAIL_INLINE void run_stripe(const Launch& launch, Body body) {
  const TeamView view{launch.context, launch.team};
  const bool leads = Group::rank() == 0;
  if (launch.ticket != 0 && !Group::any(leads && claim(view, launch.ticket))) return;
  const auto byte = [](unsigned n) { return static_cast<unsigned char>(n); };
  const Status status =
      body(view, Caller{byte(blockIdx.x), byte(gridDim.x), byte(launch.by), launch.ticket});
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
  run_stripe(launch, [&](const TeamView& view, Caller caller) {
    const Call& call = launch.call;
    return barrier<Lone>({view.ctx, view.team, call.signature, call.variant, caller},
                         call.rejection);
  });
}

// These two take only eager calls of simple teams.
extern "C" __global__ void __launch_bounds__(256, 2)
    warprail_team_short_move(const __grid_constant__ Launch launch) {
  run_stripe(launch, [&](const TeamView& view, Caller caller) {
    return run_short<Group, kMoves>(view.ctx, view.team, launch.call, caller);
  });
}

extern "C" __global__ void __launch_bounds__(256, 2)
    warprail_team_short_sum(const __grid_constant__ Launch launch) {
  run_stripe(launch, [&](const TeamView& view, Caller caller) {
    return run_short<Group, kSumsFloats>(view.ctx, view.team, launch.call, caller);
  });
}

// These two take only long calls of simple teams.
extern "C" __global__ void __launch_bounds__(512, 2)
    warprail_team_mapped_move(const __grid_constant__ Launch launch) {
  __shared__ Places places;
  run_stripe(launch, [&](const TeamView& view, Caller caller) {
    return run_mapped<Group, kMoves>(view, launch.call, caller, places);
  });
}

extern "C" __global__ void __launch_bounds__(512, 2)
    warprail_team_mapped_reduce(const __grid_constant__ Launch launch) {
  __shared__ Places places;
  run_stripe(launch, [&](const TeamView& view, Caller caller) {
    return run_mapped<Group, kReduces>(view, launch.call, caller, places);
  });
}

// These two take any call.
extern "C" __global__ void __launch_bounds__(512, 2)
    warprail_team_move(const __grid_constant__ Launch launch) {
  run_stripe(launch, [&](const TeamView& view, Caller caller) {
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
  run_stripe(launch, [&](const TeamView& view, Caller caller) {
    return run_shared<Group, kReduces>(view, launch.call, caller);
  });
}

extern "C" __global__ void warprail_store_words(const __grid_constant__ warprail_words_launch l) {
  for (unsigned i = threadIdx.x; i < l.count; i += blockDim.x) {
    reinterpret_cast<u64*>(l.address)[i] = l.words[i];
  }
}
