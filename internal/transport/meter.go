package transport

// Meter is an Endpoint that sees bytes move before their operation completes.
type Meter interface {
	// Carried counts the bytes that are known to have crossed the link to a peer, in either direction.
	// It is zero if the endpoint cannot tell. Calling it counts as using the endpoint.
	Carried(peer Peer) uint64
}
