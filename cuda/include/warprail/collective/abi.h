/* The memory layout of teams and their calls, which kernels and the host share. It is part of the
   ABI, so a change raises WARPRAIL_ABI_VERSION. */
#ifndef WARPRAIL_COLLECTIVE_ABI_H
#define WARPRAIL_COLLECTIVE_ABI_H

#include <warprail/abi.h>

enum {
  /* A call is cut into stripes, each of which one block runs on every member. */
  WARPRAIL_MAX_STRIPES = 64,
  /* A team of up to this many members needs one step for a sync round. */
  WARPRAIL_SYNC_RADIX = 16,
  WARPRAIL_SYNC_STEPS = 3
};

/* See collective/sync.cuh. Only a mapped member sends `places`. */
typedef struct warprail_sync_message {
  warprail_slot call;
  warprail_slot places;
} warprail_sync_message;

/* By the round's parity, the step, and how many times the step's distance the sender lies below. */
typedef warprail_sync_message warprail_mailboxes[2][WARPRAIL_SYNC_STEPS][WARPRAIL_SYNC_RADIX];

/* A member of a team. A P2P domain is a set of members that all map each other. */
typedef struct warprail_member {
  warprail_u64 heap; /* where kernels see its device heap, if it is in their PE's domain; or 0 */
  /* 16 bits each, from bit 0 up: its PE, where its domain starts in `order`, the size of the
     domain, and its place in the domain. */
  warprail_u64 identity;
} warprail_member;

enum { WARPRAIL_IN_DEVICE_AREA = 1 << 30 };

/* A team's area in the device heap's reserve starts with this, and then a warprail_member for each
   rank. A field named *_at is an offset from the start of the area. */
typedef struct warprail_team_state {
  warprail_u64 guard; /* all ones, which is no serial; part of the fixed prefix */
  warprail_u64 host;  /* the offset of the team's area in the host heap */
  /* These two are loaded together. */
  warprail_u64 serial;
  warprail_u64 broken; /* the status that has interrupted a call, or 0 */

  warprail_u32 eager_bytes; /* the longest block that takes the eager path */
  warprail_u32 packets_at;  /* [2][members][2][eager_bytes]; see collective/packets.cuh */
  /* 16-bit ranks: all, by domain; and then the first of each domain. */
  warprail_u32 order_at;
  /* Two lists of members + 1 offsets, for the blocks that are sent and those that are received. */
  warprail_u32 lists_at;
  warprail_u32 flags_at;  /* [stripe][2][members]; see collective/window.cuh */
  warprail_u32 window_at; /* [2][window_bytes] */
  warprail_u32 window_bytes;
  warprail_u32 one_gpu; /* whether this PE's whole domain is on its GPU */

  /* These are in the team's area of the host heap, for members of other domains. Boxes and windows
     are [outbox, inbox][2]. */
  warprail_u32 network_boxes_at; /* each of [members][eager_bytes] */
  warprail_u32 network_flags_at;
  warprail_u32 network_window_at; /* plus WARPRAIL_IN_DEVICE_AREA if it is there instead */
  warprail_u32 network_window_bytes;

  /* The operand and result of a WARPRAIL_CALL_COUNTS: a hash that sums to 0 if the members' counts
     match, and the longest block. A collect keeps its own length there. */
  warprail_slot counts;
  warprail_u64 counts_status; /* of that call, for the library's next kernel */
  warprail_u64 reported; /* the ticket of the latest host's call whose failure has been described */
  warprail_u64 queued;   /* how many stripes of WARPRAIL_BY_QUEUE have ended */
  warprail_u64 dissenters; /* how many stripes have found the present call's mismatch */

  warprail_u64 rounds[WARPRAIL_MAX_STRIPES]; /* by stripe: the number of the last finished call */
  warprail_mailboxes mailboxes;
  /* The ticket of the latest host's call whose stripe has begun. It outlasts the team. */
  warprail_u64 claims[WARPRAIL_MAX_STRIPES];
} warprail_team_state;

