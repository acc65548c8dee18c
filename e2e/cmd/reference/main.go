// Command reference writes the manual's two generated pages.
package main

import (
	"bytes"
	"io"
	"log"
	"os"
)

func main() {
	for file, write := range map[string]func(io.Writer) error{"docs/commands.md": writeCommands, "docs/policy.md": writePolicy} {
		var page bytes.Buffer
		if err := write(&page); err != nil {
			log.Fatal(err)
		}
		if err := os.WriteFile(file, page.Bytes(), 0o644); err != nil {
			log.Fatal(err)
		}
	}
}
