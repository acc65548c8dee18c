// Package ranked merges the output of a gang's ranks.
package ranked

import (
	"bytes"
	"fmt"
	"io"
	"sync"
)

// longestLine is how much of a line is held back before it is broken.
const longestLine = 64 << 10

// Writer marks each line with its rank, and keeps ranks' lines whole.
type Writer struct {
	w      io.Writer
	mu     *sync.Mutex
	prefix string
	held   []byte
}

// NewWriter returns one rank's writer. All the ranks that share w share mu.
func NewWriter(w io.Writer, mu *sync.Mutex, rank int) *Writer {
	return &Writer{w: w, mu: mu, prefix: fmt.Sprintf("[%d] ", rank)}
}

func (p *Writer) Write(data []byte) (int, error) {
	p.held = append(p.held, data...)
	end := bytes.LastIndexByte(p.held, '\n') + 1
	if end == 0 && len(p.held) > longestLine {
		p.held, end = append(p.held, '\n'), len(p.held)+1
	}
	var marked []byte
	for line := range bytes.Lines(p.held[:end]) {
		marked = append(append(marked, p.prefix...), line...)
	}
	p.held = append(p.held[:0], p.held[end:]...)
	p.mu.Lock()
	defer p.mu.Unlock()
	_, err := p.w.Write(marked)
	return len(data), err
}

// Flush writes a last line that has no end.
func (p *Writer) Flush() {
	if len(p.held) > 0 {
		_, _ = p.Write([]byte{'\n'}) // An earlier write has reported the fault.
	}
}
