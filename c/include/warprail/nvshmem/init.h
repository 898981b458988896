/* NVSHMEM's ways to start without a launcher. Include <nvshmemx.h>. */
#ifndef WARPRAIL_NVSHMEM_INIT_H
#define WARPRAIL_NVSHMEM_INIT_H

#include <warprail/c/communicator.h>
#include <warprail/c/pointer.h>
#include <warprail/nvshmem/base.h>

enum {
  NVSHMEMX_INIT_WITH_MPI_COMM = 1 << 1,
  NVSHMEMX_INIT_WITH_SHMEM = 1 << 2, /* is refused */
  NVSHMEMX_INIT_WITH_UNIQUEID = 1 << 3
};

typedef struct {
  char internal[WARPRAIL_ID_BYTES];
} nvshmemx_uniqueid_t;

/* No version is read, and of the rest only what the flags ask for: programs leave it unset. */
typedef struct {
  int version;
  nvshmemx_uniqueid_t* id;
  int myrank, nranks;
} nvshmemx_uniqueid_args_t;

typedef struct {
  int version;
  nvshmemx_uniqueid_args_t uid_args;
} nvshmemx_init_args_t;

typedef struct {
  int version;
  void* mpi_comm; /* points to an MPI_Comm */
  nvshmemx_init_args_t args;
} nvshmemx_init_attr_t;

/* clang-format off */
#define NVSHMEMX_UNIQUEID_INITIALIZER {{0}}
#define NVSHMEMX_UNIQUEID_ARGS_INITIALIZER {1, NULL, -1, -1}
#define NVSHMEMX_INIT_ARGS_INITIALIZER {1, NVSHMEMX_UNIQUEID_ARGS_INITIALIZER}
#define NVSHMEMX_INIT_ATTR_INITIALIZER {1, NULL, NVSHMEMX_INIT_ARGS_INITIALIZER}
/* clang-format on */

WARPRAIL_NV_HOST int warprail_nv_refuse(const char* call, int code, const char* why) {
  warprail_fail(call, code, "%s", why);
  return warprail_nv_status(code);
}

WARPRAIL_NV_HOST int nvshmemx_get_uniqueid(nvshmemx_uniqueid_t* id) {
  return warprail_nv_status(warprail_make_id(__func__, id));
}

/* The id must last until nvshmemx_init_attr. */
WARPRAIL_NV_HOST int nvshmemx_set_attr_uniqueid_args(int rank, int size,
                                                     const nvshmemx_uniqueid_t* id,
                                                     nvshmemx_init_attr_t* attr) {
  if (!warprail_check_host(__func__, (uintptr_t)attr, "attr")) return NVSHMEMX_ERROR_INVALID_VALUE;
  attr->args.uid_args.id = (nvshmemx_uniqueid_t*)(uintptr_t)id;
  attr->args.uid_args.myrank = rank;
  attr->args.uid_args.nranks = size;
  return NVSHMEMX_SUCCESS;
}

WARPRAIL_NV_HOST int nvshmemx_set_attr_mpi_comm_args(void* mpi_comm, nvshmemx_init_attr_t* attr) {
  if (!warprail_check_host(__func__, (uintptr_t)attr, "attr")) return NVSHMEMX_ERROR_INVALID_VALUE;
  attr->mpi_comm = mpi_comm;
  return NVSHMEMX_SUCCESS;
}

WARPRAIL_NV_HOST int warprail_nv_init(const char* call, unsigned int flags,
                                      const nvshmemx_init_attr_t* attr) {
  const char* why = "the flags must be 0, or one of the NVSHMEMX_INIT_WITH_ constants";
  if (flags == 0) return warprail_nv_status(warprail_join(call, WARPRAIL_AS_NVSHMEM, NULL));
  if (flags == NVSHMEMX_INIT_WITH_SHMEM) {
    return warprail_nv_refuse(call, WARPRAIL_NOT_SUPPORTED,
                              "NVSHMEMX_INIT_WITH_SHMEM is not supported; use flags of 0, a unique "
                              "id or an MPI communicator");
  }
  if (!attr) {
    why = "the attributes are NULL";
  } else if (!warprail_check_host(call, (uintptr_t)attr, "attr")) {
    return NVSHMEMX_ERROR_INVALID_VALUE;
  } else if (flags == NVSHMEMX_INIT_WITH_MPI_COMM) {
    return warprail_nv_status(warprail_join_mpi(call, WARPRAIL_AS_NVSHMEM, attr->mpi_comm));
  } else if (flags == NVSHMEMX_INIT_WITH_UNIQUEID) {
    const nvshmemx_uniqueid_args_t* args = &attr->args.uid_args;
    const warprail_bootstrap bootstrap = {args->myrank, args->nranks, args->id, NULL, NULL};
    if (args->id) return warprail_nv_status(warprail_join(call, WARPRAIL_AS_NVSHMEM, &bootstrap));
    why = "the attributes have no id; call nvshmemx_set_attr_uniqueid_args";
  }
  return warprail_nv_refuse(call, WARPRAIL_OUT_OF_RANGE, why);
}

WARPRAIL_NV_HOST int nvshmemx_init_attr(unsigned int flags, nvshmemx_init_attr_t* attr) {
  return warprail_nv_init(__func__, flags, attr);
}

WARPRAIL_NV_HOST int nvshmemx_hostlib_init_attr(unsigned int flags, nvshmemx_init_attr_t* attr) {
  return warprail_nv_init(__func__, flags, attr);
}

WARPRAIL_NV_HOST void nvshmemx_hostlib_finalize(void) { warprail_finalize(__func__); }

WARPRAIL_NV_HOST int nvshmemx_init_status(void) { return warprail_state(); }

#endif
