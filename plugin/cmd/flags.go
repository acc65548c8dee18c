package cmd

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubectl-gpu/kubectl-gpu/api/human"
)

// parsed is a flag that is checked as it is read.
type parsed struct {
	kind string
	set  func(string) error
}

func (p parsed) Set(text string) error { return p.set(text) }
func (p parsed) Type() string          { return p.kind }
func (parsed) String() string          { return "" }

func addFlag[T any](cmd *cobra.Command, into *T, name, shorthand, kind, usage string, parse func(string) (T, error)) {
	cmd.Flags().VarP(parsed{kind, func(text string) (err error) {
		*into, err = parse(text)
		return err
	}}, name, shorthand, usage)
}

func parseHours(text string) (time.Duration, error) { return human.ParseDuration(text, time.Hour) }

// addDurationFlags adds --hours and --duration, which differ in what a bare number means.
func addDurationFlags(cmd *cobra.Command, into *time.Duration, what string) {
	addFlag(cmd, into, "hours", "", "H", what+", in hours (4, 0.5)", parseHours)
	addFlag(cmd, into, "duration", "", "D", what+", with a unit (90m, 1h30m, 2d)", func(text string) (time.Duration, error) { return human.ParseDuration(text, 0) })
	cmd.MarkFlagsMutuallyExclusive("hours", "duration")
}

func parseCount(text string) (int, error) {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || n < 1 {
		return 0, fmt.Errorf("give a whole number, 1 or more")
	}
	return n, nil
}

// oneOf returns a parser that takes one of some words, in any case.
func oneOf[T ~string](words ...T) func(string) (T, error) {
	return func(text string) (T, error) {
		names := make([]string, len(words))
		for i, word := range words {
			if names[i] = string(word); strings.EqualFold(strings.TrimSpace(text), string(word)) {
				return word, nil
			}
		}
		return "", fmt.Errorf("give one of: %s", strings.Join(names, ", "))
	}
}

// allRanks is the value of --rank all.
const allRanks = -1

func addRankFlag(cmd *cobra.Command, into *int) {
	addFlag(cmd, into, "rank", "", "R|all", "which member of a gang (default 0)", func(text string) (int, error) {
		if strings.EqualFold(strings.TrimSpace(text), "all") {
			return allRanks, nil
		}
		rank, err := strconv.Atoi(strings.TrimSpace(text))
		if err != nil || rank < 0 {
			return 0, fmt.Errorf("give a rank from 0, or all")
		}
		return rank, nil
	})
}
