package simulate

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Limits on a trace, far above real ones.
const (
	MaxRows  = 2_000_000
	maxBytes = 256 << 20
	// maxValue is in seconds, and admits Unix times.
	maxValue = 10_000_000_000
	// maxPreamble is how many title lines may stand above the header.
	maxPreamble = 20
)

// columns are the ones that a trace needs, in the order of Job's fields.
var columns = []string{"submit_s", "gpus", "requested_s", "actual_s"}

var (
	plainNumber = regexp.MustCompile(`^\+?\d+([.,]\d*)?([eE][+-]?\d+)?$`)
	// groupedOrDecimal is a thousand and more in one locale, and a fraction in another.
	groupedOrDecimal = regexp.MustCompile(`^[1-9]\d{0,2}[.,]\d{3}$`)
)

// ReadTrace reads a CSV file with the columns submit_s, gpus, requested_s and
// actual_s, in any order and among any others.
func ReadTrace(r io.Reader) ([]Job, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxBytes {
		return nil, fmt.Errorf("the trace is larger than %d MiB", maxBytes>>20)
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	header, err := findHeader(text)
	if err != nil {
		return nil, err
	}
	reader := newReader(text[header.end:], header.separator)
	var jobs []Job
	for {
		record, err := reader.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, fmt.Errorf("below the header: %w", err)
		}
		if strings.TrimSpace(strings.Join(record, "")) == "" {
			continue
		}
		job, err := header.parse(record)
		if err != nil {
			line, _ := reader.FieldPos(0)
			return nil, fmt.Errorf("line %d: %w", header.line+line, err)
		}
		if jobs = append(jobs, job); len(jobs) > MaxRows {
			return nil, fmt.Errorf("the trace has more than %d rows", MaxRows)
		}
	}
	if len(jobs) == 0 {
		return nil, errors.New("the trace has a header but no rows")
	}
	return jobs, nil
}

func newReader(text string, separator rune) *csv.Reader {
	reader := csv.NewReader(strings.NewReader(text))
	reader.Comma, reader.FieldsPerRecord, reader.ReuseRecord = separator, -1, true
	reader.TrimLeadingSpace = separator != '\t'
	return reader
}

type header struct {
	separator rune
	// fields holds the position of each of columns, and width the count of all.
	fields []int
	width  int
	// line and end are the header's line number and the offset after it.
	line, end int
}

func findHeader(text string) (header, error) {
	h := header{}
	missing := columns
	for line := range strings.Lines(text) {
		if h.line, h.end = h.line+1, h.end+len(line); h.line > maxPreamble {
			break
		}
		for _, h.separator = range ",;\t|" {
			names, _ := newReader(line, h.separator).Read() // A line that is not CSV is not the header.
			for i, name := range names {
				names[i] = strings.Join(strings.Fields(strings.ToLower(name)), "_")
			}
			var absent []string
			h.fields, h.width = nil, len(names)
			for _, column := range columns {
				i := slices.Index(names, column)
				if i < 0 {
					absent = append(absent, column)
				} else if slices.Contains(names[i+1:], column) {
					return h, fmt.Errorf("line %d: the column %s appears twice", h.line, column)
				}
				h.fields = append(h.fields, i)
			}
			if absent == nil {
				return h, nil
			}
			if len(absent) < len(missing) {
				missing = absent
			}
		}
	}
	return h, fmt.Errorf("no header with %s; a trace begins with the line submit_s,user,gpus,requested_s,actual_s", strings.Join(missing, ", "))
}

func (h header) parse(record []string) (Job, error) {
	if len(record) > h.width && strings.TrimSpace(strings.Join(record[h.width:], "")) != "" {
		return Job{}, fmt.Errorf("%d fields, but the header has %d", len(record), h.width)
	}
	var values [4]float64
	for i, field := range h.fields {
		if field >= len(record) || strings.TrimSpace(record[field]) == "" {
			return Job{}, fmt.Errorf("%s is empty", columns[i])
		}
		text := strings.TrimSpace(record[field])
		if groupedOrDecimal.MatchString(text) {
			return Job{}, fmt.Errorf("%s is %q, which could be a fraction or thousands; write whole numbers without separators", columns[i], text)
		}
		value, err := strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64)
		if err != nil || !plainNumber.MatchString(text) || value > maxValue {
			return Job{}, fmt.Errorf("%s is %q; it must be a number from 0 to %d, without separators or units", columns[i], text, int64(maxValue))
		}
		values[i] = value
	}
	gpus := values[1]
	if gpus < 1 || gpus != math.Trunc(gpus) || gpus > math.MaxInt32 {
		return Job{}, fmt.Errorf("gpus is %v; it must be a whole number, 1 or more", gpus)
	}
	if values[2] == 0 {
		return Job{}, errors.New("requested_s is 0; a request needs a length")
	}
	return Job{Submit: int64(math.Round(values[0])), GPUs: int(gpus), Requested: int64(math.Ceil(values[2])), Actual: int64(math.Ceil(values[3]))}, nil
}
