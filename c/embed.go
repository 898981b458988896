// Package c embeds the C library's headers. Importing it makes Go vendor them, and notice their edits.
package c

import "embed"

// Headers holds the folder include, under which lie shmem.h, nvshmem.h and what they need.
//
//go:embed include
var Headers embed.FS
