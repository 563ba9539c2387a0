package proxy

import (
	"crypto/tls"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"panacea/internal/config"
	"panacea/internal/pki"
)

// certificate is a key pair that is reloaded from its files.
type certificate struct {
	certFile, keyFile string
	log               *slog.Logger
	current           atomic.Pointer[tls.Certificate]
	reload, warning   rate.Sometimes
}

func loadCertificate(certFile, keyFile string, log *slog.Logger) (*certificate, error) {
	c := &certificate{certFile: certFile, keyFile: keyFile, log: log}
	c.reload.Interval, c.warning.Interval = time.Second, time.Minute
	return c, c.load()
}

func (c *certificate) load() error {
	pair, err := tls.LoadX509KeyPair(c.certFile, c.keyFile)
	if err == nil {
		c.current.Store(&pair)
	}
	return err
}

// get keeps the last good pair while the files are half written or do not match.
func (c *certificate) get() *tls.Certificate {
	c.reload.Do(func() {
		if err := c.load(); err != nil {
			c.warning.Do(func() { c.log.Warn("keeping the previous certificate", "file", c.certFile, "error", err) })
		}
	})
	return c.current.Load()
}

// ClientTLS returns the client config that t describes. It reloads the client certificate from its files.
func ClientTLS(t config.InstanceTLS, protocol config.Protocol, log *slog.Logger) (*tls.Config, error) {
	secure := &tls.Config{ServerName: t.ServerName, MinVersion: tls.VersionTLS12}
	if protocol == config.HTTP2 {
		secure.NextProtos = []string{"h2"}
	}
	if t.CA != "" {
		roots, err := pki.ReadRoots(t.CA)
		if err != nil {
			return nil, err
		}
		secure.RootCAs = roots
	}
	if t.Cert != "" {
		own, err := loadCertificate(t.Cert, t.Key, log)
		if err != nil {
			return nil, err
		}
		secure.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return own.get(), nil }
	}
	return secure, nil
}
