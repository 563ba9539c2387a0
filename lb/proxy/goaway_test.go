package proxy

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"golang.org/x/net/http2"
)

func TestFrameTracker_AllowsGoAwayOnlyBetweenFrames(t *testing.T) {
	var wire bytes.Buffer
	var expected []int
	framer := http2.NewFramer(&wire, nil)
	gap := func(errs ...error) {
		if err := errors.Join(errs...); err != nil {
			t.Fatal(err)
		}
		expected = append(expected, wire.Len())
	}
	gap(framer.WriteSettings(http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: 9}))
	gap(framer.WriteSettingsAck())
	gap(framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: []byte("a"), EndHeaders: true}))
	gap(framer.WriteData(1, false, bytes.Repeat([]byte(goAwayNotice), 4000)))
	gap(framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 3, BlockFragment: []byte("a")}),
		framer.WriteContinuation(3, false, []byte("b")), framer.WriteContinuation(3, true, []byte("c")))
	if err := errors.Join(framer.WriteGoAway(3, http2.ErrCodeNo, nil), framer.WriteData(3, true, nil)); err != nil {
		t.Fatal(err)
	}
	for size := 1; size < 40; size++ {
		var f frameTracker
		at := 0
		for data := range slices.Chunk(wire.Bytes(), size) {
			if f.canInsertGoAway() != slices.Contains(expected, at) {
				t.Fatalf("in writes of %d bytes, at %d: %+v; the gaps are at %d", size, at, f, expected)
			}
			f.add(data)
			at += len(data)
		}
		if f.canInsertGoAway() {
			t.Fatal("a notice may follow the last GOAWAY")
		}
	}
}
