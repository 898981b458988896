package c

import (
	_ "embed"
	"regexp"
	"strings"
)

//go:embed include/warprail/version.h
var versionHeader string

// Version is warprail's, such as "1.2.3", as <warprail/version.h> gives it.
func Version() string {
	var parts []string
	for _, match := range regexp.MustCompile(`#define WARPRAIL_VERSION_[A-Z]+ (\d+)`).FindAllStringSubmatch(versionHeader, 3) {
		parts = append(parts, match[1])
	}
	return strings.Join(parts, ".")
}
