/* Teams. Include <nvshmem.h>. */
#ifndef WARPRAIL_NVSHMEM_TEAM_H
#define WARPRAIL_NVSHMEM_TEAM_H

#include <warprail/c/pointer.h>
#include <warprail/nvshmem/forms.h>

typedef struct {
  int version;
  int num_contexts; /* is kept, and has no effect */
} nvshmem_team_config_t;
#define NVSHMEM_TEAM_CONFIG_INITIALIZER \
  { 1, -1 }
#define NVSHMEM_TEAM_CONFIG_MASK_NUM_CONTEXTS 1L
#define NVSHMEM_TEAM_NUM_CONTEXTS NVSHMEM_TEAM_CONFIG_MASK_NUM_CONTEXTS

/* Each team's num_contexts. Weak, so that all source files share one. */
__attribute__((weak, visibility("default"))) int warprail_nv_contexts[WARPRAIL_MAX_TEAMS];

/* Fails the call if a split would read that config, and the CPU cannot. */
WARPRAIL_NV_HOST int warprail_nv_check_config(const char* call, const void* config, long mask) {
  return !config || !mask || warprail_check_host(call, (uintptr_t)config, "config");
}

WARPRAIL_NV_HOST void warprail_nv_configure(nvshmem_team_t team,
                                            const nvshmem_team_config_t* config, long mask) {
  if (team == NVSHMEM_TEAM_INVALID) return;
  warprail_nv_contexts[team] =
      config && (mask & NVSHMEM_TEAM_NUM_CONTEXTS) ? config->num_contexts : 0;
}

WARPRAIL_NV_CALL int nvshmem_team_my_pe(nvshmem_team_t team) {
  return WARPRAIL_NV_ON(warprail_team_rank(__func__, team),
                        shmem_team_my_pe(WARPRAIL_NV_CONTEXT, ::warprail::nv::team(team)));
}

WARPRAIL_NV_CALL int nvshmem_team_n_pes(nvshmem_team_t team) {
  return WARPRAIL_NV_ON(warprail_team_size(__func__, team),
                        shmem_team_n_pes(WARPRAIL_NV_CONTEXT, ::warprail::nv::team(team)));
}

WARPRAIL_NV_CALL int nvshmem_team_translate_pe(nvshmem_team_t from, int rank, nvshmem_team_t to) {
  return WARPRAIL_NV_ON(warprail_translate(__func__, from, rank, to),
                        shmem_team_translate_pe(WARPRAIL_NV_CONTEXT, ::warprail::nv::team(from),
                                                rank, ::warprail::nv::team(to)));
}

WARPRAIL_NV_HOST int nvshmem_team_split_strided(nvshmem_team_t parent, int start, int stride,
                                                int size, const nvshmem_team_config_t* config,
                                                long mask, nvshmem_team_t* team) {
  if (!warprail_nv_check_config(__func__, config, mask)) return NVSHMEMX_ERROR_INVALID_VALUE;
  const int code = warprail_split(__func__, parent, start, stride, size, team);
  if (code == 0) warprail_nv_configure(*team, config, mask);
  return warprail_nv_status(code);
}

WARPRAIL_NV_HOST int nvshmem_team_split_2d(nvshmem_team_t parent, int width,
                                           const nvshmem_team_config_t* row_config, long row_mask,
                                           nvshmem_team_t* row,
                                           const nvshmem_team_config_t* column_config,
                                           long column_mask, nvshmem_team_t* column) {
  if (!warprail_nv_check_config(__func__, row_config, row_mask) ||
      !warprail_nv_check_config(__func__, column_config, column_mask)) {
    return NVSHMEMX_ERROR_INVALID_VALUE;
  }
  const int code = warprail_split_2d(__func__, parent, width, row, column);
  if (code == 0) warprail_nv_configure(*row, row_config, row_mask);
  if (code == 0) warprail_nv_configure(*column, column_config, column_mask);
  return warprail_nv_status(code);
}

WARPRAIL_NV_HOST int nvshmem_team_get_config(nvshmem_team_t team, nvshmem_team_config_t* config) {
  if (config == NULL || !warprail_check_host(__func__, (uintptr_t)config, "config") ||
      warprail_team_size(__func__, team) <= 0)
    return NVSHMEMX_ERROR_INVALID_VALUE;
  config->version = 1;
  config->num_contexts = warprail_nv_contexts[team];
  return NVSHMEMX_SUCCESS;
}

WARPRAIL_NV_HOST void nvshmem_team_destroy(nvshmem_team_t team) {
  warprail_team_destroy(__func__, team);
}

#endif
