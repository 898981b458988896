/* The memory layout that kernels and the proxy share. Plain C; the only definition. */
#ifndef WARPRAIL_ABI_H
#define WARPRAIL_ABI_H

/* NVRTC has no <stdint.h>. */
typedef unsigned long long warprail_u64;
typedef unsigned int warprail_u32;

/* Raise it with any change to a layout or a number here, or to a protocol that uses them. A kernel
   runs only with a library of its own version; "The fixed prefix" below says how it is refused. */
#define WARPRAIL_ABI_VERSION 5

/* What a device call returns, from the least severe to the most. From CLOSED up, the proxy has
   stopped. */
enum {
  WARPRAIL_OK = 0,
  WARPRAIL_OUT_OF_RANGE = 1,
  WARPRAIL_MISMATCH = 2,
  WARPRAIL_TIMEOUT = 3,
  WARPRAIL_PEER_LOST = 4,
  WARPRAIL_CLOSED = 5,
  WARPRAIL_FAILED = 6
};

/* A slot's header, from bit 0 up: address (40 bits), PE (16), operation (6), more (1), lap (1).
   An address is an offset into a heap, with its top bit set for the device heap. "More" says that
   the next slot comes from the same push. The lap bit flips each time round the ring. */
enum {
  WARPRAIL_DEVICE_BIT = 39,
  WARPRAIL_PE_SHIFT = 40,
  WARPRAIL_OP_SHIFT = 56,
  WARPRAIL_MORE_BIT = 62,
  WARPRAIL_LAP_BIT = 63
};

/* Operations. Those from 1 to 8 store that many low bytes of the slot's value. */
enum {
  WARPRAIL_OP_NOTHING = 0,
  WARPRAIL_OP_PUT_NBI = 9, /* value: the length; a SOURCE slot follows */
  WARPRAIL_OP_PUT = 10,    /* the same, and the source's release is reported */
  WARPRAIL_OP_SOURCE = 11, /* address and value: a local reference to the put's source */
  WARPRAIL_OP_FENCE = 12,
  WARPRAIL_OP_QUIET = 13,
  WARPRAIL_OP_GET = 14,         /* value: the length; a DESTINATION slot follows */
  WARPRAIL_OP_DESTINATION = 15, /* a local reference to what it fills, and a request */
  WARPRAIL_OP_FETCH = 16,       /* a get into a response cell; value: a request */
  WARPRAIL_OP_ATOMIC = 17,      /* value: the operand; a COMPARAND or a REQUEST slot follows */
  WARPRAIL_OP_COMPARAND = 18,   /* value: what a compare-swap expects; a REQUEST slot follows */
  WARPRAIL_OP_REQUEST = 19,     /* address: the kind of atomic; value: a request */
  WARPRAIL_OP_STAGED = 20,      /* a put from the staging area; value: the length << 4 | the skew */
  WARPRAIL_OP_FETCH_WORD = 21,  /* a FETCH of up to 8 bytes, into the cell's word */
  WARPRAIL_OP_ADD_4 = 22,       /* an integer add with no response; value: the operand */
  WARPRAIL_OP_ADD_8 = 23,
  /* Stores 8 bytes in a host heap. No quiet waits for it, and it is no error if the PE has closed.
   */
  WARPRAIL_OP_HINT = 31,
  WARPRAIL_OP_SIGNAL = 32, /* value: the operand; combined with the bits below */
  WARPRAIL_OP_SIGNAL_ADD = 16
};

/* A local reference names memory of this PE. The low 10 bits of the slot's value are 0 for an
   address in the heaps, or else 1 plus the index of a registered buffer, and the address is an
   offset into that.

   A request asks for a response. From bit 0 up it holds: a FETCH's length (10 bits), where in the
   response cell it goes (9), "respond" (1), a cell (12) and the lease on that cell (32). With
   "respond", the proxy stamps the cell once this command and the lease's earlier ones, which all
   name one heap of one PE, are complete or have failed. An atomic's old value goes to the cell's
   word. */
