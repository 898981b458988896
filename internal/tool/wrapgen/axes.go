package main

import (
	"slices"
	"strings"
)

// This file has the axes, other than the element type, that the three interfaces share.

// operators varies a call over operations: for "sum", $op is sum and $OP is SUM.
func operators(names ...string) (rows axis) {
	for _, name := range names {
		rows = append(rows, variables{"op": name, "OP": strings.ToUpper(name)})
	}
	return rows
}

// Transfers.
var (
	directions = operators("put", "get")
	modes      = axis{
		{"NBI": "", "MODE": "WARPRAIL_BLOCKING", "BLOCKING": "true"},
		{"NBI": "_nbi", "MODE": "WARPRAIL_NBI", "BLOCKING": "false"},
	}
)

// scopes is who makes a kernel's call. A host compiler has only the first.
var scopes = axis{
	{"SCOPE": "", "GROUP": "Thread"},
	{"SCOPE": "_warp", "GROUP": "Warp", "IF": "defined(__CUDACC__)"},
	{"SCOPE": "_block", "GROUP": "Block", "IF": "defined(__CUDACC__)"},
}

// Collectives.
var (
	sumOperators     = operators("sum", "prod")
	orderOperators   = operators("min", "max")
	numberOperators  = slices.Concat(sumOperators, orderOperators)
	bitwiseOperators = operators("and", "or", "xor")

	// $SHORT is the name under which core.h and kernels have the call.
	worldBarriers = operators("barrier", "sync").with(variables{"SHORT": "$op"})
	teamBarriers  = slices.Concat(worldBarriers, axis{{"op": "team_sync", "OP": "SYNC", "SHORT": "sync"}})
)

// Atomics. Each row has the end of the call's name ($op), the end of abi.h's name for its kind ($KIND, and
// $HOST_KIND for core.h), and the parameters between the word and the PE. $OPERAND and $COMPARAND have the word's type, and
// $OPERAND_BITS and $COMPARAND_BITS are the same in the low end of 64 bits, through the macro $TO_BITS.
var (
	atomicStores    = axis{withValue("set", "SWAP")}
	atomicExchanges = axis{withConstant("fetch", "FETCH", "0", "const "), withValue("swap", "SWAP")}
	atomicUpdates   = axis{
		withConstant("inc", "ADD", "1", ""),
		withValue("add", "ADD"), withValue("and", "AND"), withValue("or", "OR"), withValue("xor", "XOR"),
	}
	atomicFetchingUpdates = slices.Concat(axis{
		withConstant("fetch_inc", "ADD", "1", ""),
		withValue("fetch_add", "ADD"), withValue("fetch_and", "AND"), withValue("fetch_or", "OR"), withValue("fetch_xor", "XOR"),
	}, axis{withValue("compare_swap", "COMPARE_SWAP")}.with(variables{
		"PARAMETERS": "$VALUE expected, $VALUE value,", "COMPARAND": "expected", "COMPARAND_BITS": "$TO_BITS(expected)",
	}))
	// A kernel's call knows a floating-point add by its type. No number converts to every type of half.
	floatAdds         = axis{withValue("add", "ADD")}.with(variables{"HOST_KIND": "FLOAT_ADD"})
	floatFetchingAdds = axis{withValue("fetch_add", "ADD")}.with(variables{"HOST_KIND": "FLOAT_ADD", "COMPARAND": "{}"})
)

// withConstant is an atomic that takes no operand from its caller. qualifier comes before the word's type.
func withConstant(name, kind, operand, qualifier string) variables {
	return variables{
		"op": name, "KIND": kind, "HOST_KIND": kind, "CONST": qualifier, "PARAMETERS": "",
		"OPERAND": operand, "OPERAND_BITS": operand, "COMPARAND": "0", "COMPARAND_BITS": "0",
	}
}

// withValue is an atomic whose operand is its caller's.
func withValue(name, kind string) variables {
	v := withConstant(name, kind, "value", "")
	v["PARAMETERS"], v["OPERAND_BITS"] = "$VALUE value,", "$TO_BITS(value)"
	return v
}

// waitsAndTests varies a call over waiting and testing. $RESULT is the result of a call on one word or on
// all, which for a wait is given. $RETURN comes before the expression that has that result.
func waitsAndTests(waitResult string) axis {
	return axis{
		{"op": "wait_until", "VERB": "wait", "RESULT": waitResult, "RETURN": ""},
		{"op": "test", "VERB": "test", "RESULT": "int", "RETURN": "return"},
	}
}

// wordSets is which of many words a wait or a test asks about.
var wordSets = axis{
	{"which": "all", "WHICH": "WARPRAIL_ALL", "SET_RESULT": "$RESULT", "SET_RETURN": "$RETURN", "INDICES": "", "FOUND": "NULL", "METHOD": "all()"},
	{"which": "any", "WHICH": "WARPRAIL_ANY", "SET_RESULT": "size_t", "SET_RETURN": "return", "INDICES": "", "FOUND": "NULL", "METHOD": "any()"},
	{"which": "some", "WHICH": "WARPRAIL_SOME", "SET_RESULT": "size_t", "SET_RETURN": "return", "INDICES": "size_t* indices,", "FOUND": "indices", "METHOD": "some(indices)"},
}
