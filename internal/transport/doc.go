// Package transport defines what a fabric backend offers: reliable, unordered transfers between
// registered memory regions. Operations may take effect and complete in any order, also to one peer.
// An endpoint may declare one order, as Info.Ordered. The layers above supply the rest, and find out by other
// means that a peer has died.
//
// The packages below this one:
//
//	backend         opens a transport by its name; the one place that knows every backend
//	fabric, verbs   the backends, on libfabric and on rdma-core
//	rails           joins several endpoints of any backend into one
//	gpudirect       registers GPU memory with an endpoint, by whichever means works
//	memreg          for backends: the table of an endpoint's memory regions
//	opcheck         for backends: the checks of an operation, and their errors
//	stall           for backends: keeps a stopped peer from holding up the others
//
// # Adding a backend
//
// Write a package beside fabric and verbs with a type that implements [Endpoint]. The shortest one to
// learn from is internal/testkit/reorder.
//
//  1. Load its C library with internal/sys/dl, so that the program still starts without it. If the
//     library or the hardware is missing, return errs.ErrNotSupported with the cause and the remedy.
//     If building needs the library's headers, add a build tag that leaves the backend out, as
//     verbs/absent.go does, and list the tag in scripts/variants. List the variable that overrides the
//     library's path in internal/config/settings.go.
//  2. Keep its regions in a memreg.Table. In Post, check each operation with Table.Local and
//     opcheck.Op, and share the send slots among the peers with stall.HasRoom.
//  3. Post and Poll must neither block nor allocate, and should call into C once for a batch. Each
//     accepted operation gives one completion. One that fails because its peer has gone matches
//     errs.ErrPeerLost.
//  4. Implement the optional interfaces that the fabric allows: [Idler] lets the proxy sleep,
//     [Abandoner] frees the buffers that a dead peer holds, [DeviceRegistrar] gives GPUDirect, [Meter]
//     tells a slow peer from a stopped one, and [PartWriter] joins several runs into one write.
//  5. Register it: add an entry to registry in backend/registry.go, and to nics there if "auto"
//     should try it. It then has a name in WARPRAIL_TRANSPORT, a line in `warprail info`, and rails.
//  6. Run the suite that every endpoint must pass:
//     go test ./internal/testkit/conformance -transports=NAME
//  7. Tell the tools, which have their own lists of transports: overNIC and wantsNIC in
//     internal/tool/doctor/facts.go, and networks in internal/tool/bench/steps.go.
package transport
