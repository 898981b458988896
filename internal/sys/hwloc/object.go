// Package hwloc copies a host's layout out of hwloc, which it loads at first use.
package hwloc

// LibraryEnv names the environment variable that gives the path of libhwloc.so.15.
const LibraryEnv = "WARPRAIL_LIBHWLOC"

// Kind says what an Object is.
type Kind int

// The kinds of object that are told apart.
const (
	Other      Kind = iota // the machine, a group, a cache, a disk and so on
	Package                // a socket
	NUMANode               // memory; it has no children, and its CPUs are those near it
	Core                   // its CPUs are sibling threads
	HostBridge             // the root of a PCI hierarchy
	Bridge                 // a root port, or a port of a switch
	PCIDevice              // one function of a PCI device
	RDMADevice             // a name in /sys/class/infiniband
	Interface              // a name in /sys/class/net
)

// Object is one part of a host.
type Object struct {
	Kind     Kind
	Index    int    // the kernel's number for a Package or NUMANode
	Name     string // of an RDMADevice or Interface
	CPUs     []int  // ascending; none from a HostBridge down
	PCI      string // a Bridge's or PCIDevice's address, such as 0000:3b:00.0; a HostBridge's bus, such as 0000:3a
	Class    uint16 // a PCIDevice's class and subclass
	Vendor   uint16 // a PCIDevice's maker
	Children []*Object
}
