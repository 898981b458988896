package results

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/tool/bench"
)

// stored is the output of a released build, whose rows have no samples, interval or host.
const stored = "testdata/first-fields.jsonl"

const (
	goodJSON = `{"version":1,"bench":"put","test":"bandwidth","bytes":8,"value":2,"unit":"GB/s"}` + "\n"
	header   = "version,bench,test,bytes,value,unit\n"
	goodCSV  = header + "1,put,bandwidth,8,2,GB/s\n"
)

func fullRow() bench.Row {
	return bench.Row{
		Version: 1, Bench: "moe", Test: "dispatch", Transport: "ipc", PEs: 8, Bytes: 4096, Repeats: 3, Unit: "us",
		Value: 2, Min: 1, Max: 3.25, Samples: []float64{3.25, 1, 2}, CILow: 1, CIHigh: 3.25, P99: 3.25, Verified: true,
		Baseline: `a "bare", flag`, BaselineValue: 1e-7, BaselineParts: []bench.Part{{Name: "flag", Times: 2, Value: 0.5}},
		Threads:    &bench.Threads{Callers: []int{-1, 3}},
		Host:       &bench.Host{CPU: "Zen", Cores: 4, Versions: map[string]string{"go": "1.20"}, Settings: map[string]string{"A": "=1"}},
		Collective: &bench.Collective{}, Layer: &bench.Layer{Tokens: 128, SMs: 16},
	}
}

func asCSV(t rapid.TB, rows ...bench.Row) string {
	var out strings.Builder
	write := CSV(&out)
	for _, r := range rows {
		if err := write(r); err != nil {
			t.Fatal(err)
		}
	}
	return out.String()
}

func asJSON(t rapid.TB, rows ...bench.Row) string {
	var out strings.Builder
	for _, r := range rows {
		if err := json.NewEncoder(&out).Encode(r); err != nil {
			t.Fatal(err)
		}
	}
	return out.String()
}

// read returns every row of a file, with all of its fields.
func read(name string, r io.Reader) (rows []bench.Row, err error) {
	err = parse(name, r, func(r *bench.Row) { rows = append(rows, *r) })
	return rows, err
}

func fileOf(name string, rows []bench.Row) *File {
	f := &File{Name: name}
	for _, r := range rows {
		f.Add(&r)
	}
	return f
}

func mustRead(t rapid.TB, text string) []bench.Row {
	t.Helper()
	rows, err := read("f", strings.NewReader(text))
	if err != nil {
		t.Fatalf("%v in\n%s", err, text)
	}
	return rows
}

