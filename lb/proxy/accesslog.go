package proxy

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	logDelay = 100 * time.Millisecond
	// maxLogBacklog is how far the disk may fall behind before lines are dropped in place of requests being delayed.
	maxLogBacklog = 8 << 20
)

// accessLog writes lines in batches, off the request path.
type accessLog struct {
	server  *Server
	handler slog.Handler
	dropped atomic.Uint64

	mu      sync.Mutex
	backlog []byte

	fileMu sync.Mutex
	file   *os.File
}

func openAccessLog(path string) (*os.File, error) {
	if path == "-" {
		return os.Stdout, nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
	if err != nil {
		return nil, fmt.Errorf("access_log: %w", err)
	}
	return file, nil
}

func closeAccessLog(file *os.File) {
	if file != nil && file != os.Stdout {
		file.Close()
	}
}

// reopenLogs moves each log to a newly opened file, which is what lets a reload rotate it.
func (s *Server) reopenLogs(files map[string]*os.File) {
	logs := map[string]*accessLog{}
	for path, l := range s.logs {
		l.switchTo(files[path])
		if files[path] != nil {
			logs[path] = l
		}
	}
	for path, file := range files {
		if logs[path] == nil {
			l := &accessLog{server: s, file: file}
			l.handler, logs[path] = slog.NewJSONHandler(l, nil), l
		}
	}
	s.logs = logs
}

func (l *accessLog) switchTo(file *os.File) {
	l.flush()
	l.fileMu.Lock()
	defer l.fileMu.Unlock()
	closeAccessLog(l.file)
	l.file = file
}

// record leaves out the query, where secrets are often found.
func (l *accessLog) record(x *exchange) {
	line := slog.NewRecord(x.arrivedAt, slog.LevelInfo, "access", 0)
	line.AddAttrs(slog.String("pool", x.pool.name))
	if x.client.address.IsValid() {
		line.AddAttrs(slog.String("client", x.client.addressText))
	}
	if !x.client.tcp {
		path, _, _ := strings.Cut(x.request.Target, "?")
		line.AddAttrs(slog.String("method", x.request.Method), slog.String("host", x.request.Host),
			slog.String("path", path), slog.Int("status", x.response.Status))
	}
	if x.target != nil {
		line.AddAttrs(slog.String("target", x.target.ID))
	}
	line.AddAttrs(slog.Int64("bytes", x.responseBodyBytes), slog.Float64("ms", float64(time.Since(x.arrivedAt).Microseconds())/1000))
	_ = l.handler.Handle(context.Background(), line) // Write cannot fail
}

func (l *accessLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case len(l.backlog) >= maxLogBacklog:
		l.dropped.Add(1)
		return len(line), nil
	case len(l.backlog) == 0:
		time.AfterFunc(logDelay, l.flush)
	}
	l.backlog = append(l.backlog, line...)
	return len(line), nil
}

func (l *accessLog) flush() {
	l.fileMu.Lock()
	defer l.fileMu.Unlock()
	l.mu.Lock()
	lines := l.backlog
	l.backlog = nil
	l.mu.Unlock()
	if l.file == nil || len(lines) == 0 {
		return
	}
	_, err := l.file.Write(lines)
	if dropped := l.dropped.Swap(0); err != nil || dropped > 0 {
		l.server.logRateLimited("access log lines were lost", slog.Uint64("dropped", dropped), slog.Any("error", err))
	}
}
