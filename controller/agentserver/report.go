package agentserver

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"panacea/internal/agentclient"
	"panacea/internal/fleet"
	"panacea/internal/wire"
)

// The limits of a report. Free text is truncated; any other violation rejects the report.
const (
	maxFeatures      = 128
	maxLabelLength   = 128
	maxAddressLength = 300
	maxTextLength    = 1024
	// maxValue is above any real limit, and far enough below overflow to square and sum.
	maxValue = 1e30
)

// noticeCodes are those that an agent may report.
var noticeCodes = []fleet.NoticeCode{
	fleet.NoticeUnmeasuredRuntime, fleet.NoticeHeapAboveLimit, fleet.NoticeSharedLimit,
}

var phases = []wire.Phase{wire.Running, wire.Busy, wire.Exited, wire.Stopped}

// decodeReport returns a report that is safe to store, show and compute with. Unknown fields are
// ignored, so that agents may be upgraded first.
func decodeReport(data []byte) (wire.Report, error) {
	if len(data) > agentclient.MaxMessage {
		return wire.Report{}, fmt.Errorf("the report exceeds %d bytes", agentclient.MaxMessage)
	}
	var r struct {
		wire.Report
		// A fixed-size array bounds the memory that decoding allocates; a slice would not.
		Instances [wire.MaxInstances + 1]*wire.Instance `json:"instances"`
	}
	if err := json.Unmarshal(data, &r); err != nil {
		return wire.Report{}, fmt.Errorf("%.200s", err.Error())
	}
	if r.Instances[wire.MaxInstances] != nil {
		return wire.Report{}, fmt.Errorf("the report has more than %d instances", wire.MaxInstances)
	}
	if !isLabel(r.Session, maxLabelLength) {
		return wire.Report{}, fmt.Errorf("invalid session ID %.80q", r.Session)
	}
	report, seen := r.Report, map[string]bool{}
	for _, instance := range &r.Instances {
		if instance == nil {
			continue
		}
		if err := checkInstance(instance); err != nil {
			return wire.Report{}, fmt.Errorf("instance %.80q: %w", instance.Name, err)
		}
		if seen[instance.Name] {
			return wire.Report{}, fmt.Errorf("instance %q appears twice", instance.Name)
		}
		seen[instance.Name] = true
		report.Instances = append(report.Instances, *instance)
	}
	return report, nil
}

func checkInstance(in *wire.Instance) error {
	if err := errors.Join(fleet.CheckName(in.Name), fleet.CheckName(in.Pool)); err != nil {
		return err
	}
	switch {
	case !isLabel(in.Type, maxLabelLength):
		return fmt.Errorf("%.80q is not an instance type", in.Type)
	case !slices.Contains(phases, in.Phase):
		return fmt.Errorf("%.80q is not a phase", in.Phase)
	case !slices.Contains([]fleet.Health{"", fleet.Unchecked, fleet.Healthy, fleet.Unhealthy}, in.Health):
		return fmt.Errorf("%.80q is not a health state", in.Health)
	case in.Address != "" && !isAddress(in.Address):
		return fmt.Errorf("%.80q is not a host:port", in.Address)
	}
	in.Problem, in.HealthError = sanitizeText(in.Problem), sanitizeText(in.HealthError)
	sanitizeFindings(&in.Findings)
	if end := in.LastEnd; end != nil {
		end.Detail, end.Evidence = sanitizeText(end.Detail), sanitizeText(end.Evidence)
	}
	if in.Sample == nil {
		return nil
	}
	return checkSample(in.Sample)
}

func sanitizeFindings(f *fleet.Findings) {
	f.Notices = slices.DeleteFunc(f.Notices[:min(len(f.Notices), len(noticeCodes))], func(n fleet.Notice) bool {
		return !slices.Contains(noticeCodes, n.Code)
	})
	for i := range f.Notices {
		f.Notices[i].Message = sanitizeText(f.Notices[i].Message)
	}
	f.ChildFailures.Count, f.ChildFailures.Detail = max(f.ChildFailures.Count, 0), sanitizeText(f.ChildFailures.Detail)
}

func checkSample(s *fleet.Sample) error {
	if year := s.Time.Year(); year < 1970 || year > 2200 {
		return fmt.Errorf("the sample's year %d is out of range", year)
	}
	if len(s.Features) > maxFeatures {
		return fmt.Errorf("the sample has more than %d features", maxFeatures)
	}
	for name, value := range s.Features {
		if name == "" || !isLabel(name, maxLabelLength) {
			return fmt.Errorf("invalid feature name %.80q", name)
		}
		if math.Abs(value) > maxValue {
			delete(s.Features, name)
		}
	}
	for i := range s.Use {
		use := &s.Use[i]
		use.Used, use.Limit, use.Source = sanitizeReading(use.Used), sanitizeReading(use.Limit), sanitizeText(use.Source)
	}
	s.CPUPercent, s.RequestsPerSecond = sanitizeReading(s.CPUPercent), sanitizeReading(s.RequestsPerSecond)
	return nil
}

// sanitizeReading returns an unknown reading if r is out of range. r may come from a service's own
// metrics, so it must not cause the whole report to be rejected.
func sanitizeReading(r fleet.Reading) fleet.Reading {
	if r.Value < 0 || r.Value > maxValue {
		return fleet.Reading{}
	}
	return r
}

func isLabel(text string, limit int) bool {
	return len(text) <= limit && !strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' })
}

// isAddress is strict because an address reaches HAProxy's command line.
func isAddress(address string) bool {
	host, port, err := net.SplitHostPort(address)
	if err != nil || len(address) > maxAddressLength {
		return false
	}
	_, err = strconv.ParseUint(port, 10, 16)
	return err == nil && !strings.ContainsFunc(host, func(r rune) bool {
		return r > '~' || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune(".-_:%", r)
	})
}

// sanitizeText truncates text to maxTextLength bytes, and replaces non-printable characters with spaces.
func sanitizeText(text string) string {
	if len(text) > maxTextLength {
		text = strings.ToValidUTF8(text[:maxTextLength-len("…")], "") + "…"
	}
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
}
