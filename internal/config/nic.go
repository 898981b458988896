package config

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
)

// The variables that set up RDMA NICs.
const (
	EnvNICs            = "WARPRAIL_IB_HCA"
	EnvTrafficClass    = "WARPRAIL_IB_TC"
	EnvServiceLevel    = "WARPRAIL_IB_SL"
	EnvPartitionKey    = "WARPRAIL_IB_PKEY"
	EnvQueuePairs      = "WARPRAIL_IB_QPS"
	EnvAckTimeout      = "WARPRAIL_IB_TIMEOUT"
	EnvECE             = "WARPRAIL_IB_ECE"
	EnvRelaxedOrdering = "WARPRAIL_IB_RELAXED_ORDERING"
	EnvDMABuf          = "WARPRAIL_DMABUF"
	EnvGIDIndex        = "WARPRAIL_GID_INDEX"
)

const (
	// MaxQueuePairs is the most queue pairs that carry the writes to one peer on one NIC.
	MaxQueuePairs = 16
	// FullMember is the top bit of a partition key. A PartitionKey that has it is a key, and any other an index.
	FullMember = 0x8000
	// GIDAuto is the GIDIndex that leaves the choice to the transport.
	GIDAuto = -1
)

// NIC holds the settings of RDMA NICs.
type NIC struct {
	Allowed         NICList
	TrafficClass    int
	ServiceLevel    int
	PartitionKey    int // an index into the port's table, or a key with FullMember
	QueuePairs      int
	AckTimeout      int // each try of a packet lasts 4.096 µs << AckTimeout
	GIDIndex        int
	ECE             bool
	RelaxedOrdering bool
	NoDMABuf        bool

	// Sources says where each value came from, in the order of Variables.
	Sources []Source
}

// Source is a setting's value as it was typed, and its origin.
type Source struct {
	Setting string // warprail's variable
	Value   string
	Origin  string // the variable that gave the value, FromConfig or FromDefault
}

// The origins that are no variables.
const (
	FromConfig  = "the program's Config"
	FromDefault = "default"
)

// Origin says where the value of a setting came from.
func (n *NIC) Origin(setting string) string {
	for _, s := range n.Sources {
		if s.Setting == setting {
			return s.Origin
		}
	}
	return FromDefault
}

// NICChoice is what a program sets in place of the environment. A zero field sets nothing.
type NICChoice struct {
	Allowed                                              string
	TrafficClass, ServiceLevel, PartitionKey, QueuePairs int
}

// Values returns the fields that are set, by the name of the variable that each replaces.
func (c NICChoice) Values() map[string]string {
	values := map[string]string{}
	if c.Allowed != "" {
		values[EnvNICs] = c.Allowed
	}
	for name, n := range map[string]int{
		EnvTrafficClass: c.TrafficClass, EnvServiceLevel: c.ServiceLevel, EnvPartitionKey: c.PartitionKey, EnvQueuePairs: c.QueuePairs,
	} {
		if n != 0 {
			values[name] = strconv.Itoa(n)
		}
	}
	return values
}

// nicVariable is a setting of NICs, with the variables of other libraries that stand in while it is unset.
type nicVariable struct {
	name, preset, meaning string
	store                 func(*NIC, string) error
	fallbacks             []fallback // the first that is set wins
}

// fallback is a variable of NVSHMEM's or NCCL's. translate turns its value into ours, or into a blank
// where it means "unset". It is nil if the two are written alike.
type fallback struct {
	name      string
	translate func(string) string
}

var nicVariables = []nicVariable{
	{EnvNICs, "all", "The RDMA NICs that may be chosen",
		func(n *NIC, v string) (err error) { n.Allowed, err = ParseNICList(v); return err },
		[]fallback{{"NVSHMEM_HCA_LIST", wholeNames}, {"NCCL_IB_HCA", nil}}},
	{EnvTrafficClass, "0", "Traffic class of RoCE packets",
		func(n *NIC, v string) (err error) { n.TrafficClass, err = parseCode(v, 0, math.MaxUint8); return err },
		[]fallback{{"NVSHMEM_IB_TRAFFIC_CLASS", nil}, {"NCCL_IB_TC", unlessMinusOne}}},
	{EnvServiceLevel, "0", "Service level",
		func(n *NIC, v string) (err error) { n.ServiceLevel, err = parseCode(v, 0, 15); return err },
		[]fallback{{"NVSHMEM_IB_SL", nil}, {"NCCL_IB_SL", unlessMinusOne}}},
	{EnvPartitionKey, "0", "Partition key",
		func(n *NIC, v string) (err error) { n.PartitionKey, err = parseCode(v, 0, math.MaxUint16); return err },
		[]fallback{{"NCCL_IB_PKEY", nil}}},
	{EnvQueuePairs, "1", "Queue pairs over which the writes to one peer rotate",
		func(n *NIC, v string) (err error) { n.QueuePairs, err = parseCode(v, 1, MaxQueuePairs); return err },
		[]fallback{{"NVSHMEM_IB_NUM_RC_PER_DEVICE", capQueuePairs}, {"NCCL_IB_QPS_PER_CONNECTION", capQueuePairs}}},
	{EnvAckTimeout, "20", "How long a NIC waits for an acknowledgement",
		func(n *NIC, v string) (err error) { n.AckTimeout, err = parseCode(v, 0, 31); return err },
		[]fallback{{"NCCL_IB_TIMEOUT", endlessAsZero}}},
	{EnvECE, "on", "Whether NICs agree on vendor features by enhanced connection establishment",
		func(n *NIC, v string) (err error) { n.ECE, err = parseSwitch(v); return err },
		[]fallback{{"NCCL_IB_ECE_ENABLE", numberAsSwitch}}},
	{EnvRelaxedOrdering, "on", "Whether memory is registered for PCIe relaxed ordering",
		func(n *NIC, v string) (err error) { n.RelaxedOrdering, err = parseSwitch(v); return err },
		[]fallback{{"NVSHMEM_IB_ENABLE_RELAXED_ORDERING", letterAsSwitch}, {"NCCL_IB_PCI_RELAXED_ORDERING", numberAsSwitch}}},
	{EnvDMABuf, "on", "Whether GPU memory may be registered as a dma-buf",
		func(n *NIC, v string) error { on, err := parseSwitch(v); n.NoDMABuf = !on; return err },
		[]fallback{
			{"NVSHMEM_IB_DISABLE_DMABUF", disabling}, {"OFI_NCCL_DISABLE_DMABUF", disabling}, {"NCCL_DMABUF_ENABLE", numberAsSwitch},
		}},
	{EnvGIDIndex, "auto", "Index of the GID that the verbs transport uses",
		func(n *NIC, v string) (err error) { n.GIDIndex, err = parseGIDIndex(v); return err },
		[]fallback{{"NVSHMEM_IB_GID_INDEX", unlessMinusOne}, {"NCCL_IB_GID_INDEX", unlessMinusOne}}},
}

