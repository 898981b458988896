package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// The calls of <shmem.h>. One list gives their declarations, their definitions in the library, and the
// generic names of C++ and C11. The definitions call cmd/libwarprail/shmem_calls.h.

// contexts gives a call on a PE its second form, which takes a context first.
var contexts = axis{
	{"CTX": "", "CTX_PARAMETER": "", "CONTEXT": "SHMEM_CTX_DEFAULT"},
	{"CTX": "_ctx", "CTX_PARAMETER": "shmem_ctx_t ctx, ", "CONTEXT": "ctx"},
}.with(variables{"VALUE": "$T", "TO_BITS": "BITS_OF"})

const openshmemValues = `
void shmem$CTX${TYPE}_p($CTX_PARAMETER$T* dest, $T value, int pe) {
  openshmem_p(__func__, $CONTEXT, dest, BITS_OF(value), $SIZE, pe);
}
$T shmem$CTX${TYPE}_g(${CTX_PARAMETER}const $T* source, int pe) {
  return VALUE_OF($T, openshmem_g(__func__, $CONTEXT, source, $SIZE, pe));
}`

// openshmemWideValues is for elements that do not fit 64 bits.
const openshmemWideValues = `
void shmem$CTX${TYPE}_p($CTX_PARAMETER$T* dest, $T value, int pe) {
  openshmem_put(__func__, $CONTEXT, dest, &value, 1, $SIZE, pe, WARPRAIL_BLOCKING);
}
$T shmem$CTX${TYPE}_g(${CTX_PARAMETER}const $T* source, int pe) {
  $T value = 0;
  openshmem_get(__func__, $CONTEXT, &value, source, 1, $SIZE, pe, WARPRAIL_BLOCKING);
  return value;
}`

const openshmemTransfers = `
void shmem$CTX${TYPE}_$op$BITS$NBI($CTX_PARAMETER$T* dest, const $T* source, size_t nelems, int pe) {
  openshmem_$op(__func__, $CONTEXT, dest, source, nelems, $SIZE, pe, $MODE);
}`

const openshmemSignals = `
void shmem$CTX${TYPE}_put${BITS}_signal$NBI($CTX_PARAMETER$T* dest, const $T* source, size_t nelems,
    uint64_t* sig_addr, uint64_t signal, int sig_op, int pe) {
  openshmem_put_signal(__func__, $CONTEXT, dest, source, nelems, $SIZE, sig_addr, signal, sig_op, pe, $MODE);
}`

const openshmemStrided = `
void shmem$CTX${TYPE}_i$op$BITS($CTX_PARAMETER$T* dest, const $T* source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe) {
  openshmem_i$op(__func__, $CONTEXT, dest, source, dst, sst, nelems, $SIZE, pe);
}`

const openshmemUpdates = `
void shmem$X$CTX${TYPE}_atomic_$op($CTX_PARAMETER$T* dest, $PARAMETERS int pe) {
  openshmem_update(__func__, $CONTEXT, dest, WARPRAIL_ATOMIC_$HOST_KIND, $SIZE, $OPERAND_BITS, pe);
}`

const openshmemFetches = `
$T shmem$X$CTX${TYPE}_atomic_$op($CTX_PARAMETER$CONST$T* dest, $PARAMETERS int pe) {
  return VALUE_OF($T, openshmem_fetch(
      __func__, $CONTEXT, dest, WARPRAIL_ATOMIC_$HOST_KIND, $SIZE, $OPERAND_BITS, $COMPARAND_BITS, pe));
}
void shmem$X$CTX${TYPE}_atomic_${op}_nbi($CTX_PARAMETER$T* fetch, $CONST$T* dest, $PARAMETERS int pe) {
  openshmem_fetch_into(__func__, $CONTEXT, fetch, dest, WARPRAIL_ATOMIC_$HOST_KIND, $SIZE, $OPERAND_BITS, $COMPARAND_BITS, pe);
}`

const openshmemWaits = `
$RESULT shmem${TYPE}_$op($T* ivar, int cmp, $T cmp_value) {
  $RETURN warprail_$VERB(__func__, &(warprail_condition){.words = ivar, .count = 1, .size = $SIZE,
      .is_signed = $SIGNED, .cmp = cmp, .values = &cmp_value, .which = WARPRAIL_ALL});
}`

