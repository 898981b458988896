package pmi

import (
	"fmt"
	"strings"
)

// maxLine limits a reply. Launchers allow values of a few KiB at most.
const maxLine = 64 << 10

// parse reads a line of key=value fields. Launchers differ in the fields that they add, and some
// put spaces in a message, so a word without a key continues the field before it.
func parse(line string) (map[string]string, error) {
	words := strings.Fields(line)
	if len(words) == 0 || !strings.HasPrefix(words[0], "cmd=") {
		return nil, fmt.Errorf("the reply %.80q is not PMI-1", line)
	}
	fields, last := map[string]string{}, ""
	for _, word := range words {
		key, value, paired := strings.Cut(word, "=")
		if _, repeated := fields[key]; paired && repeated {
			return nil, fmt.Errorf("the reply %.80q repeats %.20q", line, key)
		}
		if paired {
			fields[key], last = value, key
		} else {
			fields[last] += " " + word
		}
	}
	return fields, nil
}
