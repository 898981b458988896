// The library links no MPI. It finds the program's at run time, and knows the handles of two ABIs.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <string.h>
#include <warprail/c/communicator.h>
#include <warprail/c/pointer.h>

// A handle is a pointer in Open MPI and an int in MPICH. Both are passed as one word.
typedef uintptr_t handle;
enum { MPICH_BYTE = 0x4c00010d, MPICH_COMM_NULL = 0x04000000, MPICH_VERSION_BYTES = 8192 };

typedef struct {
  int (*initialized)(int* flag);
  int (*finalized)(int* flag);
  int (*rank)(handle comm, int* rank);
  int (*size)(handle comm, int* size);
  int (*is_inter)(handle comm, int* flag);
  int (*all_gather)(const void*, int, handle, void*, int, handle, handle comm);
  handle byte, null, comm;
} mpi;

static void* find(const char* name) { return dlsym(RTLD_DEFAULT, name); }

static int has_mpich_abi(void) {
  static const char* const makers[] = {"MPICH", "MVAPICH", "Intel(R) MPI"};
  int (*describe)(char* text, int* length) = find("MPI_Get_library_version");
  int (*standard_abi)(int* major, int* minor) = find("MPI_Abi_get_version");
  char text[MPICH_VERSION_BYTES + 1] = "";
  int length, major = 0, minor;
  if (standard_abi != NULL) standard_abi(&major, &minor);
  if (major > 0 || describe == NULL || describe(text, &length) != 0) return 0;
  for (size_t i = 0; i < sizeof makers / sizeof *makers; i++) {
    if (strstr(text, makers[i]) != NULL) return 1;
  }
  return 0;
}

// Finds the program's MPI. Returns why the program's MPI cannot be used, or NULL.
static const char* load(mpi* m, const void* comm) {
  *m = (mpi){.initialized = find("MPI_Initialized"),
             .finalized = find("MPI_Finalized"),
             .rank = find("MPI_Comm_rank"),
             .size = find("MPI_Comm_size"),
             .is_inter = find("MPI_Comm_test_inter"),
             .all_gather = find("MPI_Allgather"),
             .byte = (handle)find("ompi_mpi_byte"),
             .null = (handle)find("ompi_mpi_comm_null")};
  if (!m->initialized || !m->finalized || !m->rank || !m->size || !m->is_inter || !m->all_gather) {
    return "the program has no shared MPI library among its global symbols";
  }
  if (m->byte != 0) {
    m->comm = *(const handle*)comm;
  } else if (has_mpich_abi()) {
    m->byte = MPICH_BYTE;
    m->null = MPICH_COMM_NULL;
    m->comm = *(const unsigned*)comm;
  } else {
    return "the program's MPI library has neither Open MPI's ABI nor MPICH's";
  }
  return NULL;
}

// Fills in the rank and the size. Returns what is wrong with the communicator, or NULL.
static const char* read_rank_and_size(const mpi* m, warprail_bootstrap* bootstrap) {
  int begun = 0, ended = 0, inter = 0;
  if (m->initialized(&begun) != 0 || !begun) return "call MPI_Init first";
  if (m->finalized(&ended) != 0 || ended) return "MPI has been finalized";
  if (m->comm == m->null) return "the communicator is MPI_COMM_NULL";
  if (m->is_inter(m->comm, &inter) != 0 || inter || m->rank(m->comm, &bootstrap->rank) != 0 ||
      m->size(m->comm, &bootstrap->size) != 0) {
    return "the communicator is not a valid intracommunicator";
  }
  return NULL;
}

static int all_gather(const void* mine, void* all, size_t bytes, void* arg) {
  const mpi* m = arg;
  if (bytes > INT_MAX) return -1;
  return m->all_gather(mine, (int)bytes, m->byte, all, (int)bytes, m->byte, m->comm);
}

int warprail_join_mpi(const char* call, int as, const void* comm) {
  mpi m;
  warprail_bootstrap bootstrap = {.all_gather = all_gather, .arg = &m};
  if (comm == NULL) {
    warprail_fail(call, WARPRAIL_OUT_OF_RANGE, "the pointer to the communicator is NULL");
    return WARPRAIL_OUT_OF_RANGE;
  }
  if (!warprail_check_host(call, (uintptr_t)comm, "the communicator")) return WARPRAIL_OUT_OF_RANGE;
  const char* why = load(&m, comm);
  if (why != NULL) {
    warprail_fail(call, WARPRAIL_NOT_SUPPORTED, "%s; start from a unique id instead", why);
    return WARPRAIL_NOT_SUPPORTED;
  }
  why = read_rank_and_size(&m, &bootstrap);
  if (why != NULL) {
    warprail_fail(call, WARPRAIL_OUT_OF_RANGE, "%s", why);
    return WARPRAIL_OUT_OF_RANGE;
  }
  return warprail_join(call, as, &bootstrap);
}
