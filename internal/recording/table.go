package recording

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Files that exceed these limits are rejected.
const (
	MaxBytes   = 256 << 20
	MaxRows    = 4_000_000
	MaxRuns    = 100_000
	MaxColumns = 256

	// maxLineBytes bounds a row, since the CSV reader needs 40 bytes for each of its cells.
	maxLineBytes = 1 << 20

	// maxHeaderOffset is the number of lines searched for the header.
	maxHeaderOffset = 50
	separators      = ",;\t|"
)

// table is a CSV file whose header has been found.
type table struct {
	text         []byte // from the header on
	separator    rune
	headerOffset int // lines above the header
	columnCount  int
	header       []string // as written
	names        []string // canonical, or as written for a further column
}

func readFile[T any](path string, read func(io.Reader) (T, error)) (T, error) {
	file, err := os.Open(path)
	if err != nil {
		var none T
		return none, err
	}
	defer file.Close()
	value, err := read(file)
	if err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return value, err
}

func readTable(r io.Reader) (*table, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), MaxBytes+1))
	switch {
	case err != nil:
		return nil, err
	case len(text) > MaxBytes:
		return nil, fmt.Errorf("the file is larger than %d MiB: split it by run", MaxBytes>>20)
	case len(bytes.TrimSpace(text)) == 0:
		return nil, errors.New("the file is empty")
	}
	if !bytes.Contains(text, []byte("\n")) {
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	for above, rest := 0, text; above < maxHeaderOffset && len(rest) > 0; above++ {
		line, next, _ := bytes.Cut(rest, []byte("\n"))
		if len(line) > maxLineBytes {
			return nil, fmt.Errorf("line %d is longer than %d MiB", above+1, maxLineBytes>>20)
		}
		for _, separator := range separators {
			t := &table{text: rest, separator: separator, headerOffset: above}
			if t.parseHeader(line) {
				return t, t.checkHeader()
			}
		}
		rest = next
	}
	first, _, _ := bytes.Cut(bytes.TrimSpace(text), []byte("\n"))
	return nil, fmt.Errorf("found no CSV header with a time column and a measurement such as memory_bytes or requests_per_second; the file begins %.100q", first)
}

func (t *table) newCSVReader(text io.Reader) *csv.Reader {
	reader := csv.NewReader(text)
	reader.Comma, reader.FieldsPerRecord, reader.ReuseRecord = t.separator, -1, true
	reader.TrimLeadingSpace = t.separator != '\t'
	return reader
}

func (t *table) parseHeader(line []byte) bool {
	cells, err := t.newCSVReader(bytes.NewReader(line)).Read()
	if err != nil {
		return false
	}
	// One cell past the limit lets checkHeader refuse the header.
	t.columnCount = len(cells)
	for _, cell := range cells[:min(len(cells), MaxColumns+1)] {
		cell = unescapeText(strings.TrimSpace(cell))
		t.header, t.names = append(t.header, cell), append(t.names, canonicalizeHeader(cell))
	}
	for _, alias := range aliases {
		missing := t.findColumn(alias.to) < 0
		for i, header := range t.header {
			if missing && normalizeName(stripLabels(header)) == normalizeName(alias.from) {
				t.names[i] = alias.to
			}
		}
	}
	return t.findColumn(timeColumn) >= 0 && slices.ContainsFunc(measures,
		func(m measure) bool { return !m.isLimit && t.findColumn(m.name) >= 0 })
}

func (t *table) checkHeader() error {
	if len(t.names) > MaxColumns {
		return fmt.Errorf("the header has %d columns; the maximum is %d", t.columnCount, MaxColumns)
	}
	for i, name := range t.names {
		if name != "" && t.findColumn(name) != i {
			return fmt.Errorf("line %d: the header has two %.80q columns: keep one, or give each instance its own rows and run", t.headerOffset+1, name)
		}
	}
	return nil
}

