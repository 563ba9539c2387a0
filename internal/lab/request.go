package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
)

var (
	errResent    = errors.New("the connection was dropped, and the client retried the request")
	errWrongBody = errors.New("the response body does not match the request")
)

func newTransports(concurrency int) (http1, http2 *http.Transport) {
	http1 = &http.Transport{MaxIdleConnsPerHost: concurrency, DisableCompression: true, Protocols: new(http.Protocols)}
	http1.Protocols.SetHTTP1(true)
	http2 = &http.Transport{DisableCompression: true, Protocols: new(http.Protocols)}
	http2.Protocols.SetHTTP2(true)
	http2.Protocols.SetUnencryptedHTTP2(true)
	return http1, http2
}

// sendRequest sends one request, checks the response, and returns the name of the instance that gave it.
func (t *Traffic) sendRequest(id string, kind Kind) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), t.load.Timeout)
	defer cancel()
	if kind.Socket {
		return t.exchangeMessages(ctx, id)
	}
	// net/http repeats a GET whose connection was dropped, which would hide the failure.
	var attempts atomic.Int32
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaders: func() { attempts.Add(1) }})
	request, expected, err := t.load.buildRequest(ctx, id, kind)
	if err != nil {
		return "", err
	}
	transport := t.http1
	if kind.HTTP2 {
		transport = t.http2
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	name := response.Header.Get(NameHeader)
	if t.load.AnyService && name == "" {
		err = checkAnyResponse(response)
	} else {
		err = checkEcho(response, expected)
	}
	// HTTP/2 retries only requests that the server reported as unprocessed.
	if err == nil && attempts.Load() > 1 && !kind.HTTP2 {
		err = errResent
	}
	return name, err
}

func checkAnyResponse(response *http.Response) error {
	_, err := io.Copy(io.Discard, response.Body)
	if response.StatusCode >= http.StatusBadRequest {
		return statusError(response)
	}
	return err
}

func checkEcho(response *http.Response, expected string) error {
	got, err := io.ReadAll(io.LimitReader(response.Body, int64(len(expected))+1))
	switch {
	case response.StatusCode != http.StatusOK:
		return statusError(response)
	case err == nil && string(got) != expected:
		return errWrongBody
	}
	return err
}

func statusError(response *http.Response) error { return fmt.Errorf("status %d", response.StatusCode) }

func (l Load) buildRequest(ctx context.Context, id string, kind Kind) (request *http.Request, reply string, err error) {
	switch {
	case kind.Stream:
		reply = strings.Repeat(formatEvent(id), streamEvents)
		request, err = http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(l.URL, "/")+"/stream", nil)
	case kind.Post:
		reply = strings.Repeat(id+" ", l.BodySize/len(id)+1)[:l.BodySize]
		request, err = http.NewRequestWithContext(ctx, http.MethodPost, l.URL, strings.NewReader(reply))
	default:
		reply = id
		request, err = http.NewRequestWithContext(ctx, http.MethodGet, l.URL, nil)
	}
	if err == nil {
		request.Header.Set(IDHeader, id)
	}
	return request, reply, err
}
