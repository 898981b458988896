package wire

import "github.com/warprail/warprail/internal/transport"

// AppendKey adds a region's key to the words of a body.
func AppendKey(body []uint64, k transport.Key) []uint64 {
	body = append(body, k.Base, k.Token, k.Length, k.Further.Skew)
	for _, rail := range k.Further.Rails {
		body = append(body, rail.Base, rail.Token)
	}
	return body
}

// Key returns the key that ends a RendezvousPut or a RendezvousGet, if it has one.
func (r *Record) Key() (k transport.Key, ok bool) {
	if len(r.Body) < KeySize {
		return k, false
	}
	key := Record{Body: r.Body[len(r.Body)-KeySize:]}
	k.Base, k.Token, k.Length, k.Further.Skew = key.Word(0), key.Word(1), key.Word(2), key.Word(3)
	for i := range k.Further.Rails {
		rail := &k.Further.Rails[i]
		rail.Base, rail.Token = key.Word(4+2*i), key.Word(5+2*i)
	}
	return k, true
}
