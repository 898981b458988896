/* What NVSHMEM has and warprail lacks: a use of any of these names stops the compiler. Include
   <nvshmem.h>. docs/nvshmem.md has the same list. */
#ifndef WARPRAIL_NVSHMEM_UNSUPPORTED_H
#define WARPRAIL_NVSHMEM_UNSUPPORTED_H

/* clang-format off */
#define WARPRAIL_NV_PRAGMA(words) _Pragma(#words)
#define WARPRAIL_NV_ERROR(text) WARPRAIL_NV_PRAGMA(GCC error #text)
#define WARPRAIL_NV_LACKS(name) WARPRAIL_NV_ERROR(warprail does not support name) name

/* Modules that are loaded or compiled at run time. */
#define nvshmemx_cumodule_init WARPRAIL_NV_LACKS(nvshmemx_cumodule_init)
#define nvshmemx_cumodule_finalize WARPRAIL_NV_LACKS(nvshmemx_cumodule_finalize)
#define nvshmemx_culibrary_init WARPRAIL_NV_LACKS(nvshmemx_culibrary_init)
#define nvshmemx_culibrary_finalize WARPRAIL_NV_LACKS(nvshmemx_culibrary_finalize)

/* Memory. */
#define nvshmemx_buffer_register_symmetric WARPRAIL_NV_LACKS(nvshmemx_buffer_register_symmetric)
#define nvshmemx_buffer_register_symmetric_at_preferred_address \
  WARPRAIL_NV_LACKS(nvshmemx_buffer_register_symmetric_at_preferred_address)
#define nvshmemx_buffer_unregister_symmetric WARPRAIL_NV_LACKS(nvshmemx_buffer_unregister_symmetric)
#define nvshmemx_buffer_unregister_all WARPRAIL_NV_LACKS(nvshmemx_buffer_unregister_all)

/* Teams. */
#define nvshmemx_team_init WARPRAIL_NV_LACKS(nvshmemx_team_init)
#define nvshmemx_team_get_uniqueid WARPRAIL_NV_LACKS(nvshmemx_team_get_uniqueid)
#define nvshmemx_team_uniqueid_t WARPRAIL_NV_LACKS(nvshmemx_team_uniqueid_t)
#define NVSHMEM_TEAM_CONFIG_MASK_UNIQUEID WARPRAIL_NV_LACKS(NVSHMEM_TEAM_CONFIG_MASK_UNIQUEID)
#define NVSHMEMX_TEAM_SAME_MYPE_NODE WARPRAIL_NV_LACKS(NVSHMEMX_TEAM_SAME_MYPE_NODE)

/* Queue pairs. Each of their other calls takes one of these handles. */
#define nvshmemx_qp_create WARPRAIL_NV_LACKS(nvshmemx_qp_create)
#define nvshmemx_qp_quiet WARPRAIL_NV_LACKS(nvshmemx_qp_quiet)
#define nvshmemx_qp_fence WARPRAIL_NV_LACKS(nvshmemx_qp_fence)
#define nvshmemx_qp_signal_op WARPRAIL_NV_LACKS(nvshmemx_qp_signal_op)
#define nvshmemx_qp_handle_t WARPRAIL_NV_LACKS(nvshmemx_qp_handle_t)
#define NVSHMEMX_QP_DEFAULT WARPRAIL_NV_LACKS(NVSHMEMX_QP_DEFAULT)
#define NVSHMEMX_QP_HOST WARPRAIL_NV_LACKS(NVSHMEMX_QP_HOST)
#define NVSHMEMX_QP_ANY WARPRAIL_NV_LACKS(NVSHMEMX_QP_ANY)
#define NVSHMEMX_QP_ALL WARPRAIL_NV_LACKS(NVSHMEMX_QP_ALL)

/* The namespace of the tile calls. */
#define nvshmemx WARPRAIL_NV_LACKS(nvshmemx)

/* Shared memory for the tensor memory accelerator, and flushes. */
#define nvshmemx_ask_smem WARPRAIL_NV_LACKS(nvshmemx_ask_smem)
#define nvshmemx_give_smem WARPRAIL_NV_LACKS(nvshmemx_give_smem)
#define nvshmemx_release_smem WARPRAIL_NV_LACKS(nvshmemx_release_smem)
#define nvshmemx_flush WARPRAIL_NV_LACKS(nvshmemx_flush)
#define nvshmemx_flush_warp WARPRAIL_NV_LACKS(nvshmemx_flush_warp)
#define nvshmemx_flush_block WARPRAIL_NV_LACKS(nvshmemx_flush_block)

/* The reduction that finds a place. */
#define nvshmemx_double2_maxloc_reduce_block WARPRAIL_NV_LACKS(nvshmemx_double2_maxloc_reduce_block)
/* clang-format on */

#endif
