package main

// The calls of <nvshmemx.h> on a stream. They use c/include/warprail/nvshmem/stream.h.

const streamValues = `
WARPRAIL_NV_HOST void nvshmemx${TYPE}_p_on_stream($T* dest, $T value, int pe, cudaStream_t stream) {
  warprail_stream_p(__func__, dest, WARPRAIL_NV_BITS(value), $SIZE, pe, warprail_nv_stream(stream));
}
WARPRAIL_NV_HOST $T nvshmemx${TYPE}_g_on_stream(const $T* source, int pe, cudaStream_t stream) {
  return WARPRAIL_NV_VALUE($T, warprail_stream_g(__func__, source, $SIZE, pe, warprail_nv_stream(stream)));
}`

const streamTransfers = `
WARPRAIL_NV_HOST void nvshmemx${TYPE}_$op$BITS${NBI}_on_stream($T* dest, const $T* source, size_t count, int pe, cudaStream_t stream) {
  warprail_stream_$op(__func__, dest, source, count, $SIZE, pe, $MODE, warprail_nv_stream(stream));
}`

const streamSignals = `
WARPRAIL_NV_HOST void nvshmemx${TYPE}_put${BITS}_signal${NBI}_on_stream($T* dest, const $T* source, size_t count,
    uint64_t* word, uint64_t value, int op, int pe, cudaStream_t stream) {
  warprail_nv_stream_put_signal(__func__, dest, source, count, $SIZE, word, value, op, pe, $MODE, stream);
}`

const streamStrided = `
WARPRAIL_NV_HOST void nvshmemx${TYPE}_i$op${BITS}_on_stream($T* dest, const $T* source, ptrdiff_t dest_stride,
    ptrdiff_t source_stride, size_t count, int pe, cudaStream_t stream) {
  warprail_stream_i$op(__func__, dest, source, dest_stride, source_stride, count, $SIZE, pe, warprail_nv_stream(stream));
}`

const streamWaits = `
WARPRAIL_NV_HOST void nvshmemx${TYPE}_wait_until_on_stream($T* word, int cmp, $T value, cudaStream_t stream) {
  warprail_nv_stream_wait(__func__, word, 1, $SIZE, $SIGNED, NULL, cmp, &value, 0, stream);
}
WARPRAIL_NV_HOST void nvshmemx${TYPE}_wait_until_all_on_stream($T* words, size_t count, const int* skip, int cmp,
    $T value, cudaStream_t stream) {
  warprail_nv_stream_wait(__func__, words, count, $SIZE, $SIGNED, skip, cmp, &value, 0, stream);
}
WARPRAIL_NV_HOST void nvshmemx${TYPE}_wait_until_all_vector_on_stream($T* words, size_t count, const int* skip, int cmp,
    const $T* values, cudaStream_t stream) {
  warprail_nv_stream_wait(__func__, words, count, $SIZE, $SIGNED, skip, cmp, values, 1, stream);
}`

const streamBroadcasts = `
WARPRAIL_NV_HOST int nvshmemx${TYPE}_broadcast${BITS}_on_stream(nvshmem_team_t team, $T* dest, const $T* source,
    size_t count, int root, cudaStream_t stream) {
  return warprail_nv_stream_run(__func__, WARPRAIL_CALL_BROADCAST, team, dest, source, count, $SIZE, root, 0, 0, stream);
}`

const streamBlockMoves = `
WARPRAIL_NV_HOST int nvshmemx${TYPE}_$op${BITS}_on_stream(nvshmem_team_t team, $T* dest, const $T* source,
    size_t count, cudaStream_t stream) {
  return warprail_nv_stream_run(__func__, WARPRAIL_CALL_$OP, team, dest, source, count, $SIZE, 0, 0, 0, stream);
}`

const streamReductions = `
WARPRAIL_NV_HOST int nvshmemx${TYPE}_${op}_${kind}_on_stream(nvshmem_team_t team, $T* dest, const $T* source,
    size_t count, cudaStream_t stream) {
  return warprail_nv_stream_run(
      __func__, WARPRAIL_CALL_$KIND, team, dest, source, count, $SIZE, 0, WARPRAIL_REDUCE_$OP, $CLASS, stream);
}`

func nvshmemStreamCalls() file {
	families := []family{
		{"Single values.", []axis{nvshmemNumbers}, streamValues},
		{"Puts and gets.", []axis{nvshmemContiguous, directions, modes}, streamTransfers},
		{"Puts with a signal.", []axis{nvshmemContiguous, modes}, streamSignals},
		{"Strided puts and gets.", []axis{nvshmemSized, directions}, streamStrided},
		{"Waits.", []axis{nvshmemWaited}, streamWaits},
		{"Broadcasts.", []axis{nvshmemMoved}, streamBroadcasts},
		{"Collects and all-to-alls.", []axis{nvshmemMoved, operators("fcollect", "alltoall")}, streamBlockMoves},
		{"Arithmetic reductions.", []axis{nvshmemNumbers, numberOperators, reductionKinds}, streamReductions},
		{"Bitwise reductions.", []axis{nvshmemTypes(integers), bitwiseOperators, reductionKinds}, streamReductions},
	}
	return file{
		path:     "c/include/warprail/nvshmem/typed_stream.h",
		purpose:  "The typed calls of <nvshmemx.h> on a stream. Include that.",
		includes: []string{"<warprail/nvshmem/stream.h>"},
		body:     render(families, wrapper.definition),
	}
}
