package socket

import "crypto/tls"

// AcceptTLS performs the server side of a TLS handshake, and encrypts the stream from then on.
func (s *Stream) AcceptTLS(config *tls.Config) error {
	s.TLS = tls.Server(s.Detach(), config)
	return s.TLS.Handshake()
}
