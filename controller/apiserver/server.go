// Package apiserver implements the endpoints of package api, and converts the controller's model to its types.
package apiserver

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"github.com/klauspost/compress/gzhttp"
	"golang.org/x/net/netutil"

	"panacea/controller/agentserver"
	"panacea/controller/api"
	"panacea/controller/events"
	"panacea/controller/federation"
	"panacea/controller/pool"
	"panacea/controller/registry"
	"panacea/controller/store"
	"panacea/internal/config"
	"panacea/internal/pki"
	"panacea/overlay/site"
)

// maxAPIConnections keeps the API from using up the descriptors that forwarding needs.
const maxAPIConnections = 1024

// Options are the parts of a controller that the API exposes.
type Options struct {
	Site, DataDir string
	Config        config.API
	Logger        *slog.Logger
	Pools         *pool.Set
	Store         *store.Store
	Events        *events.Log
	Authority     *pki.Authority
	Keyring       *api.Keyring
	Agents        *agentserver.Server
	Registry      *registry.Registry
	// Overlay and Federation are nil if they are disabled.
	Overlay    *site.Controller
	Federation *federation.Federation
	// IsStopping reports whether the controller's shutdown has begun.
	IsStopping func() bool
}

type handlers struct{ Options }

func (h *handlers) newRouter() *api.Server {
	s := api.NewServer(h.Keyring)
	api.Handle(s, api.GetStatus, h.getStatus)
	api.Handle(s, api.GetExplanation, h.explainInstance)
	api.Handle(s, api.GetEvents, h.listEvents)
	api.Handle(s, api.GetRecording, h.exportRecording)
	api.Handle(s, api.TakeProfile, takeProfile)
	api.Handle(s, api.TakeBackup, h.newBackupHandler(h.DataDir))
	h.handleMonitoring(s)
	api.Handle(s, api.GetScaling, h.getScaling)
	api.Handle(s, api.GetMachines, h.listMachines)
	api.Handle(s, api.DestroyMachine, h.destroyMachine)
	h.handleCommands(s)
	h.handleLearning(s)
	h.handleOverlay(s)
	h.handleSites(s)
	h.handleSecurity(s)
	h.handleDashboard(s)
	return s
}

// Start serves the API on listener until the returned server is closed. After an error, listener is closed.
func Start(listener net.Listener, options Options) (*http.Server, error) {
	h := &handlers{options}
	address := listener.Addr().(*net.TCPAddr)
	secure, err := h.buildTLSConfig(address)
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	listener = netutil.LimitListener(listener, maxAPIConnections)
	url := "http://" + formatDialAddress(address)
	if secure != nil {
		listener, url = tls.NewListener(listener, secure), "https://"+formatDialAddress(address)
	}
	server := &http.Server{
		Handler: gzhttp.GzipHandler(h.newRouter()), ErrorLog: slog.NewLogLogger(h.Logger.Handler(), slog.LevelDebug), MaxHeaderBytes: 16 << 10,
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: 2 * time.Minute, WriteTimeout: 5 * time.Minute, IdleTimeout: time.Minute,
	}
	go func() { _ = server.Serve(listener) }() // it ends only by Close
	h.writeClientFiles(url, secure != nil && h.Config.TLS == nil)
	return server, nil
}

// buildTLSConfig returns nil where the API may speak plain HTTP.
func (h *handlers) buildTLSConfig(address *net.TCPAddr) (*tls.Config, error) {
	if files := h.Config.TLS; files != nil {
		// The API has few connections, so reading the files for each keeps up with renewals.
		load := func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(files.Cert, files.Key)
			return &pair, err
		}
		if _, err := load(nil); err != nil {
			return nil, fmt.Errorf("api.tls: %w", err)
		}
		return &tls.Config{GetCertificate: load}, nil
	}
	if address.IP.IsLoopback() {
		return nil, nil
	}
	configured, _, _ := net.SplitHostPort(h.Config.Listen)
	hostname, _ := os.Hostname()
	hosts := []string{"localhost", "127.0.0.1", cmp.Or(configured, "localhost"), cmp.Or(hostname, "localhost")}
	addresses, err := net.InterfaceAddrs()
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok {
			hosts = append(hosts, network.IP.String())
		}
	}
	return h.Authority.APIServerTLS(hosts), err
}

func formatDialAddress(address *net.TCPAddr) string {
	if address.IP.IsUnspecified() {
		return fmt.Sprintf("127.0.0.1:%d", address.Port)
	}
	return address.String()
}

// writeClientFiles writes the URL and CA files that panaceactl reads. A full disk must not fail the start.
func (h *handlers) writeClientFiles(url string, ownCA bool) {
	urlFile, caFile := filepath.Join(h.DataDir, api.URLFile), filepath.Join(h.DataDir, api.CAFile)
	err := os.Remove(caFile)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if ownCA {
		err = errors.Join(err, os.Symlink(pki.BundleFile(pki.Dir(".")), caFile))
	}
	if err = errors.Join(err, renameio.WriteFile(urlFile, []byte(url+"\n"), 0o644)); err != nil {
		h.Logger.Warn("panaceactl may need --api", "error", err)
	}
	h.Logger.Info("the API is listening", "url", url)
}