enum {
  WARPRAIL_REQUEST_AT_SHIFT = 10,
  WARPRAIL_REQUEST_RESPOND_BIT = 19,
  WARPRAIL_REQUEST_CELL_SHIFT = 20,
  WARPRAIL_REQUEST_LEASE_SHIFT = 32,
  WARPRAIL_RESPONSE_CELLS = 4096,
  WARPRAIL_RESPONSE_BYTES = 512,
  WARPRAIL_MAX_BUFFERS = 256,
  WARPRAIL_MAX_WAITERS = 64, /* in a wait dump */
  WARPRAIL_MAX_PES = 4096
};

/* The staging area is pinned memory with a line for each slot of the ring. A STAGED put's bytes
   start `skew` bytes into its slot's line. They run on through the lines of the NOTHING slots that
   follow it, and past the last line instead of wrapping. */
enum { WARPRAIL_STAGING_LINE = 64, WARPRAIL_MAX_STAGED = 16384 };

/* The kinds of atomic. A set is a swap with no response. */
enum {
  WARPRAIL_ATOMIC_FETCH = 0,
  WARPRAIL_ATOMIC_SWAP = 1,
  WARPRAIL_ATOMIC_COMPARE_SWAP = 2,
  WARPRAIL_ATOMIC_ADD = 3,
  WARPRAIL_ATOMIC_AND = 4,
  WARPRAIL_ATOMIC_OR = 5,
  WARPRAIL_ATOMIC_XOR = 6,
  WARPRAIL_ATOMIC_FLOAT_ADD = 7,
  WARPRAIL_ATOMIC_WIDE = 8, /* added for a word of 8 bytes in place of 4 */
  WARPRAIL_ATOMIC_HALF = 16 /* added to FLOAT_ADD for a word of 2 bytes */
};

/* How a PE reaches the others. */
enum {
  WARPRAIL_REACH_SOME = 1, /* some PE, perhaps only this one, is mapped */
  WARPRAIL_REACH_ALL = 2   /* there is no network, and GPUs apply the device heaps' atomics */
};

/* A heap has memory from its base up to its extent, which grows while kernels run. It is a multiple
   of 1 << WARPRAIL_EXTENT_SHIFT. */
enum { WARPRAIL_EXTENT_SHIFT = 8 };

/* Which earlier puts to its PE a signal waits for. */
enum {
  WARPRAIL_AFTER_VALUES = 1,         /* values stored in the host heap */
  WARPRAIL_AFTER_TO_DEVICE = 2,      /* anything bound for the device heap */
  WARPRAIL_AFTER_HOST_TO_HOST = 4,   /* puts from the host heap to the host heap */
  WARPRAIL_AFTER_DEVICE_TO_HOST = 8, /* puts from the device heap to the host heap */
  WARPRAIL_AFTER_ALL = 15
};

enum {
  WARPRAIL_MAX_PUSH = 16,                      /* slots that one thread may take at once */
  WARPRAIL_MIN_SLOTS = 32 * WARPRAIL_MAX_PUSH, /* so that a whole warp's push fits */
  WARPRAIL_RELEASE_CELLS = 4096,
  WARPRAIL_LOG2_UPDATE_CELLS = 10
};

/* An inline delivery (see detail/inline_delivery.cuh) is a few stores. A store's header holds a
   device-heap offset, and these bits where a command has its PE. */
enum {
  WARPRAIL_STORE_8_BYTES = 1,
  WARPRAIL_STORE_4_BYTES = 2,
  WARPRAIL_STORE_ADD = 4,     /* it adds to the word */
  WARPRAIL_STORE_ORDERED = 8, /* it follows the stores before it */
  WARPRAIL_STORE_PAYLOAD = 16 /* only the first: it stores the payload, whose words it counts */
};
/* The most stores in one delivery, and the most words of 8 bytes in its payload. */
enum { WARPRAIL_INLINE_STORES = 3, WARPRAIL_INLINE_WORDS = 64 };
#define WARPRAIL_INLINE_HASH_FACTOR 0x9e3779b97f4a7c15ull /* of their checksum */

