package apiserver

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"runtime/pprof"
	"time"

	"panacea/controller/api"
	"panacea/internal/sleep"
)

const cpuProfileTime = 10 * time.Second

func takeProfile(ctx context.Context, q api.ProfileQuery) (api.Download, error) {
	var data bytes.Buffer
	download := api.Download{ContentType: "application/octet-stream", Write: func(w io.Writer) error {
		_, err := data.WriteTo(w)
		return err
	}}
	if named := pprof.Lookup(q.Kind); named != nil {
		return download, named.WriteTo(&data, 0)
	}
	if q.Kind != "cpu" {
		return download, api.Invalid(fmt.Sprintf("%.40q is not a profile: ask for cpu, heap or goroutine", q.Kind))
	}
	if err := pprof.StartCPUProfile(&data); err != nil {
		return download, api.Conflict(err)
	}
	defer pprof.StopCPUProfile()
	sleep.For(ctx, cpuProfileTime)
	return download, nil
}
