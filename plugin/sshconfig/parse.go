package sshconfig

import "strings"

const (
	byteOrderMark = "\ufeff"
	blanks        = " \t\r\n\f"
)

// includeLine is an Include in an ssh_config.
type includeLine struct {
	// number counts lines from 1. block is the number of the Host or Match line above, or 0.
	number, block int
	patterns      []string
}

// parseIncludes returns the Include lines of an ssh_config, as OpenSSH's readconf.c reads them.
func parseIncludes(config string) []includeLine {
	var found []includeLine
	block := 0
	for i, line := range strings.Split(strings.TrimPrefix(config, byteOrderMark), "\n") {
		keyword, rest := cutKeyword(line)
		switch keyword {
		case "host", "match":
			block = i + 1
		case "include":
			found = append(found, includeLine{number: i + 1, block: block, patterns: splitArguments(rest)})
		}
	}
	return found
}

// cutKeyword returns a line's first word, in lower case, and what follows the blanks or "=" after it.
func cutKeyword(line string) (keyword, rest string) {
	line = strings.Trim(line, blanks)
	end := strings.IndexAny(line, blanks+"=")
	if end < 0 {
		end = len(line)
	}
	keyword = strings.ToLower(strings.Trim(line[:end], `"`))
	rest = strings.TrimLeft(line[end:], blanks)
	return keyword, strings.TrimPrefix(rest, "=")
}

// splitArguments returns nothing if a quote is left open. Unlike a shell, ssh keeps
// a backslash before an ordinary character, as in a Windows path.
func splitArguments(text string) []string {
	var words []string
	var word []byte
	var quote byte
	endWord := func() {
		if len(word) > 0 {
			words = append(words, string(word))
		}
		word = nil
	}
	for i := 0; i < len(text); i++ {
		c := text[i]
		switch {
		case c == '\\' && i+1 < len(text) && isEscapable(text[i+1], quote):
			i++
			word = append(word, text[i])
		case quote != 0 && c == quote:
			quote = 0
		case quote != 0:
			word = append(word, c)
		case c == '"' || c == '\'':
			quote = c
		case c == ' ' || c == '\t':
			endWord()
		case c == '#' && len(word) == 0:
			return words
		default:
			word = append(word, c)
		}
	}
	if quote != 0 {
		return nil
	}
	endWord()
	return words
}

func isEscapable(c, quote byte) bool {
	return c == '"' || c == '\'' || c == '\\' || c == ' ' && quote == 0
}
