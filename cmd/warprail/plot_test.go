package main

import (
	"bytes"
	"image/png"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const storedResults = "../../internal/tool/results/testdata/first-fields.jsonl"

// execute runs the command in this process.
func execute(stdin string, args ...string) (string, error) {
	var out strings.Builder
	cmd := rootCommand()
	cmd.SetArgs(args)
	cmd.SetIn(strings.NewReader(stdin))
	cmd.SetOut(&out)
	cmd.SetErr(&out)
	err := cmd.Execute()
	return out.String(), err
}

func TestPlotARun(t *testing.T) {
	rows, err := warprail(t, strings.Fields("bench put --transport ipc --initiator host --sizes 8,4K --count 4 --csv")...).Output()
	if err != nil {
		t.Fatal(err)
	}
	svg, err := execute(string(rows), "plot", "-", storedResults, "--bench", "put", "--transport", "ipc", "-o", "-")
	for _, want := range []string{"<svg", ">stdin<", "first-fields.jsonl<", ">4K<", "intervals"} {
		if err != nil || !strings.Contains(svg, want) {
			t.Fatalf("no %q: %v\n%s", want, err, svg)
		}
	}
	path := filepath.Join(t.TempDir(), "put.PNG")
	if _, err := execute(string(rows), "plot", "-", "--sizes", "8", "-o", path); err != nil {
		t.Fatal(err)
	}
	picture, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if config, err := png.DecodeConfig(bytes.NewReader(picture)); err != nil || config.Width != 1200 {
		t.Errorf("got %+v, %v", config, err)
	}
}

func TestPlotArguments(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.svg")
	for args, want := range map[string]string{
		"-o OUT":                      "name one or more result files",
		"IN":                          "name the picture with -o",
		"IN -o OUT.pdf":               "must end in .svg or .png",
		"IN -o OUT --bench moe":       `no row has bench "moe"; the rows to choose from have allreduce, barrier,`,
		"IN -o OUT --sizes big":       `bad size "big"`,
		"IN -o OUT --scale cubic":     `unknown scale "cubic"`,
		"IN -o OUT/a.svg --bench put": "no such file",
		"missing.jsonl -o OUT":        "open missing.jsonl: no such file",
		"- -o OUT":                    "stdin: no results",
	} {
		words := strings.Fields("plot " + args)
		for i := range words {
			words[i] = strings.NewReplacer("IN", storedResults, "OUT", path).Replace(words[i])
		}
		if _, err := execute("", words...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("plot %s: got %v, want %q", args, err, want)
		}
	}
	if _, err := os.Stat(path); err == nil {
		t.Error("a failure left a picture")
	}
}

func TestLibrariesDoNotLinkThePlotter(t *testing.T) {
	if _, err := exec.LookPath("go"); err != nil {
		t.Skip(err) // as on the host of the GPU bundle
	}
	cmd := exec.CommandContext(t.Context(), "go", "list", "-deps", "./pkg/...", "./c/...", "./cmd/libwarprail")
	cmd.Dir = "../.."
	out, err := cmd.Output()
	if err != nil || !bytes.Contains(out, []byte("pkg/shmem")) || bytes.Contains(out, []byte("gonum.org/v1/plot")) {
		t.Errorf("%v\n%s", err, out)
	}
}