func (t *table) findColumn(name string) int { return slices.Index(t.names, name) }

// errStopIteration ends forEachRow early.
var errStopIteration = errors.New("iteration stopped")

// forEachRow visits each row of data, trimmed and as wide as the header. It skips empty rows,
// notes, repeated headers and a row of units under the header.
func (t *table) forEachRow(visit func(line int, cells []string) error) error {
	limited := &io.LimitedReader{R: bytes.NewReader(t.text)}
	reader, rows, line := t.newCSVReader(limited), 0, 0
	previousLabel := ""
	for {
		// The reader skips empty lines within one call, so the limit starts after them.
		unread := t.text[reader.InputOffset():]
		limited.N = int64(len(unread)-len(bytes.TrimLeft(unread, "\r\n"))) + maxLineBytes
		cells, err := reader.Read()
		if limited.N == 0 {
			return fmt.Errorf("the row after line %d is longer than %d MiB: look for an unclosed quote", line, maxLineBytes>>20)
		}
		if errors.Is(err, io.EOF) {
			break
		}
		if parse, ok := errors.AsType[*csv.ParseError](err); ok {
			return fmt.Errorf("line %d: %w", t.headerOffset+parse.StartLine, parse.Err)
		}
		line, _ = reader.FieldPos(0)
		for i, cell := range cells {
			cells[i] = strings.TrimSpace(cell)
		}
		if line == 1 || t.isFiller(cells) || rows == 0 && isUnitsRow(cells) {
			continue
		}
		line += t.headerOffset
		if isSummaryRow(cells[0], previousLabel, t.text[reader.InputOffset():]) {
			continue
		}
		previousLabel = cells[0]
		rows++
		if rows > MaxRows {
			return fmt.Errorf("the file has more than %d rows: split it by run", MaxRows)
		}
		if cells, err = t.normalizeRowWidth(cells); err == nil {
			err = visit(line, cells)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", line, err)
		}
	}
	if rows == 0 {
		return errors.New("the file has a header but no rows")
	}
	return nil
}

var summaryLabels = []string{"total", "totals", "grand total", "sum", "average", "mean"}

// isSummaryRow recognizes a spreadsheet's totals: the file's last row, with a first cell such as
// "Total" that the row before it does not share.
func isSummaryRow(label, previousLabel string, remainingText []byte) bool {
	return previousLabel != "" && label != previousLabel &&
		slices.Contains(summaryLabels, strings.ToLower(strings.TrimSuffix(label, ":"))) &&
		len(bytes.TrimLeft(remainingText, separators+" \r\n")) == 0
}

func isNonEmpty(cell string) bool { return cell != "" }

func (t *table) isFiller(cells []string) bool {
	at := t.findColumn(timeColumn)
	return !slices.ContainsFunc(cells, isNonEmpty) ||
		len(cells) == 1 && !strings.ContainsAny(cells[0], separators) ||
		strings.HasPrefix(cells[0], "#") && !slices.ContainsFunc(cells[1:], isNonEmpty) ||
		at < len(cells) && cells[at] == t.header[at]
}

// isUnitsRow distinguishes a row such as "s,bytes,%" from data, which has digits in its time at least.
func isUnitsRow(cells []string) bool {
	return !slices.ContainsFunc(cells, func(cell string) bool { return strings.ContainsAny(cell, "0123456789") })
}

// normalizeRowWidth allows a row to omit only its last cell, such as the event: a row truncated by a full disk would
// yield a wrong number.
func (t *table) normalizeRowWidth(cells []string) ([]string, error) {
	width := len(t.names)
	if last := t.names[width-1]; len(cells) == width-1 && (last == eventColumn || last == "") {
		return append(cells, ""), nil
	}
	if len(cells) < width || slices.ContainsFunc(cells[width:], isNonEmpty) {
		return nil, fmt.Errorf("the row has %d cells but the header has %d", len(cells), width)
	}
	return cells[:width], nil
}
