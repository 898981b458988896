// Allocation and the queries, with a host heap of 8 MiB.
#include "check.h"

enum { MIB = 1 << 20 };

static long initialised[2] = {11, 22};

static void queries(const Ring* r) {
  int major, minor, on_stack = 0;
  char name[SHMEM_MAX_NAME_LEN];
  shmem_info_get_version(&major, &minor);
  shmem_info_get_name(name);
  CHECK(major == 1 && minor == 5 && strcmp(name, SHMEM_VENDOR_STRING) == 0);
  CHECK(shmem_pe_accessible(r->next) && !shmem_pe_accessible(r->n) && !shmem_pe_accessible(-1));
  CHECK(shmem_addr_accessible(r->arena, r->next) && shmem_addr_accessible(initialised, r->next));
  CHECK(!shmem_addr_accessible(&on_stack, r->next) && !shmem_addr_accessible(r->arena, r->n));
  CHECK(shmem_g(&initialised[1], r->next) == 22);
  shmem_pcontrol(1, "anything");

  int *box = cleared(r), *there = shmem_ptr(box, r->next);
  CHECK(shmem_ptr(box, r->me) == box && shmem_ptr(&on_stack, r->next) == NULL);
  CHECK((there != NULL) == (strcmp(getenv("WARPRAIL_TRANSPORT"), "ipc") == 0));
  if (there != NULL) *there = 1 + r->me;
  shmem_barrier_all();
  CHECK(*box == (there != NULL ? 1 + r->previous : 0));
}

static void allocation(const Ring* r) {
  CHECK(shmem_malloc(0) == NULL && shmem_calloc(0, 8) == NULL);
  CHECK(shmem_malloc(9 * MIB) == NULL && shmem_malloc(SIZE_MAX) == NULL);
  CHECK(shmem_calloc(SIZE_MAX / 2 + 2, 2) == NULL);
  shmem_free(NULL);

  char* most = shmem_malloc_with_hints(7 * MIB, SHMEM_MALLOC_ATOMICS_REMOTE);
  CHECK(most != NULL && shmem_malloc(2 * MIB) == NULL);
  memset(most, 1, 7 * MIB);
  shmem_free(most);

  char* rare = shmem_align(4 * MIB, 1);  // more than a huge page
  CHECK(rare != NULL && (uintptr_t)rare % (4 * MIB) == 0);
  shmem_p(rare, 'x', r->next);
  shmem_barrier_all();
  CHECK(*rare == 'x' && shmem_align(24, 8) == NULL);
  shmem_free(rare);

  long* grown = shmem_calloc(100, sizeof *grown);
  char* aligned = shmem_align(4096, 10);
  CHECK(grown[0] == 0 && grown[99] == 0 && aligned != NULL && (uintptr_t)aligned % 4096 == 0);
  shmem_barrier_all();
  shmem_p(&grown[99], r->me, r->next);  // the realloc's barrier completes it
  CHECK((grown = shmem_realloc(grown, MIB)) != NULL && grown[99] == r->previous);
  CHECK(shmem_realloc(grown, 9 * MIB) == NULL && shmem_g(&grown[99], r->next) == r->me);
  CHECK(shmem_realloc(grown, 0) == NULL && (grown = shmem_realloc(NULL, 8)) != NULL);
  shmem_free(grown);
  shmem_free(aligned);
}

// Large enough for RDMA, between globals and memory that is not symmetric.
static void bulk(const Ring* r) {
  static char global[MIB];
  char* mine = malloc(MIB);
  for (int i = 0; i < MIB; i++) mine[i] = (char)(i % 251 + r->me);
  shmem_putmem_nbi(global, mine, MIB, r->next);
  shmem_barrier_all();
  memset(mine, 0, MIB);
  shmem_getmem(mine, global, MIB, r->next);
  for (int i = 0; i < MIB; i++) {
    CHECK(global[i] == (char)(i % 251 + r->previous) && mine[i] == (char)(i % 251 + r->me));
  }
  free(mine);
}

SUITE(memory) {
  queries(r);
  allocation(r);
  bulk(r);
}