/* A summons tells a member's host that a kernel awaits it; see internal/core/teamgpu/summons.go.
   From bit 0 up: the sender's count of host rounds (24 bits), the kernel's round (24), a hash of
   its call signature (14), "binding" (1) and a 1. */
enum {
  WARPRAIL_SUMMONS_ROUND_SHIFT = 24,
  WARPRAIL_SUMMONS_HASH_SHIFT = 48,
  WARPRAIL_SUMMONS_BINDING_BIT = 62
};

enum { WARPRAIL_CANCELLED_COPIES = 16 };

/* A team's area in the host heap's reserve starts with this. */
typedef struct warprail_team_host_state {
  warprail_u64 host_rounds; /* the number of the host's last sync round */
  warprail_u64 absent;      /* 1 + the PE of a member that begins no more calls, or 0 */
  warprail_u64 spare;       /* any member may overwrite it */
  warprail_u64 pad0[13];
  warprail_u64 summons;
  warprail_u64 broken;  /* the status of a stream's call that has broken the team, or 0 */
  warprail_fault fault; /* of the host's call, with its status for a stamp */
  warprail_u64 pad1[8];
  /* No host's call up to this ticket is to go on. Each line starts with a copy, since the stripes'
     reads of one line would take turns. A stripe that fails sets only the first. */
  warprail_u64 cancelled[WARPRAIL_CANCELLED_COPIES][16];
  /* By stripe, for the host's call: its ticket << 8 | WARPRAIL_STRIPE_RUNNING or its status. */
  warprail_u64 stripes[WARPRAIL_MAX_STRIPES];
  warprail_mailboxes mailboxes;
} warprail_team_host_state;

enum { WARPRAIL_STRIPE_RUNNING = 0xff };

/* The block of an operand for each member. That of member i has `bytes` bytes at base + i * stride.
 */
typedef struct warprail_blocks {
  warprail_u64 base, stride, bytes;
  int only; /* the one member whose block is not empty, or -1 */
  /* 1 or 2 if the blocks' offsets from base are in that of the team's two lists instead; or 0. */
  int list;
} warprail_blocks;

/* One member's part in a collective call. A reduction receives one block, whatever the member. */
typedef struct warprail_call {
  warprail_u64 signature;
  warprail_u64 longest; /* of any member's blocks */
  warprail_blocks sent, received;
  /* What else the members must have in common, in 16 bits: the library's count of stripes, and its
     name for the type of the elements. */
  warprail_u32 variant;
  int rejection; /* a WARPRAIL_REJECT_* value, or 0 */
  /* Whether the call overwrites a block that it sends to another member. */
  warprail_u32 overwrites;
  warprail_u32 pad;
} warprail_call;

/* Who makes a call. A program's own kernel has none of these bits. */
enum {
  WARPRAIL_BY_LIBRARY = 1, /* its kernel cannot repeat the call, so any failure breaks the team */
  WARPRAIL_BY_BINDING = 2, /* no other call of this PE on the team can be under way */
  WARPRAIL_BY_QUEUE = 4    /* a stream, outside a graph */
};

/* The argument of the library's collective kernels. */
typedef struct warprail_collective_launch {
  warprail_context context;
  warprail_team team;
  warprail_call call;
  /* For the host's call, a number that only rises. Such a call reports its failures to the host
     alone, and ends only when that cancels it. Otherwise 0. */
  warprail_u64 ticket;
  /* For a stream's call whose failure ends the job, the arguments of hold_stream. Otherwise 0. */
  warprail_u64 failed_call;
  warprail_u32 call_number;
  warprail_u32 by;       /* the kernel adds WARPRAIL_BY_LIBRARY */
  warprail_u32 attempts; /* whether it starts with a quick attempt; see collective/library.cuh */
  warprail_u32 pad;
} warprail_collective_launch;

/* The argument of the kernel that stores words, such as a call's lists, in a team's area. */
enum { WARPRAIL_STORED_WORDS = 62 };
typedef struct warprail_words_launch {
  warprail_u64 address, count;
  warprail_u64 words[WARPRAIL_STORED_WORDS];
} warprail_words_launch;

#endif
