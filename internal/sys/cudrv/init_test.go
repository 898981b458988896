package cudrv

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/cudatest"
)

func TestBrokenDriverIsNotAMissingGPU(t *testing.T) {
	if want := os.Getenv("WANT_REMEDY"); want != "" {
		_, err := Count()
		if err == nil || errors.Is(err, errs.ErrNotSupported) {
			t.Fatalf("got %v, want an error other than ErrNotSupported", err)
		}
		if code := os.Getenv("MOCK_CUDA_INIT"); !strings.Contains(err.Error(), code) || !strings.Contains(err.Error(), want) {
			t.Fatalf("%q lacks the code %s or the remedy %q", err, code, want)
		}
		return
	}
	mock := "WARPRAIL_LIBCUDA=" + cudatest.MockDriver(t)
	for code, remedy := range map[string]string{
		"101": "at most once", "801": "nvidia-smi", "802": "nvidia-fabricmanager", "803": "reboot",
		"804": "cuda-compat", "805": "MPS daemon", "999": "nvidia-smi",
	} {
		cudatest.Rerun(t, "^"+t.Name()+"$", mock, "MOCK_CUDA_INIT="+code, "WANT_REMEDY="+remedy)
	}
}
