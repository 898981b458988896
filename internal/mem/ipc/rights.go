package ipc

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/sys/rlimit"
)

// This file passes the descriptors of device memory between processes, which only a Unix socket can do. A
// request is one datagram, with an offset in the heap and the exporter's secret. The response has the
// descriptor, or else the text of an error. Datagrams leave a stranger no connection to hold open.

const (
	maxDatagram = 1024
	// lookAgain is how often a fetch that waits looks at whether it should go on.
	lookAgain = 20 * time.Millisecond
	// responseLimit bounds the sending of a response.
	responseLimit = time.Second
)

// Exporter is where a PE hands out the segments of its device heap.
type Exporter struct {
	Socket string // an abstract name, which any process of the network namespace can list
	Secret string // which only the job's members know
}

// exportServer responds to the requests for an Exporter.
type exportServer struct {
	Exporter
	conn  *net.UnixConn
	ended chan struct{}
}

// openSocket returns a datagram socket with a new name, on which the kernel says who has sent each datagram.
func openSocket(to *net.UnixAddr) (conn *net.UnixConn, err error) {
	name := &net.UnixAddr{Net: "unixgram", Name: "@warprail-" + rand.Text()}
	if to == nil {
		conn, err = net.ListenUnixgram(name.Net, name)
	} else {
		conn, err = net.DialUnix(name.Net, name, to)
	}
	if err != nil {
		return nil, rlimit.Explain(err)
	}
	fd, err := descriptor(conn)
	if err == nil {
		err = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PASSCRED, 1)
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// datagram is what a socket has received.
type datagram struct {
	text     []byte
	from     *net.UnixAddr
	sameUser bool
	fd       int // or -1
}

// receive takes one datagram. It keeps the first descriptor that comes with it, if wanted.
func receive(conn *net.UnixConn, wantsDescriptor bool) (d datagram, err error) {
	text, control := make([]byte, maxDatagram), make([]byte, unix.CmsgSpace(unix.SizeofUcred)+unix.CmsgSpace(4))
	n, controlSize, _, from, err := conn.ReadMsgUnix(text, control)
	if err != nil {
		return datagram{fd: -1}, err
	}
	d = datagram{text: text[:n], from: from, fd: -1}
	messages, _ := unix.ParseSocketControlMessage(control[:controlSize]) // the kernel wrote them
	for _, m := range messages {
		if sender, err := unix.ParseUnixCredentials(&m); err == nil {
			d.sameUser = int(sender.Uid) == os.Getuid()
		}
		fds, _ := unix.ParseUnixRights(&m) // none in a message of another kind
		for _, fd := range fds {
			if wantsDescriptor && d.fd < 0 {
				d.fd = fd
			} else {
				_ = unix.Close(fd) // it was never used
			}
		}
	}
	return d, nil
}

// serveExports responds to each request with what export returns, until the server is closed.
func serveExports(export func(offset uint64) (fd int, err error)) (*exportServer, error) {
	conn, err := openSocket(nil)
	if err != nil {
		return nil, fmt.Errorf("open a socket for the device heap's descriptors: %w", err)
	}
	s := &exportServer{Exporter{conn.LocalAddr().String(), rand.Text()}, conn, make(chan struct{})}
	go func() {
		defer close(s.ended)
		for {
			request, err := receive(conn, false)
			switch {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil:
				time.Sleep(lookAgain)
			case len(request.text) > 8 && subtle.ConstantTimeCompare(request.text[8:], []byte(s.Secret)) == 1:
				s.respond(request, export)
			}
		}
	}()
	return s, nil
}

// respond ignores a failure to send, as the requester has then gone, or ends at its own timeout.
func (s *exportServer) respond(request datagram, export func(offset uint64) (fd int, err error)) {
	fd, err := -1, errors.New("it runs as another user")
	if request.sameUser {
		fd, err = export(binary.LittleEndian.Uint64(request.text))
	}
	_ = s.conn.SetWriteDeadline(time.Now().Add(responseLimit))
	if err != nil {
		_, _ = s.conn.WriteToUnix([]byte(err.Error()), request.from)
		return
	}
	_, _, _ = s.conn.WriteMsgUnix([]byte{0}, unix.UnixRights(fd), request.from)
	_ = unix.Close(fd) // the datagram has its own
}

func (s *exportServer) close() error {
	defer func() { <-s.ended }()
	return s.conn.Close()
}

// fetch returns a descriptor for the segment at an offset, which the caller closes. It gives up when ctx ends,
// or gone returns an error.
func (e Exporter) fetch(ctx context.Context, offset uint64, gone func() error) (fd int, err error) {
	conn, err := openSocket(&net.UnixAddr{Net: "unixgram", Name: e.Socket})
	if err != nil {
		return -1, fmt.Errorf("ask for its descriptor: %w", err)
	}
	defer func() { _ = conn.Close() }() // the response decides
	retry := func(call func() error) error {
		for {
			_ = conn.SetDeadline(time.Now().Add(lookAgain)) // it fails only on a closed socket
			if err := call(); !errors.Is(err, os.ErrDeadlineExceeded) {
				return err
			}
			if err := errors.Join(context.Cause(ctx), gone()); err != nil {
				return err
			}
		}
	}
	var response datagram
	err = retry(func() error {
		_, err := conn.Write(append(binary.LittleEndian.AppendUint64(nil, offset), e.Secret...))
		return err
	})
	if err == nil {
		err = retry(func() (err error) {
			response, err = receive(conn, true)
			return err
		})
	}
	switch {
	case err != nil:
		return -1, fmt.Errorf("wait for its descriptor: %w", err)
	case response.fd >= 0 && response.sameUser:
		return response.fd, nil
	case response.fd >= 0:
		return -1, errors.Join(errors.New("its socket is held by another user"), unix.Close(response.fd))
	case string(response.text) == "\x00": // the kernel drops a descriptor that the receiver has no room for
		return -1, fmt.Errorf("receive its descriptor: %w", unix.EMFILE)
	}
	return -1, fmt.Errorf("it cannot export the memory: %s", response.text)
}
