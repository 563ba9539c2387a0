package provider_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"panacea/controller/scaling/provider"
	"panacea/controller/scaling/provider/providertest"
)

// TestMain doubles as a plug-in.
func TestMain(m *testing.M) {
	if os.Getenv("DIRECTORY_PLUGIN") == "" {
		os.Exit(m.Run())
	}
	os.Exit(provider.Main(func(_ context.Context, settings provider.Settings) (provider.Provider, error) {
		var f directoryProvider
		return &f, settings.Read(map[string]*string{"root": &f.root, "broken": &f.broken}, "broken")
	}))
}

// directoryProvider represents a machine as the directory ROOT/OWNER/NAME. It is running if that contains
// its config.
type directoryProvider struct{ root, broken string }

func (f *directoryProvider) Create(_ context.Context, order provider.Order) error {
	dir := filepath.Join(f.root, order.Owner, order.Name)
	if err := os.MkdirAll(dir, 0o700); err != nil || f.broken != "" {
		return errors.Join(err, errors.New(f.broken))
	}
	return os.WriteFile(filepath.Join(dir, "config"), []byte(order.AgentConfig), 0o600)
}

func (f *directoryProvider) List(_ context.Context, owner string) (machines []provider.Machine, _ error) {
	dirs, err := filepath.Glob(filepath.Join(f.root, owner, "*"))
	for _, dir := range dirs {
		_, missing := os.Stat(filepath.Join(dir, "config"))
		machines = append(machines, provider.Machine{Name: filepath.Base(dir), Down: missing != nil})
	}
	return machines, err
}

func (f *directoryProvider) Destroy(_ context.Context, owner, name string) error {
	return os.RemoveAll(filepath.Join(f.root, owner, name))
}

func newDirectoryPlugin(settings provider.Settings) provider.Plugin {
	// The race detector would otherwise wait a second at each exit.
	return provider.Plugin{
		Command: []string{"env", "DIRECTORY_PLUGIN=1", "GORACE=atexit_sleep_ms=0", os.Args[0]}, Settings: settings,
	}
}

func TestProtocol(t *testing.T) {
	root := t.TempDir()
	find := func(name string) string {
		found, _ := filepath.Glob(filepath.Join(root, "*", name))
		return strings.Join(found, "")
	}
	providertest.Run(t, providertest.Subject{
		Provider: newDirectoryPlugin(provider.Settings{"root": root}),
		Broken:   newDirectoryPlugin(provider.Settings{"root": root, "broken": "out of quota"}),
		Foreign:  func(name string) { _ = os.MkdirAll(filepath.Join(root, "nobody", name), 0o700) },
		Stop:     func(name string) { _ = os.Remove(filepath.Join(find(name), "config")) },
		Exists:   func(name string) bool { return find(name) != "" },
		AgentConfig: func(name string) string {
			text, _ := os.ReadFile(filepath.Join(find(name), "config"))
			return string(text)
		},
	})
}

func newScriptPlugin(text string) provider.Plugin {
	return provider.Plugin{Command: []string{"sh", "-c", text}}
}

func TestPlugin_ErrorsNameTheCause(t *testing.T) {
	for expected, p := range map[string]provider.Plugin{
		`has no "machines"`:                         newScriptPlugin(`echo {}`),
		"not a valid JSON object":                   newScriptPlugin(`echo done`),
		"unexpected end of JSON":                    newScriptPlugin(`true`),
		"exit status 3: no route":                   newScriptPlugin(`echo '{"machines":[]}'; echo trying >&2; echo no route >&2; exit 3`),
		"sh: out of  quota":                         newScriptPlugin(`printf %s '{"error":"out of\n\tquota"}'`),
		"over the limit":                            newScriptPlugin(`head -c 5000000 /dev/zero`),
		"no such file":                              {Command: []string{"/no/such/plug-in"}},
		`unknown setting "rot": use broken, root`:   newDirectoryPlugin(provider.Settings{"rot": "/"}),
		`the setting "root" is missing`:             newDirectoryPlugin(nil),
		"uses protocol version 1, not 2":            newScriptPlugin(`echo '{"protocol":2}' | DIRECTORY_PLUGIN=1 GORACE=atexit_sleep_ms=0 ` + os.Args[0]),
		`{"protocol":1,"action":"list","owner":"o"`: newScriptPlugin(`cat >&2; exit 1`),
	} {
		if _, err := p.List(t.Context(), "o"); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %s", err, expected)
		}
	}
}

func TestPlugin_RedactsTokenInErrors(t *testing.T) {
	order := provider.Order{Owner: "o", Name: "o-a", AgentConfig: "name: o-a\ntoken: panacea1.secret\n"}
	err := newScriptPlugin(`cat >&2; exit 1`).Create(t.Context(), order)
	if err == nil || strings.Contains(err.Error(), "secret") || !strings.Contains(err.Error(), "token: TOKEN") {
		t.Errorf("got %v", err)
	}
}

func TestPlugin_CancellationKillsChildren(t *testing.T) {
	file := filepath.Join(t.TempDir(), "pid")
	ctx, cancel := context.WithCancelCause(t.Context())
	tooSlow, pid := errors.New("too slow"), make(chan string, 1)
	go func() {
		text := []byte{}
		for ; len(text) == 0; time.Sleep(5 * time.Millisecond) {
			text, _ = os.ReadFile(file)
		}
		pid <- strings.TrimSpace(string(text))
		cancel(tooSlow)
	}()
	if err := newScriptPlugin("sleep 300 & echo $! > "+file+"; wait").Destroy(ctx, "o", "o-a"); !errors.Is(err, tooSlow) {
		t.Errorf("got %v", err)
	}
	if command, _ := os.ReadFile("/proc/" + <-pid + "/cmdline"); len(command) > 0 {
		t.Errorf("%q still runs", command)
	}
}
