package ipc

import (
	"errors"
	"io"
	"os"
	"testing"
)

func TestBellOpensAtFirstUse(t *testing.T) {
	heard, pipe, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	offer, err := offerFile(pipe)
	if err != nil {
		t.Fatal(err)
	}
	used, unused := &doorbell{offer: offer}, &doorbell{offer: offer}
	used.ring()
	used.ring()
	err = errors.Join(used.close(), unused.close())
	used.ring()
	unused.ring()
	if err := errors.Join(err, pipe.Close()); err != nil || unused.pipe != nil {
		t.Fatalf("%v; a closed doorbell has the pipe %v", err, unused.pipe)
	}
	rings, err := io.ReadAll(heard)
	if err := errors.Join(err, heard.Close()); err != nil || len(rings) != 2 {
		t.Errorf("%d rings, %v", len(rings), err)
	}
}
