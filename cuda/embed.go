// Package cuda embeds warprail's device headers, for compilers that run inside a Go program.
package cuda

import "embed"

// Headers holds the folder include, under which lie warprail/shmem.cuh and what it needs.
//
//go:embed include
var Headers embed.FS
