package provider

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
)

// Settings are a plug-in's settings from the controller's config.
type Settings map[string]string

// Read stores each setting in the field of its name. A field that is still empty then is missing,
// unless it is among the optional ones.
func (s Settings) Read(fields map[string]*string, optional ...string) error {
	names := slices.Sorted(maps.Keys(fields))
	for _, name := range slices.Sorted(maps.Keys(s)) {
		if fields[name] == nil {
			return fmt.Errorf("unknown setting %q: use %s", name, strings.Join(names, ", "))
		}
		*fields[name] = s[name]
	}
	for _, name := range names {
		if *fields[name] == "" && !slices.Contains(optional, name) {
			return fmt.Errorf("the setting %q is missing", name)
		}
	}
	return nil
}

// Main implements a plug-in's main function, given a function that opens its provider. It serves one
// request, and returns the exit code.
func Main(open func(context.Context, Settings) (Provider, error)) int {
	if len(os.Args) > 1 {
		fmt.Fprintln(os.Stderr, "This is a provider plug-in of panacea-controller. It takes no arguments, "+
			"and reads one JSON request\nfrom standard input. See docs/providers.md.")
		return 2
	}
	machines, err := serveRequest(context.Background(), os.Stdin, open)
	a := response{Machines: machines}
	if err != nil {
		a = response{Error: err.Error()}
	}
	if json.NewEncoder(os.Stdout).Encode(a) != nil || err != nil {
		return 1
	}
	return 0
}

func serveRequest(
	ctx context.Context, input io.Reader, open func(context.Context, Settings) (Provider, error),
) ([]Machine, error) {
	var r request
	switch err := json.NewDecoder(io.LimitReader(input, maxMessageBytes)).Decode(&r); {
	case err != nil:
		return nil, fmt.Errorf("read the request: %w", err)
	case r.Protocol != protocolVersion:
		return nil, fmt.Errorf("this plug-in uses protocol version %d, not %d: use the one released with the controller",
			protocolVersion, r.Protocol)
	case !slices.Contains([]action{actionCreate, actionList, actionDestroy}, r.Action):
		return nil, fmt.Errorf("unknown action %q: use create, list or destroy", r.Action)
	case r.Owner == "" || r.Name == "" && r.Action != actionList:
		return nil, errors.New("the request lacks an owner or a name")
	}
	p, err := open(ctx, r.Settings)
	if err != nil {
		return nil, err
	}
	if closer, ok := p.(io.Closer); ok {
		defer closer.Close()
	}
	switch r.Action {
	case actionCreate:
		return nil, p.Create(ctx, r.Order)
	case actionDestroy:
		return nil, p.Destroy(ctx, r.Owner, r.Name)
	}
	machines, err := p.List(ctx, r.Owner)
	return append([]Machine{}, machines...), err
}
