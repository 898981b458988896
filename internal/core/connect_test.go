package core

import "testing"

func TestTermsOfOtherBuilds(t *testing.T) {
	mine := terms{Wire: 3, MinWire: 2, HostCap: 1}
	for theirs, want := range map[terms]bool{
		{Wire: 2, MinWire: 2, HostCap: 1}: true, {Wire: 5, MinWire: 3, HostCap: 1}: true,
		{Wire: 1, MinWire: 1, HostCap: 1}: false, {Wire: 5, MinWire: 4, HostCap: 1}: false, {Wire: 3, MinWire: 3, HostCap: 2}: false,
	} {
		if mine.compatible(theirs) != want || theirs.compatible(mine) != want {
			t.Errorf("a PE with %v, and one with %v: want %v", mine, theirs, want)
		}
	}
}
