package config

import (
	"fmt"
	"slices"
)

// The queue placements: the kinds of memory that can hold the command ring's slots.
const (
	QueuePinned  = "pinned"
	QueueManaged = "managed"
	QueueGDRCopy = "gdrcopy"
)

// Queues lists the placements, the default first.
var Queues = []string{QueuePinned, QueueManaged, QueueGDRCopy}

// ParseQueue returns one of Queues. A blank is the default.
func ParseQueue(s string) (string, error) {
	switch text := fold(s); {
	case text == "":
		return QueuePinned, nil
	case slices.Contains(Queues, text):
		return text, nil
	}
	return "", fmt.Errorf("bad queue %.80q: want pinned, managed or gdrcopy", s)
}
