package apiserver

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"panacea/controller/api"
	"panacea/controller/metrics"
	"panacea/controller/pool"
	"panacea/controller/state"
	"panacea/controller/store"
	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/internal/testutil"
	"panacea/rejuvenation"
)

// slowStore blocks every write while isSlow is set, until resume is closed.
type slowStore struct {
	*store.Store
	isSlow       atomic.Bool
	blockedCount atomic.Int32
	resume       chan struct{}
}

func (s *slowStore) Apply(command state.Command) error {
	if s.isSlow.Load() {
		s.blockedCount.Add(1)
		<-s.resume
	}
	return s.Store.Apply(command)
}

func TestSlowDisk_BlocksNeitherStatusNorMetrics(t *testing.T) {
	h := newTestHandlers(t)
	disk := &slowStore{Store: h.Store, resume: make(chan struct{})}
	p := newTestPool(t, h, disk, "web", rejuvenation.Instance{ID: "vm/a", State: fleet.Active})
	configPath := filepath.Join(t.TempDir(), "controller.yaml")
	testutil.Must(t, os.WriteFile(configPath, []byte("site: test\npools: [{name: web, listen: ':80'}]"), 0o600))
	c, err := config.LoadController(configPath)
	testutil.Must(t, err)
	p.Start(pool.Settings{Config: c.Pools[0]})
	defer p.Stop()
	h.Pools.Replace(map[string]*pool.Pool{"web": p})

	// Block the pool's goroutine, and the lock on what it has learned, in a write each.
	disk.isSlow.Store(true)
	resumeDisk := sync.OnceFunc(func() { close(disk.resume) })
	defer resumeDisk()
	writeErrors := make(chan error, 2)
	go func() { writeErrors <- p.ResetLearning("") }()
	go func() {
		_, err := p.Execute(pool.Command{Action: pool.Hold, Duration: time.Hour})
		writeErrors <- err
	}()
	testutil.WaitUntil(t, 10*time.Second, "two writes are blocked", func() bool { return disk.blockedCount.Load() >= 2 })

	var status api.Status
	var statusErr error
	var isDone atomic.Bool
	response := httptest.NewRecorder()
	go func() {
		status, statusErr = h.getStatus(t.Context(), api.PoolQuery{})
		metrics.Handler(h.collectMetrics).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		isDone.Store(true)
	}()
	testutil.WaitUntil(t, 10*time.Second, "status and metrics have responded", isDone.Load)
	testutil.Must(t, statusErr)
	if web := status.Pools[0]; len(web.Instances) != 1 || web.Hold != nil {
		t.Errorf("status %+v, expected one instance and no hold before it is stored", web)
	}
	if body := response.Body.String(); !strings.Contains(body, `id="vm/a"`) {
		t.Errorf("metrics have no series for vm/a:\n%s", body)
	}

	resumeDisk()
	testutil.Must(t, errors.Join(<-writeErrors, <-writeErrors))
	if convertPool(p.Snapshot()).Hold == nil {
		t.Error("status has no hold after it is stored")
	}
}