/* What a kernel was doing when it failed. */
enum {
  WARPRAIL_IN_PUT = 1,
  WARPRAIL_IN_SIGNAL = 2,
  WARPRAIL_IN_SIGNAL_WAIT = 3,
  WARPRAIL_IN_PUSH = 4,
  WARPRAIL_IN_PROXY_WAIT = 5,
  WARPRAIL_IN_VERSION_CHECK = 6,
  WARPRAIL_IN_ARGUMENT_CHECK = 7, /* the fault's pe holds the unknown operator */
  WARPRAIL_IN_SOURCE = 8,
  WARPRAIL_IN_GET = 9,
  WARPRAIL_IN_DESTINATION = 10,
  WARPRAIL_IN_ATOMIC = 11,
  WARPRAIL_IN_WAIT = 12,          /* as SIGNAL_WAIT; when refused, length is that of the words */
  WARPRAIL_IN_RESPONSE_WAIT = 13, /* for a get or an atomic to the fault's pe */
  WARPRAIL_IN_LOCK = 14,          /* seen is the lock's word; refused if it was not held */
  WARPRAIL_IN_STRIDE = 15,        /* the fault's length holds the stride */
  WARPRAIL_IN_COLLECTIVE = 16,    /* pointer is a call signature; pe is waited for */
  WARPRAIL_IN_MISMATCH = 17,      /* pointer, seen: own and pe's signature; length: why */
  WARPRAIL_IN_TEAM_CHECK = 18,    /* the team is not one of this PE's live teams */
  WARPRAIL_IN_BROKEN_TEAM = 19,   /* the status is that which interrupted an earlier collective */
  WARPRAIL_IN_EXIT = 20           /* the fault's pe holds the status with which to end the job */
};

/* A call signature says which collective a member of a team has called. From bit 0 up: a length in
   bytes, or a hash of the members' counts (39 bits), the root (12), the log of an element's size
   (2), its class (3), the reduction (4) and the call (4). */
enum {
  WARPRAIL_SIGNATURE_ROOT_SHIFT = 39,
  WARPRAIL_SIGNATURE_SIZE_SHIFT = 51,
  WARPRAIL_SIGNATURE_CLASS_SHIFT = 53,
  WARPRAIL_SIGNATURE_REDUCTION_SHIFT = 56,
  WARPRAIL_SIGNATURE_CALL_SHIFT = 60
};

enum {
  WARPRAIL_CALL_BARRIER = 0,
  WARPRAIL_CALL_SYNC = 1,
  WARPRAIL_CALL_BROADCAST = 2,
  WARPRAIL_CALL_FCOLLECT = 3,
  WARPRAIL_CALL_COLLECT = 4,
  WARPRAIL_CALL_ALLTOALL = 5,
  WARPRAIL_CALL_ALLTOALLV = 6,
  WARPRAIL_CALL_REDUCE = 7,
  WARPRAIL_CALL_REDUCE_ROOT = 8,
  WARPRAIL_CALL_REDUCE_SCATTER = 9,
  WARPRAIL_CALL_REDUCE_SCATTER_V = 10,
  WARPRAIL_CALL_GATHER = 11,
  WARPRAIL_CALL_SCATTER = 12,
  WARPRAIL_CALL_COUNTS = 13, /* the all-reduce with which an ALLTOALLV compares its counts */
  WARPRAIL_CALL_OTHER = 14,  /* one that only the host makes, such as an allocation */
  WARPRAIL_CALL_REVOKE = 15  /* no call: the root's field holds a member's PE that has closed */
};

