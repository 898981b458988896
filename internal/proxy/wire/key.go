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
func (r Record) Key() (k transport.Key, ok bool) {
	if len(r.Body) < KeySize {
		return k, false
	}
	r.Body = r.Body[len(r.Body)-KeySize:]
	k.Base, k.Token, k.Length, k.Further.Skew = r.Word(0), r.Word(1), r.Word(2), r.Word(3)
	for i := range k.Further.Rails {
		rail := &k.Further.Rails[i]
		rail.Base, rail.Token = r.Word(4+2*i), r.Word(5+2*i)
	}
	return k, true
}