func TestStoredResultsOpenWhole(t *testing.T) {
	text, err := os.ReadFile(stored)
	if err != nil {
		t.Fatal(err)
	}
	whole := mustRead(t, string(text))
	for _, rows := range [][]bench.Row{whole, mustRead(t, asCSV(t, whole...))} {
		if got := asJSON(t, rows...); got != string(text) {
			t.Errorf("read back as\n%s", got)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := []bench.Row{fullRow(), mustRead(t, goodJSON)[0]}
	for format, text := range map[string]string{"JSON": asJSON(t, want...), "CSV": asCSV(t, want...), "joined CSV": asCSV(t, want[0]) + goodCSV} {
		wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		if err != nil {
			t.Fatal(err)
		}
		for name, variant := range map[string]string{
			"as written": text, "BOM": "\ufeff" + text, "UTF-16": wide, "no last newline": strings.TrimSpace(text),
			"CR":   strings.ReplaceAll(text, "\n", "\r"),
			"CRLF": strings.ReplaceAll(text, "\n", "\r\n"), "blank lines": "\n" + strings.ReplaceAll(text, "\n", "\n \n\n"),
		} {
			if got := mustRead(t, variant); !reflect.DeepEqual(got, want) {
				t.Errorf("%s, %s: got %s", format, name, asJSON(t, got...))
			}
		}
	}
	for _, text := range []string{
		strings.Replace(goodJSON, "{", `{"later":{"a":[1]},`, 1),
		"Notes, Unit, VALUE, Bytes, Test, Bench, Version\n\"two\nlines\", GB/s, 2E0, 8.0, bandwidth , put, 1\n,,,,,,\n",
		strings.ReplaceAll(goodCSV, ",", ";"),
		strings.ReplaceAll(goodCSV, ",", "\t"),
		"\ufeff" + header + "\ufeff" + goodCSV,
	} {
		if got := mustRead(t, text); !reflect.DeepEqual(got, want[1:]) {
			t.Errorf("%q gives %s", text, asJSON(t, got...))
		}
	}
}

func TestDamagedFiles(t *testing.T) {
	edit := func(from, to string) string { return goodJSON + "\n" + strings.Replace(goodJSON, from, to, 1) }
	for text, want := range map[string]string{
		" \n":                                      "f: no results",
		header:                                     "f: no results",
		"put: host-initiated, 2 PEs\n":             `f:1: "put: host-initiated, 2 PEs" is neither`,
		"[" + goodJSON + "]":                       "is neither",
		goodJSON + "left out of put\n":             `f:2: "left out of put" is not a JSON object`,
		goodJSON + goodJSON[:30]:                   "f:2: the last line is cut short",
		goodJSON[:30] + "\n" + goodJSON:            "f:1: the line ends inside",
		edit("}", "}{}"):                           `f:3: "{}" follows`,
		edit(":8", ":x"):                           "f:3: bad JSON: invalid character 'x'",
		edit(":8", `:"8"`):                         "f:3: bytes is a JSON string, want a whole number",
		edit(":8", ":-8"):                          "f:3: bytes is -8",
		edit(`"bytes":8,`, ""):                     "f:3: bytes is missing",
		edit(":2", ":-2"):                          "f:3: value is -2",
		edit(":2", ":null"):                        "f:3: value is missing",
		edit(":2", `:2,"min":3,"max":4`):           "f:3: value 2 is not between",
		edit(":2", `:2,"samples":[1,0]`):           "f:3: one of samples is 0",
		edit(":2", `:2,"ci_low":3,"ci_high":1`):    "f:3: ci_low 3 is above",
		edit("GB/s", ""):                           "f:3: unit is missing",
		edit(`"version":1,`, ""):                   "f:3: no format version",
		`{"bench":{},"version":2}`:                 "f:1: format version 2 is from a newer warprail",
		header + "7,put,bandwidth,8K,2,GB/s\n":     "f:2: format version 7 is from a newer warprail",
		goodCSV + "1,put,band":                     "f:3: the last line is cut short",
		goodCSV + `1,put,"band`:                    "f:3: the last line is cut short",
		header + "1,put\n" + goodCSV:               "f:2: 2 cells, where the header has 6",
		goodCSV + "1,put,bandwidth,8,2,5,GB/s":     "f:3: 7 cells",
		goodCSV + "1,p\"ut,bandwidth,8,2,GB/s":     `f:3: bad CSV: bare "`,
		goodCSV + `1,put,bandwidth,8,"2,5",us`:     `f:3: value is "2,5", want a number`,
		goodCSV + "1,put,bandwidth,8,NaN,us":       `f:3: value is "NaN"`,
		goodCSV + "1,put,bandwidth,8.5,2,us":       `f:3: bytes is "8.5", want a whole number`,
		goodCSV + "1,put,bandwidth,,2,us":          "f:3: bytes is missing",
		"version,bench,value,Value\n1,put,2,3\n":   "f:1: the header has value twice",
		"version,bench,bytes,unit\n1,put,8,GB/s\n": "f:2: test is missing",
	} {
		if _, err := read("f", strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
	if _, err := Load([]string{"-", "-"}, strings.NewReader(goodJSON), nil); err == nil || !strings.Contains(err.Error(), "only once") {
		t.Errorf("stdin twice gives %v", err)
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestEndlessInputIsRefused(t *testing.T) {
	if err := parseStream("f", endless{}, 1<<20, nil); err == nil || !strings.Contains(err.Error(), "at most 1 MiB") {
		t.Errorf("got %v", err)
	}
}

func TestEveryCutOfTheLastLineIsNamed(t *testing.T) {
	for _, text := range []string{asJSON(t, fullRow(), fullRow()), asCSV(t, fullRow(), fullRow())} {
		// CSV cannot show a cut in its last cell.
		start := strings.LastIndex(strings.TrimSpace(text), "\n") + 1
		for end := start + 1; end <= strings.LastIndex(text, ","); end += 3 {
			if _, err := read("f", strings.NewReader(text[:end])); err == nil || !strings.Contains(err.Error(), "cut short") {
				t.Fatalf("%s gives %v", text[start:end], err)
			}
		}
	}
}

// Scripts may take columns by position, so a new one must not move these.
func TestColumnsStay(t *testing.T) {
	want := "version,bench,test,initiator,transport,path,memory,pes,rails,policy,bytes,window,grid,pattern,slots,queue,gpu," +
		"count,repeats,value,unit,min,max,"
	got, _, _ := strings.Cut(asCSV(t, bench.Row{}), "\n")
	if !strings.HasPrefix(got, want) {
		t.Errorf("the header is %s", got)
	}
	for _, name := range []string{"samples", "ci_low", "p99", "baseline", "host.cpu", "host.versions", "host.settings", "threads.caller_cpus", "algbw", "top_k"} {
		if !slices.Contains(strings.Split(got, ","), name) {
			t.Errorf("no %s in %s", name, got)
		}
	}
}

func TestTextStaysTextInCSV(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"=", "+", "-", "@", "＝", "'", `"`, ",", ";", " ", "\t", "\r", "\n", "\x00", `\`, "SUM(A1)", "é"})
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(pieces, 0, 6).Draw(t, "text"), "")
		row := fullRow()
		row.Baseline, row.Host.CPU, row.Host.Settings["B"] = text, text, text
		file := asCSV(t, row)
		if got := mustRead(t, file)[0]; !reflect.DeepEqual(got, row) || strings.Count(file, "\n") != 2 {
			t.Fatalf("%s reads back as %s", file, asJSON(t, got))
		}
		for _, separator := range ",;" {
			sheet := csv.NewReader(strings.NewReader(file))
			sheet.Comma, sheet.LazyQuotes, sheet.FieldsPerRecord = separator, true, -1
			records, err := sheet.ReadAll()
			if err != nil {
				t.Fatal(err)
			}
			for _, cell := range slices.Concat(records...) {
				if strings.IndexAny(strings.TrimSpace(cell), "=+-@＝") == 0 {
					t.Fatalf("cell %q of %s is a formula", cell, file)
				}
			}
		}
	})
}

// FuzzRead covers both parsers. What they accept survives CSV, and equals itself.
func FuzzRead(f *testing.F) {
	for _, seed := range []string{goodJSON, goodCSV, asJSON(f, fullRow()), asCSV(f, fullRow()), "\ufeff" + strings.ReplaceAll(goodCSV, ",", ";")} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		rows, err := read("f", bytes.NewReader(data))
		if err != nil {
			if !strings.HasPrefix(err.Error(), "f:") {
				t.Fatalf("%v does not name the file", err)
			}
			return
		}
		once := asCSV(t, rows...)
		again := mustRead(t, once)
		c, err := Compare(fileOf("f", rows), fileOf("again", again), 0)
		if err != nil || c.count(same) != len(c.pairs) || len(c.only[0])+len(c.only[1]) > 0 {
			t.Fatalf("differs from its CSV: %v\n%s", err, once)
		}
		if err := c.Write(io.Discard, true); err != nil {
			t.Fatal(err)
		}
	})
}