enum {
  WARPRAIL_REDUCE_SUM = 1,
  WARPRAIL_REDUCE_PROD = 2,
  WARPRAIL_REDUCE_MIN = 3,
  WARPRAIL_REDUCE_MAX = 4,
  WARPRAIL_REDUCE_AND = 5,
  WARPRAIL_REDUCE_OR = 6,
  WARPRAIL_REDUCE_XOR = 7,
  WARPRAIL_REDUCE_AVG = 8,
  WARPRAIL_REDUCE_SUM_MAX = 9 /* of pairs of words: the sum of the first, and the greatest second */
};

enum {
  WARPRAIL_CLASS_BYTES = 0,
  WARPRAIL_CLASS_SIGNED = 1,
  WARPRAIL_CLASS_UNSIGNED = 2,
  WARPRAIL_CLASS_FLOAT = 3,
  WARPRAIL_CLASS_BFLOAT = 4
};

/* Why a member rejects a collective. */
enum {
  WARPRAIL_REJECT_REMOTE = 1,    /* another member has rejected it */
  WARPRAIL_REJECT_SIGNATURE = 2, /* another's call signature differs */
  WARPRAIL_REJECT_VARIANT = 3,   /* another's variant differs; see warprail_call */
  WARPRAIL_REJECT_COUNTS = 4,    /* another expects another count than this one sends */
  WARPRAIL_REJECT_DEST = 5,      /* from here on, this member's own arguments */
  WARPRAIL_REJECT_SOURCE = 6,
  WARPRAIL_REJECT_OVERLAP = 7,
  WARPRAIL_REJECT_ROOT = 8,
  WARPRAIL_REJECT_NO_COUNTS = 9
};

/* A PE is isolated while every other is gone, at least one by closing, and its own proxy has had no
   work for this long. A wait for a word that has lasted as long then ends. Until then the PE's own
   host and kernels have time to satisfy it. */
enum { WARPRAIL_ISOLATION_MS = 500 };

/* For how long after a stream's kernel has seen no error on the host, later ones do not look. */
enum { WARPRAIL_ERROR_LEASE_NS = 1000000 };

/* One command of the ring, or any other pair of words that is loaded or stored together. */
typedef struct warprail_slot {
  warprail_u64 header;
  warprail_u64 value;
} warprail_slot;

typedef struct warprail_heap {
  warprail_u64 base;
  warprail_u64 size;
} warprail_heap;

/* ---- The fixed prefix ----

   A kernel that was built for another ABI version must change no memory that is in use, and must be
   reported. So these never change: the size and offsets of warprail_context, the two structs below,
   which start the host and the device state, and the first word of warprail_team_state.

   A kernel compares ring.version with its own before it writes anything. If they differ it fills in
   stale_version and stale_stamp, and fails. Kernels of version 1 compare later, and first update
   their own bookkeeping: that lands in the reserved words, which the library leaves alone. */

typedef struct warprail_host_prefix {
  /* Written by stale kernels only. */
  warprail_u64 stale_stamp; /* epoch << 8 | 1; stored last */
  warprail_u64 reserved0[7];
  warprail_u64 stale_version; /* the kernel's; version 1 leaves it 0 */
  warprail_u64 reserved1[23];
  /* Written by the proxy: the PE's asynchronous error, as epoch << 8 | status, where 0 is none.
     An epoch ends when the host acknowledges its errors. */
  warprail_u64 async_error;
  warprail_u64 reserved2[95];
} warprail_host_prefix;

typedef struct warprail_device_prefix {
  warprail_u64 reserved0[12944];
  warprail_u64 world_offset; /* leads a version 1 collective to a team state's `guard` */
  warprail_u64 reserved1[15];
} warprail_device_prefix;

/* ---- Pinned host memory ----

   Tickets count slots, wrap at 2^64 and are compared by difference. Here and in device memory,
   words with different writers lie 128 bytes apart. */

