package main

import "strconv"

// group is a set of element types. Each family of calls names the groups for which it exists.
type group uint

const (
	int8s group = 1 << iota
	int16s
	int16Aliases // which <shmem.h> has no waits for
	words        // integers of 4 and 8 bytes
	floats
	longDoubles
	complexes
	cudaHalves // CUDA's 16-bit floating-point types
	ownHalves  // warprail's, which need no CUDA header

	integers = int8s | int16s | int16Aliases | words
)

// The classes of element, as abi.h and core.h name them for reductions.
const (
	signed      = "WARPRAIL_CLASS_SIGNED"
	unsigned    = "WARPRAIL_CLASS_UNSIGNED"
	plainChar   = "((char)-1 < 1 ? " + signed + " : " + unsigned + ")"
	float       = "WARPRAIL_CLASS_FLOAT"
	bfloat      = "WARPRAIL_CLASS_BFLOAT"
	longFloat   = "WARPRAIL_CLASS_LONG_FLOAT"
	complexPair = "WARPRAIL_CLASS_COMPLEX"
)

// elementTypes is the one table of element types. A row whose C type is that of an earlier row is an
// alias. Aliases are spelled as 64-bit Linux defines them, because NVRTC has no <stdint.h>.
var elementTypes = []struct {
	name, cType string
	group       group
	class       string
}{
	{"char", "char", int8s, plainChar},
	{"schar", "signed char", int8s, signed},
	{"uchar", "unsigned char", int8s, unsigned},
	{"short", "short", int16s, signed},
	{"ushort", "unsigned short", int16s, unsigned},
	{"int", "int", words, signed},
	{"uint", "unsigned int", words, unsigned},
	{"long", "long", words, signed},
	{"ulong", "unsigned long", words, unsigned},
	{"longlong", "long long", words, signed},
	{"ulonglong", "unsigned long long", words, unsigned},
	{"int8", "signed char", int8s, signed},
	{"uint8", "unsigned char", int8s, unsigned},
	{"int16", "short", int16Aliases, signed},
	{"uint16", "unsigned short", int16Aliases, unsigned},
	{"int32", "int", words, signed},
	{"uint32", "unsigned int", words, unsigned},
	{"int64", "long", words, signed},
	{"uint64", "unsigned long", words, unsigned},
	{"size", "unsigned long", words, unsigned},
	{"ptrdiff", "long", words, signed},
	{"float", "float", floats, float},
	{"double", "double", floats, float},
	{"longdouble", "long double", longDoubles, longFloat},
	{"complexf", "float _Complex", complexes, complexPair},
	{"complexd", "double _Complex", complexes, complexPair},
	{"half", "__half", cudaHalves, float},
	{"bfloat16", "__nv_bfloat16", cudaHalves, bfloat},
	{"half", "warprail::Float16", ownHalves, float},
	{"bfloat16", "warprail::BFloat16", ownHalves, bfloat},
}

// types varies a call over the element types of some groups. For unsigned int it sets
//
//	$TYPE    _uint
//	$T       unsigned int
//	$SIZE    sizeof(unsigned int)
//	$CLASS   WARPRAIL_CLASS_UNSIGNED
//	$SIGNED  0
//	$BITS    nothing; see sizes
//	$DISTINCT  1, and nothing for an alias
func types(groups group) (rows axis) {
	seen := map[string]bool{}
	for _, t := range elementTypes {
		row := variables{"TYPE": "_" + t.name, "T": t.cType, "SIZE": "sizeof($T)", "CLASS": t.class, "SIGNED": "0", "BITS": ""}
		if t.class == signed {
			row["SIGNED"] = "1"
		}
		if !seen[t.cType] {
			row["DISTINCT"] = "1"
		}
		seen[t.cType] = true
		if t.group&groups != 0 {
			rows = append(rows, row)
		}
	}
	return rows
}

// mem stands in for types in the calls on bytes, such as shmem_putmem.
var mem = axis{{"TYPE": "", "T": "void", "SIZE": "1", "BITS": "mem"}}

// sizes stands in for types in the calls on elements of a given width, such as shmem_put32.
func sizes() (rows axis) {
	for _, bits := range []int{8, 16, 32, 64, 128} {
		rows = append(rows, variables{"TYPE": "", "T": "void", "SIZE": strconv.Itoa(bits / 8), "BITS": strconv.Itoa(bits)})
	}
	return rows
}
