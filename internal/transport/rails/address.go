package rails

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"

	"github.com/warprail/warprail/internal/transport"
)

// An address is a tag, a zero byte, and each rail's address after its length. The tag is in the
// manner of a backend's own, so a backend that is given the whole address can say what it is.
var addressTag = regexp.MustCompile(`^([ -~]{1,80}) on ([2-9]) rails$`)

func makeAddress(name string, rails []*rail) []byte {
	all := fmt.Appendf(nil, "%s on %d rails\x00", name, len(rails))
	for _, r := range rails {
		address := r.Address()
		all = append(binary.LittleEndian.AppendUint32(all, uint32(len(address))), address...)
	}
	return all
}

// parseAddress returns the address of each rail. One without the tag is that of a single rail.
func parseAddress(name string, address []byte) (rails [][]byte, err error) {
	tag, rest, _ := bytes.Cut(address, []byte{0})
	match := addressTag.FindSubmatch(tag)
	if match == nil {
		return [][]byte{address}, nil
	}
	if string(match[1]) != name {
		return nil, fmt.Errorf("connect: the peer uses %q, but this endpoint uses %q", match[1], name)
	}
	count := int(match[2][0] - '0')
	for len(rails) < count && len(rest) >= 4 {
		length := uint64(binary.LittleEndian.Uint32(rest))
		if length > uint64(len(rest)-4) {
			break
		}
		rails, rest = append(rails, rest[4:4+length]), rest[4+length:]
	}
	if len(rails) != count || len(rest) > 0 {
		return nil, errors.New("connect: the peer's address is damaged")
	}
	return rails, nil
}

// Connect is e.Connect, but it also lets a backend's own endpoint reach the first rail of a peer
// that has several.
func Connect(e transport.Endpoint, address []byte) (transport.Peer, error) {
	info := e.Info()
	if info.Policy != "" {
		return e.Connect(address)
	}
	rails, err := parseAddress(info.Transport, address)
	if err != nil {
		return 0, err
	}
	return e.Connect(rails[0])
}