/* The first kernel error of an epoch. */
typedef struct warprail_fault {
  warprail_u64 stamp; /* epoch << 8 | status; stored last */
  warprail_u64 activity;
  warprail_u64 pe;      /* sign-extended */
  warprail_u64 pointer; /* as the kernel gave it */
  warprail_u64 length;  /* for a signal wait, the value awaited */
  warprail_u64 seen;    /* for a signal wait, the last value read */
} warprail_fault;

/* Stores into the device heap that the host hands to a waiting thread; see
   detail/inline_delivery.cuh. */
typedef struct warprail_inline_delivery {
  /* Written by kernels: lease << 32 | the last lease applied. An odd lease is open. */
  warprail_u64 state;
  warprail_u64 pad0[15];
  /* Written by the host. */
  warprail_u64 lease; /* that the stores are for; stored last */
  warprail_u64 pad1[15];
  warprail_slot stores[WARPRAIL_INLINE_STORES][8]; /* a line each: reads of one line take turns */
  warprail_u64 payload[WARPRAIL_INLINE_WORDS / 4][16]; /* likewise, four words in each line */
} warprail_inline_delivery;

/* The results of kernels' gets and fetching atomics. Written by the proxy. */
typedef struct warprail_responses {
  warprail_u64 stamps[WARPRAIL_RESPONSE_CELLS]; /* lease << 8 | status; stored last */
  warprail_u64 words[WARPRAIL_RESPONSE_CELLS];  /* apart from the cells, so that they share lines */
  warprail_u64 cells[WARPRAIL_RESPONSE_CELLS][WARPRAIL_RESPONSE_BYTES / 8];
} warprail_responses;

/* One thread's entry in a wait dump, which lists what kernels are waiting for. */
typedef struct warprail_waiter {
  warprail_u64 wait_dump; /* the dump's number; stored last */
  warprail_u64 activity;
  warprail_u64 detail; /* the comparison, or the PE that is waited for */
  warprail_u64 pointer;
  warprail_u64 value;
  warprail_u64 seen;
  warprail_u64 waited; /* in ns */
  warprail_u64 thread; /* the block's index << 32 | the thread's */
} warprail_waiter;

typedef struct warprail_host_state {
  warprail_host_prefix prefix;

  /* Written by kernels. */
  warprail_fault fault;
  warprail_u64 horizon; /* no slot from this ticket on has been written */
  warprail_u64 halted;  /* the epoch in which kernels set warprail_device_state's word, or 0 */
  warprail_u64 pad0[8];
  warprail_waiter waiters[WARPRAIL_MAX_WAITERS];

  /* Written by the proxy. */
  warprail_u64 wait_dump;    /* the number of the dump that is being taken, or 0 */
  warprail_u64 closed_peers; /* how many PEs have closed << 1 | this one is isolated */
  warprail_u64 pad1[14];
  warprail_u64 tail; /* every slot before this ticket has been taken */
  warprail_u64 pad2[15];
  warprail_u64 completed; /* every quiet before this ticket is complete */
  warprail_u64 pad3[15];
  /* Cell t % WARPRAIL_RELEASE_CELLS passes t once the put whose SOURCE is at t has read it. */
  warprail_u64 released[WARPRAIL_RELEASE_CELLS];
  /* By PE: 0, or 1 for the first that closed, and so on. Set once all that it sent is applied. */
  warprail_u64 closing_order[WARPRAIL_MAX_PES];
  warprail_responses responses;

  warprail_inline_delivery inline_delivery;
} warprail_host_state;

/* ---- Device memory ----

   What threads contend for or poll lies here, so that their atomics and loads stay off the bus. */

/* The producers' side of the command ring; proxy.cuh has the protocol. */
typedef struct warprail_ring_counters {
  warprail_u64 head; /* the next ticket */
  warprail_u64 pad0[15];
  warprail_u64 limit; /* slots before this ticket may be written */
  warprail_u64 pad1[15];
  warprail_u64 limit_lock; /* held by the thread that raises the limit */
  warprail_u64 pad2[15];
  warprail_u64 completed;      /* a copy of the host's */
  warprail_u64 completed_lock; /* held by the thread that refreshes that copy */
  warprail_u64 pad3[14];
} warprail_ring_counters;

