package loopback

import (
	"errors"
	"os"
	"syscall"
	"testing"
)

func TestTry_FallsBackToIPv6OnlyIfRefused(t *testing.T) {
	const refused, noIPv6 = syscall.ECONNREFUSED, syscall.EADDRNOTAVAIL
	for _, c := range []struct {
		address, reached           string
		ipv4Err, ipv6Err, expected error
	}{
		{"localhost:80", "127.0.0.1:80", nil, nil, nil},
		{"localhost:80", "[::1]:80", refused, nil, nil},
		{"localhost:80", "[::1]:80", refused, os.ErrDeadlineExceeded, os.ErrDeadlineExceeded},
		{"localhost:80", "127.0.0.1:80", refused, noIPv6, refused},
		{"localhost:80", "127.0.0.1:80", os.ErrDeadlineExceeded, nil, os.ErrDeadlineExceeded},
		{"127.0.0.1:80", "127.0.0.1:80", refused, nil, refused},
	} {
		reached, err := Try(c.address, func(address string) (string, error) {
			return address, map[string]error{"127.0.0.1:80": c.ipv4Err, "[::1]:80": c.ipv6Err}[address]
		})
		if reached != c.reached || !errors.Is(err, c.expected) {
			t.Errorf("%+v: got %s, %v", c, reached, err)
		}
	}
}
