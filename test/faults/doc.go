// Package faults has only tests. They run jobs of real processes through the public API, and kill,
// pause and cut off some of the PEs.
// Random choices follow WARPRAIL_TEST_SEED, which each test logs.
//
// The test binary is also the PEs' program. Where the kernel allows, it first moves into a user and a
// network namespace of its own, so that it can make hosts and partitions without privileges.
package faults
