package shmemtest

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/pkg/shmem"
)

const scenarioEnv = "SHMEM_TEST_SCENARIO"

// Scenarios are what the PEs of a job of processes do, by name. None closes its PE unless it says so.
type Scenarios map[string]func(ctx context.Context, pe *shmem.PE)

// RunScenario is one PE of a scenario, if Spawn has started this process. Otherwise it runs the scenario
// named alone as a job of one, or does nothing if that name is empty.
func RunScenario(t *testing.T, scenarios Scenarios, alone string) {
	name, spawned := os.LookupEnv(scenarioEnv)
	if !spawned {
		if alone == "" {
			return
		}
		name = alone
		OverFabric(t, Config{}, "fabric:tcp")
	}
	pe, err := shmem.Open(t.Context(), shmem.Config{})
	if err == nil {
		err = Guarded(func(pe *shmem.PE) { scenarios[name](t.Context(), pe) })(pe)
	}
	if !spawned && err == nil {
		err = pe.Close()
	}
	if err != nil {
		t.Fatal(err)
	}
}

// Spawn runs a scenario on n processes, and returns their output and how many failed. The suite must
// have a TestAsProcess that calls RunScenario.
func Spawn(t *testing.T, n int, scenario string, env func(rank int) []string) (output string, failed int) {
	OverFabric(t, Config{}, "fabric:tcp")
	rendezvous := testenv.Rendezvous(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	outputs, commands := make([]strings.Builder, n), make([]*exec.Cmd, n)
	for rank := range commands {
		cmd := exec.CommandContext(ctx, Must(os.Executable()), "-test.run=^TestAsProcess$")
		cmd.Env = append(os.Environ(), scenarioEnv+"="+scenario, "WARPRAIL_TRANSPORT=fabric:tcp", "WARPRAIL_GPU=none",
			"WARPRAIL_HEAP_SIZE=16M", "WARPRAIL_HOST_HEAP_SIZE=16M", "WARPRAIL_TIMEOUT=30s", "WARPRAIL_TOKEN=test",
			"WARPRAIL_RANK="+strconv.Itoa(rank), "WARPRAIL_SIZE="+strconv.Itoa(n), "WARPRAIL_RENDEZVOUS="+rendezvous)
		if env != nil {
			cmd.Env = testenv.WithTransport(append(cmd.Env, env(rank)...))
		}
		if slices.Contains(cmd.Env, ContainedEnv) {
			cmd.SysProcAttr = Contained()
		}
		cmd.Stdout, cmd.Stderr, commands[rank] = &outputs[rank], &outputs[rank], cmd
		Check(cmd.Start())
	}
	for rank, cmd := range commands {
		if cmd.Wait() != nil {
			failed++
		}
		output += outputs[rank].String()
	}
	return output, failed
}

// ContainedEnv marks a process that is to have a user namespace of its own, as in a container.
const ContainedEnv = "SHMEM_TEST_CONTAINED=1"

// Contained starts a process in a user namespace of its own.
func Contained() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
}
