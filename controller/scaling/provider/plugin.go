package provider

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

const (
	// protocolVersion is the version of the requests and responses.
	protocolVersion = 1
	// maxMessageBytes bounds a request, a response, and the retained part of a plug-in's stderr.
	maxMessageBytes = 4 << 20
	maxReasonLength = 500
)

type action string

const (
	actionCreate  action = "create"
	actionList    action = "list"
	actionDestroy action = "destroy"
)

type request struct {
	Protocol int    `json:"protocol"`
	Action   action `json:"action"`
	Order
	Settings Settings `json:"settings"`
}

type response struct {
	Error    string    `json:"error,omitempty"`
	Machines []Machine `json:"machines,omitzero"`
}

// Plugin is a provider implemented by a separate program, which is run once for each call.
type Plugin struct {
	Command  []string
	Settings Settings
}

// Create implements Provider.
func (p Plugin) Create(ctx context.Context, order Order) error {
	_, err := p.call(ctx, actionCreate, order)
	return err
}

// List implements Provider.
func (p Plugin) List(ctx context.Context, owner string) ([]Machine, error) {
	machines, err := p.call(ctx, actionList, Order{Owner: owner})
	if err == nil && machines == nil {
		// Treating a missing field as an empty list would make running machines appear deleted.
		err = fmt.Errorf(`%s: its response to list has no "machines"`, p.Command[0])
	}
	return machines, err
}

// Destroy implements Provider.
func (p Plugin) Destroy(ctx context.Context, owner, name string) error {
	_, err := p.call(ctx, actionDestroy, Order{Owner: owner, Name: name})
	return err
}

func (p Plugin) call(ctx context.Context, action action, order Order) ([]Machine, error) {
	settings := p.Settings
	if settings == nil {
		settings = Settings{}
	}
	input, err := json.Marshal(request{protocolVersion, action, order, settings})
	if err != nil {
		return nil, err
	}
	var output, log limitedBuffer
	cmd := exec.CommandContext(ctx, p.Command[0], p.Command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(append(input, '\n')), &output, &log
	// Cancellation kills the process group, so that a script's children do not continue the call.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	runErr := cmd.Run()

	var a response
	switch readErr := json.Unmarshal(output.data, &a); {
	case runErr != nil && ctx.Err() != nil:
		err = context.Cause(ctx)
	case output.overflowed:
		err = errors.New("its response is over the limit of 4 MiB")
	case a.Error != "":
		err = errors.New(sanitizeMessage(a.Error, order))
	case runErr != nil && !errors.Is(runErr, exec.ErrWaitDelay):
		text := strings.TrimSpace(string(log.data))
		lastLine := text[strings.LastIndexByte(text, '\n')+1:]
		err = fmt.Errorf("%w: %s", runErr, cmp.Or(sanitizeMessage(lastLine, order), "no error message on stderr"))
	case readErr != nil:
		err = fmt.Errorf("its response is not a valid JSON object: %w", readErr)
	default:
		return a.Machines, nil
	}
	return nil, fmt.Errorf("%s: %w", p.Command[0], err)
}

// sanitizeMessage converts a plug-in's error text to one line of at most maxReasonLength characters, with
// the token redacted.
func sanitizeMessage(text string, order Order) string {
	for line := range strings.Lines(order.AgentConfig) {
		if token, ok := strings.CutPrefix(strings.TrimSpace(line), "token: "); ok {
			text = strings.ReplaceAll(text, token, "TOKEN")
		}
	}
	text = strings.Map(func(r rune) rune { return max(r, ' ') }, text)
	return fmt.Sprintf("%.*s", maxReasonLength, text)
}

// limitedBuffer discards all writes from the first that would exceed maxMessageBytes.
type limitedBuffer struct {
	data       []byte
	overflowed bool
}

func (b *limitedBuffer) Write(data []byte) (int, error) {
	b.overflowed = b.overflowed || len(b.data)+len(data) > maxMessageBytes
	if !b.overflowed {
		b.data = append(b.data, data...)
	}
	return len(data), nil
}
