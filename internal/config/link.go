package config

import (
	"fmt"
	"os"
)

// The links that tests can feign between PEs on one GPU.
const (
	LinkNVLink = "nvlink" // with native atomics
	LinkPCIe   = "pcie"   // without them
)

// ParseTestLink checks the name of such a link.
func ParseTestLink(text string) (string, error) {
	if link := fold(text); link == LinkNVLink || link == LinkPCIe {
		return link, nil
	}
	return "", fmt.Errorf("%q is no link: use %s or %s", text, LinkNVLink, LinkPCIe)
}

// TestLink is the link that the environment names, or is empty. Load reports a bad name.
func TestLink() string {
	link, _ := ParseTestLink(os.Getenv(EnvTestLink))
	return link
}
