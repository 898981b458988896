package backend

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/topology"
	"github.com/warprail/warprail/internal/transport"
)

var errBadSetting = errors.New("a setting of the NICs is wrong")

// eligibleNICs lists the NICs of a transport that placement may choose from. There is at least one.
func (r *request) eligibleNICs(spec Spec) ([]transport.Info, error) {
	settings, err := config.LoadNIC(r.NIC)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errBadSetting, err)
	}
	all, err := r.host.devices(spec, r.Address)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, info := range all {
		names = append(names, info.Device)
	}
	kept := topology.Eligible(names, settings.Allowed)
	if len(kept) == 0 {
		return nil, fmt.Errorf("%w: %s allows none of %s; set %s to NICs of this host, or to all",
			errs.ErrNotSupported, settings.Origin(config.EnvNICs), strings.Join(names, ", "), config.EnvNICs)
	}
	return slices.DeleteFunc(all, func(info transport.Info) bool { return !slices.Contains(kept, info.Device) }), nil
}
