package config

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
)

// The default paths of a packaged controller.
const (
	DefaultControllerFile = "/etc/panacea/controller.yaml"
	DefaultControllerDir  = "/var/lib/panacea-controller"
)

// Controller is the config of a site's controller.
type Controller struct {
	// Site is the name of this site.
	Site string `yaml:"site"`
	// DataDir holds the CA, credentials, state, events and history. Default: /var/lib/panacea-controller.
	DataDir string `yaml:"data_dir,omitempty"`
	// Agents is where agents connect.
	Agents Agents `yaml:"agents,omitempty"`
	// Overlay lets agents reach this controller through other agents when the direct connection fails.
	Overlay Overlay `yaml:"overlay,omitempty"`
	// API is where operators, scripts and Prometheus connect.
	API API `yaml:"api,omitempty"`
	// Federation joins this site to others; `federation: {}` creates one. Default: none.
	Federation *Federation `yaml:"federation,omitempty"`
	// Pools are the services that this site protects.
	Pools []Pool `yaml:"pools"`
	// Webhooks are notified of warnings and rejuvenations. Default: none.
	Webhooks []Webhook `yaml:"webhooks,omitempty"`
}

// API is the controller's listener for operators.
type API struct {
	// Listen is a host:port. On a non-loopback address the API requires TLS. Default: 127.0.0.1:7070.
	Listen string `yaml:"listen,omitempty"`
	// TLS is the API's certificate. Default: one from the site's CA.
	TLS *ListenerTLS `yaml:"tls,omitempty"`
}

// LoadController reads and checks a controller's config, and fills in its defaults.
func LoadController(path string) (Controller, error) {
	var c Controller
	err := loadFile(path, &c)
	return c, err
}

// ControllerDataDir returns the data_dir of the config at path, or "". It ignores other errors, so that
// a running controller is still found while its config is being edited.
func ControllerDataDir(path string) string {
	var c struct {
		DataDir string `yaml:"data_dir"`
	}
	text, err := readFile(path)
	if err != nil || unmarshalChecked(text, &c) != nil {
		return ""
	}
	dir := cmp.Or(os.Getenv(formatEnvPrefix(controllerType)+"_DATA_DIR"), c.DataDir)
	if dir != "" && !filepath.IsAbs(dir) {
		// Abs cannot fail: the file was just read, so there is a working directory.
		dir, _ = filepath.Abs(filepath.Join(filepath.Dir(path), dir))
	}
	return dir
}

// ChangedKeys lists the top-level keys in which next differs.
func (c Controller) ChangedKeys(next Controller) (keys []string) {
	for field, value := range reflect.ValueOf(c).Fields() {
		if !reflect.DeepEqual(value.Interface(), reflect.ValueOf(next).FieldByIndex(field.Index).Interface()) {
			key, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
			keys = append(keys, key)
		}
	}
	return keys
}

func (c *Controller) normalize(at sourcePosition) {
	at.key("site").checkName(c.Site)
	c.DataDir = cmp.Or(c.DataDir, DefaultControllerDir)
	at.resolvePath(&c.DataDir)
	c.Agents.normalize(at.key("agents"))
	c.Overlay.normalize(at.key("overlay"))
	c.API.normalize(at.key("api"))
	for i := range c.Pools {
		c.Pools[i].normalize(at.key("pools").index(i))
	}
	c.normalizeFederation(at)
	for i := range c.Webhooks {
		c.Webhooks[i].normalize(at.key("webhooks").index(i))
	}
	if len(at.file.problems) == 0 {
		c.checkPoolConflicts(at.key("pools"))
	}
}

func (a *API) normalize(at sourcePosition) {
	a.Listen = cmp.Or(a.Listen, "127.0.0.1:7070")
	at.key("listen").checkAddress(a.Listen)
	a.TLS.normalize(at.key("tls"))
}

// checkPoolConflicts takes linear time. It compares each pool with the first on its address, which
// determines protocol and TLS, and with the first on that address that has one of its hosts.
func (c *Controller) checkPoolConflicts(at sourcePosition) {
	type route struct{ listen, host string } // host is empty for a pool without hosts
	names, firstByListen, firstByRoute := map[string]bool{}, map[string]int{}, map[route]int{}
	for i, pool := range c.Pools {
		if names[pool.Name] {
			at.index(i).key("name").reject(fmt.Sprintf("%q is used twice: give each pool its own name", pool.Name))
			continue
		}
		names[pool.Name] = true
		otherIndex, listenIsShared := firstByListen[pool.Listen]
		if !listenIsShared {
			firstByListen[pool.Listen] = i
		}
		hosts := pool.Hosts
		if len(hosts) == 0 {
			hosts = []string{""}
		}
		sharedHost, routeIsShared := "", false
		for _, host := range hosts {
			if index, taken := firstByRoute[route{pool.Listen, host}]; !taken {
				firstByRoute[route{pool.Listen, host}] = i
			} else if index != i && !routeIsShared {
				otherIndex, sharedHost, routeIsShared = index, host, true
			}
		}
		if !listenIsShared {
			continue
		}
		// FindConflict compares all pairs of hosts, so pass it only the host that determines the result.
		own, other := pool.Forwarding, c.Pools[otherIndex].Forwarding
		own.Hosts, other.Hosts = own.Hosts[:min(len(own.Hosts), 1)], other.Hosts[:min(len(other.Hosts), 1)]
		if sharedHost != "" {
			own.Hosts, other.Hosts = []string{sharedHost}, []string{sharedHost}
		}
		if conflict := own.FindConflict(other); conflict != nil {
			at.index(i).key("listen").reject(fmt.Sprintf("conflicts with pool %s: %v", c.Pools[otherIndex].Name, conflict))
		}
	}
}
