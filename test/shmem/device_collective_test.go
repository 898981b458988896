package shmem_test

// This file checks the results of the collectives that the library's kernels make.

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/core/collective"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

// placed puts the PEs whose characters in hosts are equal on one host, and the hosts on a test network.
func placed(t *testing.T, cfg Config, hosts string) Config {
	if strings.Count(hosts, hosts[:1]) == len(hosts) {
		cfg.Transport = "ipc"
		return cfg
	}
	cfg, _ = OverReorder(cfg, brisk(t))
	return onHosts(cfg, hosts)
}

// onEachGPU runs a test for each placement of PEs, on the stand-in and on a real GPU.
func onEachGPU(t *testing.T, placements []string, test func(t *testing.T, cfg Config, pes int)) {
	for _, hosts := range placements {
		t.Run("standin/"+hosts, func(t *testing.T) {
			cfg, _ := WithStandIn(t, Small())
			test(t, placed(t, cfg, hosts), len(hosts))
		})
		t.Run("gpu/"+hosts, func(t *testing.T) { test(t, placed(t, WithGPU(t, Small()), hosts), len(hosts)) })
	}
}

// onDevice moves every operand to some kind of device memory.
func onDevice(c *trial, r *rand.Rand, _ int) {
	kinds := []where{inDeviceHeap, inGPUBuffer}
	for i := range c.dst {
		c.dst[i], c.src[i] = kinds[r.IntN(2)], kinds[r.IntN(2)]
	}
}

// setCount gives every block that many elements, or up to 2 fewer in a call with counts.
func (c *trial) setCount(count int) {
	for from := range c.counts {
		for to := range c.counts {
			less := map[collective.Kind]int{collective.AllGatherV: from, collective.ReduceScatterV: to, collective.AllToAllV: from + to}
			c.counts[from][to] = count - less[c.kind]%3
		}
	}
}

// inHighSlot returns a team of all PEs, in reverse, whose areas are of the least size.
func inHighSlot(t *testing.T) func(pe *shmem.PE) *shmem.Team {
	return func(pe *shmem.PE) (team *shmem.Team) {
		for range 8 {
			team = Must(pe.World().SplitStrided(t.Context(), pe.Size()-1, -1, pe.Size()))
		}
		return team
	}
}

func TestDeviceCollectivesTakeEachPathThroughEachInterface(t *testing.T) {
	const long = 9001 // elements in a block, which is too many for the eager path
	paths := []struct {
		count  int
		memory where
	}{{1001, inDeviceHeap}, {long, inDeviceHeap}, {long, inGPUBuffer}} // eager, direct and staged
	onEachGPU(t, []string{"aaa"}, func(t *testing.T, cfg Config, pes int) {
		change := func(c *trial, _ *rand.Rand, round int) {
			path := paths[round%len(paths)]
			c.setCount(path.count)
			c.dst, c.by = slices.Repeat([]where{path.memory}, pes), slices.Repeat([]caller{caller(round / len(paths))}, pes)
			c.src = c.dst
		}
		runVariedTrials(t, cfg, pes, len(paths)*int(callers), pes*long, (*shmem.PE).World, variation{change: change, needsStream: true})
	})
}

func TestMembersChooseTheirOwnInterfaceAndMemory(t *testing.T) {
	onEachGPU(t, []string{"a", "aaaa", "abc", "abab"}, func(t *testing.T, cfg Config, pes int) {
		change := func(c *trial, r *rand.Rand, _ int) {
			for i := range c.by {
				c.by[i], c.dst[i], c.src[i] = caller(r.IntN(int(callers))), where(r.IntN(int(wheres))), where(r.IntN(int(wheres)))
			}
		}
		runVariedTrials(t, cfg, pes, max(Scaled(4), 2), 40_000, (*shmem.PE).World, variation{change: change, needsStream: true})
	})
}

func TestDeviceCollectivesOnUnevenHosts(t *testing.T) {
	onEachGPU(t, []string{"aaaaaaaa", "abb", "abacabaa"}, func(t *testing.T, cfg Config, pes int) {
		runVariedTrials(t, cfg, pes, 2, 150_000, (*shmem.PE).World, variation{change: onDevice})
	})
}

func TestDeviceCollectivesOfASmallTeamTakeManySteps(t *testing.T) {
	onEachGPU(t, []string{"aaa", "abc", "aabab"}, func(t *testing.T, cfg Config, pes int) {
		change := func(c *trial, r *rand.Rand, round int) {
			onDevice(c, r, round)
			if round == 0 {
				c.setCount(20_000 / pes)
			}
		}
		runVariedTrials(t, cfg, pes, 2, 20_000, inHighSlot(t), variation{change: change})
	})
}

func TestDeviceCollectivesBeyondOneStepOfSyncMessages(t *testing.T) {
	for _, hosts := range []string{strings.Repeat("a", 18), "aaaaaaaaaaaaaaaaabc"} {
		t.Run(hosts, func(t *testing.T) {
			cfg, _ := WithStandIn(t, Small())
			change := func(c *trial, r *rand.Rand, round int) {
				onDevice(c, r, round)
				odd := r.IntN(len(hosts)) // the others must summon this member
				c.dst[odd], c.src[odd] = inSlice, inSlice
			}
			runVariedTrials(t, placed(t, cfg, hosts), len(hosts), 1, 8000, (*shmem.PE).World, variation{change: change})
		})
	}
}