/* The present series of failed polls; see detail/retry.cuh. */
typedef struct warprail_retries {
  warprail_u64 first; /* the time of the first, in ns */
  warprail_u64 last;  /* the time of the latest */
  warprail_u64 epoch; /* that they belong to */
} warprail_retries;

/* Where this PE's kernels see another PE's heaps: both, or neither and then both are 0. */
typedef struct warprail_peer {
  warprail_u64 host;
  warprail_u64 device; /* plus 1 if that heap is on this PE's GPU */
} warprail_peer;

/* A team, as one member's kernels take it. All zeros is no team. */
typedef struct warprail_team {
  warprail_u64 offset;  /* of its warprail_team_state in every member's device heap */
  warprail_u64 serial;  /* tells it from earlier teams at that offset */
  warprail_u32 domains; /* how many P2P domains its members are in */
  int pe;               /* this member's rank in the job */
  int rank, size;
  int start, stride; /* member i is PE start + i * stride; a stride of 0 says nothing */
} warprail_team;

enum { WARPRAIL_MAX_TEAMS = 264 /* the C library numbers a PE's teams below this */ };

/* What kernels look up to route an operation. */
typedef struct warprail_directory {
  /* An operation on a mapped PE that passes through the proxy is a proxied operation, which a later
     load or store could overtake. None is under way while the first two add up to the third. */
  warprail_u64 proxied_ops;      /* kernels add to it, after the push */
  warprail_u64 host_proxied_ops; /* the host raises it, before its call returns */
  warprail_u64 completed_ops;    /* the greatest sum that was read before a quiet, now complete */
  warprail_u64 pad0[13];
  warprail_u64 next_cell;    /* where to look for a free response cell */
  warprail_u64 staging_lock; /* held while a long put is staged that could go by reference */
  warprail_u64 pad1[14];
  /* These two are loaded together. */
  warprail_u64 reach;        /* constant */
  warprail_u64 extents;      /* each >> WARPRAIL_EXTENT_SHIFT; the high half is the device heap's */
  warprail_u64 buffer_count; /* no later entry of buffers has been used */
  warprail_u64 staging;      /* constant: the address of the staging area */
  warprail_u64 gpudirect;    /* constant: 1 if the NIC reads the device heap where it lies */
  warprail_u64 pad2[11];
  warprail_peer peers[WARPRAIL_MAX_PES];        /* constant, unless a peer is lost */
  warprail_heap buffers[WARPRAIL_MAX_BUFFERS];  /* the size is stored last, and is 0 if unused */
  warprail_u64 leases[WARPRAIL_RESPONSE_CELLS]; /* from 0 up; odd while a thread has the cell */
  warprail_team world;                          /* constant */
  warprail_team teams[WARPRAIL_MAX_TEAMS + 1];  /* by the C library's number; the last is no team */
  /* By a hash of a mapped PE and a word of its device heap: the ticket after the latest signal or
     atomic for that word in the ring. */
  warprail_u64 updates[1 << WARPRAIL_LOG2_UPDATE_CELLS];
} warprail_directory;

