package lab

import (
	"context"
	"net/http"
	"strconv"
	"strings"

	"panacea/internal/sleep"

	"github.com/coder/websocket"
)

func echoMessages(w http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return // Accept has written the response
	}
	defer func() { _ = conn.CloseNow() }()
	for {
		kind, message, err := conn.Read(r.Context())
		if err != nil || conn.Write(r.Context(), kind, message) != nil {
			return
		}
	}
}

// exchangeMessages is sendRequest for a WebSocket.
func (t *Traffic) exchangeMessages(ctx context.Context, id string) (string, error) {
	conn, response, err := websocket.Dial(ctx, strings.TrimSuffix(t.load.URL, "/")+"/socket",
		&websocket.DialOptions{HTTPClient: &http.Client{Transport: t.http1}, HTTPHeader: http.Header{IDHeader: {id}}})
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.CloseNow() }()
	for i := range streamEvents {
		message := id + " " + strconv.Itoa(i)
		if err := conn.Write(ctx, websocket.MessageText, []byte(message)); err != nil {
			return "", err
		}
		if _, echo, err := conn.Read(ctx); err != nil {
			return "", err
		} else if string(echo) != message {
			return "", errWrongBody
		}
		sleep.For(ctx, streamPause)
	}
	return response.Header.Get(NameHeader), conn.Close(websocket.StatusNormalClosure, "")
}
