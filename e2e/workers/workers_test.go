//go:build e2e

// Package workers tests `panaceactl run --worker` against real job queues on Redis.
package workers

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"panacea/e2e/harness"
	"panacea/internal/fleet"
	"panacea/internal/lab/testenv"
)

const (
	python         = "/usr/bin/python3"
	jobCount       = 200
	memoryLimitMiB = 150
)

// jobsModule has a job that leaks 4 MiB a second, and kills its process at memoryLimitMiB as the kernel would.
const jobsModule = `import os, signal, time
retained = []

def record(event, index):
    with open(os.environ["LEDGER"], "a") as ledger:
        ledger.write(f"{event} {index}\n")

def run_job(index):
    record("started", index)
    for _ in range(4):
        retained.append(b"x" * (1 << 20))
        time.sleep(0.25)
    if len(retained) > %d:
        os.kill(os.getpid(), signal.SIGKILL)
    record("finished", index)
`

const celeryModule = `import celery, jobs, os
app = celery.Celery(broker=os.environ["REDIS_URL"])
run_job = app.task(jobs.run_job)
`

func TestWorker_LosesNoJob(t *testing.T) {
	for name, c := range map[string]struct {
		command []string
		enqueue string
		// leaks is false for RQ's default worker, which forks for each job.
		leaks bool
	}{
		"Celery": {
			[]string{python, "-m", "celery", "--app", "tasks", "worker", "--concurrency", "1"},
			"import tasks\nfor index in range(%d): tasks.run_job.delay(index)", true,
		},
		"RQ": {
			[]string{"sh", "-c", `rq worker --url "$REDIS_URL"; echo exited`},
			"import os, redis, rq\nqueue = rq.Queue(connection=redis.from_url(os.environ['REDIS_URL']))\nfor index in range(%d): queue.enqueue('jobs.run_job', index)", false,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := harness.New(t)
			h.RequirePrograms("redis-server", "rq", python)
			port := h.AllocatePorts(1)
			h.Env = append(h.Env, "REDIS_URL=redis://"+testenv.Loopback(port))
			h.Start("redis", "redis-server", "--bind", "127.0.0.1", "--port", fmt.Sprint(port), "--save", "")
			h.WaitForListener(testenv.Loopback(port))
			h.WriteFile("jobs.py", fmt.Sprintf(jobsModule, memoryLimitMiB))
			h.WriteFile("tasks.py", celeryModule)
			h.Exec(python, "-c", fmt.Sprintf(c.enqueue, jobCount))

			run := &testenv.Site{Name: "run", API: h.AllocateAddress(), DataDir: h.Path("run")}
			run.Controller = h.Start("run", slices.Concat([]string{
				h.Bin("panaceactl"), "run", "--worker", "--memory-limit", fmt.Sprint(memoryLimitMiB+50, "MiB"), "--api", run.API,
				"--data-dir", run.DataDir, "--",
			}, c.command)...)
			site := h.Attach(run)
			settled := site.WaitUntilSettled("")
			for _, instance := range settled.Instances {
				if instance.State == fleet.Standby {
					t.Errorf("%s is a running standby", instance.ID)
				}
			}
			if !c.leaks {
				site.MustRunCtl("rejuvenate", "app", "--wait", "--timeout", "1m")
			}
			site.WaitForRejuvenations("", 1, 2*time.Minute)
			run.Controller.Signal(syscall.SIGTERM)
			if code := run.Controller.ExitCode(); code != 0 {
				t.Errorf("run exited with status %d", code)
			}

			ledger, err := os.ReadFile(h.Ledger)
			h.Must(err)
			startedCount, finishedCount := strings.Count(string(ledger), "started"), strings.Count(string(ledger), "finished")
			t.Logf("%d jobs started, %d finished", startedCount, finishedCount)
			if finishedCount == 0 || finishedCount != startedCount {
				t.Errorf("%d jobs started, but %d finished", startedCount, finishedCount)
			}
		})
	}
}
