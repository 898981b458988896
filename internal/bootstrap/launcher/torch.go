package launcher

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
)

// portShift is the distance from MASTER_PORT to the rendezvous port. Jobs that share a host are often
// numbered 29500, 29501 and so on, or in tens or hundreds, so it avoids those steps.
const portShift = 317

func detectTorch(env config.Settings) (Job, error) {
	j, err := Job{Name: Torch}.withRankAndSize("RANK", "WORLD_SIZE")
	if err != nil || j.Size == 1 {
		return j, err
	}
	port, err := number("MASTER_PORT", 1, math.MaxUint16)
	if err != nil {
		return j, err
	}
	if set("LOCAL_RANK") {
		local, err := number("LOCAL_RANK", 0, j.Size-1)
		if err != nil {
			return j, err
		}
		j.localRank = &local
	}
	host, local := strings.Trim(get("MASTER_ADDR"), "[]"), get("LOCAL_WORLD_SIZE")
	oneHost := local == strconv.Itoa(j.Size) || local == "" && env.Rendezvous.Token == "" && isThisHost(host)
	switch {
	case oneHost && env.Rendezvous.Address == "":
		// Only one job on a host can hold MASTER_PORT, so that names the socket. The restart count keeps a
		// restarted job apart from the processes of its last try.
		id := sha256.Sum256(fmt.Append(nil, os.Geteuid(), port, " ", get("TORCHELASTIC_RUN_ID"), " ", get("TORCHELASTIC_RESTART_COUNT")))
		name := fmt.Sprintf("@warprail-job-%x", id[:16])
		j.connect = func(ctx context.Context, j Job) (service, error) { return connectUnix(ctx, name, j.Rank, j.Size) }
	case env.Rendezvous.Token == "":
		return j, fmt.Errorf("%w: RANK and WORLD_SIZE describe a job that meets over the network, which needs a secret: give every rank the same %s",
			errs.ErrNotSupported, config.EnvToken)
	case env.Rendezvous.Address != "":
		if _, own, _ := net.SplitHostPort(env.Rendezvous.Address); own == strconv.Itoa(port) {
			return j, fmt.Errorf("%s names MASTER_PORT, which is torch's: choose another port", config.EnvRendezvous)
		}
		j.rendezvous, j.token = env.Rendezvous.Address, env.Rendezvous.Token
	default:
		port += portShift
		if port > math.MaxUint16 {
			port -= 2 * portShift
		}
		j.rendezvous, j.token = net.JoinHostPort(host, strconv.Itoa(port)), env.Rendezvous.Token
	}
	return j, nil
}

func isThisHost(host string) bool {
	name, _ := os.Hostname() // without one, only loopback counts
	return strings.EqualFold(host, "localhost") || strings.EqualFold(host, name) || net.ParseIP(host).IsLoopback()
}
