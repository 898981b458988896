package bench

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/transport/backend"
	"github.com/warprail/warprail/pkg/shmem"
)

// setup is one way for data to travel. A benchmark runs once for each that was asked for.
type setup struct {
	transport, rails, policy string
	memory                   shmem.Memory
	queue                    string // empty leaves it to the environment
}

// policyOf is the policy in force on that many rails.
func (s setup) policyOf(rails int) string {
	if rails == 1 {
		return config.PolicySingle
	}
	return s.policy
}

var allPolicies = []string{config.PolicySingle, config.PolicyRoundRobin, config.PolicySplit, config.PolicyAuto}

func (p *plan) readSetups(o Options) error {
	transports, err := parseList(cmp.Or(o.Transport, p.env.Transport), func(text string) (string, error) {
		spec, err := backend.Parse(text)
		if err == nil && p.name == "ipc" && spec.Backend != backend.IPC && spec.Backend != backend.Auto {
			err = fmt.Errorf("the ipc benchmark needs mapped peers, and %s maps none: leave out --transport", spec)
		}
		return spec.String(), err
	})
	if err != nil {
		return err
	}
	rails, err := parseRails(cmp.Or(o.Rails, p.env.Rails))
	if err != nil {
		return err
	}
	policies := allPolicies
	if !strings.EqualFold(strings.TrimSpace(o.Policy), "all") {
		policies, err = parseList(cmp.Or(o.Policy, p.env.RailPolicy), config.ParseRailPolicy)
		if err != nil {
			return err
		}
	}
	memory, err := oneOf("memory", cmp.Or(o.Memory, "host"), "host", "device")
	if err != nil {
		return err
	}
	memories := []shmem.Memory{shmem.Host}
	p.named.memory = o.Memory != ""
	switch {
	case memory == "device", (p.name == "stream" || p.name == benchMoE) && !p.named.memory:
		memories[0] = shmem.Device
	case p.bare() && !p.named.memory:
		memories = append(memories, shmem.Device)
	}
	for _, memory := range memories {
		for _, transport := range transports {
			for _, r := range rails {
				for _, policy := range policies {
					p.setups = append(p.setups, setup{transport, r, policy, memory, ""})
					if count, _, _ := config.ParseRails(r); count == 1 {
						break // every policy is the same
					}
				}
			}
		}
	}
	p.setup = p.setups[0]
	if p.name == "queue" && len(p.setups) > 1 {
		return errors.New("the queue benchmark uses no transport: leave out the lists of transports, rails and policies")
	}
	return nil
}

// readQueues takes --queue, which needs a kernel. The queue benchmark goes through the placements
// itself, by default all of them, and the others get a setup for each.
func (p *plan) readQueues(o Options) (err error) {
	text := strings.TrimSpace(o.Queue)
	all := strings.EqualFold(text, "all")
	p.ring.placements = config.Queues
	switch {
	case text == "", all && p.name == "queue":
		return nil
	case p.bare():
		return fmt.Errorf("the %s benchmark has no command ring: leave out --queue", p.name)
	case p.initiator == "host":
		return errors.New("--queue needs a kernel, and the initiator is the host")
	}
	p.initiator, p.named.queues = "kernel", !all
	if !all {
		p.ring.placements, err = parseList(text, func(text string) (string, error) { return oneOf("queue", text, config.Queues...) })
	}
	if err != nil || p.name == "queue" {
		return err
	}
	var setups []setup
	for _, s := range p.setups {
		for _, s.queue = range p.ring.placements {
			setups = append(setups, s)
		}
	}
	p.setups = setups
	return nil
}

// parseRails reads a list of counts, or else one value of the rails setting.
func parseRails(text string) ([]string, error) {
	check := func(item string) (string, error) {
		_, _, err := config.ParseRails(item)
		return strings.TrimSpace(item), err
	}
	if strings.Trim(text, "0123456789, \t\r\n") == "" {
		return parseList(text, check)
	}
	one, err := check(text)
	return []string{one}, err
}
