package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"panacea/cmd/panaceactl/internal/standalone"
	"panacea/controller/api"
	"panacea/internal/config"
)

// connection holds the flags that select a controller.
type connection struct{ dataDir, address, tokenFile, caFile string }

func addConnectionFlags(cmd *cobra.Command) *connection {
	c := new(connection)
	addDataDirFlag(cmd, &c.dataDir)
	cmd.Flags().StringVar(&c.address, "api", "", "the controller's API `address` (or PANACEA_API)")
	cmd.Flags().StringVar(&c.tokenFile, "token-file", "", "a `file` with an API token (or the token itself in PANACEA_API_TOKEN)")
	cmd.Flags().StringVar(&c.caFile, "ca-file", "", "a `file` with the CA of the API's certificate (or PANACEA_CA_FILE)")
	return c
}

func addDataDirFlag(cmd *cobra.Command, dir *string) {
	cmd.Flags().StringVar(dir, "data-dir", "",
		"the controller's data `directory` (or PANACEA_DATA_DIR; default: that of the local controller)")
}

// resolveAccess resolves each setting from its flag, or else from the environment.
func (c *connection) resolveAccess() api.Access {
	return api.Access{
		DataDir: cmp.Or(c.dataDir, os.Getenv("PANACEA_DATA_DIR")), Address: cmp.Or(c.address, os.Getenv("PANACEA_API")),
		Token: os.Getenv("PANACEA_API_TOKEN"), TokenFile: c.tokenFile, CAFile: cmp.Or(c.caFile, os.Getenv("PANACEA_CA_FILE")),
	}
}

// newClient defaults to the controller that runs on this machine.
func (c *connection) newClient() (_ *api.Client, err error) {
	access := c.resolveAccess()
	if access.DataDir == "" && (access.Address == "" || !access.HasToken()) {
		if access.DataDir, err = findRunningController(access.Address); err != nil {
			return nil, err
		}
	}
	return api.NewClient(access)
}

// callAPI makes one API call.
func callAPI[In, Out any](cmd *cobra.Command, c *connection, e api.Endpoint[In, Out], in In) (out Out, err error) {
	client, err := c.newClient()
	if err != nil {
		return out, err
	}
	return api.Call(cmd.Context(), client, e, in)
}

// listSiteDataDirs lists the data directories of the configs in the working directory and in /etc.
func listSiteDataDirs() []string {
	var dirs []string
	for _, file := range []string{filepath.Base(config.DefaultControllerFile), config.DefaultControllerFile} {
		if dir := config.ControllerDataDir(file); dir != "" {
			dirs = append(dirs, dir)
		}
	}
	return append(dirs, config.DefaultControllerDir)
}

// resolveLocalDataDir resolves the data directory for commands that need no running controller.
func resolveLocalDataDir(given string) string {
	return cmp.Or(given, os.Getenv("PANACEA_DATA_DIR"), listSiteDataDirs()[0])
}

// findRunningController returns the data directory of the running local controller. A non-empty address must match
// its API address.
func findRunningController(address string) (string, error) {
	var running []string
	for _, dir := range append(listSiteDataDirs(), standalone.DataDirs()...) {
		url, err := os.ReadFile(filepath.Join(dir, api.URLFile))
		if errors.Is(err, fs.ErrPermission) && len(standalone.DataDirs()) == 0 {
			return dir, nil // api.NewClient reports the permission error
		}
		host := normalizeAddress(string(url))
		if err == nil && !slices.Contains(running, dir) && (address == "" || normalizeAddress(address) == host) &&
			isListening(host) {
			running = append(running, dir)
		}
	}
	switch {
	case len(running) == 1:
		return running[0], nil
	case len(running) > 1:
		return "", exitError{fmt.Errorf("multiple controllers are running on this machine: select one with --data-dir %s", strings.Join(running, " or ")), exitUsage}
	case address != "":
		return "", fmt.Errorf("%w: no API token for %s; set --token-file, or --data-dir if it runs on this machine",
			api.ErrUnreachable, address)
	default:
		return "", fmt.Errorf("%w: none was found on this machine; set --data-dir, or --api and --token-file", api.ErrUnreachable)
	}
}

// normalizeAddress reduces a URL or an address to host:port, normalizing local host names to 127.0.0.1.
func normalizeAddress(address string) string {
	address = strings.TrimPrefix(strings.TrimPrefix(strings.TrimSpace(address), "http://"), "https://")
	host, port, _ := net.SplitHostPort(strings.TrimRight(address, "/"))
	if host == "" || host == "localhost" || host == "0.0.0.0" {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, port)
}

func isListening(address string) bool {
	conn, err := net.DialTimeout("tcp", address, time.Second)
	return err == nil && conn.Close() == nil
}
