//go:build !nofabric

package fabric

// EFA's completion queue has no flow control of its own. A peer's write with immediate data that finds it
// full ruins the queue pair. There are two ways to prevent that:
//
//   - Each notice uses up a posted receive, so that the NIC holds back the writer while none is posted.
//   - The caller bounds the notices (Config.MaxNotices). They can then be unsolicited: they need no receive,
//     and no writer waits out a receiver-not-ready retry.

const (
	// efaCompletions is the size of the completion queue. It is the one that aws-ofi-nccl asks of every EFA.
	efaCompletions = 12288
	// efaDirectReceives is how many receives efa-direct takes. It has no buffers of its own for early messages.
	efaDirectReceives = 4096
	// efaNotices is the room that the endpoint's own operations leave in the completion queue.
	efaNotices = efaCompletions - efaDirectReceives - maxDepth
	// efaLongestNotice is the longest write that the NIC makes in one piece. The efa fabric would cut up a
	// longer one, and give each piece the immediate data.
	efaLongestNotice = 1 << 30
)

func (p *provider) isEFA() bool { return p.fabric != "" }

func (p *provider) isEFADirect() bool { return p.fabric == "efa-direct" }

// allowsUnsolicited reports whether EFA's completion queue holds all the notices that may come.
func (c Config) allowsUnsolicited() bool { return 0 < c.MaxNotices && c.MaxNotices <= efaNotices }
