package main

import (
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"gonum.org/v1/gonum/mat"

	"github.com/warprail/warprail/examples/internal/exampletest"
	"github.com/warprail/warprail/pkg/shmem"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

// unknown numbers the cells along the shorter side, which keeps the matrix's band narrow.
func unknown(p problem, i, j int) int {
	if p.cols > p.rows {
		return j*p.rows + i
	}
	return i*p.cols + j
}

// system returns the problem as A u = b.
func system(p problem) (*mat.SymBandDense, *mat.VecDense) {
	n := p.rows * p.cols
	a, b := mat.NewSymBandDense(n, min(p.rows, p.cols, n-1), nil), mat.NewVecDense(n, nil)
	for c := range n {
		i, j := c/p.cols, c%p.cols
		here := unknown(p, i, j)
		a.SetSymBand(here, here, 4)
		if j+1 < p.cols {
			a.SetSymBand(here, unknown(p, i, j+1), -1)
		}
		if i+1 < p.rows {
			a.SetSymBand(here, unknown(p, i+1, j), -1)
		}
		b.SetVec(here, p.heat(i, j))
	}
	return a, b
}

// iterate is Jacobi's method in matrix form: u += (b - A u) / 4.
func iterate(p problem) result {
	a, b := system(p)
	u, r := mat.NewVecDense(b.Len(), nil), mat.NewVecDense(b.Len(), nil)
	for k := 1; ; k++ {
		a.MulVecTo(r, false, u)
		r.SubVec(b, r)
		u.AddScaledVec(u, 0.25, r)
		if residual := r.Norm(math.Inf(1)); k == p.limit || k%p.every == 0 && residual <= p.tolerance {
			return result{sweeps: int64(k), residual: residual, cells: u.RawVector().Data}
		}
	}
}

type solver func(pe *shmem.PE, p problem) (result, error)

// check solves the problems on n PEs. Each must end on gonum's iterate, and if that has converged,
// on gonum's direct solution.
func check(t *testing.T, n int, cfg shmem.Config, solve solver, problems ...problem) {
	t.Helper()
	for _, p := range problems {
		results := make([]result, n)
		err := shmem.Run(t.Context(), n, cfg, func(pe *shmem.PE) (err error) {
			results[pe.Rank()], err = solve(pe, p)
			return err
		})
		if err != nil {
			t.Fatalf("%+v on %d PEs: %v", p, n, err)
		}
		want := iterate(p)
		var cells []float64
		for rank, r := range results {
			if r.sweeps != want.sweeps || math.Abs(r.residual-want.residual) > 1e-11 {
				t.Errorf("%+v: PE %d of %d has residual %g after %d sweeps; want %g after %d", p, rank, n, r.residual, r.sweeps, want.residual, want.sweeps)
			}
			cells = append(cells, r.cells...)
		}
		compare := func(what string, want []float64, within float64) {
			if len(cells) != len(want) {
				t.Fatalf("%+v on %d PEs: %d cells", p, n, len(cells))
			}
			for c, got := range cells {
				i, j := c/p.cols, c%p.cols
				if want := want[unknown(p, i, j)]; !(math.Abs(got-want) <= within) {
					t.Fatalf("%+v on %d PEs: cell %d, %d is %g, and %g in %s", p, n, i, j, got, want, what)
				}
			}
		}
		compare("the iterate", want.cells, 1e-11)
		if p.tolerance > 0 {
			a, b := system(p)
			var factors mat.BandCholesky
			var u mat.VecDense
			if !factors.Factorize(a) || factors.SolveVecTo(&u, b) != nil {
				t.Fatal("gonum cannot solve the system")
			}
			side := float64(p.rows + 1) // the inverse of A has a norm of at most side²/8
			compare("the solution", u.RawVector().Data, p.tolerance*side*side/8)
		}
		t.Logf("%d x %d on %d PEs: %v an iteration", p.rows, p.cols, n, results[0].took/time.Duration(want.sweeps))
	}
}

var (
	converging = problem{rows: 7, cols: 4, limit: 1000, every: 4, tolerance: 1e-6}
	short      = problem{rows: 2, cols: 1, limit: 4, every: 1}    // leaves PEs without rows
	wide       = problem{rows: 5, cols: 2100, limit: 7, every: 5} // its rows are sent by reference
)

func TestHostPEs(t *testing.T) {
	exampletest.OnHost(t, func(t *testing.T, cfg shmem.Config) {
		onHost := func(pe *shmem.PE, p problem) (result, error) { return solve(t.Context(), pe, p) }
		check(t, 1, cfg, onHost, converging)
		check(t, 3, cfg, onHost, converging, short, wide)
	})
}

func TestKernelOnThreads(t *testing.T) {
	exampletest.OnThreads(t, source, func(t *testing.T, cfg shmem.Config, play exampletest.Player) {
		check(t, 3, cfg, func(pe *shmem.PE, p problem) (result, error) {
			return solveWith(t.Context(), pe, p, func(args ...any) error { return play(pe, "jacobi", 2, args...) })
		}, problem{rows: 4, cols: 3, limit: 100, every: 3, tolerance: 1e-2}, short, wide)
	})
}

func TestGPU(t *testing.T) {
	exampletest.OnGPU(t, func(t *testing.T, cfg shmem.Config) {
		onGPU := func(pe *shmem.PE, p problem) (result, error) { return solve(t.Context(), pe, p) }
		check(t, 1, cfg, onGPU, converging)
		check(t, 3, cfg, onGPU, converging, short, wide)
		check(t, 4, cfg, onGPU, problem{rows: 5001, cols: 30, limit: 41, every: 10}) // fills the GPU
	})
}

func TestHostProgram(t *testing.T) {
	exampletest.NoGPU(t)
	checkProgram(t, "Go, with no GPU")
}

func TestGPUProgram(t *testing.T) {
	exampletest.NeedGPU(t)
	checkProgram(t, "a persistent kernel")
}

func checkProgram(t *testing.T, solver string) {
	r := iterate(problem{rows: 5, cols: 4, limit: 9, every: 10})
	want := fmt.Sprintf("5 x 4 cells on 2 PEs, by %s\nnot converged after 9 iterations: residual %.3g, peak %.10g\n", solver, r.residual, slices.Max(r.cells))
	for how, got := range exampletest.Outputs(t, run, 2, "-n=2", "-rows=5", "-cols=4", "-iterations=9") {
		if !strings.HasPrefix(got, want) || !strings.HasSuffix(got, "s an iteration\n") {
			t.Errorf("%s: got %q, want %q and a time", how, got, want)
		}
	}
}

func TestBadFlags(t *testing.T) {
	exampletest.NoGPU(t)
	t.Setenv("WARPRAIL_HEAP_SIZE", "256M") // so that the largest problem fits on no machine
	for args, want := range map[string]string{
		"-rows 0":                 "-rows and -cols must be from 1 to 32768",
		"-cols 32769":             "-rows and -cols must be from 1 to 32768",
		"-iterations 0":           "-iterations must be",
		"-every -1":               "-every must be",
		"-tolerance nan":          "-tolerance must be",
		"-n 0":                    "0 PEs",
		"64":                      `unexpected argument "64"`,
		"-rows 32768 -cols 32768": "WARPRAIL_H",
	} {
		if err := run(t.Context(), strings.Fields(args), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}

// TestTutorialQuotesTheExamples takes each block of Go or CUDA, and ignores indentation.
func TestTutorialQuotesTheExamples(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return strings.Join(strings.Fields(string(text)), " ")
	}
	if _, err := os.Stat("jacobi.cu"); err != nil {
		t.Skipf("needs the source tree: %v", err)
	}
	code := map[string]string{
		"go":   read("../ring/main.go") + read("main.go") + read("host.go") + read("kernel.go"),
		"cuda": read("../ring/ring.cu") + read("jacobi.cu"),
	}
	quoted := 0
	for i, block := range strings.Split(read("../../docs/tutorial.md"), "```") {
		if language, quote, _ := strings.Cut(block, " "); i%2 == 1 && language != "sh" {
			quoted++
			if !strings.Contains(code[language], strings.TrimSpace(quote)) {
				t.Errorf("no example has this %s: %s", language, quote)
			}
		}
	}
	if quoted == 0 {
		t.Error("the tutorial has no code")
	}
}
