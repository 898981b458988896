// Package pmi is a client of PMI-1, the line protocol that MPICH's hydra and srun --mpi=pmi2 speak
// on an inherited socket.
package pmi

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"
)

// pollMillis is how often a wait looks at its context.
const pollMillis = 20

var errHungUp = errors.New("the launcher has closed the connection, which serves one program a rank")

// Client is one rank's connection. It is not safe for concurrent use, and is useless after an error.
type Client struct {
	fd         int
	rank, size int
	kvsName    string // the name of the job's key-value space
	maxValue   int
	round      int
}

// Connect initializes PMI on the descriptor fd. It leaves the descriptor's flags alone, since
// an MPI library may use it too.
func Connect(ctx context.Context, fd, rank, size int) (*Client, error) {
	if kind, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE); err != nil || kind != unix.SOCK_STREAM {
		return nil, fmt.Errorf("descriptor %d, from PMI_FD, is not the launcher's socket: start the program directly, or have its wrapper keep that open", fd)
	}
	c := &Client{fd: fd, rank: rank, size: size}
	if _, err := c.call(ctx, "init pmi_version=1 pmi_subversion=1", "response_to_init"); err != nil {
		return nil, err
	}
	reply, err := c.call(ctx, "get_maxes", "maxes")
	if err != nil {
		return nil, err
	}
	c.maxValue, err = strconv.Atoi(reply["vallen_max"])
	if err != nil {
		return nil, fmt.Errorf("PMI vallen_max: %w", err)
	}
	reply, err = c.call(ctx, "get_my_kvsname", "my_kvsname")
	if err != nil {
		return nil, err
	}
	c.kvsName = reply["kvsname"]
	return c, nil
}

// AllGather returns every rank's part, which must not be empty.
func (c *Client) AllGather(ctx context.Context, mine []byte) ([][]byte, error) {
	c.round++
	key := func(rank int) string { return fmt.Sprintf("kvsname=%s key=warprail-%d-%d", c.kvsName, c.round, rank) }
	value := base64.RawURLEncoding.EncodeToString(mine)
	if len(value) >= c.maxValue {
		return nil, fmt.Errorf("the launcher's PMI values hold %d bytes, and %d are needed", c.maxValue, len(value)+1)
	}
	if _, err := c.call(ctx, "put "+key(c.rank)+" value="+value, "put_result"); err != nil {
		return nil, err
	}
	if _, err := c.call(ctx, "barrier_in", "barrier_out"); err != nil {
		return nil, err
	}
	all := make([][]byte, c.size)
	for rank := range all {
		reply, err := c.call(ctx, "get "+key(rank), "get_result")
		if err == nil {
			all[rank], err = base64.RawURLEncoding.DecodeString(reply["value"])
		}
		if err != nil {
			return nil, fmt.Errorf("read the part of rank %d: %w", rank, err)
		}
	}
	return all, nil
}

// Finalize tells the launcher that this rank may exit. Nothing can use the socket afterwards.
func (c *Client) Finalize(ctx context.Context) error {
	_, err := c.call(ctx, "finalize", "finalize_ack")
	return err
}

// call sends a request and reads its reply. Errors leave the request out, as it may hold a secret.
func (c *Client) call(ctx context.Context, request, want string) (reply map[string]string, err error) {
	line, err := c.roundTrip(ctx, []byte("cmd="+request+"\n"))
	if err == nil {
		reply, err = parse(line)
	}
	switch rc := reply["rc"]; {
	case errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET):
		err = errHungUp
	case err != nil:
	case reply["cmd"] != want:
		err = fmt.Errorf("the launcher answered with %.80q", reply["cmd"])
	case rc != "" && rc != "0":
		err = fmt.Errorf("the launcher refused with code %.20q and message %.200q", rc, reply["msg"])
	}
	if err != nil {
		return nil, fmt.Errorf("wait for PMI %s: %w", want, err)
	}
	return reply, nil
}

func (c *Client) roundTrip(ctx context.Context, request []byte) (string, error) {
	for len(request) > 0 {
		n, err := c.retry(ctx, unix.POLLOUT, func() (int, error) {
			return unix.SendmsgN(c.fd, request, nil, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
		})
		if err != nil {
			return "", err
		}
		request = request[n:]
	}
	var line []byte
	for chunk := make([]byte, 1024); !bytes.HasSuffix(line, []byte("\n")); {
		n, err := c.retry(ctx, unix.POLLIN, func() (int, error) {
			n, _, err := unix.Recvfrom(c.fd, chunk, unix.MSG_DONTWAIT)
			return n, err
		})
		switch {
		case err != nil:
			return "", err
		case n == 0:
			return "", errHungUp
		case len(line)+n > maxLine:
			return "", fmt.Errorf("the reply is longer than %d bytes", maxLine)
		}
		line = append(line, chunk[:n]...)
	}
	return string(line), nil
}

// retry repeats try until it would not block.
func (c *Client) retry(ctx context.Context, event int16, try func() (int, error)) (int, error) {
	for ctx.Err() == nil {
		if n, err := try(); !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
			return n, err
		}
		if _, err := unix.Poll([]unix.PollFd{{Fd: int32(c.fd), Events: event}}, pollMillis); err != nil && !errors.Is(err, unix.EINTR) {
			return 0, err
		}
	}
	return 0, context.Cause(ctx)
}
