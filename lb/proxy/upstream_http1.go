package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"time"

	"panacea/lb/internal/dispatch"
	"panacea/lb/internal/http1"
)

// sendHTTP1 is one attempt at a target that speaks HTTP/1.
func (x *exchange) sendHTTP1(t *target) dispatch.Outcome {
	l := x.takePinnedConn(t)
	if l == nil {
		var err error
		if l, err = t.Conns.get(x.settings, x.call.StartedAt, !x.call.Retryable || x.call.SendCount > 0); err != nil {
			return x.recordFailure(dispatch.Unsent, err)
		}
	}
	x.call.AddInterrupter(l)
	x.request.Host = cmp.Or(x.request.Host, t.Address, t.ID)
	if sent, err := l.Send(append(x.request.AppendRequest(l.WriteBuffer()), x.body...)); err != nil && sent == 0 &&
		l.TLS == nil {
		l.close()
		return x.recordFailure(dispatch.Unsent, err)
	} // after any other write error, a response may still be readable
	var up *uploader
	if x.upload != nil {
		up = x.startUpload(l)
	} else {
		_ = l.Raw.SetReadDeadline(x.call.StartedAt.Add(x.settings.Limits.ResponseTimeout.Std()))
	}
	outcome := x.receiveHTTP1(l, up)
	if outcome == dispatch.Open && up != nil {
		<-up.done // the tunnel starts where the request body ends
		if !up.isComplete {
			outcome = dispatch.Abandoned
		}
	}
	if outcome == dispatch.Open {
		x.tunnelConn = l
		return outcome
	}
	l.private = l.private || hasConnectionAuth(x.request.Fields, "Authorization") ||
		hasConnectionAuth(x.response.Fields, "WWW-Authenticate")
	reusable := outcome.IsComplete() && !x.response.Close && len(l.Bytes()) == 0
	if up != nil && !up.finish(outcome.IsComplete() && x.finishesUpload) {
		reusable = false
	}
	if x.call.ClearInterrupters() == nil && reusable {
		x.releaseConn(l)
	} else {
		l.close()
	}
	return outcome
}

func (x *exchange) receiveHTTP1(l *upstreamConn, up *uploader) dispatch.Outcome {
	if outcome := x.readResponseHead(l, up); outcome != dispatch.Served {
		return outcome
	}
	since := x.call.StartedAt
	if up != nil {
		since = up.handleResponseHead()
		if cause := x.call.Cause(); cause != nil { // response_timeout expired as the head arrived
			return x.recordFailure(dispatch.Failed, cause)
		}
	}
	if x.response.Status == http.StatusSwitchingProtocols {
		return x.switchProtocols()
	}
	if x.response.Codings != "" && (x.downstream != &x.http1Downstream || x.request.IsHTTP10) {
		return x.recordFailure(dispatch.Failed,
			fmt.Errorf("only an HTTP/1.1 client can be sent Transfer-Encoding: %s", x.response.Codings))
	}
	x.call.BodyMayStall = (x.response.Length < 0 || x.response.Length > int64(len(l.Bytes()))) && x.isFiniteSuccess()
	x.recordResponseHead(since)
	l.ReadTimeout = x.settings.Limits.StreamTimeout.Std()
	x.responseBody.start(&l.Stream, x.response.Length)
	l.Observer = &x.call
	outcome := x.forwardResponse(&x.responseBody)
	l.Observer = nil
	return outcome
}

// readResponseHead reads up to the final response's head.
func (x *exchange) readResponseHead(l *upstreamConn, up *uploader) dispatch.Outcome {
	for interim := 0; ; interim++ {
		err := x.response.ReadResponse(&l.Stream, int(x.settings.Limits.HeaderSize), x.request.Method)
		if err == nil {
			l.markAccepted(!x.response.Close)
		}
		switch {
		case err == nil && (x.response.Status >= http.StatusOK || x.response.Status == http.StatusSwitchingProtocols):
			return dispatch.Served
		case err == nil:
			x.target.RecordResponse(nil, time.Now())
			if x.downstream.writeInterim(&x.response) != nil {
				x.call.Abort(errClientClosed)
				return dispatch.Abandoned
			}
			// A 1xx response, such as a periodic 102, restarts response_timeout.
			if up == nil {
				_ = l.Raw.SetReadDeadline(time.Now().Add(x.settings.Limits.ResponseTimeout.Std()))
			} else {
				x.responseHeaderTimer.restart()
			}
		case isTimeout(err):
			defer x.call.Abort(dispatch.ErrTimeout)
			return x.recordFailure(dispatch.Failed, dispatch.ErrTimeout)
		case errors.As(err, new(*http1.Error)):
			return x.recordFailure(dispatch.Failed, err)
		case l.reused && interim == 0 && len(l.Bytes()) == 0:
			return x.recordFailure(dispatch.StaleConn, err)
		default:
			return x.recordFailure(dispatch.NoResponse, err)
		}
	}
}

// switchProtocols forwards a 101 response, as for a WebSocket. Only an HTTP/1 request can ask for one.
func (x *exchange) switchProtocols() dispatch.Outcome {
	if x.request.Upgrade == "" || x.response.Upgrade == "" {
		return x.recordFailure(dispatch.Failed,
			errors.New("101 response without Upgrade in both the request and the response"))
	}
	x.recordResponseHead(x.call.StartedAt)
	x.client.setActiveExchange(nil) // in a tunnel, each direction closes independently
	if x.downstream.writeInterim(&x.response) != nil {
		return dispatch.Abandoned
	}
	return dispatch.Open
}
