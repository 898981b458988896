package sweep

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func withMethod(o Options) Options {
	o.Repeats, o.RepeatTime = 2, time.Millisecond
	if o.Timeout == 0 {
		o.Timeout = time.Minute
	}
	return o
}

func mustPlan(t *testing.T, o Options) *Plan {
	t.Helper()
	p, err := NewPlan(withMethod(o))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func arguments(cases []Case) string {
	var all []string
	for _, c := range cases {
		all = append(all, c.argument())
	}
	return strings.Join(all, " ")
}

func TestTheDefaultsReachEveryTargetAtEachNumberOfPEs(t *testing.T) {
	p := mustPlan(t, Options{})
	reached := map[*target][]int{}
	for _, s := range p.setups() {
		for _, c := range p.cases(s) {
			for _, peer := range append(p.peers, fixedRate) {
				if _, ok := counterpart(peer, s.Transport, c); ok || peer == fixedRate {
					goal := targetOf(s, c, peer)
					reached[goal] = appendNew(reached[goal], s.PEs)
				}
			}
		}
	}
	for i, goal := range targets {
		want := []int{2, 3, 4, 8}
		if goal.where.PEs != 0 {
			want = []int{goal.where.PEs}
		} else if (Case{Test: goal.tests[0]}).operation().pair {
			want = []int{2}
		}
		if pes := reached[&targets[i]]; !slices.Equal(pes, want) {
			t.Errorf("%s beside %s is measured on %v PEs", goal.what, goal.peer, pes)
		}
	}
}

func TestCases(t *testing.T) {
	for want, o := range map[string]Options{
		"allgather,go,heap,12 allgather,go,heap,96":        {Tests: " AllGather", Interfaces: "go", Memories: "host", Buffers: "heap", Sizes: "100,1,8"},
		"barrier,kernel,heap,0 broadcast,kernel,heap,1028": {Tests: "barrier,broadcast", Interfaces: "kernel", Sizes: "1030"},
		"allreduce,graph,heap,8 allreduce,graph,private,8": {Peers: "pytorch", Sizes: "8"},
		"p,stream,heap,8 p,graph,heap,8 p,kernel,heap,8":   {Tests: "p", Peers: "none", Sizes: "8"},
	} {
		if got := arguments(mustPlan(t, o).cases(Setup{Transport: ipc, PEs: 3})); got != want {
			t.Errorf("%+v gives %s, want %s", o, got, want)
		}
	}
}

func TestNVSHMEMGetsScratchForLongReduceScatters(t *testing.T) {
	p := mustPlan(t, Options{Tests: ReduceScatter, Interfaces: Stream, Sizes: "256K,1M,32M,33M"})
	s := Setup{Transport: ipc, PEs: 4}
	variants := p.variants(NVSHMEM, p.casesOf(NVSHMEM, s, p.cases(s)))
	if len(variants) != 2 || variants[0].setting != "" || arguments(variants[0].cases) != "reducescatter,stream,heap,262144" ||
		variants[1].setting == "" || arguments(variants[1].cases) != "reducescatter,stream,heap,1048576 reducescatter,stream,heap,33554432" {
		t.Errorf("got %v", variants)
	}
}

func TestBadOptions(t *testing.T) {
	for want, o := range map[string]Options{
		`--test: unknown choice "gather": use barrier, allreduce`: withMethod(Options{Tests: "p,gather"}),
		`--interface: unknown choice ""`:                          withMethod(Options{Interfaces: "go,"}),
		`--transport: unknown choice "verbs"`:                     withMethod(Options{Transports: "verbs"}),
		`--peers: unknown choice "mpich"`:                         withMethod(Options{Peers: "mpich"}),
		"use 1 byte to 512M":                                      withMethod(Options{Sizes: "1G"}),
		`--sizes: bad size "big"`:                                 withMethod(Options{Sizes: "big"}),
		`"1" PEs; use 2 to 48`:                                    withMethod(Options{PEs: "2,1"}),
		`--nccl-sockets: bad setting "2"`:                         withMethod(Options{NCCLSockets: "2"}),
		"leave no case":                                           withMethod(Options{Peers: "nccl", Transports: "ipc"}),
		"--timeout is 1ms":                                        withMethod(Options{Timeout: time.Millisecond}),
		"--repeats is 0":                                          {},
		"--time is 0s":                                            {Repeats: 1},
	} {
		if _, err := NewPlan(o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
