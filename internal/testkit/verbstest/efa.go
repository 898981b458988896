package verbstest

import (
	"fmt"
	"go/version"
	"os"
	"path/filepath"
	"testing"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport/fabric"
)

// The features of an EFA host. Its NICs may have RDMA reads, RDMA writes, and writes whose immediate data
// needs no receive. With "memlock" added, a region must fit the limit on locked memory.
const (
	EFAWithoutRDMA     = "sends"
	EFAWithReads       = "read"
	EFAWithWrites      = "read write"
	EFAWithUnsolicited = "read write unsolicited"
)

// EFAHost returns the environment in which a new process finds two EFA NICs, rdmap16s27 and rdmap32s27.
// The stand-in then takes the calls that libfabric's EFA provider makes to rdma-core. The NICs reach
// only the endpoints of that process.
func EFAHost(t testing.TB, features string) []string {
	t.Helper()
	sysfs := t.TempDir()
	if err := writeSysfs(sysfs); err != nil {
		t.Fatal(err)
	}
	return []string{
		"LD_PRELOAD=" + Library(t), "VERBS_STANDIN_EFA=" + features, "SYSFS_PATH=" + sysfs,
		"FI_PROVIDER=efa,shm,tcp,net", "FI_EFA_USE_DATA_PATH_DIRECT=0", "FI_EFA_USE_HUGE_PAGE=0",
	}
}

// CheckLibfabric returns ErrNotSupported if the libfabric in use is older than a version such as "2.4".
func CheckLibfabric(least string) error {
	have, err := fabric.Version()
	if err == nil && version.Compare("go"+have, "go"+least) < 0 {
		err = fmt.Errorf("%w: this is libfabric %s; set %s to one of %s or later", errs.ErrNotSupported, have, fabric.LibraryEnv, least)
	}
	return err
}

// writeSysfs makes the files from which the provider learns each NIC's driver and PCI address.
func writeSysfs(root string) error {
	verbs, driver := filepath.Join(root, "class/infiniband_verbs"), filepath.Join(root, "bus/pci/drivers/efa")
	folders := []string{verbs, driver}
	links := map[string]string{}
	for _, bus := range []int{16, 32} {
		nic := filepath.Join(root, fmt.Sprintf("class/infiniband/rdmap%ds27", bus))
		function := filepath.Join(root, fmt.Sprintf("devices/0000:%02x:1b.0", bus))
		folders = append(folders, nic, function)
		links[filepath.Join(nic, "device")], links[filepath.Join(function, "driver")] = function, driver
	}
	for _, folder := range folders {
		if err := os.MkdirAll(folder, 0o700); err != nil {
			return err
		}
	}
	for link, target := range links {
		if err := os.Symlink(target, link); err != nil {
			return err
		}
	}
	return os.WriteFile(filepath.Join(verbs, "abi_version"), []byte("6\n"), 0o600)
}
