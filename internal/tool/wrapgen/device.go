package main

import "slices"

// The calls of kernels. cuda/include/warprail/shmem and collectives.cuh document them.

// named makes each call a template with no real parameter, so that only those in use are compiled.
func named(rows axis) axis {
	return rows.with(variables{"DEVICE": "WARPRAIL_LAZY WARPRAIL_INLINE", "VALUE": "$T"})
}

// deviceTypes adds the generic name, such as shmem_put, to the typed ones. Only its pointers decide T.
func deviceTypes(groups group) axis {
	generic := variables{
		"DEVICE": "template <class T> WARPRAIL_INLINE", "VALUE": "typename warprail::detail::Same<T>::Type",
		"TYPE": "", "T": "T", "SIZE": "sizeof(T)", "BITS": "",
	}
	return append(axis{generic}, named(types(groups))...)
}

// deviceWords shortens the definitions below.
var deviceWords = axis{{"CTX": "const warprail::Context& ctx", "TEAM": "const warprail::Team& team", "STATUS": "warprail::Status"}}

func deviceFamily(title, definitions string, axes ...axis) family {
	return family{title, append(axes, deviceWords), definitions}
}

const deviceValues = `
$DEVICE $STATUS shmem${TYPE}_p($CTX, $T* dest, $VALUE value, int pe) {
  return warprail::detail::put_value(ctx, dest, value, pe);
}
$DEVICE $STATUS shmem${TYPE}_p_nbi($CTX, $T* dest, $VALUE value, int pe) {
  return warprail::detail::put_value(ctx, dest, value, pe);
}
$DEVICE $T shmem${TYPE}_g($CTX, const $T* source, int pe) {
  return warprail::detail::get_value(ctx, source, pe);
}`

const deviceTransfers = `
$DEVICE $STATUS shmem${TYPE}_put$BITS$NBI$SCOPE($CTX, $T* dest, const $T* source, warprail_u64 count, int pe) {
  using namespace warprail::detail;
  return transfer<$GROUP>(ctx, dest, source, bytes_of(count, $SIZE), pe, $BLOCKING);
}
$DEVICE $STATUS shmem${TYPE}_put${BITS}_signal$NBI$SCOPE($CTX, $T* dest, const $T* source, warprail_u64 count,
    warprail::detail::Word word, warprail_u64 value, int op, int pe) {
  using namespace warprail::detail;
  return put_signal<$GROUP>(ctx, dest, source, bytes_of(count, $SIZE), word, value, op, pe, $BLOCKING);
}
$DEVICE $STATUS shmem${TYPE}_get$BITS$NBI$SCOPE($CTX, $T* dest, const $T* source, warprail_u64 count, int pe) {
  using namespace warprail::detail;
  return warprail::detail::get<$GROUP>(ctx, dest, source, bytes_of(count, $SIZE), pe, $BLOCKING);
}`

const deviceStrided = `
$DEVICE $STATUS shmem${TYPE}_i$op$BITS$SCOPE($CTX, $T* dest, const $T* source, long long dest_stride,
    long long source_stride, warprail_u64 count, int pe) {
  using namespace warprail::detail;
  return ${op}_strided<$GROUP, $SIZE>(ctx, {dest, dest_stride}, {source, source_stride}, count, pe);
}`

const devicePages = `
template <class T, class Index> WARPRAIL_INLINE $STATUS shmem_put_pages$NBI$SCOPE($CTX, T* dest, const T* source,
    warprail_u64 length, const Index* to, const Index* from, warprail_u64 count, int pe) {
  using namespace warprail::detail;
  return put_pages<$GROUP>(ctx, dest, source, bytes_of(length, sizeof(T)), to, from, count, pe, $BLOCKING);
}
template <class T, class Index> WARPRAIL_INLINE $STATUS shmem_put_pages_signal$NBI$SCOPE($CTX, T* dest, const T* source,
    warprail_u64 length, const Index* to, const Index* from, warprail_u64 count,
    warprail::detail::Word word, warprail_u64 value, int op, int pe) {
  using namespace warprail::detail;
  return put_pages_signal<$GROUP>(
      ctx, dest, source, bytes_of(length, sizeof(T)), to, from, count, word, value, op, pe, $BLOCKING);
}`

const deviceUpdates = `
$DEVICE $STATUS shmem${TYPE}_atomic_$op($CTX, $T* word, $PARAMETERS int pe) {
  return warprail::detail::atomic_post<WARPRAIL_ATOMIC_$KIND, $T>(ctx, word, $OPERAND, pe);
}`