// nicRows are nicVariables as rows of Variables. Load checks only warprail's own variables, so that
// another library's cannot fail a job that uses no NIC.
func nicRows() (rows []Variable) {
	for _, v := range nicVariables {
		rows = append(rows, Variable{v.name, v.preset, v.meaning, func(_ *Settings, text string) error { return v.store(new(NIC), text) }})
	}
	return rows
}

// LoadNIC takes each setting from the first of these that has it: choice, warprail's variable, NVSHMEM's,
// NCCL's, and the default. It reports every bad value with its origin.
func LoadNIC(choice NICChoice) (NIC, error) {
	var n NIC
	var problems []error
	chosen := choice.Values()
	for _, v := range nicVariables {
		source, text := v.find(chosen[v.name])
		n.Sources = append(n.Sources, source)
		err := v.store(&n, text)
		if err != nil && source.Origin != v.name {
			err = fmt.Errorf("%w (from %s)", err, source.Origin)
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", v.name, err))
		}
	}
	return n, errors.Join(problems...)
}

// LoadDMABuf is LoadNIC for the one setting that every transport has. It also returns the value's origin.
func LoadDMABuf() (on bool, origin string, err error) {
	v := nicVariables[slices.IndexFunc(nicVariables, func(v nicVariable) bool { return v.name == EnvDMABuf })]
	var n NIC
	source, text := v.find("")
	if err := v.store(&n, text); err != nil {
		return false, source.Origin, fmt.Errorf("%s: %w", source.Origin, err)
	}
	return !n.NoDMABuf, source.Origin, nil
}

// find returns the source of a setting's value, and that value as warprail's variable would have it.
func (v nicVariable) find(chosen string) (source Source, text string) {
	if chosen != "" {
		return Source{v.name, chosen, FromConfig}, chosen
	}
	for _, f := range append([]fallback{{name: v.name}}, v.fallbacks...) {
		typed := strings.TrimSpace(os.Getenv(f.name))
		text = typed
		if typed != "" && f.translate != nil {
			text = f.translate(typed)
		}
		if text != "" {
			return Source{v.name, typed, f.name}, text
		}
	}
	return Source{v.name, v.preset, FromDefault}, v.preset
}

// parseCode reads a decimal number, or a hexadecimal one after 0x.
func parseCode(s string, lo, hi int) (int, error) {
	digits, base := fold(s), 10
	if rest, hex := strings.CutPrefix(digits, "0x"); hex {
		digits, base = rest, 16
	}
	n, err := strconv.ParseUint(digits, base, 31)
	if err != nil || int(n) < lo || int(n) > hi {
		return 0, fmt.Errorf("bad number %.40q: want a whole number from %d to %d", s, lo, hi)
	}
	return int(n), nil
}

func parseGIDIndex(s string) (int, error) {
	if fold(s) == "auto" {
		return GIDAuto, nil
	}
	index, err := parseCode(s, 0, math.MaxUint8)
	if err != nil {
		return 0, fmt.Errorf("bad index %.40q: want auto, or a number from 0 to 255", s)
	}
	return index, nil
}

// wholeNames translates NVSHMEM's list of NICs, in which no name is a prefix.
func wholeNames(list string) string {
	if rest, excludes := strings.CutPrefix(list, "^"); excludes {
		return "^=" + rest
	}
	return "=" + list
}

func unlessMinusOne(s string) string {
	if s == "-1" {
		return ""
	}
	return s
}

func capQueuePairs(s string) string {
	if _, err := parseCode(s, MaxQueuePairs, math.MaxInt32); err == nil {
		return strconv.Itoa(MaxQueuePairs)
	}
	return s
}

// endlessAsZero translates NCCL's timeout, which has no end from 32 up.
func endlessAsZero(s string) string {
	if _, err := parseCode(s, 32, math.MaxInt32); err == nil {
		return "0"
	}
	return s
}

// numberAsSwitch translates a switch of NCCL's, which any number but 0 turns on.
func numberAsSwitch(s string) string {
	if _, err := parseCode(s, 1, math.MaxInt32); err == nil {
		return "on"
	}
	return s
}

// letterAsSwitch translates a switch of NVSHMEM's, which goes by the first character alone.
func letterAsSwitch(s string) string {
	if strings.ContainsAny(s[:1], "0nNfF") {
		return "off"
	}
	return "on"
}

// disabling translates a switch that turns a feature off. While it is off itself, it says nothing.
func disabling(s string) string {
	if letterAsSwitch(s) == "off" {
		return ""
	}
	return "off"
}
