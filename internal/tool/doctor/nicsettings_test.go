package doctor

import (
	"testing"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/tool/info"
)

func TestNICSettings(t *testing.T) {
	expect := func(severity Severity, text string) []Finding {
		t.Helper()
		f := server()
		f.NICs[0].LinkLayer = "Ethernet"
		f.NICs = append(f.NICs, info.NIC{Name: "mlx5_1", Port: "1", State: "active", LinkLayer: "InfiniBand"}, info.NIC{Name: "mlx5_2", Port: "1", State: "down"})
		f.nic, f.nicError = config.LoadNIC(config.NICChoice{})
		found := checkHost(f)
		if !has(found, severity, "NIC settings", text) {
			t.Errorf("no %s with %q in %+v", severity, text, found)
		}
		return found
	}
	t.Setenv("NCCL_IB_TC", "106")
	t.Setenv(config.EnvServiceLevel, "3")
	expect(OK, "WARPRAIL_IB_TC, from NCCL_IB_TC=106")
	expect(OK, "WARPRAIL_IB_SL=3, from the environment")
	expect(OK, "by default: WARPRAIL_IB_HCA=all WARPRAIL_IB_PKEY=0 WARPRAIL_IB_QPS=1")
	expect(Warning, "Ethernet and InfiniBand")

	t.Setenv("NCCL_IB_HCA", "mlx5_0")
	for _, f := range expect(OK, "NCCL_IB_HCA=mlx5_0") {
		if f.Severity != OK {
			t.Errorf("a NIC that is left out gives %+v", f)
		}
	}
	t.Setenv("NCCL_IB_HCA", "ibp")
	expect(Failure, "NCCL_IB_HCA allows none of mlx5_0, mlx5_1, mlx5_2")
	t.Setenv("NCCL_IB_TC", "high")
	expect(Failure, "from NCCL_IB_TC")
}
