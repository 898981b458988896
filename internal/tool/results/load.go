package results

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/warprail/warprail/internal/tool/bench"
)

// maxFileSize is about 300,000 rows as the benchmarks write them.
const maxFileSize = 256 << 20

func tooLarge(name string, limit int64) error {
	return fmt.Errorf("%s: a result file holds at most %d MiB; split it, or keep only the lines that you need", name, limit>>20)
}

// Load reads the rows that filter chooses from files of JSON lines or CSV. The name "-" stands for
// stdin. It is an error if a file has no rows, or if none has any that is chosen.
func Load(names []string, stdin io.Reader, filter Filter) ([]*File, error) {
	chosen, err := filter.conditions()
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if info, err := os.Stat(name); name != "-" && err == nil && info.Size() > maxFileSize {
			return nil, tooLarge(name, maxFileSize)
		}
	}
	files := make([]*File, len(names))
	for i, name := range names {
		f := &File{Name: name}
		take := func(r *bench.Row) {
			if chosen.choose(r) {
				f.Add(r)
			}
		}
		switch {
		case name != "-":
			err = parseFile(name, take)
		case slices.Contains(names[:i], name):
			err = errors.New("standard input (-) can be read only once")
		default:
			f.Name = "stdin"
			err = parseStream(f.Name, stdin, maxFileSize, take)
		}
		if err != nil {
			return nil, err
		}
		files[i] = f
	}
	if err := chosen.unmet(); err != nil {
		return nil, err
	}
	return files, nil
}

func parseFile(name string, take func(*bench.Row)) (err error) {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	info, err := file.Stat()
	switch {
	case err != nil:
		return err
	case !info.Mode().IsRegular() || info.Size() == 0: // some file systems give no size
		return parseStream(name, file, maxFileSize, take)
	case info.Size() > maxFileSize:
		return tooLarge(name, maxFileSize)
	}
	return parse(name, io.LimitReader(file, info.Size()), take) // whatever is appended meanwhile
}

// parseStream is parse for input of unknown size. It reads all of it first, which is far quicker than
// parsing, so that too much is refused at once. Each block is freed as soon as it has been parsed.
func parseStream(name string, r io.Reader, limit int64, take func(*bench.Row)) error {
	const blockSize = 256 << 10
	var blocks []io.Reader
	for size := int64(0); ; {
		block := make([]byte, blockSize)
		n, err := io.ReadFull(r, block)
		blocks, size = append(blocks, bytes.NewReader(block[:n])), size+int64(n)
		switch {
		case size > limit:
			return tooLarge(name, limit)
		case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
			return parse(name, io.MultiReader(blocks...), take)
		case err != nil:
			return fmt.Errorf("%s: %w", name, err)
		}
	}
}
