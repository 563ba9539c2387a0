package agentclient

import (
	"bytes"
	"reflect"
	"testing"
)

func FuzzFrame(f *testing.F) {
	var frame bytes.Buffer
	if err := WriteFrame(&frame, Hello{Version: Version, Purpose: Join, Name: "vm", Token: "t"}); err != nil {
		f.Fatal(err)
	}
	f.Add(append(frame.Bytes(), "CONNECT"...))
	f.Add([]byte("\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		input := bytes.NewReader(data)
		hello, err := ReadFrame[Hello](input, MaxHello)
		if read := len(data) - input.Len(); read > 4+MaxHello {
			t.Fatalf("%d bytes were read", read)
		}
		var again bytes.Buffer
		if err != nil || WriteFrame(&again, hello) != nil {
			return
		}
		if same, err := ReadFrame[Hello](&again, MaxMessage); err != nil || !reflect.DeepEqual(same, hello) || again.Len() > 0 {
			t.Fatalf("%+v was decoded as %+v: %v", hello, same, err)
		}
	})
}
