package bootstrap

import (
	"bytes"
	"context"
	"crypto/ecdh"
	"crypto/hmac"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/warprail/warprail/internal/bootstrap/protocol"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/rlimit"
)

// A job that has an external all-gather, such as a launcher's or MPI's, uses three rounds of it to set up
// the usual rendezvous:
//
//  1. KindRankInfo: each rank gives its versions, a fresh public key, its host and its networks.
//  2. KindProof: each rank proves a pair token, which it and rank 0 derive from their keys and the job's token.
//  3. KindAddress: rank 0 says where it listens.
//
// A rank that cannot go on gives KindAbort in place of its part, so that all fail together.

// externalPart is the length of every part: one frame, padded with zeros.
const externalPart = 320

// JoinOver is Join for processes that already have an all-gather, which it calls three times with
// parts of 320 bytes. It ignores o.Rendezvous. No secret crosses the all-gather, and o.Token may be
// empty, but must be the same on every rank.
func JoinOver(ctx context.Context, o Options, allGather func(ctx context.Context, mine []byte) ([][]byte, error)) (Group, error) {
	g, err := (&externalJoin{Options: o, allGather: allGather}).join(ctx)
	if err != nil {
		return nil, fmt.Errorf("join the job as rank %d of %d: %w", o.Rank, o.Size, rlimit.Explain(err))
	}
	return g, nil
}

// externalJoin is a JoinOver in progress.
type externalJoin struct {
	Options
	allGather func(context.Context, []byte) ([][]byte, error)
}

// rankInfo is a rank's part of the first round.
type rankInfo struct {
	versions  protocol.Versions
	publicKey []byte
	host      [16]byte // a digest of its HostID
	networks  []netip.Prefix
}

func (info rankInfo) frame() []byte {
	versions := []uint64{info.versions.Version, info.versions.Minimum}
	return protocol.Frame(protocol.KindRankInfo, versions, info.publicKey, info.host[:], packNetworks(info.networks))
}

func decodeRankInfo(msg protocol.Message) rankInfo {
	info := rankInfo{
		versions:  protocol.Versions{Version: msg.Nums[0], Minimum: msg.Nums[1]},
		publicKey: msg.Blobs[0],
		networks:  unpackNetworks(msg.Blobs[2]),
	}
	copy(info.host[:], msg.Blobs[1])
	return info
}

func (x *externalJoin) join(ctx context.Context) (Group, error) {
	if err := x.checkRank(); err != nil {
		return nil, err
	}
	host, failure := findLocalHost(x.Interface)
	if x.Size == 1 {
		return InProcess(1)[0], failure
	}
	key, keyErr := ecdh.X25519().GenerateKey(rand.Reader)
	networks, listErr := host.networks()
	failure = errors.Join(failure, keyErr, listErr)
	var mine []byte
	if failure == nil {
		mine = rankInfo{protocol.Current, key.PublicKey().Bytes(), hostDigest(host.id), networks}.frame()
	}
	messages, err := x.round(ctx, protocol.KindRankInfo, mine, failure)
	if err != nil {
		return nil, err
	}
	infos := make([]rankInfo, x.Size)
	for rank, msg := range messages {
		infos[rank] = decodeRankInfo(msg)
		if its, root := infos[rank].versions, infos[0].versions; !its.Overlaps(root) {
			return nil, abortError(abortMismatch, rank, protocol.VersionMismatch(rank, its, root))
		}
	}
	if x.Rank == 0 {
		return x.asRoot(ctx, host, key, infos)
	}
	return x.asClient(ctx, host, key, infos[0])
}

// asClient is the part of any rank but 0, from the second round on.
func (x *externalJoin) asClient(ctx context.Context, host localHost, key *ecdh.PrivateKey, root rankInfo) (Group, error) {
	token, failure := pairToken(key, root, x.Token)
	if _, err := x.round(ctx, protocol.KindProof, protocol.Frame(protocol.KindProof, nil, pairProof(token)), failure); err != nil {
		return nil, err
	}
	addresses, err := x.round(ctx, protocol.KindAddress, protocol.Frame(protocol.KindAddress, nil, nil), nil)
	if err != nil {
		return nil, err
	}
	at, ok := protocol.DecodeAddress(addresses[0].Blobs[0])
	if !ok {
		return nil, &errs.PeerError{Rank: 0, Err: addresses[0].Unexpected()}
	}
	x.Rendezvous, x.Token = at.String(), token
	g, err := joinAsClient(ctx, x.Options, host)
	if errors.Is(err, errs.ErrTimeout) {
		err = fmt.Errorf("%w (if this host cannot reach %s, set WARPRAIL_INTERFACE)", err, at)
	}
	return g, err
}

