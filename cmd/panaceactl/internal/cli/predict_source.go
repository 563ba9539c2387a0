package cli

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"panacea/internal/config"
	"panacea/internal/promrange"
	"panacea/internal/recording"
)

// A recordingSource is where predict reads from: a file, or a Prometheus server.
type recordingSource struct {
	promrange.Range
	last, step      config.Duration
	memoryLimit     config.Size
	queries         []string
	tokenFile, save string
}

func addSourceFlags(cmd *cobra.Command) *recordingSource {
	s, flags := &recordingSource{}, cmd.Flags()
	flags.StringVar(&s.URL, "prometheus", "", "read from the Prometheus server at this `URL`, instead of a recording")
	flags.StringVar(&s.Match, "match", "", "Prometheus: the service's `LABELS`, such as 'job=\"shop\"'")
	flags.TextVar(&s.last, "last", config.Duration(30*24*time.Hour), "Prometheus: how far back to read, as a `duration` such as 7d")
	flags.TimeVar(&s.Until, "until", time.Time{}, []string{time.RFC3339, time.DateOnly},
		"Prometheus: the `TIME` or UTC date at which the range ends (default now)")
	flags.TextVar(&s.step, "step", config.Duration(0),
		"Prometheus: the `duration` between samples; 0 spreads 10,000 over the range, at least 15s apart")
	flags.TextVar(&s.memoryLimit, "memory-limit", config.Size(0),
		"Prometheus: the `SIZE` at which an instance is killed, if no metric states it")
	flags.StringArrayVar(&s.queries, "query", nil, "Prometheus: `COLUMN=PROMQL` for a recording's column; may be repeated")
	flags.StringVar(&s.tokenFile, "prometheus-token-file", "", "Prometheus: a `FILE` with a bearer token")
	flags.StringVar(&s.Tenant, "prometheus-tenant", "", "Prometheus: the `ID` to send as X-Scope-OrgID, for Mimir or Cortex")
	flags.StringVar(&s.save, "save", "", "Prometheus: also write what was read to this `FILE`, as a recording")
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if s.URL != "" {
			return s.validate(args)
		}
		for _, name := range []string{"match", "last", "until", "step", "memory-limit", "query",
			"prometheus-token-file", "prometheus-tenant", "save"} {
			if flags.Changed(name) {
				return fmt.Errorf("--%s needs --prometheus", name)
			}
		}
		if len(args) != 1 {
			return errors.New("specify one recording, or --prometheus")
		}
		return nil
	}
	return s
}

func (s *recordingSource) validate(args []string) error {
	switch {
	case len(args) > 0:
		return errors.New("specify a recording or --prometheus, not both")
	case s.Match == "" && len(s.queries) == 0:
		return errors.New(`--prometheus needs --match, such as 'job="shop"', or --query`)
	}
	s.Queries = map[string]string{}
	if s.memoryLimit > 0 {
		s.Queries["memory_limit_bytes"] = fmt.Sprint(uint64(s.memoryLimit))
	}
	for _, pair := range s.queries {
		column, query, ok := strings.Cut(pair, "=")
		if !ok || column == "" || strings.ContainsAny(column, "{( ") {
			return fmt.Errorf("--query %.80q must begin with a column, as in memory_bytes=PROMQL", pair)
		}
		s.Queries[column] = query
	}
	return nil
}

func (s *recordingSource) readRecording(cmd *cobra.Command, args []string) (*recording.Packed, error) {
	if s.URL == "" {
		return recording.ReadPackedFile(args[0])
	}
	if s.tokenFile != "" {
		token, err := os.ReadFile(s.tokenFile)
		if err != nil {
			return nil, fmt.Errorf("read the Prometheus token: %w", err)
		}
		s.Token = strings.TrimSpace(string(token))
	}
	if s.Until.IsZero() {
		s.Until = time.Now().Truncate(time.Second)
	}
	s.From, s.Step = s.Until.Add(-s.last.Std()), s.step.Std()
	var file bytes.Buffer
	if err := s.Write(cmd.Context(), &file); err != nil {
		return nil, err
	}
	if s.save != "" {
		if err := writeFileAtomically(s.save, file.Bytes()); err != nil {
			return nil, err
		}
	}
	return recording.ReadPacked(&file)
}
