package bootstrap

import (
	"bytes"
	"context"
	"crypto/ecdh"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/rlimit"
)

// Joining over an all-gather takes three rounds. In the first each rank gives its versions, a fresh
// public key and its addresses. Each guest and rank 0 derive a token of their own from their keys
// and the job's token, and in the second round the guest proves it. In the third rank 0 says where
// it listens. A rank that cannot go on says why in its part, so that all fail together.

// overPart is the length of every part: one frame, padded with zeros.
const overPart = 320

// JoinOver is Join for processes that already have an all-gather, which it calls three times with
// parts of 320 bytes. It ignores o.Rendezvous. No secret crosses the all-gather, and o.Token may be
// empty, but must be the same on every rank.
func JoinOver(ctx context.Context, o Options, allGather func(ctx context.Context, mine []byte) ([][]byte, error)) (Group, error) {
	g, err := (&meeting{Options: o, allGather: allGather}).join(ctx)
	if err != nil {
		return nil, fmt.Errorf("join the job as rank %d of %d: %w", o.Rank, o.Size, rlimit.Explain(err))
	}
	return g, nil
}

type meeting struct {
	Options
	allGather func(context.Context, []byte) ([][]byte, error)
}

func (m *meeting) join(ctx context.Context) (Group, error) {
	if err := m.checkRank(); err != nil {
		return nil, err
	}
	here, failure := locate(m.Interface)
	if m.Size == 1 {
		return InProcess(1)[0], failure
	}
	key, keyErr := ecdh.X25519().GenerateKey(rand.Reader)
	networks, listErr := here.networks()
	var card []byte
	if failure = errors.Join(failure, keyErr, listErr); failure == nil {
		host := sha256.Sum256([]byte(here.host))
		card = frame(kindCard, []uint64{ours.newest, ours.oldest}, key.PublicKey().Bytes(), host[:16], packNetworks(networks))
	}
	cards, err := m.round(ctx, kindCard, card, failure)
	if err != nil {
		return nil, err
	}
	for rank, c := range cards {
		theirs, first := versions{c.nums[0], c.nums[1]}, versions{cards[0].nums[0], cards[0].nums[1]}
		if !theirs.overlaps(first) {
			return nil, abortError(causeMismatch, rank, fmt.Sprintf("rank %d speaks %v, and rank 0 %v", rank, theirs, first))
		}
	}
	if m.Rank == 0 {
		return m.host(ctx, here, key, cards)
	}
	m.Token, failure = pairToken(key, cards[0], m.Token)
	if _, err := m.round(ctx, kindProof, frame(kindProof, nil, prove(m.Token, "card", nil)), failure); err != nil {
		return nil, err
	}
	said, err := m.round(ctx, kindDoor, frame(kindDoor, nil, nil), nil)
	if err != nil {
		return nil, err
	}
	at, ok := readDoor(said[0].blobs[0])
	if !ok {
		return nil, &errs.PeerError{Rank: 0, Err: said[0].unexpected()}
	}
	m.Rendezvous = at.String()
	g, err := visitJob(ctx, m.Options, here)
	if errors.Is(err, errs.ErrTimeout) {
		err = fmt.Errorf("%w (if this host cannot reach %s, set WARPRAIL_INTERFACE)", err, at)
	}
	return g, err
}

