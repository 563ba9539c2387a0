package haproxy

import (
	"encoding/csv"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// adminState is a server's administrative state, as `set server` spells it.
type adminState string

const (
	stateReady adminState = "ready"
	stateDrain adminState = "drain"
	stateMaint adminState = "maint"
)

// A statsRow is a server, or the whole backend, in one worker's `show stat`.
type statsRow struct {
	name    string
	address netip.AddrPort
	state   adminState
	// up means that HAProxy would send it new requests.
	up, cookie       bool
	isHTTP           bool
	weight           int
	inFlight, queued int
	counters
	// meanMillis is HAProxy's sliding mean of the time to a response.
	meanMillis float64
}

type counters struct {
	started, finished, connectErrors, responseErrors, retries uint64
	// responses and serverErrors count response headers: all, and those with a 5xx status.
	responses, serverErrors, clientAborts uint64
}

// subtract returns c minus before. Counters that decreased were cleared, and count from zero.
func (c counters) subtract(before counters) counters {
	if c.started < before.started {
		return c
	}
	increase := func(now, then uint64) uint64 { return now - min(now, then) }
	return counters{
		increase(c.started, before.started), increase(c.finished, before.finished), increase(c.connectErrors,
			before.connectErrors),
		increase(c.responseErrors, before.responseErrors), increase(c.retries, before.retries),
		increase(c.responses, before.responses), increase(c.serverErrors,
			before.serverErrors), increase(c.clientAborts, before.clientAborts),
	}
}

type stats struct {
	backend statsRow
	servers []statsRow
}

// formatShowStat asks for the backend (2) and its servers (4), and not for a frontend of the same name.
func formatShowStat(backend string) string { return "show stat " + backend + " 6 -1" }

const noSuchBackend = "No such proxy."

func parseStats(reply string) (stats, error) {
	text, isTable := strings.CutPrefix(reply, "# ")
	table, err := csv.NewReader(strings.NewReader(text)).ReadAll()
	if !isTable || err != nil || len(table) == 0 {
		return stats{}, fmt.Errorf("show stat: %.200s", reply)
	}
	columns := map[string]int{}
	for i, name := range table[0] {
		columns[name] = i
	}
	for _, name := range []string{"svname", "type", "scur", "qcur", "stot", "status", "addr", "uweight"} {
		if _, found := columns[name]; !found {
			return stats{}, fmt.Errorf("show stat has no %s column: HAProxy 2.4 or later is needed", name)
		}
	}
	var s stats
	for _, cells := range table[1:] {
		cell := func(name string) string {
			if i, found := columns[name]; found {
				return cells[i]
			}
			return ""
		}
		switch cell("type") {
		case "1":
			s.backend = parseRow(cell)
		case "2":
			s.servers = append(s.servers, parseRow(cell))
		}
	}
	if s.backend.name == "" {
		return stats{}, errors.New("show stat lists no backend")
	}
	return s, nil
}

func parseRow(cell func(string) string) statsRow {
	number := func(name string) uint64 {
		n, _ := strconv.ParseUint(cell(name), 10, 63) // a cell that does not apply is empty
		return n
	}
	address, _ := netip.ParseAddrPort(cell("addr")) // a server on a Unix socket matches no instance
	r := statsRow{
		name: cell("svname"), address: address, state: stateReady, cookie: cell("cookie") != "",
		weight: int(number("uweight")), inFlight: int(number("scur")), queued: int(number("qcur")),
		meanMillis: float64(number("rtime")),
		started:    number("stot"), finished: number("stot") - min(number("stot"), number("scur")),
		connectErrors: number("econ"), responseErrors: number("eresp"), retries: number("wretr") + number("wredis"),
		isHTTP: cell("mode") == "http", serverErrors: number("hrsp_5xx"), clientAborts: number("cli_abrt"),
	}
	for _, class := range []string{"1xx", "2xx", "3xx", "4xx", "5xx", "other"} {
		r.responses += number("hrsp_" + class)
	}
	switch status := cell("status"); {
	case strings.HasPrefix(status, "MAINT"):
		r.state = stateMaint
	case strings.HasPrefix(status, "DRAIN") && r.weight > 0:
		r.state = stateDrain
	default:
		r.up = r.weight > 0 && (strings.HasPrefix(status, "UP") || status == "no check")
	}
	return r
}

// parseProcesses reads the master's `show proc`.
func parseProcesses(reply string) (current, old []string) {
	section := ""
	for line := range strings.Lines(reply) {
		fields := strings.Fields(line)
		switch {
		case strings.HasPrefix(line, "#"):
			section = strings.TrimSpace(line)
		case len(fields) == 0:
		case section == "# workers":
			current = append(current, fields[0])
		case section == "# old workers":
			old = append(old, fields[0])
		}
	}
	return current, old
}

// parseInfoField reads one line of `show info`.
func parseInfoField(reply, name string) string {
	_, rest, _ := strings.Cut(reply, "\n"+name+": ")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}
