package haproxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
)

var errReloaded = errors.New("HAProxy is reloading")

// A worker is one HAProxy process, as last read. After a reload an old worker finishes the
// requests it holds; it can still be read, but takes no commands.
type worker struct {
	pid string
	old bool
	// needsBaseline means that the counters of this reading are not new traffic.
	needsBaseline bool
	stats
	session *session
	prefix  string
}

func (w *worker) execute(command string) (string, error) {
	return w.session.execute(w.prefix + command)
}

func (w *worker) readStats(backend string) error {
	reply, err := w.execute(formatShowStat(backend))
	switch {
	case err != nil:
		return err
	case reply == noSuchBackend && w.old:
		return nil
	case reply == noSuchBackend:
		return fmt.Errorf("no backend named %s", backend)
	}
	w.stats, err = parseStats(reply)
	return err
}

// A socket finds the workers of one HAProxy. A master lists them. A stats socket reaches only the
// newest, so the session with each is kept for as long as it has clients.
type socket struct {
	address, backend string
	tlsConfig        *tls.Config
	master           *session
	openWorkers      []*worker
}

// readWorkers returns every worker, the current one first. It fails if a reload comes in between.
// The caller may command the current worker until it calls release.
func (s *socket) readWorkers(ctx context.Context) ([]*worker, error) {
	if len(s.openWorkers) == 0 || s.openWorkers[0].old {
		opened, err := dial(ctx, s.address, s.tlsConfig)
		if err != nil {
			return nil, errors.Join(err, s.readOpenWorkers())
		}
		if opened.master {
			s.master = opened
			return s.readMaster()
		}
		s.openWorkers = slices.Insert(s.openWorkers, 0, &worker{session: opened})
	}
	err := s.readOpenWorkers()
	return s.openWorkers, err
}

func (s *socket) readMaster() ([]*worker, error) {
	reply, err := s.master.execute("show proc")
	if err != nil {
		return nil, err
	}
	current, old := parseProcesses(reply)
	if len(current) != 1 {
		return nil, fmt.Errorf("the master lists %d current workers, expected 1", len(current))
	}
	var workers []*worker
	for i, pid := range append(current, old...) {
		w := &worker{pid: pid, old: i > 0, session: s.master, prefix: "@!" + pid + " "}
		if err := w.readStats(s.backend); err != nil {
			return nil, err
		}
		workers = append(workers, w)
	}
	// A reload ends every session with the master, so an answer shows that there has been none.
	_, err = s.master.execute("show proc")
	return workers, err
}

func (s *socket) readOpenWorkers() error {
	var firstErr error
	s.openWorkers = slices.DeleteFunc(s.openWorkers, func(w *worker) bool {
		err := w.readStats(s.backend)
		info, infoErr := w.execute("show info")
		if !w.old {
			w.pid, w.old = parseInfoField(info, "Pid"), parseInfoField(info, "Stopping") == "1"
			if w.old {
				err = errReloaded
			}
		}
		// The session itself would keep an old worker alive.
		gone := infoErr != nil || w.old && parseInfoField(info, "CurrConns") == "0"
		if gone {
			w.session.close()
		}
		if firstErr == nil {
			firstErr = err
		}
		if firstErr == nil {
			firstErr = infoErr
		}
		return gone
	})
	return firstErr
}

// closeMasterSession closes the session with the master, which allows only ten.
func (s *socket) closeMasterSession() {
	if s.master != nil {
		s.master.close()
		s.master = nil
	}
}

func (s *socket) close() {
	for _, w := range s.openWorkers {
		w.session.close()
	}
}
