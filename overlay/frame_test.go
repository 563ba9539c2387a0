package overlay

import (
	"bytes"
	"testing"
)

func FuzzFrames(f *testing.F) {
	f.Add(appendFrame(nil, heartbeatFrame, heartbeat{sent: 1, echo: 2, needed: true}.append))
	f.Add(appendFrame(nil, keyFrame, newKey(1).append))
	f.Add(appendFrame(nil, recordFrame, record{version: 1, data: []byte("{}")}.appender(recordKey{"a", "topic"})))
	f.Add(appendFrame(nil, packetFrame, func(b []byte) []byte { return appendPath(b, []string{"a", "b", "c"}) }))
	f.Fuzz(func(t *testing.T, data []byte) {
		_, body, err := readFrame(bytes.NewReader(data), nil)
		if err != nil {
			return
		}
		_, _ = parseHeartbeat(body)
		_, _ = parseKey(body)
		if key, r, err := parseRecord(body); err == nil && !bytes.Equal(r.appender(key)(nil), body) {
			t.Error("the record differs after parsing and encoding")
		}
		for hops := 0; ; hops++ {
			if p, err := parsePacket(body); err != nil || p.next == nil {
				break
			}
			body = appendRelayed(nil, body)
			if hops > maxPathLength {
				t.Fatal("the packet exceeded maxPathLength hops")
			}
		}
	})
}
