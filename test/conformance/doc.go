// Package conformance holds warprail's three interfaces to one behaviour. It has one table of cases,
// each a short script of calls for every PE with the results that they must give, and runs it through
// the Go API, the C library and kernels, over mapped memory and over a network.
//
// The table is in the files named cases_*_test.go, and step_test.go has the words in which it is
// written. driver_test.go plays a case, and is the only code that judges a result. An interpreter
// only turns a step into a call: go_test.go for Go, and testdata/calls.cu for C and for kernels, whose
// calls have the same names. c_test.go and kernel_test.go carry steps to it, and results back.
//
// Subtests are named transport/heap/interfaces/case/element type. Where an interface cannot run a
// case, the table gives the reason, and the subtest is skipped with it.
package conformance
