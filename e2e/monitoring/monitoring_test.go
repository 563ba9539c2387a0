//go:build e2e

// Package monitoring_test tests the metrics, alert rules, Grafana dashboard and webhooks against the real
// Prometheus and Alertmanager.
package monitoring_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"panacea/controller/api"
	"panacea/controller/metrics"
	"panacea/e2e/harness"
	"panacea/internal/lab"
)

const (
	rulesFile     = "../../deploy/prometheus/alerts.yaml"
	dashboardFile = "../../deploy/grafana/panacea.json"
)

func fetchBody(address, token string) (body string, status int) {
	request, _ := http.NewRequest(http.MethodGet, "http://"+address, nil)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := (&http.Client{Timeout: harness.DefaultTimeout}).Do(request)
	if err != nil {
		return err.Error(), 0
	}
	defer response.Body.Close()
	data, _ := io.ReadAll(response.Body)
	return string(data), response.StatusCode
}

func readFile(h *harness.Harness, path string) string {
	data, err := os.ReadFile(path)
	h.Must(err)
	return strings.TrimSpace(string(data))
}

func TestRules(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.RequirePrograms("promtool")
	tests, err := filepath.Abs(strings.Replace(rulesFile, ".yaml", "_test.yaml", 1))
	h.Must(err)
	h.Exec("promtool", "test", "rules", tests)
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(readFile(h, rulesFile), -1) {
		for _, file := range []string{tests, "../../docs/runbook.md"} {
			if !strings.Contains(readFile(h, file), alert[1]) {
				t.Errorf("%s is not in %s", alert[1], file)
			}
		}
	}
}

func TestPrometheusAndAlertmanager(t *testing.T) {
	t.Parallel()
	h := harness.New(t)
	h.RequirePrograms("promtool", "prometheus", "prometheus-alertmanager")
	listen, agentAddress, alertmanager := h.AllocateAddress(), h.AllocateAddress(), h.AllocateAddress()
	pools := fmt.Sprintf("pools: [{name: web, listen: %q, slo: 5s}]\n", listen)
	site := h.StartController("paris", pools)
	site.AddAgent("vm", fmt.Sprintf(
		"metrics_listen: %q\nmetrics_token_file: %q\ninstances: [{pool: web, port: %d, count: 2, memory_limit: 1GiB, process: {command: [%q, serve]}}]",
		agentAddress, filepath.Join(site.DataDir, api.ReadOnlyTokenFile), h.AllocatePorts(2), h.Bin("panacea-lab")))
	site.WaitUntilSettled("web")
	h.StartLoad(lab.Load{URL: "http://" + listen, Rate: lab.Steady(10)})

	// The webhook is added by a reload, and its receiver starts only after the crash.
	h.Must(site.WriteConfig(pools + fmt.Sprintf("webhooks: [{url: 'http://%s', format: alertmanager}]", alertmanager)))
	site.Controller.Signal(syscall.SIGHUP)
	h.WaitUntil(harness.DefaultTimeout, "the reload", func() bool {
		return strings.Contains(site.Controller.Output(), "reloaded")
	})
	h.Must(syscall.Kill(site.Pool("web").Instances[0].Run.PID, syscall.SIGKILL))
	h.WaitUntil(harness.DefaultTimeout, "a failed post", func() bool {
		return strings.Contains(site.Controller.Output(), "a webhook failed")
	})
	h.Start("alertmanager", "prometheus-alertmanager", "--web.listen-address", alertmanager, "--cluster.listen-address=",
		"--storage.path", h.Path("alerts"),
		"--config.file", h.WriteFile("alertmanager.yaml", "{route: {receiver: none}, receivers: [{name: none}]}"))
	h.WaitUntil(2*harness.DefaultTimeout, "the alert", func() bool {
		alerts, _ := fetchBody(alertmanager+"/api/v2/alerts", "")
		return strings.Contains(alerts, `"kind":"crashed"`) && strings.Contains(alerts, "exited unexpectedly")
	})

	known := checkMetricsEndpoints(h, site, agentAddress)
	for _, name := range regexp.MustCompile(`panacea_\w+`).FindAllString(readFile(h, rulesFile)+readFile(h, dashboardFile), -1) {
		if !slices.Contains(known, regexp.MustCompile(`_(sum|count|bucket)$`).ReplaceAllString(name, "")) {
			t.Errorf("there is no metric %s", name)
		}
	}
	checkDashboard(h, site)
}

// checkMetricsEndpoints returns the names of both daemons' metrics.
func checkMetricsEndpoints(h *harness.Harness, site *harness.Site, agent string) (known []string) {
	for _, family := range metrics.Families() {
		known = append(known, family.Name)
	}
	for _, address := range []string{site.API, agent} {
		page, status := fetchBody(address+"/metrics", readFile(h, filepath.Join(site.DataDir, api.ReadOnlyTokenFile)))
		if status != http.StatusOK || !strings.Contains(page, `pool="web"`) {
			h.T.Fatalf("%s/metrics: %d %s", address, status, page)
		}
		h.Exec("sh", "-c", `promtool check metrics <"$0"`, h.WriteFile("page", page))
		known = append(known, regexp.MustCompile(`panacea_agent_\w+`).FindAllString(page, -1)...)
		for _, path := range []string{"/healthz", "/readyz"} {
			if body, status := fetchBody(address+path, ""); status != http.StatusOK {
				h.T.Errorf("%s%s: %d %s", address, path, status, body)
			}
		}
		if _, status := fetchBody(address+"/metrics", ""); status != http.StatusUnauthorized {
			h.T.Errorf("%s/metrics with no token: %d", address, status)
		}
	}
	return known
}

func checkDashboard(h *harness.Harness, site *harness.Site) {
	prometheus := h.AllocateAddress()
	h.Start("prometheus", "prometheus", "--web.listen-address", prometheus, "--storage.tsdb.path", h.Path("tsdb"),
		"--config.file", h.WriteFile("prometheus.yaml",
			fmt.Sprintf("scrape_configs: [{job_name: panacea-controller, scrape_interval: 1s, authorization: {credentials_file: %q}, static_configs: [{targets: [%q]}]}]",
				filepath.Join(site.DataDir, api.ReadOnlyTokenFile), site.API)))
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	h.Must(json.Unmarshal([]byte(readFile(h, dashboardFile)), &dashboard))
	variables := strings.NewReplacer("$controller", ".*", "$pool", "web", "$__range", "1h", "$__rate_interval", "1m")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			// This site has no leak and no federation.
			mayBeEmpty := strings.Contains(target.Expr, "remaining") || strings.Contains(target.Expr, "federation")
			h.WaitUntil(2*harness.DefaultTimeout, target.Expr, func() bool {
				body, status := fetchBody(prometheus+"/api/v1/query?query="+url.QueryEscape(variables.Replace(target.Expr)), "")
				return status == http.StatusOK && (mayBeEmpty || strings.Contains(body, `"value"`))
			})
		}
	}
}
