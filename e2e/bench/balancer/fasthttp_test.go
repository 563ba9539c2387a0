//go:build bench

package balancer

import (
	"log"
	"os"
	"testing"

	"github.com/valyala/fasthttp"

	"panacea/internal/lab/testenv"
)

// TestMain lets this binary be a bare fasthttp proxy, which picks, counts and checks nothing. It
// shows the least that a balancer built on that library and package net would cost.
func TestMain(m *testing.M) {
	if len(os.Args) == 4 && os.Args[1] == "fasthttp" {
		instance := &fasthttp.HostClient{Addr: os.Args[3], MaxConns: 4096}
		log.Fatal(fasthttp.ListenAndServe(os.Args[2], func(ctx *fasthttp.RequestCtx) {
			if err := instance.Do(&ctx.Request, &ctx.Response); err != nil {
				ctx.Error(err.Error(), fasthttp.StatusBadGateway)
			}
		}))
	}
	m.Run()
}

func (s *fixture) startFasthttp(listen string) *testenv.Process {
	self, err := os.Executable()
	s.Must(err)
	return s.Start("fasthttp", self, "fasthttp", listen, testenv.Loopback(s.firstPort))
}
