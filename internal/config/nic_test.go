package config

import (
	"os"
	"reflect"
	"strings"
	"testing"
)

// loadNICWith leaves only the given NAME=value pairs of the NICs' variables set.
func loadNICWith(t *testing.T, choice NICChoice, pairs ...string) (NIC, error) {
	for _, v := range nicVariables {
		t.Setenv(v.name, "")
		for _, f := range v.fallbacks {
			t.Setenv(f.name, "")
		}
	}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
	return LoadNIC(choice)
}

func TestNICPrecedence(t *testing.T) {
	all := []string{"WARPRAIL_IB_TC=2", "NVSHMEM_IB_TRAFFIC_CLASS=3", "NCCL_IB_TC=4"}
	if n, err := loadNICWith(t, NICChoice{TrafficClass: 1}, all...); err != nil || n.TrafficClass != 1 || n.Origin(EnvTrafficClass) != FromConfig {
		t.Errorf("got %+v, %v", n, err)
	}
	for i := range all {
		n, err := loadNICWith(t, NICChoice{}, all[i:]...)
		if err != nil || n.TrafficClass != 2+i || !strings.HasPrefix(all[i], n.Origin(EnvTrafficClass)+"=") {
			t.Errorf("%v: got %+v, %v", all[i:], n, err)
		}
	}
}

func TestNICValuesAsOtherLibrariesTakeThem(t *testing.T) {
	for _, c := range []struct {
		env  []string
		want NIC
	}{
		{
			[]string{"NCCL_IB_TC=-1", "NCCL_IB_SL=-1", "NCCL_IB_GID_INDEX=-1", "NCCL_IB_PCI_RELAXED_ORDERING=2", "NCCL_IB_HCA= "},
			NIC{QueuePairs: 1, AckTimeout: 20, GIDIndex: GIDAuto, ECE: true, RelaxedOrdering: true},
		},
		{
			[]string{
				"NCCL_IB_TC= 0x6A\r", "NCCL_IB_SL=5", "NCCL_IB_PKEY=1", "NCCL_IB_QPS_PER_CONNECTION=128", "NCCL_IB_TIMEOUT=32",
				"NVSHMEM_IB_GID_INDEX=-1", "NCCL_IB_GID_INDEX=3", "NCCL_IB_ECE_ENABLE=0", "NVSHMEM_IB_ENABLE_RELAXED_ORDERING=False",
			},
			NIC{TrafficClass: 106, ServiceLevel: 5, PartitionKey: 1, QueuePairs: MaxQueuePairs, GIDIndex: 3},
		},
	} {
		got, err := loadNICWith(t, NICChoice{}, c.env...)
		got.Sources = nil
		if err != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%v: got %+v, %v", c.env, got, err)
		}
	}
}

func TestBadNICValues(t *testing.T) {
	for pair, want := range map[string]string{
		"WARPRAIL_IB_TC=256": "0 to 255", "WARPRAIL_IB_QPS=17": "1 to 16", "NCCL_IB_SL=16": "0 to 15 (from NCCL_IB_SL)",
		"NCCL_IB_HCA=mlx5_0 mlx5_1": "bad NIC", "WARPRAIL_IB_HCA=mlx5_0,^mlx5_1": "at its start", "WARPRAIL_IB_HCA=mlx5_0:0": "bad NIC",
	} {
		if _, err := loadNICWith(t, NICChoice{}, pair); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", pair, err, want)
		}
		if _, err := Load(); (err != nil) != strings.HasPrefix(pair, "WARPRAIL_") {
			t.Errorf("%s: a job without a NIC gets %v", pair, err)
		}
	}
}

func TestNICList(t *testing.T) {
	ports := []nicEntry{{"mlx5_0", 1}, {"mlx5_0", 2}, {"mlx5_1", 1}, {"mlx5_10", 1}, {"rxe0", 1}}
	for pair, want := range map[string]string{
		"WARPRAIL_IB_HCA=All":                 "+++++",
		"NCCL_IB_HCA=^":                       "+++++",
		"NCCL_IB_HCA=mlx5":                    "++++-",
		"NCCL_IB_HCA=mlx5_1":                  "--++-",
		"NCCL_IB_HCA==mlx5_1":                 "--+--",
		"NCCL_IB_HCA=^mlx5_1":                 "++--+",
		"NCCL_IB_HCA=^=mlx5_1,mlx5_0:2":       "+--++",
		"NCCL_IB_HCA= mlx5_0:1 , rxe,\r":      "+---+",
		"NCCL_IB_HCA==mlx5_0:2,=mlx5_1:1":     "-++--",
		"NCCL_IB_HCA=mlx5_0::0:1,rxe0:1:1":    "++--+",
		"NVSHMEM_HCA_LIST=mlx5_1:1":           "--+--",
		"NVSHMEM_HCA_LIST=^mlx5_1,^mlx5_0:1,": "-+-++",
	} {
		n, err := loadNICWith(t, NICChoice{}, pair)
		for i, p := range ports {
			if err != nil || n.Allowed.Allows(p.name, p.port) != (want[i] == '+') {
				t.Errorf("%q on %v: want %c, got error %v", pair, p, want[i], err)
			}
		}
	}
}

func TestManualHasEachFallback(t *testing.T) {
	manual, err := os.ReadFile("../../docs/settings.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, v := range nicVariables {
		_, rest, _ := strings.Cut(string(manual), "\n| `"+v.name+"`")
		row, _, _ := strings.Cut(rest, "\n")
		for _, f := range v.fallbacks {
			if !strings.Contains(row, "`"+f.name+"`") {
				t.Errorf("the row of %s lacks %s", v.name, f.name)
			}
		}
	}
}

// FuzzNICList checks that a list and its inverse never agree on a port.
func FuzzNICList(f *testing.F) {
	f.Add("=mlx5_0:1,mlx5_1::2", "mlx5_1", 1)
	f.Fuzz(func(t *testing.T, text, device string, port int) {
		list, err := ParseNICList(text)
		if err != nil || list.excludes || len(list.entries) == 0 {
			return
		}
		inverse, err := ParseNICList("^" + text)
		if err != nil || inverse.Allows(device, port) == list.Allows(device, port) {
			t.Errorf("%q and its inverse agree on %s:%d (%v)", text, device, port, err)
		}
	})
}