const deviceFetches = `
$DEVICE $T shmem${TYPE}_atomic_$op($CTX, $CONST$T* word, $PARAMETERS int pe) {
  return warprail::detail::atomic_value<WARPRAIL_ATOMIC_$KIND, $T>(ctx, word, $OPERAND, $COMPARAND, pe);
}
$DEVICE $STATUS shmem${TYPE}_atomic_${op}_nbi($CTX, $T* fetch, $CONST$T* word, $PARAMETERS int pe) {
  return warprail::detail::atomic_into<WARPRAIL_ATOMIC_$KIND, $T>(ctx, fetch, word, $OPERAND, $COMPARAND, pe);
}`

const deviceWaits = `
$DEVICE $RESULT shmem${TYPE}_$op($CTX, const volatile $T* word, int cmp, $VALUE value) {
  return warprail::detail::Condition<$T>(ctx, word, 1, nullptr, cmp, value).${VERB}_all();
}`

const deviceSetWaits = `
$DEVICE $SET_RESULT shmem${TYPE}_${op}_$which($CTX, const volatile $T* words, size_t count, $INDICES const int* skip,
    int cmp, $VALUE value) {
  return warprail::detail::Condition<$T>(ctx, words, count, skip, cmp, value).${VERB}_$METHOD;
}
$DEVICE $SET_RESULT shmem${TYPE}_${op}_${which}_vector($CTX, const volatile $T* words, size_t count, $INDICES const int* skip,
    int cmp, const $T* values) {
  return warprail::detail::Condition<$T, true>(ctx, words, count, skip, cmp, 0, values).${VERB}_$METHOD;
}`

func deviceCalls() file {
	moved := deviceTypes(integers | floats)
	sized := slices.Concat(moved, named(sizes()))
	longDouble := named(types(longDoubles)).with(variables{"IF": "!defined(__CUDACC__)"}) // CUDA has none
	waited := deviceTypes(int16s | int16Aliases | words)
	verbs := waitsAndTests("$STATUS")
	// CUDA's half may not be defined yet, so one template stands for both types of half.
	anyHalf := deviceTypes(0).with(variables{"TYPE": "_half", "DEVICE": "template <class T, class = typename warprail::detail::IsHalf<T>::Yes> WARPRAIL_INLINE"})
	added := slices.Concat(named(types(floats)), anyHalf)
	families := []family{
		deviceFamily("Single values.", deviceValues, slices.Concat(moved, longDouble)),
		deviceFamily("Puts and gets.", deviceTransfers, slices.Concat(sized, named(mem)), modes, scopes),
		deviceFamily("Strided puts and gets.", deviceStrided, sized, directions, scopes),
		deviceFamily("Puts and gets of long doubles.", deviceTransfers, longDouble, modes, scopes[:1]),
		deviceFamily("Strided puts and gets of long doubles.", deviceStrided, longDouble, directions, scopes[:1]),
		deviceFamily("Puts of scattered pages.", devicePages, modes, scopes),
		deviceFamily("Atomic stores.", deviceUpdates, deviceTypes(words|floats), atomicStores),
		deviceFamily("Atomic fetches and swaps.", deviceFetches, deviceTypes(words|floats), atomicExchanges),
		deviceFamily("Atomic updates.", deviceUpdates, deviceTypes(words), atomicUpdates),
		deviceFamily("Atomic updates that fetch.", deviceFetches, deviceTypes(words), atomicFetchingUpdates),
		deviceFamily("Floating-point adds.", deviceUpdates, added, floatAdds),
		deviceFamily("Floating-point adds that fetch.", deviceFetches, added, floatFetchingAdds),
		deviceFamily("Waits and tests on one word.", deviceWaits, waited, verbs),
		deviceFamily("Waits and tests on many words.", deviceSetWaits, waited, verbs, wordSets),
	}
	return file{
		path:     "cuda/include/warprail/shmem/typed.cuh",
		purpose:  "The puts, gets, atomics and waits of kernels. The headers below describe them. Include <warprail/shmem.cuh>.",
		includes: []string{"<warprail/shmem/atomic.cuh>", "<warprail/shmem/pages.cuh>", "<warprail/shmem/rma.cuh>", "<warprail/shmem/wait.cuh>"},
		body:     render(families, wrapper.definition),
	}
}

