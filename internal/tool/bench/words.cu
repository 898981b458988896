// Follows bulk.cu: calls on single words, and the ping-pong.

// With an address in `mapped`, a kernel is its own baseline, and uses that in place of warprail.
// It is `bypass` in direct.go.
struct Bypass {
  u64* mapped;
  u64 same_gpu;  // the memory is this GPU's, so the GPU's scope is enough

  __device__ __forceinline__ void fence() const {
    if (same_gpu) {
      asm volatile("fence.acq_rel.gpu;" ::: "memory");
    } else {
      asm volatile("fence.acq_rel.sys;" ::: "memory");
    }
  }

  __device__ __forceinline__ u64 acquire(const u64* at) const {
    u64 value;
    if (same_gpu) {
      asm volatile("ld.acquire.gpu.u64 %0, [%1];" : "=l"(value) : "l"(at) : "memory");
    } else {
      asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(at) : "memory");
    }
    return value;
  }

  __device__ __forceinline__ u64 add(u64 i, u64 value) const {
    return same_gpu ? atomicAdd(mapped + i, value) : atomicAdd_system(mapped + i, value);
  }
};

// Spreads count calls of send(index, word) over the grid, and completes them.
template <class Send>
__device__ __forceinline__ void spread(Outcome* out, u64 seed, u64 count, const Context& ctx,
                                       bool scattered, unsigned key, bool bare, Send send) {
  Status status = WARPRAIL_OK;
  start(out);
  for (u64 i = thread_index(); i < count && status == WARPRAIL_OK; i += thread_count()) {
    const u64 at = scattered ? scatter(key, static_cast<unsigned>(i)) : i;
    status = send(at, word(seed, at));
  }
  if (last_to_finish(out, status)) stop(out, bare ? Status{WARPRAIL_OK} : shmem_quiet(ctx));
}

extern "C" __global__ void __launch_bounds__(1024, 1)
    rate(Outcome* out, u64 seed, u64 count, Context ctx, int peer, u64* data, bool scattered,
         unsigned key, Bypass bare) {
  spread(out, seed, count, ctx, scattered, key, bare.mapped, [&](u64 at, u64 value) -> Status {
    if (!bare.mapped) return shmem_p(ctx, data + at, value, peer);
    bare.mapped[at] = value;
    return WARPRAIL_OK;
  });
}

// Each add turns a word's poison into the word.
extern "C" __global__ void __launch_bounds__(1024, 1)
    add_rate(Outcome* out, u64 seed, u64 count, Context ctx, int peer, u64* data, bool scattered,
             unsigned key, Bypass bare) {
  spread(out, seed, count, ctx, scattered, key, bare.mapped, [&](u64 at, u64 value) -> Status {
    if (!bare.mapped) return shmem_atomic_add(ctx, data + at, value - ~value, peer);
    bare.add(at, value - ~value);
    return WARPRAIL_OK;
  });
}

extern "C" __global__ void put_quiet(Outcome* out, u64 seed, u64 count, Context ctx, int peer,
                                     u64* data, Bypass bare) {
  Status status = WARPRAIL_OK;
  start(out);
  if (bare.mapped) {
    for (u64 i = 0; i < count; ++i) bare.mapped[i] = word(seed, i), bare.fence();
  } else {
    for (u64 i = 0; i < count && status == WARPRAIL_OK; ++i) {
      status = shmem_p(ctx, data + i, word(seed, i), peer);
      if (status == WARPRAIL_OK) status = shmem_quiet(ctx);
    }
  }
  stop(out, status);
}

// Call i must return word i. The branch on it keeps the next call from starting early.
template <class Fetch>
__device__ __forceinline__ void fetch_each(Outcome* out, u64 seed, u64 count, const Context& ctx,
                                           Fetch fetch) {
  u64 i = 0;
  start(out);
  while (i < count && fetch(i) == word(seed, i)) ++i;
  stop(out, WARPRAIL_OK);
  out->status = shmem_status(ctx);
  out->wrong = i < count;
}

extern "C" __global__ void get_word(Outcome* out, u64 seed, u64 count, Context ctx, int peer,
                                    u64* data, Bypass bare) {
  if (bare.mapped) {
    return fetch_each(out, seed, count, ctx, [&](u64 i) { return load(bare.mapped + i); });
  }
  fetch_each(out, seed, count, ctx, [&](u64 i) { return shmem_g(ctx, data + i, peer); });
}

