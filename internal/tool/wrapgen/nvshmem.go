package main

import "slices"

// The calls of <nvshmem.h>. They are inline, and one definition serves the host and kernels: see
// c/include/warprail/nvshmem/forms.h for the macros and functions that they use.

// nvshmemTypes is types, with CUDA's 16-bit ones only where their headers can be included.
func nvshmemTypes(groups group) axis {
	halves := types(groups & cudaHalves).with(variables{"IF": "defined(WARPRAIL_NV_HALF)"})
	return slices.Concat(types(groups&^cudaHalves), halves).with(variables{"VALUE": "$T", "TO_BITS": "WARPRAIL_NV_BITS"})
}

// nvshmemScopes adds the start of a name, and what comes before its definition and its two expressions.
var nvshmemScopes = slices.Concat(
	scopes[:1].with(variables{"API": "nvshmem", "CALL": "WARPRAIL_NV_CALL", "ON": "WARPRAIL_NV_ON"}),
	scopes[1:].with(variables{"API": "nvshmemx", "CALL": "WARPRAIL_NV_GROUP_CALL", "ON": "WARPRAIL_NV_ON_GROUP"}),
)

// reductionKinds is where a reduction leaves its result.
var reductionKinds = axis{{"kind": "reduce", "KIND": "REDUCE"}, {"kind": "reducescatter", "KIND": "REDUCE_SCATTER"}}

const nvshmemValues = `
WARPRAIL_NV_CALL void nvshmem${TYPE}_p($T* dest, $T value, int pe) {
  WARPRAIL_NV_ON(warprail_p(__func__, dest, WARPRAIL_NV_BITS(value), $SIZE, pe),
      ::warprail::nv::p(dest, value, pe));
}
WARPRAIL_NV_CALL $T nvshmem${TYPE}_g(const $T* source, int pe) {
  return WARPRAIL_NV_ON(WARPRAIL_NV_VALUE($T, warprail_g(__func__, source, $SIZE, pe)),
      (::warprail::detail::get_value<$T, ::warprail::nv::AwaitEndOfJob>(WARPRAIL_NV_CONTEXT, source, pe)));
}`

const nvshmemTransfers = `
$CALL void $API${TYPE}_$op$BITS$NBI$SCOPE($T* dest, const $T* source, size_t count, int pe) {
  $ON(warprail_$op(__func__, dest, source, count, $SIZE, pe, $MODE),
      WARPRAIL_NV_CHECKED(shmem_$op$BITS$NBI$SCOPE(WARPRAIL_NV_CONTEXT, dest, source, count, pe)));
}`

const nvshmemSignals = `
$CALL void $API${TYPE}_put${BITS}_signal$NBI$SCOPE($T* dest, const $T* source, size_t count, uint64_t* word,
    uint64_t value, int op, int pe) {
  $ON(warprail_nv_put_signal(__func__, dest, source, count, $SIZE, word, value, op, pe, $MODE),
      (op = warprail_nv_kernel_signal(op),
      WARPRAIL_NV_CHECKED(shmem_put${BITS}_signal$NBI$SCOPE(WARPRAIL_NV_CONTEXT, dest, source, count, word, value, op, pe))));
}`

const nvshmemStrided = `
$CALL void $API${TYPE}_i$op$BITS$SCOPE($T* dest, const $T* source, ptrdiff_t dest_stride, ptrdiff_t source_stride,
    size_t count, int pe) {
  $ON(warprail_i$op(__func__, dest, source, dest_stride, source_stride, count, $SIZE, pe),
      WARPRAIL_NV_CHECKED(shmem_i$op$BITS$SCOPE(WARPRAIL_NV_CONTEXT, dest, source, dest_stride, source_stride, count, pe)));
}`

const nvshmemUpdates = `
WARPRAIL_NV_CALL void $API${TYPE}_atomic_$op($T* word, $PARAMETERS int pe) {
  WARPRAIL_NV_ON(warprail_update(__func__, word, WARPRAIL_ATOMIC_$HOST_KIND + WARPRAIL_NV_WIDTH($T), $OPERAND_BITS, pe),
      WARPRAIL_NV_CHECKED(::warprail::detail::atomic_post<WARPRAIL_ATOMIC_$KIND, $T>(WARPRAIL_NV_CONTEXT, word, $OPERAND, pe)));
}`