// host is rank 0's part, from the second round on.
func (m *meeting) host(ctx context.Context, here place, key *ecdh.PrivateKey, cards []message) (Group, error) {
	proofs, err := m.round(ctx, kindProof, frame(kindProof, nil, nil), nil)
	if err != nil {
		return nil, err
	}
	tokens := make([]string, m.Size)
	for rank := 1; rank < m.Size; rank++ {
		tokens[rank], err = pairToken(key, cards[rank], m.Token)
		if err != nil || !hmac.Equal(proofs[rank].blobs[0], prove(tokens[rank], "card", nil)) {
			reason := fmt.Sprintf("ranks 0 and %d hold different tokens", rank)
			_, _ = m.round(ctx, kindDoor, frame(kindAbort, []uint64{causeMismatch, uint64(rank)}, []byte(reason)), nil)
			return nil, abortError(causeMismatch, rank, reason)
		}
	}
	var listener *net.TCPListener
	var door []byte
	address, failure := meetingAddress(cards)
	if failure == nil {
		if listener, failure = openDoor(address); failure == nil {
			door = doorFrame(listener)
			defer func() { _ = listener.Close() }()
		}
	}
	if _, err := m.round(ctx, kindDoor, door, failure); err != nil {
		return nil, err
	}
	tokens[0] = rand.Text() // which nobody holds
	return hostAt(ctx, m.Options, here, listener, func(rank uint64) string {
		if rank >= uint64(m.Size) {
			rank = 0
		}
		return tokens[rank]
	})
}

// round gives the others a frame, or the failure if there is one, and returns every rank's message.
func (m *meeting) round(ctx context.Context, want kind, mine []byte, failure error) ([]message, error) {
	if failure != nil {
		mine = frame(kindAbort, []uint64{causeLost, uint64(m.Rank)}, []byte(fmt.Sprintf("it cannot join: %.200s", failure)))
	}
	part := make([]byte, overPart)
	copy(part, mine)
	parts, err := m.allGather(ctx, bytes.Clone(part))
	switch {
	case failure != nil:
		return nil, failure
	case err != nil:
		return nil, fmt.Errorf("all-gather: %w", err)
	case len(parts) != m.Size:
		return nil, fmt.Errorf("%w: the all-gather returned %d parts", errs.ErrMismatch, len(parts))
	case !bytes.Equal(parts[m.Rank], part):
		return nil, fmt.Errorf("%w: the all-gather did not return this rank's part at index %d", errs.ErrMismatch, m.Rank)
	}
	return readParts(parts, want)
}

func readParts(parts [][]byte, want kind) ([]message, error) {
	all := make([]message, len(parts))
	for rank, part := range parts {
		msg, err := readMessage(bytes.NewReader(part), overPart)
		switch {
		case err == nil && msg.kind == kindAbort && msg.nums[1] < uint64(len(parts)):
			return nil, abortError(msg.nums[0], int(msg.nums[1]), string(msg.blobs[0]))
		case err != nil || msg.kind != want:
			return nil, abortError(causeMismatch, rank, "the all-gather returned a part that warprail did not give it")
		}
		all[rank] = msg
	}
	return all, nil
}

// pairToken is the secret of this rank and the card's.
func pairToken(key *ecdh.PrivateKey, card message, token string) (string, error) {
	public, err := ecdh.X25519().NewPublicKey(card.blobs[0])
	if err != nil {
		return "", err
	}
	shared, err := key.ECDH(public)
	return string(prove(string(shared), "pair", []byte(token))), err
}

// meetingAddress chooses where rank 0 listens. It passes over an address that another host has too,
// as with a container bridge, and takes the first whose subnet holds most of the other ranks.
func meetingAddress(cards []message) (netip.Addr, error) {
	var elsewhere [][]netip.Prefix
	for _, c := range cards {
		if !bytes.Equal(c.blobs[1], cards[0].blobs[1]) {
			elsewhere = append(elsewhere, unpackNetworks(c.blobs[2]))
		}
	}
	if len(elsewhere) == 0 {
		return loopback, nil
	}
	var best netip.Addr
	most, mine := -1, unpackNetworks(cards[0].blobs[2])
	for _, candidate := range mine {
		within, unique := 0, true
		for _, networks := range elsewhere {
			near := 0
			for _, theirs := range networks {
				unique = unique && theirs.Addr() != candidate.Addr()
				if candidate.Contains(theirs.Addr()) {
					near = 1
				}
			}
			within += near
		}
		if unique && within > most {
			best, most = candidate.Addr(), within
		}
	}
	if !best.IsValid() {
		return best, fmt.Errorf("no address of rank 0 can be reached from other hosts, among %v; set WARPRAIL_INTERFACE", mine)
	}
	return best, nil
}