const deviceMoves = `
$DEVICE $STATUS shmem${TYPE}_broadcast$BITS$SCOPE($CTX, $TEAM, $T* dest, const $T* source, warprail_u64 count, int root) {
  using namespace warprail::detail;
  return broadcast<$GROUP>(ctx, team, dest, source, bytes_of(count, Element<$T>::kSize), root, kTypeSignature<$T>);
}
$DEVICE $STATUS shmem${TYPE}_alltoallv$BITS$SCOPE($CTX, $TEAM, $T* dest, const $T* source, const size_t* dest_counts,
    const size_t* source_counts) {
  using namespace warprail::detail;
  return alltoallv<$GROUP>(ctx, team, dest, source, dest_counts, source_counts, Element<$T>::kSize, kTypeSignature<$T>);
}`

const deviceBlockMoves = `
$DEVICE $STATUS shmem${TYPE}_$op$BITS$SCOPE($CTX, $TEAM, $T* dest, const $T* source, warprail_u64 count) {
  using namespace warprail::detail;
  return $op<$GROUP>(ctx, team, dest, source, bytes_of(count, Element<$T>::kSize), kTypeSignature<$T>);
}`

const deviceReductions = `
$DEVICE $STATUS shmem${TYPE}_${op}_reduce$SCOPE($CTX, $TEAM, $T* dest, const $T* source, warprail_u64 count) {
  return warprail::detail::reduce<warprail::detail::$GROUP, $T, WARPRAIL_REDUCE_$OP, WARPRAIL_CALL_REDUCE>(
      ctx, team, dest, source, count);
}
$DEVICE $STATUS shmem${TYPE}_${op}_reduce_root$SCOPE($CTX, $TEAM, $T* dest, const $T* source, warprail_u64 count, int root) {
  return warprail::detail::reduce<warprail::detail::$GROUP, $T, WARPRAIL_REDUCE_$OP, WARPRAIL_CALL_REDUCE_ROOT>(
      ctx, team, dest, source, count, root);
}
$DEVICE $STATUS shmem${TYPE}_${op}_reducescatter$SCOPE($CTX, $TEAM, $T* dest, const $T* source, warprail_u64 count) {
  return warprail::detail::reduce<warprail::detail::$GROUP, $T, WARPRAIL_REDUCE_$OP, WARPRAIL_CALL_REDUCE_SCATTER>(
      ctx, team, dest, source, count);
}`

func deviceCollectives() file {
	numbers := deviceTypes(integers | floats | cudaHalves | ownHalves)
	moved := slices.Concat(numbers, named(mem))
	families := []family{
		deviceFamily("Broadcasts, and all-to-alls with counts.", deviceMoves, moved, scopes),
		deviceFamily("Collects and all-to-alls.", deviceBlockMoves, moved, operators("fcollect", "collect", "alltoall"), scopes),
		deviceFamily("Arithmetic reductions.", deviceReductions, numbers, slices.Concat(numberOperators, operators("avg")), scopes),
		deviceFamily("Bitwise reductions.", deviceReductions, deviceTypes(integers), bitwiseOperators, scopes),
	}
	return file{
		path:     "cuda/include/warprail/shmem/typed_collectives.cuh",
		purpose:  "The collectives of kernels. Include <warprail/collectives.cuh>, which describes them.",
		includes: []string{"<warprail/collective/calls.cuh>", "<warprail/detail/lazy.cuh>"},
		body:     render(families, wrapper.definition),
	}
}

const deviceTeamBarriers = `
WARPRAIL_LAZY WARPRAIL_INLINE $STATUS shmem_$op$SCOPE($CTX, $TEAM) {
  return warprail::detail::barrier<warprail::detail::$GROUP>(ctx, team, WARPRAIL_CALL_$OP);
}`

const deviceWorldBarriers = `
WARPRAIL_LAZY WARPRAIL_INLINE $STATUS shmem_${op}_all$SCOPE($CTX) {
  return shmem_$op$SCOPE(ctx, shmem_team_world(ctx));
}`

func deviceBarriers() file {
	families := []family{
		deviceFamily("On a team.", deviceTeamBarriers, teamBarriers, scopes),
		deviceFamily("On the world.", deviceWorldBarriers, worldBarriers, scopes),
	}
	return file{
		path:     "cuda/include/warprail/shmem/barriers.cuh",
		purpose:  "The barriers of kernels. team.cuh describes them. Include <warprail/collectives.cuh>.",
		includes: []string{"<warprail/shmem/team.cuh>"},
		body:     render(families, wrapper.definition),
	}
}