const openshmemSetWaits = `
$SET_RESULT shmem${TYPE}_${op}_$which($T* ivars, size_t nelems, $INDICES const int* status, int cmp, $T cmp_value) {
  $SET_RETURN warprail_$VERB(__func__, &(warprail_condition){.words = ivars, .count = nelems, .size = $SIZE,
      .is_signed = $SIGNED, .cmp = cmp, .values = &cmp_value, .skip = status, .which = $WHICH, .indices = $FOUND});
}
$SET_RESULT shmem${TYPE}_${op}_${which}_vector($T* ivars, size_t nelems, $INDICES const int* status, int cmp, const $T* cmp_values) {
  $SET_RETURN warprail_$VERB(__func__, &(warprail_condition){.words = ivars, .count = nelems, .size = $SIZE,
      .is_signed = $SIGNED, .cmp = cmp, .values = cmp_values, .each = 1, .skip = status, .which = $WHICH, .indices = $FOUND});
}`

const openshmemMoves = `
int shmem${TYPE}_broadcast$BITS(shmem_team_t team, $T* dest, const $T* source, size_t nelems, int PE_root) {
  return openshmem_run(__func__, team, &(warprail_collective){.kind = WARPRAIL_CALL_BROADCAST,
      .dest = dest, .source = source, .count = nelems, .size = $SIZE, .root = PE_root});
}
int shmem${TYPE}_alltoalls$BITS(shmem_team_t team, $T* dest, const $T* source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems) {
  return openshmem_alltoalls(__func__, team, dest, source, dst, sst, nelems, $SIZE);
}`

const openshmemBlockMoves = `
int shmem${TYPE}_$op$BITS(shmem_team_t team, $T* dest, const $T* source, size_t nelems) {
  return openshmem_run(__func__, team, &(warprail_collective){.kind = WARPRAIL_CALL_$OP,
      .dest = dest, .source = source, .count = nelems, .size = $SIZE});
}`

const openshmemReductions = `
int shmem${TYPE}_${op}_reduce(shmem_team_t team, $T* dest, const $T* source, size_t nelems) {
  return openshmem_run(__func__, team, &(warprail_collective){.kind = WARPRAIL_CALL_REDUCE,
      .dest = dest, .source = source, .count = nelems, .size = $SIZE, .reduction = WARPRAIL_REDUCE_$OP, .type_class = $CLASS});
}`

func openshmemFamilies() []family {
	const reals = integers | floats | longDoubles
	sized := slices.Concat(types(reals), sizes())
	contiguous, moved := slices.Concat(sized, mem), slices.Concat(types(reals), mem)
	standard := axis{{"X": ""}}
	waited, verbs := types(int16s|words), waitsAndTests("void")
	return []family{
		{"Single values.", []axis{types(integers | floats), contexts}, openshmemValues},
		{"Single long doubles.", []axis{types(longDoubles), contexts}, openshmemWideValues},
		{"Puts and gets.", []axis{contiguous, directions, modes, contexts}, openshmemTransfers},
		{"Puts with a signal.", []axis{contiguous, modes, contexts}, openshmemSignals},
		{"Strided puts and gets.", []axis{sized, directions, contexts}, openshmemStrided},
		{"Atomic stores.", []axis{types(words | floats), atomicStores, contexts, standard}, openshmemUpdates},
		{"Atomic fetches and swaps.", []axis{types(words | floats), atomicExchanges, contexts, standard}, openshmemFetches},
		{"Atomic updates.", []axis{types(words), atomicUpdates, contexts, standard}, openshmemUpdates},
		{"Atomic updates that fetch.", []axis{types(words), atomicFetchingUpdates, contexts, standard}, openshmemFetches},
		{"Waits and tests on one word.", []axis{waited, verbs}, openshmemWaits},
		{"Waits and tests on many words.", []axis{waited, verbs, wordSets}, openshmemSetWaits},
		{"Broadcasts and strided all-to-alls.", []axis{moved}, openshmemMoves},
		{"Collects and all-to-alls.", []axis{moved, operators("collect", "fcollect", "alltoall")}, openshmemBlockMoves},
		{"Sums and products.", []axis{types(reals | complexes), sumOperators}, openshmemReductions},
		{"Minima and maxima.", []axis{types(reals), orderOperators}, openshmemReductions},
		{"Bitwise reductions.", []axis{types(integers), bitwiseOperators}, openshmemReductions},
	}
}

// admitComplex marks a declaration that has _Complex, which C++ has only as an extension.
func admitComplex(declaration string) string {
	if strings.Contains(declaration, "_Complex") {
		return "__extension__ " + declaration
	}
	return declaration
}

// openshmemExtensionFamilies are those of <shmemx.h>, which have no generic names.
func openshmemExtensionFamilies() []family {
	extension := axis{{"X": "x"}}
	return []family{
		{"Floating-point adds.", []axis{types(floats), floatAdds, contexts, extension}, openshmemUpdates},
		{"Floating-point adds that fetch.", []axis{types(floats), floatFetchingAdds, contexts, extension}, openshmemFetches},
	}
}