const nvshmemFetches = `
WARPRAIL_NV_CALL $T $API${TYPE}_atomic_$op($CONST$T* word, $PARAMETERS int pe) {
  return WARPRAIL_NV_ON(WARPRAIL_NV_VALUE($T, warprail_fetch(
      __func__, word, WARPRAIL_ATOMIC_$HOST_KIND + WARPRAIL_NV_WIDTH($T), $OPERAND_BITS, $COMPARAND_BITS, pe)),
      ::warprail::nv::fetch<WARPRAIL_ATOMIC_$KIND>(word, $OPERAND, $COMPARAND, pe));
}`

// nvshmemVerbs adds what takes the result. A wait for all words has none, and in a kernel it gives a status.
func nvshmemVerbs() axis {
	verbs := waitsAndTests("void")
	verbs[0]["RETURN"], verbs[1]["RETURN"] = "WARPRAIL_NV_FINISH", "return (int)"
	return verbs
}

const nvshmemWaits = `
WARPRAIL_NV_CALL $RESULT nvshmem${TYPE}_$op(const volatile $T* words, int cmp, $T value) {
  $RETURN WARPRAIL_NV_ON(
      warprail_nv_look(warprail_$VERB, __func__, words, 1, $SIZE, $SIGNED, cmp, &value, 0, NULL, WARPRAIL_ALL, NULL),
      (::warprail::nv::Condition<$T, false>(WARPRAIL_NV_CONTEXT, words, 1, nullptr, warprail_nv_cmp(cmp), value).${VERB}_all()));
}`

const nvshmemSetWaits = `
WARPRAIL_NV_CALL $SET_RESULT nvshmem${TYPE}_${op}_$which(const volatile $T* words, size_t count, $INDICES const int* skip,
    int cmp, $T value) {
  $SET_RETURN WARPRAIL_NV_ON(
      warprail_nv_look(warprail_$VERB, __func__, words, count, $SIZE, $SIGNED, cmp, &value, 0, skip, $WHICH, $FOUND),
      (::warprail::nv::Condition<$T, false>(WARPRAIL_NV_CONTEXT, words, count, skip, warprail_nv_cmp(cmp), value).${VERB}_$METHOD));
}
WARPRAIL_NV_CALL $SET_RESULT nvshmem${TYPE}_${op}_${which}_vector(const volatile $T* words, size_t count, $INDICES const int* skip,
    int cmp, const $T* values) {
  $SET_RETURN WARPRAIL_NV_ON(
      warprail_nv_look(warprail_$VERB, __func__, words, count, $SIZE, $SIGNED, cmp, values, 1, skip, $WHICH, $FOUND),
      (::warprail::nv::Condition<$T, true>(WARPRAIL_NV_CONTEXT, words, count, skip, warprail_nv_cmp(cmp), 0, values).${VERB}_$METHOD));
}`

const nvshmemTeamBarriers = `
$CALL int ${API}_$op$SCOPE(nvshmem_team_t team) {
  return warprail_nv_status($ON(warprail_$SHORT(__func__, team),
      WARPRAIL_NV_CHECKED(shmem_$SHORT$SCOPE(WARPRAIL_NV_CONTEXT, ::warprail::nv::team(team)))));
}`

const nvshmemWorldBarriers = `
$CALL void ${API}_${op}_all$SCOPE(void) {
  $ON(warprail_$op(__func__, WARPRAIL_WORLD),
      WARPRAIL_NV_CHECKED(shmem_$op$SCOPE(WARPRAIL_NV_CONTEXT, ::warprail::nv::constants.world)));
}`

const nvshmemBroadcasts = `
$CALL int $API${TYPE}_broadcast$BITS$SCOPE(nvshmem_team_t team, $T* dest, const $T* source, size_t count, int root) {
  return warprail_nv_status($ON(
      warprail_nv_collective(__func__, WARPRAIL_CALL_BROADCAST, team, dest, source, count, $SIZE, root, 0, 0),
      WARPRAIL_NV_CHECKED(::warprail::detail::broadcast<::warprail::detail::$GROUP>(
      WARPRAIL_NV_CONTEXT, ::warprail::nv::team(team), dest, source, ::warprail::detail::bytes_of(count, $SIZE), root,
      ::warprail::detail::kTypeSignature<$T>))));
}`

const nvshmemBlockMoves = `
$CALL int $API${TYPE}_$op$BITS$SCOPE(nvshmem_team_t team, $T* dest, const $T* source, size_t count) {
  return warprail_nv_status($ON(
      warprail_nv_collective(__func__, WARPRAIL_CALL_$OP, team, dest, source, count, $SIZE, 0, 0, 0),
      WARPRAIL_NV_CHECKED(::warprail::detail::$op<::warprail::detail::$GROUP>(
      WARPRAIL_NV_CONTEXT, ::warprail::nv::team(team), dest, source, ::warprail::detail::bytes_of(count, $SIZE),
      ::warprail::detail::kTypeSignature<$T>))));
}`

