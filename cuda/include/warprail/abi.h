/* The memory layout that kernels and the proxy share. Plain C; the only definition. */
#ifndef WARPRAIL_ABI_H
#define WARPRAIL_ABI_H

/* NVRTC has no <stdint.h>. */
typedef unsigned long long warprail_u64;
typedef unsigned int warprail_u32;

#define WARPRAIL_ABI_VERSION 1

/* What a device call returns. */
enum {
  WARPRAIL_OK = 0,
  WARPRAIL_OUT_OF_RANGE = 1,
  WARPRAIL_TIMEOUT = 2,
  WARPRAIL_PEER_LOST = 3,
  WARPRAIL_CLOSED = 4,
  WARPRAIL_FAILED = 5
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
  WARPRAIL_OP_SOURCE = 11, /* address: where the preceding put reads, in this PE's heaps */
  WARPRAIL_OP_FENCE = 12,
  WARPRAIL_OP_QUIET = 13,
  WARPRAIL_OP_SIGNAL = 32, /* value: the operand; combined with the bits below */
  WARPRAIL_OP_SIGNAL_ADD = 16
};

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
  WARPRAIL_RELEASE_CELLS = 4096
};

/* A letter (see detail/mailbox.cuh) is a few stores. A store's header holds a device-heap offset,
   and these bits in the place of a PE. */
enum {
  WARPRAIL_MAIL_WORD = 1,
  WARPRAIL_MAIL_HALF = 2,
  WARPRAIL_MAIL_ADD = 4,
  WARPRAIL_MAIL_ORDERED = 8,
  WARPRAIL_MAIL_SLOTS = 3
};

/* What a kernel was doing when it failed. */
enum {
  WARPRAIL_IN_PUT = 1,
  WARPRAIL_IN_SIGNAL = 2,
  WARPRAIL_IN_SIGNAL_WAIT = 3,
  WARPRAIL_IN_PUSH = 4,
  WARPRAIL_IN_PROXY_WAIT = 5,
  WARPRAIL_IN_VERSION_CHECK = 6,
  WARPRAIL_IN_ARGUMENT_CHECK = 7, /* the fault's pe holds the unknown operator */
  WARPRAIL_IN_SOURCE = 8
};

typedef struct warprail_slot {
  warprail_u64 header;
  warprail_u64 value;
} warprail_slot;

/* The first kernel error of an epoch. An epoch ends when the host acknowledges its errors. */
typedef struct warprail_fault {
  warprail_u64 stamp; /* epoch << 8 | status; stored last */
  warprail_u64 activity;
  warprail_u64 pe;      /* sign-extended */
  warprail_u64 pointer; /* as the kernel gave it */
  warprail_u64 length;  /* for a signal wait, the value awaited */
  warprail_u64 seen;    /* for a signal wait, the last value read */
} warprail_fault;

/* In pinned host memory. Tickets count slots, wrap at 2^64 and are compared by difference.
   Words with different writers lie 128 bytes apart. */
typedef struct warprail_host_state {
  /* Written by kernels. */
  warprail_fault fault;
  warprail_u64 horizon; /* no slot from this ticket on has been written */
  warprail_u64 pad0[9];
  warprail_u64 mail_state; /* lease << 32 | the last lease applied; an odd lease is open */
  warprail_u64 pad4[15];
  /* Written by the proxy. */
  warprail_u64 alarm; /* epoch << 8 | status */
  warprail_u64 pad1[15];
  warprail_u64 tail; /* every slot before this ticket has been taken */
  warprail_u64 pad2[15];
  warprail_u64 completed; /* every quiet before this ticket is complete */
  warprail_u64 pad3[15];
  warprail_u64 mail_lease; /* whom the letter is for; stored last */
  warprail_u64 pad5[15];
  warprail_slot mail[WARPRAIL_MAIL_SLOTS][8]; /* a line each, as reads of one line take turns */
  /* Cell t % WARPRAIL_RELEASE_CELLS passes t once the put whose SOURCE is at t has read it. */
  warprail_u64 released[WARPRAIL_RELEASE_CELLS];
} warprail_host_state;

/* In device memory, so that its atomics and its polling stay off the bus. */
typedef struct warprail_device_state {
  warprail_u64 head; /* the next ticket */
  warprail_u64 pad0[15];
  warprail_u64 limit; /* slots before this ticket may be written */
  warprail_u64 pad1[15];
  warprail_u64 limit_lock;
  warprail_u64 pad2[15];
  warprail_u64 completed; /* a copy of the host's */
  warprail_u64 completed_lock;
  warprail_u64 pad3[14];
  warprail_u64 alarm;      /* a copy of the host's */
  warprail_u64 alarm_time; /* when it was made */
  warprail_u64 claim;      /* the stamp of the latest fault */
  warprail_u64 abandoned;  /* a push gave up its slots, so the proxy can never pass them */
  warprail_u64 pad4[12];
  warprail_u64 mail_lock;
  warprail_u64 mail_state; /* the host's, between listeners */
  warprail_u64 pad5[14];
} warprail_device_state;

typedef struct warprail_ring {
  warprail_u32 version;
  warprail_u32 log2_slots;
  warprail_host_state* host;
  warprail_device_state* device;
  warprail_slot* slots;
  warprail_u64 timeout_ns; /* for each wait; 0 for none */
} warprail_ring;

typedef struct warprail_heap {
  warprail_u64 base;
  warprail_u64 size;
} warprail_heap;

typedef struct warprail_context {
  warprail_ring ring;
  warprail_heap host_heap;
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
WARPRAIL_LAYOUT(sizeof(warprail_host_state) == 1152 + 8 * WARPRAIL_RELEASE_CELLS);
WARPRAIL_LAYOUT(sizeof(warprail_device_state) == 768);
WARPRAIL_LAYOUT(sizeof(warprail_ring) == 40);
WARPRAIL_LAYOUT(sizeof(warprail_context) == 80);
#ifndef __CUDACC_RTC__
WARPRAIL_LAYOUT(__builtin_offsetof(warprail_host_state, alarm) == 256);
WARPRAIL_LAYOUT(__builtin_offsetof(warprail_host_state, tail) == 384);
WARPRAIL_LAYOUT(__builtin_offsetof(warprail_host_state, completed) == 512);
WARPRAIL_LAYOUT(__builtin_offsetof(warprail_device_state, alarm) == 512);
WARPRAIL_LAYOUT(__builtin_offsetof(warprail_context, my_pe) == 72);
#endif
#undef WARPRAIL_LAYOUT

#endif