// asRoot is rank 0's part, from the second round on.
func (x *externalJoin) asRoot(ctx context.Context, host localHost, key *ecdh.PrivateKey, infos []rankInfo) (Group, error) {
	proofs, err := x.round(ctx, protocol.KindProof, protocol.Frame(protocol.KindProof, nil, nil), nil)
	if err != nil {
		return nil, err
	}
	tokens := make([]string, x.Size)
	for rank := 1; rank < x.Size; rank++ {
		tokens[rank], err = pairToken(key, infos[rank], x.Token)
		if err != nil || !hmac.Equal(proofs[rank].Blobs[0], pairProof(tokens[rank])) {
			reason := fmt.Sprintf("ranks 0 and %d hold different tokens", rank)
			_, _ = x.round(ctx, protocol.KindAddress, abortFrame(abortMismatch, rank, reason), nil)
			return nil, abortError(abortMismatch, rank, reason)
		}
	}
	var listener *net.TCPListener
	var mine []byte
	address, failure := chooseRootAddress(infos)
	if failure == nil {
		listener, failure = protocol.Listen(address)
	}
	if failure == nil {
		mine = addressFrame(listener)
		defer func() { _ = listener.Close() }()
	}
	if _, err := x.round(ctx, protocol.KindAddress, mine, failure); err != nil {
		return nil, err
	}
	tokens[0] = rand.Text() // which nobody holds, for rank 0 and the ranks beyond the job
	return joinAsRoot(ctx, x.Options, host, listener, func(rank uint64) string {
		if rank >= uint64(x.Size) {
			rank = 0
		}
		return tokens[rank]
	})
}

// round gives the others a frame, or the failure if there is one, and returns every rank's message.
func (x *externalJoin) round(ctx context.Context, want protocol.Kind, mine []byte, failure error) ([]protocol.Message, error) {
	if failure != nil {
		mine = abortFrame(abortLost, x.Rank, fmt.Sprintf("it cannot join: %.200s", failure))
	}
	part := make([]byte, externalPart)
	copy(part, mine)
	parts, err := x.allGather(ctx, bytes.Clone(part))
	switch {
	case failure != nil:
		return nil, failure
	case err != nil:
		return nil, fmt.Errorf("all-gather: %w", err)
	case len(parts) != x.Size:
		return nil, fmt.Errorf("%w: the all-gather returned %d parts", errs.ErrMismatch, len(parts))
	case !bytes.Equal(parts[x.Rank], part):
		return nil, fmt.Errorf("%w: the all-gather did not return this rank's part at index %d", errs.ErrMismatch, x.Rank)
	}
	return decodeParts(parts, want)
}

// decodeParts returns the messages of a round, or the error of the first rank that has aborted.
func decodeParts(parts [][]byte, want protocol.Kind) ([]protocol.Message, error) {
	all := make([]protocol.Message, len(parts))
	for rank, part := range parts {
		msg, err := protocol.Read(bytes.NewReader(part), externalPart)
		switch {
		case err == nil && msg.Kind == protocol.KindAbort && msg.Nums[1] < uint64(len(parts)):
			return nil, abortError(msg.Nums[0], int(msg.Nums[1]), string(msg.Blobs[0]))
		case err != nil || msg.Kind != want:
			return nil, abortError(abortMismatch, rank, "the all-gather returned a part that warprail did not give it")
		}
		all[rank] = msg
	}
	return all, nil
}

// pairToken derives the secret that this rank shares with one other, from their keys and the job's token.
func pairToken(key *ecdh.PrivateKey, other rankInfo, token string) (string, error) {
	public, err := ecdh.X25519().NewPublicKey(other.publicKey)
	if err != nil {
		return "", err
	}
	shared, err := key.ECDH(public)
	return string(protocol.MAC(string(shared), "pair", []byte(token))), err
}

// pairProof shows that a rank holds a pair token, without revealing it.
func pairProof(token string) []byte { return protocol.MAC(token, "pair proof", nil) }

// chooseRootAddress chooses where rank 0 listens. It passes over an address that another host has too,
// as with a container bridge, and takes the first whose subnet holds most of the other ranks.
func chooseRootAddress(infos []rankInfo) (netip.Addr, error) {
	var elsewhere [][]netip.Prefix
	for _, info := range infos {
		if info.host != infos[0].host {
			elsewhere = append(elsewhere, info.networks)
		}
	}
	if len(elsewhere) == 0 {
		return loopback, nil
	}
	var best netip.Addr
	most, mine := -1, infos[0].networks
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