func cDeclarations(families []family) string {
	declarations := render(families, func(w wrapper) string { return admitComplex(w.prototype()) + ";" })
	return "\n#ifdef __cplusplus\nextern \"C\" {\n#endif\n" + declarations + "\n#ifdef __cplusplus\n}\n#endif\n"
}

func openshmemDeclarations() file {
	return file{
		path:    "c/include/warprail/openshmem/typed.h",
		purpose: "The typed calls of <shmem.h>. Include that.",
		body:    cDeclarations(openshmemFamilies()),
	}
}

func openshmemExtensions() file {
	return file{
		path:    "c/include/warprail/openshmem/extensions.h",
		purpose: "The typed calls of <shmemx.h>. Include that.",
		body:    cDeclarations(openshmemExtensionFamilies()),
	}
}

func openshmemDefinitions() file {
	return file{
		path:     "cmd/libwarprail/shmem_typed.c",
		purpose:  "The typed calls of <shmem.h> and <shmemx.h>.",
		includes: []string{`"shmem_calls.h"`},
		body:     render(slices.Concat(openshmemFamilies(), openshmemExtensionFamilies()), wrapper.definition),
	}
}

// genericName is the name that chooses a wrapper by its arguments, such as shmem_put for shmem_ctx_int_put.
// It is empty unless the wrapper is for a distinct type.
func genericName(w wrapper) string {
	if w.variables["DISTINCT"] == "" {
		return ""
	}
	v := maps.Clone(w.variables)
	v["TYPE"], v["CTX"] = "", ""
	return v.wrapper(w.pattern).name
}

func openshmemOverloads() file {
	overloads := render(openshmemFamilies(), func(w wrapper) string {
		name := genericName(w)
		if name == "" {
			return ""
		}
		var arguments []string
		for parameter := range strings.SplitSeq(w.parameters, ", ") {
			arguments = append(arguments, parameter[strings.LastIndex(parameter, " ")+1:])
		}
		return admitComplex(fmt.Sprintf("inline %s %s(%s) { return %s(%s); }", w.result, name, w.parameters, w.name, strings.Join(arguments, ", ")))
	})
	return file{
		path:    "c/include/warprail/openshmem/overloads.h",
		purpose: "The generic names of <shmem.h> in C++. Include that.",
		body:    "\n/* A program may include <shmem.h> inside extern \"C\". */\nextern \"C++\" {\n" + overloads + "}\n",
	}
}

const genericPreamble = `
#define WARPRAIL_C_FIRST(first, ...) (first)
#define WARPRAIL_C_SECOND(first, second, ...) (second)

/* Each chooses by the type of its first pointer. After a context, the default is no function, so an unknown type does not compile. */
`

func openshmemGenerics() file {
	var names []string
	choices := map[string][]wrapper{}
	for _, f := range openshmemFamilies() {
		for _, w := range f.wrappers() {
			name := genericName(w)
			if name == "" {
				continue
			}
			if choices[name] == nil {
				names = append(names, name)
			}
			choices[name] = append(choices[name], w)
		}
	}
	body := genericPreamble
	for _, name := range names {
		body += fmt.Sprintf("#define %s(...) %s(__VA_ARGS__)\n", name, genericSelection(choices[name]))
	}
	return file{
		path:    "c/include/warprail/openshmem/generic.h",
		purpose: "The generic names of <shmem.h> in C11. Include that. Each evaluates its arguments once.",
		body:    body,
	}
}

// genericSelection is the _Generic expression that picks one of the wrappers that share a generic name.
func genericSelection(wrappers []wrapper) string {
	const first, second = "WARPRAIL_C_FIRST(__VA_ARGS__, 0)", "WARPRAIL_C_SECOND(__VA_ARGS__, 0)"
	var byElement, plain, withContext string
	for _, w := range wrappers {
		byElement += fmt.Sprintf(", %s: %s", w.variables["T"], w.name)
		byPointer := fmt.Sprintf(", %[1]s*: %[2]s, const %[1]s*: %[2]s", w.variables["T"], w.name)
		if w.variables["CTX"] == "" {
			plain += byPointer
		} else {
			withContext += byPointer
		}
	}
	switch {
	case withContext != "":
		return fmt.Sprintf("_Generic(%s%s, shmem_ctx_t: _Generic(%s%s, default: 0))", first, plain, second, withContext)
	case strings.HasPrefix(wrappers[0].parameters, "shmem_team_t"):
		return fmt.Sprintf("_Generic(*%s%s)", second, byElement)
	default:
		return fmt.Sprintf("_Generic(*%s%s)", first, byElement)
	}
}