const nvshmemReductions = `
$CALL int $API${TYPE}_${op}_$kind$SCOPE(nvshmem_team_t team, $T* dest, const $T* source, size_t count) {
  return warprail_nv_status($ON(
      warprail_nv_collective(__func__, WARPRAIL_CALL_$KIND, team, dest, source, count, $SIZE, 0, WARPRAIL_REDUCE_$OP, $CLASS),
      WARPRAIL_NV_CHECKED(::warprail::detail::reduce<::warprail::detail::$GROUP, $T, WARPRAIL_REDUCE_$OP, WARPRAIL_CALL_$KIND>(
      WARPRAIL_NV_CONTEXT, ::warprail::nv::team(team), dest, source, count))));
}`

// The element types of NVSHMEM's families.
var (
	nvshmemNumbers    = nvshmemTypes(integers | floats | cudaHalves)
	nvshmemSized      = slices.Concat(nvshmemNumbers, sizes())
	nvshmemContiguous = slices.Concat(nvshmemSized, mem)
	nvshmemMoved      = slices.Concat(nvshmemNumbers, mem)
	nvshmemWaited     = nvshmemTypes(int16s | int16Aliases | words)
)

func nvshmemCalls() file {
	standard, extension := variables{"API": "nvshmem"}, variables{"API": "nvshmemx"}
	exchanged, updated := nvshmemTypes(words|floats).with(standard), nvshmemTypes(words).with(standard)
	added := slices.DeleteFunc(nvshmemTypes(floats|cudaHalves).with(extension), func(row variables) bool { return row["CLASS"] == bfloat })
	families := []family{
		{"Single values.", []axis{nvshmemNumbers}, nvshmemValues},
		{"Puts and gets.", []axis{nvshmemContiguous, directions, modes, nvshmemScopes}, nvshmemTransfers},
		{"Puts with a signal.", []axis{nvshmemContiguous, modes, nvshmemScopes}, nvshmemSignals},
		{"Strided puts and gets.", []axis{nvshmemSized, directions, nvshmemScopes}, nvshmemStrided},
		{"Atomic stores.", []axis{exchanged, atomicStores}, nvshmemUpdates},
		{"Atomic fetches and swaps.", []axis{exchanged, atomicExchanges}, nvshmemFetches},
		{"Atomic updates.", []axis{updated, atomicUpdates}, nvshmemUpdates},
		{"Atomic updates that fetch.", []axis{updated, atomicFetchingUpdates}, nvshmemFetches},
		{"Floating-point adds.", []axis{added, floatAdds}, nvshmemUpdates},
		{"Floating-point adds that fetch.", []axis{added, floatFetchingAdds}, nvshmemFetches},
		{"Waits and tests on one word.", []axis{nvshmemWaited, nvshmemVerbs()}, nvshmemWaits},
		{"Waits and tests on many words.", []axis{nvshmemWaited, nvshmemVerbs(), wordSets}, nvshmemSetWaits},
		{"Barriers on a team.", []axis{teamBarriers, nvshmemScopes}, nvshmemTeamBarriers},
		{"Barriers on the world.", []axis{worldBarriers, nvshmemScopes}, nvshmemWorldBarriers},
		{"Broadcasts.", []axis{nvshmemMoved, nvshmemScopes}, nvshmemBroadcasts},
		{"Collects and all-to-alls.", []axis{nvshmemMoved, operators("fcollect", "alltoall"), nvshmemScopes}, nvshmemBlockMoves},
		{"Arithmetic reductions.", []axis{nvshmemNumbers, numberOperators, reductionKinds, nvshmemScopes}, nvshmemReductions},
		{"Bitwise reductions.", []axis{nvshmemTypes(integers), bitwiseOperators, reductionKinds, nvshmemScopes}, nvshmemReductions},
	}
	return file{
		path:     "c/include/warprail/nvshmem/typed.h",
		purpose:  "The typed and scoped calls of <nvshmem.h>, for the host and for kernels. Include that.",
		includes: []string{"<warprail/nvshmem/collective.h>", "<warprail/nvshmem/rma.h>", "<warprail/nvshmem/wait.h>"},
		body:     render(families, wrapper.definition),
	}
}