extern "C" __global__ void fetch_add(Outcome* out, u64 seed, u64 count, Context ctx, int peer,
                                     u64* data, Bypass bare) {
  const auto step = [&](u64 i) { return word(seed, i + 1) - word(seed, i); };
  if (bare.mapped) {
    return fetch_each(out, seed, count, ctx, [&](u64 i) { return bare.add(0, step(i)); });
  }
  fetch_each(out, seed, count, ctx,
             [&](u64 i) { return shmem_atomic_fetch_add(ctx, data, step(i), peer); });
}

// Whether the word, or failing that the byte, that lies just before `end` is the pattern's.
__device__ __forceinline__ bool ends_well(const unsigned char* data, u64 end, u64 seed) {
  const u64 want = word(seed, (end - 1) / 8);
  if (end % 8 == 0) return reinterpret_cast<const u64*>(data)[end / 8 - 1] == want;
  return data[end - 1] == static_cast<unsigned char>(want >> (end - 1) % 8 * 8);
}

// Where the leader reads the clock in its first timed rounds; `laps` in laps.go.
struct Laps {
  u64* stamps;
  u64 most;
};

// One thread on each PE. Round 0 is not timed, as it waits for the other kernel to start.
// A payload is checked while the answer travels, since reading host memory is a round trip too.
template <class Send, class Await>
__device__ __forceinline__ void round_trips(Outcome* out, u64 peer_seed, u64 count, bool leads,
                                            const unsigned char* recvbuf, u64 size, Laps laps,
                                            Send send, Await await) {
  u64 began = 0, wrong = 0;
  for (u64 i = 0; i <= count; ++i) {
    if (i == 1) began = now_ns();
    Status status = leads ? send(i) : Status{WARPRAIL_OK};
    if (status != WARPRAIL_OK) return stop(out, status);
    if (i > 0 && i <= laps.most) laps.stamps[i - 1] = now_ns();
    if (leads && i > 0) wrong += !ends_well(recvbuf, i * size, peer_seed);
    if ((status = await(i)) != WARPRAIL_OK) return stop(out, status);
    if (!leads && (status = send(i)) != WARPRAIL_OK) return stop(out, status);
    if (!leads) wrong += !ends_well(recvbuf, (i + 1) * size, peer_seed);
  }
  stop(out, WARPRAIL_OK);
  out->not_start = ~began;
  out->wrong = wrong;
}

extern "C" __global__ void pingpong(Outcome* out, u64 my_seed, u64 peer_seed, u64 count,
                                    Context ctx, int peer, bool leads, unsigned char* recvbuf,
                                    const unsigned char* sendbuf, u64 size, u64* signal,
                                    u64* stamps, u64 most) {
  const auto send = [&](u64 i) {
    if (size == 8) {
      const u64 value = word(my_seed, i);
      return shmem_putmem_signal(ctx, recvbuf + 8 * i, &value, 8, signal, i + 1, SHMEM_SIGNAL_SET,
                                 peer);
    }
    return shmem_putmem_signal_nbi(ctx, recvbuf + i * size, sendbuf + i * size, size, signal, i + 1,
                                   SHMEM_SIGNAL_SET, peer);
  };
  const auto await = [&](u64 i) -> Status {
    return shmem_signal_wait_until(ctx, signal, SHMEM_CMP_GT, i) ? WARPRAIL_OK : WARPRAIL_FAILED;
  };
  round_trips(out, peer_seed, count, leads, recvbuf, size, Laps{stamps, most}, send, await);
  if (out->status == WARPRAIL_OK) out->status = shmem_quiet(ctx);
}

extern "C" __global__ void bare_pingpong(Outcome* out, u64 my_seed, u64 peer_seed, u64 count,
                                         Context ctx, int, bool leads, unsigned char* recvbuf,
                                         const unsigned char* sendbuf, u64 size, u64* signal,
                                         Bypass bare, u64* peer_signal) {
  const auto send = [&](u64 i) -> Status {
    if (size == 8) {
      bare.mapped[i] = word(my_seed, i);
    } else {
      unsigned char* mapped = reinterpret_cast<unsigned char*>(bare.mapped);
      copy_bytes(mapped + i * size, sendbuf + i * size, size, 0, 1);
    }
    bare.fence();
    store(peer_signal, i + 1);
    return WARPRAIL_OK;
  };
  round_trips(out, peer_seed, count, leads, recvbuf, size, Laps{}, send, [&](u64 i) -> Status {
    for (u64 misses = 1, since = 0; bare.acquire(signal) <= i; ++misses) {
      if (misses % 4096 != 0) continue;
      if (since == 0) since = now_ns();
      if (const Status status = shmem_status(ctx); status != WARPRAIL_OK) return status;
      const u64 limit = ctx.ring.timeout_ns;
      if (limit != 0 && now_ns() - since > limit) return WARPRAIL_TIMEOUT;
    }
    return WARPRAIL_OK;
  });
}