typedef struct warprail_device_state {
  warprail_device_prefix prefix;
  warprail_ring_counters counters;

  /* What ends a wait; see detail/error.cuh. The first two are loaded together. */
  warprail_u64 async_error;      /* a copy of the host's */
  warprail_u64 async_error_time; /* when the copies in this line were made */
  warprail_u64 last_fault;       /* the stamp of the latest fault */
  warprail_u64 abandoned;        /* a push gave up its slots, so the proxy can never pass them */
  warprail_u64 halted;           /* the status of a call that failed, until the host clears it */
  warprail_u64 lost;             /* 1 + a PE whose loss is acknowledged, or 0; loaded with it */
  warprail_u64 closed_peers;     /* a copy of the host's */
  warprail_u64 wait_dump;        /* a copy of the host's */
  warprail_u64 waiter_count;     /* the threads that have entered themselves in that dump */
  warprail_retries retries;
  warprail_u64 error_lease;       /* see detail/stream_error.cuh */
  warprail_u64 error_lease_asked; /* when a thread last set out to renew it */
  warprail_u64 pad0[2];

  warprail_u64 inline_lock;  /* held by the thread that receives inline deliveries */
  warprail_u64 inline_state; /* inline_delivery.state, as the last such thread left it */
  warprail_u64 pad1[14];

  warprail_directory directory;
} warprail_device_state;

/* ---- What a kernel takes as its argument ---- */

typedef struct warprail_ring {
  warprail_u32 version; /* the library's WARPRAIL_ABI_VERSION */
  warprail_u32 log2_slots;
  warprail_host_state* host;
  warprail_device_state* device;
  warprail_slot* slots;
  warprail_u64 timeout_ns; /* for each wait; 0 for none */
} warprail_ring;

typedef struct warprail_context {
  warprail_ring ring;
  warprail_heap host_heap; /* the size is the most that the extent can become */
  warprail_heap device_heap;
  int my_pe;
  int n_pes;
} warprail_context;

#ifdef __cplusplus
#define WARPRAIL_LAYOUT(condition) static_assert(condition, #condition)
#else
#define WARPRAIL_LAYOUT(condition) _Static_assert(condition, #condition)
#endif
WARPRAIL_LAYOUT(sizeof(warprail_slot) == 16);
WARPRAIL_LAYOUT(sizeof(warprail_host_state) == 2236544);
WARPRAIL_LAYOUT(sizeof(warprail_device_state) == 226064);
WARPRAIL_LAYOUT(sizeof(warprail_team) == 40);
/* These hold in every version. */
WARPRAIL_LAYOUT(sizeof(warprail_host_prefix) == 1024);
WARPRAIL_LAYOUT(sizeof(warprail_device_prefix) == 103680);
WARPRAIL_LAYOUT(sizeof(warprail_ring) == 40);
WARPRAIL_LAYOUT(sizeof(warprail_context) == 80);
#ifndef __CUDACC_RTC__ /* NVRTC has no offsetof */
WARPRAIL_LAYOUT(__builtin_offsetof(warprail_host_state, prefix.stale_version) == 64);
WARPRAIL_LAYOUT(__builtin_offsetof(warprail_host_state, prefix.async_error) == 256);
WARPRAIL_LAYOUT(__builtin_offsetof(warprail_device_state, prefix.world_offset) == 103552);
WARPRAIL_LAYOUT(__builtin_offsetof(warprail_context, my_pe) == 72);

#define WARPRAIL_STARTS_LINE(type, field) \
  WARPRAIL_LAYOUT(__builtin_offsetof(type, field) % 128 == 0)
WARPRAIL_LAYOUT(__builtin_offsetof(warprail_device_state, halted) % 16 == 0);
WARPRAIL_STARTS_LINE(warprail_host_state, fault);
WARPRAIL_STARTS_LINE(warprail_host_state, wait_dump);
WARPRAIL_STARTS_LINE(warprail_host_state, tail);
WARPRAIL_STARTS_LINE(warprail_host_state, completed);
WARPRAIL_STARTS_LINE(warprail_host_state, responses);
WARPRAIL_STARTS_LINE(warprail_host_state, inline_delivery);
WARPRAIL_STARTS_LINE(warprail_device_state, counters);
WARPRAIL_STARTS_LINE(warprail_device_state, async_error);
WARPRAIL_STARTS_LINE(warprail_device_state, inline_lock);
WARPRAIL_STARTS_LINE(warprail_device_state, directory);
#undef WARPRAIL_STARTS_LINE
#endif
#undef WARPRAIL_LAYOUT

#endif
