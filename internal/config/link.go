package config

import (
	"cmp"
	"net/url"
	"time"
)

// DefaultAgentsPort is the default port on which a controller listens for its agents.
const DefaultAgentsPort = "7400"

// Link is how an agent reaches its controller.
type Link struct {
	// Controller is the host:port of the controller's agents.listen. The port defaults to 7400.
	Controller string `yaml:"controller,omitempty"`
	// Token is a join token from `panaceactl token`. It is needed on the first start only.
	Token string `yaml:"token,omitempty"`
	// TokenFile holds the join token. It is read at each attempt to join, so it may appear later.
	TokenFile string `yaml:"token_file,omitempty"`
	// NATS reaches the controller through your own NATS cluster, instead of controller.
	NATS *NATS `yaml:"nats,omitempty"`
}

// Agents is how a controller is reached by its agents.
type Agents struct {
	// Listen is the one address for joining, renewal, reports and commands.
	// Default: :7400, or none if nats is set.
	Listen string `yaml:"listen,omitempty"`
	// NATS serves agents through your own NATS cluster.
	NATS *NATS `yaml:"nats,omitempty"`
	// CertificateLifetime is the validity period of the site's certificates, from 5s to 365d. They are
	// renewed after half of it. Default: 14d.
	CertificateLifetime Duration `yaml:"certificate_lifetime,omitempty"`
}

// NATS is an existing NATS cluster. Traffic through it is encrypted end to end.
type NATS struct {
	// URLs are its servers, such as nats://10.0.0.5:4222 or tls://user:password@nats.internal.
	URLs []string `yaml:"urls"`
	// CredentialsFile is a NATS .creds file.
	CredentialsFile string `yaml:"credentials_file,omitempty"`
	// CAFile holds the CA of the servers' certificates. Default: the system's.
	CAFile string `yaml:"ca_file,omitempty"`
	// CertFile is a client certificate for the cluster.
	CertFile string `yaml:"cert_file,omitempty"`
	// KeyFile is the key of cert_file.
	KeyFile string `yaml:"key_file,omitempty"`
}

func (l *Link) normalize(at sourcePosition) {
	switch {
	case l.NATS != nil && l.Controller != "":
		at.key("nats").reject("set either controller or nats, not both")
	case l.NATS != nil:
		l.NATS.normalize(at.key("nats"))
	case l.Controller == "":
		at.key("controller").reject("is missing: write the controller's address, such as 10.0.0.1:" + DefaultAgentsPort)
	default:
		l.Controller = addDefaultPort(l.Controller, DefaultAgentsPort)
		at.key("controller").checkAddress(l.Controller)
	}
	if l.Token != "" && l.TokenFile != "" {
		at.key("token_file").reject("set either token or token_file, not both")
	}
	at.resolvePath(&l.TokenFile)
}

func (a *Agents) normalize(at sourcePosition) {
	lifetime := a.CertificateLifetime.Std()
	if lifetime != 0 && (lifetime < 5*time.Second || lifetime > 365*24*time.Hour) {
		at.key("certificate_lifetime").reject("is out of range: write from 5s to 365d")
	}
	if a.NATS != nil {
		a.NATS.normalize(at.key("nats"))
	} else {
		a.Listen = cmp.Or(a.Listen, ":"+DefaultAgentsPort)
	}
	if a.Listen != "" {
		at.key("listen").checkAddress(a.Listen)
	}
}

func (n *NATS) normalize(at sourcePosition) {
	if len(n.URLs) == 0 {
		at.key("urls").reject("is missing: list the servers, such as [nats://10.0.0.5:4222]")
	}
	for i, text := range n.URLs {
		// The URL may hold a password, so the message leaves it out.
		if parsed, err := url.Parse(text); err != nil || parsed.Host == "" {
			at.key("urls").index(i).reject("is not a URL: write it like nats://10.0.0.5:4222")
		}
	}
	if (n.CertFile == "") != (n.KeyFile == "") {
		at.reject("set both cert_file and key_file, or neither")
	}
	for _, path := range []*string{&n.CredentialsFile, &n.CAFile, &n.CertFile, &n.KeyFile} {
		at.resolvePath(path)
	}
}
